"""The page of `packer mine`: the tiers, and a card for each of the best chains."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from packer.core.output import counted
from packer.curate.mining.results import Card, Chain, Mined
from packer.curate.mining.rules import TIERS, tiers_reached
from packer.report.pages import write_page
from packer.scores.ranks import MOSTLY_TIES


class _Series(NamedTuple):
    name: str
    role: Literal["moved", "partner", "copy"]
    percentiles: Sequence[float | None]


def write_chains_page(mined: Mined, folder: Path) -> None:
    by_tier: dict[float, list[Card]] = {}  # each under the highest tier that it reaches, or else 0
    for card in sorted(mined.cards, key=lambda card: -card.chain.change):
        by_tier.setdefault((0, *TIERS)[tiers_reached(np.array(card.chain.change))], []).append(card)
    write_page(
        folder / "index.html",
        "chains.html",
        title="Trajectories",
        mined=mined,
        tiers=TIERS,
        tier_rows=_tier_rows(mined),
        tied=[name for name, summary in mined.axes.items() if summary.tie_share > MOSTLY_TIES],
        cards=by_tier,
        series=_series,
        sentence=sentence,
    )


def sentence(chain: Chain) -> str:
    """What the chain's numbers say, and no more."""
    steps = [abs(after - before) for before, after in pairwise(chain.percentiles)]
    text = f"Over {len(chain.clips)} clips, {_movement(chain.axis, chain.percentiles)}"
    if chain.against and chain.against_percentiles:
        text += f", while {_movement(chain.against, chain.against_percentiles)}"
    if len(steps) == 1:
        return f"{text}."
    largest = steps.index(max(steps))
    return f"{text}. Its largest step, {steps[largest]:.2f}, is from clip {largest + 1} to {largest + 2}."


def _movement(axis: str, percentiles: list[float]) -> str:
    first, last = percentiles[0], percentiles[-1]
    return f"{axis} {'rises' if last > first else 'falls'} from {first:.2f} to {last:.2f}"


def _series(card: Card) -> list[_Series]:
    chain = card.chain
    series = [_Series(chain.axis, "moved", chain.percentiles)]
    if partner := chain.against_percentiles or chain.proxy_percentiles:
        series.append(_Series(str(chain.against or chain.proxy), "partner", partner))
    if card.survival:
        series.append(_Series("in the copy", "copy", card.survival.percentiles))
    return series


def _tier_rows(mined: Mined) -> list[tuple[str, list[int | None]]]:
    """A row for each length of chain, or for each score if none was chosen. None is out of reach."""
    rule = mined.rule
    if rule.axis is None:
        return [
            (name, [sum(counts) for counts in zip(*summary.tally.tiers.values(), strict=True)])
            for name, summary in mined.axes.items()
        ]
    return [
        (
            counted(length, "clip"),
            [
                count if rule.possible(tier, length) else None
                for tier, count in zip(TIERS, counts, strict=True)
            ],
        )
        for length, counts in mined.axes[rule.axis].tally.tiers.items()
    ]
