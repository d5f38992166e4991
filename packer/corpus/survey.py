"""What was found in the inputs: the parts that were read, and the files that were not."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from packer.core.cache import Cache
from packer.core.errors import DataError, UsageError
from packer.core.processes import Mapper
from packer.corpus import formats, pathfields
from packer.corpus.headers import Uses, column_name
from packer.corpus.listing import Listing, folded
from packer.corpus.rows import Input, Screen, Section
from packer.corpus.scan import Scan, scan


@dataclass(frozen=True)
class ReadPart:
    layout: str
    path: Path
    sources: dict[str, str]  # as in `Part`
    rows: range  # in the scan
    uses: Uses


@dataclass
class Survey:
    parts: list[ReadPart] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # files that are not recordings
    unlisted: list[str] = field(default_factory=list)  # recordings in a table's folder, but not in the table
    remarks: list[str] = field(default_factory=list)


def scan_inputs(
    source: Input, cache: Cache, mapper: Mapper, with_records: bool, screen: Screen | None
) -> tuple[Scan, Survey]:
    if source.path_fields:
        pathfields.compiled(source.path_fields)
    if len({path.resolve() for path in source.paths}) < len(source.paths):
        raise UsageError("An input is given twice. Give each once.")
    listings = [Listing(path, source) for path in source.paths]
    found: list[tuple[Listing, str, Path, dict[str, str], range]] = []

    def sections() -> Iterator[Section]:
        count = 0
        for listing in listings:
            for part in formats.input_parts(listing):
                first = count
                for section in part.sections:
                    count += 1
                    yield section
                found.append((listing, part.layout, part.path, part.sources, range(first, count)))

    scanned = scan(sections(), cache, mapper, with_records, screen)
    survey, filled = Survey(), set()
    for listing, layout, path, sources, numbers in found:
        if rows := scanned.span(numbers):
            survey.parts.append(ReadPart(layout, path, sources, rows, scanned.uses(numbers)))
            filled.add(listing)
    for listing in listings:
        unread = (files.others.items() for files in (listing.files, listing.covered))
        paths = [os.path.join(folder, name) for items in unread for folder, names in items for name in names]
        if listing not in filled:
            tables = [path for path in paths if path.lower().endswith((".csv", ".tsv", ".jsonl", ".parquet"))]
            advice = f" If {tables[0]} lists the clips, give that file." if tables else ""
            raise DataError(f"{listing.path} holds no recordings, rows or TARs.{advice}")
        survey.unread += paths
        survey.remarks += dict.fromkeys(listing.remarks)
    survey.unlisted = _unlisted(listings, scanned)
    _check_renames(source, survey)
    return scanned, survey


def _check_renames(source: Input, survey: Survey) -> None:
    used = {(column_name(header), column) for part in survey.parts for header, column in part.uses}
    used |= {
        (cell.removeprefix("cell "), name) for part in survey.parts for name, cell in part.sources.items()
    }
    for ours, theirs in source.renames:
        if theirs and not {(column_name(theirs), ours), (column_name(theirs), "scores")} & used:
            headers = ", ".join(sorted({header for part in survey.parts for header, _ in part.uses})[:50])
            raise UsageError(
                f"--column {ours}={theirs}: the input has no such column. It has {headers or 'none'}."
            )


def _unlisted(listings: list[Listing], scanned: Scan) -> list[str]:
    covered = [
        (each.real(f), f, names) for each in listings for f, names in each.covered.recordings.items() if names
    ]
    if not covered:
        return []
    names = scanned.column("name")
    listed = pc.binary_join_element_wise(scanned.column("container").cast(pa.string()), names, "/")
    files = pa.chunked_array(
        [pa.array(os.fsencode(f"{real}/{name}") for name in inside) for real, _, inside in covered],
        pa.binary(),
    )
    left = files.filter(pc.invert(pc.is_in(files, listed.cast(pa.binary())))).to_pylist()
    if not left:
        return []
    # Few rows spell a path in another way than the folder does, so only those go through Python.
    odd = pc.and_(names.is_valid(), pc.invert(pc.is_in(listed.cast(pa.binary()), files.combine_chunks())))
    typed = zip(
        scanned.column("container").filter(odd).to_pylist(), names.filter(odd).to_pylist(), strict=True
    )
    spelled = {_plain(os.path.join(folder, name.strip().replace("\\", "/"))) for folder, name in typed}
    shown = {str(real): folder for real, folder, _ in covered}
    paths = (path for path in map(os.fsdecode, left) if _plain(path) not in spelled)
    return [os.path.join(shown[folder], name) for folder, name in map(os.path.split, paths)]


def _plain(path: str) -> str:
    return folded(os.path.normpath(path))
