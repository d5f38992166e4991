"""What a format yields: `Part`s of an input, each made of `Section`s, each of which yields `Row`s."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from packer.core.errors import ClipError
from packer.core.records import Event, Notes, Split
from packer.core.text import joined_text, spoken_part
from packer.corpus.headers import Renames, Uses, parse_renames

Cell = str | int | float
Screen = Callable[[Notes], str | None]  # finds a fault that matters to only some commands

RELEASE = "release"  # the layout of a part that is one


class Input(Struct, frozen=True):
    """What to read, as the user named it."""

    path: Path  # a manifest, a folder of recordings or of TARs, one recording or TAR, or a release
    audio: Path | None = None  # where to look for audio by hash, or by name
    annotations: Path | None = None
    language: str | None = None  # a code, for clips that state none
    voice: str | None = None
    limit: int | None = None  # keep only so many clips, chosen by a hash of their ids
    others: tuple[Path, ...] = ()  # further inputs, which make one corpus with `path`
    columns: tuple[str, ...] = ()  # each as `--column` takes it: "voice=client_id"
    path_fields: str | None = None
    shared_voices: bool = False  # whether a voice's name means one person in all inputs

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.path, *self.others

    @property
    def renames(self) -> Renames:
        return parse_renames(self.columns)


class Home(Struct, frozen=True):
    """What the rows of one table or folder have in common."""

    folder: str  # their paths start here
    root: str  # ids made from paths start here
    split: Split | None = None  # the one that the table's own name or folder gives
    renames: Renames = ()
    path_fields: str | None = None

    @classmethod
    def of(cls, folder: Path) -> "Home":
        return cls(str(folder.resolve()), str(folder.resolve()))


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
    uses: Uses = frozenset()  # what became of its headers


class Section(Struct, frozen=True):
    """A share of an input that any process can read. Making one must be cheap: reading it is cached."""

    def rows(self, opened: list[Path]) -> Iterator[Row]:
        """Add to `opened` each file that is read and that `identity` does not cover."""
        raise NotImplementedError

    def identity(self) -> object:
        """Changes whenever the rows may. By default it is all fields, so give a file's stamp a field."""
        return self


class Part(Struct, frozen=True):
    """A table, or the files of one layout that belong together."""

    layout: str  # for the account, such as "Kaldi folder"
    path: Path  # the table or the folder
    sections: Iterable[Section]
    sources: dict[str, str] = {}  # where a column comes from, for those that no header names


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
    if notes.words is None:
        return notes.transcript and (spoken_part(notes.transcript) or None)
    return joined_text(notes.words)
