"""Some of a release's clips, as `--where` chooses them, and their references among themselves."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from numpy.typing import NDArray

REFERENCE_COLUMNS = ("id", "reference_id", "subset", "scenario", "audio_sha256", "start", "end")

_CANDIDATES = 16  # tried for each clip; a voice that has no fit one among so many has hardly any


class Subset(Struct, frozen=True):
    """Small enough to send with every task."""

    condition: str
    bits: bytes  # one for each stored clip: whether it is kept

    def mask(self, clips: int) -> NDArray[np.bool_]:
        return np.unpackbits(np.frombuffer(self.bits, np.uint8), count=clips).astype(bool)


def references_within(index: pa.Table, kept: NDArray[np.bool_]) -> pa.ChunkedArray:
    """The `reference_id` of each kept clip, such that it names a kept clip or is null.

    A reference that was dropped is replaced by its own reference, and so on, until one is kept and fit. So
    every reference is a clip that the build accepted as one.
    """
    none = len(index)  # an extra row, which is kept and refers to itself
    stored = pc.index_in(index["reference_id"], index["id"]).fill_null(none).to_numpy()
    following, is_kept = np.append(stored, none), np.append(kept, True)
    for _ in range(none.bit_length()):  # each round doubles the number of dropped clips that are skipped
        following = np.where(is_kept[following], following, following[following])
    following[~is_kept[following]] = none  # a circle of dropped clips

    chosen = np.where(is_kept[stored], stored, none)
    rows = np.flatnonzero(kept & ~is_kept[stored])
    candidates = following[rows]
    for _ in range(_CANDIDATES):
        rows, candidates = rows[candidates != none], candidates[candidates != none]
        fit = _are_apart(index.take(rows), index.take(candidates))
        chosen[rows[fit]] = candidates[fit]
        rows, candidates = rows[~fit], following[candidates[~fit]]
    return index["id"].take(pa.array(chosen[kept], mask=chosen[kept] == none))


def _are_apart(clips: pa.Table, others: pa.Table) -> NDArray[np.bool_]:
    """For each pair, whether they have different scenarios and share no audio."""

    def same(name: str) -> NDArray[np.bool_]:
        return np.asarray(pc.equal(clips[name].fill_null(""), others[name].fill_null("")).to_numpy(), bool)

    def before(one: pa.Table, other: pa.Table) -> NDArray[np.bool_]:
        return np.asarray(one["end"].fill_null(np.inf).to_numpy() <= other["start"].fill_null(0.0).to_numpy())

    overlap = same("audio_sha256") & ~before(clips, others) & ~before(others, clips)
    return ~(same("subset") & same("scenario")) & ~overlap
