"""Any other input, gathered clip by clip."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from packer.core.errors import ClipError
from packer.curate.entries import Entry, read_entries
from packer.curate.table.model import BATCH, OWN_COLUMNS, Embeddings, ScoreTable, in_order
from packer.sources import Input, values
from packer.sources.tables import column_name


def from_entries(source: Input, wanted: Sequence[str]) -> ScoreTable:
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
            own = {name: _label(entry.cell(name), name) for name in OWN_COLUMNS}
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
            pa.array(vectors[n : n + BATCH], pa.list_(pa.float32())) for n in range(0, len(vectors), BATCH)
        )

    return ScoreTable(
        source.path,
        len(vectors),
        in_order(axes),
        {name: partial(column, name) for name in [*in_order(axes), *sorted(others - axes)]},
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
