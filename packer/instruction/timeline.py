"""Words, sentences and events laid end to end, so that every instant of the clip is in exactly one line.

An author's timeline must print as it always has, so the rules are frozen, down to how floats compare.
docs/instruction.md states them.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from packer.core.errors import ClipError
from packer.core.records import Event, Sentence, Word
from packer.core.timebase import OVERRUN_S, PAUSE_S


def ends_sentence(word: str) -> bool:
    """In an author's timeline. Abbreviations count too: those rules are frozen."""
    return word.rstrip("\"'”’").endswith((".", "!", "?", "…"))


def sentences_of(words: Sequence[Word], ends: Sequence[bool] | None = None) -> tuple[Sentence, ...]:
    """`ends` says for each word whether it ends a sentence. By default `ends_sentence` decides."""
    sentences = []
    first = 0
    for position, word in enumerate(words):
        if (ends[position] if ends else ends_sentence(word.text)) or position == len(words) - 1:
            sentences.append(Sentence(words[first].start, word.end))
            first = position + 1
    return tuple(sentences)


Timed = TypeVar("Timed", Word, Sentence, Event)

_LONGEST_SEGMENT_S = 12.0
_TOUCHING_S = 1e-7
_SENTENCE_END_SLACK_S = 1e-6
_OVERLAPPING_EVENTS_CUE = "overlapping non-speech vocal events"


class Line(Struct):
    kind: Literal["pause", "burst", "speech"]
    start: float
    end: float
    cue: str | None = None
    words: list[Word] = []
    events: list[Event] = []


def fit_to_duration(items: Sequence[Timed], duration_s: float) -> tuple[Timed, ...]:
    """Check the times, and clamp the small overrun that comes from another MP3 decoder."""
    fitted: list[Timed] = []
    for item in items:
        fault = None
        if item.start < 0 or item.end < item.start or (item.end == item.start and isinstance(item, Event)):
            fault = f"runs from {item.start} s to {item.end} s"
        elif item.end > duration_s + OVERRUN_S + _TOUCHING_S or (
            item.start >= duration_s and isinstance(item, Event)
        ):
            fault = f"ends at {item.end} s, but the audio ends at {duration_s:.3f} s"
        elif isinstance(item, Word) and fitted and item.start < fitted[-1].start:
            fault = (
                f"is out of order: it starts at {item.start} s, the word before it at {fitted[-1].start} s"
            )
        if fault:
            name = "" if isinstance(item, Sentence) else f" {item.text[:40]!r}"
            raise ClipError(f"the {type(item).__name__.lower()}{name} {fault}")
        overruns = item.end > duration_s
        fitted.append(replace(item, start=min(item.start, duration_s), end=duration_s) if overruns else item)
    return tuple(fitted)


def timeline(
    words: Sequence[Word],
    sentences: Sequence[Sentence],
    events: Sequence[Event],
    duration_s: float,
    ends: Sequence[bool] | None = None,
) -> list[Line]:
    """The first three must have been through `fit_to_duration`. `ends` is as for `sentences_of`."""
    ends = ends or [ends_sentence(word.text) for word in words]
    events = sorted(events, key=lambda event: (event.start, event.end))
    bursts = [Line("burst", event.start, event.end, events=[event]) for event in events]
    clusters = _clusters([*bursts, *_segments(words, ends, sentences, events)])
    return _with_gaps([line for cluster in clusters for line in _lines_of(cluster)], duration_s)


def _segments(
    words: Sequence[Word], ends: Sequence[bool], sentences: Sequence[Sentence], events: Sequence[Event]
) -> list[Line]:
    sentence_ends = sorted(sentence.end for sentence in sentences)
    event_starts = [event.start for event in events]
    earliest_end_from = list(accumulate((event.end for event in reversed(events)), min))[::-1]

    def breaks(first: Word, word: Word, following: Word) -> bool:
        event = bisect_left(event_starts, word.end)
        sentence = bisect_left(sentence_ends, word.end - _SENTENCE_END_SLACK_S)
        return (
            following.start - word.end >= PAUSE_S
            or word.end - first.start >= _LONGEST_SEGMENT_S
            or (event < len(events) and earliest_end_from[event] <= following.start)
            or (
                sentence < len(sentences)
                and sentence_ends[sentence] < following.start - _SENTENCE_END_SLACK_S
            )
        )

    cue_of = _cue_finder(sentences)
    segments: list[Line] = []
    run: list[Word] = []
    for word, is_end, following in zip(words, ends, [*words[1:], None], strict=False):
        run.append(word)
        if following and not is_end and not breaks(run[0], word, following):
            continue
        if (end := max(word.end for word in run)) > run[0].start:
            segment = Line("speech", run[0].start, end, words=run)
            segment.cue = cue_of(segment)
            segments.append(segment)
        elif segments:  # it takes no time, so it joins its neighbour
            segments[-1].words += run
        else:
            continue
        run = []
    if run:
        raise ClipError("the words take no time at all")
    return segments


def _cue_finder(sentences: Sequence[Sentence]) -> Callable[[Line], str | None]:
    """A segment has the cue of the sentence that it overlaps most: on a tie, even at zero, the first."""
    by_start = sorted(range(len(sentences)), key=lambda position: sentences[position].start)
    latest_end_by = list(accumulate((sentences[position].end for position in by_start), max))

    def cue_of(segment: Line) -> str | None:
        first = bisect_left(latest_end_by, segment.start)
        stop = bisect_left(by_start, segment.end, key=lambda position: sentences[position].start)
        near = [*sentences[:1], *(sentences[position] for position in sorted(by_start[first:stop]))]
        return max(near, key=lambda sentence: _overlap(sentence, segment)).cue if near else None

    return cue_of


def _overlap(one: Line | Sentence | Event, other: Line) -> float:
    return max(0.0, min(one.end, other.end) - max(one.start, other.start))


def _clusters(lines: list[Line]) -> Iterator[list[Line]]:
    """Runs of lines that overlap."""
    cluster: list[Line] = []
    end = 0.0
    for line in sorted(lines, key=lambda line: (line.start, line.end)):
        if cluster and line.start >= end - _TOUCHING_S:
            yield cluster
            cluster = []
        end = max(end, line.end) if cluster else line.end
        cluster.append(line)
    if cluster:
        yield cluster


def _lines_of(cluster: list[Line]) -> list[Line]:
    if len(cluster) == 1:
        return cluster
    start, end = cluster[0].start, max(line.end for line in cluster)
    events = [event for line in cluster for event in line.events]
    segments = [line for line in cluster if line.words]
    if not segments:
        return [Line("speech", start, end, _OVERLAPPING_EVENTS_CUE, events=events)]
    for event in events:
        max(segments, key=lambda segment: _overlap(event, segment)).events.append(event)
    cuts = [start, *((one.end + other.start) / 2 for one, other in pairwise(segments)), end]
    for segment, span in zip(segments, pairwise(cuts), strict=True):
        segment.start, segment.end = span
    return segments


def _with_gaps(lines: list[Line], duration_s: float) -> list[Line]:
    """A short gap goes to the speech after it, else to the speech before it. Any other is a pause."""
    filled: list[Line] = []
    for line in [*lines, None]:
        start, end = filled[-1].end if filled else 0.0, line.start if line else duration_s
        if end - start > _TOUCHING_S:
            short = end - start + _TOUCHING_S < PAUSE_S
            if short and line and line.words:
                line.start = start
            elif short and filled and filled[-1].words:
                filled[-1].end = end
            else:
                filled.append(Line("pause", start, end))
        if line:
            filled.append(line)
    return filled
