"""Lhotse's manifests: cuts, or else recordings with supervisions. Each supervision is a clip."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from packer.core.errors import ClipError, DataError
from packer.corpus import tables
from packer.corpus.formats.sections import Entry, entry_sections
from packer.corpus.headers import our_name
from packer.corpus.listing import Listing
from packer.corpus.rows import Part

Record = TypeVar("Record")
Channels = int | list[int]

_JSON = r"\.(json|jsonl)(\.gz)?"
_SLACK_S = 0.001  # Lhotse's own tolerance for times
_SAMPLED_NAMES = 20
_SOURCES = {"audio": "recording", "transcript": "text", "voice": "speaker"}


class _Source(Struct):
    type: str
    channels: list[int]
    source: Any


class _Transform(Struct):
    name: str


class _Recording(Struct):
    id: str
    sources: list[_Source]
    duration: float
    transforms: list[_Transform] | None = None


class _Supervision(Struct):
    id: str
    start: float
    duration: float
    recording_id: str | None = None
    channel: Channels = 0
    text: str | None = None
    language: str | None = None
    speaker: str | int | None = None
    gender: str | None = None
    custom: dict[str, Any] | None = None


class _Cut(Struct):
    id: str
    type: str
    start: float = 0.0
    duration: float = 0.0
    channel: Channels = 0
    supervisions: list[_Supervision] = []
    recording: _Recording | None = None
    custom: dict[str, Any] | None = None


def parts(listing: Listing) -> Iterator[Part]:
    found = listing.find(rf".*(cut|supervision).*{_JSON}" if listing.is_folder else rf".*{_JSON}")
    kinds = {path: _kind(path) for path in found}
    with_cuts = {path.parent for path, kind in kinds.items() if kind == "cuts"}
    spanned = []
    for path, kind in kinds.items():
        if kind == "cuts":
            read = _cut_entries
        elif kind == "supervisions" and path.parent not in with_cuts:  # cuts repeat them
            read = _supervision_entries
            listing.claim([_recordings_beside(path)])
        else:
            continue
        listing.claim([path])
        names = [
            entry.cells["audio"] for entry in islice(read(path), _SAMPLED_NAMES) if "audio" in entry.cells
        ]
        home = listing.home(path, listing.audio_folder(path, names))
        yield Part(f"Lhotse {kind}", path, entry_sections(read(path), listing.shown(path), home), _SOURCES)
        spanned.append(listing.spanned(path, home, names))
    listing.cover(spanned)


def _kind(path: Path) -> str | None:
    with suppress(DataError):  # it is then no manifest of Lhotse's, and another format may say why
        for _, text in islice(tables.json_records(path), 1):
            first = tables.members_of(text)
            if re.fullmatch(rb'"(Mono|Multi|Mixed|Padding)?Cut"', bytes(first.get("type", b""))):
                return "cuts"
            if (
                first.keys() >= {"id", "recording_id", "start", "duration", "channel"}
                and "audio" not in first
            ):
                return "supervisions"
    return None


def _recordings_beside(supervisions: Path) -> Path:
    path = supervisions.with_name(supervisions.name.replace("supervision", "recording"))
    if path == supervisions or not path.is_file():
        raise DataError(
            f"{supervisions} holds Lhotse supervisions. Put their recordings beside it, in a file of the "
            "same name with `recordings` for `supervisions`, or give a manifest of cuts."
        )
    return path


def _records(path: Path, kind: type[Record]) -> Iterator[tuple[str, Record]]:
    for place, text in tables.json_records(path):
        try:
            yield place, msgspec.convert(tables.parse_json(text), kind)
        except (ClipError, msgspec.ValidationError) as error:
            raise DataError(
                f"{path}, {place}: this is not a record as Lhotse writes them: {error}."
            ) from error


def _cut_entries(path: Path) -> Iterator[Entry]:
    for place, cut in _records(path, _Cut):
        if cut.recording is None:
            mixed = f"a {cut.type} is not a span of one recording; save its audio with `CutSet.save_audios`"
            yield Entry(place, {"id": cut.id}, "the cut has no recording" if cut.duration else mixed)
            continue
        for supervision in cut.supervisions or [_Supervision(cut.id, 0.0, cut.duration, channel=cut.channel)]:
            entry = _entry(place, cut.recording, supervision, cut.start, cut.custom or {})
            if (
                supervision.start < -_SLACK_S
                or supervision.start + supervision.duration > cut.duration + _SLACK_S
            ):
                fault = "the cut holds only a part of its supervision; use `CutSet.trim_to_supervisions`"
                entry = Entry(place, {"id": f"{cut.id}/{supervision.id}"}, fault)
            yield entry


def _supervision_entries(path: Path) -> Iterator[Entry]:
    recordings = {recording.id: recording for _, recording in _records(_recordings_beside(path), _Recording)}
    for place, supervision in _records(path, _Supervision):
        if recording := recordings.get(supervision.recording_id or ""):
            yield _entry(place, recording, supervision, 0.0, {})
        else:
            yield Entry(place, {"id": supervision.id}, f"there is no recording {supervision.recording_id!r}")


def _entry(
    place: str, recording: _Recording, supervision: _Supervision, offset_s: float, custom: dict[str, Any]
) -> Entry:
    try:
        audio = _path(recording, supervision.channel)
    except ClipError as error:
        return Entry(place, {"id": supervision.id}, str(error))
    cells: dict[str, Any] = {"id": supervision.id, "audio": audio}
    start = max(offset_s + supervision.start, 0.0)
    if start > _SLACK_S or abs(supervision.duration - recording.duration) > _SLACK_S:
        cells["start"] = start
    cells |= {
        "duration": supervision.duration,
        "transcript": supervision.text,
        "voice": supervision.speaker,
        "language": supervision.language,
        "gender": supervision.gender,
    }
    cells = {name: cell for name, cell in cells.items() if cell is not None}
    return Entry(place, dict(_own(custom | (supervision.custom or {}))) | cells)


def _own(custom: dict[str, Any]) -> Iterable[tuple[str, Any]]:
    """Custom fields are columns like any other, but cannot move the clip, and stored arrays are left out."""
    for name, value in custom.items():
        moves = our_name(name) in ("audio", "start", "end", "offset")
        if not moves and not (
            isinstance(value, dict) and value.keys() & {"storage_type", "array", "sources"}
        ):
            yield name, value


def _path(recording: _Recording, channel: Channels) -> str:
    if changes := [
        transform.name for transform in recording.transforms or () if transform.name != "Resample"
    ]:
        raise ClipError(f"Lhotse changes its audio on loading ({changes[0]}); use `CutSet.save_audios` first")
    wanted = {channel} if isinstance(channel, int) else set(channel)
    source = next((source for source in recording.sources if set(source.channels) == wanted), None)
    if source is None:
        raise ClipError("its channels are not those of one file; save its audio with `CutSet.save_audios`")
    if source.type != "file" or not isinstance(source.source, str):
        raise ClipError(
            f"its audio is a {source.type[:20]!r} source; packer reads only files, and runs nothing"
        )
    return source.source
