"""Reading each section of an input once, into columns in the cache. A column is loaded when it is needed."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from packer.core import deflate
from packer.core.arrays import Rows, to_numpy, whole
from packer.core.cache import Cache, Key, Location, PackReader, key_of
from packer.core.files import file_stamp
from packer.core.package import code_digest, versions
from packer.core.processes import Mapper
from packer.core.progress import progress
from packer.corpus.headers import Uses
from packer.corpus.rows import Screen, Section
from packer.corpus.storing import PLACES, TYPES, Place, StoredNotes, Summary, read_column, store_section

_LIBRARIES = ("babel", "isal", "msgspec", "praatio", "pyarrow", "python-calamine")  # they shape the rows
_LARGE = {pa.string(): pa.large_string(), pa.list_(pa.float32()): pa.large_list(pa.float32())}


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


class Scan:
    """The rows of some sections, numbered in order."""

    def __init__(self, sections: Sequence[tuple[Summary, Location]]) -> None:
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
        kind = TYPES.get(name) or next(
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
        return to_numpy(self.column("digest")), to_numpy(self.column("places")).view(PLACES)

    @staticmethod
    def _parts(names: Sequence[str], sections: Iterable[tuple[Summary, Location]]) -> Iterator[pa.Array]:
        with PackReader() as reader:
            for summary, value in sections:
                found = pa.nulls(summary.rows)
                for place in filter(None, map(summary.columns.get, names)):
                    found = _merged(found, read_column(reader.read(_inside(value, place)), summary.rows))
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
    found: list[tuple[Summary, Location] | None] = []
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
        for result in mapper(partial(store_section, cache.folder, with_records, screen), unread()):
            fresh.append(result)
            advance(result[0].rows)
    fresh.reverse()
    return Scan([section or fresh.pop() for section in found])


def _remembered(key: Key, cache: Cache) -> tuple[Summary, Location] | None:
    stored, value = cache.locate([key, key_of(key)])
    if not (stored and value and stored.pack == value.pack):
        return None
    with PackReader() as reader:
        summary = msgspec.msgpack.decode(reader.read(stored), type=Summary)
    return (summary, value) if all(file_stamp(path) == then for path, then in summary.opened) else None
