"""Tie-aware percentiles, `(below + equal / 2) / n`, and the saved table that `packer rank` writes."""

import hashlib
from bisect import bisect_left
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from packer.core.errors import UsageError
from packer.core.files import atomic_write

Floats = NDArray[np.float64]

KNOTS = 4096  # an axis with more distinct values is saved to within 1 / KNOTS
MOSTLY_TIES = 0.5  # a score cannot rise steadily if a larger share of the clips has one value
_MAX_FILE_BYTES = 256 << 20


class Distribution(msgspec.Struct, frozen=True):
    """One score over a corpus. For each of some `values`, it counts the clips below and equal to it."""

    clips: Annotated[int, msgspec.Meta(ge=1, le=2**53)]
    mean: float
    std: Annotated[float, msgspec.Meta(ge=0)]
    values: Annotated[list[float], msgspec.Meta(min_length=1)]
    below: list[int]
    equal: list[int]

    def __post_init__(self) -> None:
        if not len(self.values) == len(self.below) == len(self.equal):
            raise ValueError("values, below and equal differ in length")
        if any(low >= high for low, high in pairwise(self.values)):
            raise ValueError("values do not ascend")
        ends = [*self.below[1:], self.clips]
        if not all(0 <= a < a + n <= b for a, n, b in zip(self.below, self.equal, ends, strict=True)):
            raise ValueError("below and equal do not add up to clips")

    @property
    def tie_share(self) -> float:
        """The share of clips on the commonest value; 0 if no two are equal."""
        return max(self.equal) / self.clips if max(self.equal) > 1 else 0.0

    def percentile(self, value: float) -> float:
        above = bisect_left(self.values, value)
        if above == len(self.values):
            return 1.0
        if self.values[above] == value:
            return (self.below[above] + self.equal[above] / 2) / self.clips
        if above == 0:
            return 0.0
        # The clips between two saved values, if there are any, are taken to be evenly spread.
        passed = self.below[above - 1] + self.equal[above - 1]
        share = (value - self.values[above - 1]) / (self.values[above] - self.values[above - 1])
        return (passed + share * (self.below[above] - passed)) / self.clips


class _RanksFile(msgspec.Struct, frozen=True):
    format: Literal["packer-ranks-1"]
    scores: dict[str, Distribution]


def _ties(ordered: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where each group of equal values starts in a sorted array, and how many it holds."""
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    return starts, np.diff(starts, append=len(ordered))


def percentiles(raw: Floats) -> Floats:
    """The exact percentile of each value among all of them. A missing value, NaN, gets NaN."""
    result = np.full(len(raw), np.nan)
    missing = np.isnan(raw)
    if clips := len(raw) - int(missing.sum()):
        # NumPy uses its fast sort only on arrays without NaN.
        order = np.argsort(np.where(missing, np.inf, raw) if missing.any() else raw)[:clips]
        below, equal = _ties(raw[order])
        result[order] = np.repeat((below + equal / 2) / clips, equal)
    return result


def fit(raw: Floats) -> Distribution | None:
    """The distribution of the values that are not NaN; None if there are none."""
    missing = np.isnan(raw)
    ordered = np.sort(raw[~missing] if missing.any() else raw)
    if not len(ordered):
        return None
    ordered += 0.0  # -0.0 would make the bytes depend on row order
    if np.count_nonzero(ordered[1:] != ordered[:-1]) < KNOTS:
        below, equal = _ties(ordered)
    else:  # keep evenly spaced ranks, which include every value that many clips share
        kept = np.unique(ordered[np.linspace(0, len(ordered) - 1, KNOTS + 1).round().astype(np.intp)])
        below = np.searchsorted(ordered, kept)
        equal = np.searchsorted(ordered, kept, "right") - below
    std = float(ordered.std()) if len(below) > 1 else 0.0
    return Distribution(
        len(ordered), float(ordered.mean()), std, ordered[below].tolist(), below.tolist(), equal.tolist()
    )


def percentiles_in(distribution: Distribution, raw: Floats) -> Floats:
    """`Distribution.percentile` of a whole column."""
    values, below, equal = map(np.array, (distribution.values, distribution.below, distribution.equal))
    above = np.searchsorted(values, raw).clip(max=len(values) - 1)
    before = (above - 1).clip(min=0)
    passed = below[before] + equal[before]
    with np.errstate(divide="ignore", invalid="ignore"):
        share = (raw - values[before]) / (values[above] - values[before])
        between = passed + share * (below[above] - passed)
    rank: Floats = np.select(
        [raw == values[above], raw < values[0], raw > values[-1]],
        [below[above] + equal[above] / 2, 0, distribution.clips],
        between,
    )
    return rank / distribution.clips


def _encoded(scores: Mapping[str, Distribution]) -> bytes:
    return msgspec.json.encode(_RanksFile("packer-ranks-1", dict(sorted(scores.items())))) + b"\n"


def ranks_sha256(scores: Mapping[str, Distribution]) -> str:
    """The hash of the file that `save_ranks` writes."""
    return hashlib.sha256(_encoded(scores)).hexdigest()


def save_ranks(path: Path, scores: Mapping[str, Distribution]) -> None:
    with atomic_write(path) as file:
        file.write(_encoded(scores))


def load_ranks(path: Path) -> dict[str, Distribution]:
    try:
        with path.open("rb") as file:
            return msgspec.json.decode(file.read(_MAX_FILE_BYTES), type=_RanksFile).scores
    except OSError as error:
        problem = error.strerror
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        problem = f"not a table of ranks ({error})"
    raise UsageError(f"{path}: {problem}. Make one with `packer rank INPUT --out FILE`.")
