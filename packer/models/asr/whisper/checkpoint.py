"""The files of a Whisper model, as transformers saves them."""

from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from packer.core.errors import UsageError

DETECTOR = "whisper-base"  # its name among the pinned models

WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"

T = TypeVar("T")


class Config(Struct, frozen=True):
    """From `config.json`."""

    num_mel_bins: int
    d_model: int
    encoder_layers: int
    encoder_attention_heads: int
    encoder_ffn_dim: int
    decoder_layers: int
    decoder_attention_heads: int
    decoder_ffn_dim: int
    vocab_size: int
    max_target_positions: int


class Tokens(Struct, frozen=True):
    """From `generation_config.json`."""

    decoder_start_token_id: int
    eos_token_id: int
    no_timestamps_token_id: int
    lang_to_id: dict[str, int]
    task_to_id: dict[str, int]
    suppress_tokens: list[int]

    @property
    def languages(self) -> dict[str, int]:
        """By our own language codes."""
        return {_OUR_CODES.get(name[2:-2], name[2:-2]): token for name, token in self.lang_to_id.items()}

    @property
    def no_speech(self) -> int:
        return self.no_timestamps_token_id - 1


_OUR_CODES = {"jw": "jv"}


def read_config(folder: Path) -> Config:
    return _read(folder / "config.json", Config)


def read_tokens(folder: Path) -> Tokens:
    return _read(folder / "generation_config.json", Tokens)


def _read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is not that of a multilingual Whisper model: {error}.") from error
