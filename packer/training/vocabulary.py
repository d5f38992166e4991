"""A model's tokenizer and special ids, read from its folder as data: none of its code is run."""

import json
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from packer.core.errors import DataError, UsageError

_CONFIG_FIELDS = {  # in config.json; the first that is set wins
    "pad": ("pad_token_id",),
    "im_start": ("im_start_token_id",),
    "im_end": ("im_end_token_id",),
    "user_slot": ("audio_user_slot_token_id",),
    "assistant_slot": ("audio_assistant_gen_slot_token_id", "audio_assistant_slot_token_id"),
    "audio_start": ("audio_start_token_id",),
    "audio_end": ("audio_end_token_id",),
    "audio_pad": ("audio_pad_code", "audio_pad_token_id"),
}


class TokenIds(Struct, frozen=True):
    """The defaults are those of MOSS-TTS Local v1.5."""

    pad: int = 151643
    im_start: int = 151644
    im_end: int = 151645
    user_slot: int = 151654  # column 0 of a reference frame
    assistant_slot: int = 151656  # column 0 of a target frame
    audio_start: int = 151669
    audio_end: int = 151670  # after the target, it is STOP
    audio_pad: int = 1024  # the audio columns of every row that is not a frame


class Vocabulary:
    """A tokenizer and its special ids. The default audio pad code is at least `codebook_size`."""

    def __init__(self, folder: Path, codebook_size: int = 0, audio_pad_code: int | None = None) -> None:
        from tokenizers import Tokenizer

        self.folder = folder
        if not (folder / "tokenizer.json").is_file():
            raise UsageError(f"There is no tokenizer.json in {folder}. Name the folder of your model.")
        definition = _read_json(folder / "tokenizer.json")
        try:
            self._added = {token["id"]: token["content"] for token in definition.get("added_tokens", ())}
            # Without its added tokens, the tokenizer spells out whatever looks like one.
            plain: dict[str, Any] = definition | {"added_tokens": [], "truncation": None, "padding": None}
            self._tokenizer = Tokenizer.from_str(msgspec.json.encode(plain).decode())
        except Exception as error:  # `tokenizers` raises nothing narrower
            raise UsageError(f"{folder / 'tokenizer.json'} is not a tokenizer: {error}") from error
        self.ids = self._read_ids(codebook_size, audio_pad_code)

    def encode(self, texts: list[str]) -> list[list[int]]:
        encoded = [each.ids for each in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
        # Some kinds of tokenizer also have their special tokens in the ordinary vocabulary.
        if special := self._added.keys() & chain.from_iterable(encoded):
            raise DataError(f"the text would become the special token {self._added[min(special)]}")
        return encoded

    def has_chat_template(self) -> bool:
        """Refuses a template that is not plain ChatML, whose rows the chat layout would get wrong."""
        from jinja2 import TemplateError
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        file = self.folder / "chat_template.jinja"
        source = _read_json(self.folder / "tokenizer_config.json").get("chat_template")
        source = file.read_text(encoding="utf-8") if file.is_file() else source
        if not source:
            return False
        start, end = self._added.get(self.ids.im_start), self._added.get(self.ids.im_end)
        try:
            template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(source)
            plain = all(
                template.render(messages=[{"role": role, "content": "x"}]) == f"{start}{role}\nx{end}\n"
                for role in ("user", "assistant")
            )
        except (TemplateError, TypeError):
            plain = False
        if not plain:
            raise UsageError(
                f"The chat template in {self.folder} is not plain ChatML, so packer cannot tell how the "
                "model was trained. Pass layout='bare' or layout='chat' to the collator."
            )
        return True

    def _read_ids(self, codebook_size: int, audio_pad_code: int | None) -> TokenIds:
        path = self.folder / "config.json"
        config = _read_json(path)
        stated = {"audio_pad": max(TokenIds().audio_pad, codebook_size)}
        for role, names in _CONFIG_FIELDS.items():
            if values := [config[name] for name in names if config.get(name) is not None]:
                stated[role] = values[0]
        if audio_pad_code is not None:
            stated["audio_pad"] = audio_pad_code
        try:
            ids = msgspec.convert(stated, TokenIds)
        except msgspec.ValidationError as error:
            raise UsageError(f"{path} has a token id that is not a whole number: {error}") from error
        if ids.audio_pad < codebook_size:
            raise UsageError(
                f"The audio pad code {ids.audio_pad} is one of this release's codes, which run to "
                f"{codebook_size - 1}: the model in {self.folder} was made for another codec. Rebuild with "
                f"its codec, or enlarge its audio embeddings and pass audio_pad_code={codebook_size}."
            )
        for role, token in msgspec.structs.asdict(ids).items():
            if role != "audio_pad" and token not in self._added and self._tokenizer.id_to_token(token):
                raise UsageError(
                    f"Token {token} is ordinary text to the tokenizer in {self.folder}, so it cannot be the "
                    f"{role} token. Set {_CONFIG_FIELDS[role][0]} in {path}."
                )
        return ids


def _read_json(path: Path) -> dict[str, Any]:
    """Empty if there is no such file."""
    try:
        # As transformers writes them, they may hold Infinity, which only the standard parser reads.
        return msgspec.convert(json.loads(path.read_bytes()), dict) if path.is_file() else {}
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(f"{path} is not a JSON object: {error}") from error
