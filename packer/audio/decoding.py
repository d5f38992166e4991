"""Decoding that keeps every sample, or says why it cannot."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from packer.audio.mp3 import promised_frames
from packer.errors import ClipError
from packer.limits import MAX_CLIP_S
from packer.records import Samples
from packer.timebase import OVERRUN_S, to_seconds

_BLOCK_SAMPLES = 1 << 16  # small enough to stay in the CPU's cache through resampling
_MP3_FRAME_SLACK = 2  # encoders differ on whether the header and the padding count
_RATES = range(1_000, 384_001)
_UNKNOWN_WAV_BYTES = 0x7FFF0000  # writers to a pipe put this or more, or zero, as the size
# A playlist posing as audio must not make FFmpeg open other files or the network.
_NO_PROTOCOLS = {"protocol_whitelist": "none"}


class Audio(NamedTuple):
    samples: Samples  # [samples, 1 or 2]
    rate: int

    @property
    def duration_s(self) -> float:
        return to_seconds(len(self.samples), self.rate)


def decode(source: bytes | Path) -> Audio:
    """A whole recording at its own rate."""
    blocks = list(stream(source))
    return Audio(np.concatenate([block.samples for block in blocks]), blocks[0].rate)


def stream(source: bytes | Path, max_s: float = MAX_CLIP_S) -> Iterator[Audio]:
    """A recording in consecutive blocks. Content decides the format; over two channels are mixed to mono.

    Raises ClipError, possibly only at the end: nothing is known to be whole before then.
    """
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        if not file.read(1):
            raise ClipError("the audio file is empty")
        mp3_frames = promised_frames(file)
        _check_wav_size(file)
        file.seek(0)
        try:
            with _open(file) as container:
                yield from _blocks(_frames(container, mp3_frames), max_s)
        except av.FFmpegError as error:
            raise ClipError(f"the file is not audio that FFmpeg can decode ({error.strerror})") from error


def is_audio(path: Path) -> bool:
    """Whether FFmpeg finds an audio stream in the file."""
    try:
        with path.open("rb") as file, _open(file) as container:
            return bool(container.streams.audio)
    except (av.FFmpegError, OSError):
        return False


def _open(file: BinaryIO) -> InputContainer:
    return av.open(file, "r", options=_NO_PROTOCOLS, metadata_errors="ignore")


def _check_wav_size(file: BinaryIO) -> None:
    file.seek(0)
    header = file.read(12)
    if header[:4] == b"RIFF" and header[8:] == b"WAVE":
        promised, size = int.from_bytes(header[4:8], "little"), file.seek(0, io.SEEK_END)
        # Some writers count the 44 header bytes twice, or a pad byte that they leave out.
        if size + 44 < promised < _UNKNOWN_WAV_BYTES:
            raise ClipError(f"the WAV file is cut short: its header promises {promised} bytes, it has {size}")


def _frames(container: InputContainer, mp3_frames: int | None) -> Iterator[av.AudioFrame]:
    if not container.streams.audio:
        raise ClipError("the file has no audio stream")
    track = container.streams.audio[0]
    if track.codec_context is None:
        raise ClipError("FFmpeg has no decoder for this file's audio")
    kind = container.format.name
    frames = samples = 0
    for packet in container.demux(track):
        try:
            decoded = packet.decode()
        except av.InvalidDataError:
            if kind == "mp3":  # tags between or after the frames; real losses show in the count below
                continue
            raise ClipError(f"the audio is damaged after {samples / (track.rate or 1):.2f} s") from None
        for frame in decoded:
            frames += 1
            samples += frame.samples
            yield frame

    if not samples:
        raise ClipError("the file holds no audio samples")
    if kind == "mp3" and mp3_frames and frames < mp3_frames - _MP3_FRAME_SLACK:
        raise ClipError(
            f"the MP3 is cut short or damaged: its header promises {mp3_frames} frames, {frames} decode"
        )
    # These containers state an exact length; for the others FFmpeg's duration is an estimate.
    if kind.split(",")[0] in ("flac", "aiff", "mov") and track.duration and track.time_base:
        promised_s, found_s = float(track.duration * track.time_base), to_seconds(samples, track.rate)
        if found_s < promised_s - (OVERRUN_S if kind.startswith("mov") else 1e-6):
            raise ClipError(
                f"the audio is cut short or damaged: its header promises {promised_s:.2f} s, "
                f"{found_s:.2f} s decode"
            )


def _blocks(frames: Iterator[av.AudioFrame], max_s: float) -> Iterator[Audio]:
    first = next(frames)
    rate = first.sample_rate
    if rate not in _RATES:
        raise ClipError(f"a sample rate of {rate} Hz is outside {_RATES[0]} to {_RATES[-1]} Hz")
    queue = av.AudioFifo()
    first.pts = None  # the queue refuses gaps in time, which joined files have
    queue.write(first)
    for frame in frames:
        frame.pts = None
        if frame.sample_rate != rate or frame.layout.nb_channels != first.layout.nb_channels:
            raise ClipError(
                f"the audio changes from {rate} Hz {first.layout.name} to {frame.sample_rate} Hz "
                f"{frame.layout.name} midway; convert it to one format"
            )
        queue.write(frame)
        if queue.samples >= _BLOCK_SAMPLES:
            if queue.samples_written > max_s * rate:
                raise ClipError(f"the recording is longer than the limit of {max_s / 3600:g} hours")
            yield Audio(_as_float(queue), rate)
    if queue.samples:
        yield Audio(_as_float(queue), rate)


def _as_float(queue: av.AudioFifo) -> Samples:
    frame = queue.read()
    assert frame is not None
    raw = frame.to_ndarray()
    raw = raw.T if frame.format.is_planar else raw.reshape(frame.samples, -1)
    samples = np.ascontiguousarray(raw, dtype=np.float32)
    if raw.dtype.kind == "f":
        if not np.isfinite(samples).all():
            raise ClipError("the audio holds samples that are not finite (NaN or infinity)")
    else:
        if raw.dtype.kind == "u":
            samples -= 128
        samples /= 2.0 ** (8 * raw.itemsize - 1)
    return samples if samples.shape[1] <= 2 else samples.mean(axis=1, keepdims=True)
