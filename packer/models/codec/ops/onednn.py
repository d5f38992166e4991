"""Faster primitives for x86 CPUs, on the oneDNN library inside PyTorch."""

from typing import cast

import torch
from torch import Tensor

from packer.models.codec.ops.plain import Ops

_FEW_KEYS = 128  # up to here, one call for many clips beats several faster calls for each


class OneDnnOps(Ops):
    name = "oneDNN"

    @staticmethod
    def available(dtype: torch.dtype) -> bool:
        """The operators are private ones, which other builds of PyTorch may lack."""
        return (
            torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
            and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
            and hasattr(torch.ops.mkldnn, "_linear_pointwise")
            and (dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
        )

    def pack(self, matrix: Tensor) -> Tensor:
        """Laid out once as the kernels read it, instead of at every call."""
        rows = self.tile_rows(min(matrix.shape))
        return cast(Tensor, torch.ops.mkldnn._reorder_linear_weight(matrix.to(self.dtype).contiguous(), rows))

    def linear(self, x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
        return cast(Tensor, torch.ops.mkldnn._linear_pointwise(x, matrix, bias, "none", [], ""))

    def linear_gelu(self, x: Tensor, matrix: Tensor) -> Tensor:
        exact = "none"  # no approximation
        return cast(Tensor, torch.ops.mkldnn._linear_pointwise(x, matrix, None, "gelu", [], exact))

    def attend_block(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, out: Tensor) -> None:
        if self.dtype == torch.bfloat16 and k.shape[2] > _FEW_KEYS:
            for clip in range(len(q)):
                _attend_centred(q[clip], k[clip], v[clip], mask, out[clip])
        else:
            super().attend_block(q, k, v, mask, out)


def _attend_centred(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, out: Tensor) -> None:
    """Attention on BF16 matmuls, which are four times as fast as those inside PyTorch's fused kernel.

    They round their result to 8 bits, which would put an error of 0.06 on a score of 20. So the scores are
    computed twice: once to find each query's largest, and again with that subtracted in the FP32
    accumulator. The scores that matter then lie near zero, where rounding is fine.
    """
    keys, queries = k.contiguous(), q.contiguous().mT
    scores = _masked(torch.bmm(keys, queries), mask)  # [heads, keys, queries]
    scores.copy_(_largest(scores))
    weights = _masked(scores.baddbmm_(keys, queries, beta=-1), mask).exp2_()
    torch.div(torch.bmm(weights.mT, v), weights.sum(dim=1)[..., None], out=out)


def _largest(scores: Tensor) -> Tensor:
    """The maximum over keys, found four times as fast among the bit patterns.

    As integers, these keep the order of non-negative floats and reverse that of negative ones.
    """
    bits = scores.view(torch.int16)
    high, low = bits.amax(dim=1, keepdim=True), bits.amin(dim=1, keepdim=True)
    return torch.where(high >= 0, high, low).view(scores.dtype)


def _masked(scores: Tensor, mask: Tensor) -> Tensor:
    """Keys are hidden only at the two ends, and at most as many at each as there are queries."""
    edge = mask.shape[1]
    scores[:, :edge].add_(mask[:edge])
    scores[:, -edge:].add_(mask[-edge:])
    return scores
