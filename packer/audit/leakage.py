"""Whether the splits are apart, as the lock says they were made, and each fit for its purpose."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from packer.audit.clips import Clips
from packer.audit.findings import Findings, shown
from packer.core.records import SPLITS
from packer.core.splits import SplitRule, group_of
from packer.release import format as fmt

_MISSED_CLIPS = 2  # a voice or language is missed in a held-out split if its share would be so many clips
_NAMED = 5
_TOUCHING_S = 1e-6  # spans that share less only touch: `offset + duration` is not exact in floating point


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
