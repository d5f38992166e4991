"""Manifests: tables with a row for each clip, named as the input or found in its folders."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_128_digest

from packer.core.errors import DataError, UsageError
from packer.core.files import Stamp, stamp
from packer.core.limits import MAX_RECORD_BYTES
from packer.core.processes import batched
from packer.core.progress import note
from packer.corpus import tables, values
from packer.corpus.records import Home, is_known, misspellings, parse_record
from packer.corpus.rows import Listing, Row, Section, walk

_NAMES = ("clips.jsonl", "clips.csv", "metadata.csv", "metadata.jsonl", "metadata.parquet")  # the first wins
_SECTION_ROWS = 8192
_SECTION_BYTES = 8 << 20
_SECTION_FILES, _SECTION_FILE_BYTES = 1024, 64 << 20


class Records(Section, frozen=True):
    """Records that were read already. Any format that can spell its rows as JSON may yield these."""

    file: str  # for messages
    home: Home
    records: list[tuple[str, bytes]]  # place and JSON

    def rows(self, opened: list[Path]) -> Iterator[Row]:
        splits_by_folder = self.file.rpartition("/")[2].startswith("metadata.")  # as `datasets` reads them
        for place, text in self.records:
            row = parse_record(text, f"{self.file}, {place}" if self.file else place, self.home, opened)
            if splits_by_folder:
                row.split = row.split or values.split_of_folders(row.path_id or "")
            yield row


class _Lines(Section, frozen=True):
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


class _JsonFiles(Section, frozen=True):
    files: list[tuple[str, Stamp]]

    def rows(self, opened: list[Path]) -> Iterator[Row]:
        for path in (Path(file) for file, _ in self.files):
            records = list(tables.json_records(path))
            yield from Records(path.name, Home.of(path.parent, path.parent), records).rows(opened)


def sections(listing: Listing) -> Iterator[Section]:
    if not listing.path.is_dir():
        for path in listing.claim(f for f in listing.files if f.suffix.lower() in tables.TABLE_SUFFIXES):
            yield from read_manifest(path, listing.root)
        return
    # A manifest stands for the folder that it is in, and for all below it.
    manifests: dict[Path, Path] = {}
    candidates = [file for file in listing.files if file.name in _NAMES]
    for file in sorted(candidates, key=lambda file: (len(file.parts), _NAMES.index(file.name))):
        if manifests.keys().isdisjoint(file.parents):
            manifests[file.parent] = file
    if manifests:
        listing.claim(file for file in listing.files if not manifests.keys().isdisjoint(file.parents))
    for path in manifests.values():
        note(f"Reading {path}: in its folder, only the recordings that it lists are used.")
        yield from read_manifest(path, listing.root)


def annotations(path: Path) -> Iterator[Section]:
    """One table, or every JSON file of a folder."""
    if not path.is_dir():
        yield from read_manifest(path, path.parent)
        return
    files = [(str(f.absolute()), stamp(f)) for f in walk(path) if f.suffix.lower() in tables.JSON_SUFFIXES]
    if not files:
        raise UsageError(f"--annotations {path} holds no .json or .jsonl file.")
    small = (file for file in files if file[1][0] <= _SECTION_BYTES)
    yield from map(_JsonFiles, batched(small, _SECTION_FILES, lambda file: file[1][0], _SECTION_FILE_BYTES))
    for file, (size, _, _) in files:
        if size > _SECTION_BYTES:
            yield from read_manifest(Path(file), Path(file).parent)


def read_manifest(path: Path, root: Path) -> Iterator[Section]:
    file, home = path.name if path.parent == root else str(path), Home.of(path.parent, root)
    if path.suffix.lower() not in tables.JSON_SUFFIXES:
        return in_sections(_table_records(path), file, home)
    if tables.is_json_lines(path):
        return _line_sections(path, file, home)
    return in_sections(tables.json_records(path), file, home)


def in_sections(records: Iterable[tuple[str, bytes]], file: str, home: Home) -> Iterator[Section]:
    for batch in batched(records, _SECTION_ROWS, lambda record: len(record[1]), _SECTION_BYTES):
        yield Records(file, home, batch)


def _line_sections(path: Path, name: str, home: Home) -> Iterator[Section]:
    offset, line = 0, 1
    with path.open("rb", tables.LINE_BUFFER_BYTES) as file:
        while content := file.read(_SECTION_BYTES):
            content += file.readline(MAX_RECORD_BYTES + 1)
            yield _Lines(
                name, home, str(path.absolute()), offset, len(content), line, xxh3_128_digest(content)
            )
            offset, line = offset + len(content), line + content.count(b"\n")


def _table_records(path: Path) -> Iterator[tuple[str, bytes]]:
    for number, row in enumerate(tables.read_table(path, is_known)):
        for header, column in misspellings(row.cells).items() if number == 0 else ():
            note(f"Note: the column {header!r} of {path.name} is only kept. Did you mean {column!r}?")
        yield row.place, msgspec.json.encode(row.cells, enc_hook=str)
