"""Whisper's log-mel features."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from packer.core.records import Samples
from packer.core.timebase import SPEECH_RATE

HOP_SAMPLES = 160
FRAME_SAMPLES = 2 * HOP_SAMPLES  # the encoder makes one frame of two columns of features
FRAME_S = FRAME_SAMPLES / SPEECH_RATE
WINDOW_FRAMES = 1500  # 30 s, the most that the encoder takes

_FFT_SAMPLES = 400
_SILENT_POWER = 1e-10
_RANGE_BELS = 8.0  # what is more than 80 dB under the loudest value is raised to that level

# Slaney's mel scale is linear up to a knee, and logarithmic above it.
_KNEE_HZ = 1000.0
_KNEE_MEL = 15.0
_LOG_HZ_A_MEL = np.log(6.4) / 27


def log_mel(samples: Samples, mels: int) -> Tensor:
    """Mono `[samples]` at SPEECH_RATE, over 200 of them, to FP32 `[mels, samples // HOP_SAMPLES]`."""
    window = torch.hann_window(_FFT_SAMPLES)
    spectrum = torch.stft(
        torch.tensor(samples), _FFT_SAMPLES, HOP_SAMPLES, window=window, return_complex=True
    )
    power = (spectrum.real.square() + spectrum.imag.square())[:, :-1]
    bels = (_filters(mels) @ power).clamp_(min=_SILENT_POWER).log10_()
    return (bels.clamp_(min=bels.max() - _RANGE_BELS) + 4) / 4


@cache
def _filters(mels: int) -> Tensor:
    """`[mels, bins]`: triangles of equal area, evenly spaced on the mel scale up to half of the rate."""
    top = _KNEE_MEL + np.log(SPEECH_RATE / 2 / _KNEE_HZ) / _LOG_HZ_A_MEL
    mel = np.linspace(0, top, mels + 2)[:, None]
    hz = _KNEE_HZ * np.where(mel < _KNEE_MEL, mel / _KNEE_MEL, np.exp((mel - _KNEE_MEL) * _LOG_HZ_A_MEL))
    low, middle, high = hz[:-2], hz[1:-1], hz[2:]
    bins = np.fft.rfftfreq(_FFT_SAMPLES, 1 / SPEECH_RATE)
    triangles = np.minimum((bins - low) / (middle - low), (high - bins) / (high - middle)).clip(min=0)
    return torch.from_numpy(triangles * 2 / (high - low)).float()
