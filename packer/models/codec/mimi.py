"""Mimi: causal convolutions around a transformer, and a split residual quantizer."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from packer.models.codec.config import MimiConfig
from packer.models.codec.ops.plain import Attention, Norm, Ops
from packer.models.codec.streams import Framewise, Function, Piecewise, Step
from packer.models.codec.transformer import Layer, Transformer, fold_layer
from packer.models.codec.weights import Weights
from packer.models.scheduling import Scheduler

_TOKENS_PER_FRAME = 2
# Frames that the convolutions look back: 3,416 samples in the encoder, under 8 tokens in the decoder.
_ENCODER_CONTEXT, _DECODER_CONTEXT = 2, 4


def encoder(
    config: MimiConfig, codebooks: int, weights: Weights, ops: Ops, schedule: Scheduler
) -> list[Step]:
    """[samples, 1] to [frames, codebooks]."""
    width, channels = config.hidden_size, config.num_filters
    convs = _Convolutions(weights, ops)
    layers = [convs.plain("encoder.layers.0", 1, channels, size=7)]
    for level, ratio in enumerate(reversed(config.upsampling_ratios)):
        block = convs.residual(f"encoder.layers.{3 * level + 1}", channels)
        down = convs.plain(f"encoder.layers.{3 * level + 3}", channels, 2 * channels, 2 * ratio, ratio)
        layers += [block, F.elu_, down]
        channels *= 2
    layers += [F.elu_, convs.plain("encoder.layers.14", channels, width, size=3)]
    frame_samples = _TOKENS_PER_FRAME * config.token_samples
    return [
        Piecewise(layers, frame_samples, _ENCODER_CONTEXT, _piece(ops)),
        _transformer("encoder_transformer", config, weights, ops, schedule),
        Piecewise([convs.downsample(width)], _TOKENS_PER_FRAME, 1, _piece(ops)),
        Framewise(Quantizer(config, codebooks, weights).encode, ops.tile_rows(width)),
    ]


def decoder(
    config: MimiConfig, codebooks: int, weights: Weights, ops: Ops, schedule: Scheduler
) -> list[Step]:
    """[frames, up to `codebooks`] to [samples, 1]."""
    width, channels = config.hidden_size, config.num_filters * 2 ** len(config.upsampling_ratios)
    convs = _Convolutions(weights, ops)
    layers = [convs.plain("decoder.layers.0", width, channels, size=7)]
    for level, ratio in enumerate(config.upsampling_ratios):
        up = convs.transposed(f"decoder.layers.{3 * level + 2}", channels, channels // 2, ratio)
        channels //= 2
        layers += [F.elu_, up, convs.residual(f"decoder.layers.{3 * level + 3}", channels)]
    layers += [F.elu_, convs.plain("decoder.layers.14", channels, 1, size=3)]
    return [
        Framewise(Quantizer(config, codebooks, weights).decode, ops.tile_rows(width)),
        Piecewise([convs.upsample(width)], 1, 1, _piece(ops)),
        _transformer("decoder_transformer", config, weights, ops, schedule),
        Piecewise(layers, _TOKENS_PER_FRAME, _DECODER_CONTEXT, _piece(ops)),
    ]


def _piece(ops: Ops) -> int:
    """Frames convolved at a time. Each takes 1.5 MB in the largest activation."""
    return 20 if ops.device.type == "cpu" else 256


@dataclass(frozen=True)
class _Convolutions:
    """Makes causal convolutions over [time, channels], each a matmul over windows of its input."""

    weights: Weights
    ops: Ops

    def plain(self, name: str, inputs: int, outputs: int, size: int, stride: int = 1) -> Function:
        kernel = self.weights(f"{name}.conv.weight", outputs, inputs, size)
        matrix, bias = self.ops.pack(kernel.mT.flatten(1)), self.weights(f"{name}.conv.bias", outputs)
        return lambda x: self.ops.linear(_windows(x, size, stride), matrix, bias)

    def transposed(self, name: str, inputs: int, outputs: int, stride: int) -> Function:
        """The kernel spans two strides, so each `stride` outputs come from one input and the one before."""
        kernel = self.weights(f"{name}.conv.weight", inputs, outputs, 2 * stride)
        matrix = self.ops.pack(
            kernel.unflatten(2, (2, stride)).flip(2).permute(3, 1, 2, 0).reshape(-1, 2 * inputs)
        )
        bias = self.weights(f"{name}.conv.bias", outputs).repeat(stride)
        return lambda x: self.ops.linear(_windows(x, 2, 1), matrix, bias).view(-1, outputs)

    def residual(self, name: str, channels: int) -> Function:
        squeeze = self.plain(f"{name}.block.1", channels, channels // 2, size=3)
        expand = self.plain(f"{name}.block.3", channels // 2, channels, size=1)
        return lambda x: expand(F.elu_(squeeze(F.elu(x)))).add_(x)

    def downsample(self, width: int) -> Function:
        """Two tokens to a frame. Before the start, the first token repeats."""
        matrix = self.ops.pack(self.weights("downsample.conv.weight", width, width, 4).mT.flatten(1))
        return lambda x: self.ops.linear(_windows(torch.cat([x[:1], x[:1], x]), 4, 2)[1:], matrix)

    def upsample(self, width: int) -> Function:
        """A frame to two tokens, each channel on its own."""
        own, previous = self.weights("upsample.conv.weight", width, 1, 4).squeeze(1).T.split(2)
        return lambda x: (x[:, None] * own + F.pad(x, (0, 0, 1, -1))[:, None] * previous).flatten(0, 1)


def _windows(x: Tensor, size: int, stride: int) -> Tensor:
    """[time / stride, size * channels]: the rows up to the end of each stride; zeros before the start."""
    if size == 1:
        return x
    channels = x.shape[1]
    flat = F.pad(x.flatten(), ((size - stride) * channels, 0))
    return flat.unfold(0, size * channels, stride * channels).contiguous()


def _transformer(
    name: str, config: MimiConfig, weights: Weights, ops: Ops, schedule: Scheduler
) -> Transformer:
    width, hidden, heads = config.hidden_size, config.intermediate_size, config.num_attention_heads
    attention = Attention(heads, width // heads, config.sliding_window, config.rope_theta)
    weights.expect_layers(f"{name}.layers", config.num_hidden_layers)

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


class _Chain(NamedTuple):
    into: Tensor  # from a latent to the codebooks' width
    books: list[Tensor]
    biases: list[Tensor]  # -|e|^2 / 2 for each entry e of each codebook
    back: Tensor


class Quantizer:
    """One semantic codebook, and beside it a residual chain of acoustic ones."""

    def __init__(self, config: MimiConfig, codebooks: int, weights: Weights) -> None:
        width, narrow, size = config.hidden_size, config.codebook_dim, config.codebook_size
        self._chains: list[_Chain] = []
        for kind, count in ("semantic", 1), ("acoustic", codebooks - 1):
            name = f"quantizer.{kind}_residual_vector_quantizer"
            books = [
                weights(f"{name}.layers.{index}.codebook.embed_sum", size, narrow)
                / weights(f"{name}.layers.{index}.codebook.cluster_usage", size).clamp(min=1e-5)[:, None]
                for index in range(count)
            ]
            into = weights(f"{name}.input_proj.weight", narrow, width, 1).squeeze(2)
            back = weights(f"{name}.output_proj.weight", width, narrow, 1).squeeze(2)
            self._chains.append(_Chain(into, books, [book.square().sum(dim=1) / -2 for book in books], back))

    def encode(self, latents: Tensor) -> Tensor:
        codes = []
        for chain in self._chains:
            residual = F.linear(latents, chain.into)
            for book, bias in zip(chain.books, chain.biases, strict=True):
                # The nearest entry e is the one with the largest r.e - |e|^2 / 2.
                codes.append(F.linear(residual, book, bias).argmax(dim=1))
                residual -= F.embedding(codes[-1], book)
        return torch.stack(codes, dim=1)

    def decode(self, codes: Tensor) -> Tensor:
        parts = [
            F.linear(torch.stack(list(map(F.embedding, columns, chain.books))).sum(dim=0), chain.back)
            for chain, columns in zip(self._chains, (codes.T[:1], codes.T[1:]), strict=True)
            if len(columns)
        ]
        return sum(parts[1:], parts[0])
