"""Parquet, read a column at a time."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from packer.core.errors import DataError
from packer.curate.entries import read_entries
from packer.curate.table.model import BATCH, OWN_COLUMNS, Column, ScoreTable, in_order
from packer.scores.names import score_key, score_name
from packer.sources import Input
from packer.sources.columns import column_layout
from packer.sources.tables import column_name


def from_parquet(source: Input) -> ScoreTable | None:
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
    headers = headers | {column_name(name): name for name in types if column_name(name) in OWN_COLUMNS}
    numeric = {
        name: name for name, kind in types.items() if _is_number(kind) and name not in headers.values()
    }
    axes = {str(score_name(name)): numeric.pop(name) for name in score_headers if name in numeric}
    for name in filter(types.__contains__, (headers.get("scores", ""), "measurements")):
        axes |= {score_key(key) or key: leaf for key, leaf in _leaves(name, types[name])}
    labels = {
        name: partial(read, headers[name])
        for name in ("id", "voice", "caption", "transcript", *OWN_COLUMNS)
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
        return (batch.column(0) for batch in file.iter_batches(BATCH, columns=[embedding]))

    names = in_order(axes)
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
