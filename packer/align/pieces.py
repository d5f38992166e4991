"""Where a recording is cut for the recogniser, which drops speech from long inputs without a sign."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from packer.align.levels import STEP_SAMPLES, STEPS_A_SECOND, Levels
from packer.records import Samples, Waveform

MAX_PIECE_S = 10


class Piece(NamedTuple):
    clip: Waveform
    start: int  # samples
    end: int

    @property
    def samples(self) -> int:
        return self.end - self.start

    def read(self) -> Samples:
        """Mono `[samples]`."""
        return np.array(self.clip[self.start : self.end][:, 0])


def split(clip: Waveform, levels: Levels) -> list[Piece]:
    cuts = [0]
    while len(levels) - cuts[-1] > MAX_PIECE_S * STEPS_A_SECOND:
        first = cuts[-1] + 300
        window = levels[first : min(cuts[-1] + MAX_PIECE_S * STEPS_A_SECOND, len(levels) - 150)]
        cuts.append(first + 10 + int(np.convolve(window, np.ones(20), "valid").argmin()))
    return [Piece(clip, *span) for span in pairwise([*(cut * STEP_SAMPLES for cut in cuts), clip.shape[0]])]
