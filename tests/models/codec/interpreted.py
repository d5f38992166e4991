"""Runs the Triton kernels on the CPU. It is a program, as TRITON_INTERPRET must precede Triton's import."""

import numpy as np
import torch

from packer.models.codec import engine
from packer.models.codec.checkpoint import locate
from packer.models.codec.ops.fused import FusedOps
from packer.models.codec.ops.plain import Attention
from packer.models.codec.ops.selection import probe
from packer.models.codec.streams import Tile
from tests.models.codec.support import CLIPS, EXPECTED, TINY

CPU = torch.device("cpu")


class SmallTiles(FusedOps):
    def tile_rows(self, width):
        return 128


# The interpreter has no BF16, so FP16 stands in for the rounding. 192 is no power of two, as 768 is none.
for attention in Attention(3, 64, 400, 1e4), Attention(1, 64, 125, 1e4), Attention(2, 32, 10, 1e4):
    probe(SmallTiles(CPU, torch.float16), attention)

# Attention gives a clip the same bits wherever it lies, and never reads its neighbours' rows. (Matmuls
# cannot be held to that here: the interpreter's are NumPy's, which round a row according to its place.)
ops, attention = SmallTiles(CPU, torch.float32), Attention(1, 64, 70, 1e4)
clip = torch.randn(90, 3, 1, 64, generator=torch.Generator().manual_seed(0))
results = []
for row in 0, 33:
    tile = Tile(128, used=row)
    tile.add(position=0, length=len(clip))
    qkv = torch.full((attention.window + tile.rows, 3, 1, 64), torch.nan)
    qkv[attention.window + row :][: len(clip)] = clip
    results.append(ops.attend(qkv, ops.lay_out(tile, attention))[row : row + len(clip)])
assert torch.equal(*results)

# The whole network, on a clip that spans tiles and outlasts the first window.
engine.probe = lambda ops, attention: None  # done above
encoder, frames = engine.StreamEncoder(engine.build(locate(TINY, "encoder"), ops, 1)), 14
short, long = encoder.latents([CLIPS["mono_1"], CLIPS["stereo_3s"][: frames * 3840]])
np.testing.assert_allclose(short, EXPECTED["mono_1"]["latents"], rtol=0, atol=3e-4)
np.testing.assert_allclose(long, EXPECTED["stereo_3s"]["latents"][:frames], rtol=0, atol=3e-4)
