"""What makes clips a chain. All bounds are inclusive, and on the percentile scale unless called raw."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from packer.core.errors import UsageError
from packer.scores.names import NOISE
from packer.scores.ranks import Floats

RuleName = Literal["B1", "AB2", "PXR", "VN1"]
Direction = Literal["up", "down"]
Mask = NDArray[np.bool_]
Rows = NDArray[np.intp]

LONGEST = 5
TIERS = tuple(percent / 100 for percent in range(20, 81, 5))
SLACK = 1e-12  # 0.7 - 0.45 must count as 0.25; distinct percentiles are much further apart
_RAW_SLACK = 1e-6  # scores are often stored as float32


class Rule(Struct, frozen=True):
    name: RuleName = "B1"
    axis: str | None = None  # None: count the tiers of every axis that the rule is meant for
    against: str | None = None
    proxy: str | None = None
    direction: Direction = "up"
    min_change: float = 0.20
    max_step: float = 0.25
    min_raw_change: float = NOISE
    lengths: tuple[int, ...] = (2, 3, 4, 5)

    def __post_init__(self) -> None:
        for flag, value in (("--min-change", self.min_change), ("--max-step", self.max_step)):
            if not SLACK < value <= 1:
                raise UsageError(
                    f"{flag} is {value:g}; give a share of the corpus above 0 and up to 1, such as 0.25."
                )
        if not 0 <= self.min_raw_change < math.inf:
            raise UsageError(f"--min-raw-change is {self.min_raw_change:g}; give 0 or more.")
        if not self.lengths or not all(2 <= length <= LONGEST for length in self.lengths):
            raise UsageError(f"--length must be from 2 to {LONGEST} clips, such as 3 or 2-{LONGEST}.")
        for flag, partner, owner in (("--against", self.against, "AB2"), ("--proxy", self.proxy, "PXR")):
            if self.name == owner and not (partner and self.axis):
                raise UsageError(f"--rule {owner} needs --axis NAME and {flag} NAME.")
            if partner and self.name != owner:
                raise UsageError(f"{flag} belongs to --rule {owner}, but the rule is {self.name}.")
            if partner and partner == self.axis:
                raise UsageError(f"--axis and {flag} are both {partner}. Name two different scores.")
        if not self.possible(self.min_change, max(self.lengths)):
            raise UsageError(self._impossible())

    def possible(self, change: float, length: int) -> bool:
        """Whether the cap lets so many clips move so far. Under PXR it binds another axis."""
        return self.name == "PXR" or change <= (length - 1) * self.max_step + SLACK

    def _impossible(self) -> str:
        length = max(self.lengths)
        reach = (length - 1) * self.max_step
        needed = next((k for k in range(length, LONGEST + 1) if self.possible(self.min_change, k)), None)
        return (
            f"No such chain can exist: {length} clips travel at most ({length} - 1) x {self.max_step:.2f} = "
            f"{reach:.2f}, less than --min-change {self.min_change:.2f}. "
            + (f"Use --length {needed}, lower" if needed else "Lower")
            + f" --min-change to {reach:.2f} or raise --max-step."
        )

    @property
    def axes(self) -> list[str]:
        return [name for name in (self.axis, self.against, self.proxy) if name]


class Axis(NamedTuple):
    """One score of every clip. NaN is missing."""

    raw: Floats
    percentiles: Floats


@dataclass(frozen=True)
class Course:
    """A rule applied to some clips, with signs turned so that every axis must rise.

    `start` and `end` are NumPy indexes that broadcast, so one call judges neighbours or all pairs.
    """

    rule: Rule
    moved: list[Axis]  # must travel from the first clip to the last
    stepped: list[Floats]  # bound at every step

    @classmethod
    def of(cls, rule: Rule, axes: Mapping[str, Axis]) -> Self:
        def rising(name: str) -> Axis:
            up = (rule.direction == "up") != (name == rule.against)
            return axes[name] if up else Axis(-axes[name].raw, -axes[name].percentiles)

        moved = [rising(name) for name in (rule.axis, rule.against) if name]
        if rule.proxy:
            return cls(
                rule, moved, [np.where(np.isnan(moved[0].raw), np.nan, rising(rule.proxy).percentiles)]
            )
        return cls(rule, moved, [axis.percentiles for axis in moved])

    def take(self, rows: Rows) -> "Course":
        moved = [Axis(axis.raw[rows], axis.percentiles[rows]) for axis in self.moved]
        return Course(self.rule, moved, [values[rows] for values in self.stepped])

    def may_step(self, start: Any, end: Any) -> Mask:
        steps = (values[end] - values[start] for values in self.stepped)
        allowed: Mask = np.logical_and.reduce([(s >= 0) & (s <= self.rule.max_step + SLACK) for s in steps])
        return allowed

    def change(self, start: Any, end: Any) -> Floats:
        """The smallest move of any moved axis; -1 where one moves too little in raw score."""
        floor = self.rule.min_raw_change - _RAW_SLACK
        moves = [
            np.where(raw[end] - raw[start] >= floor, ranked[end] - ranked[start], -1.0)
            for raw, ranked in self.moved
        ]
        return moves[0] if len(moves) == 1 else np.minimum(*moves)


def tiers_reached(change: Floats) -> Rows:
    """How many of `TIERS` each change reaches."""
    return np.searchsorted(np.array(TIERS) - SLACK, change, "right")


def at_least(histogram: NDArray[Any]) -> list[int]:
    """Chains in each tier, from a histogram of `tiers_reached`."""
    return [int(count) for count in np.cumsum(histogram[::-1])[::-1][1:]]


class Tally(NamedTuple):
    """Every chain that a search found, overlapping ones included."""

    tiers: dict[int, list[int]]  # by length, a count for each of TIERS
    qualifying: int  # at the rule's own min_change
