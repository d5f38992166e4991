"""Networks as chains of steps over a stream of rows.

A stream holds every clip of a call, end to end, in chunks of any length. Each step pulls what it needs
from the one before it, so only a few chunks exist at a time however long the clips are.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from packer.models.scheduling import Scheduler

Stream = Iterator[Tensor]  # chunks of [rows, features]
Function = Callable[[Tensor], Tensor]


class Step(Protocol):
    def __call__(self, stream: Stream, frames: Sequence[int], schedule: Scheduler, /) -> Stream:
        """`frames` holds the length of each clip in the stream."""


class Reader:
    """Takes rows from a stream, regardless of where its chunks end."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._rest = torch.empty(0)

    def take(self, rows: int) -> Tensor:
        parts = []
        while rows:
            if not len(self._rest):
                self._rest = next(self._stream)
            parts.append(self._rest[:rows])
            self._rest = self._rest[rows:]
            rows -= len(parts[-1])
        return torch.cat(parts) if len(parts) > 1 else parts[0]


def padded(x: Tensor, rows: int) -> Tensor:
    return F.pad(x, (0, 0, 0, rows - len(x)))


@dataclass(frozen=True)
class Framewise:
    """A function of each frame alone, run on tiles of `rows` frames."""

    function: Function
    rows: int

    def __call__(self, stream: Stream, frames: Sequence[int], schedule: Scheduler) -> Stream:
        reader, total = Reader(stream), sum(frames)
        sizes = (min(self.rows, total - start) for start in range(0, total, self.rows))
        return schedule(partial(self._apply, reader.take(size)) for size in sizes)

    def _apply(self, x: Tensor) -> Tensor:
        return self.function(padded(x, self.rows))[: len(x)]


@dataclass(frozen=True)
class Piecewise:
    """Causal layers that together look back at most `context` frames, run on pieces of each clip.

    Each piece is preceded by its context, whose output is dropped: the result is that of one whole pass.
    """

    layers: list[Function]
    rows_per_frame: int  # of the input
    context: int
    piece: int  # frames, at least `context`

    def __call__(self, stream: Stream, frames: Sequence[int], schedule: Scheduler) -> Stream:
        return schedule(self._jobs(Reader(stream), frames))

    def _jobs(self, reader: Reader, frames: Sequence[int]) -> Iterator[Callable[[], Tensor]]:
        for length in frames:
            before: list[Tensor] = []
            for start in range(0, length, self.piece):
                x = reader.take(min(self.piece, length - start) * self.rows_per_frame)
                yield partial(self._apply, before, x)
                before = [x[-self.context * self.rows_per_frame :]]

    def _apply(self, before: list[Tensor], x: Tensor) -> Tensor:
        y = whole = torch.cat([*before, x])
        for layer in self.layers:
            y = layer(y)
        return y[-(len(y) * len(x) // len(whole)) :]
