"""The cache: finished work, in immutable pack files.

A pack holds values end to end, a table of their keys, a label, and a trailer that seals the last two. Packs
need only files and rename, so the cache works on Lustre and NFS.
"""

import os
import struct
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from packer.core.errors import DataError
from packer.core.files import atomic_write
from packer.core.processes import batched

Key = bytes  # 16 of them
SUFFIX = ".pack"
ENTRY = np.dtype([("key", "S16"), ("offset", "<u8"), ("size", "<u4"), ("checksum", "<u8")])

_TRAILER = struct.Struct("<QQQ8s")  # bytes of table, bytes of label, their checksum, _MAGIC
_MAGIC = b"packer\x00\x01"
_OPEN_PACKS = 128  # well under the usual limit of 1,024 descriptors


def key_of(*deciders: object) -> Key:
    """The key of a value, from all that decides it."""
    return xxh3_128_digest(msgspec.msgpack.encode(deciders))


class Location(Struct, frozen=True, array_like=True, gc=False):
    """Where a value is: enough for any process to read it without the index."""

    pack: str
    offset: int
    size: int
    checksum: int


class DamagedPack(DataError):
    """A pack is gone or does not match its checksums. Its path is the only argument."""

    def __str__(self) -> str:
        return f"The cache file {self.args[0]} is damaged. Delete it and build again."


class PackWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._entries: dict[Key, tuple[Key, int, int, int]] = {}
        self._end = 0

    def add(self, key: Key, value: bytes) -> None:
        if key not in self._entries:
            self._entries[key] = (key, self._end, len(value), xxh3_64_intdigest(value))
            self._end += self._file.write(value)

    def seal(self, label: bytes) -> None:
        table = np.array(list(self._entries.values()), ENTRY).tobytes()
        trailer = _TRAILER.pack(len(table), len(label), xxh3_64_intdigest(table + label), _MAGIC)
        self._file.write(table + label + trailer)


@contextmanager
def write_pack(folder: Path, label: bytes = b"") -> Iterator[PackWriter]:
    """A new pack, committed by rename when the block ends. The label says what made its values."""
    with atomic_write(folder / f"{uuid.uuid4().hex}{SUFFIX}") as file:
        writer = PackWriter(file)
        yield writer
        writer.seal(label)


def read_table(pack: str) -> tuple[NDArray[np.void], bytes]:
    """A pack's entries and label."""
    try:
        with Path(pack).open("rb") as file:
            end = max(file.seek(0, os.SEEK_END) - _TRAILER.size, 0)
            file.seek(end)
            table_size, label_size, checksum, magic = _TRAILER.unpack(file.read())
            if magic == _MAGIC and table_size + label_size <= end:
                file.seek(end - table_size - label_size)
                sealed = file.read(table_size + label_size)
                if xxh3_64_intdigest(sealed) == checksum:
                    return np.frombuffer(sealed[:table_size], ENTRY), sealed[table_size:]
    except (FileNotFoundError, struct.error):
        pass
    raise DamagedPack(pack)


class PackReader:
    """Reads and checks values, keeping recent packs open."""

    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}

    def read(self, location: Location) -> bytes:
        descriptor = self._descriptors.get(location.pack)
        if descriptor is None:
            if len(self._descriptors) >= _OPEN_PACKS:
                os.close(self._descriptors.popitem()[1])
            try:
                descriptor = self._descriptors[location.pack] = os.open(location.pack, os.O_RDONLY)
            except FileNotFoundError:
                raise DamagedPack(location.pack) from None
        value = os.pread(descriptor, location.size, location.offset)
        if xxh3_64_intdigest(value) != location.checksum:
            raise DamagedPack(location.pack)
        return value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])


_DAY_S = 86_400
_LOOKUP_BATCH = 8192


class Usage(Struct, frozen=True):
    packs: int = 0
    size: int = 0  # bytes


class Cache:
    """A snapshot of the packs' tables, about 40 bytes an entry. `refresh` picks up packs written since."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._packs: list[str] = []
        self._labels: list[bytes] = []
        self._used: set[int] = set()
        self._keys = np.empty(0, "S16")  # sorted; the next two are in the same order
        self._places = np.empty(0, [(name, ENTRY[name]) for name in ("offset", "size", "checksum")])
        self._pack_numbers = np.empty(0, np.int32)
        self.refresh()

    @property
    def labels(self) -> set[bytes]:
        return set(self._labels) - {b""}

    def refresh(self) -> None:
        known = set(self._packs)
        tables = []
        for path, _, _ in sorted(self._files(f"*{SUFFIX}"), key=lambda file: file[2]):
            if str(path) not in known:
                try:
                    table, label = read_table(str(path))
                except DamagedPack:
                    path.unlink(missing_ok=True)
                    continue
                tables.append(table)
                self._packs.append(str(path))
                self._labels.append(label)
        if not tables:
            return
        numbers = np.arange(len(known), len(self._packs), dtype=np.int32).repeat([len(t) for t in tables])
        entries = np.concatenate(tables)
        del tables
        keys = np.concatenate([self._keys, entries["key"]])
        order = np.argsort(keys, kind="stable")  # of equal keys, the newest comes last
        self._keys = keys[order]
        places = entries[["offset", "size", "checksum"]].astype(self._places.dtype)
        self._places = np.concatenate([self._places, places])[order]
        self._pack_numbers = np.concatenate([self._pack_numbers, numbers])[order]

    def holds(self, keys: Sequence[Key]) -> NDArray[np.bool_]:
        return self._find(keys) >= 0

    def locate(self, keys: Sequence[Key]) -> list[Location | None]:
        found = self._find(keys)
        rows = found[found >= 0]
        places = zip(self._pack_numbers[rows].tolist(), self._places[rows].tolist(), strict=True)
        locations = (Location(self._packs[pack], *place) for pack, place in places)
        return [next(locations) if row >= 0 else None for row in found.tolist()]

    def require(self, keys: Sequence[Key]) -> list[Location]:
        """Where values are that the cache is known to hold."""
        locations = [location for location in self.locate(keys) if location]
        if len(locations) < len(keys):
            raise DamagedPack(str(self.folder / f"lost{SUFFIX}"))
        return locations

    def read(self, keys: Iterable[Key]) -> Iterator[bytes | None]:
        with PackReader() as reader:
            for batch in batched(keys, _LOOKUP_BATCH):
                yield from (reader.read(at) if at else None for at in self.locate(batch))

    def mark_used(self) -> None:
        """Date the packs that were looked up, so that `prune` spares them."""
        for number in self._used:
            with suppress(OSError):  # another user's file, or just pruned
                os.utime(self._packs[number])

    def repair(self, pack: str) -> None:
        """Replace a damaged pack by one with its sound values. Open the cache anew afterwards."""
        with suppress(DamagedPack):
            table, label = read_table(pack)
            with PackReader() as reader, write_pack(self.folder, label) as writer:
                for key, *place in table.tolist():
                    with suppress(DamagedPack):
                        writer.add(key.ljust(16, b"\0"), reader.read(Location(pack, *place)))
        Path(pack).unlink(missing_ok=True)

    def usage(self) -> dict[bytes, Usage]:
        """By label."""
        labels = dict(zip(self._packs, self._labels, strict=True))
        totals: dict[bytes, Usage] = {}
        for path, size, _ in self._files(f"*{SUFFIX}"):
            before = totals.get(label := labels.get(str(path), b""), Usage())
            totals[label] = Usage(before.packs + 1, before.size + size)
        return totals

    def prune(self, unused_days: float) -> Usage:
        """Delete packs that no build has used for so long, and what killed builds left half written."""
        cutoff = time.time() - unused_days * _DAY_S
        stale = [file for file in self._files(f"*{SUFFIX}") if file[2] <= cutoff]
        stale += [file for file in self._files(".*.partial") if file[2] <= max(cutoff, time.time() - _DAY_S)]
        for path, _, _ in stale:
            path.unlink(missing_ok=True)
        return Usage(len(stale), sum(size for _, size, _ in stale))

    def _files(self, pattern: str) -> Iterator[tuple[Path, int, float]]:
        """Path, size and time of last use. Only files named as ours: the folder may be shared."""
        for path in self.folder.glob(pattern.replace("*", "[0-9a-f]" * 32)):
            with suppress(FileNotFoundError):
                status = path.stat()
                yield path, status.st_size, status.st_mtime

    def _find(self, keys: Sequence[Key]) -> NDArray[np.intp]:
        """The row of each key, or -1."""
        if not len(self._keys):
            return np.full(len(keys), -1, np.intp)
        wanted = np.frombuffer(b"".join(keys), "S16")
        rows = np.searchsorted(self._keys, wanted, side="right") - 1
        rows = np.where(self._keys[rows] == wanted, rows, -1)
        self._used.update(np.unique(self._pack_numbers[rows[rows >= 0]]).tolist())
        return rows
