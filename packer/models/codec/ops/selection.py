"""Choosing the fastest primitives for a device, and checking them there against the plain ones."""

from collections.abc import Iterator

import torch
from torch import Tensor

from packer.core.errors import UsageError
from packer.core.hardware import Placement
from packer.models.codec.config import Config, MossConfig
from packer.models.codec.ops import triton_usable
from packer.models.codec.ops.onednn import OneDnnOps
from packer.models.codec.ops.plain import Attention, Norm, Ops
from packer.models.codec.streams import Tile

# Relative RMS. Rounding to BF16 stays under 0.005; a window of 400 keys that is off by one gives over 0.02.
_TOLERANCE = 0.01
_ADVICE = "Try another --precision, --device or build of PyTorch, and please report this."


def fastest_ops(config: Config, placement: Placement) -> Ops:
    device = torch.device(placement.device)
    bf16 = placement.precision == "bf16" and config.runs_in_bf16
    dtype = torch.bfloat16 if bf16 else torch.float32
    if device.type == "cpu":
        return (OneDnnOps if OneDnnOps.available(dtype) else Ops)(device, dtype)
    torch.set_float32_matmul_precision("highest")  # the default, but some containers turn TF32 on
    if bf16 and torch.version.cuda and torch.cuda.get_device_capability(device) >= (8, 0) and triton_usable():
        from packer.models.codec.ops.fused import FusedOps

        if isinstance(config, MossConfig) and FusedOps.fits(config):
            return FusedOps(device, dtype)
    return Ops(device, dtype)


def probe(ops: Ops, attention: Attention) -> None:
    """Raise UsageError unless `ops` computes what the plain operations do, in any row of a tile."""
    where = f"on {ops.device} with PyTorch {torch.__version__}"
    rows = ops.tile_rows(attention.width)
    try:
        fast = dict(_exercise(ops, attention, rows))
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a compiler, a driver and a loader each fail in their own way
        raise UsageError(f"The codec's fast kernels do not run {where}: {error}\n{_ADVICE}") from error
    for name, expected in _exercise(Ops(ops.device, ops.dtype), attention, rows):
        error_rms = float((fast[name].float() - expected.float()).norm() / expected.float().norm())
        if not error_rms <= _TOLERANCE:
            raise UsageError(
                f"The codec's fast {name} differs from the plain one by {error_rms:.1%} {where}, "
                f"so its codes would be wrong. {_ADVICE}"
            )
    if not torch.equal(fast["matmul"], fast["matmul of shifted rows"]):
        raise UsageError(
            f"A matmul rounds a row according to its place {where}, "
            f"so codes would depend on the batch. {_ADVICE}"
        )


def _exercise(ops: Ops, attention: Attention, rows: int) -> Iterator[tuple[str, Tensor]]:
    """Each primitive's result on seeded inputs: the end of a clip longer than the window, then a new clip."""
    generator = torch.Generator(ops.device).manual_seed(0)

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device=ops.device)

    width = attention.width
    tile = Tile(rows)
    tile.add(position=2 * attention.window, length=rows * 3 // 4 + 1)
    tile.add(position=0, length=rows // 8 + 1)
    layout = ops.lay_out(tile, attention)
    x = noise(rows, width).to(ops.dtype)
    matrix = noise(3 * width, width) * width**-0.5
    tall, square = ops.pack(matrix), ops.pack(matrix[:width])
    qkv = noise(attention.window + rows, 3, attention.heads, attention.head_size)
    qkv[:, 0] *= attention.head_size**-0.5

    yield "matmul", ops.linear(x, square)
    yield "matmul of shifted rows", ops.linear(x.roll(rows // 2 + 1, 0), square).roll(-rows // 2 - 1, 0)
    yield "GELU", ops.linear_gelu(x, tall)
    yield "LayerNorm", ops.add_and_norm(noise(rows, width), x, Norm(noise(width), noise(width)))
    yield "rotation", ops.project_and_rotate(x, tall, layout)[attention.window :]
    yield "attention", ops.attend(qkv.to(ops.dtype), layout)
