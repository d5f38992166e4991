"""How the quality measures are spread over a release, and what a `--where` on each would keep."""

import operator
from itertools import chain, zip_longest

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from packer.release.reader import Release

_WORST_CLIPS = 3
_COMPARISONS = {">=": operator.ge, "<=": operator.le}


class Measure(Struct, frozen=True):
    column: str
    title: str
    unit: str
    step: float  # values are rounded to it
    keeps: str  # the comparison that keeps the better clips
    limits: tuple[float, ...]  # ever stricter


MEASURES = (
    Measure("snr_db", "Speech over noise", "dB", 0.1, ">=", (10, 20, 30)),
    Measure("clipped_percent", "Clipping", "% of samples", 0.01, "<=", (1, 0.1)),
    Measure("bandwidth_hz", "Bandwidth", "Hz", 10, ">=", (5000, 10_000, 15_000)),
    Measure("dnsmos", "DNSMOS", "overall score, 1 to 5", 0.01, ">=", (2.5, 3, 3.5)),
)


class Kept(Struct):
    condition: str
    clips: int
    hours: float


class Distribution(Struct):
    measure: Measure
    values: NDArray[np.float64]  # of the clips that were measured, from the worst to the best
    worst: list[tuple[str, float]]  # ids and values; none is as good as the best
    kept: list[Kept]


def distributions(release: Release) -> list[Distribution]:
    """Of each measure that any clip has."""
    measures = [measure for measure in MEASURES if measure.column in release.columns]
    index = release.index(["id", "duration_s", *(measure.column for measure in measures)])
    found = []
    for measure in measures:
        values = index[measure.column].to_numpy()
        rows = np.argsort(values if measure.keeps == ">=" else -values, kind="stable")
        if not len(rows := rows[~np.isnan(values[rows])]):
            continue
        worst = [(index["id"][row].as_py(), float(values[row])) for row in rows[:_WORST_CLIPS]]
        kept = []
        for limit in measure.limits:
            seconds = index["duration_s"].to_numpy()[_COMPARISONS[measure.keeps](values, limit)]
            kept.append(
                Kept(f"{measure.column} {measure.keeps} {limit:g}", len(seconds), seconds.sum() / 3600)
            )
        found.append(
            Distribution(measure, values[rows], [w for w in worst if w[1] != values[rows[-1]]], kept)
        )
    return found


def worst_clips(found: list[Distribution]) -> list[str]:
    """The worst of each measure, then the second worst, and so on."""
    ranked = chain.from_iterable(zip_longest(*(distribution.worst for distribution in found)))
    return list(dict.fromkeys(worst[0] for worst in ranked if worst))
