"""Faults in a clip's text and times that show without its audio."""

import json
import math
from itertools import pairwise

from packer.core.errors import ClipError
from packer.core.records import Notes
from packer.core.text import spoken_part
from packer.core.timebase import STEP_BACK_S
from packer.instruction.rendering import check_printable, check_word, printed_caption, printed_cue
from packer.instruction.timeline import fit_to_duration


def text_fault(notes: Notes) -> str | None:
    """Why the clip will be rejected whatever its audio holds, if it will."""
    try:
        if notes.caption:
            printed_caption(notes.caption)
        if notes.words is not None:
            _check_words(notes)
        elif notes.transcript:
            _check_spoken(notes.transcript)
        for event in fit_to_duration(notes.events, math.inf) if notes.events else ():
            check_printable("script", json.dumps(event.text, ensure_ascii=False))
        for sentence in fit_to_duration(notes.sentences, math.inf) if notes.sentences else ():
            check_printable("script", printed_cue(sentence.cue))
    except ClipError as error:
        return str(error)
    return None


def _check_spoken(text: str) -> None:
    if "{" in text or "<" in text or not text.isprintable():  # the usual text costs only this
        check_printable("script", " ".join(spoken_part(text).split()))


def _check_words(notes: Notes) -> None:
    words = notes.words or ()
    if not words and spoken_part(notes.transcript or ""):
        raise ClipError("there is a transcript, but the word list is empty; leave `words` out to time it")
    _check_spoken(" ".join([word.text for word in words]))
    if notes.is_timeline:
        for word in fit_to_duration(words, math.inf):
            check_word(word)
        return
    # The words of other tools are mended where they step back a little, and tags among them are taken out.
    for previous, word in pairwise(word for word in words if word.text[0].isalnum()):
        fit_to_duration([previous, word] if previous.start - word.start > STEP_BACK_S else [], math.inf)
