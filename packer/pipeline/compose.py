"""One clip's instruction and sidecar, from its notes and its stages' results. No other clip plays a part."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from packer import instruction
from packer.audio.recordings import ROUNDED_DURATION_S
from packer.core import deflate
from packer.core.errors import CheckFailed, ClipError
from packer.core.languages import language_name
from packer.core.limits import LONG_CLIP_S
from packer.core.records import Notes, Recognition, Sentence, Word
from packer.core.text import comparable_words, word_error_rate
from packer.core.timebase import to_seconds
from packer.corpus import Clip
from packer.instruction import measured
from packer.instruction.scored import Wording
from packer.models import asr, pitch
from packer.pipeline.stages import Stage
from packer.release.format import CaptionSource, CuedSentence, SidecarSummary, WordsSource
from packer.release.members import sidecar_opening


class Composer(Struct, frozen=True):
    """The settings that decide a clip's text."""

    stages: Sequence[Stage]
    sample_rate: int  # the codec's
    wording: Wording
    max_wer: float | None

    def identity(self) -> object:
        """For the cache key. The stages' own keys are part of it already."""
        return self.sample_rate, self.wording.format_id, self.wording.identity, self.max_wer


class Composed(Struct, array_like=True):
    """All of an example but its codes and its labels."""

    samples: int
    instruction: str
    script: str
    transcript: str
    caption_source: CaptionSource
    words_source: WordsSource
    flags: list[str]
    words: int
    events: int
    measurements: dict[str, float]
    sidecar_opening: deflate.Deflated


def compose(
    composer: Composer, clip: Clip, notes: Notes, declared_s: Sequence[float], results: Mapping[str, Any]
) -> Composed:
    """Raises ClipError to reject a clip that is broken, and CheckFailed to leave out one that is not."""
    samples, wording = results["codes"].samples, composer.wording
    heard: Recognition | None = results.get("words")
    track: pitch.Track | None = results.get("pitch")
    duration_s = to_seconds(samples, composer.sample_rate)
    for seconds in declared_s:
        if abs(seconds - duration_s) > ROUNDED_DURATION_S:
            raise ClipError(f"the declared duration is {seconds:g} s, but the audio has {duration_s:.3f} s")
    words = instruction.fit_to_duration(_words(notes, heard, duration_s), duration_s)
    events = instruction.fit_to_duration(notes.events or (), duration_s)
    uncued = instruction.fit_to_duration(notes.sentences or instruction.sentences_of(words), duration_s)
    sentences = _with_cues(clip.id, notes, uncued, words, track, wording)
    caption, caption_source = _caption(clip, notes, words, duration_s, track, wording)
    script = instruction.render_script(instruction.timeline(words, sentences, events, duration_s))
    text = instruction.render_instruction(caption, script)

    transcript = " ".join(word.text for word in words)
    script_wer = word_error_rate(notes.script, transcript) if notes.script else None
    if composer.max_wer is not None and script_wer is not None and script_wer > composer.max_wer:
        reason = (
            f"the word error rate against the script is {script_wer:.3f}, over --max-wer {composer.max_wer:g}"
        )
        raise CheckFailed("max-wer", reason)
    flags = list(heard.flags if heard else ())
    if duration_s > LONG_CLIP_S:
        flags.append("too_long")
    if notes.transcript and notes.transcript != transcript and _differ(notes.transcript, transcript):
        flags.append("transcript_differs")
    measurements = measured.measure(track, words, duration_s) if track else {}
    for stage in composer.stages:
        if stage.name in results:
            measurements |= stage.measurements(results[stage.name])
    summary = SidecarSummary(
        words=words,
        sentences=tuple(CuedSentence(sentence.start, sentence.end, sentence.cue) for sentence in sentences),
        events=events,
        measurements=measurements,
        script_wer=script_wer,
    )
    return Composed(
        samples=samples,
        instruction=text,
        script=script,
        transcript=transcript,
        caption_source=caption_source,
        words_source="given" if heard is None else "transcript" if notes.transcript else "recognised",
        flags=flags,
        words=len(words),
        events=len(events),
        measurements=summary.all_measurements(),
        sidecar_opening=sidecar_opening(summary),
    )


def _differ(one: str, other: str) -> bool:
    return "".join(comparable_words(one)) != "".join(comparable_words(other))


def _words(notes: Notes, heard: Recognition | None, duration_s: float) -> Sequence[Word]:
    if heard is None:
        if notes.transcript and not notes.words:
            raise ClipError("there is a transcript, but the word list is empty; leave `words` out to time it")
        return notes.words or ()
    return asr.time_transcript(notes.transcript, heard, duration_s) if notes.transcript else heard.words


def _with_cues(
    clip_id: str,
    notes: Notes,
    sentences: Sequence[Sentence],
    words: Sequence[Word],
    track: pitch.Track | None,
    wording: Wording,
) -> list[Sentence]:
    """A given cue wins over scores, and scores over measurements."""
    heard = measured.cues(track, words, sentences) if track else [None] * len(sentences)
    cued = []
    for position, sentence in enumerate(sentences):
        cue = sentence.cue
        if not cue and sentence.scores:
            cue = wording.cue(sentence.scores, clip_id, position, notes.delivery)
        cued.append(Sentence(sentence.start, sentence.end, cue or heard[position]))
    return cued


def _caption(
    clip: Clip,
    notes: Notes,
    words: Sequence[Word],
    duration_s: float,
    track: pitch.Track | None,
    wording: Wording,
) -> tuple[str, CaptionSource]:
    if notes.caption:
        return notes.caption, "given"
    if notes.scores and (scored := wording.caption(notes.scores, notes.delivery)):
        return scored, "scores"
    language = language_name(str(clip.language))
    if track:
        return measured.caption(track, words, duration_s, language), "measured"
    content = f"of {language} speech" if words else "in which no words were recognised"
    return f"A recording {content}, {duration_s:.1f} seconds long.", "plain"
