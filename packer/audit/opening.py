"""Opening the files of a release that may be damaged in any way."""

import os
import stat
from functools import cache
from io import BufferedReader, FileIO
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, TypeVar

import jsonschema_rs
import msgspec

from packer.audit.findings import Fault, shown
from packer.core.limits import MAX_RECORD_BYTES
from packer.release import format as fmt

Parsed = TypeVar("Parsed")

JSON_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_BUFFER_BYTES = 1 << 20


def open_inside(root: Path, name: str) -> BufferedReader:
    """A plain file, reached through plain folders: a link could lead anywhere, and a pipe might never end."""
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
