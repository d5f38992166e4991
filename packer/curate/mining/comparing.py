"""How much of each chain is left in a re-rendered copy of its clips, such as a voice-converted one."""

import math
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packer.core.errors import DataError
from packer.curate.mining.grouping import speakers_of
from packer.curate.mining.results import Comparison, Survival
from packer.curate.mining.rules import Axis, Rows, Rule
from packer.curate.table import read_scores
from packer.scores.ranks import Distribution, Floats, percentiles_in
from packer.sources import Input


class Copy:
    """The copy's scores, in the original's rows and on its scale: ranked by itself, a copy that lost half
    of every move would look perfect."""

    def __init__(
        self,
        source: Input,
        ids: pa.Array,
        rule: Rule,
        axes: Mapping[str, Axis],
        scales: Mapping[str, Distribution],
    ) -> None:
        moved = [name for name in (rule.axis, rule.against) if name]
        table = read_scores(source, moved)
        self._rows = pc.index_in(ids, table.ids()).fill_null(-1).to_numpy()
        if (self._rows < 0).all():
            raise DataError(
                f"--compare {source.path} has none of the input's ids, such as {ids[0].as_py()!r}."
            )
        self._speakers = speakers_of(table)
        self._pairs = []  # for each moved axis, the original and the copy
        for name in moved:
            both = (
                axes[name].raw,
                np.where(self._rows >= 0, table.raw(table.resolve(name))[self._rows], np.nan),
            )
            self._pairs.append([Axis(raw, percentiles_in(scales[name], raw)) for raw in both])

    def survival(self, chain_id: str, clips: list[str], rows: Rows) -> Survival:
        def share(before: Floats, after: Floats) -> float | None:
            move = before[rows[-1]] - before[rows[0]]
            return known((after[rows[-1]] - after[rows[0]]) / move) if move else None

        original, copy = self._pairs[0]
        against = [share(before.percentiles, after.percentiles) for before, after in self._pairs[1:]]
        cosines: Iterable[float] = (math.nan, math.nan)
        if self._speakers and (self._rows[rows] >= 0).all():
            cosines = np.concatenate(self._speakers.minima(self._rows[rows][None]))
        return Survival(
            chain_id,
            clips,
            list(map(known, copy.percentiles[rows])),
            share(original.percentiles, copy.percentiles),
            share(original.raw, copy.raw),
            against[0] if against else None,
            *map(known, cosines),
        )


def known(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def summarise(survivals: list[Survival]) -> Comparison:
    scored = [survival for survival in survivals if survival.survived is not None]

    def median(field: str) -> float | None:
        present = [value for survival in scored if (value := getattr(survival, field)) is not None]
        return float(np.median(present)) if present else None

    return Comparison(len(scored), median("survived"), median("min_cos_consec"), median("min_cos_anchor"))
