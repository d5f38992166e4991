"""LAION's dataset records and its acoustic and caption files. Of 780 kB, only a few fields are parsed."""

from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from packer.core.errors import ClipError
from packer.core.records import Event, Scores, Sentence
from packer.sources import timed, values
from packer.sources.jsontext import Members
from packer.sources.model import Record

STAGE_DURATIONS_AGREE_S = 0.002

_MIN_ONSET_PROBABILITY = 0.6
_MIN_EVENT_S = 0.08


class _Class(Struct):
    label: str
    softmax_probability: float


class _Proposal(Struct):
    start_s: float
    end_s: float
    onset_probability: float
    top3_classes: list[_Class] = []


class _Ears(Struct):
    scores_raw: dict[str, Any] | None = None
    burst_event_proposals: list[_Proposal] | None = None
    selected_burst_event_proposals: list[_Proposal] | None = None
    orange_identity_250d: tuple[float, ...] | None = None


class _SentenceEars(Struct):
    scores_raw: dict[str, Any] | None = None


class _Sentence(Struct):
    start: float
    end: float
    caption: str | None = None
    scores: msgspec.Raw = msgspec.Raw(b"null")
    humaneness_ears_medium: _SentenceEars | None = None


class _Origin(Struct):
    voice: str | None = None
    source_subset: str | None = None
    challenge_id: int | str | None = None
    script: dict[str, Any] | str | None = None


class _Acoustic(Struct):
    id: str | None = None
    language: str | None = None
    audio_sha256: str | None = None
    dur: float | None = None
    transcript: str | None = None
    words: list[Any] | None = None
    sentences: list[_Sentence] | None = None
    scores: msgspec.Raw = msgspec.Raw(b"null")
    humaneness_ears_medium: _Ears | None = None
    source_metadata: _Origin = field(default_factory=_Origin)


class _Prediction(Struct):
    prediction: str | None = None


class _Burst(Struct):
    start_s: float
    end_s: float
    caption: _Prediction


class _Captions(Struct):
    audio_sha256: str | None = None
    audio_duration_s: float | None = None
    voice_caption: _Prediction | None = None
    burst_captions: list[_Burst] | None = None


class _Audio(Struct):
    sha256: str | None = None
    duration_s: float | None = None


def fill(record: Record, members: Members) -> bool:
    """Fill the record in if it is one of LAION's, and say whether it was."""
    try:
        if members.keys() & {"procedural", "moss", "generation_metadata"}:
            _from_dataset(record, members)
        elif "burst_captions" in members or bytes(members.get("voice_caption", b""))[:1] == b"{":
            _from_captions(record, msgspec.json.decode(record.source, type=_Captions))
            record.head.is_stage_file = True
        elif "audio_sha256" in members and members.keys() & {"humaneness_ears_medium", "dur"}:
            _from_acoustic(record, msgspec.json.decode(record.source, type=_Acoustic))
            record.head.is_stage_file = True
        else:
            return False
    except msgspec.ValidationError as error:
        raise ClipError(f"the record is not in LAION's layout: {error}") from error
    return True


def fill_from_ears(record: Record, output: object) -> None:
    """Scores, embedding and proposed events, from what the Ears model wrote for a whole clip."""
    try:
        _from_ears(record, msgspec.convert(output, _Ears))
    except msgspec.ValidationError as error:
        raise ClipError(f"the Ears output is malformed: {error}") from error


def _from_dataset(record: Record, members: Members) -> None:
    def member(name: str, kind: Any) -> Any:
        return msgspec.json.decode(members.get(name, b"null"), type=kind | None)

    head = record.head
    head.id = own_id = values.text(member("id", str | int), "id")
    audio = member("audio", _Audio) or _Audio()
    _agree_on_audio(record, audio.sha256, None)
    if acoustic := member("procedural", _Acoustic):
        _from_acoustic(record, acoustic)
    if captions := member("moss", _Captions):
        _from_captions(record, captions)
    for name in ("generation_metadata", "performance"):
        _from_origin(record, member(name, _Origin) or _Origin())
    head.id = own_id or head.id
    head.language = values.language(member("language", str)) or head.language
    head.duration_s = audio.duration_s or head.duration_s


def _from_acoustic(record: Record, acoustic: _Acoustic) -> None:
    _agree_on_audio(record, acoustic.audio_sha256, acoustic.dur)
    record.head.id = record.head.id or values.text(acoustic.id, "id")
    record.head.language = values.language(acoustic.language)
    _from_origin(record, acoustic.source_metadata)
    if acoustic.humaneness_ears_medium:
        _from_ears(record, acoustic.humaneness_ears_medium)
    record.notes = replace(
        record.notes,
        transcript=values.text(acoustic.transcript, "transcript"),
        words=None if acoustic.words is None else timed.words(acoustic.words),
        sentences=None if acoustic.sentences is None else tuple(map(_sentence, acoustic.sentences)),
        scores=record.notes.scores or _scores(None, acoustic.scores),
    )


def _from_captions(record: Record, captions: _Captions) -> None:
    _agree_on_audio(record, captions.audio_sha256, captions.audio_duration_s)
    events = None
    if captions.burst_captions is not None:
        events = tuple(
            timed.event({"start": burst.start_s, "end": burst.end_s}, burst.caption.prediction)
            for burst in captions.burst_captions
        )
    caption = values.text(captions.voice_caption and captions.voice_caption.prediction, "the caption")
    record.notes = replace(record.notes, caption=caption, events=events)


def _from_origin(record: Record, origin: _Origin) -> None:
    head = record.head
    head.voice = values.text(origin.voice, "voice") or head.voice
    head.subset = values.text(origin.source_subset, "source_subset") or head.subset
    head.scenario = values.text(origin.challenge_id, "challenge_id") or head.scenario
    script = origin.script.get("spoken_text") if isinstance(origin.script, dict) else origin.script
    record.notes = replace(record.notes, script=values.text(script, "script") or record.notes.script)


def _from_ears(record: Record, ears: _Ears) -> None:
    record.notes = replace(
        record.notes,
        scores=record.notes.scores or values.scores(ears.scores_raw),
        embedding=record.notes.embedding or ears.orange_identity_250d,
    )
    if proposals := ears.burst_event_proposals or ears.selected_burst_event_proposals:
        record.proposed_events = _select_events(proposals)


def _sentence(sentence: _Sentence) -> Sentence:
    scores = _scores(sentence.humaneness_ears_medium, sentence.scores)
    # A stored caption may be in an older wording, so scores win.
    cue = None if scores else values.text(sentence.caption, "a sentence's caption")
    return Sentence(sentence.start, sentence.end, cue, scores)


def _scores(ears: _SentenceEars | None, by_taxonomy: msgspec.Raw) -> Scores | None:
    return values.scores(ears.scores_raw if ears and ears.scores_raw else msgspec.json.decode(by_taxonomy))


def _agree_on_audio(record: Record, sha256: str | None, duration_s: float | None) -> None:
    head, sha256 = record.head, values.sha256(sha256)
    if sha256 and head.sha256 and sha256 != head.sha256:
        raise ClipError(f"parts of the record describe different audio: {head.sha256} and {sha256}")
    if duration_s and head.duration_s:
        check_stage_durations(head.duration_s, duration_s)
    head.sha256, head.duration_s = head.sha256 or sha256, head.duration_s or duration_s


def check_stage_durations(one_s: float, other_s: float) -> None:
    if abs(one_s - other_s) > STAGE_DURATIONS_AGREE_S + 1e-9:
        low, high = sorted((one_s, other_s))
        raise ClipError(f"the acoustic and caption records disagree on the duration: {low} s and {high} s")


def _select_events(proposals: list[_Proposal]) -> tuple[Event, ...]:
    """Likeliest first, unless a kept one covers more than half of the shorter of the two."""
    kept: list[Event] = []
    for proposal in sorted(proposals, key=lambda proposal: -proposal.onset_probability):
        start, end = proposal.start_s, proposal.end_s
        if proposal.onset_probability < _MIN_ONSET_PROBABILITY or end - start < _MIN_EVENT_S - 1e-9:
            continue
        if any(
            min(end, other.end) - max(start, other.start) > min(end - start, other.end - other.start) / 2
            for other in kept
        ):
            continue
        best = max(proposal.top3_classes, key=lambda option: option.softmax_probability, default=None)
        kept.append(Event(start, end, best.label if best else "Vocal Burst"))
    return tuple(sorted(kept, key=lambda event: event.start))
