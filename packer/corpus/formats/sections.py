"""Sections that several formats share: records that were read already, JSON Lines, and delimited text."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from packer.core.errors import DataError
from packer.core.limits import MAX_RECORD_BYTES
from packer.core.processes import batched
from packer.corpus import delimited, tables
from packer.corpus.delimited import Dialect
from packer.corpus.headers import column_name
from packer.corpus.plain import is_plain, plain_rows
from packer.corpus.records import parse_record
from packer.corpus.rows import Home, Row, Section

SECTION_ROWS = 8192
SECTION_BYTES = 8 << 20

_PLAIN_BYTES = 1 << 14  # a longer record is not worth a look
_decode = msgspec.json.Decoder(dict[str, Any]).decode
_decode_members = msgspec.json.Decoder(tables.Members).decode


class Entry(NamedTuple):
    """A row that a format has put together, under packer's own column names."""

    place: str  # for messages
    cells: dict[str, Any]
    fault: str | None = None


def rows_of(entries: Iterable[Entry], file: str, home: Home, opened: list[Path]) -> Iterator[Row]:
    if not (listed := list(entries)):
        return
    places, records, faults = zip(*listed, strict=True)
    origins = [f"{file}, {place}" for place in places] if file else places
    if not any(faults) and is_plain(records[0]) and (rows := plain_rows(records, origins, home)):
        yield from rows
        return
    for origin, cells, fault in zip(origins, records, faults, strict=True):
        row = parse_record(msgspec.json.encode(cells, enc_hook=str), origin, home, opened)
        row.fault = fault or row.fault
        yield row


class _Entries(Section, frozen=True):
    file: str  # for messages
    home: Home
    entries: list[Entry]

    def rows(self, opened: list[Path]) -> Iterator[Row]:
        return rows_of(self.entries, self.file, self.home, opened)


def entry_sections(entries: Iterable[Entry], file: str, home: Home) -> Iterator[Section]:
    return (_Entries(file, home, batch) for batch in batched(entries, SECTION_ROWS))


class Records(Section, frozen=True):
    file: str
    home: Home
    records: list[tuple[str, bytes]]  # place and JSON

    def rows(self, opened: list[Path]) -> Iterator[Row]:
        origins = [f"{self.file}, {place}" for place, _ in self.records]
        texts = [text for _, text in self.records]
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # `parse_record` says why
            if texts and len(texts[0]) < _PLAIN_BYTES and is_plain(_decode(texts[0])):
                spelled = list(map(_decode_members, texts))
                if rows := plain_rows(list(map(_decode, texts)), origins, self.home, spelled):
                    return iter(rows)
        return map(parse_record, texts, origins, repeat(self.home), repeat(opened))


class _JsonLines(Section, frozen=True):
    """Whole lines of a JSON Lines file."""

    file: str
    home: Home
    path: str
    offset: int
    size: int
    first_line: int
    digest: bytes

    def identity(self) -> object:
        return replace(self, offset=0)  # so that an edit above these lines does not have them read again

    def rows(self, opened: list[Path]) -> Iterator[Row]:
        with Path(self.path).open("rb") as file:
            file.seek(self.offset)
            content = file.read(self.size)
        if xxh3_128_digest(content) != self.digest:
            raise DataError(f"{self.path} changed while it was read. Run the command again.")
        lines = tables.json_lines(io.BytesIO(content), Path(self.path), self.first_line)
        return Records(self.file, self.home, list(lines)).rows(opened)


def json_sections(path: Path, file: str, home: Home) -> Iterator[Section]:
    if path.suffix.lower() == ".gz" or not tables.is_json_lines(path):
        for batch in batched(tables.json_records(path), SECTION_ROWS, lambda r: len(r[1]), SECTION_BYTES):
            yield Records(file, home, batch)
        return
    offset, line = 0, 1
    with path.open("rb", tables.LINE_BUFFER_BYTES) as lines:
        size = min(SECTION_ROWS << len(lines.readline(SECTION_BYTES)).bit_length(), SECTION_BYTES)
        lines.seek(0)
        while content := lines.read(size):
            content += lines.readline(MAX_RECORD_BYTES + 1)
            digest = xxh3_128_digest(content)
            yield _JsonLines(file, home, str(path.absolute()), offset, len(content), line, digest)
            offset, line = offset + len(content), line + content.count(b"\n")


class TextLines(Section, frozen=True):
    """Whole rows of a CSV or the like."""

    file: str
    home: Home
    dialect: Dialect
    text: str

    def rows(self, opened: list[Path]) -> Iterator[Row]:
        lines = delimited.split_lines(io.StringIO(self.text, newline=""), self.dialect, Path(self.file))
        return rows_of(self.entries(lines), self.file, self.home, opened)

    def entries(self, lines: Iterable[delimited.NumberedCells]) -> Iterator[Entry]:
        empty = renamed_and_empty(self.dialect.header, self.home)
        for number, cells in delimited.named_cells(lines, self.dialect, f"{self.file}, line"):
            yield Entry(f"line {number}", empty | cells if empty else cells)


def text_batches(path: Path, dialect: Dialect) -> Iterator[tuple[Dialect, str]]:
    """The text below a header, in shares. Each has the dialect with its own first line."""
    line = dialect.first_line
    lines = islice(tables.read_lines(path), line - 1, None)
    for batch in delimited.whole_rows(lines, dialect, SECTION_ROWS, SECTION_BYTES):
        yield replace(dialect, first_line=line), "".join(batch)
        line += len(batch)


def renamed_and_empty(header: Iterable[str], home: Home) -> dict[str, Any]:
    """Where `--column` names a header, its empty cell must stand, or another column would take its place."""
    theirs = {column_name(name) for _, name in home.renames if name}
    return {name: None for name in header if column_name(name) in theirs}
