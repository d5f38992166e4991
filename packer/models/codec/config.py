"""The parts of `config.json` that shape each network. A variant that we would compute wrongly is refused."""

import math
from typing import Annotated, ClassVar, Literal, NamedTuple

from msgspec import Meta, Struct

from packer.core.records import CodecFamily, CodecSpec

Count = Annotated[int, Meta(gt=0)]
Positive = Annotated[float, Meta(gt=0)]
CodebookSize = Annotated[int, Meta(gt=0, le=1 << 15)]  # codes are stored as int16


class Contract(NamedTuple):
    """The audio that a codec takes and the codes that it gives. The fields are those of `CodecSpec`."""

    family: CodecFamily
    sample_rate: int
    channels: int
    frame_samples: int
    codebook_size: int
    codebooks: int

    def admits(self, spec: CodecSpec) -> bool:
        """Whether a codec with this contract can have made such codes. They may use fewer codebooks."""
        found = Contract(*(getattr(spec, field) for field in self._fields))
        return found.codebooks <= self.codebooks and found._replace(codebooks=self.codebooks) == self


class PatchConfig(Struct, frozen=True, tag_field="module_type", tag="PatchedPretransform"):
    patch_size: Count


class StageConfig(Struct, frozen=True, tag_field="module_type", tag="Transformer"):
    input_dimension: Count
    output_dimension: Count
    d_model: Count
    num_heads: Count
    num_layers: Count
    dim_feedforward: Count
    context_duration: Positive | None = None  # seconds; where absent, the whole network's applies
    max_period: Positive = 10_000
    causal: Literal[True] = True
    norm: Literal["layer_norm"] = "layer_norm"
    positional_embedding: Literal["rope"] = "rope"
    gating: Literal["none"] = "none"

    def __post_init__(self) -> None:
        _check_heads(self.d_model, self.num_heads)


class QuantizerConfig(Struct, frozen=True):
    input_dim: Count
    rvq_dim: Count
    output_dim: Count
    num_quantizers: Count
    codebook_size: CodebookSize
    codebook_dim: Count
    quantizer_type: Literal["rlfq"] = "rlfq"


class MossConfig(Struct, frozen=True, tag_field="model_type", tag="moss-audio-tokenizer"):
    runs_in_bf16: ClassVar[bool] = True

    sampling_rate: Count
    downsample_rate: Count  # samples a frame, in each channel
    encoder_kwargs: tuple[PatchConfig | StageConfig, ...]
    decoder_kwargs: tuple[PatchConfig | StageConfig, ...]
    quantizer_kwargs: QuantizerConfig
    number_channels: Literal[1, 2] | None = None  # v1 is mono, and does not say so
    causal_transformer_context_duration: Positive | None = None
    enable_channel_interleave: Literal[True] = True

    def __post_init__(self) -> None:
        frame = self.downsample_rate * self.channels
        _check_chain("encoder_kwargs", self.encoder_kwargs, frame, self.quantizer_kwargs.input_dim)
        _check_chain("decoder_kwargs", self.decoder_kwargs, frame, self.quantizer_kwargs.output_dim)
        for module in self.encoder_kwargs + self.decoder_kwargs:
            if isinstance(module, StageConfig) and not self.context_s(module):
                raise ValueError("a stage has no context_duration")

    @property
    def is_v1(self) -> bool:
        """v1 has other names for its tensors, and no projection between equal widths."""
        return self.number_channels is None

    @property
    def channels(self) -> int:
        return self.number_channels or 1

    @property
    def latent_width(self) -> int:
        return self.quantizer_kwargs.input_dim

    @property
    def contract(self) -> Contract:
        size, codebooks = self.quantizer_kwargs.codebook_size, self.quantizer_kwargs.num_quantizers
        return Contract("moss", self.sampling_rate, self.channels, self.downsample_rate, size, codebooks)

    def context_s(self, stage: StageConfig) -> float:
        """How far back the stage attends."""
        return stage.context_duration or self.causal_transformer_context_duration or 0


class EarlyMossConfig(MossConfig, frozen=True, tag="speech_tokenizer"):
    """The first copies of v1 have this `model_type`."""


class MimiConfig(Struct, frozen=True, tag_field="model_type", tag="mimi"):
    runs_in_bf16: ClassVar[bool] = False  # it would change a tenth of the codes

    sampling_rate: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Count
    num_attention_heads: Count
    sliding_window: Count
    num_filters: Count
    upsampling_ratios: tuple[Literal[8], Literal[6], Literal[5], Literal[4]]
    codebook_size: CodebookSize
    codebook_dim: Count
    num_quantizers: Count = 32
    rope_theta: Positive = 10_000
    norm_eps: Annotated[float, Meta(ge=1e-5, le=1e-5)] = 1e-5
    trim_right_ratio: Annotated[float, Meta(ge=1, le=1)] = 1
    audio_channels: Literal[1] = 1
    num_semantic_quantizers: Literal[1] = 1
    num_residual_layers: Literal[1] = 1
    hidden_act: Literal["gelu"] = "gelu"
    pad_mode: Literal["constant"] = "constant"
    use_causal_conv: Literal[True] = True
    use_conv_shortcut: Literal[False] = False
    attention_bias: Literal[False] = False

    def __post_init__(self) -> None:
        _check_heads(self.hidden_size, self.num_attention_heads)

    @property
    def latent_width(self) -> int:
        return self.hidden_size

    @property
    def token_samples(self) -> int:
        """Samples in one token of the transformers. Two tokens make a frame."""
        return math.prod(self.upsampling_ratios)

    @property
    def contract(self) -> Contract:
        frame = 2 * self.token_samples
        return Contract("mimi", self.sampling_rate, 1, frame, self.codebook_size, self.num_quantizers)


Config = MossConfig | EarlyMossConfig | MimiConfig  # told apart by `model_type`


def _check_heads(width: int, heads: int) -> None:
    if width % (2 * heads):
        raise ValueError(f"a width of {width} does not divide into {heads} heads of even size")


def _check_chain(name: str, modules: tuple[PatchConfig | StageConfig, ...], frame: int, latent: int) -> None:
    """Follow the modules from the audio to the latents: each must take what the last one gives."""
    decodes = name == "decoder_kwargs"
    tokens, features = float(frame), 1
    for module in reversed(modules) if decodes else modules:
        if isinstance(module, PatchConfig):
            tokens, features = tokens / module.patch_size, features * module.patch_size
            continue
        sides = (module.input_dimension, module.output_dimension)
        outer, inner = reversed(sides) if decodes else sides
        if outer != features:
            raise ValueError(f"{name} joins {features} features to a stage of {outer}")
        features = inner
    if (tokens, features) != (1, latent):
        raise ValueError(f"{name} turns a frame into {tokens:g} x {features} values, not 1 x {latent}")
