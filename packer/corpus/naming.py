"""Ids and voices where several corpora meet: speaker `0` of one is not speaker `0` of another.

A name changes only where it clashes, and then in the later corpus. So adding an input renames nothing
that was there before. Releases count as the earliest.
"""

import re
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packer.core.arrays import Mask, Rows, group_rows, keys_of, replaced, rows_where, to_numpy
from packer.corpus.locating import Cells
from packer.corpus.rows import RELEASE
from packer.corpus.splitnames import before_split, split_of_name
from packer.corpus.survey import Survey

# The name of such a file does not tell its corpus from another; that of its folder does.
_NAMELESS = re.compile(r"(clips|metadata|manifest|validated)\..*|.*\.(tar|parquet)", re.IGNORECASE)
_PLAIN_FOLDERS = ("data", "filelists", "manifests")


def keep_apart(cells: Cells, survey: Survey, shared_voices: bool) -> Mask:
    """Renames the ids and voices that clash. Returns the clips of releases that a later input has too."""
    if len(survey.parts) == 1:
        return np.zeros(len(cells["id"]), bool)
    order = sorted(range(len(survey.parts)), key=lambda number: survey.parts[number].layout != RELEASE)
    parts = [survey.parts[number] for number in order]
    stops = [part.rows.stop for part in survey.parts]
    ranks = np.argsort(order)[np.searchsorted(stops, to_numpy(cells["row"]), side="right")]

    superseded = np.zeros(len(ranks), bool)
    if releases := sum(part.layout == RELEASE for part in parts):
        groups, firsts = group_rows(keys_of("audio", cells["sha256"], cells["start"], cells["end"]))
        latest = np.zeros(len(firsts), ranks.dtype)
        np.maximum.at(latest, groups, ranks)
        superseded = (ranks < releases) & (ranks < latest[groups])
        if superseded.any():
            twins = firsts.copy()
            twins[groups[superseded]] = np.flatnonzero(superseded)
            earlier = pc.if_else(superseded[twins[groups]], cells["split"].take(twins[groups]), None)
            cells["split"] = pc.coalesce(cells["split"], earlier)  # what was held out stays so
            survey.remarks.append(
                f"{superseded.sum():,} clips of a release give way to the same audio in another input."
            )

    # The same audio twice under one id is a duplicate, and must stay one.
    unhashed = (
        pc.if_else(cells["sha256"].is_null(), cells[n].cast(pa.string()), None) for n in ("container", "name")
    )
    groups, firsts = group_rows(
        keys_of("id", cells["id"], cells["sha256"], cells["start"], cells["end"], *unhashed)
    )
    earliest = np.full(len(firsts), len(parts))
    np.minimum.at(earliest, groups[~superseded], ranks[~superseded])
    prefixes = [_name_of(_nameable(part.path)) for part in parts]
    if example := _separate(cells, "id", np.where(superseded, -1, earliest[groups]), prefixes):
        survey.remarks.append(f"Some ids are in several parts of the input, so {example}.")

    if not shared_voices:
        corpora = [part.path if part.layout == RELEASE else _corpus_of(part.path) for part in parts]
        first: dict[Path, int] = {}
        owners = np.array([first.setdefault(corpus, rank) for rank, corpus in enumerate(corpora)])[ranks]
        if example := _separate(
            cells, "voice", np.where(superseded, -1, owners), list(map(_name_of, corpora))
        ):
            survey.remarks.append(
                f"Some voices have the same name in several corpora, so {example}. "
                "If they are the same people, pass --shared-voices."
            )
    return superseded


def told_apart(cells: Cells, path_ids: pa.Array) -> pa.Array:
    """The recordings inside a table or TAR may all be called `audio.wav`. Their hashes then name them."""
    rows = rows_where(
        pc.and_(pc.and_(cells["id"].is_null(), cells["offset"].is_valid()), cells["sha256"].is_valid())
    )
    if not len(rows):
        return path_ids
    names, hashes = path_ids.take(rows), cells["sha256"].take(rows)
    groups, _ = group_rows(keys_of("name", names))
    _, distinct = group_rows(keys_of("recording", names, hashes))
    shared = np.flatnonzero(np.bincount(groups[distinct])[groups] > 1)
    pairs = zip(names.take(shared).to_pylist(), hashes.take(shared).to_pylist(), strict=True)
    return replaced(path_ids, rows[shared], [f"{name}-{sha256.hex()[:12]}" for name, sha256 in pairs])


def _separate(cells: Cells, column: str, owners: Rows, prefixes: list[str]) -> str | None:
    """A name stays with its first owner, and the others put theirs before it. Returns an example."""
    names = cells[column]
    counted = (owners >= 0) & to_numpy(names.is_valid())
    groups, firsts = group_rows(keys_of(column, names))
    first_owners = np.full(len(firsts), len(prefixes))
    np.minimum.at(first_owners, groups[counted], owners[counted])
    clashing, example = counted & (owners > first_owners[groups]), None
    for owner in np.unique(owners[clashing]).tolist():
        rows, taken = rows_where(clashing & (owners == owner)), names.filter(counted)
        for prefix in (prefixes[owner] + (f"-{n}" if n > 1 else "") for n in count(1)):
            new = pc.binary_join_element_wise(prefix, names.take(rows), "/")
            if not pc.any(pc.is_in(taken, new)).as_py():
                break
        example = example or f"{names[rows[0]].as_py()!r} of {prefixes[owner]} is called {new[0].as_py()!r}"
        names = replaced(names, rows, new)
    cells[column] = names
    return example


def _nameable(path: Path) -> Path:
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    return (
        path.parent
        if path.is_file() and _NAMELESS.fullmatch(path.name) and not split_of_name(path.name)
        else path
    )


def _corpus_of(path: Path) -> Path:
    """The same for all splits of a corpus: `a` for `a/train`, `a/dev-clean` and `a/test.csv`."""
    path = _nameable(path)
    while split_of_name(path.name):
        path = path.parent / before_split(path.name).strip("-._ ")
    return path


def _name_of(path: Path) -> str:
    path = path.parent if path.name.lower() in _PLAIN_FOLDERS else path
    name = path.name.partition(".")[0] if path.is_file() else path.name
    return name.encode(errors="replace").decode() or "input"
