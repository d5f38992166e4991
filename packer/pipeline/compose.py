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
from packer.core.records import Doubt, Notes, Sentence, Word, WordsSource, count_speakers
from packer.core.text import comparable_words, joined_text, sentence_ends, word_error_rate
from packer.core.timebase import to_seconds
from packer.corpus import Clip
from packer.instruction import measured
from packer.instruction.checks import OTHER_LANGUAGE, Speech
from packer.instruction.scored import Wording
from packer.instruction.speech import sentences_in, speech_of
from packer.models import pitch
from packer.models.activity import Activity
from packer.models.asr.language import spoken_language
from packer.models.asr.markup import without_brackets
from packer.models.sound import Span
from packer.pipeline.checks import flags_of
from packer.pipeline.stages import Stage
from packer.pipeline.stages.ears import with_ears
from packer.pipeline.stages.words import recognition_in
from packer.release.format import CaptionSource, CuedSentence, SidecarSummary
from packer.release.members import sidecar_opening


class Composer(Struct, frozen=True):
    """The settings that decide a clip's text."""

    stages: Sequence[Stage]
    sample_rate: int  # the codec's
    wording: Wording
    max_wer: float | None
    keep: tuple[str, ...] = ()  # the checks that flag a clip instead of leaving it out

    def identity(self) -> object:
        """For the cache key. The stages' own keys are part of it already."""
        return self.sample_rate, self.wording.format_id, self.wording.identity, self.max_wer, self.keep


class Composed(Struct, array_like=True):
    """All of an example but its codes and its given labels."""

    samples: int
    language: str
    instruction: str
    script: str
    transcript: str
    caption_source: CaptionSource
    words_source: WordsSource | None  # None only for a clip of a release in format 1
    flags: list[str]
    words: int
    events: int
    measurements: dict[str, float]
    sidecar_opening: deflate.Deflated
    carried_sidecar: bytes | None = None  # whole, for a clip of a release


def compose(
    composer: Composer, clip: Clip, notes: Notes, declared_s: Sequence[float], results: Mapping[str, Any]
) -> Composed:
    """Raises ClipError to reject a clip that is broken, and CheckFailed to leave out one that is not."""
    samples, wording = results["codes"].samples, composer.wording
    heard = recognition_in(results)
    activity: Activity | None = results.get("activity")
    track: pitch.Track | None = results.get("pitch")
    duration_s = to_seconds(samples, composer.sample_rate)
    for seconds in declared_s:
        if abs(seconds - duration_s) > ROUNDED_DURATION_S:
            raise ClipError(f"the declared duration is {seconds:g} s, but the audio has {duration_s:.3f} s")
    language = clip.language or (heard and spoken_language(heard))
    if not language:
        raise CheckFailed(
            OTHER_LANGUAGE, "no language is given, and none can be told from it; pass --language"
        )
    speech = speech_of(notes, heard, activity, duration_s, language)
    notes, speech, ears = with_ears(notes, speech, results, duration_s, language)
    flags = flags_of([*_second_voice(notes), *speech.doubts], composer.keep)
    words, events = tuple(speech.words), tuple(speech.events)
    sentences, lines = _lines(clip.id, notes, speech, duration_s, language, track, wording)
    caption, caption_source = _caption(language, notes, words, duration_s, track, wording)
    if caption_source == "measured" and words:  # the measures are of speech
        caption += measured.faults(results["quality"])
    script = instruction.render_script(lines)
    text = instruction.render_instruction(caption, script)

    transcript = joined_text(words)
    script_wer = word_error_rate(notes.script, transcript) if notes.script else None
    check_script_wer(script_wer, composer.max_wer)
    if duration_s > LONG_CLIP_S:
        flags.append("too_long")
    given = notes.transcript if speech.source == "given" else None
    if given and given != transcript and _differ(given, transcript):
        flags.append("transcript_differs")
    measurements = measured.measure(track, words, duration_s) if track else {}
    if activity:
        pauses = (Span(line.start, line.end) for line in lines if line.kind == "pause")
        measurements["unexplained_s"] = round(activity.voice_s(pauses), 2)
    if speech.text_wer is not None:
        measurements["text_wer"] = speech.text_wer
    for stage in composer.stages:
        if stage.name in results:
            measurements |= stage.measurements(results[stage.name])
    if ears and notes.scores:
        measurements |= notes.scores
    summary = SidecarSummary(
        words=words,
        sentences=tuple(CuedSentence(sentence.start, sentence.end, sentence.cue) for sentence in sentences),
        events=events,
        measurements=measurements,
        ears=ears,
        script_wer=script_wer,
        fingerprint=results.get("fingerprint"),
        made_from=notes.made_from or (),
    )
    return Composed(
        samples=samples,
        language=language,
        instruction=text,
        script=script,
        transcript=transcript,
        caption_source=caption_source,
        words_source=(notes.words and notes.words_source) or speech.source,
        flags=flags,
        words=len(words),
        events=len(events),
        measurements=summary.all_measurements(),
        sidecar_opening=sidecar_opening(summary),
    )


def check_script_wer(script_wer: float | None, max_wer: float | None) -> None:
    if max_wer is not None and script_wer is not None and script_wer > max_wer:
        reason = f"the word error rate against the script is {script_wer:.3f}, over --max-wer {max_wer:g}"
        raise CheckFailed("max-wer", reason)


def _differ(given: str, transcript: str) -> bool:
    """What the given text has in brackets may be spoken or not."""
    readings = given, without_brackets(given)
    return "".join(comparable_words(transcript)) not in ("".join(comparable_words(one)) for one in readings)


def _second_voice(notes: Notes) -> list[Doubt]:
    count = 0 if notes.is_timeline else count_speakers(notes.turns or ())
    return [Doubt("second_voice", f"its words are of {count} speakers; --cut divides them")] * (count > 1)


def _lines(
    clip_id: str,
    notes: Notes,
    speech: Speech,
    duration_s: float,
    language: str,
    track: pitch.Track | None,
    wording: Wording,
) -> tuple[list[Sentence], list[instruction.Line]]:
    """The stretches that have one cue, and the lines. A given cue comes first, then scores, then `track`."""
    words = speech.words
    ends = None if notes.is_timeline else sentence_ends(words, language)
    uncued = sentences_in(notes, words, duration_s, language)
    # An author's timeline is measured by the sentence, as it always has been. Any other, line by line.
    heard = measured.cues(track, words, uncued) if track and notes.is_timeline else [None] * len(uncued)
    sentences = []
    for position, sentence in enumerate(uncued):
        cue = sentence.cue
        if not cue and sentence.scores:
            cue = wording.cue(sentence.scores, clip_id, position, notes.delivery)
        sentences.append(Sentence(sentence.start, sentence.end, cue or heard[position]))
    lines = instruction.timeline(words, sentences, speech.events, duration_s, ends)
    spoken = [line for line in lines if line.words]
    if track and not notes.is_timeline and not all(line.cue for line in spoken):
        sentences = [sentence for sentence in sentences if sentence.cue]
        for line, cue in zip(spoken, measured.line_cues(track, [line.words for line in spoken]), strict=True):
            if not line.cue:
                line.cue = cue
                sentences.append(Sentence(line.words[0].start, max(word.end for word in line.words), cue))
        sentences.sort(key=lambda sentence: sentence.start)
    return sentences, lines


def _caption(
    language: str,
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
    name = language_name(language)
    if track:
        return measured.caption(track, words, duration_s, name), "measured"
    content = f"of {name} speech" if words else "in which no words were recognised"
    return f"A recording {content}, {duration_s:.1f} seconds long.", "plain"
