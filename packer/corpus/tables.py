"""Rows out of CSV, TSV, workbooks, JSON, JSON Lines and Parquet. Text and JSON may be gzipped."""

import io
import json
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
from isal import igzip, isal_zlib
from msgspec import Raw

from packer.core.errors import ClipError, DataError, UsageError
from packer.core.files import file_stamp
from packer.core.limits import MAX_JSON_FILE_BYTES, MAX_RECORD_BYTES
from packer.corpus import delimited
from packer.corpus.delimited import HEADER_WITHIN_LINES, Dialect
from packer.corpus.listing import suffix_of
from packer.corpus.workbooks import read_sheets

Members = dict[str, Raw]  # an object whose values are not parsed yet

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".list", ".parquet", ".xlsx", *JSON_SUFFIXES)

LINE_BUFFER_BYTES = 1 << 20  # with the default, reading a line of megabytes is several times slower

_JSON_CHUNKS = (MAX_JSON_FILE_BYTES >> 20) + 1  # of 1 MiB: one more than the limit allows

_decode_members = msgspec.json.Decoder(Members).decode


class TableRow(NamedTuple):
    """One row of a table, before anything is made of its cells."""

    place: str  # "line 7"
    cells: dict[str, Any]  # by column, as the header spells it; empty cells of a CSV are left out


def kind_of(path: Path) -> str:
    """`.jsonl` for `cuts.JSONL.gz`."""
    return suffix_of(path.name.lower().removesuffix(".gz"))


def read_table(path: Path, is_known: Callable[[str], bool]) -> Iterator[TableRow]:
    """The rows of a table. `is_known` tells the header of a CSV from any title above it."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file.")
    kind = kind_of(path)
    if kind == ".parquet":
        return _parquet_rows(path)
    if kind == ".xlsx":
        return chain.from_iterable(rows for _, rows in sheet_tables(path, is_known))
    return _json_rows(path) if kind in JSON_SUFFIXES else _csv_rows(path, is_known)


@contextmanager
def open_bytes(path: Path, buffer_bytes: int = -1) -> Iterator[BinaryIO]:
    """The file's content, unpacked if its name ends in `.gz`."""
    try:
        is_packed = path.suffix.lower() == ".gz"
        with igzip.open(path, "rb") if is_packed else path.open("rb", buffer_bytes) as file:
            yield file
    except (EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise DataError(f"{path} is cut short, damaged or not gzip ({error}). Copy it again.") from error


def read_lines(path: Path) -> Iterator[str]:
    """Lines of UTF-8 text, with their endings."""
    with open_bytes(path) as content, io.TextIOWrapper(content, "utf-8-sig", newline="") as file:
        try:
            while line := file.readline(MAX_RECORD_BYTES + 1):
                if len(line) > MAX_RECORD_BYTES:
                    raise DataError(f"{path} has a line of over {MAX_RECORD_BYTES:,} characters.")
                yield line
        except UnicodeDecodeError as error:
            raise DataError(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel: "CSV UTF-8").') from error


def top_lines(path: Path, most: int = HEADER_WITHIN_LINES) -> list[str]:
    return list(islice(read_lines(path), most))


def sheet_tables(path: Path, is_known: Callable[[str], bool]) -> list[tuple[str, list[TableRow]]]:
    """Each sheet's name and rows. A sheet without a header has no rows."""
    tables: list[tuple[str, list[TableRow]]] = []
    for name, rows in read_sheets(path):
        tables.append((name, []))
        if (number := delimited.find_header(rows[:HEADER_WITHIN_LINES], is_known)) is not None:
            place = f"sheet {name!r}, row"
            header = delimited.checked_header(rows[number], f"{path}, {place} {number + 1}")
            below = enumerate(rows[number + 1 :], number + 2)
            named = delimited.named_cells(below, Dialect("", header, number + 2), f"{path}, {place}")
            tables[-1][1].extend(TableRow(f"{place} {row}", cells) for row, cells in named)
    if not any(rows for _, rows in tables):
        raise DataError(
            f"{path} has no sheet with rows under a header that packer knows. Name its columns with --column."
        )
    return tables


def _json_rows(path: Path) -> Iterator[TableRow]:
    for place, text in json_records(path):
        try:
            cells = parse_json(text)
        except ClipError as error:
            raise DataError(f"{path}, {place}: {error}") from error
        if not isinstance(cells, dict):
            raise DataError(f"{path}, {place}: a record must be a JSON object, {{...}}.")
        yield TableRow(place, cells)


def _parquet_rows(path: Path) -> Iterator[TableRow]:
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(1024)
        rows = chain.from_iterable(batch.to_pylist(maps_as_pydicts="lossy") for batch in batches)
        yield from (TableRow(f"row {number}", cells) for number, cells in enumerate(rows, 1))
    except pyarrow.ArrowException as error:
        raise DataError(f"{path} is not a readable Parquet file: {error}") from error


def _csv_rows(path: Path, is_known: Callable[[str], bool]) -> Iterator[TableRow]:
    top = top_lines(path)
    if not (first := next(filter(str.strip, top), None)):
        return
    if (dialect := delimited.find_dialect(path, top, is_known)) is None:
        raise DataError(
            f"{path} has no header row with a column that packer knows. It starts {first[:80]!r}."
        )
    rows = delimited.split_lines(islice(read_lines(path), dialect.first_line - 1, None), dialect, path)
    for number, cells in delimited.named_cells(rows, dialect, f"{path}, line"):
        yield TableRow(f"line {number}", cells)


def is_json_lines(path: Path) -> bool:
    """Whether a JSON file holds one record a line, rather than a list or one record over many lines."""
    with open_bytes(path, LINE_BUFFER_BYTES) as file:
        first = next((line.removeprefix(BOM_UTF8).strip() for _, line in json_lines(file, path)), b"{}")
    one_a_line = kind_of(path) != ".json" or first.endswith(b"}")
    return one_a_line and not first.startswith(b"[") and first != b"{"


def json_lines(file: BinaryIO, path: Path, first: int = 1) -> Iterator[tuple[str, bytes]]:
    """Each line that is not empty, and its place."""
    for number, line in zip(count(first), iter(lambda: file.readline(MAX_RECORD_BYTES + 1), b"")):
        if len(line) > MAX_RECORD_BYTES:
            raise DataError(f"{path}, line {number}: a record may have {MAX_RECORD_BYTES:,} bytes.")
        if not (line.isspace() or (line.startswith(BOM_UTF8) and not line[3:].strip())):
            yield f"line {number}", line


def json_records(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each record's place and text. The file holds a list, one record, or one record a line."""
    if is_json_lines(path):
        with open_bytes(path) as file:
            yield from json_lines(file, path)
        return
    with open_bytes(path) as file:
        is_too_large = path.stat().st_size > MAX_JSON_FILE_BYTES
        text = b"" if is_too_large else b"".join(islice(iter(lambda: file.read(1 << 20), b""), _JSON_CHUNKS))
    if is_too_large or len(text) > MAX_JSON_FILE_BYTES:
        raise DataError(f"{path} is over {MAX_JSON_FILE_BYTES:,} bytes. Save it as JSON Lines.")
    text = text.removeprefix(BOM_UTF8)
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
    except RecursionError as error:
        raise ClipError("the JSON is nested too deeply") from error


def _bounded(text: bytes) -> bytes:
    if len(text) > MAX_RECORD_BYTES:
        raise ClipError(f"the record is over the limit of {MAX_RECORD_BYTES:,} bytes")
    try:
        text.isascii() or text.decode()
    except UnicodeDecodeError as error:
        raise ClipError(f"the text is not UTF-8 (byte {error.start}); save it as UTF-8") from error
    return text.removeprefix(BOM_UTF8)


def _standard(text: bytes) -> bytes:
    """The text itself if it is JSON. Python and pandas write NaN, which is not: it becomes null."""
    try:
        try:
            msgspec.json.decode(text, type=Raw)
        except msgspec.DecodeError:
            return msgspec.json.encode(json.loads(text.decode()))
    except RecursionError as error:
        raise ClipError("the JSON is nested too deeply") from error
    except ValueError as error:
        raise ClipError(f"this is not valid UTF-8 JSON ({error})") from error
    return text
