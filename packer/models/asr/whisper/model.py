"""A loaded Whisper, and how a short chunk is put through an encoder that was trained on 30 s.

Whisper expects its input to be filled up with silence, and loops or stops early without it. But that silence
is most of the work. Its frames differ only in their position, so a few of them stand in for all: each is
given the weight, in every attention, of the run of frames that it replaces.
"""

from collections import deque
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from packer.core.hardware import Placement
from packer.core.records import Samples
from packer.core.timebase import frame_count
from packer.models.asr.whisper import checkpoint
from packer.models.asr.whisper.features import FRAME_SAMPLES, WINDOW_FRAMES, log_mel
from packer.models.asr.whisper.network import Decoder, Encoder, Memory, Source
from packer.models.codec.weights import Weights

_EDGE_FRAMES = 4  # the features and the convolutions reach less far than this into the silence
_AFTER_FRAMES = 16  # of the silence, so many are computed one by one
_STAND_INS = 80  # at least, for the rest of it
_FRAME_STEP = 32  # the frames that are computed are a multiple of this, which keeps the shapes few


class Whisper:
    def __init__(self, folder: Path, placement: Placement) -> None:
        self.device = torch.device(placement.device)
        self.config = checkpoint.read_config(folder)
        self.tokens = checkpoint.read_tokens(folder)
        weights = Weights(folder, [checkpoint.WEIGHTS], self.device)
        self.encoder = Encoder(self.config, Source(weights, "model.encoder", placement))
        self.decoder = Decoder(self.config, Source(weights, "model.decoder", placement))

    def listen(self, samples: Samples) -> Memory:
        """Mono `[samples]`, 30 s at most. The chunk's own frames come first in the result."""
        positions, counts = _stand_ins(frame_count(len(samples), FRAME_SAMPLES))
        # The frames that differ from one another: the chunk's, a silent one, and the last of the window.
        distinct = min(len(positions) - _STAND_INS + 2 * _EDGE_FRAMES, WINDOW_FRAMES)
        rows = positions.clamp(max=distinct - _EDGE_FRAMES)
        rows[-1] = distinct - 1
        if len(positions) == WINDOW_FRAMES:
            distinct, rows = WINDOW_FRAMES, positions
        padded = np.pad(samples, (0, distinct * FRAME_SAMPLES - len(samples)))
        convolved = self.encoder.convolve(log_mel(padded, self.config.num_mel_bins)[None].to(self.device))
        x = convolved[:, rows] + self.encoder.positions[positions]
        key_bias = counts.log()[None].to(self.device)
        [last] = deque(self.encoder.layers(x, key_bias), maxlen=1)
        return self.decoder.remember(self.encoder.norm(last), key_bias)


def _stand_ins(frames: int) -> tuple[Tensor, Tensor]:
    """For a chunk of so many frames, the positions that are computed, and how many each stands for."""
    own = frames + _AFTER_FRAMES
    computed = frame_count(own + _STAND_INS, _FRAME_STEP) * _FRAME_STEP
    if computed >= WINDOW_FRAMES:
        return torch.arange(WINDOW_FRAMES), torch.ones(WINDOW_FRAMES)
    runs = torch.linspace(own, WINDOW_FRAMES - 1, computed - own).round().long()
    edges = torch.cat([torch.arange(own), runs, torch.tensor([WINDOW_FRAMES])])
    return (edges[:-1] + edges[1:] - 1) // 2, edges.diff().float()
