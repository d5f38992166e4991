"""One record in packer's own columns, or in the near-synonyms that other tools use."""

import os
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Raw, Struct

from packer.core.errors import ClipError
from packer.core.limits import MAX_ID_CHARS
from packer.core.records import Delivery, Notes
from packer.core.text import spoken_part
from packer.scores import score_name
from packer.sources import laion, timed, values
from packer.sources.jsontext import members_of, parse_json, read_json
from packer.sources.model import AudioRef, Head, Record
from packer.sources.tables import column_name

Value = TypeVar("Value")

# Where a record has several spellings of a column, the first here wins and the rest are just kept.
_SPELLINGS = {
    "audio": ("audio", "audio_filepath", "audio_path", "audio_file", "file_name", "filename", "file", "path"),
    "sha256": ("sha256", "audio_sha256"),
    "language": ("language", "lang"),
    "voice": ("voice", "speaker", "speaker_id"),
    "duration": ("duration", "duration_s"),
    "transcript": ("transcript", "text", "transcription", "sentence"),
    "words": ("words", "word_segments"),
    **{name: (name,) for name in ("id", "scenario", "subset", "split", "offset", "caption", "script")},
    **{name: (name,) for name in ("sentences", "events", "scores", "embedding", "delivery")},
}
_COLUMNS = {
    spelling: (column, rank) for column, names in _SPELLINGS.items() for rank, spelling in enumerate(names)
}
_STRUCTURED = ("words", "sentences", "events", "scores", "embedding")
_DELIVERIES: dict[str, Delivery] = {"free": "free", "contained": "contained"}


class Home(Struct, frozen=True):
    """Where a manifest is: its paths start from `folder`, and ids made from paths start from `root`."""

    folder: str
    root: str


def is_known(header: str) -> bool:
    return column_name(header) in _COLUMNS or score_name(header.strip()) is not None


def misspellings(headers: Iterable[str]) -> dict[str, str]:
    """Headers that are nearly one of our columns, which the record lacks."""
    headers = tuple(headers)
    lacking = [column for column in _SPELLINGS if column not in column_layout(headers).columns]
    near = {h: get_close_matches(column_name(h), lacking, 1, 0.82) for h in headers if not is_known(h)}
    return {header: matches[0] for header, matches in near.items() if matches}


def parse_record(text: bytes, origin: str, home: Home, opened: list[Path]) -> Record:
    """Never raises: a fault goes in the head, beside as much of the clip's identity as could be read.

    `opened` collects the JSON files that cells point to.
    """
    record = Record(Head(origin), Notes(), text)
    try:
        members = record.members = members_of(text)
        record.source = msgspec.json.encode(members)
        paths = [h for h in column_layout(tuple(members)).paths if bytes(members[h])[:1] == b'"']
        if paths or not laion.fill(record, members):  # LAION's records never name a file
            _fill(record, members, paths, home, opened)
        if len(record.head.id or "") > MAX_ID_CHARS:
            record.head.id = None
            raise ClipError(f"the id is over the limit of {MAX_ID_CHARS} characters")
    except (ClipError, msgspec.ValidationError) as error:
        record.head.fault = str(error)
    return record


def path_id(path: str) -> str | None:
    return values.text(os.path.splitext(path.replace("\\", "/"))[0], "id")


class Layout(NamedTuple):
    """What a record's headers are."""

    columns: dict[str, str]  # the one that holds each of ours
    scores: list[str]
    paths: list[str]  # every spelling of `audio`


@lru_cache(64)
def column_layout(headers: tuple[str, ...]) -> Layout:
    found = sorted((_COLUMNS[name], h) for h in headers if (name := column_name(h)) in _COLUMNS)
    return Layout(
        {column: header for (column, _), header in reversed(found)},
        [header for header in headers if score_name(header)],
        [header for (column, _), header in found if column == "audio"],
    )


def _fill(record: Record, members: dict[str, Raw], paths: list[str], home: Home, opened: list[Path]) -> None:
    headers, score_headers, _ = column_layout(tuple(members))
    cells = {column: msgspec.json.decode(members[header]) for column, header in headers.items()}
    _fill_head(record.head, cells, home)

    for header in {*paths, headers["audio"]} if record.head.audio else paths:
        del members[header]
    for column in _STRUCTURED:
        if isinstance(cell := cells.get(column), str):
            try:
                if cell.lstrip()[:1] in ("[", "{", ""):
                    cells[column] = parse_json(cell.strip().encode() or b"null")
                else:
                    opened.append(Path(home.folder, cell.strip().replace("\\", "/")))
                    cells[column] = read_json(opened[-1])
                    members[headers[column]] = Raw(msgspec.json.encode(cells[column]))
            except ClipError as error:
                raise ClipError(f"{column} must hold JSON or the path of a JSON file: {error}") from error
    record.source = msgspec.json.encode(members)

    def given(column: str, parse: Callable[[Any], Value]) -> Value | None:
        return None if cells.get(column) is None else parse(cells[column])

    plain_scores = values.scores({header: msgspec.json.decode(members[header]) for header in score_headers})
    record.notes = Notes(
        caption=values.text(cells.get("caption"), "caption"),
        words=given("words", timed.words),
        transcript=spoken_part(values.text(cells.get("transcript"), "transcript") or "") or None,
        script=values.text(cells.get("script"), "script"),
        sentences=given("sentences", timed.sentences),
        events=given("events", timed.events),
        scores={**(plain_scores or {}), **(values.scores(cells.get("scores")) or {})} or None,
        embedding=given("embedding", _embedding),
        delivery=_DELIVERIES.get(str(cells.get("delivery")).strip().casefold()),
    )
    if "humaneness_ears_medium" in members:
        laion.fill_from_ears(record, msgspec.json.decode(members["humaneness_ears_medium"]) or {})
    elif "scores_raw" in members or "burst_event_proposals" in members:
        laion.fill_from_ears(record, msgspec.json.decode(record.source))


def _fill_head(head: Head, cells: dict[str, Any], home: Home) -> None:
    head.id = values.text(cells.get("id"), "id")
    audio = cells.get("audio")
    if isinstance(audio, dict):  # a `datasets` column, or facts about the audio
        if audio.get("bytes"):
            raise ClipError(
                "audio stored inside the table is not read; save it as files and list their paths"
            )
        cells["sha256"] = cells.get("sha256") or audio.get("sha256")
        audio = audio.get("path")
    if values.text(audio, "audio"):
        _point_at(head, str(audio), home)
    head.sha256 = values.sha256(cells.get("sha256"))
    head.scenario = values.label(cells.get("scenario"), "scenario")
    head.subset = values.label(cells.get("subset"), "subset")
    head.voice = values.label(cells.get("voice"), "voice")
    head.split = values.split(cells.get("split"))
    head.language = values.language(cells.get("language"))
    head.duration_s = values.seconds(cells.get("duration"), "duration")
    if head.audio and values.seconds(cells.get("offset"), "offset"):
        raise ClipError("an offset into a recording is not supported; cut it first, with `packer cut`")


def _point_at(head: Head, typed: str, home: Home) -> None:
    head.typed_path = typed
    head.audio = AudioRef(os.path.join(home.folder, typed))
    posix = typed.strip().replace("\\", "/")
    full = os.path.normpath(os.path.join(home.folder, posix))
    if posix[1:3] != ":/" and full.startswith(inside := home.root.rstrip("/") + "/"):
        head.path_id = path_id(full.removeprefix(inside))
    elif posix.startswith("/") or posix[1:3] == ":/":  # the folders above say where the user keeps things
        path = PureWindowsPath(posix)
        head.path_id = path_id(f"{path.parent.name}/{path.name}".lstrip("/"))
    else:
        head.path_id = path_id(os.path.normpath(posix))


def _embedding(value: object) -> tuple[float, ...] | None:
    try:
        return msgspec.convert(value, tuple[float, ...]) or None
    except msgspec.ValidationError as error:
        raise ClipError(f"embedding must be a list of numbers, not {values.shown(value)}") from error
