"""Manifests: tables with a row for each clip, named as the input or found in its folders."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from packer.core.errors import DataError, UsageError
from packer.core.files import Stamp, stamp
from packer.core.processes import batched
from packer.corpus import delimited, tables
from packer.corpus.formats import headerless, parquet
from packer.corpus.formats.sections import (
    SECTION_BYTES,
    Entry,
    Records,
    TextLines,
    entry_sections,
    json_sections,
    renamed_and_empty,
    text_batches,
)
from packer.corpus.headers import column_name, is_common_voice, is_known, renamed, sort_headers
from packer.corpus.listing import AUDIO, Listing, suffix_of, walk
from packer.corpus.rows import Home, Input, Part, Row, Section
from packer.corpus.splitnames import split_of_name

# Where a folder has several, the first wins.
_NAMES = (
    *("clips.jsonl", "clips.csv", "metadata.csv", "metadata.jsonl", "metadata.parquet"),
    *(stem + end for stem in ("clips", "metadata") for end in (".tsv", ".xlsx", ".jsonl.gz", ".parquet")),
)
_TABLES = r".*\.(csv|tsv|txt|list|json|jsonl|ndjson)(\.gz)?|.*\.(parquet|xlsx)"
_SECTION_FILES, _SECTION_FILE_BYTES = 1024, 64 << 20
_SAMPLED_ROWS = 20


class _Table(NamedTuple):
    part: Part
    folder: Path  # that it stands for: the one that holds both it and its audio


class _JsonFiles(Section, frozen=True):
    files: list[tuple[str, Stamp]]

    def rows(self, opened: list[Path]) -> Iterator[Row]:
        for path in (Path(file) for file, _ in self.files):
            yield from Records(path.name, Home.of(path.parent), list(tables.json_records(path))).rows(opened)


def by_name(listing: Listing) -> Iterator[Part]:
    """A manifest with one of the usual names stands for the folder that it is in, and for all below it."""
    if not listing.is_folder:
        return
    manifests: dict[Path, Path] = {}
    candidates = listing.find("|".join(name.replace(".", r"\.") for name in _NAMES))
    for file in sorted(candidates, key=lambda file: (len(file.parts), _NAMES.index(file.name.lower()))):
        if manifests.keys().isdisjoint(file.parents):
            manifests[file.parent] = file
    for path in listing.claim(manifests.values()):
        yield read_manifest(listing, path).part
    listing.cover(manifests)


def by_content(listing: Listing) -> Iterator[Part]:
    """The table that is the input. In a folder, Parquet files with audio, and the tables of its splits."""
    if not listing.is_folder:
        yield from (read_manifest(listing, path).part for path in listing.claim(listing.find(_TABLES)))
        return
    yield from with_audio_inside(listing)
    found, stems = [], {}
    for path in listing.find(_TABLES):
        name = path.name.lower()
        if not (split_of_name(name) or name.endswith(".list") or name.startswith(("manifest.", "metadata."))):
            continue
        if path.parent not in stems:
            recordings = listing.files.recordings.get(path.parent, ())
            stems[path.parent] = {recording.lower().partition(".")[0] for recording in recordings}
        if name.partition(".")[0] not in stems[path.parent] and _lists_recordings(listing, path):
            found.append(read_manifest(listing, *listing.claim([path])))
    yield from (table.part for table in found)
    listing.cover(table.folder for table in found)


def with_audio_inside(listing: Listing) -> Iterator[Part]:
    """The shards of one split make one part."""
    found = listing.claim(f for f in listing.find(r".*\.parquet") if parquet.audio_column(f, listing.source))
    for _, shards in groupby(found, lambda path: (path.parent, split_of_name(path.name))):
        yield parquet.part(listing, list(shards))


def annotations(path: Path) -> Iterator[Section]:
    """One table, or every JSON file of a folder."""
    files = [(str(path), (SECTION_BYTES + 1, 0, 0))]
    if path.is_dir():
        files = [
            (str(f.absolute()), stamp(f)) for f in walk(path) if tables.kind_of(f) in tables.JSON_SUFFIXES
        ]
    if not files:
        raise UsageError(f"--annotations {path} holds no .json or .jsonl file.")
    small = (file for file in files if file[1][0] <= SECTION_BYTES)
    yield from map(_JsonFiles, batched(small, _SECTION_FILES, lambda file: file[1][0], _SECTION_FILE_BYTES))
    for table in (Path(file) for file, (size, _, _) in files if size > SECTION_BYTES):
        yield from read_manifest(Listing(table, Input(table)), table).part.sections


def read_manifest(listing: Listing, path: Path) -> _Table:
    kind, file = tables.kind_of(path), listing.shown(path)
    if kind == ".parquet":
        return _Table(parquet.part(listing, [path]), path.parent)
    home, knows = listing.home(path), _knowing(listing)
    if kind in tables.JSON_SUFFIXES:
        part = Part("JSON manifest", path, json_sections(path, file, home))
    elif kind == ".xlsx":
        part = Part("Excel workbook", path, _sheet_sections(listing, path, home))
    elif headerless.is_list(top := tables.top_lines(path), knows) or not (
        dialect := delimited.find_dialect(path, top, knows)
    ):
        return _Table(*headerless.read_list(listing, path))
    else:
        if is_common_voice(dialect.header):
            names = _first_paths(listing, path)
            home = listing.home(
                path, listing.audio_folder(path, names, () if "/" in "".join(names) else ["clips"])
            )
        sections = (TextLines(file, home, *batch) for batch in text_batches(path, dialect))
        part = Part("Common Voice" if is_common_voice(dialect.header) else "table", path, sections)
    # Only tables that were found by their content stand for more than their own folder.
    names = _first_paths(listing, path) if listing.is_folder and path.name.lower() not in _NAMES else []
    return _Table(part, listing.spanned(path, home, names))


def _knowing(listing: Listing) -> Callable[[str], bool]:
    theirs = {column_name(name) for _, name in listing.source.renames if name and not name.isdecimal()}
    return lambda header: is_known(header) or column_name(header) in theirs


def _sheet_sections(listing: Listing, path: Path, home: Home) -> Iterator[Section]:
    """Every sheet that names recordings is read. Among several, one called `test` holds that split."""
    sheets = dict(tables.sheet_tables(path, _knowing(listing)))
    headers = {
        name: list({header: 0 for row in rows for header in row.cells}) for name, rows in sheets.items()
    }
    of_clips = [name for name in sheets if _names_clips(headers[name], listing)]
    of_clips = of_clips or [next(name for name, rows in sheets.items() if rows)]
    for name, rows in sheets.items():
        if name not in of_clips:
            listing.remarks.append(f"The sheet {name!r} of {path.name} names no recordings, and is not read.")
            continue
        split = split_of_name(name) if len(of_clips) > 1 else None
        empty = renamed_and_empty(headers[name], home)
        entries = (Entry(place, empty | cells) for place, cells in rows)
        yield from entry_sections(entries, listing.shown(path), replace(home, split=split or home.split))


def _names_clips(headers: Iterable[str], listing: Listing) -> bool:
    columns = sort_headers(tuple(renamed(tuple(headers), listing.source.renames))).columns
    return "audio" in columns or "sha256" in columns


def _first_paths(listing: Listing, path: Path) -> list[str]:
    """The recordings that a table's first rows name."""
    found = []
    with suppress(DataError):  # reading it in full says what is wrong
        for row in islice(tables.read_table(path, _knowing(listing)), _SAMPLED_ROWS):
            old = renamed(tuple(row.cells), listing.source.renames)
            header = sort_headers(tuple(old)).columns.get("audio")
            if header and isinstance(cell := row.cells[old[header]], str):
                found.append(cell)
    return found


def _lists_recordings(listing: Listing, path: Path) -> bool:
    if any(suffix_of(name.strip()) in AUDIO for name in _first_paths(listing, path)):
        return True
    with suppress(DataError):
        is_text = tables.kind_of(path) in (".csv", ".txt", ".list")
        return is_text and headerless.is_list(tables.top_lines(path), _knowing(listing))
    return False
