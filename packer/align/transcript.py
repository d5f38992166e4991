"""Timing the user's own words against those that the recogniser heard.

Words that agree take the recogniser's times. Between them the two sides are compared letter by letter, which
pairs a compound with its parts; what has no counterpart at all ("1455" for "fourteen fifty-five", a word
that the recogniser dropped) shares the time left between its neighbours.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rapidfuzz.distance import Levenshtein

from packer.align.timing import in_order
from packer.errors import ClipError
from packer.records import Recognition, Word
from packer.wer import comparable_words, word_errors


def time_transcript(transcript: str, heard: Recognition, duration_s: float) -> tuple[Word, ...]:
    """Every whitespace-separated token of the transcript, as spelled, with a start and an end."""
    tokens = transcript.split()
    errors, count = word_errors(transcript, " ".join(word.text for word in heard.words))
    if errors > max(2, 0.6 * count):
        raise ClipError(f"the transcript does not match the audio: {errors} word errors in {count} words")
    keys = ["".join(comparable_words(token)) for token in tokens]
    heard_keys = ["".join(comparable_words(word.text)) for word in heard.words]
    words: list[Word] = []
    for same, group in groupby(Levenshtein.opcodes(keys, heard_keys), lambda edit: edit.tag == "equal"):
        edits = list(group)
        own = tokens[edits[0].src_start : edits[-1].src_end]
        first, last = edits[0].dest_start, edits[-1].dest_end
        theirs = heard.words[first:last]
        if same:
            words += [
                Word(t, w.start, w.end, w.raw_start, w.raw_end) for t, w in zip(own, theirs, strict=True)
            ]
        elif theirs:
            words += _share(own, theirs[0].start, theirs[-1].end)
        else:
            start = words[-1].end if words else 0
            words += _share(own, start, heard.words[last].start if last < len(heard.words) else duration_s)
    return in_order(words, duration_s)


def _share(tokens: Sequence[str], start: float, end: float) -> Iterator[Word]:
    step = (end - start) / max(len(tokens), 1)
    for index, token in enumerate(tokens):
        yield Word(token, start + index * step, start + (index + 1) * step)
