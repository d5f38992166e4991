"""Which clips may share a chain, from the columns `track`, `position`, `voice`, `embedding` and `clone`."""

from collections.abc import Collection
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packer.core.errors import ClipError, DataError, UsageError
from packer.core.progress import note
from packer.curate.mining.free_order import FreeOrder
from packer.curate.mining.rules import Mask, Rows
from packer.curate.mining.source_order import SourceOrder
from packer.curate.mining.speakers import Speakers
from packer.curate.table import ScoreTable
from packer.scores.ranks import Floats
from packer.sources import values

Order = Literal["source", "free"]

_YES = ("true", "yes", "y", "x", "1", "wahr", "ja")
_NO = ("false", "no", "n", "0", "falsch", "nein")


def speakers_of(table: ScoreTable, clones: Collection[str] = ()) -> Speakers | None:
    """None without embeddings."""
    embeddings = table.embeddings()
    return None if embeddings is None else Speakers(embeddings, _clones(table, clones))


def search_of(table: ScoreTable, order: Order, speakers: Speakers | None) -> SourceOrder | FreeOrder:
    groups = voices = _codes(table.text("voice"))
    if order == "source":
        tracks = _codes(table.text("track"))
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
        return FreeOrder(voices, speakers)
    return SourceOrder(groups, voices, _positions(table, groups), speakers)


def _codes(text: pa.ChunkedArray) -> Rows:
    """A number for each distinct text, and -1 for none."""
    codes: Rows = text.dictionary_encode().combine_chunks().indices.fill_null(-1).to_numpy().astype(np.intp)
    return codes


def _positions(table: ScoreTable, tracks: Rows) -> Floats:
    """NaN throughout a track that is in row order."""
    if "position" not in table.labels:
        return np.zeros(table.rows)
    column = table.labels["position"]()
    try:
        positions: Floats = column.cast(pa.float64(), safe=False).to_numpy()
    except pa.ArrowException:  # typed by hand, such as 1,5 or 1:15
        positions = np.full(table.rows, np.nan)
        for row, cell in enumerate(column.to_pylist()):
            try:
                positions[row] = values.seconds(cell, "position")
            except ClipError as error:
                raise table.fault(row, str(error)) from error
    missing = np.isnan(positions)
    if missing.any() and len(
        rows := np.flatnonzero(missing & np.isin(tracks, tracks[~missing & (tracks >= 0)]))
    ):
        raise table.fault(rows[0], "it has no position, though others of its track have one")
    return positions


def _clones(table: ScoreTable, named: Collection[str]) -> Mask:
    voices = table.text("voice")
    if unknown := set(named) - set(voices.unique().to_pylist()):
        raise UsageError(f"--clone {min(unknown)}: no clip in {table.path} has that voice.")
    declared = pc.utf8_lower(table.text("clone")).fill_null("no")
    if (row := pc.index(pc.is_in(declared, pa.array(_YES + _NO)), False).as_py()) >= 0:
        raise table.fault(row, f"clone is {declared[row].as_py()!r}; use true or false, or leave it empty")
    by_flag = pc.is_in(voices, pa.array(named, pa.large_string()))
    clones: Mask = pc.or_(pc.is_in(declared, pa.array(_YES)), by_flag).to_numpy()
    return clones
