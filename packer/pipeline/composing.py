"""One clip's instruction and sidecar. They depend on that clip and the settings alone."""

from collections.abc import Sequence

from packer import instruction
from packer.core.errors import ClipError
from packer.core.languages import language_name
from packer.core.limits import LONG_CLIP_S
from packer.core.records import Notes, Recognition, Sentence, Word
from packer.core.text import comparable_words, word_error_rate
from packer.instruction import measured
from packer.instruction.scored import Wording
from packer.models import asr, pitch
from packer.pipeline.products import Text
from packer.release.format import CaptionSource, CuedSentence, SidecarSummary
from packer.release.members import sidecar_opening
from packer.sources import Clip

_DECLARED_DURATION_SLACK_S = 0.5  # a spreadsheet may round to whole seconds


def compose(
    clip: Clip,
    notes: Notes,
    duration_s: float,
    heard: Recognition | None,
    track: pitch.Track | None,
    wording: Wording,
) -> tuple[Text, float | None]:
    """The text, and the word error rate against the script if there is one."""
    for declared_s in clip.durations_s:
        if abs(declared_s - duration_s) > _DECLARED_DURATION_SLACK_S:
            raise ClipError(
                f"the declared duration is {declared_s:g} s, but the audio has {duration_s:.3f} s"
            )
    words = instruction.fit_to_duration(_words(notes, heard, duration_s), duration_s)
    events = instruction.fit_to_duration(notes.events or (), duration_s)
    uncued = instruction.fit_to_duration(notes.sentences or instruction.sentences_of(words), duration_s)
    sentences = _with_cues(clip.id, notes, uncued, words, track, wording)
    caption, caption_source = _caption(clip, notes, words, duration_s, track, wording)
    script = instruction.render_script(instruction.timeline(words, sentences, events, duration_s))

    transcript = " ".join(word.text for word in words)
    flags = list(heard.flags if heard else ())
    if duration_s > LONG_CLIP_S:
        flags.append("too_long")
    if notes.transcript and notes.transcript != transcript and _differ(notes.transcript, transcript):
        flags.append("transcript_differs")
    head = SidecarSummary(
        words=words,
        sentences=tuple(CuedSentence(sentence.start, sentence.end, sentence.cue) for sentence in sentences),
        events=events,
        measurements=measured.measure(track, words, duration_s) if track else {},
        script_wer=word_error_rate(notes.script, transcript) if notes.script else None,
    )
    text = Text(
        instruction=instruction.render_instruction(caption, script),
        script=script,
        transcript=transcript,
        caption_source=caption_source,
        flags=flags,
        words=len(words),
        events=len(events),
        words_source="given" if heard is None else "transcript" if notes.transcript else "recognised",
        measurements=head.all_measurements(),
        sidecar_opening=sidecar_opening(head),
    )
    return text, head.script_wer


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
