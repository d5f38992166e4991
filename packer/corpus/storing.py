"""Storing the rows of one section in the cache: their notes and records, and a column for each field."""

import gc
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import add
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import astuple
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from packer.core import deflate
from packer.core.arrays import to_numpy, to_stream
from packer.core.cache import Key, Location, PackWriter, key_of, write_pack
from packer.core.files import Stamp, file_stamp
from packer.core.processes import batched
from packer.core.records import Event, Notes
from packer.corpus.headers import SPLIT_LIKE, Uses
from packer.corpus.rows import Row, Screen, Section, spoken_text
from packer.corpus.splitnames import SPLIT_WORDS

AXIS, OWN = "axis:", "own:"  # prefixes of the stored columns that the input names

Place = tuple[int, int, int]  # offset in a section's stored value, size and checksum

_BATCH_ROWS, _BATCH_BYTES = 1024, 1 << 20  # stored together
_NO_SPEECH = (None,) * 5
_DEFLATED_FROM_BYTES = 4096  # a smaller record is quicker to compress when its shard is written
_LABELS = ("id", "path_id", "language", "scenario", "subset", "split", "voice")
_FIELDS = {
    **dict.fromkeys(("origin", "fault", "name", *_LABELS), pa.string()),
    "container": pa.dictionary(pa.int32(), pa.string()),
    **dict.fromkeys(("offset", "size", "stamp"), pa.int64()),
    **dict.fromkeys(("start", "end", "duration_s", "laion_duration_s"), pa.float64()),
}
PLACES = np.dtype(
    [(name, [("offset", "<u4"), ("size", "<u4"), ("checksum", "<u8")]) for name in ("notes", "record")]
)
TYPES = _FIELDS | {
    "sha256": pa.binary(32),
    "digest": pa.binary(16),  # of the record
    "content": pa.binary(16),  # of the record and the notes
    "speech": pa.uint64(),  # a digest of the transcript, words, events and sentences' times; 0 for none
    "given": pa.uint16(),  # a bit for each of the notes that is given
    "is_cued": pa.bool_(),  # every sentence has a cue or scores; null without sentences
    "is_suspect": pa.bool_(),  # the screen found a fault in its notes; null for false
    "places": pa.binary(PLACES.itemsize),
    "caption": pa.string(),
    "transcript": pa.string(),
    "embedding": pa.list_(pa.float32()),
}


def given_bit(name: str) -> int:
    return 1 << Notes.__struct_fields__.index(name)


class StoredNotes(Struct, array_like=True):
    notes: Notes
    proposed_events: tuple[Event, ...] | None
    duration_s: float | None


_encode = msgspec.msgpack.Encoder().encode


class Summary(Struct):
    """What the cache knows of a section. Its notes, records and columns lie end to end in a second value."""

    rows: int
    columns: dict[str, Place]  # a column that is all null is absent
    opened: list[tuple[str, Stamp | None]]  # the files that its cells point to
    uses: set[tuple[str, str]] = set()  # of all its rows' headers


def store_section(
    folder: Path, with_records: bool, screen: Screen | None, task: tuple[Key, Section]
) -> tuple[Summary, Location]:
    key, section = task
    summary, opened = Summary(0, {}, []), list[Path]()
    fixed: dict[str, list[Any]] = defaultdict(list)
    axes, own, uses = _NamedColumns(), _NamedColumns(), set[Uses]()
    with _without_collector(), write_pack(folder) as pack:
        for rows in batched(
            _stamping(section.rows(opened), opened, summary), _BATCH_ROWS, _size, _BATCH_BYTES
        ):
            for name, cells in _stored_cells(rows, pack, with_records, screen).items():
                fixed[name] += cells
            for number, row in enumerate(rows, summary.rows):
                if row.notes.scores or row.measurements:
                    axes.add(number, (row.notes.scores or {}) | row.measurements)
                if row.cells:
                    own.add(number, row.cells)
            uses.update([row.uses for row in rows])
            summary.rows += len(rows)
        for name, cells in fixed.items():
            if cells[0] is not None or cells.count(None) < len(cells):
                summary.columns[name] = _write_column(pack, pa.array(cells, TYPES[name]))
        lacks_splits = None in fixed["split"]
        for prefix, named in ((AXIS, axes), (OWN, own)):
            for name, filled, values in named:
                dense = len(filled) == summary.rows and filled == sorted(filled)
                summary.columns[prefix + name] = _write_column(pack, values, None if dense else filled)
                if lacks_splits and _are_splits(values):
                    summary.uses.add((name, SPLIT_LIKE))
        if lacks_splits and _are_splits(pa.array(set(fixed["subset"]) - {None}, pa.string())):
            summary.uses.add(("subset", SPLIT_LIKE))
        summary.uses.update(*uses)
        value = pack.finish(key_of(key))
        pack.add(key, msgspec.msgpack.encode(summary))
    return summary, value


@contextmanager
def _without_collector() -> Iterator[None]:
    """Rows make no cycles, and looking for them among so many new objects would take a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _stamping(rows: Iterable[Row], opened: list[Path], summary: Summary) -> Iterator[Row]:
    """Stamps each file as soon as a row has been read from it."""
    for row in rows:
        while opened:
            summary.opened.append((path := str(opened.pop()), file_stamp(path)))
        yield row


def _size(row: Row) -> int:
    return len(row.record)


def _are_splits(values: pa.Array) -> bool:
    if values.type != pa.string() or not len(values) or values[0].as_py().lower() not in SPLIT_WORDS:
        return False
    splits = {SPLIT_WORDS.get(word.lower()) for word in values.unique().to_pylist()}
    return "train" in splits and None not in splits


def _stored_cells(
    rows: list[Row], pack: PackWriter, with_records: bool, screen: Screen | None
) -> dict[str, Sequence[Any]]:
    """Stores the rows' notes and records, and returns their cells, by the names in `TYPES`."""
    fields = dict(zip(Row.__struct_fields__, zip(*map(astuple, rows), strict=True), strict=True))
    notes, proposed = fields["notes"], fields["proposed_events"]
    said = dict(zip(Notes.__struct_fields__, zip(*map(astuple, notes), strict=True), strict=True))
    stored = list(map(_encode, map(StoredNotes, notes, proposed, fields["duration_s"])))
    digests = list(map(xxh3_128_digest, fields["record"]))
    records = [
        b"{}" if fault or not with_records else text if len(text) < _DEFLATED_FROM_BYTES else _deflated(text)
        for text, fault in zip(fields["record"], fields["fault"], strict=True)
    ]
    places = np.empty(len(rows), PLACES)
    for name, parts in ("notes", stored), ("record", records):
        sizes = np.fromiter(map(len, parts), np.int64, len(rows))
        start, _, _ = pack.append(b"".join(parts))
        places[name]["offset"], places[name]["size"] = start + sizes.cumsum() - sizes, sizes
        places[name]["checksum"] = np.fromiter(map(xxh3_64_intdigest, parts), np.uint64, len(rows))
    given = np.zeros(len(rows), np.int64)
    for name, column in (*said.items(), ("events", proposed)):
        if column[0] is not None or column.count(None) < len(column):
            given[[cell is not None for cell in column]] |= given_bit(name)
    times = [each and [(s.start, s.end) for s in each] for each in said["sentences"]]
    speech = zip(said["transcript"], said["words"], times, said["events"], proposed, strict=True)
    return {name: fields[name] for name in _FIELDS} | {
        "path_id": [row.path_id if row.id is None else None for row in rows],
        "sha256": [bytes.fromhex(digits) if digits else None for digits in fields["sha256"]],
        "digest": digests,
        "content": list(map(xxh3_128_digest, map(add, digests, stored))),
        "speech": [0 if each == _NO_SPEECH else xxh3_64_intdigest(_encode(each)) for each in speech],
        "given": given.tolist(),
        "is_cued": [all(s.cue or s.scores for s in each) if each else None for each in said["sentences"]],
        "is_suspect": [True if screen and screen(each) else None for each in notes],
        "places": places.view(f"V{PLACES.itemsize}").tolist(),
        "caption": said["caption"],
        "transcript": list(map(spoken_text, notes)),
        "embedding": said["embedding"],
    }


def _deflated(record: bytes) -> bytes:
    return b"z" + deflate.compress(record)


class _NamedColumns:
    """Columns whose names differ from row to row. Rows with the same names are transposed together."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, ...], list[tuple[Any, ...]]] = defaultdict(list)

    def add(self, row: int, cells: dict[str, Any]) -> None:
        self._groups[tuple(cells)].append((row, *cells.values()))

    def __iter__(self) -> Iterator[tuple[str, list[int], pa.Array]]:
        """Each column's name, the rows that fill it, and their values."""
        columns: dict[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
        for names, group in self._groups.items():
            rows, *turned = zip(*group, strict=True)
            for name, cells in zip(names, turned, strict=True):
                columns[name][0].extend(rows)
                columns[name][1].extend(cells)
        for name, (filled, values) in columns.items():
            kinds = set(map(type, values))
            if str in kinds:
                yield (
                    name,
                    filled,
                    pa.array([v if type(v) is str else str(v).removesuffix(".0") for v in values]),
                )
            else:
                yield name, filled, pa.array(values, pa.float64() if float in kinds else pa.int64())


def _write_column(pack: PackWriter, values: pa.Array, rows: list[int] | None = None) -> Place:
    """With `rows`, the values fill only those rows."""
    batch = pa.record_batch({"values": values} | ({"rows": pa.array(rows, pa.int32())} if rows else {}))
    return pack.append(to_stream(batch))


def read_column(stored: bytes, count: int) -> pa.Array:
    values, *rows = pa.ipc.open_stream(stored).read_next_batch().columns
    if not rows:
        return values
    positions = np.full(count, -1)
    positions[to_numpy(rows[0])] = np.arange(len(values))
    return values.take(pa.array(positions, mask=positions < 0))
