"""The formats of an input. Each is a function that claims files of a `Listing`, and yields their sections."""

from collections.abc import Callable, Iterator
from pathlib import Path

from packer.core.errors import UsageError
from packer.corpus.formats import folder, manifest, release, tar
from packer.corpus.rows import Listing, Section

Format = Callable[[Listing], Iterator[Section]]

# In order: a format sees only the files that those before it have left.
FORMATS: tuple[Format, ...] = (
    release.sections,
    tar.inventory,
    manifest.sections,
    tar.sections,
    folder.sections,
)


def input_sections(path: Path) -> Iterator[Section]:
    listing = Listing(_existing(path, "The input"))
    for sections in FORMATS:
        yield from sections(listing)
    if path in listing.files:
        raise UsageError(
            f"{path} is not a manifest, a plain TAR or a recording. "
            "Save a spreadsheet as CSV UTF-8, and unpack a compressed archive."
        )


def audio_sections(path: Path) -> Iterator[Section]:
    """The recordings under `--audio`, without their records."""
    listing = Listing(_existing(path, "--audio"), with_records=False)
    yield from tar.sections(listing)
    yield from folder.sections(listing)


def annotation_sections(path: Path) -> Iterator[Section]:
    return manifest.annotations(_existing(path, "--annotations"))


def _existing(path: Path, role: str) -> Path:
    if not path.exists():
        raise UsageError(f"{role} {path} does not exist.")
    return path
