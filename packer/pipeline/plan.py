"""What a release will hold, from metadata alone. The plan covers the whole input, whatever is built."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from packer.core.arrays import Mask, Rows, chunks, group_rows, keys_of, rows_where, to_numpy, whole
from packer.core.cache import KEY
from packer.core.errors import DataError, UsageError
from packer.core.progress import note
from packer.core.records import SPLITS, Rejection
from packer.core.splits import SplitRule
from packer.corpus import Corpus
from packer.corpus.lists import read_exclusions, read_names
from packer.pipeline.settings import Settings
from packer.pipeline.stages import Stage
from packer.pipeline.stages.activity import has_timeline
from packer.release.format import EXCLUDED, SplitSource

SPLIT_SOURCES: tuple[SplitSource, ...] = ("seeded", "given", "holdout")

_NO_LANGUAGE = "no language is given; add a language column, or pass --language"
_SHOWN_LEAKS, _SHOWN_CLIPS = 20, 5
_TEST = SPLITS.index("test")


@dataclass(frozen=True)
class Plan:
    """Each array has a value for each clip of `corpus`, which is in the order of the input."""

    corpus: Corpus
    rule: SplitRule
    groups: Rows  # equal for the clips that must stay in one split
    splits: NDArray[np.int8]  # positions in SPLITS
    is_held_out: Mask
    faults: list[Rejection]
    left_out: list[Rejection]
    origins: dict[str, str]  # of the faults

    def take(self, rows: Rows, left_out: Sequence[Rejection] = ()) -> "Plan":
        """The plan for only these clips."""
        if len(rows) == len(self.corpus):
            return self
        arrays = self.groups[rows], self.splits[rows], self.is_held_out[rows]
        return Plan(
            self.corpus.take(rows), self.rule, *arrays, self.faults, [*self.left_out, *left_out], self.origins
        )

    def split_sources(self) -> NDArray[np.int8]:
        """Positions in SPLIT_SOURCES."""
        return np.where(to_numpy(self.corpus["split"].is_valid()), 1, 2 * self.is_held_out).astype(np.int8)

    def sha256(self) -> str:
        """A digest of the clips and their records, but not of their order or of where their files are."""
        corpus = self.corpus
        keys = keys_of("plan", corpus["id"], corpus.audio_keys, corpus.content_keys(), self.splits)
        digest = hashlib.sha256(msgspec.msgpack.encode(sorted([*self.faults, *self.left_out])))
        digest.update(np.sort(keys.view(np.uint64)).tobytes())
        return digest.hexdigest()


def refusals(corpus: Corpus, stages: Sequence[Stage]) -> dict[int, str]:
    """By row, why a stage cannot handle a clip."""
    found = (refusal for stage in stages for refusal in stage.refusals(corpus))
    return {row: reason for refused, reason in found for row in rows_where(refused).tolist()}


def make_plan(corpus: Corpus, stages: Sequence[Stage], settings: Settings) -> Plan:
    holdout = read_names(settings.holdout) if settings.holdout else frozenset[str]()
    unwanted = read_exclusions(settings.exclude) if settings.exclude else frozenset[str]()
    # An author's timeline is not listened to, so its language cannot be detected.
    lacks_language = to_numpy(corpus["language"].is_null()) & has_timeline(corpus)
    if len(corpus) and not corpus.rejections and lacks_language.all():
        raise UsageError(
            "No clip has a language. Pass --language, such as --language en, or add that column."
        )

    is_kept = np.ones(len(corpus), bool)
    is_kept[corpus.rows_of(list(unwanted))] = False
    excluded = {
        *corpus["id"].filter(~is_kept).to_pylist(),
        *(r.id for r in corpus.rejections if r.id in unwanted),
    }
    refused = refusals(corpus, stages) | dict.fromkeys(rows_where(lacks_language).tolist(), _NO_LANGUAGE)
    rows = np.array([row for row in refused if is_kept[row]], np.intp)
    ids = corpus["id"].take(rows).to_pylist()
    faults = [rejection for rejection in corpus.rejections if rejection.id not in unwanted]
    faults += map(Rejection, ids, map(refused.__getitem__, rows.tolist()))
    origins = corpus.origins | dict(zip(ids, corpus.origins_of(rows), strict=True))
    is_kept[rows] = False
    corpus = corpus.take(np.flatnonzero(is_kept))

    rule = SplitRule(settings.seed, settings.ratios, holdout)
    groups, seeded, is_held_out, unknown = _assign(corpus, rule)
    if unknown:
        _check_subsets(corpus, is_held_out, unknown, settings)
    if settings.limit is None:
        _note_unknown(unwanted - excluded, f"ids in {settings.exclude} are not in the input")
        _note_unknown(unknown, f"groups in {settings.holdout} are not in the input")
    given = to_numpy(pc.index_in(corpus["split"], pa.array(SPLITS)).fill_null(-1))
    splits = np.where(given >= 0, given, seeded).astype(np.int8)
    left_out = [Rejection(clip_id, EXCLUDED, "exclude") for clip_id in excluded]
    return Plan(corpus, rule, groups, splits, is_held_out, faults, left_out, origins)


def group_names(corpus: Corpus, rows: Rows | slice) -> pa.Array:
    """As `group_of` spells them."""
    subsets = corpus["subset"][rows] if isinstance(rows, slice) else corpus["subset"].take(rows)
    return whole(pc.binary_join_element_wise(subsets, corpus.scenarios(rows), ":", null_handling="skip"))


def _assign(corpus: Corpus, rule: SplitRule) -> tuple[Rows, NDArray[np.int8], Mask, frozenset[str]]:
    """Each clip's group, its split by the rule and whether it is held out; and unknown held-out groups."""
    keys = np.empty(len(corpus), KEY)
    for rows in chunks(len(corpus)):
        keys[rows] = keys_of("group", group_names(corpus, rows))
    groups, firsts = group_rows(keys)
    splits, is_held_out = np.empty(len(firsts), np.int8), np.zeros(len(firsts), bool)
    unknown = rule.holdout
    for part in chunks(len(firsts)):
        names = to_numpy(group_names(corpus, firsts[part])).tolist()
        splits[part] = rule.split_numbers(names)
        if rule.holdout:
            is_held_out[part] = list(map(rule.holdout.__contains__, names))
            unknown = unknown.difference(names)
    return groups, splits[groups], is_held_out[groups], unknown


def _check_subsets(corpus: Corpus, is_held_out: Mask, unknown: frozenset[str], settings: Settings) -> None:
    named = to_numpy(pc.is_in(corpus["scenario"], pa.array(unknown, pa.string())))
    for row in np.flatnonzero(named & ~is_held_out)[:1]:
        scenario, (group,) = corpus["scenario"][row].as_py(), group_names(corpus, row[None]).to_pylist()
        raise UsageError(f"{settings.holdout} names {scenario!r} without its subset. Write {group!r}.")


def _note_unknown(names: frozenset[str], what: str) -> None:
    if names:
        note(f"Note: {len(names)} {what}, such as {min(names)!r}.")


def check_no_leak(plan: Plan) -> None:
    ids = plan.corpus["id"]
    leaks = [*_divided_scenarios(plan), *_shared_audio(plan)]
    leaks += (
        f"{ids[row].as_py()!r} is given the split {SPLITS[plan.splits[row]]}, but its scenario is held out"
        for row in np.flatnonzero(plan.is_held_out & (plan.splits != _TEST))
    )
    if leaks:
        more = [f"... and {len(leaks) - _SHOWN_LEAKS} more"] if len(leaks) > _SHOWN_LEAKS else []
        raise DataError(
            "\n  ".join(["Clips would leak across splits:", *leaks[:_SHOWN_LEAKS], *more])
            + "\nGive clips that share audio one scenario, and all clips of a scenario one split."
        )


def _divided_scenarios(plan: Plan) -> Iterator[str]:
    for rows in _in_several_splits(plan.groups, plan.splits):
        yield f"scenario {group_names(plan.corpus, rows[:1])[0].as_py()!r} is in {_sides(plan, rows)}"


def _shared_audio(plan: Plan) -> Iterator[str]:
    """Spans of one recording that overlap. A whole recording overlaps all of them; touching is no overlap."""
    corpus = plan.corpus
    recordings, _ = group_rows(keys_of("recording", corpus["sha256"]))
    for rows in _in_several_splits(recordings, plan.splits):
        starts, ends = (
            to_numpy(corpus[name].take(rows).fill_null(edge))
            for name, edge in (("start", 0), ("end", np.inf))
        )
        order = np.argsort(starts, kind="stable")
        rows, starts, ends = rows[order], starts[order], ends[order]
        leaking = np.zeros(len(rows), bool)
        for split in range(len(SPLITS)):
            own = plan.splits[rows] == split
            reach = np.maximum.accumulate(np.where(own, -np.inf, ends))  # of the other splits' spans so far
            leaking |= own & (reach[np.searchsorted(starts, ends) - 1] > starts)
        if leaking.any():
            kind = "identical audio" if np.isinf(ends[leaking]).all() else "a stretch of the audio"
            sha256 = corpus["sha256"][rows[0]].as_py().hex()
            yield f"{kind} {sha256!r} is in {_sides(plan, rows[leaking])}"


def _in_several_splits(groups: Rows, splits: NDArray[np.int8]) -> list[Rows]:
    """The rows of each group that is in more than one split."""
    any_split = np.zeros(len(groups), np.int8)
    any_split[groups] = splits
    is_divided = np.zeros(len(groups), bool)
    is_divided[groups[any_split[groups] != splits]] = True
    rows = np.flatnonzero(is_divided[groups])
    rows = rows[np.argsort(groups[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(groups[rows])) + 1) if len(rows) else []


def _sides(plan: Plan, rows: Rows) -> str:
    sides = {split: rows[plan.splits[rows] == number][:_SHOWN_CLIPS] for number, split in enumerate(SPLITS)}
    names = {
        split: ", ".join(map(repr, plan.corpus["id"].take(own).to_pylist())) for split, own in sides.items()
    }
    return " and ".join(f"{split} ({listed})" for split, listed in names.items() if listed)
