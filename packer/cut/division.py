"""One recording divided: its words found, its clips chosen, its notes shared out, and the rest listed."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from packer.audio.recordings import WHOLE
from packer.audio.spool import SPEECH, UNCHANGED, AudioFormat, Spooled
from packer.core.errors import ClipError
from packer.core.records import Event, Notes, Recognition, Sentence, Word
from packer.core.timebase import to_samples, to_seconds
from packer.corpus import Clip
from packer.cut.plan import Lengths, plan
from packer.cut.subtitles import find_subtitles, read_subtitles
from packer.instruction import fit_to_duration
from packer.models.asr.chunks import wordless_sound
from packer.models.asr.transcript import check_agreement, time_tokens
from packer.models.sound import Span, find_sound

Reason = Literal["no_words", "unrecognised_speech", "transcript_mismatch", "does_not_fit"]
Timed = TypeVar("Timed", Word, Event, Sentence)

_DIGITS = 6  # of a second: finer than a sample
_SLACK_S = 1e-9


class Remainder(Struct, omit_defaults=True):
    """A stretch that is in no clip: a line of `left-out.jsonl`."""

    track: str
    start: float
    end: float
    reason: Reason
    text: str = ""  # the words and events in it


class Excerpt(NamedTuple):
    """A stretch of the recording that becomes a clip."""

    span: Span
    samples: range  # at the recording's own rate


class Division(NamedTuple):
    words_from: str
    notes: Notes  # of the whole recording, with words
    excerpts: list[Excerpt]
    left_out: list[Remainder]


def divide(
    clip: Clip,
    notes: Notes,
    audio: Mapping[AudioFormat, Spooled],
    recognition: Recognition | None,
    lengths: Lengths,
) -> Division:
    """Notes without words need a recognition, and SPEECH. Raises ClipError if no clip can be made."""
    duration_s, rate = audio[UNCHANGED].duration_s, audio[UNCHANGED].rate
    if duration_s < lengths.min_s:
        raise ClipError(f"it lasts {duration_s:.2f} s, which is less than --min-seconds {lengths.min_s:g}")
    words = fit_to_duration(notes.words or (), duration_s)
    events = fit_to_duration(sorted(notes.events or (), key=lambda event: event.start), duration_s)
    words_from, text = "given", None
    heard: Sequence[Word] = ()
    avoid: list[Span] = []
    if recognition is not None:
        words_from, text = _text_of(clip, notes)
        heard = recognition.words
        words = heard if text is None else time_tokens(text.split(), heard, duration_s)
        # `build` will trust these words, and would print speech that they miss as a pause.
        avoid = wordless_sound([*words, *events], find_sound(audio[SPEECH]), duration_s)
    notes = replace(notes, words=words, events=None if notes.events is None else events)

    refused: dict[Span, Reason] = dict.fromkeys(avoid, "unrecognised_speech")
    excerpts = []
    for span in plan(notes, duration_s, avoid, lengths):
        if text is not None and not _agree(within(words, span), within(heard, span)):
            refused[span] = "transcript_mismatch"
        else:
            excerpts.append(excerpt_of(span, rate))
    if not excerpts:
        if text is not None:
            check_agreement(text, heard)
        raise ClipError(
            f"no stretch of its {len(words)} words makes a clip of {lengths.min_s:g} to {lengths.max_s:g} s"
            if words
            else "it holds no words"
        )
    kept = [excerpt.span for excerpt in excerpts]
    return Division(
        words_from, notes, excerpts, list(remainders(clip.id, notes, kept, refused, duration_s, rate))
    )


def _text_of(clip: Clip, notes: Notes) -> tuple[str, str | None]:
    """Where the words come from, and the user's text if there is one."""
    if notes.transcript:
        return "transcript", notes.transcript
    is_a_file = not clip.recording.member and clip.bounds == WHOLE  # subtitles are of all of it
    if is_a_file and (subtitles := find_subtitles(Path(clip.recording.path), clip.language)):
        return subtitles.name, read_subtitles(subtitles)
    return "recognised", None


def _agree(given: Sequence[Word], heard: Sequence[Word]) -> bool:
    try:
        check_agreement(" ".join(word.text for word in given), heard)
    except ClipError:
        return False
    return True


def excerpt_of(span: Span, rate: int) -> Excerpt:
    return Excerpt(span, range(to_samples(span.start, rate), to_samples(span.end, rate)))


def within(items: Sequence[Timed] | None, span: Span) -> Sequence[Timed]:
    """Those of the items, which are ordered by start, that lie in the span.

    A word of no length at a cut belongs to the side before it.
    """
    items = items or ()
    first = bisect_left(items, span.start - _SLACK_S, key=lambda item: item.start)
    last = bisect_left(items, span.end + _SLACK_S, key=lambda item: item.start)
    after = span.start + _SLACK_S if span.start else -1
    return [item for item in items[first:last] if after < item.end <= span.end + _SLACK_S]


def notes_of(excerpt: Excerpt, whole: Notes, rate: int) -> Notes:
    """What is known of the recording that holds for this excerpt, with times from the excerpt's start."""
    start_s, duration_s = to_seconds(excerpt.samples.start, rate), to_seconds(len(excerpt.samples), rate)

    def moved(seconds: float) -> float:
        return min(max(round(seconds - start_s, _DIGITS), 0.0), duration_s)

    def shifted(item: Timed) -> Timed:
        item = replace(item, start=moved(item.start), end=moved(item.end))
        if isinstance(item, Word) and item.raw_start is not None and item.raw_end is not None:
            return replace(item, raw_start=moved(item.raw_start), raw_end=moved(item.raw_end))
        return item

    words = within(whole.words, excerpt.span)
    spoken = Span(words[0].start, words[-1].end) if words else excerpt.span
    sentences = [s for s in whole.sentences or () if s.start < spoken.end and s.end > spoken.start]
    has_it_all = len(words) == len(whole.words or ())
    return replace(
        whole,
        words=tuple(map(shifted, words)),
        transcript=" ".join(word.text for word in words) or None,
        events=None if whole.events is None else tuple(map(shifted, within(whole.events, excerpt.span))),
        sentences=tuple(map(shifted, sentences)) or None,
        script=whole.script if has_it_all else None,
        scores=whole.scores if has_it_all else None,
    )


def remainders(
    track: str, notes: Notes, kept: Sequence[Span], refused: dict[Span, Reason], duration_s: float, rate: int
) -> Iterator[Remainder]:
    """Every stretch of the recording that is in no clip, in order."""

    def stretch(span: Span, reason: Reason | None = None) -> Remainder:
        texts = [word.text for word in within(notes.words, span)]
        texts += [f"({event.text})" for event in within(notes.events, span)]
        reason = reason or ("does_not_fit" if texts else "no_words")
        start, end = (to_seconds(to_samples(edge, rate), rate) for edge in span)
        return Remainder(track, start, end, reason, " ".join(texts))

    reached = 0.0
    for span in sorted([*kept, *refused, Span(duration_s, duration_s)]):
        if span.start > reached + _SLACK_S:
            yield stretch(Span(reached, span.start))
        if span in refused:
            yield stretch(span, refused[span])
        reached = span.end
