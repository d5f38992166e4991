"""Reading each section of an input once, into columns in the cache. A column is loaded when it is needed."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from packer.core import deflate
from packer.core.arrays import Rows, to_numpy, to_stream, whole
from packer.core.cache import Cache, Key, Location, PackReader, PackWriter, key_of, write_pack
from packer.core.files import Stamp, file_stamp
from packer.core.package import code_digest, versions
from packer.core.processes import Mapper
from packer.core.progress import progress
from packer.core.records import Event, Notes
from packer.corpus.headers import SPLIT_LIKE, Uses
from packer.corpus.rows import Row, Screen, Section, spoken_text
from packer.corpus.splitnames import SPLIT_WORDS

AXIS, OWN = "axis:", "own:"  # prefixes of the stored columns that the input names

Place = tuple[int, int, int]  # offset in a section's stored value, size and checksum

_LIBRARIES = ("babel", "isal", "msgspec", "praatio", "pyarrow", "python-calamine")  # they shape the rows
_LARGE = {pa.string(): pa.large_string(), pa.list_(pa.float32()): pa.large_list(pa.float32())}
_DEFLATED_FROM_BYTES = 4096  # a smaller record is quicker to compress when its shard is written
_LABELS = ("id", "path_id", "language", "scenario", "subset", "split", "voice")
_FIELDS = {
    **dict.fromkeys(("origin", "fault", "name", *_LABELS), pa.string()),
    "container": pa.dictionary(pa.int32(), pa.string()),
    **dict.fromkeys(("offset", "size", "stamp"), pa.int64()),
    **dict.fromkeys(("start", "end", "duration_s", "laion_duration_s"), pa.float64()),
}
_PLACES = np.dtype(
    [(name, [("offset", "<u4"), ("size", "<u4"), ("checksum", "<u8")]) for name in ("notes", "record")]
)
_TYPES = _FIELDS | {
    "sha256": pa.binary(32),
    "digest": pa.binary(16),  # of the record
    "content": pa.binary(16),  # of the record and the notes
    "speech": pa.uint64(),  # a digest of the transcript, words, events and sentences' times; 0 for none
    "given": pa.uint16(),  # a bit for each of the notes that is given
    "is_cued": pa.bool_(),  # every sentence has a cue or scores; null without sentences
    "is_suspect": pa.bool_(),  # the screen found a fault in its notes; null for false
    "places": pa.binary(_PLACES.itemsize),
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


class StoredRecord(Struct, frozen=True, array_like=True, gc=False):
    """Where the cache has one record and the notes read from it."""

    digest: bytes  # XXH3-128 of the record
    notes: Location
    record: Location

    def read_notes(self, reader: PackReader) -> StoredNotes:
        return _decode_notes(reader.read(self.notes))

    def json(self, reader: PackReader) -> bytes:
        stored = reader.read(self.record)
        return stored if stored[:1] == b"{" else deflate.text_of(stored[1:])

    def deflated(self, reader: PackReader) -> deflate.Deflated:
        stored = reader.read(self.record)
        return deflate.compress(stored) if stored[:1] == b"{" else stored[1:]


_decode_notes = msgspec.msgpack.Decoder(StoredNotes).decode


class _Summary(Struct):
    """What the cache knows of a section. Its notes, records and columns lie end to end in a second value."""

    rows: int
    columns: dict[str, Place]  # a column that is all null is absent
    opened: list[tuple[str, Stamp | None]]  # the files that its cells point to
    uses: set[tuple[str, str]] = set()  # of all its rows' headers


class Scan:
    """The rows of some sections, numbered in order."""

    def __init__(self, sections: Sequence[tuple[_Summary, Location]]) -> None:
        self._sections = list(sections)
        self._firsts = np.cumsum([0, *(summary.rows for summary, _ in sections)])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __add__(self, other: "Scan") -> "Scan":
        return Scan(self._sections + other._sections)

    def span(self, sections: range) -> range:
        """The rows of some sections."""
        return range(self._firsts[sections.start], self._firsts[sections.stop])

    def uses(self, sections: range) -> Uses:
        return frozenset().union(*(self._sections[number][0].uses for number in sections))

    def names(self, prefix: str) -> list[str]:
        stored = dict.fromkeys(name for summary, _ in self._sections for name in summary.columns)
        return [name.removeprefix(prefix) for name in stored if name.startswith(prefix)]

    def column(self, name: str, *spellings: str) -> pa.Array:
        """A column that holds text in any section is text in all."""
        parts = list(self._parts((name, *spellings), self._sections))
        kinds = {part.type for part in parts} - {pa.null()}
        kind = _TYPES.get(name) or next(
            (kind for kind in (pa.string(), pa.float64(), pa.int64()) if kind in kinds), pa.float64()
        )
        if not kinds:
            return pa.nulls(len(self), kind)
        if sum(part.nbytes for part in parts) >= 1 << 31:  # more than 32-bit offsets can count
            kind = _LARGE.get(kind, kind)
        typed = [pa.nulls(len(part), kind) if part.type == pa.null() else part.cast(kind) for part in parts]
        return whole(pa.chunked_array(typed, kind))

    def origins(self, rows: Rows) -> list[str]:
        """Loads only the sections that hold these rows."""
        sections = np.searchsorted(self._firsts, rows, side="right") - 1
        needed = np.unique(sections).tolist()
        loaded = dict(zip(needed, self._parts(["origin"], [self._sections[n] for n in needed]), strict=True))
        inside = rows - self._firsts[sections]
        return [loaded[n][row].as_py() for n, row in zip(sections.tolist(), inside.tolist(), strict=True)]

    def records(self, rows: Rows) -> Iterator[StoredRecord]:
        sections = np.searchsorted(self._firsts, rows, side="right") - 1
        digests, places = (column[rows].tolist() for column in self._record_columns)
        for section, digest, (notes, record) in zip(sections.tolist(), digests, places, strict=True):
            value = self._sections[section][1]
            yield StoredRecord(digest, _inside(value, notes), _inside(value, record))

    @cached_property
    def _record_columns(self) -> tuple[Any, Any]:
        return to_numpy(self.column("digest")), to_numpy(self.column("places")).view(_PLACES)

    @staticmethod
    def _parts(names: Sequence[str], sections: Iterable[tuple[_Summary, Location]]) -> Iterator[pa.Array]:
        with PackReader() as reader:
            for summary, value in sections:
                found = pa.nulls(summary.rows)
                for place in filter(None, map(summary.columns.get, names)):
                    found = _merged(found, _read_column(reader.read(_inside(value, place)), summary.rows))
                yield found


def _merged(one: pa.Array, other: pa.Array) -> pa.Array:
    """Two spellings of one column, such as `Emotion` and `emotion`."""
    if one.type == pa.null():
        return other
    return pc.coalesce(*(part if one.type == other.type else part.cast(pa.string()) for part in (one, other)))


def _inside(value: Location, place: Place) -> Location:
    return Location(value.pack, value.offset + place[0], place[1], place[2])


def scan(
    sections: Iterable[Section],
    cache: Cache,
    mapper: Mapper,
    with_records: bool,
    screen: Screen | None = None,
) -> Scan:
    """Without `with_records`, only the notes and the columns are stored."""
    found: list[tuple[_Summary, Location] | None] = []
    screening = [screen.__module__] if screen else []

    def unread() -> Iterator[tuple[Key, Section]]:
        for section in sections:
            code = code_digest(__name__, type(section).__module__, *screening), versions(*_LIBRARIES)
            key = key_of("scan", code, with_records, type(section).__name__, section.identity())
            found.append(_remembered(key, cache))
            if found[-1] is None:
                yield key, section

    fresh = []
    with progress("Reading the input", None, "records") as advance:
        for result in mapper(partial(_scan_section, cache.folder, with_records, screen), unread()):
            fresh.append(result)
            advance(result[0].rows)
    fresh.reverse()
    return Scan([section or fresh.pop() for section in found])


def _remembered(key: Key, cache: Cache) -> tuple[_Summary, Location] | None:
    stored, value = cache.locate([key, key_of(key)])
    if not (stored and value and stored.pack == value.pack):
        return None
    with PackReader() as reader:
        summary = msgspec.msgpack.decode(reader.read(stored), type=_Summary)
    return (summary, value) if all(file_stamp(path) == then for path, then in summary.opened) else None


def _scan_section(
    folder: Path, with_records: bool, screen: Screen | None, task: tuple[Key, Section]
) -> tuple[_Summary, Location]:
    key, section = task
    summary, opened = _Summary(0, {}, []), list[Path]()
    fixed, axes, own = [], _NamedColumns(), _NamedColumns()
    uses, labels = set(), set()
    with write_pack(folder) as pack:
        for number, row in enumerate(section.rows(opened)):
            fixed.append(_stored_cells(row, pack, with_records, screen))
            axes.add(number, (row.notes.scores or {}) | row.measurements)
            own.add(number, row.cells)
            uses.add(row.uses)
            labels.add(row.subset if row.split is None else "")
            while opened:
                summary.opened.append((path := str(opened.pop()), file_stamp(path)))
        summary.rows = len(fixed)
        for (name, kind), cells in zip(_TYPES.items(), zip(*fixed, strict=True), strict=False):
            if cells.count(None) < len(cells):
                summary.columns[name] = _write_column(pack, pa.array(cells, kind))
        for prefix, named in ((AXIS, axes), (OWN, own)):
            for name, rows, values in named:
                dense = len(rows) == summary.rows and rows == sorted(rows)
                summary.columns[prefix + name] = _write_column(pack, values, None if dense else rows)
                if labels != {""} and _are_splits(values):
                    summary.uses.add((name, SPLIT_LIKE))
        if _are_splits(pa.array(list(filter(None, labels)), pa.string())):
            summary.uses.add(("subset", SPLIT_LIKE))
        summary.uses.update(*uses)
        value = pack.finish(key_of(key))
        pack.add(key, msgspec.msgpack.encode(summary))
    return summary, value


def _are_splits(values: pa.Array) -> bool:
    if values.type != pa.string() or not len(values) or values[0].as_py().lower() not in SPLIT_WORDS:
        return False
    splits = {SPLIT_WORDS.get(word.lower()) for word in values.unique().to_pylist()}
    return "train" in splits and None not in splits


_fields_of = attrgetter(*_FIELDS)
_pack_places = struct.Struct("<IIQIIQ").pack  # as _PLACES


def _stored_cells(row: Row, pack: PackWriter, with_record: bool, screen: Screen | None) -> tuple[object, ...]:
    """Stores the row's notes and record, and returns its cells in the order of `_TYPES`."""
    notes, record = row.notes, row.record
    if row.id is not None:
        row.path_id = None
    stored = msgspec.msgpack.encode(StoredNotes(notes, row.proposed_events, row.duration_s))
    digest = xxh3_128_digest(record)
    if row.fault or not with_record:
        record = b"{}"
    elif len(record) >= _DEFLATED_FROM_BYTES:
        record = b"z" + deflate.compress(record)
    times = notes.sentences and [(sentence.start, sentence.end) for sentence in notes.sentences]
    speech = notes.transcript, notes.words, times, notes.events, row.proposed_events
    return (
        *_fields_of(row),
        bytes.fromhex(row.sha256) if row.sha256 else None,
        digest,
        xxh3_128_digest(digest + stored),
        xxh3_64_intdigest(msgspec.msgpack.encode(speech)) if speech.count(None) < len(speech) else 0,
        sum([1 << bit for bit, value in enumerate(msgspec.structs.astuple(notes)) if value is not None])
        | (0 if row.proposed_events is None else given_bit("events")),
        all(sentence.cue or sentence.scores for sentence in notes.sentences) if notes.sentences else None,
        True if screen and screen(notes) else None,
        _pack_places(*pack.append(stored), *pack.append(record)),
        notes.caption,
        spoken_text(notes),
        notes.embedding,
    )


class _NamedColumns:
    """Columns whose names differ from row to row. Rows with the same names are transposed together."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, ...], list[tuple[Any, ...]]] = defaultdict(list)

    def add(self, row: int, cells: dict[str, Any]) -> None:
        if cells:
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


def _read_column(stored: bytes, count: int) -> pa.Array:
    values, *rows = pa.ipc.open_stream(stored).read_next_batch().columns
    if not rows:
        return values
    positions = np.full(count, -1)
    positions[to_numpy(rows[0])] = np.arange(len(values))
    return values.take(pa.array(positions, mask=positions < 0))
