"""The audio of a long recording, in bounded memory: decoded once to listen to, and again to be cut."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from packer import audio
from packer.audio import Audio, Resampler
from packer.audio.spool import SpoolWriter
from packer.core.errors import ClipError
from packer.core.progress import progress
from packer.core.timebase import SPEECH_RATE, to_seconds
from packer.sources import Clip
from packer.sources.model import mismatch

_MAX_RECORDING_S = 24 * 3600
_FLAC_STEPS = 1 << 23  # either side of zero, at 24 bits
_FLAC_MAX_RATE = 192_000


class Recording:
    """`speech` is mono at SPEECH_RATE, and is kept in the folder `scratch`."""

    def __init__(self, clip: Clip, scratch: str) -> None:
        if fault := mismatch(clip.sha256, clip.audio.digest()):
            raise ClipError(fault)
        self._source = clip.audio.read() if clip.audio.member else Path(clip.audio.path)
        self.samples = 0  # at the recording's own rate
        resampler = Resampler(SPEECH_RATE, 1)
        with closing(SpoolWriter(scratch)) as spool, progress("Decoding", None, "s of audio") as advance:
            for block in audio.stream(self._source, _MAX_RECORDING_S):
                advance((self.samples + len(block.samples)) // block.rate - self.samples // block.rate)
                self.samples += len(block.samples)
                self.rate = block.rate
                spool.append(resampler.feed(block))
            spool.append(resampler.finish())
            self.speech = spool.end()
        self.duration_s = to_seconds(self.samples, self.rate)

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
