"""Loose recordings, each perhaps with its text beside it: `.txt`, MFA's `.lab` or TextGrid, or a `.json`."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from packer.core.errors import ClipError, DataError
from packer.core.files import Stamp, file_stamp
from packer.core.limits import MAX_RECORD_BYTES
from packer.core.processes import batched
from packer.corpus import tables
from packer.corpus.formats.praat import grid_cells
from packer.corpus.formats.sections import Entry, rows_of
from packer.corpus.headers import sort_headers
from packer.corpus.listing import Listing, check_name, folded
from packer.corpus.records import parse_record, path_id
from packer.corpus.rows import Home, Part, Row, Section
from packer.corpus.splitnames import split_of_name

_TRANSCRIPTS = (".normalized.txt", ".txt", ".lab", ".original.txt")  # the first wins
_GRID, _RECORD = ".textgrid", ".json"
_OF_MFA = (".lab", _GRID)
_NOT_A_SPEAKER = {"audio", "clips", "corpus", "data", "flac", "mp3", "recordings", "wav", "wavs"}
_TIMED_LABEL = re.compile(r"[\d.]+ [\d.]+ \S+( [\d.]+ [\d.]+ \S+)+")
_SECTION_RECORDINGS = 2048


class _Recording(NamedTuple):
    audio: str  # from the root, as the others
    beside: dict[str, tuple[str, Stamp | None]]  # by ending
    voice: str | None


class _Recordings(Section, frozen=True):
    home: Home
    recordings: list[_Recording]

    def rows(self, opened: list[Path]) -> Iterator[Row]:
        for has_record, recordings in groupby(self.recordings, lambda recording: _RECORD in recording.beside):
            if has_record:
                yield from (self._row_of_record(recording, opened) for recording in recordings)
            else:
                entries = (entry for recording in recordings for entry in _entries(recording, self.home.root))
                yield from rows_of(entries, "", self.home, opened)

    def _row_of_record(self, recording: _Recording, opened: list[Path]) -> Row:
        name, _ = recording.beside[_RECORD]
        row = parse_record(Path(self.home.root, name).read_bytes(), name, self.home, opened, recording.audio)
        row.container, row.name, row.path_id = self.home.root, recording.audio, path_id(recording.audio)
        return row


def parts(listing: Listing) -> Iterator[Part]:
    found = {folder: names for folder, names in listing.files.recordings.items() if names}
    if not found:
        return
    listing.files.recordings.clear()
    beside = {folder: _beside(listing, folder, names) for folder, names in found.items()}
    endings = {ending for files in beside.values() for by_ending in files for ending in by_ending}
    speakers = _speakers(
        listing, [f for f in found if any(e in _OF_MFA for files in beside[f] for e in files)]
    )

    def recordings() -> Iterator[_Recording]:
        for folder, names in found.items():
            inside, voice = listing.relative(folder), folder.name if folder in speakers else None
            for name, files in zip(names, beside.pop(folder), strict=True):
                stamped = {e: (inside + n, file_stamp(os.path.join(folder, n))) for e, n in files.items()}
                yield _Recording(check_name(inside + name), stamped, voice)

    home = listing.home()
    texts = ", ".join(f"*{ending}" for ending in (*_TRANSCRIPTS, _GRID, _RECORD) if ending in endings)
    sources = {"audio": "the files", "voice": "the folders" if speakers else texts}
    sources |= dict.fromkeys(("transcript", "words", "start", "end"), texts)
    sections = (_Recordings(home, batch) for batch in batched(recordings(), _SECTION_RECORDINGS))
    yield Part("MFA corpus" if endings & set(_OF_MFA) else "recordings", listing.root, sections, sources)


def read_transcript(path: Path) -> str:
    if path.stat().st_size > MAX_RECORD_BYTES:
        raise DataError(f"{path} is over the limit of {MAX_RECORD_BYTES:,} bytes for a transcript.")
    return " ".join("".join(tables.read_lines(path)).split())


def _beside(listing: Listing, folder: Path, recordings: list[str]) -> list[dict[str, str]]:
    """For each recording, the names of the files that hold its text, by their endings."""
    others = listing.files.others.get(folder, []) if listing.is_folder else [f.name for f in folder.iterdir()]
    if not listing.with_records or not others:
        return [{}] * len(recordings)
    by_stem: dict[str, list[tuple[str, str]]] = {}
    for name in others:
        lowered = name.lower()
        if ending := next(
            (e for e in (".original.txt", *_TRANSCRIPTS, _GRID, _RECORD) if lowered.endswith(e)), None
        ):
            by_stem.setdefault(folded(name[: -len(ending)]), []).append((ending, name))
    stems = [os.path.splitext(name)[0] for name in recordings]
    taken, found, used = set(stems), [], set[str]()
    for recording, stem in zip(recordings, stems, strict=True):
        files = {}
        for ending, name in by_stem.get(folded(recording), []) + by_stem.get(folded(stem), []):
            # `Take.txt` is the text of `take.wav` only if there is no `Take.wav`, and no `take.txt`.
            if (its_stem := name[: -len(ending)]) == stem or (its_stem not in taken and ending not in files):
                files[ending] = name
        if _RECORD in files and (len(files) > 1 or not _is_record(listing, folder / files[_RECORD])):
            del files[_RECORD]
        used.update(files.values())
        found.append(files)
    listing.claim_names(folder, used)
    return found


def _is_record(listing: Listing, path: Path) -> bool:
    """Whether a JSON file says what is spoken, as those of an unpacked TAR do."""
    annotations = listing.source.annotations
    if annotations and path.resolve().is_relative_to(annotations.resolve()):
        return False
    with suppress(ClipError), path.open("rb") as file:
        headers = tuple(tables.members_of(file.read(MAX_RECORD_BYTES + 1)))
        return "procedural" in headers or not sort_headers(headers).columns.keys().isdisjoint(
            ("transcript", "words")
        )
    return False


def _speakers(listing: Listing, folders: list[Path]) -> set[Path]:
    """MFA wants a folder for each speaker. A single folder says nothing about who speaks."""
    named = {
        folder
        for folder in folders
        if folder != listing.root
        and folder.name.lower() not in _NOT_A_SPEAKER
        and not split_of_name(folder.name)
    }
    return named if len(named) > 1 else set()


def _entries(recording: _Recording, root: str) -> Iterator[Entry]:
    files = {ending: Path(root, name) for ending, (name, _) in recording.beside.items()}
    cells = {"audio": recording.audio} | ({"voice": recording.voice} if recording.voice else {})
    ending = next(filter(files.__contains__, _TRANSCRIPTS), None)
    transcript = read_transcript(files[ending]) if ending else ""
    try:
        if ending and _TIMED_LABEL.fullmatch(transcript):
            raise ClipError(f"{files[ending].name} holds timed labels, not a transcript; move it away")
        clips = [{"transcript": transcript} if transcript else {}]
        if _GRID in files:
            clips = grid_cells(files[_GRID], path_id(recording.audio) or "", transcript) or clips
    except ClipError as error:
        yield Entry(recording.audio, cells, str(error))
        return
    yield from (Entry(recording.audio, cells | clip) for clip in clips)
