"""Recognising the files that `packer cut` wrote, so that the pieces of a recording stay in one split.

They are known by their paths, `audio/NAME-HASH/0000.flac`, and so also when they come without their manifest.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from packer.core.arrays import replaced, rows_where
from packer.core.records import Split

_FILE = r"(^|[/\\])[0-9]{4,}\.(flac|wav)$"
_PATH = r"(?s)^(?P<folder>.*/([^/]*-)?[0-9a-f]{8})/[^/]*$"


class _Labels(Struct, frozen=True):
    """What a row of the cut's manifest says of its recording."""

    audio: str = ""
    scenario: str | None = None
    subset: str | None = None
    split: Split | None = None


def label_pieces(cells: dict[str, pa.Array]) -> None:
    """A piece without a scenario gets its recording's labels, or else its folder's name as a scenario."""
    if not cells["scenario"].null_count:
        return
    rows = rows_where(pc.and_(cells["scenario"].is_null(), pc.match_substring_regex(cells["name"], _FILE)))
    containers, names = (cells[name].take(rows).cast(pa.string()) for name in ("container", "name"))
    paths = pc.replace_substring(pc.binary_join_element_wise(containers, names, "/"), "\\", "/")
    is_piece = pc.match_substring_regex(paths, _PATH).fill_null(False)
    rows = rows[rows_where(is_piece)]
    manifest = cache(lambda cut: dict(_read_manifest(cut)))

    @cache
    def labels_of(folder: str) -> _Labels:
        path = Path(folder)
        known = manifest(path.parent.parent).get(path.name)
        if known and known.scenario:
            return known
        return _Labels(scenario=path.name if known or not path.name[-8:].isdigit() else None)  # may be a date

    found = zip(containers.filter(is_piece).to_pylist(), names.filter(is_piece).to_pylist(), strict=True)
    labels = [labels_of(os.path.dirname(os.path.join(at, name.replace("\\", "/")))) for at, name in found]  # noqa: PTH120
    for name in ("scenario", "subset", "split") if labels else ():
        column = cells[name].cast(pa.string())
        theirs = pa.array([getattr(own, name) for own in labels], pa.string())
        cells[name] = replaced(column, rows, pc.coalesce(column.take(rows), theirs)).cast(cells[name].type)


def _read_manifest(cut: Path) -> Iterator[tuple[str, _Labels]]:
    """By the name of each recording's folder. The user may have edited the manifest, or removed it."""
    with suppress(OSError), (cut / "clips.jsonl").open("rb") as lines:
        for line in lines:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                labels = msgspec.json.decode(line, type=_Labels)
                yield Path(labels.audio).parent.name, labels
