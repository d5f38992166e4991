"""Synthetic voices of known pitch."""

import numpy as np

from packer.core.timebase import SPEECH_RATE


def voice(semitones, seconds, base_hz=150.0, rms_db=-23.0):
    """`[samples, 1]` of harmonics whose pitch passes evenly through these semitones above `base_hz`."""
    time = np.linspace(0, 1, round(seconds * SPEECH_RATE))
    pitch_hz = base_hz * 2 ** (np.interp(time, np.linspace(0, 1, len(semitones)), semitones) / 12)
    phase = 2 * np.pi * np.cumsum(pitch_hz) / SPEECH_RATE
    wave = sum(np.sin(n * phase) / n for n in range(1, min(int(7000 / pitch_hz.max()), 16) + 1))
    return (wave / wave.std() * 10 ** (rms_db / 20)).astype(np.float32)[:, None]


def silence(seconds):
    return np.zeros((round(seconds * SPEECH_RATE), 1), np.float32)


def noise(seconds, rms_db=-30.0):
    wave = np.random.default_rng(0).standard_normal(silence(seconds).shape)
    return (wave * 10 ** (rms_db / 20)).astype(np.float32)
