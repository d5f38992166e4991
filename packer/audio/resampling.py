"""Changing rate and channels, with no gain."""

import numpy as np
import soxr

from packer.audio.decoding import Audio
from packer.core.records import Samples


class Resampler:
    """Converts the blocks of one recording. Mono stays mono: a stereo codec duplicates it on its device."""

    def __init__(self, rate: int, max_channels: int) -> None:
        self._rate = rate
        self._max_channels = max_channels
        self._channels = 1
        self._stream: soxr.ResampleStream | None = None

    def feed(self, block: Audio) -> Samples:
        samples = block.samples
        if samples.shape[1] > self._max_channels:
            samples = (samples[:, :1] + samples[:, 1:]) * np.float32(0.5)
        self._channels = samples.shape[1]
        if block.rate == self._rate:
            return samples
        if self._stream is None:
            self._stream = soxr.ResampleStream(block.rate, self._rate, self._channels)
        resampled: Samples = self._stream.resample_chunk(samples)
        return resampled

    def finish(self) -> Samples:
        """The samples that the filter still holds."""
        tail: Samples = np.empty((0, self._channels), np.float32)
        if self._stream is not None:
            tail = self._stream.resample_chunk(tail, last=True)
        return tail


def convert(audio: Audio, rate: int, max_channels: int = 1) -> Samples:
    """A whole recording as `[samples, channels]` at `rate`; the length is rounded to the nearest sample."""
    resampler = Resampler(rate, max_channels)
    return np.concatenate([resampler.feed(audio), resampler.finish()])
