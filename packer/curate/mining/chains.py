"""The chains that were found, and how much of each is left in a voice-converted copy of its clips."""

import math
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from packer.core.arrays import Rows
from packer.core.errors import DataError
from packer.core.records import Split
from packer.corpus import Columns
from packer.curate.axes import resolve_axis
from packer.curate.mining.rules import (
    LONGEST,
    Axis,
    Direction,
    Rule,
    RuleName,
    RuleScores,
    SpeakerCheck,
    Tally,
)
from packer.curate.mining.search import Order, speaker_check
from packer.scores.ranks import Distribution, Floats, percentiles_in

_BATCH = 1 << 16  # chains that are turned into records at a time


class Chain(Struct, frozen=True, omit_defaults=True, gc=False):
    """A line of chains.jsonl. Lists have a value for each clip."""

    id: str
    clips: list[str]
    rule: RuleName
    axis: str
    direction: Direction
    order: Order
    change: float  # the move in percentile from first clip to last; under AB2, the smaller of the two moves
    percentiles: list[float]
    raw: list[float]
    min_cos_consec: float | None  # None unless every clip has an embedding
    min_cos_anchor: float | None
    against: str | None = None
    against_percentiles: list[float] | None = None
    proxy: str | None = None
    proxy_percentiles: list[float] | None = None


class Survival(Struct, frozen=True):
    """A line of compare.jsonl: one chain's scores in the converted copy, as percentiles of the original."""

    id: str
    clips: list[str]
    percentiles: list[float | None]  # None where the copy lacks the clip or its score
    survived: float | None  # the share of the original's move that the copy keeps; negative if reversed
    survived_raw: float | None
    against_survived: float | None
    min_cos_consec: float | None
    min_cos_anchor: float | None


class Rendering(Struct, frozen=True):
    """A chain as one recording. Lists have a value for each clip."""

    audio: str  # relative to the output folder
    split: Split
    starts_s: list[float]
    duration_s: float
    gains_db: list[float]
    lufs: list[float]


class Comparison(Struct, frozen=True):
    """Medians of `Survival`, over the chains whose first and last clip have a score in the copy."""

    chains: int
    survived: float | None
    min_cos_consec: float | None
    min_cos_anchor: float | None


class ChainCard(Struct):
    """What the page shows about one chain."""

    chain: Chain
    captions: list[str | None]
    transcripts: list[str | None]
    rendering: Rendering | None = None
    survival: Survival | None = None


class AxisSummary(Struct, frozen=True):
    clips: int  # how many have this score
    tie_share: float  # the share of those that have its commonest value
    tally: Tally


class Mined(Struct):
    """The result of `packer mine`."""

    rule: Rule  # with its axes under their canonical names
    order: Order
    clips: int
    speakers_checked: bool
    axes: dict[str, AxisSummary]
    chains: int = 0  # how many were written
    cards: list[ChainCard] = []  # for the best of them
    rendered: int = 0
    not_rendered: dict[str, str] = {}  # the reason, by chain id
    comparison: Comparison | None = None


class KeptChains(Struct, frozen=True):
    """The chains that were kept. There may be millions, so they stay row numbers until they are read."""

    rows: Rows  # [chains, LONGEST], padded with -1
    ids: pa.Array
    scores: RuleScores
    axes: Mapping[str, Axis]
    order: Order
    speakers: SpeakerCheck | None

    def __iter__(self) -> Iterator[Chain]:
        for start in range(0, len(self.rows), _BATCH):
            yield from self._chains(self.rows[start : start + _BATCH])

    def _chains(self, padded: Rows) -> Iterator[Chain]:
        rule, lengths = self.scores.rule, (padded >= 0).sum(axis=1)
        axis = str(rule.axis)
        rows = np.take_along_axis(padded, np.minimum(np.arange(LONGEST), lengths[:, None] - 1), axis=1)
        cosines = np.full((2, len(rows)), np.nan)
        if self.speakers:
            for length in rule.lengths:
                cosines[:, lengths == length] = self.speakers.minima(rows[lengths == length, :length])
        ids = self.ids.take(rows.ravel()).to_pylist()
        change = self.scores.change(rows[:, 0], rows[:, -1]).round(12).tolist()
        ranks = {name: values.percentiles[rows].tolist() for name, values in self.axes.items()}
        raw = self.axes[axis].raw[rows].tolist()
        for n, (length, (consec, anchor)) in enumerate(
            zip(lengths.tolist(), cosines.T.round(6).tolist(), strict=True)
        ):
            clips = ids[n * LONGEST : n * LONGEST + length]
            yield Chain(
                id="chain-" + xxh3_64_hexdigest("\0".join(clips).encode()),
                clips=clips,
                rule=rule.name,
                axis=axis,
                direction=rule.direction,
                order=self.order,
                change=change[n],
                percentiles=ranks[axis][n][:length],
                raw=raw[n][:length],
                min_cos_consec=_number_or_none(consec),
                min_cos_anchor=_number_or_none(anchor),
                against=rule.against,
                against_percentiles=ranks[rule.against][n][:length] if rule.against else None,
                proxy=rule.proxy,
                proxy_percentiles=ranks[rule.proxy][n][:length] if rule.proxy else None,
            )


class ConvertedCopy:
    """The scores of a converted copy of the clips, joined to the original by id.

    Its percentiles are those of the original. Ranked by itself, a copy that had lost half of every move
    would look perfect.
    """

    def __init__(
        self,
        table: Columns,
        ids: pa.Array,
        rule: Rule,
        axes: Mapping[str, Axis],
        scales: Mapping[str, Distribution],
    ) -> None:
        moved = [name for name in (rule.axis, rule.against) if name]
        self._rows = pc.index_in(ids, table.text("id")).fill_null(-1).to_numpy()
        if (self._rows < 0).all():
            raise DataError(
                f"--compare {table.path} has none of the input's ids, such as {ids[0].as_py()!r}."
            )
        self._speakers = speaker_check(table)
        self._pairs = []  # for each moved axis, the original and the copy
        for name in moved:
            both = (
                axes[name].raw,
                np.where(self._rows >= 0, table.numbers(resolve_axis(name, table))[self._rows], np.nan),
            )
            self._pairs.append([Axis(raw, percentiles_in(scales[name], raw)) for raw in both])

    def survival(self, chain_id: str, clips: list[str], rows: Rows) -> Survival:
        def share(before: Floats, after: Floats) -> float | None:
            move = before[rows[-1]] - before[rows[0]]
            return _number_or_none((after[rows[-1]] - after[rows[0]]) / move) if move else None

        original, copy = self._pairs[0]
        against = [share(before.percentiles, after.percentiles) for before, after in self._pairs[1:]]
        cosines: Iterable[float] = (math.nan, math.nan)
        if self._speakers and (self._rows[rows] >= 0).all():
            cosines = np.concatenate(self._speakers.minima(self._rows[rows][None]))
        return Survival(
            chain_id,
            clips,
            list(map(_number_or_none, copy.percentiles[rows])),
            share(original.percentiles, copy.percentiles),
            share(original.raw, copy.raw),
            against[0] if against else None,
            *map(_number_or_none, cosines),
        )


def _number_or_none(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def summarise(survivals: list[Survival]) -> Comparison:
    scored = [survival for survival in survivals if survival.survived is not None]

    def median(field: str) -> float | None:
        present = [value for survival in scored if (value := getattr(survival, field)) is not None]
        return float(np.median(present)) if present else None

    return Comparison(len(scored), median("survived"), median("min_cos_consec"), median("min_cos_anchor"))
