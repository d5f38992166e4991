"""index.parquet against what the shards really hold."""

from pathlib import Path
from typing import BinaryIO, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from packer.audit.clips import Clips
from packer.audit.files import conform, open_inside
from packer.audit.findings import Fault, Findings, shown
from packer.audit.members import measurements_digest
from packer.core.records import SPLITS
from packer.release import format as fmt
from packer.release.index import index_schema, row_schema

# Parquet can pack a billion equal values into a few bytes, so sizes are checked before anything is unpacked.
_SPARE_ROWS = 500_000  # beyond the clips found, since shards may be lost
_BYTES_A_ROW = 1024  # beyond twice what the clips found take
_SPARE_VALUES = 40  # in a row, beyond one for each column, since `flags` is a list
_ROWS_A_BATCH = 4096


def check_index(root: Path, version: int, clips: Clips, findings: Findings) -> list[str | None]:
    """Returns each clip's `split_source`, which only the index holds; None where it has no row."""
    with findings.catching(), open_inside(root, fmt.INDEX) as file:
        try:
            index = _read(file, version, clips)
        except (pa.ArrowException, OSError, ValueError) as error:
            raise Fault("schema", f"{fmt.INDEX} cannot be read as Parquet: {error}") from error
        _check_schema(index, version, clips)
        rows = pc.index_in(clips.table["key"], index["key"])
        _check_rows(index, rows, clips, findings)
        for name in _repeated_columns(version):
            _check_column(name, index[name].take(rows), pc.is_valid(rows), clips, findings)
        if version > 1:
            _check_measurements(index.drop_columns(row_schema().names), rows, clips, findings)
        sources: list[str | None] = index["split_source"].take(rows).to_pylist()
        return sources
    return [None] * len(clips)


def _repeated_columns(version: int) -> list[str]:
    """The columns that repeat what the shards hold."""
    return [name for name in row_schema(version).names if name != "split_source"]


def _read(file: BinaryIO, version: int, clips: Clips) -> pa.Table:
    parquet = pq.ParquetFile(file)
    further = set(parquet.schema_arrow.names).difference(row_schema().names)
    if not parquet.schema_arrow.equals(index_schema(further) if version > 1 else row_schema(version)):
        raise Fault("schema", f"{fmt.INDEX} does not have the columns and types of format {version}.")
    # A column that no sidecar accounts for is not unpacked: there could be any number of them.
    schema = index_schema(further & clips.measured) if version > 1 else row_schema(version)
    if (
        (unknown := further.difference(schema.names))
        and not clips.table["measurements"].null_count
        and clips.whole
    ):
        raise Fault("index-values", f"No sidecar has the index's measurement {shown(min(unknown))}.")
    groups = [parquet.metadata.row_group(number) for number in range(parquet.num_row_groups)]
    chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
    rows = min(sum(group.num_rows for group in groups), len(clips) + _SPARE_ROWS)
    most_bytes = 2 * clips.table.nbytes + (_BYTES_A_ROW + 16 * len(schema)) * (rows + 1024)
    too_large = Fault("index-rows", f"{fmt.INDEX} unpacks to far more than the index of these shards would.")
    if (
        sum(group.num_rows for group in groups) > rows
        or sum(chunk.num_values for chunk in chunks) > (len(parquet.schema) + _SPARE_VALUES) * rows
        or sum(chunk.total_uncompressed_size for chunk in chunks) > most_bytes
    ):
        raise too_large

    paths = [column.path for column in parquet.schema if column.physical_type == "BYTE_ARRAY"]
    coded = pq.ParquetFile(file, read_dictionary=paths)
    columns = []
    for field in schema:
        (column,) = coded.read([field.name], use_threads=False).columns
        column.validate(full=True)
        for chunk in (pc.list_flatten(column) if pa.types.is_list(field.type) else column).chunks:
            if pa.types.is_dictionary(chunk.type):
                most_bytes -= pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
        if most_bytes < 0:
            raise too_large
        columns.append(column.cast(field.type))
    return pa.table(columns, schema)


def _check_schema(index: pa.Table, version: int, clips: Clips) -> None:
    """Rows are validated one by one only if they differ from the shards, whose records already were."""
    names = _repeated_columns(version)
    sources = pc.is_in(index["split_source"], pa.array(get_args(fmt.SplitSource)))
    same = index.select(names).equals(clips.table.select(names)) and not index["words"].null_count
    if not (same and pc.all(sources).as_py()):
        for batch in index.select(row_schema(version).names).to_batches(_ROWS_A_BATCH):
            for row in batch.to_pylist():
                conform(row, "index-row", version, fmt.IndexRow, f"A row of {fmt.INDEX}")


def _check_measurements(stated: pa.Table, rows: pa.ChunkedArray, clips: Clips, findings: Findings) -> None:
    """Only a digest was kept of each sidecar's measurements. A sidecar that differs is read again."""
    names = [name for name in stated.column_names if stated[name].null_count < len(stated)]
    aligned = pa.table(
        [clips.table["measurements"], rows, *stated.select(names).take(rows).columns], ["", "", *names]
    )
    number = 0
    for batch in aligned.to_batches(_ROWS_A_BATCH):
        for digest, row, *values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            indexed = {name: value for name, value in zip(names, values, strict=True) if value is not None}
            if digest and row is not None and digest != measurements_digest(indexed.items()):
                found = clips.sidecar(number, fmt.SidecarSummary).all_measurements()
                for name in sorted(found | indexed):
                    if (value := found.get(name)) != (other := indexed.get(name)):
                        message = f"Its {shown(name)} is {value} in the sidecar, but {other} in the index."
                        findings.add("index-values", message, clips.value("id", number))
            number += 1


def _check_rows(index: pa.Table, rows: pa.ChunkedArray, clips: Clips, findings: Findings) -> None:
    for clip in clips.table["id"].filter(pc.is_null(rows)).to_pylist():
        findings.add("index-rows", "It is in a shard, but not in the index.", clip)
    if clips.whole:
        for clip in index["id"].filter(pc.invert(pc.is_in(index["key"], clips.table["key"]))).to_pylist():
            findings.add("index-rows", "It is in the index, but in no shard.", clip)
    # Readers find a clip by bisection.
    splits, keys = pc.index_in(index["split"], pa.array(SPLITS)).to_numpy(), index["key"]
    rising = pc.less(keys[:-1], keys[1:]).to_numpy()
    if len(wrong := np.flatnonzero((np.diff(splits) < 0) | ((np.diff(splits) == 0) & ~rising))):
        row = int(wrong[0]) + 1
        message = f"Row {row:,} of the index is repeated, or not in order of split and key."
        findings.add("index-rows", message, index["id"][row].as_py(), row=row)


def _check_column(
    name: str, stated: pa.ChunkedArray, indexed: pa.ChunkedArray, clips: Clips, findings: Findings
) -> None:
    found = clips.table[name]
    if found.equals(stated):
        return
    may_be_null = name in fmt.ClipFacts.__struct_fields__  # elsewhere, null is a sidecar that was not read
    for (clip, value), other, has_row in zip(
        clips.rows("id", name), stated.to_pylist(), indexed.to_pylist(), strict=True
    ):
        if has_row and value != other and (may_be_null or value is not None):
            numbers = {"found": value, "expected": other} if type(value) in (int, float) else {}
            message = f"Its {name} is {shown(value)} in the shards, but {shown(other)} in the index."
            findings.add("index-values", message, clip, **numbers)
