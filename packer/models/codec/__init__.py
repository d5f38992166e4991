"""Samples to codes and back, with MOSS Audio Tokenizer v2 or Mimi.

A `choice` is "moss-v2", "mimi" or a checkpoint folder. Torch is imported only when a model loads.
"""

from collections.abc import Sequence
from typing import Protocol

from packer.core.errors import UsageError
from packer.core.hardware import Placement
from packer.core.records import CodecSpec, Codes, Samples, Waveform
from packer.models.codec.checkpoint import describe, locate

__all__ = [
    "ENGINE_VERSION",
    "Decoder",
    "Encoder",
    "decoder_for",
    "describe",
    "load_decoder",
    "load_encoder",
]

ENGINE_VERSION = 1  # raise it with any change that may round differently, such as a new tile shape


class Encoder(Protocol):
    def encode(self, clips: Sequence[Waveform]) -> list[Codes]:
        """Unpadded [samples, 1 or channels] at the codec's rate, to codes that depend on that clip alone."""


class Decoder(Protocol):
    def decode(self, clips: Sequence[Codes]) -> list[Samples]:
        """[frames, CODEBOOKS] to [frames * frame_samples, channels], not trimmed."""


def load_encoder(choice: str, placement: Placement) -> Encoder:
    checkpoint = locate(choice, "encoder")
    from packer.models.codec import engine

    return engine.StreamEncoder(engine.load(checkpoint, placement))


def load_decoder(choice: str, placement: Placement) -> Decoder:
    checkpoint = locate(choice, "decoder")
    from packer.models.codec import engine

    return engine.StreamDecoder(engine.load(checkpoint, placement))


def decoder_for(spec: CodecSpec, choice: str | None, placement: Placement) -> Decoder:
    """The decoder of the codec that made a release. `choice` says where its weights are."""
    if choice is None:
        if spec.name == "custom":
            raise UsageError(
                f"These codes were made with a custom checkpoint (SHA-256 {spec.sha256}). "
                "Pass its folder with --codec."
            )
        choice = spec.name
    found = describe(choice)
    if found.sha256 != spec.sha256:
        raise UsageError(
            f"These codes were made with the {spec.name} checkpoint whose SHA-256 is {spec.sha256}, but that "
            f"of {choice} is {found.sha256}. Pass the right folder with --codec."
        )
    return load_decoder(choice, placement)
