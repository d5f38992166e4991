"""How much of a chain's move is left after voice conversion, and how alike its voices are, by Ears."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct

from packer.curate.mining.chains import Chain, Survival
from packer.models.ears.outputs import SCORE_NAMES, Rating
from packer.scores.ranks import Distribution, Floats, percentiles_in

_SAME_SCORER_STD = 0.5  # scores that differ by more, on the same audio, came from another model
_DIGITS = 6


class Outcome(Struct, frozen=True):
    """A converted chain, with one version of its first clip, the anchor. Lists have a value for each clip."""

    raw: list[float] | None  # None if the axis is not a score of Ears
    percentiles: list[float] | None  # on the input's scale; None if that is not the scale of Ears
    survived: float | None  # the share of the move in percentile that is left; negative if reversed
    survived_raw: float | None
    against_survived_raw: float | None
    cos_before: float  # the lowest between the anchor and another clip
    cos_after: float

    def as_survival(self, chain: Chain) -> Survival | None:
        """For the page, which draws it as it draws a copy that was given."""
        if self.percentiles is None:
            return None
        shares = self.survived, self.survived_raw, None
        return Survival(chain.id, chain.clips, [*self.percentiles], *shares, None, self.cos_after)


class ConvertedChain(Struct, frozen=True):
    """A line of converted.jsonl."""

    id: str
    clips: list[str]
    retimed: list[str]  # the clips whose length changed
    raw_anchor: Outcome | None = None  # None without Ears
    converted_anchor: Outcome | None = None


def outcome(
    chain: Chain, before: Sequence[Rating], after: Sequence[Rating], scales: Mapping[str, Distribution]
) -> Outcome:
    """`after` starts with the anchor."""
    raw = percentiles = survived = survived_raw = against = None
    if chain.axis in SCORE_NAMES:
        old, new, scale = _scores(before, chain.axis), _scores(after, chain.axis), scales[chain.axis]
        raw, survived_raw = new.tolist(), _share(old, new)
        if np.abs(old - chain.raw).max() <= _SAME_SCORER_STD * scale.std:
            ranked = percentiles_in(scale, new)
            percentiles, survived = ranked.tolist(), _share(percentiles_in(scale, old), ranked)
    if chain.against and chain.against in SCORE_NAMES:
        against = _share(_scores(before, chain.against), _scores(after, chain.against))
    cos_before, cos_after = (
        round(min(float(np.dot(after[0].identity, other.identity)) for other in ratings[1:]), _DIGITS)
        for ratings in (before, after)
    )
    return Outcome(raw, percentiles, survived, survived_raw, against, cos_before, cos_after)


def median(outcomes: Sequence[Outcome], field: str) -> float | None:
    present = [value for one in outcomes if (value := getattr(one, field)) is not None]
    return float(np.median(present)) if present else None


def _scores(ratings: Sequence[Rating], name: str) -> Floats:
    return np.array([rating.values[SCORE_NAMES.index(name)] for rating in ratings])


def _share(before: Floats, after: Floats) -> float | None:
    move = before[-1] - before[0]
    return round(float((after[-1] - after[0]) / move), _DIGITS) if move else None
