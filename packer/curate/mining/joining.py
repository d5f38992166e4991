"""Clips joined into one recording: equal loudness for each, then one limiter over the whole."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyloudnorm  # type: ignore[import-untyped]
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from packer.audio import Audio, convert
from packer.core.errors import ClipError
from packer.core.records import Samples
from packer.core.timebase import to_samples

TARGET_LUFS = -23.0  # EBU R 128
CEILING = 10 ** (-1 / 20)  # -1 dBFS

_TOLERANCE_LU = 0.25  # what the limiter may take from a clip before the whole chain is turned down instead
_HEADROOM_DB = (0, 3, 6, 9, 12, 18, 24)
_GATE_S = 0.4  # one BS.1770 block
_LIMITER_S = 0.005  # look-ahead and release
_FADE_S = 0.002  # on each side of a seam, against clicks


class Joined(NamedTuple):
    audio: Audio
    bounds: list[int]  # samples; clip n is bounds[n] to bounds[n + 1]
    gains_db: list[float]
    lufs: list[float]  # of each clip, after the limiter


def loudness(samples: Samples, rate: int) -> float:
    """Integrated loudness (ITU-R BS.1770) in LUFS; -inf for silence. A very short clip is repeated."""
    repeats = math.ceil((_GATE_S * rate + 1) / len(samples))
    return float(
        pyloudnorm.Meter(rate).integrated_loudness(np.tile(samples.astype(np.float64), (repeats, 1)))
    )


def limit(samples: Samples, rate: int) -> Samples:
    """No sample passes `CEILING`, and those far from a peak are untouched."""
    needed = CEILING / np.maximum(np.abs(samples).max(axis=1), CEILING, dtype=np.float64)
    width = 2 * to_samples(_LIMITER_S, rate) + 1
    # Every minimum that is averaged saw the peak, so the smooth gain is never above the needed one.
    gain = uniform_filter1d(minimum_filter1d(needed, width), width)
    limited: Samples = (samples * gain[:, None]).astype(np.float32)
    return limited


def join(clips: Sequence[Audio]) -> Joined:
    """At the highest rate and channel count among the clips. Raises ClipError if they cannot be matched."""
    rate = max(clip.rate for clip in clips)
    channels = max(clip.samples.shape[1] for clip in clips)
    parts = [convert(clip, rate, channels) for clip in clips]
    parts = [np.repeat(part, channels // part.shape[1], axis=1) for part in parts]
    bounds = np.cumsum([0, *map(len, parts)]).tolist()
    for before, after in pairwise(parts):
        ramp = np.linspace(0, 1, min(to_samples(_FADE_S, rate), len(before), len(after)))[:, None]
        before[len(before) - len(ramp) :] *= ramp[::-1]
        after[: len(ramp)] *= ramp
    for headroom in _HEADROOM_DB:
        target = TARGET_LUFS - headroom
        gains = [_gain_db(part, rate, target) for part in parts]
        whole = limit(
            np.concatenate([part * 10 ** (g / 20) for part, g in zip(parts, gains, strict=True)]), rate
        )
        lufs = [loudness(part, rate) for part in np.split(whole, bounds[1:-1])]
        if max(abs(level - target) for level in lufs) <= _TOLERANCE_LU:
            return Joined(Audio(whole, rate), bounds, gains, lufs)
    raise ClipError("its clips cannot be brought to one loudness")


def _gain_db(samples: Samples, rate: int, target: float) -> float:
    gain = 0.0
    for _ in range(2):  # a gain moves quiet blocks across the absolute gate, so measure again after it
        gain += target - loudness(samples * 10 ** (gain / 20), rate)
        if math.isinf(gain):
            raise ClipError("one of its clips is silent")
    return gain
