"""Decides which clips may share a chain, and searches for chains of consecutive clips.

It reads the columns `track`, `position`, `voice`, `embedding` and `clone`. The search among takes in any
order is in `free_order.py`.
"""

import tempfile
from collections.abc import Collection, Iterator
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from packer.core.arrays import Mask, Rows, to_numpy
from packer.core.errors import DataError, UsageError
from packer.core.progress import note
from packer.core.records import SPLITS
from packer.corpus import Columns, values
from packer.curate.mining.free_order import FreeOrder
from packer.curate.mining.rules import (
    LONGEST,
    SLACK,
    TIERS,
    RuleScores,
    SpeakerCheck,
    Tally,
    at_least,
    tiers_reached,
)
from packer.scores.ranks import Floats

Order = Literal["source", "free"]

_YES = ("true", "yes", "y", "x", "1", "wahr", "ja")
_NO = ("false", "no", "n", "0", "falsch", "nein")


class SourceOrder:
    """Searches windows of consecutive clips. Which clips are neighbours is worked out once for all axes."""

    def __init__(self, tracks: Rows, voices: Rows, positions: Floats, speakers: SpeakerCheck | None) -> None:
        """Each array has a value for every clip. Track -1 means no track. A change of voice ends a chain."""
        rows = np.flatnonzero(tracks >= 0)
        self._rows = rows = rows[np.lexsort((positions[rows], tracks[rows]))]
        self._in_row_order = len(rows) == len(tracks) and bool((np.diff(rows) == 1).all())
        self._linked = (np.diff(tracks[rows]) == 0) & (np.diff(voices[rows]) == 0)
        self._anchored = {}  # by length: whether a window's last clip is like its first
        if speakers:
            self._anchored = {k: speakers.alike(rows[: 1 - k], rows[k - 1 :]) for k in range(2, LONGEST + 1)}
            self._linked &= self._anchored[2]

    def _windows(self, scores: RuleScores) -> Iterator[tuple[int, Rows, Floats]]:
        """For each length, the starts of the windows whose every step is allowed, and their changes."""
        scores = scores if self._in_row_order else scores.take(self._rows)
        steps = scores.may_step(np.s_[:-1], np.s_[1:]) & self._linked
        starts = np.flatnonzero(steps)
        steps = np.append(steps, False)
        for length in range(2, max(scores.rule.lengths) + 1):
            if length > 2:
                starts = starts[steps[starts + length - 2]]
            if self._anchored:
                starts = starts[self._anchored[length][starts]]
            if length in scores.rule.lengths:
                yield length, starts, scores.change(starts, starts + length - 1)

    def count(self, scores: RuleScores) -> Tally:
        tiers, qualifying = {}, 0
        for length, _, change in self._windows(scores):
            tiers[length] = at_least(np.bincount(tiers_reached(change), minlength=len(TIERS) + 1))
            qualifying += int((change >= scores.rule.min_change - SLACK).sum())
        return Tally(tiers, qualifying)

    def chains(self, scores: RuleScores, overlapping: bool) -> Rows:
        """Row numbers, `[chains, LONGEST]`, padded with -1. Sorted by largest change, then fewest clips."""
        found = []
        for length, starts, change in self._windows(scores):
            enough = change >= scores.rule.min_change - SLACK
            found.append((starts[enough], np.full(enough.sum(), length), change[enough]))
        starts, lengths, change = map(np.concatenate, zip(*found, strict=True))
        best = np.argsort(-change.round(12), kind="stable")
        if not overlapping:
            best = best[_disjoint(starts[best], lengths[best], len(self._rows))]
        offsets = np.arange(LONGEST)
        rows = self._rows.take(starts[best, None] + offsets, mode="clip")
        return np.where(offsets < lengths[best, None], rows, -1)


def _disjoint(starts: Rows, lengths: Rows, clips: int) -> Rows:
    """Goes through the windows in order, and keeps those that share no clip with one already kept."""
    used = bytearray(clips)
    kept = []
    for index, (start, length) in enumerate(zip(starts.tolist(), lengths.tolist(), strict=True)):
        if used.find(1, start, start + length) < 0:
            used[start : start + length] = b"\1" * length
            kept.append(index)
    return np.array(kept, np.intp)


def speaker_check(table: Columns, clones: Collection[str] = ()) -> SpeakerCheck | None:
    """Returns None if the input has no embeddings."""
    embeddings = _unit_embeddings(table)
    return None if embeddings is None else SpeakerCheck(embeddings, _clones(table, clones))


def search_of(
    table: Columns, order: Order, speakers: SpeakerCheck | None, splits: Rows | None = None
) -> SourceOrder | FreeOrder:
    """Given each clip's split, a search in free order keeps within one."""
    groups = voices = _numbered(table.text("voice"))
    if order == "source":
        tracks = _numbered(table.text("track"))
        groups = np.where(tracks >= 0, tracks + voices.max() + 1, voices)
    needs = "a `track` or a `voice`" if order == "source" else "a `voice`"
    if (strays := int((groups < 0).sum())) == table.rows:
        raise DataError(
            f"No clip in {table.path} has {needs}, so none are known to belong together. "
            "Add the column, or pass --voice NAME if they are all of one speaker."
        )
    if strays:
        note(f"{strays:,} clips lack {needs}. They are ranked, but join no chain.")
    if order == "free":
        if splits is not None:
            voices = np.where(voices < 0, -1, voices * len(SPLITS) + splits)
        return FreeOrder(voices, speakers)
    return SourceOrder(groups, voices, _positions(table, groups), speakers)


def _unit_embeddings(table: Columns) -> NDArray[np.float32] | None:
    """Shape `[rows, dimensions]`, NaN for a clip without one. Kept on disk, as ten million take 10 GB."""
    result, start = None, 0
    for batch in table.embeddings():
        lengths = to_numpy(pc.list_value_length(batch).fill_null(0))
        rows = start + np.flatnonzero(lengths)
        if len(rows):
            if result is None:
                with tempfile.TemporaryFile() as file:
                    result = np.memmap(file, np.float32, "w+", shape=(table.rows, lengths[rows[0] - start]))
                result[:] = np.nan
            if len(odd := rows[lengths[rows - start] != result.shape[1]]):
                found = lengths[odd[0] - start]
                raise table.fault(odd[0], f"its embedding has {found} numbers, not {result.shape[1]}")
            # Rounded as the usual reader rounds them, so that Parquet's float64 gives the same chains.
            flat = to_numpy(pc.list_flatten(batch).cast(pa.float32(), safe=False))
            norms = np.linalg.norm(vectors := flat.astype(np.float64).reshape(len(rows), -1), axis=1)
            if len(odd := rows[~np.isfinite(norms) | (norms == 0)]):
                raise table.fault(odd[0], "its embedding is all zeros or not finite; leave it empty")
            result[rows] = vectors / norms[:, None]
        start += len(batch)
    return result


def _numbered(text: pa.Array) -> Rows:
    """Gives each distinct text a number, and empty cells -1."""
    return to_numpy(text.dictionary_encode().indices.fill_null(-1)).astype(np.intp)


def _positions(table: Columns, tracks: Rows) -> Floats:
    """Each clip's position in its track. A track without positions gets NaN, and so keeps its row order."""
    if not table.find("position"):
        return np.zeros(table.rows)
    positions = table.numbers("position", values.seconds)
    missing = np.isnan(positions)
    if missing.any() and len(
        rows := np.flatnonzero(missing & np.isin(tracks, tracks[~missing & (tracks >= 0)]))
    ):
        raise table.fault(rows[0], "it has no position, though others of its track have one")
    return positions


def _clones(table: Columns, named: Collection[str]) -> Mask:
    voices = table.text("voice")
    if unknown := set(named) - set(voices.unique().to_pylist()):
        raise UsageError(f"--clone {min(unknown)}: no clip in {table.path} has that voice.")
    declared = pc.utf8_lower(table.text("clone")).fill_null("no")
    if (row := pc.index(pc.is_in(declared, pa.array(_YES + _NO)), False).as_py()) >= 0:
        raise table.fault(row, f"clone is {declared[row].as_py()!r}; use true or false, or leave it empty")
    by_flag = pc.is_in(voices, pa.array(named, pa.string()))
    return to_numpy(pc.or_(pc.is_in(declared, pa.array(_YES)), by_flag))
