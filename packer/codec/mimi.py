"""Mimi: causal convolutions around a transformer, and a split residual quantizer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from packer.codec.config import MimiConfig
from packer.codec.ops.plain import Attention, Norm, Ops
from packer.codec.streams import Framewise, Piecewise, Scheduler, Step
from packer.codec.transformer import Layer, Transformer, fold_layer
from packer.codec.weights import Weights
from packer.records import CODEBOOKS

_TOKENS_PER_FRAME = 2
# Frames that the convolutions look back: 3,416 samples in the encoder, under 8 tokens in the decoder.
_ENCODER_CONTEXT, _DECODER_CONTEXT = 2, 4

Function = Callable[[Tensor], Tensor]


def encoder(config: MimiConfig, weights: Weights, ops: Ops, schedule: Scheduler) -> list[Step]:
    """[samples, 1] to [frames, CODEBOOKS]."""
    width, channels = config.hidden_size, config.num_filters
    layers: list[Function] = [_conv(weights, "encoder.layers.0", channels, 1, size=7)]
    for level, ratio in enumerate(reversed(config.upsampling_ratios)):
        block = _residual(weights, f"encoder.layers.{3 * level + 1}", channels)
        down = _conv(weights, f"encoder.layers.{3 * level + 3}", 2 * channels, channels, 2 * ratio, ratio)
        layers += [block, F.elu_, down]
        channels *= 2
    layers += [F.elu_, _conv(weights, "encoder.layers.14", width, channels, size=3)]
    downsample = Conv(_kernel(weights("downsample.conv.weight", width, width, 4)), None, 2, "replicate")
    frame_samples = _TOKENS_PER_FRAME * config.token_samples
    return [
        Piecewise(partial(_convolve, layers), frame_samples, _ENCODER_CONTEXT, _piece(ops)),
        _transformer("encoder_transformer", config, weights, ops, schedule),
        Piecewise(partial(_convolve, [downsample]), _TOKENS_PER_FRAME, 1, _piece(ops)),
        Framewise(Quantizer(config, weights).encode, ops.tile_rows(width)),
    ]


def decoder(config: MimiConfig, weights: Weights, ops: Ops, schedule: Scheduler) -> list[Step]:
    """[frames, CODEBOOKS] to [samples, 1]."""
    width, channels = config.hidden_size, config.num_filters * 2 ** len(config.upsampling_ratios)
    upsample = TransposedConv(_kernel(weights("upsample.conv.weight", width, 1, 4)), None, 2, groups=width)
    layers: list[Function] = [_conv(weights, "decoder.layers.0", channels, width, size=7)]
    for level, ratio in enumerate(config.upsampling_ratios):
        name = f"decoder.layers.{3 * level + 2}.conv"
        kernel = _kernel(weights(f"{name}.weight", channels, channels // 2, 2 * ratio))
        channels //= 2
        up = TransposedConv(kernel, weights(f"{name}.bias", channels), ratio)
        layers += [F.elu_, up, _residual(weights, f"decoder.layers.{3 * level + 3}", channels)]
    layers += [F.elu_, _conv(weights, "decoder.layers.14", 1, channels, size=3)]
    return [
        Framewise(Quantizer(config, weights).decode, ops.tile_rows(width)),
        Piecewise(partial(_convolve, [upsample]), 1, 1, _piece(ops)),
        _transformer("decoder_transformer", config, weights, ops, schedule),
        Piecewise(partial(_convolve, layers), _TOKENS_PER_FRAME, _DECODER_CONTEXT, _piece(ops)),
    ]


def _piece(ops: Ops) -> int:
    """Frames convolved at a time. Each takes 0.5 MB in the widest activation."""
    return 48 if ops.device.type == "cpu" else 256


def _convolve(layers: list[Function], x: Tensor) -> Tensor:
    """[time, channels] through layers that take it as an image one pixel high, channels last."""
    x = x[None, None].permute(0, 3, 1, 2)
    for layer in layers:
        x = layer(x)
    return x[0, :, 0].T


def _kernel(weight: Tensor) -> Tensor:
    return weight.unsqueeze(2).contiguous(memory_format=torch.channels_last)


@dataclass(frozen=True)
class Conv:
    kernel: Tensor
    bias: Tensor | None
    stride: int
    padding: str = "constant"

    def __call__(self, x: Tensor) -> Tensor:
        if past := self.kernel.shape[-1] - self.stride:
            x = F.pad(x, (past, 0, 0, 0), self.padding)
        return F.conv2d(x, self.kernel, self.bias, (1, self.stride))


@dataclass(frozen=True)
class TransposedConv:
    kernel: Tensor
    bias: Tensor | None
    stride: int
    groups: int = 1

    def __call__(self, x: Tensor) -> Tensor:
        y = F.conv_transpose2d(x, self.kernel, self.bias, (1, self.stride), groups=self.groups)
        return y[..., : x.shape[-1] * self.stride]


def _conv(weights: Weights, name: str, outputs: int, inputs: int, size: int, stride: int = 1) -> Conv:
    kernel = _kernel(weights(f"{name}.conv.weight", outputs, inputs, size))
    return Conv(kernel, weights(f"{name}.conv.bias", outputs), stride)


def _residual(weights: Weights, name: str, channels: int) -> Function:
    squeeze = _conv(weights, f"{name}.block.1", channels // 2, channels, size=3)
    expand = _conv(weights, f"{name}.block.3", channels, channels // 2, size=1)
    return lambda x: expand(F.elu_(squeeze(F.elu(x)))).add_(x)


def _transformer(
    name: str, config: MimiConfig, weights: Weights, ops: Ops, schedule: Scheduler
) -> Transformer:
    width, hidden, heads = config.hidden_size, config.intermediate_size, config.num_attention_heads
    attention = Attention(heads, width // heads, config.sliding_window, config.rope_theta)

    def layer(index: int) -> Layer:
        def read(tensor: str, *shape: int) -> Tensor:
            return weights(f"{name}.layers.{index}.{tensor}", *shape)

        def norm(tensor: str) -> Norm:
            return Norm(read(f"{tensor}.weight", width), read(f"{tensor}.bias", width))

        q, k, v, out = (read(f"self_attn.{part}_proj.weight", width, width) for part in "qkvo")
        # The checkpoint rotates feature i of a head with feature i + half; we rotate neighbours.
        q, k = (matrix.view(heads, 2, -1, width).transpose(1, 2).reshape(width, width) for matrix in (q, k))
        return fold_layer(
            ops,
            attention,
            norms=(norm("input_layernorm"), norm("post_attention_layernorm")),
            scales=(read("self_attn_layer_scale.scale", width), read("mlp_layer_scale.scale", width)),
            qkv=torch.cat([q, k, v]),
            attention_out=out,
            ffn_in=read("mlp.fc1.weight", hidden, width),
            ffn_out=read("mlp.fc2.weight", width, hidden),
        )

    layers = schedule(partial(layer, index) for index in range(config.num_hidden_layers))
    return Transformer(ops, attention, _TOKENS_PER_FRAME, list(layers))


class Quantizer:
    """One semantic codebook, and beside it a residual chain of acoustic ones."""

    def __init__(self, config: MimiConfig, weights: Weights) -> None:
        width, narrow, size = config.hidden_size, config.codebook_dim, config.codebook_size
        self._chains: list[tuple[Tensor, list[Tensor], Tensor]] = []
        for kind, count in ("semantic", 1), ("acoustic", CODEBOOKS - 1):
            name = f"quantizer.{kind}_residual_vector_quantizer"
            codebooks = [
                weights(f"{name}.layers.{index}.codebook.embed_sum", size, narrow)
                / weights(f"{name}.layers.{index}.codebook.cluster_usage", size).clamp(min=1e-5)[:, None]
                for index in range(count)
            ]
            into = weights(f"{name}.input_proj.weight", narrow, width, 1).squeeze(2)
            back = weights(f"{name}.output_proj.weight", width, narrow, 1).squeeze(2)
            self._chains.append((into, codebooks, back))

    def encode(self, latents: Tensor) -> Tensor:
        codes = []
        for into, codebooks, _ in self._chains:
            residual = F.linear(latents, into)
            for codebook in codebooks:
                # The nearest entry e is the one with the largest r.e - |e|^2 / 2.
                codes.append(F.linear(residual, codebook, codebook.square().sum(dim=1) / -2).argmax(dim=1))
                residual -= F.embedding(codes[-1], codebook)
        return torch.stack(codes, dim=1)

    def decode(self, codes: Tensor) -> Tensor:
        columns = iter(codes.T)
        semantic, acoustic = (
            F.linear(torch.stack([F.embedding(next(columns), book) for book in codebooks]).sum(dim=0), back)
            for _, codebooks, back in self._chains
        )
        return semantic + acoustic
