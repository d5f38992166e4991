"""What a format works with: it finds `Section`s in a `Listing`, and each section yields `Row`s."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from packer import audio
from packer.core.errors import ClipError
from packer.core.output import OUTPUT_MARK
from packer.core.progress import note
from packer.core.records import Event, Notes, Split

Cell = str | int | float

# A file with one of these endings is a recording even if it does not decode: that must be reported.
AUDIO = {".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".mp4", ".oga", ".ogg", ".opus", ".wav", ".webm"}
NOT_AUDIO = {
    *(".csv", ".json", ".jsonl", ".lab", ".md", ".parquet", ".srt", ".textgrid", ".toml", ".tsv", ".txt"),
    *(".vtt", ".xlsx", ".yaml", ".gif", ".jpeg", ".jpg", ".pdf", ".png", ".html", ".py", ".npy", ".pack"),
    *(".cue", ".m3u", ".m3u8", ".gz", ".safetensors", ".tar", ".zip"),
}
# Folders that packer wrote are not input when they are met inside another folder.
_OUR_OUTPUT = ("export-lock.json", OUTPUT_MARK)


class Input(Struct, frozen=True):
    """What to read, as the user named it."""

    path: Path  # a manifest, a folder of recordings or of TARs, one recording or TAR, or a release
    audio: Path | None = None  # where to look for audio by hash, or by name
    annotations: Path | None = None
    language: str | None = None  # a code, for clips that state none
    voice: str | None = None
    limit: int | None = None  # keep only so many clips, chosen by a hash of their ids


class Row(Struct, gc=False):
    """One row of a manifest, one recording of a folder or TAR, or one annotation record."""

    origin: str  # file and line, for messages; it never enters a release
    record: bytes  # the row as JSON, without the paths that it held; the sidecar keeps it
    notes: Notes = Notes()
    proposed_events: tuple[Event, ...] | None = None  # used where nothing else gives the clip's events
    fault: str | None = None  # why its clip must be rejected

    id: str | None = None
    path_id: str | None = None  # the id to use when none is given
    language: str | None = None
    scenario: str | None = None
    subset: str | None = None
    split: Split | None = None
    voice: str | None = None

    # The audio is the file `name` in the folder `container`, or the member `name` of that TAR.
    container: str | None = None
    name: str | None = None
    offset: int | None = None  # of a member's bytes
    size: int | None = None  # None for a file, which is looked for at every run
    stamp: int | None = None  # changes when the TAR does
    sha256: str | None = None
    start: float | None = None
    end: float | None = None
    duration_s: float | None = None  # as declared
    laion_duration_s: float | None = None  # LAION's acoustic and caption files must agree closely on it

    cells: dict[str, Cell] = {}  # the user's own numbers and labels
    measurements: dict[str, float] = {}  # numbers beside the scores that packer knows by name


class Section(Struct, frozen=True):
    """A share of an input that any process can read. Making one must be cheap: reading it is cached."""

    def rows(self, opened: list[Path]) -> Iterator[Row]:
        """Add to `opened` each file that is read and that `identity` does not cover."""
        raise NotImplementedError

    def identity(self) -> object:
        """Changes whenever the rows may. By default it is all fields, so give a file's stamp a field."""
        return self


class Listing:
    """The files of an input. Each format in turn claims those that it understands."""

    def __init__(self, path: Path, with_records: bool = True) -> None:
        self.path = path
        self.root = path if path.is_dir() else path.parent  # ids made from paths start here
        self.with_records = with_records  # false where only the recordings are wanted

    @cached_property
    def files(self) -> list[Path]:
        """Those that no format has claimed yet."""
        return list(walk(self.path)) if self.path.is_dir() else [self.path]

    def claim(self, files: Iterable[Path]) -> list[Path]:
        claimed = list(files)
        taken = set(claimed)
        self.files = [file for file in self.files if file not in taken]
        return claimed


def merge_notes(own: Notes, annotations: Iterable[Notes]) -> Notes:
    """Annotations fill in what the clip's own record leaves out. They must not contradict each other."""
    added: dict[str, object] = {}
    scores: dict[str, float] = {}
    for annotation in annotations:
        for name, value in asdict(annotation).items():
            given = name == "scores" or value is None or getattr(own, name) is not None
            if not given and added.setdefault(name, value) != value:
                raise ClipError(f"two annotation records give different values for {name}")
        for name, score in (annotation.scores or {}).items():
            if name not in (own.scores or ()) and scores.setdefault(name, score) != score:
                raise ClipError(f"two annotation records give different values for {name}")
    return replace(own, **added, scores=(scores | (own.scores or {})) or None)


def spoken_text(notes: Notes) -> str | None:
    """What is said in a clip: its words if they are given, or else its transcript."""
    return notes.transcript if notes.words is None else " ".join([word.text for word in notes.words])


def is_hidden(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name == "__MACOSX"


def is_recording(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in AUDIO or (suffix not in NOT_AUDIO and audio.is_audio(path))


def walk(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Visible files, sorted. Links are followed, unless they lead in a circle."""
    if (real := folder.resolve()) in _above:
        return
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    if _above and any(entry.name in _OUR_OUTPUT for entry in entries):
        note(f"Skipping {folder}, which packer wrote. To use it, give it as the input.")
        return
    for entry in entries:
        if is_hidden(entry.name):
            continue
        if entry.is_dir():
            yield from walk(folder / entry.name, (*_above, real))
        elif entry.is_file() or entry.is_symlink():
            yield folder / entry.name
