"""Whether the splits share nothing, were made as the lock says, and cover the voices and languages."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations, islice
from zlib import crc32

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from packer.audit.clips import Clips
from packer.audit.findings import Findings, shown
from packer.core.records import SPLITS
from packer.core.splits import SplitRule, group_of
from packer.core.text import comparable_words
from packer.release import format as fmt

_MISSED_CLIPS = 2  # a held-out split should have a voice or language whose share of it is this many clips
_NAMED = 5
_TOUCHING_S = 1e-6  # spans that share less only touch: `offset + duration` is not exact in floating point

LONG_WORDS = 12  # shorter sentences recur by chance
SIMILAR = 0.8  # of the words, by edit distance

_HASHES = 64  # in bands of two, each read as one uint64
_LEAST_AGREEING = 8
_MULTIPLIERS = np.random.default_rng(0).integers(1 << 32, size=(_HASHES, 1), dtype=np.uint32) | np.uint32(1)
_MIX = np.uint32(0x9E3779B1)

Sketches = NDArray[np.uint32]  # [clips, _HASHES]


class Spans:
    """Which part of which recording each clip is."""

    def __init__(self, clips: Clips) -> None:
        self.recordings: list[str] = clips.table["audio_sha256"].to_pylist()
        self._starts = clips.table["start"].fill_null(0.0).to_numpy()
        self._ends = clips.table["end"].fill_null(math.inf).to_numpy() - _TOUCHING_S

    def overlap(self, one: int, other: int) -> bool:
        return self.recordings[one] == self.recordings[other] and bool(
            self._starts[one] < self._ends[other] and self._starts[other] < self._ends[one]
        )

    def overlaps_across(self, splits: list[str]) -> Iterator[tuple[int, int]]:
        """Each row that overlaps one in another split that starts no later, with such a row."""
        shared = defaultdict(list)
        for row, first in _repeats(self.recordings):
            shared[first].append(row)
        for first, rows in shared.items():
            furthest: dict[str, int] = {}  # for each split, its row that ends last so far
            for row in sorted([first, *rows], key=self._starts.item):
                rivals = (other for split, other in furthest.items() if split != splits[row])
                yield from islice(((row, other) for other in rivals if self.overlap(row, other)), 1)
                if self._ends[row] > self._ends[furthest.setdefault(splits[row], row)]:
                    furthest[splits[row]] = row


def split_rule(lock: fmt.Lock) -> SplitRule:
    return SplitRule(lock.settings.seed, lock.settings.ratios, frozenset(lock.settings.holdout))


def check_leakage(clips: Clips, findings: Findings) -> None:
    ids, splits = (clips.table[name].to_pylist() for name in ("id", "split"))
    groups = [group_of(*row) for row in clips.rows("subset", "scenario")]
    spans = Spans(clips)
    for check, what, names, pairs in (
        ("leak-scenario", "scenario", groups, _repeats(groups)),
        ("leak-audio", "audio", spans.recordings, spans.overlaps_across(splits)),
    ):
        for row, first in pairs:
            if splits[row] != splits[first]:
                message = (
                    f"It is in {splits[row]}, but its {what}, {shown(names[row])}, is also that of "
                    f"{shown(ids[first])}, in {splits[first]}."
                )
                findings.add(check, message, ids[row])
    for row, first in _repeats(ids):
        shards = (clips.value("shard", number) for number in (first, row))
        findings.add("duplicate-id", "It is in {} and again in {}.".format(*shards), ids[row])
    for row, first in _repeats(clips.table["codes_xxh3"].to_pylist()):
        if not spans.overlap(row, first) and not clips.value("asr_empty", row):
            message = (
                f"It is in {splits[row]}, with the very codes of {shown(ids[first])}, in {splits[first]}, "
                "which was made from other audio."
            )
            findings.add("same-codes", message, ids[row])

    rows = {clip: row for row, clip in enumerate(ids)}
    voices = clips.table["voice"].to_pylist()
    for row, (reference,) in enumerate(clips.rows("reference_id")):
        if reference is None:
            continue
        other, opening = rows.get(reference), f"Its reference, {shown(reference)},"
        if other is None:
            if clips.whole:
                findings.add("reference", f"{opening} is not in the release.", ids[row])
        elif splits[other] != splits[row]:
            findings.add("leak-reference", f"{opening} is in {splits[other]}, not {splits[row]}.", ids[row])
        elif not voices[row] or voices[other] != voices[row]:
            findings.add("reference", f"{opening} is not known to have its voice.", ids[row])
        elif groups[other] == groups[row] or spans.overlap(row, other):
            findings.add("reference", f"{opening} has its own scenario or audio.", ids[row])


def _repeats(names: Iterable[str]) -> Iterable[tuple[int, int]]:
    """Each row whose name came before, with the first row of that name."""
    firsts: dict[str, int] = {}
    return ((row, first) for row, name in enumerate(names) if (first := firsts.setdefault(name, row)) != row)


def check_assignment(
    clips: Clips, split_sources: list[str | None], lock: fmt.Lock, findings: Findings
) -> None:
    rule = split_rule(lock)
    rows = clips.rows("id", "split", "subset", "scenario")
    for (clip, split, subset, scenario), source in zip(rows, split_sources, strict=True):
        group = group_of(subset, scenario)
        if group in rule.holdout:
            if split != "test":
                findings.add("split-holdout", f"It is in {split}, but {shown(group)} is held out.", clip)
        elif source == "holdout":
            findings.add("split-holdout", f"It is marked as held out, but {shown(group)} is not.", clip)
        elif source == "seeded" and (seeded := rule.split_of(group)) != split:
            message = f"It is in {split}, but the seed {rule.seed} puts {shown(group)} in {seeded}."
            findings.add("split-seed", message, clip)


def check_coverage(clips: Clips, manifest: fmt.Manifest, lock: fmt.Lock | None, findings: Findings) -> None:
    if not clips.whole:
        return
    sizes = Counter(split for (split,) in clips.rows("split"))
    for split, ratio in zip(SPLITS, lock.settings.ratios if lock else (1, 1, 1), strict=True):
        if split in manifest.splits and ratio and not sizes[split]:
            findings.add("split-empty", f"The {split} split has no clips.")
    for column in ("voice", "language"):
        present = set(clips.rows(column, "split"))
        counts = Counter(value for (value,) in clips.rows(column) if value)
        for split, size in sizes.items():
            absent = [
                value
                for value, count in counts.most_common()
                if (value, split) not in present
                and (split == "train" or count * size >= _MISSED_CLIPS * len(clips))
            ]
            if absent:
                names = ", ".join(map(shown, absent[:_NAMED])) + (", …" if len(absent) > _NAMED else "")
                message = f"{len(absent):,} of {len(counts):,} {column}s have no clip in {split}: {names}."
                findings.add(f"{column}-absent", message, absent=len(absent), of=len(counts))


def sketch(transcript: str) -> bytes | None:
    """A MinHash of the transcript's runs of three words; None for a short transcript."""
    words = " ".join(comparable_words(transcript)).encode().split()
    if len(words) < LONG_WORDS:
        return None
    hashes = np.array(list(map(crc32, words)), np.uint32)
    runs = (hashes[:-2] * _MIX + hashes[1:-1]) * _MIX + hashes[2:]
    least: NDArray[np.uint32] = (_MULTIPLIERS * runs).min(axis=1)
    return least.tobytes()


def check_similar_transcripts(clips: Clips, findings: Findings) -> None:
    """Finds long transcripts that are nearly the same in two splits, without comparing all pairs.

    Sketches that agree in one band are candidates, and only a clip's best one is compared word by word.
    """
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
