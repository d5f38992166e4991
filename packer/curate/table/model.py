"""The columns of an input, each read only when it is asked for."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from packer.core.errors import DataError
from packer.curate.axes import resolve_axis
from packer.scores.names import KNOWN_SCORES
from packer.scores.ranks import Floats

Column = Callable[[], pa.ChunkedArray]
Embeddings = NDArray[np.float32]  # [rows, dimensions]

OWN_COLUMNS = ("track", "position", "clone")
BATCH = 1 << 14


@dataclass(frozen=True)
class ScoreTable:
    path: Path
    rows: int
    axes: list[str]  # scores by canonical name, then measurements
    numbers: dict[str, Column]  # the axes, and the other columns that may be named as one
    labels: dict[str, Column]  # id, voice, track, position, clone, caption, transcript: those that it has
    vectors: Callable[[], Iterable[pa.Array]] | None  # the embedding column, in batches

    def resolve(self, typed: str) -> str:
        return resolve_axis(typed, self.numbers, str(self.path))

    def raw(self, axis: str) -> Floats:
        """NaN where a clip has no such score."""
        raw: Floats = self.numbers[axis]().cast(pa.float64(), safe=False).to_numpy()
        if len(rows := np.flatnonzero(np.isinf(raw))):
            raise self.fault(rows[0], f"{axis} is {raw[rows[0]]}; give a finite number, or leave it empty")
        return raw

    def text(self, column: str) -> pa.ChunkedArray:
        """Null where the cell is empty, or the column absent."""
        if column not in self.labels:
            return pa.chunked_array([pa.nulls(self.rows, pa.large_string())])
        text = pc.utf8_trim_whitespace(self.labels[column]().cast(pa.large_string()))
        return pc.if_else(pc.equal(text, ""), None, text)

    def ids(self) -> pa.Array:
        ids = self.text("id").combine_chunks()
        if pc.count_distinct(ids).as_py() < self.rows:
            counts = pc.value_counts(ids)
            twice = counts.filter(pc.greater(counts.field("counts"), 1))[0]
            raise DataError(
                f"{self.path}: {twice[1]} clips have the id {twice[0].as_py()!r}. Make ids unique."
            )
        return ids

    def fault(self, row: int, reason: str) -> DataError:
        return DataError(f"{self.path}, clip {self.text('id')[row].as_py()!r}: {reason}.")

    def embeddings(self) -> Embeddings | None:
        """At unit length, NaN for a clip without one. On disk: ten million take 10 GB."""
        result, start = None, 0
        for batch in self.vectors() if self.vectors else ():
            lengths = pc.list_value_length(batch).fill_null(0).to_numpy()
            rows = start + np.flatnonzero(lengths)
            if len(rows):
                if result is None:
                    with tempfile.TemporaryFile() as file:
                        result = np.memmap(
                            file, np.float32, "w+", shape=(self.rows, lengths[rows[0] - start])
                        )
                    result[:] = np.nan
                if len(odd := rows[lengths[rows - start] != result.shape[1]]):
                    found = lengths[odd[0] - start]
                    raise self.fault(odd[0], f"its embedding has {found} numbers, not {result.shape[1]}")
                flat = pc.list_flatten(batch).cast(pa.float64()).to_numpy(zero_copy_only=False)
                norms = np.linalg.norm(vectors := flat.reshape(len(rows), -1), axis=1)
                if len(odd := rows[~np.isfinite(norms) | (norms == 0)]):
                    raise self.fault(odd[0], "its embedding is all zeros or not finite; leave it empty")
                result[rows] = vectors / norms[:, None]
            start += len(batch)
        return result


def in_order(axes: Iterable[str]) -> list[str]:
    axes = set(axes)
    return [name for name in KNOWN_SCORES if name in axes] + sorted(axes - KNOWN_SCORES.keys())
