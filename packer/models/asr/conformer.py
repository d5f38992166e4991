"""Parakeet's conformer layers, rearranged for inference.

Against the transformers modules whose weights they take: the matrices may be BF16 under an FP32 residual,
batch norm is folded into the convolution, and the position keys are computed once, not for every clip.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


class Linear:
    """`x @ weight.T`, with BF16 weights laid out once for oneDNN where it can run them."""

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        weight = weight.flatten(1).to(dtype)  # a 1x1 convolution is a matrix too
        self._packed = (
            weight.is_cpu
            and dtype == torch.bfloat16
            and torch.backends.mkldnn.is_available()
            and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, 128) if self._packed else weight

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self._weight.dtype)
        if self._packed:
            product: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._weight, None, "none", [], "")
            return product
        return F.linear(x, self._weight)


class FeedForward:
    def __init__(self, source: Any, dtype: torch.dtype) -> None:
        self._up = Linear(source.linear1.weight, dtype)
        self._down = Linear(source.linear2.weight, dtype)

    def __call__(self, x: Tensor) -> Tensor:
        return self._down(F.silu(self._up(x), inplace=True))


class Attention:
    def __init__(self, source: Any, positions: Tensor, dtype: torch.dtype) -> None:
        """`positions` is `[2 * max_frames - 1, width]`, from the largest distance back to the smallest."""
        self._heads, head_width = source.bias_u.shape
        self._qkv = Linear(
            torch.cat([source.q_proj.weight, source.k_proj.weight, source.v_proj.weight]), dtype
        )
        self._out = Linear(source.o_proj.weight, dtype)
        self._content_bias = source.bias_u[:, None].to(dtype, copy=True)
        self._position_bias = source.bias_v[:, None].to(dtype, copy=True)
        keys = Linear(source.relative_k_proj.weight, dtype)(positions) * source.scaling
        self._position_keys = keys.view(-1, self._heads, head_width).transpose(0, 1).contiguous()

    def __call__(self, x: Tensor, padding: Tensor) -> Tensor:
        batch, frames, _ = x.shape
        query, key, value = self._qkv(x).view(batch, frames, 3, self._heads, -1).permute(2, 0, 3, 1, 4)
        middle = self._position_keys.shape[1] // 2
        position_keys = self._position_keys[:, middle - frames + 1 : middle + frames]
        by_distance = ((query + self._position_bias) @ position_keys.mT).contiguous()
        # Query i meets key j in column `frames - 1 - i + j`, so each row starts one column earlier.
        strides = (*by_distance.stride()[:2], 2 * frames - 2, 1)
        bias = by_distance.as_strided((batch, self._heads, frames, frames), strides, frames - 1)
        bias = bias.masked_fill(padding[:, None, None], -torch.inf)
        mixed = F.scaled_dot_product_attention(query + self._content_bias, key, value, bias)
        return self._out(mixed.transpose(1, 2).flatten(2))


class Convolution:
    def __init__(self, source: Any, dtype: torch.dtype) -> None:
        self._in = Linear(source.pointwise_conv1.weight, dtype)
        self._out = Linear(source.pointwise_conv2.weight, dtype)
        norm = source.norm
        gain = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        self._kernel = (source.depthwise_conv.weight * gain[:, None, None])[:, :, None]  # [width, 1, 1, taps]
        self._bias = norm.bias - norm.running_mean * gain

    def __call__(self, x: Tensor, padding: Tensor) -> Tensor:
        x = F.glu(self._in(x).float()).masked_fill_(padding[..., None], 0)
        # As a channels-last image of one row, the frames need no transposing in memory.
        image = x[:, None].permute(0, 3, 1, 2)
        image = F.conv2d(image, self._kernel, self._bias, padding="same", groups=len(self._kernel))
        return self._out(F.silu(image.permute(0, 2, 3, 1)[:, 0], inplace=True))


class ConformerLayer:
    def __init__(self, source: Any, positions: Tensor, dtype: torch.dtype) -> None:
        self._first = FeedForward(source.feed_forward1, dtype)
        self._attention = Attention(source.self_attn, positions, dtype)
        self._convolution = Convolution(source.conv, dtype)
        self._second = FeedForward(source.feed_forward2, dtype)
        self._norms = (
            source.norm_feed_forward1,
            source.norm_self_att,
            source.norm_conv,
            source.norm_feed_forward2,
            source.norm_out,
        )

    def __call__(self, x: Tensor, padding: Tensor) -> Tensor:
        """`x` is FP32 `[batch, frames, width]`, and is overwritten. `padding` is bool `[batch, frames]`."""
        x.add_(self._first(self._norms[0](x)), alpha=0.5)
        x.add_(self._attention(self._norms[1](x), padding))
        x.add_(self._convolution(self._norms[2](x), padding))
        x.add_(self._second(self._norms[3](x)), alpha=0.5)
        normalised: Tensor = self._norms[4](x)
        return normalised
