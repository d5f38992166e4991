"""Pitch and level every 10 ms, from the SwiftF0 tracker."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Self

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from packer.core.records import Samples, Waveform
from packer.core.timebase import SPEECH_RATE, frame_count

if TYPE_CHECKING:
    from swift_f0 import SwiftF0

PITCH_VERSION = 1  # raise it when `track` or `Track.to_bytes` would give other bytes
LIBRARIES = ("swift-f0", "onnxruntime")

FRAME_RATE = 100  # frame i covers [i, i + 1) / FRAME_RATE seconds
BASE_HZ = 27.5  # zero cents; below all that the tracker finds, so zero is free to mean "unvoiced"
FLOOR_DB = -120

_FRAME = SPEECH_RATE // FRAME_RATE
_CEILING_HZ = 1100  # above a scream, below most whistles and beeps
# In samples, and multiples of both our frame and the tracker's 256. The margin covers all that the
# tracker hears around a frame, so windows leave no seams. Longer windows spill from the CPU's cache.
_WINDOW = 128_000
_MARGIN = 3_840
# The tracker misses quiet speech, so it hears every clip at one peak level. Near silence stays quiet.
_HEARD_PEAK = 0.5
_MAX_GAIN = 100.0


@dataclass(frozen=True, eq=False)
class Track:
    cents: NDArray[np.uint16]  # [frames], pitch above BASE_HZ; 0 where unvoiced
    level_db: NDArray[np.int8]  # [frames], RMS over 32 ms relative to full scale, FLOOR_DB or more

    @property
    def pitch_hz(self) -> NDArray[np.float64]:
        """NaN where unvoiced."""
        return np.where(self.cents > 0, BASE_HZ * np.exp2(self.cents / 1200), np.nan)

    def to_bytes(self) -> bytes:
        # High and low bytes compress better apart.
        planes = np.stack([self.cents >> 8, self.cents & 0xFF, self.level_db]).astype(np.uint8)
        return isal_zlib.compress(planes.tobytes())

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        high, low, level = np.frombuffer(isal_zlib.decompress(stored), np.uint8).reshape(3, -1)
        return cls(high * np.uint16(256) + low, level.view(np.int8))


def track(speech: Waveform, advance: Callable[[float], object] = float) -> Track:
    """The track of `[samples, 1]` at SPEECH_RATE, on one thread and one window at a time.

    `advance` is told the seconds of each window.
    """
    samples = speech.shape[0]
    starts = range(0, samples, _WINDOW)
    peak = max((float(np.abs(speech[start : start + _WINDOW]).max()) for start in starts), default=0.0)
    frames = frame_count(samples, _FRAME)
    found = Track(np.zeros(frames, np.uint16), np.full(frames, FLOOR_DB, np.int8))
    if not peak:
        return found
    gain = min(_HEARD_PEAK / peak, _MAX_GAIN)
    for start in starts:
        heard_from, end = max(start - _MARGIN, 0), min(start + _WINDOW, samples)
        span = slice(start // _FRAME, frame_count(end, _FRAME))
        times = (np.arange(span.start, span.stop) - heard_from // _FRAME + 0.5) / FRAME_RATE
        found.cents[span], found.level_db[span] = _listen(speech[heard_from : end + _MARGIN], gain, times)
        advance((end - start) / SPEECH_RATE)
    return found


def _listen(
    window: Samples, gain: float, times: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Whole cents and decibels at these seconds into the window."""
    heard = _tracker().detect(window[:, 0] * np.float64(gain), SPEECH_RATE, fmax=_CEILING_HZ)

    def at_times(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(np.interp(times, heard.timestamps, values))

    voiced = (heard.confidence >= 0.5).astype(np.float64)
    voicing = at_times(voiced)
    # Weighting by voicing keeps the tracker's guesses for unvoiced frames out of their neighbours.
    cents = at_times(voiced * 1200 * np.log2(heard.pitch_hz / BASE_HZ)) / np.maximum(voicing, 0.5)
    level_db = (at_times(heard.loudness_db) - 20 * np.log10(gain)).clip(FLOOR_DB, -FLOOR_DB)
    return np.where(voicing >= 0.5, cents.round(), 0), level_db.round()


@cache
def _tracker() -> "SwiftF0":
    # Unless told so before it loads, ONNX Runtime stores a device id and reports usage to its maker.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from swift_f0 import SwiftF0

    return SwiftF0(threads=1, spin=False)
