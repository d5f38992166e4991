"""A recording's bytes, and the samples of the spans in it."""

import hashlib
import io
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
from msgspec import Struct

from packer.audio.decoding import Audio, stream
from packer.audio.embedded import read_embedded
from packer.core.errors import ClipError
from packer.core.files import stamp
from packer.core.limits import MAX_AUDIO_BYTES, MAX_RECORDING_S
from packer.core.timebase import OVERRUN_S, to_samples, to_seconds

Bounds = tuple[float | None, float | None]  # a span's start and end in seconds; None is the recording's own

WHOLE: Bounds = (None, None)
ROUNDED_DURATION_S = 0.5  # a spreadsheet may round a duration to whole seconds

_HASH_BYTES = 1 << 20
_IN_MEMORY_BYTES = 64 << 20  # a larger file is decoded from the disk
_BLOCK_SAMPLES = 1 << 16


class AudioRef(Struct, frozen=True, array_like=True, gc=False):
    """Where the bytes of a recording are: a whole file, a member of a TAR, or a cell of a Parquet file."""

    path: str
    size: int
    member: str | None = None  # for a cell, its column, a slash and the recording's name
    offset: int = 0  # for a cell, its row

    @property
    def name(self) -> str:
        return self.member or Path(self.path).name

    def read(self) -> bytes:
        return b"".join(self._chunks(MAX_AUDIO_BYTES))

    def sha256(self) -> str:
        """Computed in bounded memory."""
        digest = hashlib.sha256()
        for chunk in self._chunks(_HASH_BYTES):
            digest.update(chunk)
        return digest.hexdigest()

    def open(self) -> tuple[str, Iterator[Audio]]:
        """The SHA-256, and the decoded blocks of the very bytes that were hashed."""
        if self.member or self.size <= _IN_MEMORY_BYTES:
            content = self.read()
            return hashlib.sha256(content).hexdigest(), stream(content, MAX_RECORDING_S)
        before = self._stamp()

        def blocks() -> Iterator[Audio]:
            try:
                yield from stream(Path(self.path), MAX_RECORDING_S)
            except (ClipError, OSError):
                self._require_stamp(before)  # else the fault is of other bytes than those that were hashed
                raise
            self._require_stamp(before)

        return self.sha256(), blocks()

    def blocks(self, sha256: str | None = None) -> Iterator[Audio]:
        """The decoded recording. Reading it raises ClipError if it does not have the hash that is given."""
        found, blocks = self.open()
        if sha256 and found != sha256:
            raise hash_mismatch(found, sha256)
        yield from blocks

    def _require_stamp(self, before: object) -> None:
        if self._stamp() != before:
            raise UnreadableError(f"{self.name} changed while it was read")

    def _stamp(self) -> object:
        try:
            return stamp(self.path)
        except OSError as error:
            raise UnreadableError(f"{self.name} cannot be read: {error.strerror}") from error

    def _chunks(self, most: int) -> Iterator[bytes]:
        try:
            if self.member and self.path.lower().endswith(".parquet"):
                yield read_embedded(self.path, self.member.partition("/")[0], self.offset)
                return
            with Path(self.path).open("rb") as file:
                left = self.size if self.member else file.seek(0, io.SEEK_END)
                if left > MAX_AUDIO_BYTES:
                    raise UnreadableError(f"{self.name} has {left:,} bytes; the limit is {MAX_AUDIO_BYTES:,}")
                file.seek(self.offset)
                while chunk := file.read(min(left, most)):
                    left -= len(chunk)
                    yield chunk
        except OSError as error:
            raise UnreadableError(f"{self.name} cannot be read: {error.strerror}") from error


class UnreadableError(ClipError):
    """A fault of this file at this moment. Another copy of the recording may be fine, so it is not cached."""


def hash_mismatch(found: str, expected: str) -> UnreadableError:
    return UnreadableError(
        f"the audio's SHA-256 is {found}, not {expected}: that hash is wrong, or the file changed"
    )


def sample_range(bounds: Bounds, rate: int, samples: int) -> range:
    """The samples of a span, in a recording that has so many. An end that overruns a little is clamped."""
    start_s, end_s = bounds
    duration_s = to_seconds(samples, rate)
    found = range(
        to_samples(start_s or 0, rate), samples if end_s is None else min(to_samples(end_s, rate), samples)
    )
    if not found or (end_s or 0) > duration_s + (OVERRUN_S if start_s else ROUNDED_DURATION_S) + 1e-9:
        span = f"{start_s or 0:g} s to " + ("the end" if end_s is None else f"{end_s:g} s")
        if found.start < samples and (end_s or 0) <= duration_s:
            raise ClipError(f"the span from {span} is shorter than one sample")
        raise ClipError(
            f"the span from {span} is not inside the recording, which lasts {duration_s:.3f} s. "
            "If the file is already cut to that span, rename the columns that give it"
        )
    return found


def split_spans(blocks: Iterable[Audio], spans: Sequence[Bounds]) -> Iterator[Iterable[Audio]]:
    """The blocks of each span in turn, from one pass over the recording.

    Read each span before asking for the next. Reading it raises ClipError if the span or the recording
    is at fault. The samples wait in a temporary file, so memory does not grow with the recording.
    """
    if list(spans) == [WHOLE]:
        yield blocks
        return
    with tempfile.TemporaryFile() as file:
        starts = np.array([start or 0 for start, _ in spans])
        ends = np.array([np.inf if end is None else end for _, end in spans])
        samples, rate, channels, fault = 0, 1, 1, None
        try:
            for block in blocks:
                rate, channels = block.rate, block.samples.shape[1]
                if np.any((starts * rate <= samples + len(block.samples)) & (ends * rate >= samples)):
                    file.seek(4 * channels * samples)  # what no span needs stays a hole in the file
                    file.write(np.ascontiguousarray(block.samples).data)
                samples += len(block.samples)
            file.flush()
        except ClipError as error:
            fault = error

        def read(bounds: Bounds) -> Iterator[Audio]:
            if fault:
                raise fault
            wanted = sample_range(bounds, rate, samples)
            for first in wanted[::_BLOCK_SAMPLES]:
                count = min(_BLOCK_SAMPLES, wanted.stop - first)
                content = os.pread(file.fileno(), 4 * channels * count, 4 * channels * first)
                yield Audio(np.frombuffer(content, np.float32).reshape(count, channels), rate)

        yield from map(read, spans)


def read_span(recording: AudioRef, sha256: str | None = None, bounds: Bounds = WHOLE) -> Audio:
    """One span in memory, at the recording's own rate."""
    (blocks,) = (list(span) for span in split_spans(recording.blocks(sha256), [bounds]))
    return Audio(np.concatenate([block.samples for block in blocks]), blocks[0].rate)


def read_spans(
    spans: Iterable[tuple[AudioRef, str | None, Bounds]], most_s: int
) -> Iterator[Audio | ClipError]:
    """The first `most_s` seconds of each (recording, SHA-256, bounds), or why it cannot be read.

    Neighbours with the same recording share one decoding of it.
    """

    def decoded(recording: AudioRef, sha256: str | None) -> Iterator[Audio]:
        yield from recording.blocks(sha256)  # a generator, so that a fault is raised where a span is read

    def opening(span: Iterable[Audio]) -> Audio | ClipError:
        blocks, samples = [], 0
        try:
            for block in span:
                blocks.append(block.samples)
                if (samples := samples + len(block.samples)) >= most_s * block.rate:
                    break
        except ClipError as error:
            return error
        return Audio(np.concatenate(blocks)[: most_s * block.rate], block.rate)

    for source, group in groupby(spans, lambda span: span[:2]):
        yield from map(opening, split_spans(decoded(*source), [bounds for *_, bounds in group]))
