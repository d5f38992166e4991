"""An input as columns. Parquet is read a column at a time; any other input is gathered into the same form."""

import tempfile
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from packer.curate.axes import resolve_axis
from packer.curate.entries import Entry, read_entries
from packer.errors import ClipError, DataError
from packer.scores.names import HEADS, score_key, score_name
from packer.scores.ranks import Floats
from packer.sources import Input, values
from packer.sources.columns import column_layout
from packer.sources.tables import column_name

Column = Callable[[], pa.ChunkedArray]
Embeddings = NDArray[np.float32]  # [rows, dimensions]

_OWN_COLUMNS = ("track", "position", "clone")
_BATCH = 1 << 14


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


def read_scores(source: Input, wanted: Sequence[str] = ()) -> ScoreTable:
    """`wanted` names, as typed, the axes that will be asked for: any column of numbers can be one."""
    columnar = source.path.suffix.lower() == ".parquet" and source.path.is_file() and not source.annotations
    table = (columnar and _from_parquet(source)) or _from_entries(source, wanted)
    if not table.rows:
        raise DataError(f"{source.path} holds no clips.")
    return table


def _in_order(axes: Iterable[str]) -> list[str]:
    axes = set(axes)
    return [name for name in HEADS if name in axes] + sorted(axes - HEADS.keys())


def _from_parquet(source: Input) -> ScoreTable | None:
    """None if its scores or embeddings are in cells that must be parsed one by one, such as JSON text."""
    path = source.path

    def read(name: str) -> pa.ChunkedArray:
        try:
            column = pq.ParquetFile(path).read([name]).column(0)
        except pa.ArrowException as error:
            raise DataError(f"{path} is not a readable Parquet file: {error}") from error
        while pa.types.is_struct(column.type):
            (column,) = column.flatten()
        return column

    try:
        file = pq.ParquetFile(path)
    except pa.ArrowException:
        return None  # the row reader says why
    types = dict(zip(file.schema_arrow.names, file.schema_arrow.types, strict=True))
    headers, score_headers, _ = column_layout(tuple(types))
    headers = headers | {column_name(name): name for name in types if column_name(name) in _OWN_COLUMNS}
    numeric = {
        name: name for name, kind in types.items() if _is_number(kind) and name not in headers.values()
    }
    axes = {str(score_name(name)): numeric.pop(name) for name in score_headers if name in numeric}
    for name in filter(types.__contains__, (headers.get("scores", ""), "measurements")):
        axes |= {score_key(key) or key: leaf for key, leaf in _leaves(name, types[name])}
    labels = {
        name: partial(read, headers[name])
        for name in ("id", "voice", "caption", "transcript", *_OWN_COLUMNS)
        if name in headers and not pa.types.is_nested(types[headers[name]])
    }
    embedding = headers.get("embedding")
    if (
        not (axes or numeric)
        or not all(_is_number(types[name]) for name in score_headers)
        or ("scores" in headers and not pa.types.is_struct(types[headers["scores"]]))
        or (embedding and not _is_number(getattr(types[embedding], "value_type", pa.string())))
        or types.keys() & {"scores_raw", "humaneness_ears_medium", "procedural"}
    ):
        return None
    rows = file.metadata.num_rows

    def ids() -> pa.ChunkedArray:
        if "id" in labels and not (given := labels["id"]()).null_count:
            return given
        return pa.chunked_array([[entry.id for entry in read_entries(source)]], pa.large_string())

    def voices() -> pa.ChunkedArray:
        given = labels["voice"]() if "voice" in labels else pa.chunked_array([pa.nulls(rows)])
        return given.cast(pa.large_string()).fill_null(source.voice)

    def vectors() -> Iterator[pa.Array]:
        return (batch.column(0) for batch in file.iter_batches(_BATCH, columns=[embedding]))

    names = _in_order(axes)
    numbers: dict[str, Column] = {name: partial(read, (numeric | axes)[name]) for name in [*names, *numeric]}
    defaults = {"id": ids} | ({"voice": voices} if source.voice else {})
    return ScoreTable(path, rows, names, numbers, labels | defaults, vectors if embedding else None)


def _is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_null)
    return any(test(kind) for test in tests)


def _leaves(path: str, kind: pa.DataType) -> Iterator[tuple[str, str]]:
    """The name and the dotted path of each number in a struct."""
    for field in kind if pa.types.is_struct(kind) else ():
        if _is_number(field.type):
            yield field.name, f"{path}.{field.name}"
        yield from _leaves(f"{path}.{field.name}", field.type)


def _from_entries(source: Input, wanted: Sequence[str]) -> ScoreTable:
    # Clips with the same scores share a block: its row numbers, and their values end to end.
    blocks: dict[tuple[str, ...], tuple[array[int], array[float]]] = defaultdict(
        lambda: (array("q"), array("d"))
    )
    labels: dict[str, list[str | None]] = defaultdict(list)
    vectors: list[Embeddings | None] = []
    axes: set[str] = set()
    others: set[str] = set()
    keys = {column_name(name) for name in wanted}
    for row, entry in enumerate(read_entries(source)):
        numbers = {**(entry.notes.scores or {}), **entry.measurements}
        axes.update(numbers)
        try:
            numbers = _named_numbers(entry, keys, others) | numbers if keys else numbers
            own = {name: _label(entry.cell(name), name) for name in _OWN_COLUMNS}
        except ClipError as error:
            raise entry.fault(error) from error
        rows, block = blocks[tuple(numbers)]
        rows.append(row)
        block.extend(numbers.values())
        own |= {"id": entry.id, "voice": entry.head.voice}
        for name, label in (own | {"caption": entry.notes.caption, "transcript": entry.transcript}).items():
            labels[name].append(label)
        vectors.append(np.array(entry.notes.embedding, np.float32) if entry.notes.embedding else None)

    def column(name: str) -> pa.ChunkedArray:
        raw = np.full(len(vectors), np.nan)
        for names, (rows, block) in blocks.items():
            if name in names:
                raw[rows] = np.frombuffer(block)[names.index(name) :: len(names)]
        return pa.chunked_array([raw])

    def batches() -> Iterator[pa.Array]:
        return (
            pa.array(vectors[n : n + _BATCH], pa.list_(pa.float32())) for n in range(0, len(vectors), _BATCH)
        )

    return ScoreTable(
        source.path,
        len(vectors),
        _in_order(axes),
        {name: partial(column, name) for name in [*_in_order(axes), *sorted(others - axes)]},
        {name: partial(pa.chunked_array, [cells], pa.large_string()) for name, cells in labels.items()},
        batches,
    )


def _label(cell: object, column: str) -> str | None:
    return str(cell) if isinstance(cell, bool) else values.text(cell, column)


def _named_numbers(entry: Entry, keys: set[str], seen: set[str]) -> dict[str, float]:
    """Those of `keys` among the clip's other columns. `seen` collects what else could have been named."""
    numbers = {}
    for name, cell in entry.other_cells():
        if column_name(name) in keys:
            if (number := values.number(cell, name)) is not None:
                numbers[name] = number
                seen.add(name)
        elif name not in seen and isinstance(cell, int | float | str) and str(cell).lstrip("-")[:1].isdigit():
            seen.add(name)
    return numbers
