"""Batches of similar length that fill a token budget."""

from collections.abc import Iterator, Sized
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from packer.errors import UsageError
from packer.release import SplitView

Lengths = NDArray[np.int64]

_LEAST_FILL = 0.96  # of a batch's rows that are not padding
_TEMPLATE_BYTES = 256  # field names, the frame count, the language, special tokens and the chat wrapper
_DIALECT_GROWTH = 29 / 28  # square durations add a byte to a line, and no line is shorter than 28


class _Bucket(NamedTuple):
    """Clips of about one length, dealt anew into the same number of batches each epoch."""

    clips: NDArray[np.intp]
    batches: int


class TokenBudgetSampler:
    """A DataLoader's `batch_sampler`: clips x the longest clip is at most `max_tokens` in every batch.

    Each epoch has every clip once and the same number of steps on every rank. Only when there are too few
    clips to give each rank a last batch are some repeated.

    Args:
        examples: A split of a release, or a slice of one. With `lengths`, any map-style dataset.
        max_tokens: Rows in one rank's padded batch.
        lengths: From `Collator.lengths`. With them batches are full and under 5 % is padding. Without,
            `length_bounds` stands in: the budget still holds, but much of it goes unused.
    """

    def __init__(
        self,
        examples: Sized,
        max_tokens: int,
        *,
        lengths: ArrayLike | None = None,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        if not 0 <= rank < world_size:
            raise UsageError(f"rank is {rank} and world_size {world_size}; ranks count from 0.")
        if not len(examples):
            raise UsageError("There are no examples to sample from: the split is empty.")
        rows = length_bounds(examples) if lengths is None else np.asarray(lengths, np.int64)
        if rows.shape != (len(examples),) or rows.min() < 1:
            raise UsageError(f"lengths must be one positive number for each of {len(examples):,} examples.")
        if rows.max() > max_tokens:
            advice = "" if lengths is not None else ", or pass lengths=collator.lengths(examples)"
            raise UsageError(
                f"{np.count_nonzero(rows > max_tokens):,} clips may not fit max_tokens={max_tokens:,}: the "
                f"longest, at position {rows.argmax()}, counts as {rows.max():,} rows. Raise it{advice}."
            )
        self.seed, self.rank, self.world_size = seed, rank, world_size
        self._buckets = _buckets(rows, max_tokens)
        self.steps_per_epoch = -(-sum(bucket.batches for bucket in self._buckets) // world_size)
        _add_batches(self._buckets, self.steps_per_epoch * world_size)
        self.set_epoch(0)

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """To resume, `step` is the number of this epoch's batches that were trained on.

        The caller counts them, because a DataLoader draws batches ahead of training.
        """
        if not 0 <= step <= self.steps_per_epoch:
            raise UsageError(f"step is {step}, but an epoch has {self.steps_per_epoch} steps.")
        self.epoch, self.step = epoch, step

    def __len__(self) -> int:
        return self.steps_per_epoch - self.step

    def __iter__(self) -> Iterator[list[int]]:
        random = np.random.default_rng([self.seed % 2**64, self.epoch])
        batches = [
            batch
            for clips, count in self._buckets
            for batch in np.array_split(random.permutation(clips), count)
        ]
        order = np.resize(random.permutation(len(batches)), (self.steps_per_epoch, self.world_size))
        return (batches[number].tolist() for number in order[self.step :, self.rank])


def length_bounds(examples: Sized) -> Lengths:
    """From the index alone, rows that no example exceeds, whatever the collator's options.

    A byte of text counts as a token, which no byte-level tokenizer passes, and every reference counts.
    """
    if not isinstance(examples, SplitView):
        raise UsageError("Pass release.split(name) as the examples, or pass their lengths=.")
    index = examples.release.index(["id", "reference_id", "frames", "prompt_bytes"])
    references = index["frames"].take(pc.index_in(index["reference_id"], index["id"])).fill_null(0)
    text = (index["prompt_bytes"].to_numpy() * _DIALECT_GROWTH).astype(np.int64) + _TEMPLATE_BYTES
    bounds: Lengths = text + index["frames"].to_numpy() + references.to_numpy()
    return bounds[np.array(examples.positions, np.intp)]


def _buckets(lengths: Lengths, max_tokens: int) -> list[_Bucket]:
    """From the longest clip down: all the full batches near its length, or else one that pads little."""
    order = np.argsort(-lengths, kind="stable")
    falling = lengths[order]
    rising = -falling
    buckets, start = [], 0
    while start < len(order):
        size, shortest = max_tokens // int(falling[start]), falling[start] * _LEAST_FILL
        batches = (int(rising.searchsorted(-int(np.ceil(shortest)), "right")) - start) // size
        if not batches:
            candidates = falling[start : start + size]
            means = candidates.cumsum() / np.arange(1, len(candidates) + 1)
            batches, size = 1, int(np.count_nonzero(means >= shortest))
        buckets.append(_Bucket(order[start : start + batches * size], batches))
        start += batches * size
    return buckets


def _add_batches(buckets: list[_Bucket], wanted: int) -> None:
    """Spread the largest batches over more, so that the ranks divide them evenly."""
    for _ in range(wanted - sum(bucket.batches for bucket in buckets)):
        fullest = max(range(len(buckets)), key=lambda n: len(buckets[n].clips) / buckets[n].batches)
        clips, batches = buckets[fullest]
        buckets[fullest] = _Bucket(clips, min(batches + 1, len(clips)))
