"""The fast primitives, as far as they can be checked without a GPU, and the probe that guards them."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from packer.core.errors import UsageError
from packer.core.hardware import Placement
from packer.models import codec
from packer.models.codec.ops.onednn import OneDnnOps
from packer.models.codec.ops.plain import Attention, Ops, window_mask
from packer.models.codec.ops.selection import probe
from tests.models.codec.support import TINY
from tests.support import ROOT, unavailable

CPU = torch.device("cpu")
ATTENTION = Attention(heads=2, head_size=64, window=400, max_period=10_000)


@pytest.fixture
def triton():
    try:
        import triton
    except ImportError:
        unavailable("needs Triton")
    return triton


def test_kernels_in_tritons_interpreter(triton):
    command = [sys.executable, "-m", "tests.models.codec.interpreted"]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("capability", [80, 90])
def test_kernels_compile_as_they_are_launched(triton, capability, monkeypatch):
    """Each launch of the real first stage is compiled for an A100 or an H100, in place of running."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import JITFunction, mangle_type

    from packer.models.codec.ops.fused import FusedOps
    from packer.models.codec.ops.selection import _exercise

    compiled = {}

    def compile_only(kernel, *arguments, grid, warmup, num_warps, num_stages=3, **named):
        values = dict(zip(kernel.arg_names, arguments, strict=False)) | named
        constants = {name: value for name, value in values.items() if not torch.is_tensor(value)}
        signature = {name: "constexpr" if name in constants else mangle_type(values[name]) for name in values}
        aligned = {
            (at,): [["tt.divisibility", 16]] for at, name in enumerate(values) if name not in constants
        }
        compiled[kernel.__name__] = triton.compile(
            triton.compiler.ASTSource(kernel, signature, constants, aligned),
            target=GPUTarget("cuda", capability, 32),
            options={"num_warps": num_warps, "num_stages": num_stages},
        )

    monkeypatch.setattr(JITFunction, "run", compile_only)
    list(_exercise(FusedOps(CPU, torch.bfloat16), replace(ATTENTION, heads=12), rows=512))
    assert set(compiled) == {"add_and_norm", "linear_gelu", "project_and_rotate", "attend"}
    for name, kernel in compiled.items():
        assert kernel.metadata.shared <= 99 * 1024  # all that a GeForce or an L4 has
        assert name == "add_and_norm" or "mma" in kernel.asm["ptx"]  # on tensor cores


@pytest.mark.gpu
def test_a_gpu_with_bf16_uses_the_fused_kernels(triton):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs a GPU with BF16")
    assert type(codec.load_encoder(TINY, Placement("cuda:0", "bf16", 1)).network.ops).__name__ == "FusedOps"


@pytest.mark.skipif(not OneDnnOps.available(torch.bfloat16), reason="needs BF16 in oneDNN")
@pytest.mark.parametrize("offset", [-200, 0, 200])
def test_bf16_attention_is_accurate_wherever_the_scores_lie(offset):
    q, k, v = torch.randn(3, 1, 2, 464, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    q[..., 0], k[..., 0] = offset, 1  # moves every score alike
    q, mask = q[:, :, 400:], window_mask(64, 400, 400, torch.bfloat16, CPU)
    found, exact = torch.empty_like(q), torch.empty(q.shape)
    OneDnnOps(CPU, torch.bfloat16).attend_block(q, k, v, mask, found)
    Ops(CPU, torch.float32).attend_block(q.float(), k.float(), v.float(), mask.float(), exact)
    assert (found - exact).norm() / exact.norm() < 0.005


class WiderWindow(Ops):
    def attend(self, qkv, layout):
        wider = replace(layout.attention, window=layout.attention.window + 1)
        return super().attend(torch.cat([qkv[:1], qkv]), replace(layout, attention=wider))


class RoundsByRow(Ops):
    def linear(self, x, matrix, bias=None):
        y = super().linear(x, matrix, bias)
        y[0] *= 1.01
        return y


class DoesNotCompile(Ops):
    def linear_gelu(self, x, matrix):
        raise RuntimeError("Python.h: No such file")


@pytest.mark.parametrize(
    ("ops", "message"),
    [
        (WiderWindow, "fast attention differs"),
        (RoundsByRow, "would depend on the batch"),
        (DoesNotCompile, r"do not run on cpu.*Python\.h"),
    ],
)
def test_the_probe_stops_a_faulty_fast_path(ops, message):
    with pytest.raises(UsageError, match=message):
        probe(ops(CPU, torch.bfloat16), ATTENTION)
