"""How loud a recording is every 10 ms: all that cutting and timing need to know of the signal."""

import numpy as np
from numpy.typing import NDArray

from packer.records import Waveform
from packer.timebase import SPEECH_RATE, frame_count

Levels = NDArray[np.float32]  # [steps], dB

STEP_SAMPLES = 160
STEPS_A_SECOND = SPEECH_RATE // STEP_SAMPLES
_BLOCK_SAMPLES = 3000 * STEP_SAMPLES


def measure_levels(clip: Waveform) -> Levels:
    levels = [np.empty(0, np.float32)]
    for start in range(0, clip.shape[0], _BLOCK_SAMPLES):
        block = clip[start : start + _BLOCK_SAMPLES][:, 0]
        block = np.pad(block, (0, frame_count(len(block), STEP_SAMPLES) * STEP_SAMPLES - len(block)))
        levels.append(10 * np.log10(block.reshape(-1, STEP_SAMPLES).var(axis=1) + 1e-10))
    return np.concatenate(levels)
