"""A clip's fingerprint: 122 bytes that its copies nearly share, however they were coded, mixed or trimmed.

A landmark is a moment at which the loudness peaks sharply. The fingerprint has the times of twelve, and for
each a shape: 64 bits that say how the spectrum moves around it. Another take of the same words differs in
both, because nobody repeats their pitch and timing that closely.
"""

import hashlib
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from packer.core.records import Samples, Waveform
from packer.core.timebase import SPEECH_RATE

# Releases store fingerprints and compare them with new ones, so a change here is a change of their format.
FINGERPRINT_VERSION = 1

LANDMARKS = 12
TICK = SPEECH_RATE // 250  # samples in 4 ms, the unit of all times here
UNUSED = 0xFFFF  # the time of each landmark that a short or silent clip lacks; they come last
FINGERPRINT = np.dtype([("length", "<u2"), ("times", "<u2", LANDMARKS), ("shapes", "<u8", LANDMARKS)])
SILENCE = np.array((0, UNUSED, 0), FINGERPRINT).tobytes()  # it is a copy of nothing

Fingerprints = NDArray[np.void]  # [clips] of FINGERPRINT

_LONGEST = 60_000  # ticks: the first four minutes speak for a longer clip
_NEAREST = 12  # ticks between two landmarks, at least
_SHORT = 750  # ticks; in a longer clip they keep further apart, so that a loud jingle cannot have them all

# Loudness is taken from about 200 to 700 Hz, and shapes from 90 to 3,000 Hz: what every codec keeps.
_BAND_PASS = np.repeat([1, 2, 1, -1, -2, -1], 6)
_SMOOTHING = np.hanning(17)[1:-1]
_PEAK = np.repeat([-1.0, 1, 1, -1], 4)
_BINS = slice(6, 192)
_WINDOW = np.hanning(1024).astype(np.float32)
_FRAMES = 6  # each half a window after the last
_HOP = len(_WINDOW) // 2
_REACH = (_FRAMES + 1) * _HOP // 2  # samples on each side of a landmark that decide its shape
_PHASE_WEIGHT = 0.35  # more parts close takes better, and less finds more copies from a second microphone


def fingerprint(speech: Waveform) -> bytes:
    """One FINGERPRINT, of `[samples, 1]` at SPEECH_RATE."""
    length = min(speech.shape[0] // TICK, _LONGEST)
    samples = speech[: length * TICK].reshape(-1)
    times = _landmarks(samples) if length > len(_PEAK) else []
    record = np.zeros((), FINGERPRINT)
    record["length"] = length
    record["times"] = [round(time) for time in times] + [UNUSED] * (LANDMARKS - len(times))
    if times:
        record["shapes"][: len(times)] = _shapes(samples, times)
    return record.tobytes()


def _landmarks(samples: Samples) -> list[float]:
    """In ticks, with fractions: a shape changes even within one."""
    ticks = samples.reshape(-1, TICK)
    own, following = _filters()
    band = ticks[:-1] @ own + ticks[1:] @ following
    loudness = np.sqrt(np.convolve(np.einsum("ij,ij->i", band, band), _SMOOTHING, "same"))
    sharpness = np.convolve(loudness, _PEAK, "same")
    around = np.pad(sharpness, 1, constant_values=np.inf)
    peaks = np.where((sharpness > around[:-2]) & (sharpness >= around[2:]), sharpness, 0)
    apart = max(_NEAREST, (len(ticks) - _SHORT) // (4 * LANDMARKS))
    times: list[float] = []
    while len(times) < LANDMARKS and peaks[tick := int(peaks.argmax())] > 0:
        before, top, after = sharpness[tick - 1 : tick + 2].tolist()
        times.append(tick + (before - after) / (before - 2 * top + after) / 2)  # the top of their parabola
        peaks[max(tick - apart, 0) : tick + apart + 1] = 0
    return sorted(times)


def _shapes(samples: Samples, times: list[float]) -> NDArray[np.uint64]:
    """The side of 64 directions that the spectra lie on. Similar spectra differ in few bits, at any gain."""
    around = np.zeros((len(times), 2 * _REACH), np.float32)
    for row, time in zip(around, times, strict=True):
        start = round(time * TICK) - _REACH
        present = samples[max(start, 0) : start + 2 * _REACH]
        row[max(-start, 0) :][: len(present)] = present
    frames = sliding_window_view(around, len(_WINDOW), axis=1)[:, ::_HOP]
    spectra = np.fft.rfft(frames * _WINDOW)[..., _BINS]
    levels = np.sqrt(np.abs(spectra))
    # How far each phase turns from frame to frame gives the pitch to within a few hertz.
    phases = spectra / np.maximum(levels * np.sqrt(levels), 1e-20)
    turns = phases[:, 1:] * phases[:, :-1].conj() * _PHASE_WEIGHT
    levels -= levels.mean(axis=1, keepdims=True)  # what stays the same tells of the voice, not of the take
    features = np.concatenate([levels, turns.real, turns.imag], axis=1).reshape(len(times), -1)
    return np.packbits(features @ _directions(features.shape[1]) > 0).view("<u8")


@cache
def _filters() -> list[NDArray[np.float32]]:
    """The band pass at every fourth sample of a tick, as weights for that tick and for the next."""
    weights = np.zeros((2 * TICK, TICK // 4), np.float32)
    for column in range(TICK // 4):
        weights[4 * column : 4 * column + len(_BAND_PASS), column] = _BAND_PASS
    return np.split(weights, 2)


@cache
def _directions(size: int) -> NDArray[np.float32]:
    """`[size, 64]` random signs. They come from a hash: numpy's generators may change between versions."""
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"packer").digest(size * 8), np.uint8))
    return np.where(bits, np.float32(1), np.float32(-1)).reshape(size, 64)
