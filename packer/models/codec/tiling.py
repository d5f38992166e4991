"""How clips, laid end to end, are cut into tiles of one fixed shape.

Libraries choose kernels, and with them the order of each sum, by shape. So every matmul sees the same
number of rows, and attention sees blocks that are counted from the start of their clip. A token's
arithmetic is then the same whatever surrounds its clip.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Run(NamedTuple):
    """Part of one clip, or several whole clips of one length, side by side in a tile."""

    row: int  # where it starts in the tile
    position: int  # tokens of the clip that came before
    length: int  # tokens of each clip
    clips: int = 1


class Block(NamedTuple):
    """Queries that attend together."""

    offset: int  # from the start of the run
    queries: int
    past: int  # keys in view before the first query


@dataclass
class Tile:
    rows: int
    used: int = 0  # the rest is padding
    runs: list[Run] = field(default_factory=list)

    def add(self, position: int, length: int) -> None:
        last = self.runs[-1] if self.runs else None
        if last and last.position == position == 0 and last.length == length:
            self.runs[-1] = last._replace(clips=last.clips + 1)
        else:
            self.runs.append(Run(self.used, position, length))
        self.used += length

    def positions(self) -> NDArray[np.float32]:
        """[rows]: each token's place in its clip."""
        positions = np.zeros(self.rows, np.float32)
        for row, position, length, clips in self.runs:
            positions[row : row + clips * length].reshape(clips, length)[:] = np.arange(length) + position
        return positions


def cut_into_tiles(lengths: Iterable[int], rows: int, block: int) -> Iterator[Tile]:
    """Fill tiles with clips of these many tokens. A clip is cut only at a multiple of `block`."""
    tile = Tile(rows)
    for length in lengths:
        position = 0
        while position < length:
            room, left = rows - tile.used, length - position
            taken = left if left <= room else room - room % block
            if taken:
                tile.add(position, taken)
                position += taken
            else:
                yield tile
                tile = Tile(rows)
    if tile.used:
        yield tile


def cut_into_blocks(run: Run, block: int, window: int) -> Iterator[Block]:
    for offset in range(0, run.length, block):
        yield Block(offset, min(block, run.length - offset), min(window, run.position + offset))
