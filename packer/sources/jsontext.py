"""Records out of JSON and JSON Lines, within the limits on size and depth."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Raw

from packer.core.errors import ClipError, DataError
from packer.core.files import file_stamp
from packer.core.limits import MAX_JSON_FILE_BYTES, MAX_NESTING, MAX_RECORD_BYTES

Members = dict[str, Raw]  # an object whose values are not parsed yet

_decode_members = msgspec.json.Decoder(Members).decode
_ESCAPE = re.compile(rb"\\.")
_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def json_records(path: Path) -> Iterator[tuple[str, bytes]]:
    """Where each record is, and its text. The file holds a list, one record, or one record a line."""
    with path.open("rb") as file:
        lines = zip(count(1), iter(lambda: file.readline(MAX_RECORD_BYTES + 1), b""))
        filled = ((number, line) for number, line in lines if line.removeprefix(BOM_UTF8).strip())
        number, first = next(filled, (0, b""))
        if not first:
            return
        first = first.removeprefix(BOM_UTF8)
        one_a_line = path.suffix.lower() != ".json" or first.rstrip().endswith(b"}")
        if one_a_line and not first.lstrip().startswith(b"[") and first.strip() != b"{":
            for number, line in chain([(number, first)], filled):  # noqa: B020
                if len(line) > MAX_RECORD_BYTES:
                    raise DataError(f"{path}, line {number}: a record may have {MAX_RECORD_BYTES:,} bytes.")
                yield f"line {number}", line
            return
    if path.stat().st_size > MAX_JSON_FILE_BYTES:
        raise DataError(f"{path} is over {MAX_JSON_FILE_BYTES:,} bytes. Save it as JSON Lines.")
    text = path.read_bytes().removeprefix(BOM_UTF8)
    if not text.lstrip().startswith(b"["):
        yield "record 1", text
        return
    try:
        items = msgspec.json.decode(_standard(text), type=list[Raw])
    except ClipError as error:
        raise DataError(f"{path}: {error}") from error
    yield from ((f"record {number}", bytes(item)) for number, item in enumerate(items, 1))


def read_json(path: Path) -> object:
    """A small JSON file that a cell points to."""
    if file_stamp(path) is None:
        raise ClipError(f"there is no file {path.name[:80]!r}")
    with path.open("rb") as file:
        return parse_json(file.read(MAX_RECORD_BYTES + 1))


def parse_json(text: bytes) -> object:
    try:
        return msgspec.json.decode(_standard(_bounded(text)))
    except msgspec.ValidationError as error:
        raise ClipError(str(error)) from error


def members_of(text: bytes) -> Members:
    """The top level of a record. Its values are only skipped over, which is what makes big records cheap."""
    text = _bounded(text)
    try:
        try:
            return _decode_members(text)
        except msgspec.DecodeError:
            return _decode_members(_standard(text))
    except msgspec.ValidationError as error:
        raise ClipError("a record must be a JSON object, {...}") from error


def _bounded(text: bytes) -> bytes:
    if len(text) > MAX_RECORD_BYTES:
        raise ClipError(f"the record is over the limit of {MAX_RECORD_BYTES:,} bytes")
    if len(text) > 2 * MAX_NESTING and _depth(text) > MAX_NESTING:
        raise ClipError(f"the JSON is nested deeper than the limit of {MAX_NESTING} levels")
    try:
        text.isascii() or text.decode()
    except UnicodeDecodeError as error:
        raise ClipError(f"the text is not UTF-8 (byte {error.start}); save it as UTF-8") from error
    return text.removeprefix(BOM_UTF8)


def _depth(text: bytes) -> int:
    """An upper bound that is exact wherever it passes the limit."""
    marks = _ESCAPE.sub(b"", text).translate(None, _ALL_BUT_STRUCTURE)
    marks = marks.replace(b'""', b"")
    if len(marks) <= MAX_NESTING:
        return len(marks)
    chars = np.frombuffer(marks, np.uint8)
    quotes = chars == ord('"')
    brackets = chars[~(np.logical_xor.accumulate(quotes) | quotes)]
    steps = (brackets & 2).astype(np.int8) - 1  # that bit is set in [ and {, and clear in ] and }
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


def _standard(text: bytes) -> bytes:
    """The text itself if it is JSON. Python and pandas write NaN, which is not: it becomes null."""
    try:
        try:
            msgspec.json.decode(text, type=Raw)
        except msgspec.DecodeError:
            return msgspec.json.encode(json.loads(text.decode()))
    except (ValueError, RecursionError) as error:
        raise ClipError(f"this is not valid UTF-8 JSON ({error})") from error
    return text
