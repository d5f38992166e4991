"""The formats of an input. Each is a function that takes files from a `Listing`, and yields their parts."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from packer.core.errors import UsageError
from packer.corpus.formats import commonvoice, folder, kaldi, lhotse, manifest, readers, release, tar
from packer.corpus.listing import Listing
from packer.corpus.rows import Part, Section

Format = Callable[[Listing], Iterator[Part]]

# In order: a format sees only the files that those before it have left.
FORMATS: tuple[Format, ...] = (
    release.parts,
    tar.inventory,
    manifest.by_name,
    commonvoice.parts,
    kaldi.parts,
    lhotse.parts,
    readers.librispeech,
    readers.mls,
    readers.vctk,
    manifest.by_content,
    tar.parts,
    folder.parts,
)


def input_parts(listing: Listing) -> Iterator[Part]:
    """Read each part's sections before asking for the next part."""
    _existing(listing.path, "The input")
    for parts in FORMATS:
        yield from parts(listing)
    if not listing.is_folder and any(listing.files.others.values()):
        raise UsageError(
            f"{listing.path} is not a manifest, a plain TAR or a recording. "
            "Save a spreadsheet as .xlsx or CSV UTF-8, and unpack a compressed archive."
        )


def audio_sections(path: Path) -> Iterator[Section]:
    """The recordings under `--audio`, without their records."""
    listing = Listing(_existing(path, "--audio"))
    for part in chain(manifest.with_audio_inside(listing), tar.parts(listing), folder.parts(listing)):
        yield from part.sections


def annotation_sections(path: Path) -> Iterator[Section]:
    return manifest.annotations(_existing(path, "--annotations"))


def _existing(path: Path, role: str) -> Path:
    if not path.exists():
        raise UsageError(f"{role} {path} does not exist.")
    return path
