"""The short lists that steer a build: held-out groups, and clips marked as bad."""

from collections.abc import Callable
from pathlib import Path

from packer.core.errors import ClipError, DataError, UsageError
from packer.corpus import values
from packer.corpus.headers import column_name
from packer.corpus.tables import parse_json, read_lines, read_table

_MARKS = ("good", "bad")


def read_names(path: Path, read: Callable[[object, str], str | None] = values.label) -> frozenset[str]:
    """A JSON list, or one name a line."""
    lines = _lines(path)
    text = "".join(lines).strip()
    if not text:
        raise UsageError(f"{path} is empty. It should hold a JSON list, or one name a line.")
    try:
        names = (
            parse_json(text.encode()) if path.suffix.lower() == ".json" or text[:1] in ("[", "{") else lines
        )
        if not isinstance(names, list):
            raise ClipError("expected a JSON list, or one name a line")
        return frozenset(filter(None, (read(name, "each name") for name in names)))
    except ClipError as error:
        raise UsageError(f"{path}: {error}.") from error


def read_exclusions(path: Path) -> frozenset[str]:
    """Ids to leave out: a plain list, or a table of `id` and `mark`, such as the report's review saves."""
    first = "".join(_lines(path)).lstrip()[:1]
    if not first:  # a review in which nothing was marked
        return frozenset()
    if first != "{" and path.suffix.lower() not in (".csv", ".tsv", ".jsonl"):
        return read_names(path, values.text)
    marks = set()
    for row in read_table(path, lambda header: column_name(header) in ("id", "mark")):
        cells = {column_name(header): cell for header, cell in row.cells.items()}
        mark = str(cells.get("mark") or "").strip().lower()
        clip_id = values.text(cells.get("id"), f"{path}, {row.place}: id")
        if clip_id is None or mark not in (*_MARKS, ""):
            raise DataError(f"{path}, {row.place}: each row needs an id, and a mark must be good or bad.")
        marks.add((clip_id, mark))
    marked = any(mark for _, mark in marks)  # a table without marks is a plain list
    return frozenset(clip_id for clip_id, mark in marks if mark == "bad" or not marked)


def _lines(path: Path) -> list[str]:
    if not path.is_file():
        raise UsageError(f"{path} is not a file.")
    return list(read_lines(path))
