"""The files of a Whisper model, as transformers saves them."""

from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from packer.core.errors import UsageError
from packer.core.languages import language_name

# Names among the pinned models.
RECOGNISER = "whisper-large-v3-turbo"
ALIGNER = "whisper-small"
DETECTOR = "whisper-base"

# Languages that a model knows under the code of another. Only large-v3 and later have Cantonese.
_KNOWN_AS = {"fil": "tl", "nb": "no", "yue": "zh"}
LANGUAGES = frozenset({
    "af", "am", "ar", "as", "az", "ba", "be", "bg", "bn", "bo", "br", "bs", "ca", "cs", "cy", "da", "de",
    "el", "en", "es", "et", "eu", "fa", "fi", "fo", "fr", "gl", "gu", "ha", "haw", "he", "hi", "hr", "ht",
    "hu", "hy", "id", "is", "it", "ja", "jv", "ka", "kk", "km", "kn", "ko", "la", "lb", "ln", "lo", "lt",
    "lv", "mg", "mi", "mk", "ml", "mn", "mr", "ms", "mt", "my", "ne", "nl", "nn", "no", "oc", "pa", "pl",
    "ps", "pt", "ro", "ru", "sa", "sd", "si", "sk", "sl", "sn", "so", "sq", "sr", "su", "sv", "sw", "ta",
    "te", "tg", "th", "tk", "tl", "tr", "tt", "uk", "ur", "uz", "vi", "yi", "yo", "yue", "zh",
    *_KNOWN_AS,
})  # fmt: skip

WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
_CONFIG, _TOKENS = "config.json", "generation_config.json"
FILES = (_CONFIG, _TOKENS, WEIGHTS, TOKENIZER)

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

    def opening(self, language: str) -> list[int]:
        """What asks for a transcript in this language, with no time stamps."""
        known = self.languages
        named = known.get(language) or known.get(_KNOWN_AS.get(language, ""))
        if named is None:
            raise UsageError(f"This Whisper model does not know {language_name(language)}. Use another.")
        return [
            self.decoder_start_token_id,
            named,
            self.task_to_id["transcribe"],
            self.no_timestamps_token_id,
        ]

    @property
    def earlier_text(self) -> int:
        """Opens a text that the model takes to have been said before the chunk."""
        return self.no_timestamps_token_id - 2


_OUR_CODES = {"jw": "jv"}


def read_config(folder: Path) -> Config:
    return _read(folder / _CONFIG, Config)


def read_tokens(folder: Path) -> Tokens:
    return _read(folder / _TOKENS, Tokens)


def _read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is not that of a multilingual Whisper model: {error}.") from error
