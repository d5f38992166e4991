"""Examples to padded batches."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from packer.core.errors import DataError, UsageError
from packer.core.processes import batched
from packer.core.progress import progress
from packer.core.records import DEFAULT_CODEBOOKS
from packer.release import Example, Release, open_release
from packer.release import format as fmt
from packer.training.layouts import IGNORE, Layout, Layouts, Rows, labels_of
from packer.training.prompts import Dialect, Prompt, PromptStyle, TextField, check_choice
from packer.training.vocabulary import Vocabulary

if TYPE_CHECKING:
    from torch import Tensor

Item = Example | Mapping[str, Any]  # ours, or a row of `datasets` or `webdataset`
PaddingSide = Literal["left", "right"]
Packed = TypeVar("Packed")

_MEASURED_AT_ONCE = 256


class Collator:
    """A DataLoader's `collate_fn`: `input_ids` and `labels` are [B, L, 1 + codebooks].

    `attention_mask` is [B, L]. The labels are already shifted, and cover each clip's T frames and its STOP.

    Args:
        tokenizer_folder: Holds the model's tokenizer.json and, if its ids are not MOSS's, config.json.
        release: Where reference audio is read from. It also sets the pad code of a larger codec.
        reference_share: Of the clips that have a reference, the share that get it. Default: all, given
            `release`.
        seed: Decides which clips those are.
        dialect: The wording of the instruction.
        text: Whether the Text field repeats the timed script or has the plain words.
        layout: Default: "chat" if the tokenizer has a chat template, else "bare".
        audio_pad_code: Wins over config.json.
        codebooks: How many the examples have. Default: those of `release`, else 12.
    """

    def __init__(
        self,
        tokenizer_folder: str | os.PathLike[str],
        *,
        release: Release | str | os.PathLike[str] | None = None,
        reference_share: float | None = None,
        seed: int = 0,
        dialect: Dialect = "general-script",
        text: TextField = "script",
        layout: Layout | None = None,
        padding_side: PaddingSide = "left",
        audio_pad_code: int | None = None,
        codebooks: int | None = None,
    ) -> None:
        if reference_share and release is None:
            raise UsageError("reference_share needs release=, which is where the reference audio is read.")
        self.release = release if release is None or isinstance(release, Release) else open_release(release)
        share = float(release is not None) if reference_share is None else reference_share
        self.style = PromptStyle(dialect, text, share, seed)
        codebook_size = 0 if self.release is None else self.release.manifest.codec.codebook_size
        vocabulary = Vocabulary(Path(tokenizer_folder).expanduser(), codebook_size, audio_pad_code)
        self.ids = vocabulary.ids
        self.codebooks = _codebooks(codebooks, self.release)
        self.layouts = Layouts(vocabulary, self.codebooks)
        self.layout: Layout = layout or ("chat" if vocabulary.has_chat_template() else "bare")
        self.padding_side = padding_side
        check_choice("layout", self.layout, Layout)
        check_choice("padding_side", padding_side, PaddingSide)

    def __call__(self, examples: Sequence[Item]) -> dict[str, "Tensor"]:
        rows = [self.rows(example) for example in _checked_batch(examples)]
        return self._batch(rows, self.padding_side, [labels_of(example, self.ids) for example in rows])

    def for_generation(self, examples: Sequence[Item]) -> dict[str, "Tensor"]:
        """The prompts alone, padded on the left: `input_ids` and `attention_mask`."""
        rows = [
            self._pack(example, lambda prompt, _: self.layouts.generation(prompt))
            for example in _checked_batch(examples)
        ]
        return self._batch(rows, "left")

    def rows(self, example: Item) -> Rows:
        """One example's `input_ids`, unpadded, without torch."""
        return self._pack(example, partial(self.layouts.training, layout=self.layout))

    def lengths(self, examples: Sequence[Item]) -> NDArray[np.int64]:
        """The exact rows of each example, for `TokenBudgetSampler`. It reads and tokenises all of them."""
        parts_of = partial(self.layouts.training_parts, layout=self.layout)
        lengths = []
        with progress("Measuring", len(examples)) as advance:
            for group in batched(examples, _MEASURED_AT_ONCE):
                lengths += self.layouts.lengths([self._pack(example, parts_of) for example in group])
                advance(len(group))
        return np.array(lengths, np.int64)

    def _pack(self, example: Item, lay_out: Callable[[Prompt, ArrayLike], Packed]) -> Packed:
        record, codes = _record_and_codes(example)
        reference_id = self.style.reference_id(record)
        references = (self.release[reference_id].codes,) if self.release and reference_id else ()
        try:
            return lay_out(self.style.prompt(record, len(codes), references), codes)
        except DataError as error:
            raise DataError(f"The clip {record['id']!r} cannot be packed: {error}.") from error

    def _batch(self, rows: list[Rows], side: PaddingSide, labels: Sequence[Rows] = ()) -> dict[str, "Tensor"]:
        import torch

        shape = len(rows), max(map(len, rows))
        mask = np.arange(shape[1]) < np.array([len(example) for example in rows], int)[:, None]
        mask = mask[:, ::-1].copy() if side == "left" else mask
        inputs = np.full((*shape, 1 + self.codebooks), self.ids.audio_pad, np.int64)
        inputs[..., 0] = self.ids.pad
        inputs[mask] = np.concatenate(rows)
        batch = {"input_ids": inputs, "attention_mask": mask}
        if labels:
            batch["labels"] = np.full_like(inputs, IGNORE)
            batch["labels"][mask] = np.concatenate(labels)
        return {name: torch.from_numpy(values) for name, values in batch.items()}


def _codebooks(given: int | None, release: Release | None) -> int:
    if release is None:
        return DEFAULT_CODEBOOKS if given is None else given
    if given not in (None, stored := release.manifest.codec.codebooks):
        raise UsageError(
            f"codebooks is {given}, but {release.path} has {stored}. Run `packer build --codebooks {given}`."
        )
    return stored


def _checked_batch(examples: Sequence[Item]) -> Sequence[Item]:
    if isinstance(examples, Example | Mapping):
        raise UsageError(
            "The collator takes a list: put one example or row in brackets. For several rows of `datasets`, "
            "use `list(rows.select(...))`, since a slice gives columns."
        )
    if not len(examples):
        raise UsageError("The collator was given no examples: the batch or the split is empty.")
    return examples


def _record_and_codes(example: Item) -> tuple[Mapping[str, Any], Any]:
    if isinstance(example, Example):
        return msgspec.structs.asdict(example), example.codes
    if isinstance(example, Mapping) and isinstance(example.get(fmt.RECORD_MEMBER), Mapping):
        return example[fmt.RECORD_MEMBER], example[fmt.CODES_MEMBER]
    raise UsageError(
        "The collator takes a list of a release's examples, or of decoded rows with "
        f"{fmt.RECORD_MEMBER!r} and {fmt.CODES_MEMBER!r}; it was given {example!r:.80}."
    )
