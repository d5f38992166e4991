"""Counts over the index, for the manifest, the card and `packer show`."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from packer.core.records import SPLITS
from packer.core.splits import group_of
from packer.release.format import Totals


class Coverage(Struct, frozen=True):
    """How much of the release has one value of a column."""

    value: str | None
    clips: dict[str, int]  # by split
    hours: float


def totals_of(index: pa.Table) -> Totals:
    groups = index.group_by(["subset", "scenario"]).aggregate([]).to_pydict()
    scenarios = len(set(map(group_of, groups["subset"], groups["scenario"])))
    sums = (pc.sum(index[name]).as_py() or 0 for name in ("frames", "samples", "words", "events"))
    return Totals(len(index), scenarios, *sums)


def coverage_by(column: str, index: pa.Table, sample_rate: int) -> list[Coverage]:
    """Largest first."""
    grouped = index.group_by([column, "split"]).aggregate([("samples", "count"), ("samples", "sum")])
    clips: dict[str | None, dict[str, int]] = {}
    samples: Counter[str | None] = Counter()
    for row in grouped.to_pylist():
        clips.setdefault(row[column], dict.fromkeys(SPLITS, 0))[row["split"]] = row["samples_count"]
        samples[row[column]] += row["samples_sum"]
    ordered = sorted(clips, key=lambda value: (-samples[value], value or ""))
    return [Coverage(value, clips[value], samples[value] / sample_rate / 3600) for value in ordered]


def flag_counts(index: pa.Table) -> dict[str, int]:
    counts = pc.value_counts(pc.list_flatten(index["flags"])).to_pylist()
    return dict(sorted((count["values"], count["counts"]) for count in counts))
