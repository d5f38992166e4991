"""Walking a shard once, front to back, while hashing it.

`tarfile.open` will not do: it takes a damaged header for the end of the archive, and reads extended headers
of any declared size into memory. A shard holds nothing but plain files.
"""

import hashlib
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from packer.audit.findings import Fault, Findings, shown
from packer.audit.opening import open_inside, size_of
from packer.release import format as fmt

_BLOCK = tarfile.BLOCKSIZE
_END_BYTES = range(2 * _BLOCK, 2 * _BLOCK + tarfile.RECORDSIZE)  # the end mark, and padding to a record
_HASHED_PAST_A_FAULT_BYTES = 2 << 30  # a sparse file can claim terabytes


class Member(NamedTuple):
    key: str
    kind: str  # what follows the key and its dot
    offset: int
    content: bytes


class ShardReader:
    """Iterate once. Faults of the file become findings; `whole` then tells whether every member was read."""

    def __init__(self, root: Path, shard: fmt.Shard, member_limit: int, findings: Findings) -> None:
        self.whole = False
        self._root, self._shard, self._member_limit, self._findings = root, shard, member_limit, findings
        self._sha256 = hashlib.sha256()

    def __iter__(self) -> Iterator[Member]:
        shard = self._shard
        try:
            with open_inside(self._root, shard.path) as file:
                size = size_of(file)
                check_size(shard.path, size, shard.size, self._findings)
                try:
                    yield from self._members(file, size)
                    self.whole = True
                except Fault as fault:
                    fault.report(self._findings)
                if size == shard.size and size - file.tell() <= _HASHED_PAST_A_FAULT_BYTES:
                    found = hashlib.file_digest(file, lambda: self._sha256).hexdigest()
                    check_hash(shard.path, found, shard.sha256, self._findings)
        except Fault as fault:
            fault.report(self._findings)
        except OSError as error:
            self._findings.add("file-missing", f"{shard.path} cannot be read: {error.strerror}.")

    def _members(self, file: BinaryIO, size: int) -> Iterator[Member]:
        def read(count: int) -> bytes:
            self._sha256.update(chunk := file.read(count))
            return chunk

        def fault(what: str) -> Fault:
            return Fault("shard-tar", f"{self._shard.path}, at byte {offset:,}: {what}.", offset=offset)

        offset = 0
        while any(block := read(_BLOCK)):
            try:
                header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
            except tarfile.HeaderError as error:
                raise fault(f"no TAR header ({error})") from error
            if header.type != tarfile.REGTYPE:
                raise fault(f"the member {shown(header.name)} is not a plain file")
            most = min(size - offset - _BLOCK, self._member_limit)
            if not 0 <= header.size <= most:
                raise fault(f"{shown(header.name)} declares {header.size:,} bytes; {most:,} is the most")
            key, _, kind = header.name.partition(".")
            yield Member(key, kind, offset + _BLOCK, read(header.size))
            offset += _BLOCK + header.size + len(read(-header.size % _BLOCK))
        if size - offset not in _END_BYTES or any(read(size - offset - _BLOCK)):
            raise fault("the end mark is missing, or there is more after it")


def check_size(name: str, found: int, expected: int, findings: Findings) -> None:
    if found != expected:
        message = f"{name} has {found:,} bytes; the manifest says {expected:,}."
        findings.add("file-size", message, found=found, expected=expected)


def check_hash(name: str, found: str, expected: str, findings: Findings) -> None:
    if found != expected:
        findings.add("file-hash", f"{name} has the SHA-256 {found}; the manifest says {expected}.")
