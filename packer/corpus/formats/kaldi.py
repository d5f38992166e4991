"""Kaldi's data folders: `wav.scp`, and perhaps `segments`, `text`, `utt2spk`, `utt2lang` and `spk2gender`."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from packer.core.errors import DataError
from packer.corpus import tables
from packer.corpus.formats.sections import Entry, entry_sections
from packer.corpus.listing import Listing
from packer.corpus.rows import Part

_COLUMNS = {"text": "transcript", "utt2spk": "voice", "utt2lang": "language"}
_FILES = ("wav.scp", "segments", *_COLUMNS, "spk2gender", "spk2utt")
_IN_AN_ARCHIVE = re.compile(r"\.ark:\d+")
_SAMPLED_NAMES = 20


def parts(listing: Listing) -> Iterator[Part]:
    lists = listing.find(r"wav\.scp")
    folders, spanned = {path.parent for path in lists}, []
    for path in lists:
        if not folders.isdisjoint(path.parent.parents):  # such as split4/1, a share of the folder above
            continue
        files = {file.name.lower(): file for file in path.parent.iterdir() if file.name.lower() in _FILES}
        listing.claim(files.values())
        recordings = _recordings(path)
        names = list(islice(recordings.values(), _SAMPLED_NAMES))
        home = listing.home(path, listing.audio_folder(path, names))
        sources = {column: name for name, column in _COLUMNS.items()} | {
            "audio": "wav.scp",
            "gender": "spk2gender",
        }
        sources |= dict.fromkeys(("id", "start", "end"), "segments" if "segments" in files else "wav.scp")
        sections = entry_sections(_entries(files, recordings), listing.shown(path.parent), home)
        yield Part("Kaldi folder", path.parent, sections, sources)
        spanned.append(listing.spanned(path, home, names))
    listing.cover(spanned)


def keyed_lines(path: Path) -> dict[str, str]:
    """Each line's first word, and the rest of that line."""
    found: dict[str, str] = {}
    for number, line in enumerate(tables.read_lines(path), 1):
        if words := line.removeprefix("\ufeff").split(maxsplit=1):
            rest = words[1].strip() if len(words) > 1 else ""
            if found.setdefault(words[0], rest) != rest:
                raise DataError(f"{path}, line {number}: {words[0][:80]!r} is listed twice. Delete one line.")
    return found


def _recordings(path: Path) -> dict[str, str]:
    recordings = keyed_lines(path)
    for key, audio in recordings.items():
        if audio.endswith("|"):
            raise DataError(
                f"{path}: {key[:80]!r} is a command, and packer never runs one: {audio[:80]!r}. "
                "Put the file's own path there: packer decodes and resamples it."
            )
        if _IN_AN_ARCHIVE.search(audio):
            raise DataError(
                f"{path}: {key[:80]!r} is inside a Kaldi archive. Save it as a file, and list that."
            )
    return recordings


def _entries(files: dict[str, Path], recordings: dict[str, str]) -> Iterator[Entry]:
    columns = {column: keyed_lines(files[name]) for name, column in _COLUMNS.items() if name in files}
    genders = keyed_lines(files["spk2gender"]) if "spk2gender" in files else {}
    if "voice" not in columns and "spk2utt" in files:
        voices = keyed_lines(files["spk2utt"]).items()
        columns["voice"] = {clip: voice for voice, clips in voices for clip in clips.split()}
    segments = keyed_lines(files["segments"]) if "segments" in files else None
    clips = recordings if segments is None else segments
    for clip_id in clips | columns.get("transcript", {}):
        cells, fault = {"id": clip_id}, None
        if clip_id not in clips:
            fault = f"`text` has it, but `{'wav.scp' if segments is None else 'segments'}` does not"
        elif segments is None:
            cells["audio"] = recordings[clip_id]
        elif len(words := segments[clip_id].split()) != 3:
            fault = "its line of `segments` must be an id, a recording, a start and an end, with no channel"
        elif words[0] not in recordings:
            fault = f"its recording, {words[0][:80]!r}, is not in wav.scp"
        else:
            cells |= {"audio": recordings[words[0]], "start": words[1]}
            if not re.fullmatch(r"-1(\.0*)?", words[2]):  # which stands for the recording's end
                cells["end"] = words[2]
        cells |= {column: cell for column, by_id in columns.items() if (cell := by_id.get(clip_id))}
        if gender := genders.get(cells.get("voice", "")):
            cells["gender"] = gender
        yield Entry(clip_id, cells, fault)
