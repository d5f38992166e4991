"""Contours grouped into families by shape, named, and tested on clips that the grouping has not seen."""

import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2, vq
from scipy.optimize import linear_sum_assignment

from packer.core.errors import DataError
from packer.curate.contours.tracks import BINS, Contour

Numbers = NDArray[np.intp]  # [clips], each clip's family

_FLAT_SEMITONES = 1.0  # RMS. Smaller movements are not scaled up, so that level contours stay level
_RESTARTS = 16
_ITERATIONS = 20
_HALVINGS = 5

_LEVEL_SEMITONES = 0.5  # RMS of a centre
_MIN_RESEMBLANCE = 0.5  # correlation of a centre with the template that names it
# Heights at equal steps of time. Each has a name, and another for its mirror image.
_TEMPLATES = {
    ("steady rise", "steady fall"): (0, 1),
    ("early rise", "early fall"): (0, 1, 1, 1),
    ("late rise", "late fall"): (0, 0, 0, 1),
    ("step up", "step down"): (0, 0, 0, 1, 1, 1),
    ("rise-fall", "fall-rise"): (0, 1, 0),
    ("early peak", "early dip"): (0.4, 1, 0.4, 0, 0),
    ("middle peak", "middle dip"): (0, 0, 1, 0, 0),
    ("late peak", "late dip"): (0, 0, 0.4, 1, 0.4),
    ("rise-fall-rise", "fall-rise-fall"): (0, 1, 0, 1),
    ("two peaks", "two dips"): (0, 1, 0, 1, 0),
}


class Family(Struct, frozen=True):
    """Clips whose contours have a similar shape. Curves are in semitones, with a value for each time bin."""

    family: int  # from 0, largest first
    name: str
    clips: int
    share: float
    stability: float | None  # overlap (Jaccard) of its held-out clips under two independent fits
    centre: list[float]  # the mean
    low: list[float]  # the 10th percentile
    high: list[float]  # the 90th
    typical: list[int]  # the positions of its clips among the contours, most typical first


@dataclass(frozen=True)
class Grouping:
    families: list[Family]
    numbers: Numbers
    agreement: float | None  # adjusted Rand index on held-out clips; None with too few clips to halve


def group(contours: Contour, count: int, seed: int) -> Grouping:
    shapes = contours - contours.mean(axis=1, keepdims=True)
    shapes /= np.maximum(shapes.std(axis=1, keepdims=True), _FLAT_SEMITONES)
    if (distinct := len(np.unique(shapes, axis=0))) < count:
        raise DataError(
            f"{count} families need at least as many different contours, and the input has {distinct}. "
            "Give more clips, or lower --families."
        )
    random = np.random.default_rng(seed)
    centres = _fit(shapes, count, random)
    sizes = np.bincount(_nearest(shapes, centres), minlength=count)
    centres = centres[np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]]
    numbers, distances = vq(shapes, centres)
    agreement, stabilities = _held_out(shapes, numbers, len(centres), random)

    families = []
    names: Counter[str] = Counter()
    for number, stability in enumerate(stabilities):
        own = np.flatnonzero(numbers == number)
        centre = contours[own].mean(axis=0)
        low, high = np.percentile(contours[own], [10, 90], axis=0)
        names[name := name_of(centre)] += 1
        families.append(
            Family(
                family=number,
                name=name if names[name] == 1 else f"{name} {names[name]}",
                clips=len(own),
                share=len(own) / len(contours),
                stability=stability,
                centre=centre.round(2).tolist(),
                low=low.round(2).tolist(),
                high=high.round(2).tolist(),
                typical=own[np.argsort(distances[own], kind="stable")].tolist(),
            )
        )
    return Grouping(families, numbers.astype(np.intp), agreement)


def name_of(centre: Contour) -> str:
    """Names a contour after the template that it correlates with most."""
    if centre.std() < _LEVEL_SEMITONES:
        return "level"
    times = (np.arange(BINS) + 0.5) / BINS
    curves = [np.interp(times, np.linspace(0, 1, len(heights)), heights) for heights in _TEMPLATES.values()]
    resemblance = np.corrcoef(centre, curves)[0, 1:]
    best = int(np.abs(resemblance).argmax())
    if abs(resemblance[best]) < _MIN_RESEMBLANCE:
        return "irregular"
    return list(_TEMPLATES)[best][int(resemblance[best] < 0)]


def _fit(shapes: Contour, count: int, random: np.random.Generator) -> Contour:
    """Starts k-means several times, and returns the centres that fit best."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # k-means warns of empty clusters
        fits: list[Contour] = [
            kmeans2(shapes, count, _ITERATIONS, minit="++", check_finite=False, rng=random)[0]
            for _ in range(_RESTARTS)
        ]
    return min(fits, key=lambda centres: np.square(vq(shapes, centres)[1]).sum())


def _nearest(shapes: Contour, centres: Contour) -> Numbers:
    return np.asarray(vq(shapes, centres)[0], np.intp)


def _held_out(
    shapes: Contour, numbers: Numbers, count: int, random: np.random.Generator
) -> tuple[float | None, list[float | None]]:
    """Returns the agreement between fits to random halves of the clips, and each family's stability.

    Each half is grouped by its own fit and by the other half's fit, and the two groupings are compared.
    """
    agreements = []
    shared, either = np.zeros(count), np.zeros(count)
    size = len(shapes) // 2
    for _ in range(_HALVINGS):
        halves = random.permutation(len(shapes))[: 2 * size].reshape(2, size)
        if any(len(np.unique(shapes[half], axis=0)) < 2 * count for half in halves):
            return None, [None] * count
        fits = [_fit(shapes[half], count, random) for half in halves]
        for half, own_fit, other_fit in zip(halves, fits, fits[::-1], strict=True):
            own = _renumbered(_nearest(shapes[half], own_fit), numbers[half], count)
            table = _crossed(own, _renumbered(_nearest(shapes[half], other_fit), own, count), count)
            agreements.append(_adjusted_rand(table))
            shared += table.diagonal()
            either += table.sum(axis=0) + table.sum(axis=1) - table.diagonal()
    return float(np.mean(agreements)), (shared / np.maximum(either, 1)).tolist()


def _crossed(rows: Numbers, columns: Numbers, count: int) -> NDArray[np.intp]:
    return np.bincount(rows * count + columns, minlength=count * count).reshape(count, count)


def _renumbered(numbers: Numbers, like: Numbers, count: int) -> Numbers:
    _, matches = linear_sum_assignment(_crossed(numbers, like, count), maximize=True)
    return np.asarray(matches[numbers])


def _adjusted_rand(table: NDArray[np.intp]) -> float:
    """1 where two groupings agree on every pair of clips, 0 where they agree as by chance."""
    both, rows, columns, pairs = (
        float(np.sum(sizes * (sizes - 1.0))) for sizes in (table, table.sum(1), table.sum(0), table.sum())
    )
    chance = rows * columns / pairs
    return (both - chance) / ((rows + columns) / 2 - chance)
