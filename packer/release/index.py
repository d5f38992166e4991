"""The index as an Arrow table: its columns, and the counts that are taken from it."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

from packer.core.records import SPLITS, Rejection, Split
from packer.release import format as fmt

TOTALLED = ("split", "subset", "scenario", "frames", "samples", "words", "events")  # what `totals_of` reads


@cache
def row_schema(version: int = fmt.FORMAT_VERSION) -> pa.Schema:
    """The columns that come before the measurements."""
    return pa.schema(
        (name, pa.list_(pa.string()) if kind == "list" else pa.type_for_alias(kind))
        for name, kind in fmt.field_types("index-row", version).items()
    )


def index_schema(measurements: Iterable[str] = ()) -> pa.Schema:
    """Measurements beyond those that every index has come last, in order of name."""
    further = sorted(set(measurements).difference(fmt.MEASUREMENTS))
    return pa.schema([*row_schema(), *((name, pa.float64()) for name in (*fmt.MEASUREMENTS, *further))])


def index_of(rows: Sequence[Mapping[str, Any]], measurements: Sequence[Mapping[str, float]]) -> pa.Table:
    """The index of some clips, from each one's fields of `IndexRow` and its measurements."""
    names = set[str]().union(*measurements)
    if taken := names.intersection(row_schema().names):
        raise ValueError(f"a measurement cannot have the name of a column of the index: {sorted(taken)}")
    table = pa.Table.from_pylist(rows, row_schema())
    for name in names:
        table = table.append_column(name, pa.array([clip.get(name) for clip in measurements], pa.float64()))
    return _with_schema(table, index_schema(names))


def join_index(parts: Sequence[pa.Table]) -> pa.Table:
    """The parts end to end. The columns depend on the clips alone, not on how they were divided."""
    known = set(row_schema().names)
    measured = {
        name
        for part in parts
        for name in part.column_names
        if name not in known and part[name].null_count < len(part)
    }
    schema = index_schema(measured)
    return pa.concat_tables([schema.empty_table(), *(_with_schema(part, schema) for part in parts)])


def _with_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Columns that the table lacks are null."""
    if table.schema.equals(schema):
        return table
    present = set(table.column_names)
    columns = [table[f.name] if f.name in present else pa.nulls(len(table), f.type) for f in schema]
    return pa.table(columns, schema=schema)


def totals_of(index: pa.Table, splits: Iterable[Split]) -> tuple[fmt.Totals, dict[Split, fmt.Totals]]:
    """The totals of all the clips, and of each of these splits."""
    subset = pc.if_else(pc.equal(index["subset"], ""), pa.scalar(None, pa.string()), index["subset"])
    names = pc.binary_join_element_wise(subset, index["scenario"], ":", null_handling="skip")
    groups, _ = _numbered(names)  # one for each name that `group_of` gives
    counted = [index[name].to_numpy() for name in ("frames", "samples", "words", "events")]

    def totals(rows: NDArray[np.bool_]) -> fmt.Totals:
        scenarios = int(np.count_nonzero(np.bincount(groups[rows])))
        return fmt.Totals(int(rows.sum()), scenarios, *(int(column[rows].sum()) for column in counted))

    numbers, wanted = _split_numbers(index), set(splits)
    by_split = {split: totals(numbers == number) for number, split in enumerate(SPLITS) if split in wanted}
    return totals(np.ones(len(index), bool)), by_split


class Coverage(Struct, frozen=True):
    """How much of a release has one value of a column."""

    value: str | None
    clips: dict[str, int]  # by split
    hours: float


def coverage_by(column: str, index: pa.Table, sample_rate: int, limit: int | None = None) -> list[Coverage]:
    """The values with the most audio first, up to `limit` of them."""
    numbers, values = _numbered(index[column])
    clips = np.bincount(numbers * len(SPLITS) + _split_numbers(index), minlength=len(values) * len(SPLITS))
    samples = np.bincount(numbers, index["samples"].to_numpy(), len(values))
    ranked = pa.table({"samples": samples, "value": values.fill_null("")})
    order = pc.sort_indices(ranked, [("samples", "descending"), ("value", "ascending")]).to_numpy()[:limit]
    return [
        Coverage(value, dict(zip(SPLITS, counts, strict=True)), length / sample_rate / 3600)
        for value, counts, length in zip(
            values.take(order).to_pylist(),
            clips.reshape(-1, len(SPLITS))[order].tolist(),
            samples[order].tolist(),
            strict=True,
        )
    ]


def count_values(column: str, index: pa.Table) -> int:
    """How many rows `coverage_by` gives without a limit."""
    return int(pc.count_distinct(index[column], mode="all").as_py())


def value_counts(values: pa.ChunkedArray) -> dict[str, int]:
    """In order of value, without nulls."""
    counts = pc.value_counts(values.drop_null()).to_pylist()
    return dict(sorted((count["values"], count["counts"]) for count in counts))


def flag_counts(index: pa.Table) -> dict[str, int]:
    return value_counts(pc.list_flatten(index["flags"]))


def check_counts(rejections: Iterable[Rejection]) -> dict[str, int]:
    """How many clips each check left out, the largest count first."""
    counts = Counter(rejection.check for rejection in rejections)
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def _numbered(column: pa.ChunkedArray) -> tuple[NDArray[np.intp], pa.Array]:
    """Each row's number among the distinct values, and those values."""
    coded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return coded.indices.to_numpy().astype(np.intp), coded.dictionary


def _split_numbers(index: pa.Table) -> NDArray[np.intp]:
    return np.asarray(pc.index_in(index["split"], pa.array(SPLITS)).to_numpy(), np.intp)
