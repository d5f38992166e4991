"""Runs the Triton kernels on the CPU. It is a program, as TRITON_INTERPRET must precede Triton's import."""

import numpy as np
import torch

from packer.codec import engine
from packer.codec.checkpoint import locate
from packer.codec.ops.fused import FusedOps
from packer.codec.ops.plain import Attention
from packer.codec.ops.probe import probe
from tests.codec.support import CLIPS, EXPECTED, TINY, noise

CPU = torch.device("cpu")


class SmallTiles(FusedOps):
    def tile_rows(self, width):
        return 128


# The interpreter has no BF16, so FP16 stands in for the rounding. 192 is no power of two, as 768 is none.
for attention in Attention(3, 64, 400, 1e4), Attention(1, 64, 125, 1e4), Attention(2, 32, 10, 1e4):
    probe(SmallTiles(CPU, torch.float16), attention)

# The whole network: a clip that spans tiles and outlasts the first window, alone and after another.
engine.probe = lambda ops, attention: None  # done above
encoder = engine.StreamEncoder(engine.build(locate(TINY, "encoder"), SmallTiles(CPU, torch.float32), 1))
frames = 14
clip, expected = CLIPS["stereo_3s"][: frames * 3840], EXPECTED["stereo_3s"]
_, latents = encoder.latents([noise(1), clip])
np.testing.assert_allclose(latents, expected["latents"][:frames], rtol=0, atol=3e-4)
np.testing.assert_array_equal(encoder.latents([clip])[0], latents)
