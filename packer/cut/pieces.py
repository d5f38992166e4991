"""One recording's notes divided among its clips, and an account of all that lies between them."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from packer.core.records import Event, Notes, Sentence, Word
from packer.core.timebase import to_samples, to_seconds
from packer.models.sound import Span

Reason = Literal["no_words", "unrecognised_speech", "transcript_mismatch", "does_not_fit"]
Timed = TypeVar("Timed", Word, Event, Sentence)

_DIGITS = 6  # of a second: finer than a sample
_SLACK_S = 1e-9


class LeftOut(Struct, omit_defaults=True):
    """A line of `left-out.jsonl`."""

    track: str
    start: float
    end: float
    reason: Reason
    text: str = ""  # the words and events in it


class Piece(NamedTuple):
    span: Span
    samples: range  # at the recording's own rate


def to_piece(span: Span, rate: int) -> Piece:
    return Piece(span, range(to_samples(span.start, rate), to_samples(span.end, rate)))


def within(items: Sequence[Timed] | None, span: Span) -> Sequence[Timed]:
    """Those of the items, which are ordered by start, that lie in the span.

    A word of no length at a cut belongs to the side before it.
    """
    items = items or ()
    first = bisect_left(items, span.start - _SLACK_S, key=lambda item: item.start)
    last = bisect_left(items, span.end + _SLACK_S, key=lambda item: item.start)
    after = span.start + _SLACK_S if span.start else -1
    return [item for item in items[first:last] if after < item.end <= span.end + _SLACK_S]


def notes_of(piece: Piece, whole: Notes, rate: int) -> Notes:
    """What is known of the recording that holds for this piece, with times from the piece's start."""
    start_s, duration_s = to_seconds(piece.samples.start, rate), to_seconds(len(piece.samples), rate)

    def moved(seconds: float) -> float:
        return min(max(round(seconds - start_s, _DIGITS), 0.0), duration_s)

    def shifted(item: Timed) -> Timed:
        item = replace(item, start=moved(item.start), end=moved(item.end))
        if isinstance(item, Word) and item.raw_start is not None and item.raw_end is not None:
            return replace(item, raw_start=moved(item.raw_start), raw_end=moved(item.raw_end))
        return item

    words = within(whole.words, piece.span)
    spoken = Span(words[0].start, words[-1].end) if words else piece.span
    sentences = [s for s in whole.sentences or () if s.start < spoken.end and s.end > spoken.start]
    has_it_all = len(words) == len(whole.words or ())
    return replace(
        whole,
        words=tuple(map(shifted, words)),
        transcript=" ".join(word.text for word in words) or None,
        events=None if whole.events is None else tuple(map(shifted, within(whole.events, piece.span))),
        sentences=tuple(map(shifted, sentences)) or None,
        script=whole.script if has_it_all else None,
        scores=whole.scores if has_it_all else None,
    )


def left_out(
    track: str, notes: Notes, kept: Sequence[Span], refused: dict[Span, Reason], duration_s: float, rate: int
) -> Iterator[LeftOut]:
    """Every stretch of the recording that is in no clip, in order."""

    def stretch(span: Span, reason: Reason | None = None) -> LeftOut:
        texts = [word.text for word in within(notes.words, span)]
        texts += [f"({event.text})" for event in within(notes.events, span)]
        reason = reason or ("does_not_fit" if texts else "no_words")
        start, end = (to_seconds(to_samples(edge, rate), rate) for edge in span)
        return LeftOut(track, start, end, reason, " ".join(texts))

    reached = 0.0
    for span in sorted([*kept, *refused, Span(duration_s, duration_s)]):
        if span.start > reached + _SLACK_S:
            yield stretch(Span(reached, span.start))
        if span in refused:
            yield stretch(span, refused[span])
        reached = span.end
