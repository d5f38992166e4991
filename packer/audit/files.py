"""Reading the files of a release that may be damaged in any way: JSON documents, and TARs."""

import hashlib
import os
import stat
import tarfile
from collections.abc import Iterator
from functools import cache
from io import BufferedReader, FileIO
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple, TypeVar

import jsonschema_rs
import msgspec

from packer.audit.findings import Fault, Findings, shown
from packer.core.limits import MAX_RECORD_BYTES
from packer.release import format as fmt

Parsed = TypeVar("Parsed")

JSON_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_BUFFER_BYTES = 1 << 20

_BLOCK = tarfile.BLOCKSIZE
_END_BYTES = range(2 * _BLOCK, 2 * _BLOCK + tarfile.RECORDSIZE)  # the end mark, and padding to a record
_HASHED_PAST_A_FAULT_BYTES = 2 << 30  # a sparse file can claim terabytes


def open_inside(root: Path, name: str) -> BufferedReader:
    """Opens only a plain file in plain folders: a link could lead anywhere, and a pipe might never end."""
    path = root
    try:
        for part in PurePosixPath(name).parts:
            path /= part
            if part in ("..", "/") or path.is_symlink():
                raise Fault(
                    "file-unsafe",
                    f"{name} is reached through a link, which is not followed. Use real files, as `cp -rL` "
                    "or `hf download --local-dir` gives.",
                )
        if not stat.S_ISREG(path.lstat().st_mode):
            raise Fault("file-unsafe", f"{name} is not a plain file.")
        return BufferedReader(
            FileIO(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)), _BUFFER_BYTES
        )
    except FileNotFoundError as error:
        raise Fault("file-missing", f"{name} is missing.") from error
    except OSError as error:
        raise Fault("file-missing", f"{name} cannot be opened: {error.strerror}.") from error


def size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def read_inside(root: Path, name: str, limit: int = MAX_RECORD_BYTES) -> bytes:
    with open_inside(root, name) as file:
        if (size := size_of(file)) > limit:
            raise Fault("file-size", f"{name} has {size:,} bytes; the limit is {limit:,}.", found=size)
        return file.read(size)


def parse(text: bytes, schema: str, version: int, kind: type[Parsed], where: str) -> Parsed:
    """JSON that the published schema of this format version accepts."""
    try:
        value = msgspec.json.decode(text)
    except JSON_FAULTS as error:
        raise Fault("schema", f"{where} is not valid JSON: {error}.") from error
    return conform(value, schema, version, kind, where)


def conform(value: Any, schema: str, version: int, kind: type[Parsed], where: str) -> Parsed:
    try:
        _validator(schema, version).validate(value)
        return msgspec.convert(value, kind)
    except jsonschema_rs.ValidationError as error:
        place = shown("/" + "/".join(map(str, error.instance_path)))
        reason = error.message[-200:]  # it opens with the value, which may be of any size
        raise Fault("schema", f"{where} breaks {schema}.schema.json at {place}: {reason}.") from error
    except (msgspec.ValidationError, ValueError) as error:
        raise Fault("schema", f"{where} breaks {schema}.schema.json: {error}.") from error


@cache
def _validator(schema: str, version: int) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(fmt.published_schema(schema, version))


class Member(NamedTuple):
    key: str
    kind: str  # what follows the key and its dot
    offset: int
    content: bytes


class ShardReader:
    """Yields a shard's members in one pass, and hashes it on the way. Faults become findings.

    Afterwards, `whole` tells whether every member was read. `tarfile.open` is not used because it takes a
    damaged header for the end of the archive, and reads extended headers of any size into memory.
    """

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
