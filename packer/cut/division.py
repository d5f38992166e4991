"""One recording divided: its words found, its clips chosen, its notes shared out, and the rest listed."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from packer.audio.recordings import WHOLE
from packer.core.errors import CheckFailed, ClipError
from packer.core.records import Event, Notes, Recognition, Sentence, Turn, TurnDoubt, Word, count_speakers
from packer.core.text import joined_text
from packer.core.timebase import to_samples, to_seconds
from packer.corpus import Clip
from packer.cut.passages import Passages, find_passages
from packer.cut.plan import Lengths, atom_spans, plan
from packer.cut.subtitles import find_subtitles, read_subtitles
from packer.cut.turns import given_turns, main_speaker, without_overlap
from packer.instruction.checks import (
    OTHER_LANGUAGE,
    UNCLEAR_SPEECH,
    Speech,
    checked_speech,
    roughly_checked_speech,
)
from packer.instruction.speech import given_speech
from packer.models.activity import Activity
from packer.models.asr.language import spoken_language
from packer.models.asr.markup import as_tag, tag_of
from packer.models.asr.transcript import agreement
from packer.models.sound import Span, gaps_between, parts_within
from packer.models.speakers.voiceprints import Vectors, Voiceprints

Reason = Literal["no_words", "unrecognised_speech", "transcript_mismatch", "does_not_fit"] | TurnDoubt
Timed = TypeVar("Timed", Word, Event, Sentence)

_DIGITS = 6  # of a second: finer than a sample
_EMBEDDING_DIGITS = 4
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
    speaker: str | None = None  # None where the recording's stated voice holds
    embedding: Vectors | None = None


class Heard(NamedTuple):
    """The results of the stages that ran on a recording."""

    activity: Activity | None = None
    recognition: Recognition | None = None  # if it came without timed words
    voiceprints: Voiceprints | None = None  # if it came without a voice
    channel_turns: list[Turn] | None = None


class Division(NamedTuple):
    duration_s: float
    rate: int
    words_from: str
    speakers_from: str
    language: str | None  # the stated one, or else the one detected
    notes: Notes  # of the whole recording, with words
    excerpts: list[Excerpt]
    left_out: list[Remainder]


def divide(
    clip: Clip,
    notes: Notes,
    duration_s: float,
    rate: int,
    results: Heard,
    lengths: Lengths,
    speakers: int | None = None,
) -> Division:
    """Raises ClipError if no clip can be made. `speakers` is how many there are, if that is known."""
    activity, recognition, voiceprints, _ = results
    if duration_s < lengths.min_s:
        raise ClipError(f"it lasts {duration_s:.2f} s, which is less than --min-seconds {lengths.min_s:g}")
    if (
        count_speakers(notes.turns or ()) > 1
    ):  # where people talk at once, their words come one after the other
        notes = replace(notes, words=tuple(sorted(notes.words or (), key=_start)))
    language = clip.language or (recognition and spoken_language(recognition)) or None
    words_from, text = _text_of(clip, notes) if recognition else ("given", None)
    speech = _speech(
        replace(notes, transcript=text or notes.transcript), recognition, activity, duration_s, language
    )
    words, heard = speech.words, recognition.words if recognition else ()
    events = sorted(speech.events, key=lambda event: event.start)
    has_events = notes.events is not None
    notes = replace(notes, words=tuple(words), events=tuple(events))

    free = [gap for gap in gaps_between(sorted([*words, *events], key=_start), duration_s) if gap.seconds > 0]
    # What a wrong passage lacks is no place to cut: that passage is refused as a whole.
    missing = [span for span in speech.missing if not parts_within(speech.unsaid, span)]
    avoid = [part for span in missing for part in parts_within(free, span)]
    speakers_from, passages = _passages(clip, notes, duration_s, results, speakers)
    rooms, doubtful = [room for room, _ in passages.spoken], list(passages.doubtful)
    refused: dict[Span, Reason] = {s: "unrecognised_speech" for s in avoid if not parts_within(doubtful, s)}
    refused.update(passages.doubtful)
    excerpts = []
    for span in plan(notes, duration_s, avoid, lengths, rooms):
        if text is not None and (
            parts_within(speech.unsaid, span)
            or agreement(within(words, span), within(heard, span), language).mismatch
        ):
            refused[span] = "transcript_mismatch"
        else:
            _, speaker = passages.spoken[bisect_right(rooms, sum(span) / 2, key=_start) - 1]
            embedding = voiceprints.embedding(span) if voiceprints else None
            excerpts.append(excerpt_of(span, rate)._replace(speaker=speaker, embedding=embedding))
    if not excerpts:
        for doubt in speech.doubts:
            raise CheckFailed(doubt.check, doubt.reason)
        if not words:
            raise CheckFailed("no_words", "it holds no words")
        clip_s = f"a clip of {lengths.min_s:g} to {lengths.max_s:g} s"
        one_voice = " with one voice. If one person speaks, state the voice" * (
            len(rooms) > 1 or bool(doubtful)
        )
        raise CheckFailed("does_not_fit", f"no stretch of its {len(words)} words makes {clip_s}{one_voice}")
    kept = [excerpt.span for excerpt in excerpts]
    left_out = list(remainders(clip.id, notes, kept, refused, duration_s, rate))
    if not has_events:  # words with events would be an author's timeline, which `build` does not check
        tagged = sorted([*words, *(Word(as_tag(e.text), e.start, e.end) for e in events)], key=_start)
        notes = replace(notes, words=tuple(tagged), events=None)
    if recognition:
        notes = replace(notes, words_source=speech.source)
    return Division(duration_s, rate, words_from, speakers_from, language, notes, excerpts, left_out)


def _passages(
    clip: Clip, notes: Notes, duration_s: float, results: Heard, speakers: int | None
) -> tuple[str, Passages]:
    """With where the speakers come from: given turns, else a stated voice, else the channels or the model."""
    source, turns = given_turns(clip, notes)
    # A span's stated voice is its main speaker's, and so is a label that is spelled like it.
    stated = main_speaker(turns) if turns and clip.voice and clip.bounds != WHOLE else clip.voice
    if turns and (not clip.voice or count_speakers(turns) > 1):
        turns = without_overlap(turns)
    elif results.voiceprints is None or speakers == 1:
        return "stated", Passages([(Span(0.0, duration_s), None if clip.voice else "1")], {})
    else:
        from packer.models.speakers.diarisation import find_turns  # loads scipy

        source, turns = "found", find_turns(results.voiceprints, speakers)
        if results.channel_turns and count_speakers(turns) <= 2:  # else some share a channel
            source, turns = "channels", without_overlap(results.channel_turns)
    spoken, doubtful = find_passages(atom_spans(notes), turns, duration_s)
    return source, Passages([(room, None if who == stated else who) for room, who in spoken], doubtful)


def _start(item: Word | Event | Span) -> float:
    return item.start


def _speech(
    notes: Notes,
    heard: Recognition | None,
    activity: Activity | None,
    duration_s: float,
    language: str | None,
) -> Speech:
    if activity is None or notes.is_timeline:
        return given_speech(notes, duration_s)
    if heard is None:  # `build` listens to the few clips that raise a doubt, which is cheaper than to all
        return roughly_checked_speech(notes, activity, duration_s, language)
    speech = checked_speech(notes, heard, activity, duration_s, language)
    for doubt in speech.doubts:
        if doubt.check in (OTHER_LANGUAGE, UNCLEAR_SPEECH):  # these are of the whole recording
            raise CheckFailed(doubt.check, doubt.reason)
    return speech


def _text_of(clip: Clip, notes: Notes) -> tuple[str, str | None]:
    """Where the words come from, and the user's text if there is one."""
    if notes.transcript:
        return "transcript", notes.transcript
    is_a_file = not clip.recording.member and clip.bounds == WHOLE  # subtitles are of all of it
    if is_a_file and (subtitles := find_subtitles(Path(clip.recording.path), clip.language)):
        return subtitles.name, read_subtitles(subtitles)
    return "recognised", None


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
        transcript=joined_text(word for word in words if tag_of(word.text) is None) or None,
        events=None if whole.events is None else tuple(map(shifted, within(whole.events, excerpt.span))),
        sentences=tuple(map(shifted, sentences)) or None,
        script=whole.script if has_it_all else None,
        scores=whole.scores if has_it_all else None,
        embedding=whole.embedding or _rounded(excerpt.embedding),
        turns=None,
    )


def _rounded(embedding: Vectors | None) -> tuple[float, ...] | None:
    return None if embedding is None else tuple(embedding.astype(float).round(_EMBEDDING_DIGITS).tolist())


def remainders(
    track: str, notes: Notes, kept: Sequence[Span], refused: dict[Span, Reason], duration_s: float, rate: int
) -> Iterator[Remainder]:
    """Every stretch of the recording that is in no clip, in order."""

    def stretch(span: Span, reason: Reason | None = None) -> Remainder:
        texts = [text] if (text := joined_text(within(notes.words, span))) else []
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
