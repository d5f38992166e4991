"""The one work unit that every runner runs: decode, run the models, compose, and commit one pack.

A unit reads only what its description points to, and is safe to run twice.
"""

import hashlib
import time
from contextlib import closing
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from packer import audio
from packer.audio.spool import Spooled, SpoolWriter, spool_folder
from packer.core.cache import Key, Location, PackReader, write_pack
from packer.core.errors import ClipError
from packer.core.hardware import Placement
from packer.core.processes import Pool, batched
from packer.core.records import CodecSpec, Recognition, Rejection
from packer.core.timebase import SPEECH_RATE, to_seconds
from packer.instruction.scored import Wording
from packer.models import asr, codec, pitch
from packer.pipeline.composing import compose
from packer.pipeline.products import Encoded, Outcome, text_key
from packer.release.members import CODES_DTYPE
from packer.sources import Clip
from packer.sources.locating import hash_key
from packer.sources.model import mismatch
from packer.sources.scanning import merged_notes

_DECODE_BATCH = 64  # recordings in one task for a feeder, or fewer once they have this many bytes
_DECODE_BATCH_BYTES = 1 << 20


class Job(Struct, frozen=True):
    """What all units of a build share."""

    cache: Path
    codec: str
    spec: CodecSpec
    stack_label: bytes
    wording: Wording


class Product(Struct, frozen=True, gc=False):
    """A value that is needed: where the cache has it, or None if it is to be made."""

    key: Key
    location: Location | None


class ClipTask(Struct, frozen=True):
    clip: Clip
    notes: list[Location]
    outcome_key: Key
    hash_checked: bool
    measured: bool


class Recording(Struct, frozen=True):
    """Clips with the same audio: it is decoded and encoded once for all of them."""

    tasks: list[ClipTask]
    codes: Product
    words: Product | None
    track: Product | None

    @property
    def needs_model(self) -> bool:
        return _is_missing(self.codes) or _is_missing(self.words)


Unit = list[Recording]


class UnitResult(Struct):
    clips: int = 0
    unreadable: list[Rejection] = []  # faults of the moment, which are not cached
    encoded_clips: int = 0
    encode_audio_s: float = 0.0
    encode_wall_s: float = 0.0
    recognised_clips: int = 0


class Decoded(Struct):
    """What the unit has learnt and made of one recording so far."""

    hashes: list[tuple[Key, bytes]] = []
    unreadable: list[Rejection] = []
    for_codec: Spooled | None = None
    for_recogniser: Spooled | None = None
    made: dict[Key, bytes] = {}


def run_unit(job: Job, unit: Unit, feeders: Pool, models: Pool, placement: Placement) -> UnitResult:
    """Runners keep a few units going for each model process, so that it never waits for the feeders."""
    with spool_folder() as spool:
        batches = batched(unit, _DECODE_BATCH, lambda r: r.tasks[0].clip.audio.size, _DECODE_BATCH_BYTES)
        waits = [feeders.submit(_decode, job.spec, batch, spool) for batch in batches]
        decoded = [item for wait in waits for item in wait()]
        to_encode = {r.codes.key: d.for_codec for r, d in zip(unit, decoded, strict=True) if d.for_codec}
        to_hear = {
            r.words.key: d.for_recogniser
            for r, d in zip(unit, decoded, strict=True)
            if r.words and d.for_recogniser
        }
        inferred, result = models.submit(_infer, job, placement, to_encode, to_hear)()
    finished = feeders.submit(_finish, job, unit, decoded, inferred)()
    return msgspec.structs.replace(result, clips=finished.clips, unreadable=finished.unreadable)


def run_unit_without_models(job: Job, unit: Unit) -> UnitResult:
    """For a unit whose codes and words are all cached."""
    with spool_folder() as spool:
        return _finish(job, unit, _decode(job.spec, unit, spool), {})


def _is_missing(product: Product | None) -> bool:
    return product is not None and product.location is None


def _decode(spec: CodecSpec, recordings: list[Recording], spool: str) -> list[Decoded]:
    with closing(SpoolWriter(spool)) as for_codec, closing(SpoolWriter(spool)) as speech:
        return [_decode_one(recording, spec, for_codec, speech) for recording in recordings]


def _decode_one(
    recording: Recording, spec: CodecSpec, for_codec: SpoolWriter, speech: SpoolWriter
) -> Decoded:
    decoded = Decoded()
    needs_samples = recording.needs_model or _is_missing(recording.track)
    data = _read_checked(recording, needs_samples, decoded)
    if data is None or not needs_samples:
        return decoded

    outputs = []
    if _is_missing(recording.codes):
        outputs.append((audio.Resampler(spec.sample_rate, spec.channels), for_codec))
    if _is_missing(recording.words) or _is_missing(recording.track):
        outputs.append((audio.Resampler(SPEECH_RATE, 1), speech))
    for_codec.begin()
    speech.begin()
    try:
        for block in audio.stream(data):
            for resampler, writer in outputs:
                writer.append(resampler.feed(block))
        for resampler, writer in outputs:
            writer.append(resampler.finish())
        if _is_missing(recording.codes) and not for_codec.end().shape[0]:
            raise ClipError(f"the audio is shorter than one sample at {spec.sample_rate} Hz")
    except ClipError as error:
        # The verdict is cached in place of the codes, so that a bad file never makes a model load again.
        decoded.made = {product.key: b"" for product in (recording.words, recording.track) if product}
        decoded.made[recording.codes.key] = msgspec.msgpack.encode(Encoded(0, b"", str(error)))
        return decoded

    if _is_missing(recording.codes):
        decoded.for_codec = for_codec.end()
    if _is_missing(recording.words):
        decoded.for_recogniser = speech.end()
    if recording.track and _is_missing(recording.track):
        decoded.made[recording.track.key] = pitch.track(speech.end()).to_bytes()
    return decoded


def _read_checked(recording: Recording, needs_samples: bool, decoded: Decoded) -> bytes | None:
    """The bytes of the first copy that has the planned hash. The very bytes that are decoded are hashed."""
    sound = None
    for task in recording.tasks:
        if task.hash_checked and (sound is not None or not needs_samples):
            continue
        clip = task.clip
        try:
            data = clip.audio.read()
            digest = hashlib.sha256(data).digest()
            decoded.hashes.append((hash_key(clip.audio), digest))
            if fault := mismatch(clip.sha256, digest):
                raise ClipError(fault)
            sound = data
        except ClipError as error:
            decoded.unreadable.append(Rejection(clip.id, str(error)))
    return sound


_encoder = cache(codec.load_encoder)  # a model process keeps its models from unit to unit
_recogniser = cache(asr.load_recogniser)


def _infer(
    job: Job, placement: Placement, to_encode: dict[Key, Spooled], to_hear: dict[Key, Spooled]
) -> tuple[dict[Key, bytes], UnitResult]:
    made: dict[Key, bytes] = {}
    result = UnitResult(encoded_clips=len(to_encode), recognised_clips=len(to_hear))
    if to_encode:
        encoder = _encoder(job.codec, placement)
        started = time.perf_counter()
        encoded = encoder.encode(list(to_encode.values()))
        result.encode_wall_s = time.perf_counter() - started
        for (key, waveform), codes in zip(to_encode.items(), encoded, strict=True):
            made[key] = msgspec.msgpack.encode(
                Encoded(waveform.shape[0], codes.astype(CODES_DTYPE).tobytes())
            )
            result.encode_audio_s += to_seconds(waveform.shape[0], job.spec.sample_rate)
    if to_hear:
        heard = _recogniser(placement).recognise(list(to_hear.values()))
        made.update(zip(to_hear, map(msgspec.msgpack.encode, heard), strict=True))
    return made, result


def _finish(job: Job, unit: Unit, decoded: list[Decoded], inferred: dict[Key, bytes]) -> UnitResult:
    result = UnitResult()
    made = inferred | {key: value for item in decoded for key, value in item.made.items()}
    with PackReader() as reader, write_pack(job.cache, job.stack_label) as pack:

        def value_of(product: Product | None) -> bytes:
            if product is None:
                return b""
            return (
                reader.read(product.location)
                if product.key not in made and product.location
                else made[product.key]
            )

        for key, value in made.items():
            pack.add(key, value)
        for recording, item in zip(unit, decoded, strict=True):
            for key, digest in item.hashes:
                pack.add(key, digest)
            result.clips += len(recording.tasks)
            result.unreadable += item.unreadable
            unreadable = {rejection.id for rejection in item.unreadable}
            for task in recording.tasks:
                if task.clip.id in unreadable:
                    continue
                encoded = msgspec.msgpack.decode(value_of(recording.codes), type=Encoded)
                try:
                    if encoded.fault:
                        raise ClipError(encoded.fault)
                    text, script_wer = compose(
                        task.clip,
                        merged_notes([reader.read(location) for location in task.notes]),
                        to_seconds(encoded.samples, job.spec.sample_rate),
                        None if task.clip.has_words else _recognition(value_of(recording.words)),
                        pitch.Track.from_bytes(value_of(recording.track)) if task.measured else None,
                        job.wording,
                    )
                    outcome = Outcome(None, encoded.samples, script_wer)
                except ClipError as error:
                    text, outcome = None, Outcome(str(error))
                pack.add(text_key(task.outcome_key), msgspec.msgpack.encode(text))
                pack.add(task.outcome_key, msgspec.msgpack.encode(outcome))
    return result


_recognition = msgspec.msgpack.Decoder(Recognition).decode
