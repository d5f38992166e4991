"""Common Voice: a folder for each language, with `clips/` and a TSV for each split."""

from collections.abc import Iterator
from pathlib import Path

from packer.corpus import tables
from packer.corpus.formats.manifest import read_manifest
from packer.corpus.listing import Listing
from packer.corpus.rows import Part


def parts(listing: Listing) -> Iterator[Part]:
    """The official splits, or else all validated clips.

    The validated clips that are in no split repeat the speakers and sentences of dev and test.
    """
    if not listing.is_folder:
        return
    found: dict[Path, list[Path]] = {}
    for path in listing.find(r"(train|dev|test|validated)\.tsv"):
        lines = [line for line in tables.top_lines(path) if line.strip()]
        if len(lines) > 1 and "client_id" in lines[0].lower():
            found.setdefault(path.parent, []).append(path)
    for lists in found.values():
        official = [path for path in lists if path.stem.lower() != "validated"]
        if official and official != lists:
            listing.remarks.append(
                "Only Common Voice's official splits are read. For all validated clips, give validated.tsv."
            )
        yield from (read_manifest(listing, path).part for path in listing.claim(official or lists))
    listing.cover(found)
