"""Batches of similar length that fill a token budget."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from packer.core.errors import UsageError
from packer.release import SplitView

Lengths = NDArray[np.int64]

_LEAST_FILL = 0.96  # of a batch's rows that are not padding


class _Bucket(NamedTuple):
    """Clips of about one length, dealt anew into the same number of batches each epoch."""

    clips: NDArray[np.intp]
    batches: int


class TokenBudgetSampler:
    """A DataLoader's `batch_sampler`: clips x the longest clip is at most `max_tokens` in every batch.

    Each epoch has every clip once and the same number of steps on every rank. Only when there are too few
    clips to give each rank a last batch are some repeated.

    Args:
        lengths: The rows of each example, from `Collator.lengths`.
        max_tokens: Rows in one rank's padded batch. Under 5 % of them are padding.
    """

    def __init__(
        self,
        lengths: ArrayLike,
        max_tokens: int,
        *,
        seed: int = 0,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        if not 0 <= rank < world_size:
            raise UsageError(f"rank is {rank} and world_size {world_size}; ranks count from 0.")
        if isinstance(lengths, SplitView):
            raise UsageError("Pass the examples' lengths, not the examples: collator.lengths(examples).")
        rows = np.asarray(lengths, np.int64)
        if not rows.size:
            raise UsageError("There are no examples to sample from: the split is empty.")
        if rows.ndim != 1 or rows.min() < 1:
            raise UsageError("lengths must be one positive number for each example.")
        if rows.max() > max_tokens:
            raise UsageError(
                f"{np.count_nonzero(rows > max_tokens):,} clips do not fit max_tokens={max_tokens:,}: the "
                f"longest, at position {rows.argmax()}, has {rows.max():,} rows. Raise it."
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


def _buckets(lengths: Lengths, max_tokens: int) -> list[_Bucket]:
    """Works from the longest clip down. A bucket takes every full batch of clips of about that length.

    If those clips do not fill a batch, it takes one smaller batch that has little padding.
    """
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
