"""Speech to timed words. torch is imported only when the model loads."""

from packer.align.aligner import ALIGNER_VERSION, LANGUAGES, Aligner, load_aligner
from packer.align.transcript import time_transcript

__all__ = ["ALIGNER_VERSION", "LANGUAGES", "Aligner", "load_aligner", "time_transcript"]
