"""Whether the splits share nothing, were made as the lock says, and cover the voices and languages."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice
from zlib import crc32

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from packer.audit.clips import Clips
from packer.audit.findings import Findings, shown
from packer.core.arrays import Rows, to_numpy
from packer.core.records import SPLITS, SourceClip
from packer.core.splits import SplitRule, folded, group_of
from packer.core.text import comparable_words
from packer.models.copies import first_copies
from packer.models.fingerprint import FINGERPRINT, SILENCE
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
    """Which part of which recording each clip is. The sources of chains follow as further spans."""

    def __init__(self, table: pa.Table) -> None:
        self.sources = _chain_sources(table)
        self.owners = [*range(len(table)), *(row for row, _ in self.sources)]  # the row of each span
        self.recordings: list[str] = table["audio_sha256"].to_pylist() + [s.sha256 for _, s in self.sources]
        self._starts = np.append(table["start"].fill_null(0.0), [s.start or 0 for _, s in self.sources])
        ends = np.append(table["end"].fill_null(math.inf), [s.end or math.inf for _, s in self.sources])
        self._ends = ends - _TOUCHING_S

    def overlap(self, one: int, other: int) -> bool:
        return self.recordings[one] == self.recordings[other] and bool(
            self._starts[one] < self._ends[other] and self._starts[other] < self._ends[one]
        )

    def overlaps_across(self, splits: list[str]) -> Iterator[tuple[int, int]]:
        """Each span that overlaps one in another split that starts no later, with such a span."""
        splits = [splits[row] for row in self.owners]
        shared = defaultdict(list)
        for span, first in _repeats(self.recordings):
            shared[first].append(span)
        for first, spans in shared.items():
            furthest: dict[str, int] = {}  # for each split, its span that ends last so far
            for span in sorted([first, *spans], key=self._starts.item):
                rivals = (other for split, other in furthest.items() if split != splits[span])
                yield from islice(((span, other) for other in rivals if self.overlap(span, other)), 1)
                if self._ends[span] > self._ends[furthest.setdefault(splits[span], span)]:
                    furthest[splits[span]] = span


def _chain_sources(table: pa.Table) -> list[tuple[int, SourceClip]]:
    rows = np.flatnonzero(table["made_from"].is_valid()).tolist()
    stored = zip(rows, table["made_from"].drop_null().to_pylist(), strict=True)
    return [
        (row, source) for row, own in stored for source in msgspec.msgpack.decode(own, type=list[SourceClip])
    ]


def _group_names(table: pa.Table, rule: SplitRule) -> list[str]:
    columns = (table[name].to_pylist() for name in ("id", "subset", "scenario", "voice"))
    return list(map(rule.group, *columns))


def check_leakage(
    clips: Clips, rule: SplitRule, version: int, beside: Sequence[Clips], findings: Findings
) -> None:
    """`beside` are other releases. Only their audio counts, and the sources of their chains."""
    table = pa.concat_tables([clips.table, *(other.table for other in beside)])
    ids, splits = (table[name].to_pylist() for name in ("id", "split"))
    places = [""] * len(clips) + [f" of {other.root.name}" for other in beside for _ in range(len(other))]

    def report(check: str, one: int, other: int, relation: str) -> None:
        one, other = (other, one) if places[one] else (one, other)
        if not places[one] and splits[one] != splits[other]:
            rival = f"{shown(ids[other])}, in {splits[other]}{places[other]}"
            findings.add(check, f"It is in {splits[one]}, but {relation} {rival}.", ids[one])

    spans = Spans(table)
    names = _group_names(table, rule) + [rule.group_of(source) for _, source in spans.sources]
    groups = list(map(folded, names)) if version > 1 else names  # format 1 did not keep spellings together
    firsts: dict[str, int] = {}
    for span, group in enumerate(groups):
        first, row = firsts.setdefault(group, span), spans.owners[span]
        if first != span and (span >= len(table) or not places[row]):
            relation = f"its {rule.by}, {shown(names[span])}, is also that of"
            report("leak-scenario", row, spans.owners[first], relation)
    for span, other in spans.overlaps_across(splits):
        relation = f"its audio, {shown(spans.recordings[span])}, is also that of"
        report("leak-audio", spans.owners[span], spans.owners[other], relation)
    stored = table["fingerprint"].fill_null(SILENCE).cast(pa.binary(FINGERPRINT.itemsize))
    sounds = first_copies(to_numpy(stored).view(FINGERPRINT))
    for row in np.flatnonzero(sounds != np.arange(len(table))).tolist():
        if not spans.overlap(row, first := int(sounds[row])):
            report("leak-copy", row, first, "its sound is that of")

    del ids[len(clips) :]
    for row, first in _repeats(ids):
        shards = (clips.value("shard", number) for number in (first, row))
        findings.add("duplicate-id", "It is in {} and again in {}.".format(*shards), ids[row])
    for row, first in _repeats(clips.table["codes_xxh3"].to_pylist()):
        is_leak = splits[row] != splits[first] and sounds[row] == sounds[first]  # and so is an error already
        if not (spans.overlap(row, first) or clips.value("asr_empty", row) or is_leak):
            message = (
                f"It is in {splits[row]}, with the very codes of {shown(ids[first])}, in {splits[first]}, "
                "which was made from other audio."
            )
            findings.add("same-codes", message, ids[row])
    _check_references(clips, spans, sounds, findings)


def _check_references(clips: Clips, spans: Spans, sounds: Rows, findings: Findings) -> None:
    ids, splits, voices, said = (clips.table[name].to_pylist() for name in ("id", "split", "voice", "said"))
    scenarios = [group_of(*row) for row in clips.rows("subset", "scenario")]
    rows = {clip: row for row, clip in enumerate(ids)}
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
        elif spans.overlap(row, other) or (
            sounds[other] == sounds[row] and spans.recordings[other] != spans.recordings[row]
        ):
            findings.add("reference", f"{opening} has its own audio.", ids[row])
        elif scenarios[other] == scenarios[row] and said[other] == said[row]:
            findings.add("reference", f"{opening} has its own scenario and words.", ids[row])


def _repeats(names: Iterable[str]) -> Iterable[tuple[int, int]]:
    """Each row whose name came before, with the first row of that name."""
    firsts: dict[str, int] = {}
    return ((row, first) for row, name in enumerate(names) if (first := firsts.setdefault(name, row)) != row)


def check_assignment(
    clips: Clips, split_sources: list[str | None], lock: fmt.Lock, findings: Findings
) -> None:
    rule = lock.settings.split_rule()
    held_out = set(map(folded, rule.holdout))
    rows = zip(clips.rows("id", "split"), _group_names(clips.table, rule), split_sources, strict=True)
    for (clip, split), group, source in rows:
        if group in rule.holdout or (source == "holdout" and folded(group) in held_out):
            if split != "test":
                findings.add("split-holdout", f"It is in {split}, but {shown(group)} is held out.", clip)
        elif source == "holdout":
            findings.add("split-holdout", f"It is marked as held out, but {shown(group)} is not.", clip)
        elif source == "seeded" and (seeded := rule.split_of(group)) != split:
            message = f"It is in {split}, but the seed {rule.seed} puts {shown(group)} in {seeded}."
            findings.add("split-seed", message, clip)
    for row, clip in _chain_sources(clips.table):
        if (
            folded(group := rule.group_of(clip)) in held_out
            and (split := clips.value("split", row)) != "test"
        ):
            message = f"It is in {split}, but holds {shown(clip.id)}, and {shown(group)} is held out."
            findings.add("split-holdout", message, clips.value("id", row))


def check_coverage(clips: Clips, manifest: fmt.Manifest, lock: fmt.Lock | None, findings: Findings) -> None:
    if not clips.whole:
        return
    sizes = Counter(split for (split,) in clips.rows("split"))
    for split, ratio in zip(SPLITS, lock.settings.ratios if lock else (1, 1, 1), strict=True):
        if split in manifest.splits and ratio and not sizes[split]:
            findings.add("split-empty", f"The {split} split has no clips.")
    apart = lock.settings.split_by if lock else None
    for column in (name for name in ("voice", "language") if name != apart):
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
