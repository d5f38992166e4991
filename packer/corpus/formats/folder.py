"""Loose recordings, each perhaps with its transcript beside it."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from packer.core.errors import DataError
from packer.core.limits import MAX_RECORD_BYTES
from packer.corpus.formats.manifest import in_sections
from packer.corpus.records import Home
from packer.corpus.rows import Listing, Section, is_recording
from packer.corpus.tables import read_lines


def sections(listing: Listing) -> Iterator[Section]:
    def record(file: Path) -> tuple[str, bytes]:
        cells = {"audio": str(file.relative_to(listing.root))}
        if listing.with_records and (transcript := transcript_beside(file)):
            cells["transcript"] = transcript
        try:
            return cells["audio"], msgspec.json.encode(cells)
        except UnicodeEncodeError as error:
            raise DataError(f"The name of {str(file)!a} is not UTF-8. Rename the file.") from error

    recordings = listing.claim(filter(is_recording, listing.files))
    return in_sections(map(record, recordings), "", Home.of(listing.root, listing.root))


def transcript_beside(recording: Path) -> str | None:
    """The text of `take.txt`, for `take.wav`."""
    path = recording.with_suffix(".txt")
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_RECORD_BYTES:
        raise DataError(f"{path} is over the limit of {MAX_RECORD_BYTES:,} bytes for a transcript.")
    return " ".join("".join(read_lines(path)).split())
