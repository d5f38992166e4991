"""The GENERAL/SCRIPT instruction: timed words, sentences and events to a timeline, and that to text."""

from packer.instruction.rendering import render_instruction, render_script
from packer.instruction.timeline import Line, ends_sentence, fit_to_duration, sentences_of, timeline

__all__ = [
    "Line",
    "ends_sentence",
    "fit_to_duration",
    "render_instruction",
    "render_script",
    "sentences_of",
    "timeline",
]
