"""What a model is told about a clip. The wording is chosen when reading, so a release serves all of them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

from xxhash import xxh3_64_intdigest

from packer.core.errors import UsageError
from packer.core.languages import language_name
from packer.core.records import Codes

Dialect = Literal["general-script", "square-durations", "caption-transcript"]
TextField = Literal["script", "words"]

_GENERAL, _SCRIPT = "GENERAL: ", "\nSCRIPT:\n"
# A cue holds no round bracket, and only a burst opens with a quote.
_SPEECH_LINE = re.compile(r'^\((?!")([^()\n]*); (\d+\.\d+ seconds duration)\) ', re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Prompt:
    """The fields of the user's turn."""

    text: str
    instruction: str | None = None
    tokens: int | None = None  # frames to generate
    language: str | None = None  # its English name
    references: tuple[Codes, ...] = ()


@dataclass(frozen=True)
class PromptStyle:
    dialect: Dialect = "general-script"
    text: TextField = "script"
    reference_share: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        check_choice("dialect", self.dialect, Dialect)
        check_choice("text", self.text, TextField)
        if not 0 <= self.reference_share <= 1:
            raise UsageError(f"The reference share is {self.reference_share}; it must be from 0 to 1.")

    def prompt(self, record: Mapping[str, Any], frames: int, references: tuple[Codes, ...] = ()) -> Prompt:
        """`record` has the fields of a clip's KEY.json."""
        instruction, text = str(record["instruction"]), str(record["text"])
        general = instruction.partition(_SCRIPT)[0]
        if self.dialect == "square-durations":
            text = _SPEECH_LINE.sub(r"(\1) [\2] ", text)
            instruction = general + _SCRIPT + text
        if self.dialect == "caption-transcript":
            instruction = caption_transcript(instruction, record["transcript"])
        if self.dialect == "caption-transcript" or self.text == "words":
            text = str(record["transcript"])
        return Prompt(text, instruction, frames, language_name(record["language"]), references)

    def reference_id(self, record: Mapping[str, Any]) -> str | None:
        """The draw depends on the seed and the id alone, so every worker, rank and epoch agrees on it."""
        draw = xxh3_64_intdigest(f"{self.seed}:{record['id']}".encode())
        return record.get("reference_id") if draw < self.reference_share * 2**64 else None


def caption_of(instruction: str) -> str:
    return instruction.partition(_SCRIPT)[0].removeprefix(_GENERAL)


def caption_transcript(instruction: str, transcript: str) -> str:
    return f'CAPTION: {caption_of(instruction)}\nTRANSCRIPT: "{transcript}"'


def check_choice(name: str, value: object, choices: object) -> None:
    """`choices` is a Literal."""
    if value not in get_args(choices):
        raise UsageError(f"{name} is {value!r}; use {' or '.join(map(repr, get_args(choices)))}.")
