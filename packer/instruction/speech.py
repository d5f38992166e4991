"""A clip's words, bursts and sentences: an author's timeline as it is given, and any other clip's checked."""

from collections.abc import Sequence

from packer.core.errors import ClipError
from packer.core.records import Notes, Recognition, Sentence, Word
from packer.core.text import sentence_ends, spoken_part
from packer.instruction.checks import Speech, checked_speech
from packer.instruction.timeline import fit_to_duration, sentences_of
from packer.models.activity import Activity


def speech_of(
    notes: Notes,
    heard: Recognition | None,
    activity: Activity | None,
    duration_s: float,
    language: str | None,
) -> Speech:
    if activity and not notes.is_timeline:
        return checked_speech(notes, heard, activity, duration_s, language)
    if not notes.words and spoken_part(notes.transcript or ""):
        raise ClipError("there is a transcript, but the word list is empty; leave `words` out to time it")
    for word in notes.words or ():
        if word.raw_start is not None and word.raw_end is None and word.start == word.end:
            raise ClipError(f"the word {word.text[:40]!r} has no end; give one, or leave `events` out")
    return given_speech(notes, duration_s)


def given_speech(notes: Notes, duration_s: float) -> Speech:
    """The notes' words and events, unchecked."""
    words = fit_to_duration(notes.words or (), duration_s)
    return Speech("given", words, fit_to_duration(notes.events or (), duration_s))


def sentences_in(
    notes: Notes, words: Sequence[Word], duration_s: float, language: str | None
) -> tuple[Sentence, ...]:
    """The given ones, or else those of the words."""
    ends = None if notes.is_timeline else sentence_ends(words, language)
    return fit_to_duration(notes.sentences or sentences_of(words, ends), duration_s)
