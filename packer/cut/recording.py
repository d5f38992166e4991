"""The audio of a long recording, in bounded memory: decoded once to listen to, and again to be cut."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from scipy.io import wavfile

from packer import audio
from packer.audio import Audio, Resampler
from packer.errors import ClipError
from packer.files import sha256_file
from packer.records import Samples
from packer.sources import Clip
from packer.timebase import SPEECH_RATE, to_seconds

_MAX_RECORDING_S = 24 * 3600
_SAMPLE_BYTES = 4
_FLAC_STEPS = 1 << 23  # either side of zero, at 24 bits
_FLAC_MAX_RATE = 192_000


class Recording:
    """A `Waveform` of the speech, mono at SPEECH_RATE, which is kept in `scratch`."""

    def __init__(self, clip: Clip, scratch: BinaryIO) -> None:
        self._source = clip.audio.read() if clip.audio.member else Path(clip.audio.path)
        found = (
            sha256_file(self._source)
            if isinstance(self._source, Path)
            else hashlib.sha256(self._source).hexdigest()
        )
        if found != clip.sha256:
            raise ClipError(f"the audio's SHA-256 is {found}, but the record says {clip.sha256}")
        self._scratch = scratch
        self.samples = 0  # at the recording's own rate
        resampler = Resampler(SPEECH_RATE, 1)
        for block in audio.stream(self._source, _MAX_RECORDING_S):
            self.samples += len(block.samples)
            self.rate = block.rate
            scratch.write(resampler.feed(block).tobytes())
        scratch.write(resampler.finish().tobytes())
        scratch.flush()
        self.shape = (scratch.tell() // _SAMPLE_BYTES, 1)
        self.duration_s = to_seconds(self.samples, self.rate)

    def __getitem__(self, span: slice, /) -> Samples:
        start, stop, _ = span.indices(self.shape[0])
        data = os.pread(self._scratch.fileno(), (stop - start) * _SAMPLE_BYTES, start * _SAMPLE_BYTES)
        return np.frombuffer(data, np.float32)[:, None]

    def excerpts(self, spans: Iterable[range]) -> Iterator[Audio]:
        """The recording's own samples. The spans are in order, not empty, and do not overlap."""
        blocks = audio.stream(self._source, _MAX_RECORDING_S)
        block, block_start = next(blocks).samples, 0
        for span in spans:
            parts = []
            while True:
                if span.start < block_start + len(block):
                    parts.append(block[max(span.start - block_start, 0) : span.stop - block_start])
                if span.stop <= block_start + len(block):
                    break
                block, block_start = next(blocks).samples, block_start + len(block)
            yield Audio(np.concatenate(parts), self.rate)


def write_lossless(stem: Path, excerpt: Audio) -> Path:
    """FLAC where 24 bits hold the samples exactly, else a WAV of floats, as a decoded MP3 needs."""
    scaled = excerpt.samples * _FLAC_STEPS
    whole = np.array_equal(scaled, np.clip(np.rint(scaled), -_FLAC_STEPS, _FLAC_STEPS - 1))
    if whole and excerpt.rate <= _FLAC_MAX_RATE:
        audio.write(path := stem.with_suffix(".flac"), excerpt)
    else:  # not soundfile, which stamps such a file with the time, and so changes its hash at every run
        wavfile.write(path := stem.with_suffix(".wav"), excerpt.rate, excerpt.samples)
    return path
