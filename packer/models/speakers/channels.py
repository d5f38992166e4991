"""Turns from a stereo recording that has one speaker on each channel, as calls and studio tracks do."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from packer.core.records import Turn, Waveform
from packer.models.sound import STEP_S, STEP_SAMPLES, runs, steps

_BLOCK_SAMPLES = 3000 * STEP_SAMPLES
_SIDES = ("left", "right")

# Heuristics.
_SMOOTHING_S = 0.1
_APART_DB = 10  # between the channels, while one speaker is heard
_MIN_ALONE_S = 1.0  # for each speaker
_MIN_APART_SHARE = 0.6  # of the speech
_SPEECH_RANGE_DB = 25  # under a channel's usual peaks
_OVER_LEAK_DB = 8  # a second speaker is this much louder than what leaks into their microphone
_MIN_TURN_S = 0.15


def channel_turns(speech: Waveform, speaking: NDArray[np.bool_]) -> list[Turn]:
    """Of `[samples, channels]` at SPEECH_RATE. They may overlap. Empty unless each side has a speaker."""
    if speech.shape[1] < 2 or not speaking.any():
        return []
    level = _level_db(speech)[:, : len(speaking)]
    speaking = speaking[: level.shape[1]]
    lead = level - level[::-1]
    alone = speaking & (lead > _APART_DB)
    if alone.sum(axis=1).min() < steps(_MIN_ALONE_S) or alone.sum() < _MIN_APART_SHARE * speaking.sum():
        return []
    turns = []
    for side, name in enumerate(_SIDES):
        is_loud = level[side] > np.percentile(level[side, alone[side]], 90) - _SPEECH_RANGE_DB
        leak_db = np.median(lead[side, alone[1 - side]])
        heard = runs(speaking & is_loud & (lead[side] > leak_db + _OVER_LEAK_DB))
        turns += [Turn(a * STEP_S, b * STEP_S, name) for a, b in heard if b - a >= steps(_MIN_TURN_S)]
    return turns


def _level_db(speech: Waveform) -> NDArray[np.float32]:
    """`[channels, steps]`."""
    powers = []
    for first in range(0, speech.shape[0], _BLOCK_SAMPLES):
        block = speech[first : first + _BLOCK_SAMPLES]
        powers.append(
            block[: len(block) // STEP_SAMPLES * STEP_SAMPLES].reshape(-1, STEP_SAMPLES, 2).var(axis=1)
        )
    smoothed = ndimage.convolve1d(np.concatenate(powers).T, np.ones(steps(_SMOOTHING_S)))
    return np.asarray(10 * np.log10(smoothed + 1e-12), np.float32)
