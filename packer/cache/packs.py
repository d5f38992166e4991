"""One pack file: values end to end, a table of their keys, a label, and a trailer that seals the last two."""

import os
import struct
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Self

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_digest

from packer.errors import DataError
from packer.files import atomic_write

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
