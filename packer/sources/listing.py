"""An input as batches of records. Listing is cheap; a batch can then be read in any process."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from packer.core.errors import DataError, UsageError
from packer.core.files import Stamp, stamp
from packer.core.limits import MAX_RECORD_BYTES
from packer.core.processes import batched
from packer.core.progress import note
from packer.sources import tars, values
from packer.sources.columns import Home, is_known, misspellings, parse_record, path_id
from packer.sources.folders import is_recording, walk
from packer.sources.jsontext import json_records
from packer.sources.model import Record
from packer.sources.tables import JSON_SUFFIXES, TABLE_SUFFIXES, read_lines, read_table

_BATCH_ROWS = 2000
_BATCH_BYTES = 16 << 20
_BATCH_FILES = 64
_FOLDER_MANIFESTS = ("clips.jsonl", "clips.csv", "metadata.csv", "metadata.jsonl", "metadata.parquet")


class Rows(Struct, frozen=True, tag=True):
    file: str
    home: Home
    rows: list[tuple[str, bytes]]  # place and JSON

    def read(self, opened: list[Path]) -> Iterator[Record]:
        for place, text in self.rows:
            record = parse_record(text, f"{self.file}, {place}" if self.file else place, self.home, opened)
            if self.file.rpartition("/")[2].startswith("metadata."):
                record.head.split = record.head.split or values.split_of_folders(record.head.path_id or "")
            yield record


class Tar(Struct, frozen=True, tag=True):
    path: str
    stamp: Stamp
    with_records: bool = True

    def read(self, opened: list[Path]) -> Iterator[Record]:
        path = Path(self.path)
        home = Home(str(path.parent), str(path.parent))
        for stem, audio, text in tars.pairs(path, self.stamp, self.with_records):
            record = parse_record(text or b"{}", f"{path.name}, {stem}", home, opened)
            if audio:
                record.head.audio, record.head.path_id = audio, path_id(audio.name)
            yield record


class JsonFiles(Struct, frozen=True, tag=True):
    files: list[tuple[str, Stamp]]

    def read(self, opened: list[Path]) -> Iterator[Record]:
        for file, _ in self.files:
            for batch in _manifest(Path(file), Path(file).parent):
                yield from batch.read(opened)


Batch = Rows | Tar | JsonFiles


def read_records(path: Path) -> Iterator[Record]:
    """The records of an input, one by one, without touching the audio. Check each one's `head.fault`."""
    for batch in list_input(path):
        yield from batch.read([])


def list_input(path: Path) -> Iterator[Batch]:
    _require(path, "The input")
    if path.is_dir():
        return _folder(path)
    suffix = path.suffix.lower()
    if suffix in TABLE_SUFFIXES:
        return _manifest(path, path.parent)
    if suffix == ".tar" or is_recording(path):
        return _files([path], path.parent)
    raise UsageError(
        f"{path} is not a manifest, a plain TAR or a recording. "
        "Save a spreadsheet as CSV UTF-8, and unpack a compressed archive."
    )


def list_rows(rows: Iterable[object], path: Path) -> Iterator[Batch]:
    """Rows made in memory from what is at `path`."""
    encoded = ((f"row {number}", msgspec.json.encode(row)) for number, row in enumerate(rows, 1))
    return _in_batches(encoded, path.name, _home(path, path))


def list_audio(path: Path) -> Iterator[Batch]:
    """The recordings under `--audio`, without any records."""
    _require(path, "--audio")
    files, root = (walk(path), path) if path.is_dir() else ([path], path.parent)
    return _files(files, root, with_records=False)


def list_annotations(path: Path) -> Iterator[Batch]:
    _require(path, "--annotations")
    if not path.is_dir():
        yield from _manifest(path, path.parent)
        return
    files = [file for file in walk(path) if file.suffix.lower() in JSON_SUFFIXES]
    if not files:
        raise UsageError(f"--annotations {path} holds no .json or .jsonl file.")
    stamped = [(str(file.absolute()), stamp(file)) for file in files]
    yield from map(JsonFiles, batched((f for f in stamped if f[1][0] <= _BATCH_BYTES), _BATCH_FILES))
    for file, (size, _, _) in stamped:
        if size > _BATCH_BYTES:
            yield from _manifest(Path(file), Path(file).parent)


def _require(path: Path, role: str) -> None:
    if not path.exists():
        raise UsageError(f"{role} {path} does not exist.")


def _folder(folder: Path) -> Iterator[Batch]:
    if (folder / "export-lock.json").exists():
        raise UsageError(
            f"{folder} is a release, which holds no recordings. Give the input that it was made of."
        )
    if (folder / "inventory.json").is_file():
        yield from _files(_inventory(folder), folder)
        return
    files = list(walk(folder))
    # A manifest speaks for the folder that it is in, and for all below it.
    manifests: dict[Path, Path] = {}
    candidates = [file for file in files if file.name in _FOLDER_MANIFESTS]
    for file in sorted(candidates, key=lambda file: (len(file.parts), _FOLDER_MANIFESTS.index(file.name))):
        if manifests.keys().isdisjoint(file.parents):
            manifests[file.parent] = file
    for manifest in manifests.values():
        note(f"Reading {manifest}: in its folder, only the recordings that it lists are used.")
        yield from _manifest(manifest, folder)
    yield from _files((f for f in files if not manifests or manifests.keys().isdisjoint(f.parents)), folder)


class _Listed(Struct):
    path: str


def _inventory(folder: Path) -> list[Path]:
    """LAION lists its source TARs; the same folder may hold other TARs, such as its own tokenised ones."""
    try:
        listed = msgspec.json.decode((folder / "inventory.json").read_bytes(), type=list[_Listed])
    except msgspec.DecodeError as error:
        raise DataError(f"{folder / 'inventory.json'} must be a list of {{path}} objects: {error}") from error
    if missing := [entry.path for entry in listed if not (folder / entry.path).is_file()]:
        raise DataError(
            f"{len(missing)} of the {len(listed)} files in {folder / 'inventory.json'} are missing, such as "
            f"{missing[0]}. Finish the download, or give the folder that holds the TARs to use only those."
        )
    return [folder / entry.path for entry in listed]


def _manifest(path: Path, root: Path) -> Iterator[Rows]:
    rows = json_records(path) if path.suffix.lower() in JSON_SUFFIXES else _table_rows(path)
    return _in_batches(rows, path.name if path.parent == root else str(path), _home(path.parent, root))


def _table_rows(path: Path) -> Iterator[tuple[str, bytes]]:
    for number, row in enumerate(read_table(path, is_known)):
        for header, column in misspellings(row.cells).items() if number == 0 else ():
            note(f"Note: the column {header!r} of {path.name} is only kept. Did you mean {column!r}?")
        yield row.place, msgspec.json.encode(row.cells, enc_hook=str)


def _files(files: Iterable[Path], root: Path, with_records: bool = True) -> Iterator[Batch]:
    files = list(files)
    for file in files:
        if file.suffix.lower() == ".tar":
            yield Tar(str(file.absolute()), stamp(file), with_records)

    def row(file: Path) -> tuple[str, bytes]:
        cells = {"audio": str(file.relative_to(root))}
        if with_records and (transcript := transcript_beside(file)):
            cells["transcript"] = transcript
        try:
            return cells["audio"], msgspec.json.encode(cells)
        except UnicodeEncodeError as error:
            raise DataError(f"The name of {str(file)!a} is not UTF-8. Rename the file.") from error

    yield from _in_batches(map(row, filter(is_recording, files)), "", _home(root, root))


def transcript_beside(recording: Path) -> str | None:
    """The text of `take.txt`, for `take.wav`."""
    path = recording.with_suffix(".txt")
    if not path.is_file():
        return None
    if path.stat().st_size > MAX_RECORD_BYTES:
        raise DataError(f"{path} is over the limit of {MAX_RECORD_BYTES:,} bytes for a transcript.")
    return " ".join("".join(read_lines(path)).split())


def _home(folder: Path, root: Path) -> Home:
    return Home(str(root.resolve() / folder.relative_to(root)), str(root.resolve()))


def _in_batches(rows: Iterable[tuple[str, bytes]], file: str, home: Home) -> Iterator[Rows]:
    for batch in batched(rows, _BATCH_ROWS, lambda row: len(row[1]), _BATCH_BYTES):
        yield Rows(file, home, batch)
