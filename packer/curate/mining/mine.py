"""`packer mine`: rank, search, and write the chains and their tiers."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from packer.core.errors import DataError, UsageError
from packer.core.output import output_folder, write_csv, write_jsonl
from packer.curate.mining.comparing import Copy, known, summarise
from packer.curate.mining.grouping import Order, search_of, speakers_of
from packer.curate.mining.results import AxisSummary, Card, Chain, Mined
from packer.curate.mining.rules import LONGEST, TIERS, Axis, Course, Rows, Rule
from packer.curate.mining.speakers import Speakers
from packer.curate.mining.splitting import Splitting
from packer.curate.pages.chains import write_chains_page
from packer.curate.ranking import each_axis
from packer.curate.table import ScoreTable, read_scores
from packer.scores.names import HEADS
from packer.scores.ranks import Distribution, fit, load_ranks, percentiles, percentiles_in
from packer.sources import Input

CARDS = 500

_BATCH = 1 << 16


class Options(Struct, frozen=True):
    order: Order = "source"
    ranks: Path | None = None  # the scale; else the input is its own corpus
    clones: tuple[str, ...] = ()  # voices that skip the speaker check
    overlapping: bool = False  # keep every chain, not only the best that share no clip
    limit: int | None = None
    compare: Path | None = None
    render: Splitting | None = None  # None renders nothing


def mine(source: Input, out: Path, rule: Rule, options: Options) -> Mined:
    if not rule.axis and (options.render or options.compare or options.overlapping or options.limit):
        raise UsageError("Without --axis, chains are only counted. Name the score whose chains you want.")
    inputs = (source.path, source.audio, source.annotations, options.ranks, options.compare)
    with output_folder(out, "mine", inputs) as folder:
        saved = load_ranks(options.ranks) if options.ranks else None
        table = read_scores(source, rule.axes)
        names = {
            part: table.resolve(typed)
            for part in ("axis", "against", "proxy")
            if (typed := getattr(rule, part))
        }
        rule = replace(rule, **names)
        wanted = rule.axes or _axes_for(rule, table)
        if saved is not None and (unranked := [name for name in wanted if name not in saved]):
            raise UsageError(
                f"--ranks {options.ranks} does not rank {unranked[0]}. Rank a table that has it."
            )
        speakers = speakers_of(table, options.clones)
        search = search_of(table, options.order, speakers)

        def ranked(name: str) -> Axis:
            raw = table.raw(name)
            return Axis(raw, percentiles(raw) if saved is None else percentiles_in(saved[name], raw))

        def summary(course: Course) -> AxisSummary:
            scale = fit(course.moved[0].raw)
            return AxisSummary(
                scale.clips if scale else 0, scale.tie_share if scale else 0, search.count(course)
            )

        def survey(name: str) -> AxisSummary:
            return summary(Course.of(replace(rule, axis=name), {name: ranked(name)}))

        mined = Mined(rule, options.order, table.rows, speakers is not None, {})
        if rule.axis is None:
            mined.axes = each_axis(table, wanted, "Counting chains", survey)
        else:
            axes = {name: ranked(name) for name in wanted}
            if empty := [name for name in wanted if np.isnan(axes[name].raw).all()]:
                raise DataError(f"The column {empty[0]} of {source.path} is empty.")
            course = Course.of(rule, axes)
            mined.axes = {rule.axis: summary(course)}
            rows = search.chains(course, options.overlapping)[: options.limit]
            found = _Found(rows, table.ids(), course, axes, options.order, speakers)
            _write_chains(mined, found, table, folder)
            if options.compare:
                scales = saved or {name: scale for name in wanted if (scale := fit(axes[name].raw))}
                _compare(mined, found, Input(options.compare), scales, folder)
            if options.render:
                _render(mined, found, source, options.render, folder)
        write_csv(folder / "tiers.csv", ("rule", "axis", "T", "k", "chains"), _tier_rows(mined))
        write_chains_page(mined, folder)
    return mined


def _axes_for(rule: Rule, table: ScoreTable) -> list[str]:
    """B1 is for emotions; VN1 for voice descriptors, whether scored or measured."""
    group = "emotion" if rule.name == "B1" else "voice"
    axes = [name for name in table.axes if (HEADS[name].group if name in HEADS else "voice") == group]
    if not axes:
        others = f" Try --axis {table.axes[0]}." if table.axes else " Name a column of numbers with --axis."
        raise DataError(f"{table.path} holds no {group} scores for --rule {rule.name}.{others}")
    return axes


class _Found(Struct, frozen=True):
    """The chains that were kept. There may be millions, so they stay row numbers until they are read."""

    rows: Rows  # [chains, LONGEST], padded with -1
    ids: pa.Array
    course: Course
    axes: Mapping[str, Axis]
    order: Order
    speakers: Speakers | None

    def __iter__(self) -> Iterator[Chain]:
        for start in range(0, len(self.rows), _BATCH):
            yield from self._chains(self.rows[start : start + _BATCH])

    def _chains(self, padded: Rows) -> Iterator[Chain]:
        rule, lengths = self.course.rule, (padded >= 0).sum(axis=1)
        axis = str(rule.axis)
        rows = np.take_along_axis(padded, np.minimum(np.arange(LONGEST), lengths[:, None] - 1), axis=1)
        cosines = np.full((2, len(rows)), np.nan)
        if self.speakers:
            for length in rule.lengths:
                cosines[:, lengths == length] = self.speakers.minima(rows[lengths == length, :length])
        ids = self.ids.take(rows.ravel()).to_pylist()
        change = self.course.change(rows[:, 0], rows[:, -1]).round(12).tolist()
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
                min_cos_consec=known(consec),
                min_cos_anchor=known(anchor),
                against=rule.against,
                against_percentiles=ranks[rule.against][n][:length] if rule.against else None,
                proxy=rule.proxy,
                proxy_percentiles=ranks[rule.proxy][n][:length] if rule.proxy else None,
            )


def _write_chains(mined: Mined, found: _Found, table: ScoreTable, folder: Path) -> None:
    write_jsonl(folder / "chains.jsonl", found)
    mined.chains = len(found.rows)
    best = replace(found, rows=found.rows[:CARDS])
    captions, transcripts = (
        iter(table.text(column).take(best.rows[best.rows >= 0]).to_pylist())
        for column in ("caption", "transcript")
    )
    mined.cards = [
        Card(chain, list(islice(captions, len(chain.clips))), list(islice(transcripts, len(chain.clips))))
        for chain in best
    ]


def _compare(
    mined: Mined, found: _Found, source: Input, scales: Mapping[str, Distribution], folder: Path
) -> None:
    copy = Copy(source, found.ids, mined.rule, found.axes, scales)
    survivals = [
        copy.survival(chain.id, chain.clips, rows[rows >= 0])
        for chain, rows in zip(found, found.rows, strict=True)
    ]
    write_jsonl(folder / "compare.jsonl", survivals)
    mined.comparison = summarise(survivals)
    for card, survival in zip(mined.cards, survivals, strict=False):
        card.survival = survival


def _render(mined: Mined, found: _Found, source: Input, splitting: Splitting, folder: Path) -> None:
    from packer.curate.mining.rendering import render  # SciPy's filters take half a second to import

    renderings, mined.not_rendered = render(list(found), source, splitting, folder)
    mined.rendered = len(renderings)
    for card in mined.cards:
        card.rendering = renderings.get(card.chain.id)


def _tier_rows(mined: Mined) -> Iterator[tuple[str, str, float, int, int]]:
    for name, summary in mined.axes.items():
        for index, tier in enumerate(TIERS):
            for length, counts in summary.tally.tiers.items():
                yield mined.rule.name, name, tier, length, counts[index]
