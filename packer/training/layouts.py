"""A prompt and its codes as rows: each has a text token, then one frame's codes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packer.core.errors import DataError
from packer.core.records import DEFAULT_CODEBOOKS
from packer.training.prompts import Prompt
from packer.training.vocabulary import TokenIds, Vocabulary

Layout = Literal["bare", "chat"]
Rows = NDArray[np.int64]  # [rows, 1 + codebooks]
Part = str | int | Rows  # text, a special token, or finished rows

IGNORE = -100  # the label that gets no loss

_OPENING, _CLOSING = "<user_inst>\n- Reference(s):\n", "\n</user_inst>"


class Layouts:
    """The rows of each layout. Tokens depend on where text is cut, so it is cut as MOSS-TTS cuts it."""

    def __init__(self, vocabulary: Vocabulary, codebooks: int = DEFAULT_CODEBOOKS) -> None:
        self.codebooks = codebooks
        self.ids = vocabulary.ids
        self._encode = vocabulary.encode

    def training(self, prompt: Prompt, codes: ArrayLike, layout: Layout) -> Rows:
        return self._rows(self.training_parts(prompt, codes, layout))

    def training_parts(self, prompt: Prompt, codes: ArrayLike, layout: Layout) -> list[Part]:
        references: list[Part] = []
        for reference in prompt.references:
            references += ["\n", *self._audio(reference, self.ids.user_slot)]
        user = [_OPENING, *(references[1:] or ["None"]), _fields(prompt), prompt.text, _CLOSING]
        target = self._audio(codes, self.ids.assistant_slot)
        if layout == "chat":
            user, target = self._turn("user", user), self._turn("assistant", target)
        return list(_joined([*user, *target]))

    def generation(self, prompt: Prompt) -> Rows:
        """Ends where the first frame is due. It is wrapped as a chat whatever the training layout was."""
        references = [part for codes in prompt.references for part in self._audio(codes, self.ids.user_slot)]
        user = [_OPENING, *(references or ["None"]), _fields(prompt), prompt.text, _CLOSING]
        return self._rows([*self._turn("user", user), self.ids.im_start, "assistant\n", self.ids.audio_start])

    def lengths(self, examples: Sequence[Sequence[Part]]) -> list[int]:
        """How many rows each example has. Their text is tokenised together, on every core."""
        tokens = self._tokens(chain.from_iterable(examples))
        return [
            sum(len(part) if isinstance(part, np.ndarray) else len(next(tokens)) for part in parts)
            for parts in examples
        ]

    def _turn(self, role: str, content: Iterable[Part]) -> list[Part]:
        return [self.ids.im_start, f"{role}\n", *content, self.ids.im_end, "\n"]

    def _audio(self, codes: ArrayLike, slot: int) -> list[Part]:
        codes = np.asarray(codes)
        if codes.dtype.kind not in "iu" or codes.shape[1:] != (self.codebooks,) or not len(codes):
            raise DataError(
                f"its codes are {codes.dtype} {list(codes.shape)}, not integers [T, {self.codebooks}]. For "
                "another number of codebooks, give the collator release= or codebooks="
            )
        if codes.min() < 0:
            raise DataError(f"it has the code {codes.min()}; run `packer verify`")
        if codes.max() >= self.ids.audio_pad:
            raise DataError(
                f"it has the code {codes.max()}, but {self.ids.audio_pad} is the audio pad code, which "
                "must lie above every code. For a larger codec, such as Mimi, give the collator release= "
                "or audio_pad_code="
            )
        rows = np.empty((len(codes), 1 + self.codebooks), np.int64)
        rows[:, 0], rows[:, 1:] = slot, codes
        return [self.ids.audio_start, rows, self.ids.audio_end]

    def _tokens(self, parts: Iterable[Part]) -> Iterator[list[int]]:
        """The token ids of each part that is text or a special token."""
        unfinished = [part for part in parts if not isinstance(part, np.ndarray)]
        encoded = iter(self._encode([part for part in unfinished if isinstance(part, str)]))
        return (next(encoded) if isinstance(part, str) else [part] for part in unfinished)

    def _rows(self, parts: Sequence[Part]) -> Rows:
        tokens = self._tokens(parts)
        return np.concatenate(
            [p if isinstance(p, np.ndarray) else self._text_rows(next(tokens)) for p in parts]
        )

    def _text_rows(self, tokens: list[int]) -> Rows:
        rows = np.full((len(tokens), 1 + self.codebooks), self.ids.audio_pad, np.int64)
        rows[:, 0] = tokens
        return rows


def labels_of(rows: Rows, ids: TokenIds) -> Rows:
    """Already shifted: row i holds what follows row i, for the T frames and STOP, and IGNORE elsewhere.

    A reference closes with the same token as STOP, so STOP is found by position.
    """
    frames = np.flatnonzero(rows[:, 0] == ids.assistant_slot)
    labels = np.full_like(rows, IGNORE)
    labels[frames - 1] = rows[frames]
    labels[frames[-1], 0] = ids.audio_end
    return labels


def _fields(prompt: Prompt) -> str:
    fields = {
        "Instruction": prompt.instruction,
        "Tokens": prompt.tokens,
        "Quality": None,
        "Sound Event": None,
        "Ambient Sound": None,
        "Language": prompt.language,
    }
    return "".join(f"\n- {name}:\n{value}" for name, value in fields.items()) + "\n- Text:\n"


def _joined(parts: Iterable[Part]) -> Iterable[Part]:
    for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
        alike = list(run)
        yield from ["".join(map(str, alike))] if is_text else alike
