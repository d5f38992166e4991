"""Rows out of CSV, TSV, JSON, JSON Lines and Parquet, as spreadsheets save them and people type them."""

import csv
import json
import os
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import msgspec
from msgspec import Raw

from packer.core.errors import ClipError, DataError, UsageError
from packer.core.files import file_stamp
from packer.core.limits import MAX_JSON_FILE_BYTES, MAX_RECORD_BYTES
from packer.corpus.rows import AUDIO

Members = dict[str, Raw]  # an object whose values are not parsed yet

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *JSON_SUFFIXES)
LINE_BUFFER_BYTES = 1 << 20  # with the default, reading a line of megabytes is several times slower

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_NAMES_OF_A_CLIP = ("id", "audio", "sha256", "file_name")
_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{2,3}(,|$)")

_decode_members = msgspec.json.Decoder(Members).decode


class TableRow(NamedTuple):
    """One row of a table, before anything is made of its cells."""

    place: str  # "line 7"
    cells: dict[str, Any]  # by column, as the header spells it; empty cells of a CSV are left out


@lru_cache(4096)
def column_name(header: str) -> str:
    """`audio_path` for ` Audio Path`."""
    return re.sub(r"[\s_-]+", "_", header.strip().casefold())


def read_table(path: Path, is_known: Callable[[str], bool]) -> Iterator[TableRow]:
    """The rows of a table. `is_known` tells the header of a CSV from any title above it."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file.")
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return _parquet_rows(path)
    if suffix in JSON_SUFFIXES:
        return _json_rows(path)
    return _csv_rows(path, is_known)


def read_lines(path: Path) -> Iterator[str]:
    """Lines of UTF-8 text, with their endings."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            while line := file.readline(MAX_RECORD_BYTES + 1):
                if len(line) > MAX_RECORD_BYTES:
                    raise DataError(f"{path} has a line of over {MAX_RECORD_BYTES:,} characters.")
                yield line
        except UnicodeDecodeError as error:
            raise DataError(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel: "CSV UTF-8").') from error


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
    csv.field_size_limit(MAX_RECORD_BYTES)
    lines = read_lines(path)
    top = list(islice(lines, _HEADER_WITHIN_LINES))
    written = [line for line in top if line.strip()]
    if not written:
        return
    first = written[0]
    if all("|" in line for line in written) and not any(map(is_known, first.split("|"))):
        yield from _ljspeech_rows(chain(top, lines))
        return
    if (found := _find_header(top, is_known)) is None:
        raise DataError(
            f"{path} has no header row with a column that packer knows. It starts {first[:80]!r}."
        )
    skipped, delimiter = found
    reader = csv.reader(chain(top[skipped:], lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        header = [cell.strip() for cell in next(reader)]
        if twice := [name for name, times in Counter(header).items() if name and times > 1]:
            raise DataError(f"{path}, line {line}: the header has {twice[0]!r} twice. Rename or delete one.")
        line = skipped + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise DataError(
                    f"{path}, line {line}: {len(cells)} cells under {len(header)} headings. "
                    f"Put double quotes around any cell that holds {delimiter!r}."
                )
            if reader.line_num + skipped > line and _swallows_rows(cells, delimiter, len(header)):
                raise csv.Error("its cell runs on through the next rows")
            named = zip(header, cells, strict=False)
            filled = {name or f"column {n}": cell for n, (name, cell) in enumerate(named, 1) if cell.strip()}
            if filled and [cell.strip() for cell in cells] != header:  # joined files repeat the header
                yield TableRow(f"line {line}", filled)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line}: a double quote is out of place ({error}). "
            'Quote the whole cell, and write each quote inside it twice: "Say ""no""".'
        ) from error


def _find_header(top: list[str], is_known: Callable[[str], bool]) -> tuple[int, str] | None:
    """The header's line number and delimiter."""
    rows, delimiters = [], []
    for line in top:
        split = {d: next(csv.reader([line], delimiter=d, skipinitialspace=True), []) for d in _DELIMITERS}
        delimiters.append(max(_DELIMITERS, key=lambda d: (sum(map(is_known, split[d])), len(split[d]))))
        rows.append(split[delimiters[-1]])
    number = find_header(rows, is_known)
    return None if number is None else (number, delimiters[number])


def find_header(rows: Sequence[Sequence[str]], is_known: Callable[[str], bool]) -> int | None:
    """Which of a table's first rows is its header.

    A title may hold a known name, and so may data, such as "text" or "Anger". So the first row with a known
    name is the header, unless a later one has two of three signs that it is the real one: it is wider, it
    has more known names, and an empty row sets it apart. A row of one cell gives way to any wider one.
    """
    filled = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    widths = [max((n for n, cell in enumerate(row, 1) if cell.strip()), default=0) for row in rows]
    known = [sum(map(is_known, cells)) for cells in filled]
    header = None
    for number, cells in enumerate(filled):
        if any(os.path.splitext(cell)[1].lower() in AUDIO for cell in cells):
            if header is not None or len(cells) > 1:  # the data has begun
                break
        elif known[number] and header is None:
            # Below a row just as wide, this may be the second row of a table that has no header.
            is_second = number > 0 and widths[number - 1] == widths[number] > 1
            if not is_second or any(column_name(cell) in _NAMES_OF_A_CLIP for cell in cells):
                header = number
        elif known[number] and header is not None:
            is_wider = widths[number] > widths[header]
            is_apart = not filled[number - 1] and any(filled[number + 1 : number + 2])
            signs = is_wider + (known[number] > known[header]) + is_apart
            if signs >= 2 or (is_wider and len(filled[header]) == 1):
                header = number
    return header


def _swallows_rows(cells: list[str], delimiter: str, columns: int) -> bool:
    """Whether a cell's line breaks are really ends of rows: each line is then a row, with its file's name."""
    lines = [line for line in delimiter.join(cells).splitlines() if line.strip()]
    if not all(line.count(delimiter) >= columns - 1 > 0 for line in lines):
        return False
    return delimiter != "," or all(_FILE_NAME.search(line) for line in lines)  # prose has commas too


def _ljspeech_rows(lines: Iterator[str]) -> Iterator[TableRow]:
    """`id|text|text with numbers spelled out`: no header, no quoting, audio in `wavs/`."""
    for number, line in enumerate(lines, 1):
        name, *texts = (cell.strip() for cell in line.split("|"))
        if name:
            stem, texts = name.removesuffix(".wav"), [text for text in texts if text]
            cells = {"id": stem, "audio": f"{stem}.wav" if "/" in stem else f"wavs/{stem}.wav"}
            if texts:
                cells["transcript"] = re.sub("[()]", "", texts[-1])  # what they enclose is read aloud
            if len(texts) > 1:
                cells["written_text"] = texts[0]
            yield TableRow(f"line {number}", cells)


def is_json_lines(path: Path) -> bool:
    """Whether a JSON file holds one record a line, rather than a list or one record over many lines."""
    with path.open("rb", LINE_BUFFER_BYTES) as file:
        first = next((line.removeprefix(BOM_UTF8).strip() for _, line in json_lines(file, path)), b"{}")
    one_a_line = path.suffix.lower() != ".json" or first.endswith(b"}")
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
        with path.open("rb") as file:
            yield from json_lines(file, path)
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
