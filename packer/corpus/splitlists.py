"""Lists such as `test.txt` or `metadata_val.csv`, which give splits to clips read from elsewhere."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from packer.core.arrays import replaced, rows_where, to_numpy
from packer.core.errors import DataError
from packer.core.records import Split
from packer.corpus import tables
from packer.corpus.listing import AUDIO, folded, suffix_of
from packer.corpus.locating import Cells
from packer.corpus.splitnames import split_of_name
from packer.corpus.survey import Survey

_KINDS = (".txt", ".list", ".lst", ".csv", ".tsv")
_END_OF_NAME = re.compile(r"[|\t,;]")


def apply_split_lists(cells: Cells, survey: Survey) -> None:
    """A list counts if most of its lines start with a clip's id or path, or with a file name that is unique.

    Lists that hold out clips leave all others to train, unless there is a list for that too.
    """
    lists = [
        (path, split)
        for path in survey.unread
        if suffix_of(path) in _KINDS and (split := split_of_name(Path(path).name))
    ]
    if not lists or not cells["split"].null_count:
        return
    rows_by_name, containers = _rows_by_name(cells), cells["container"].cast(pa.string())
    assigned: dict[int, tuple[Split, str]] = {}
    read = set()
    for path, split in lists:
        names = _first_cells(Path(path))
        found = [
            rows
            for name in names
            if (rows := rows_by_name.get(name) or rows_by_name.get(name.rpartition("/")[2]))
        ]
        if len(found) * 2 < len(names) or not found:
            continue
        read.add(path)
        survey.remarks.append(f"{path} puts {sum(map(len, found)):,} clips in {split}.")
        for row in (row for rows in found for row in rows):
            if (first := assigned.setdefault(row, (split, path)))[0] != split:
                raise DataError(
                    f"{first[1]} and {path} both list {cells['id'][row]}. Keep it in one of them."
                )
    if not assigned:
        return
    survey.unread = [path for path in survey.unread if path not in read]
    rest = None if any(split == "train" for split, _ in assigned.values()) else "train"
    # A list speaks only for the corpus in which it lies.
    near = {containers[row].as_py() for row in assigned}
    unsplit = rows_where(cells["split"].is_null())
    homes = to_numpy(containers.take(unsplit))
    splits = [
        assigned.get(row, (rest if home in near else None,))[0]
        for row, home in zip(unsplit.tolist(), homes, strict=True)
    ]
    cells["split"] = replaced(cells["split"], unsplit, splits)


def _rows_by_name(cells: Cells) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = defaultdict(list)
    paths_by_stem = defaultdict(set)
    for row, (clip_id, name) in enumerate(zip(to_numpy(cells["id"]), to_numpy(cells["name"]), strict=True)):
        path = _plain(name or clip_id)
        paths_by_stem[path.rpartition("/")[2]].add(path)
        for key in {clip_id.casefold(), path}:
            rows[key].append(row)
    return {stem: rows[paths.pop()] for stem, paths in paths_by_stem.items() if len(paths) == 1} | rows


def _first_cells(path: Path) -> list[str]:
    with suppress(DataError, OSError):  # such a file is not a list
        return [_plain(_END_OF_NAME.split(line, 1)[0]) for line in tables.read_lines(path) if line.strip()]
    return []


def _plain(name: str) -> str:
    name = name.strip().strip('"').replace("\\", "/").removeprefix("./")
    return folded(os.path.splitext(name)[0] if suffix_of(name) in AUDIO else name)
