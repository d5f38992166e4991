"""Long transcripts that are nearly the same in two splits, found without comparing all pairs.

Each transcript gets a MinHash sketch of its runs of three words. Sketches that agree in one band are
candidates, and only a clip's best candidate is read again and compared word by word.
"""

from itertools import combinations
from zlib import crc32

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from packer.audit.clips import Clips
from packer.audit.findings import Findings, shown
from packer.core.records import SPLITS
from packer.core.text import comparable_words

LONG_WORDS = 12  # shorter sentences recur by chance
SIMILAR = 0.8  # of the words, by edit distance

_HASHES = 64  # in bands of two, each read as one uint64
_LEAST_AGREEING = 8
_MULTIPLIERS = np.random.default_rng(0).integers(1 << 32, size=(_HASHES, 1), dtype=np.uint32) | np.uint32(1)
_MIX = np.uint32(0x9E3779B1)

Sketches = NDArray[np.uint32]  # [clips, _HASHES]


def sketch(transcript: str) -> bytes | None:
    """None for a short transcript."""
    words = " ".join(comparable_words(transcript)).encode().split()
    if len(words) < LONG_WORDS:
        return None
    hashes = np.array(list(map(crc32, words)), np.uint32)
    runs = (hashes[:-2] * _MIX + hashes[1:-1]) * _MIX + hashes[2:]
    least: NDArray[np.uint32] = (_MULTIPLIERS * runs).min(axis=1)
    return least.tobytes()


def check_similar_transcripts(clips: Clips, findings: Findings) -> None:
    long = pc.is_valid(clips.table["sketch"])
    sides = {}
    for split in SPLITS:
        chosen = pc.and_(long, pc.equal(clips.table["split"], split))
        if len(rows := np.flatnonzero(chosen.to_numpy())):
            joined = bytearray()
            for row_split, row_sketch in clips.rows("split", "sketch"):
                joined += row_sketch if row_sketch and row_split == split else b""
            sides[split] = rows, np.frombuffer(joined, np.uint32).reshape(-1, _HASHES)

    for (other_split, (other_rows, others)), (split, (rows, sketches)) in combinations(sides.items(), 2):
        best, agreeing = _best_candidates(sketches, others)
        likely = agreeing >= _LEAST_AGREEING
        for row, other_row in zip(rows[likely].tolist(), other_rows[best[likely]].tolist(), strict=True):
            one, other = clips.record(row), clips.record(other_row)
            words = comparable_words(one.transcript)
            share = Levenshtein.normalized_similarity(words, comparable_words(other.transcript))
            if share >= SIMILAR:
                message = (
                    f"Its transcript, in {split}, is {'the same as' if share == 1 else f'{share:.0%} like'} "
                    f"that of {shown(other.id)}, in {other_split}."
                )
                findings.add("similar-transcript", message, one.id, similarity=share, words=len(words))


def _best_candidates(sketches: Sketches, others: Sketches) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each sketch, the best of at most one candidate a band, and in how many hashes the two agree."""
    best, agreeing = np.zeros((2, len(sketches)), np.intp)
    for band, other_band in zip(sketches.view(np.uint64).T, others.view(np.uint64).T, strict=True):
        values, firsts = np.unique(other_band, return_index=True)
        places = values.searchsorted(band).clip(max=len(values) - 1)
        hits = np.flatnonzero(values[places] == band)
        candidates = firsts[places[hits]]
        scores = (sketches[hits] == others[candidates]).sum(axis=1)
        better = scores > agreeing[hits]
        best[hits[better]], agreeing[hits[better]] = candidates[better], scores[better]
    return best, agreeing
