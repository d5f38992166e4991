"""What mining finds, as it is written and shown."""

from msgspec import Struct

from packer.core.records import Split
from packer.curate.mining.grouping import Order
from packer.curate.mining.rules import Direction, Rule, RuleName, Tally


class Chain(Struct, frozen=True, omit_defaults=True, gc=False):
    """A line of chains.jsonl. Lists have a value for each clip."""

    id: str
    clips: list[str]
    rule: RuleName
    axis: str
    direction: Direction
    order: Order
    change: float  # in percentile; under AB2, of the axis that moves less
    percentiles: list[float]
    raw: list[float]
    min_cos_consec: float | None  # None unless every clip has an embedding
    min_cos_anchor: float | None
    against: str | None = None
    against_percentiles: list[float] | None = None
    proxy: str | None = None
    proxy_percentiles: list[float] | None = None


class Survival(Struct, frozen=True):
    """A line of compare.jsonl: one chain in a re-rendered copy, on the original's scale."""

    id: str
    clips: list[str]
    percentiles: list[float | None]  # None where the copy lacks the clip or its score
    survived: float | None  # the copy's move over the original's: 1 is all of it, below 0 is reversed
    survived_raw: float | None
    against_survived: float | None
    min_cos_consec: float | None
    min_cos_anchor: float | None


class Rendering(Struct, frozen=True):
    audio: str  # relative to the output folder
    split: Split
    starts_s: list[float]  # of each clip
    duration_s: float
    gains_db: list[float]
    lufs: list[float]


class Card(Struct):
    """All that is known of one chain."""

    chain: Chain
    captions: list[str | None]
    transcripts: list[str | None]
    rendering: Rendering | None = None
    survival: Survival | None = None


class AxisSummary(Struct, frozen=True):
    clips: int  # that have the score
    tie_share: float
    tally: Tally


class Comparison(Struct, frozen=True):
    """Medians over the chains whose ends the copy has scores for."""

    chains: int
    survived: float | None
    min_cos_consec: float | None
    min_cos_anchor: float | None


class Mined(Struct):
    rule: Rule  # with canonical names
    order: Order
    clips: int
    speakers_checked: bool
    axes: dict[str, AxisSummary]
    chains: int = 0  # written
    cards: list[Card] = []  # the best of them, up to `mine.CARDS`
    rendered: int = 0
    not_rendered: dict[str, str] = {}  # why, by chain id
    comparison: Comparison | None = None
