"""The numbers and labels of a corpus, for curation and `--where`. Each is loaded when it is asked for."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from packer.core.arrays import to_numpy, whole
from packer.core.errors import ClipError, DataError
from packer.corpus import values
from packer.corpus.records import sort_headers
from packer.corpus.rows import Input
from packer.corpus.tables import column_name
from packer.scores.names import KNOWN_SCORES, score_key, score_name

Loader = Callable[[], pa.Array]

STANDARD = ("id", "language", "scenario", "subset", "split", "voice", "start", "end", "caption", "transcript")

_EMBEDDING_ROWS = 1 << 14
_PLAIN_TEXT = r"^[!-~]+( [!-~]+)*$"  # needs no stripping or composing
_CODE = re.compile(r"0\d+")  # such as 007: text, though it could be read as a number


@dataclass(frozen=True)
class Columns:
    """Every column has a row for each clip, and null where the clip has no value."""

    path: Path
    rows: int
    axes: list[str]  # scores by canonical name, then the other numbers of `scores` and `measurements`
    own: list[str]  # the user's other columns, as first spelled
    loaders: Mapping[str, Loader]  # for these and for STANDARD; where names are equal, `own` gives way
    embeddings: Callable[[], Iterable[pa.Array]]  # lists of numbers, a few thousand rows at a time

    def find(self, name: str) -> str | None:
        """The column of this name, however it is capitalised."""
        if name in self.loaders:
            return name
        return next((known for known in self.loaders if column_name(known) == column_name(name)), None)

    def text(self, name: str) -> pa.Array:
        """All null if there is no such column."""
        found = self.find(name)
        return self.loaders[found]().cast(pa.string()) if found else pa.nulls(self.rows, pa.string())

    def numbers(self, name: str) -> NDArray[np.float64]:
        """NaN for an empty cell. Raises DataError at a cell that is not a finite number."""
        found = self.find(name)
        column = self.loaders[found]() if found else pa.nulls(self.rows)
        if column.type == pa.string():
            column = self._parsed(column, partial(values.number, column=name), pa.float64())
        numbers: NDArray[np.float64] = to_numpy(column.cast(pa.float64(), safe=False))
        if len(rows := np.flatnonzero(np.isinf(numbers))):
            raise self.fault(
                rows[0], f"{name} is {numbers[rows[0]]}; give a finite number, or leave it empty"
            )
        return numbers

    def table(self, names: Iterable[str]) -> pa.Table:
        """A CSV has no types, so text becomes numbers or truth values if all of its cells are such."""
        return pa.table({name: self._typed(name) for name in names})

    def fault(self, row: int, reason: object) -> DataError:
        return DataError(f"{self.path}, clip {self.text('id')[row].as_py()!r}: {reason}.")

    def _typed(self, name: str) -> pa.Array:
        column = self.loaders[name]()
        if name in STANDARD:
            return column
        if column.type == pa.string():
            cells = column.unique().drop_null().to_pylist()
            if {cell.lower() for cell in cells} <= {"true", "false"}:
                return pc.equal(pc.utf8_lower(column), "true")
            if not all(map(_is_numeral, cells)):
                return column
        return pa.array(numbers := self.numbers(name), mask=np.isnan(numbers))

    def _parsed(self, column: pa.Array, parse: Callable[[str], object], kind: pa.DataType) -> pa.Array:
        coded, parsed = column.dictionary_encode(), []
        for cell in coded.dictionary.to_pylist():
            try:
                parsed.append(parse(cell))
            except ClipError as error:
                raise self.fault(pc.index(column, cell).as_py(), error) from error
        return pa.array(parsed, kind).take(coded.indices)


def _is_numeral(cell: str) -> bool:
    try:
        values.number(cell, "a cell")
    except ClipError:
        return False
    return not _CODE.fullmatch(cell)


def in_order(axes: Iterable[str]) -> list[str]:
    axes = set(axes)
    return [name for name in KNOWN_SCORES if name in axes] + sorted(axes - KNOWN_SCORES.keys())


def parquet_columns(source: Input, by_rows: Callable[[], Columns]) -> Columns | None:
    """A shortcut for large Parquet files: columns that need no parsing come straight from the file.

    The others come from `by_rows`, the usual reader. None if even the scores need parsing.
    """
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(source.path)
    except pa.ArrowException:
        return None  # the usual reader says why
    types = dict(zip(file.schema_arrow.names, file.schema_arrow.types, strict=True))
    headers = sort_headers(tuple(types))
    ours, nested = (
        headers.columns,
        [h for h in (headers.columns.get("scores", ""), "measurements") if h in types],
    )
    if (
        not all(_is_number(types[header]) for header in headers.scores)
        or not all(pa.types.is_struct(types[header]) for header in nested)
        or any(pa.types.is_struct(types[header]) for header in headers.own if header not in nested)
        or (
            "embedding" in ours
            and not _is_number(getattr(types[ours["embedding"]], "value_type", pa.string()))
        )
    ):
        return None

    def read(header: str) -> pa.Array:
        try:
            column = whole(pq.ParquetFile(source.path).read([header]).column(0))
        except pa.ArrowException as error:
            raise DataError(f"{source.path} is not a readable Parquet file: {error}") from error
        while pa.types.is_struct(column.type):
            (column,) = column.flatten()
        return column

    def standard(name: str) -> pa.Array:
        default = {"voice": source.voice, "language": source.language}.get(name)
        if name in ("id", "voice", "caption", "transcript") and name in ours and "words" not in ours:
            column = _as_cells(read(ours[name]), values.label if name == "voice" else values.text)
            if name != "id":
                return column.cast(pa.string()).fill_null(default)
            if pc.count_distinct(column).as_py() == len(column):
                return column.cast(pa.string())
        elif name in ("voice", "caption", "transcript") and name not in ours and "words" not in ours:
            return pa.nulls(file.metadata.num_rows, pa.string()).fill_null(default)
        return by_rows().loaders[name]()

    def embeddings() -> Iterator[pa.Array]:
        if "embedding" in ours:
            yield from (b.column(0) for b in file.iter_batches(_EMBEDDING_ROWS, columns=[ours["embedding"]]))

    axes = {str(score_name(header)): header for header in headers.scores}
    axes |= {score_key(key) or key: leaf for header in nested for key, leaf in _leaves(header, types[header])}
    own = [header for header in headers.own if not pa.types.is_nested(types[header])]
    loaders: dict[str, Loader] = {h: partial(lambda h: _as_cells(read(h), values.text), h) for h in own}
    loaders |= {name: partial(read, header) for name, header in axes.items()}
    loaders |= {name: partial(standard, name) for name in STANDARD}
    return Columns(source.path, file.metadata.num_rows, in_order(axes), own, loaders, embeddings)


def _as_cells(column: pa.Array, parse: Callable[[object, str], str | None]) -> pa.Array:
    """A column as the usual reader would give it. Only text that may change goes through Python."""
    if _is_number(column.type):
        return pc.if_else(pc.is_nan(column), None, column) if pa.types.is_floating(column.type) else column
    text = column.cast(pa.string())
    odd = pc.invert(pc.match_substring_regex(text, _PLAIN_TEXT)).fill_null(False)
    parsed = [parse(cell, "a cell") for cell in text.filter(odd).to_pylist()]
    return pc.replace_with_mask(text, odd, pa.array(parsed, pa.string())) if parsed else text


def _is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_null)
    return any(test(kind) for test in tests)


def _leaves(path: str, kind: pa.DataType) -> Iterator[tuple[str, str]]:
    """The name and the dotted path of each number in a struct."""
    for field in kind if pa.types.is_struct(kind) else ():
        if _is_number(field.type):
            yield field.name, f"{path}.{field.name}"
        yield from _leaves(f"{path}.{field.name}", field.type)
