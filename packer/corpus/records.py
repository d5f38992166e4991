"""One record to a `Row`. Its columns may have packer's names, or the near-synonyms that other tools use."""

import os
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import asdict, replace

from packer.core.errors import ClipError
from packer.core.limits import MAX_ID_CHARS
from packer.core.records import Delivery, Notes, SourceClip, WordsSource
from packer.corpus import laion, timed, values
from packer.corpus.headers import Renames, our_name, renamed, sort_headers, uses_of
from packer.corpus.pathfields import path_fields
from packer.corpus.rows import Home, Row
from packer.corpus.splitnames import split_of_folders
from packer.corpus.tables import Members, members_of, parse_json, read_json
from packer.scores.names import SCORE_KEYS, is_exact_score_name, score_key, score_name

Value = TypeVar("Value")

SPAN = ("start", "end", "offset")

_STRUCTURED = ("words", "sentences", "events", "scores", "embedding", "made_from")
_LABELS = ("id", "language", "scenario", "subset", "split", "voice")
_WORDS_SOURCES: dict[str, WordsSource] = {"transcript": "transcript", "recognised": "recognised"}
_DELIVERIES: dict[str, Delivery] = {"free": "free", "contained": "contained"}
_SPAN_DIGITS = 6  # of a second: finer than a sample, and it makes offset + duration equal the next offset

_decode = msgspec.json.Decoder().decode


def parse_record(text: bytes, origin: str, home: Home, opened: list[Path], member: str | None = None) -> Row:
    """Never raises: a fault goes in the row, beside as much of the clip's identity as could be read.

    `opened` collects the JSON files that cells point to. `member` is the path of a recording that the
    record belongs to without naming it.
    """
    row = Row(origin, text)
    try:
        _fill(row, members_of(text), home, opened, member)
        if len(row.id or "") > MAX_ID_CHARS:
            row.id, row.path_id = None, row.name and id_of_path(row.name, home)
            raise ClipError(f"the id is over the limit of {MAX_ID_CHARS} characters")
    except (ClipError, msgspec.ValidationError) as error:
        row.fault = str(error)
    except RecursionError:
        row.fault = "the JSON is nested too deeply"
    return row


def path_id(path: str) -> str | None:
    path = path.replace("\\", "/")
    stem, _, suffix = path.rpartition(".")
    is_usual = stem[-1:].isalnum() and suffix.isalnum()  # `splitext` takes longer than all else in a row
    return values.text(stem if is_usual else os.path.splitext(path)[0], "id")


def unread_labels(renames: Renames) -> list[str]:
    """The labels that `--column NAME=` says not to read, wherever they come from."""
    return [ours for ours, theirs in renames if not theirs and ours in _LABELS]


def _fill(row: Row, members: Members, home: Home, opened: list[Path], member: str | None) -> None:
    row.uses = uses_of(tuple(members), home.renames)
    if home.renames:
        members = {new: members[old] for new, old in renamed(tuple(members), home.renames).items()}
    if home.path_fields:
        members = _with_path_fields(members, home, member)
    headers = sort_headers(tuple(members))
    paths = [header for header in headers.paths if _opens_with(members[header], b'"')]
    consumed = laion.fill(row, members, names_a_file=bool(paths))
    # Whatever LAION's members said, a plain column wins: a stray key must not erase it.
    cells = {column: _decode(members[h]) for column, h in headers.columns.items() if h not in consumed}
    try:
        _fill_identity(row, cells, home)
        folders = member.rpartition("/")[0] if member else folders_in_id(row.name or "", home)
        row.split = row.split or home.split or (split_of_folders(folders) if member or row.name else None)
        for name in unread_labels(home.renames):
            setattr(row, name, None)
        if row.name:
            paths.append(headers.columns["audio"])
        for column in _STRUCTURED:
            if isinstance(cell := cells.get(column), str):
                cells[column], is_file = _structure(cell, column, home, opened)
                if is_file:
                    members[headers.columns[column]] = Raw(msgspec.json.encode(cells[column]))
    finally:
        row.record = msgspec.json.encode({h: raw for h, raw in members.items() if h not in paths})

    scores = {header: _decode(members[header]) for header in headers.scores}
    labels = [header for header, cell in scores.items() if _is_a_label(header, cell)]
    _fill_notes(row, cells, {str(score_name(h)): cell for h, cell in scores.items() if h not in labels})
    laion.fill_from_ears(row, members, consumed)
    for header in headers.own + labels:
        if header == "measurements":
            row.measurements.update(_numbers(_nested(_decode(members[header]))))
        elif not _opens_with(members[header], b"[{n"):  # a list, an object or null
            cell = _decode(members[header])
            if (cell := values.own_cell(cell)) is not None:
                row.cells[header] = cell


def _is_a_label(header: str, cell: object) -> bool:
    """`interest` may be a score in lower case, or a column of the user's that holds words."""
    if type(cell) in (int, float) or is_exact_score_name(header):
        return False
    try:
        values.number(cell, header)
    except ClipError:
        return True
    return False


def _with_path_fields(members: Members, home: Home, member: str | None) -> Members:
    """The pattern's columns replace the record's own."""
    assert home.path_fields
    if member is None:
        header = sort_headers(tuple(members)).columns.get("audio", "")
        if not isinstance(typed := _decode(members.get(header, b"null")), str):
            raise ClipError("it has no path from which --path-fields could take columns")
        full = os.path.normpath(os.path.join(home.folder, typed.strip().replace("\\", "/")))
        member = full.removeprefix(home.root.rstrip("/") + "/")
    fields = {our_name(name) or name: text for name, text in path_fields(home.path_fields, member).items()}
    kept = renamed(tuple(members), tuple((name, "") for name in fields))
    encoded = {name: Raw(msgspec.json.encode(text)) for name, text in fields.items()}
    return {new: members[old] for new, old in kept.items()} | encoded


def _opens_with(raw: Raw, characters: bytes) -> bool:
    return memoryview(raw)[0] in characters


def _structure(cell: str, column: str, home: Home, opened: list[Path]) -> tuple[object, bool]:
    """The JSON in a cell of text, or in the file that the cell names, and whether it was a file."""
    try:
        if cell.lstrip()[:1] in ("[", "{", ""):
            return parse_json(cell.strip().encode() or b"null"), False
        opened.append(Path(home.folder, cell.strip().replace("\\", "/")))
        return read_json(opened[-1]), True
    except ClipError as error:
        raise ClipError(f"{column} must hold JSON or the path of a JSON file: {error}") from error


def _fill_identity(row: Row, cells: dict[str, Any], home: Home) -> None:
    row.id = values.text(cells.get("id"), "id") or row.id
    audio = cells.get("audio")
    if isinstance(audio, dict):  # a `datasets` column, or facts about the audio
        if audio.get("bytes"):
            raise ClipError("audio inside a table is read only from Parquet; save it as files instead")
        cells["sha256"] = cells.get("sha256") or audio.get("sha256")
        audio = audio.get("path")
    if values.text(audio, "audio"):
        row.container, row.name = home.folder, str(audio)
        row.path_id = None if row.id else id_of_path(row.name, home)
    for column, (field, parse) in FIELDS.items():
        if (cell := cells.get(column)) is not None and (value := parse(cell)) is not None:
            setattr(row, field, value)
    if not cells.keys().isdisjoint(SPAN):
        start, end, offset = (values.seconds(cells.get(name), name) for name in SPAN)
        row.start, row.end = span_of(start, end, offset, row.duration_s)


# For each of these columns, the field of `Row` that it fills, and how.
FIELDS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "sha256": ("sha256", values.sha256),
    "scenario": ("scenario", lambda cell: values.label(cell, "scenario")),
    "subset": ("subset", lambda cell: values.label(cell, "subset")),
    "voice": ("voice", lambda cell: values.label(cell, "voice")),
    "split": ("split", values.split),
    "language": ("language", values.language),
    "duration": ("duration_s", lambda cell: values.seconds(cell, "duration")),
}


def span_of(
    start: float | None, end: float | None, offset: float | None, duration_s: float | None
) -> tuple[float | None, float | None]:
    """A duration alone is only checked. Beside a start or an offset, it gives the end."""
    if start is not None and offset is not None and abs(start - offset) > 10**-_SPAN_DIGITS:
        raise ClipError(f"start is {start:g} s but offset is {offset:g} s; give only one of them")
    start = offset if start is None else start
    if end is None and start is not None and duration_s is not None:
        end = start + duration_s
    if (start or 0) < 0 or (end is not None and end <= (start or 0)):
        shown_end = "the end" if end is None else f"{end:g} s"
        raise ClipError(f"the span from {start or 0:g} s to {shown_end} starts before zero, or has no length")
    if not start and end is None:
        return None, None
    return round(start or 0.0, _SPAN_DIGITS), None if end is None else round(end, _SPAN_DIGITS)


def id_of_path(typed: str, home: Home) -> str | None:
    folder, slash, name = typed.strip().replace("\\", "/").rpartition("/")
    return path_id(_folders_from_root(folder + slash, home.folder, home.root) + name)


def folders_in_id(typed: str, home: Home) -> str:
    folder, slash, _ = typed.strip().replace("\\", "/").rpartition("/")
    return _folders_from_root(folder + slash, home.folder, home.root)


@lru_cache(4096)
def _folders_from_root(typed: str, start: str, root: str) -> str:
    """Empty, or ending in a slash."""
    full = os.path.normpath(os.path.join(start, typed)).rstrip("/") + "/"
    if typed[1:3] != ":/" and full.startswith(inside := root.rstrip("/") + "/"):
        return full.removeprefix(inside)
    if typed.startswith("/") or typed[1:3] == ":/":  # the folders above say where the user keeps things
        return f"{PureWindowsPath(typed).name}/".lstrip("/")
    return f"{os.path.normpath(typed)}/".removeprefix("./")


def delivery_of(cell: object) -> Delivery | None:
    return _DELIVERIES.get(str(cell).strip().casefold())


def _fill_notes(row: Row, cells: dict[str, Any], score_columns: dict[str, object]) -> None:
    def given(column: str, parse: Callable[[Any], Value]) -> Value | None:
        return None if cells.get(column) is None else parse(cells[column])

    scores = (values.scores(score_columns or None) or {}) | (values.scores(cells.get("scores")) or {})
    if cells.get("scores") and not cells["scores"].keys() <= SCORE_KEYS.keys():
        row.measurements = {name: number for name, number in _numbers(cells["scores"]) if not score_key(name)}
    notes = Notes(
        caption=values.text(cells.get("caption"), "caption"),
        words=given("words", timed.words),
        transcript=values.text(cells.get("transcript"), "transcript"),
        script=values.text(cells.get("script"), "script"),
        sentences=given("sentences", timed.sentences),
        events=given("events", timed.events),
        scores=scores or None,
        embedding=given("embedding", _embedding),
        made_from=given("made_from", _source_clips),
        delivery=delivery_of(cells.get("delivery")),
        turns=given("words", timed.turns),
        words_source=_WORDS_SOURCES.get(str(cells.get("words_source"))),
    )
    if row.notes != _NO_NOTES:
        notes = replace(row.notes, **{name: v for name, v in asdict(notes).items() if v is not None})
    row.notes = notes


_NO_NOTES = Notes()


def _nested(cell: object) -> object:
    """A CSV holds an object as JSON text."""
    return parse_json(cell.encode()) if isinstance(cell, str) and cell.lstrip()[:1] == "{" else cell


def _numbers(value: object) -> Iterator[tuple[str, float]]:
    """Each number in an object, at any depth, by its own key."""
    for name, item in value.items() if isinstance(value, dict) else ():
        if type(item) in (int, float) and abs(item) < 1e300:
            yield name, float(item)
        else:
            yield from _numbers(item)


def _embedding(value: object) -> tuple[float, ...] | None:
    try:
        return msgspec.convert(value, tuple[float, ...]) or None
    except msgspec.ValidationError as error:
        raise ClipError(f"embedding must be a list of numbers, not {values.shown(value)}") from error


def _source_clips(value: object) -> tuple[SourceClip, ...] | None:
    try:
        return msgspec.convert(value, tuple[SourceClip, ...]) or None
    except msgspec.ValidationError as error:
        raise ClipError(f"made_from must list clips as `packer mine --render` does: {error}") from error
