"""Keeping the splits apart.

Where two splits would share audio, the earlier one in SPLITS keeps it. The other clip is left out if the seed
put it in its split, and stops the build if the user did.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from packer.core.arrays import Rows, chunks, group_rows, keys_of, to_numpy
from packer.core.cache import PackReader, key_of, write_pack
from packer.core.errors import ClipError, DataError
from packer.core.files import atomic_write
from packer.core.output import counted
from packer.core.progress import progress
from packer.core.records import SPLITS, Rejection
from packer.models.copies import COPIES_VERSION, first_copies
from packer.models.fingerprint import FINGERPRINT, SILENCE, Fingerprints
from packer.pipeline.plan import Plan
from packer.pipeline.splitting import GIVEN, HOLDOUT, TEST, TRAIN, chains_in, group_names
from packer.pipeline.stages.fingerprint import Fingerprinting
from packer.pipeline.unit import read_result
from packer.pipeline.work import Work

_SHOWN_LEAKS, _SHOWN_CLIPS = 20, 5
_LEAKING_IDS = "leaking-clips.json"  # in the cache's folder
_RECORDING_US = 1 << 37  # 38 hours, which is longer than any recording


class _Sharing(NamedTuple):
    """A clip that has audio in common with one in an earlier split."""

    row: int
    other: int
    how: str


def keep_apart(plan: Plan, cache: Path) -> Plan:
    """The plan without the leaks that show in the metadata. Raises DataError for the user's own."""
    rows = plan.corpus.rows_of(list(plan.torn)).tolist() if plan.torn else []
    torn = {row: Rejection(clip := plan.corpus["id"][row].as_py(), plan.torn[clip], "copy") for row in rows}
    leaks = sorted(
        f"{chain.id!r}: {chain.reason}" for row, chain in torn.items() if plan.sources[row] == GIVEN
    )
    again = " Mine chains again once their clips' splits have changed." * bool(leaks)
    plan = plan.without(torn)
    leaks += _divided_groups(plan)
    leaks += (
        f"{plan.corpus['id'][row].as_py()!r} is given the split {SPLITS[plan.splits[row]]}, "
        f"but its {plan.rule.by} is held out"
        for row in np.flatnonzero(plan.is_held_out & (plan.splits != TEST))
    )
    if leaks:
        _stop(leaks, f"Give all clips of a {plan.rule.by} one split.{again}")
    return plan.without(_left_out(plan, list(_overlaps(plan)), cache))


def settle_copies(everything: Plan, built: Rows, work: Work) -> tuple[Rows, dict[int, Rejection]]:
    """For the `built` rows, which `work` ran on: their sounds, and by position the copies to leave out.

    A copy may lie in a split that is not being built, so those clips are fingerprinted too.
    """
    if len(built) < len(everything.corpus):
        work = Work(everything.corpus, [Fingerprinting()], work.settings, work.cache, work.runner)
        work.choose_stack()
        work.run()
    sounds = _find_sounds(work)
    copies = _copies(everything, sounds, work.cache.folder)
    positions = np.flatnonzero(np.isin(built, list(copies))).tolist()
    return sounds[built], {position: copies[built[position]] for position in positions}


def check_train_is_filled(plan: Plan) -> None:
    """An input that itself puts every clip in validation or test is taken at its word."""
    if not plan.rule.ratios[TRAIN] or (plan.splits == TRAIN).any() or (plan.sources == GIVEN).all():
        return
    by, is_placed = plan.rule.by, plan.sources != GIVEN
    if (plan.sources[is_placed] == HOLDOUT).all():
        why, advice = f"--holdout names every {by} that the input leaves open", "Hold out fewer"
    else:
        groups = len(np.unique(plan.groups[is_placed]))
        why = f"the seed had only {counted(groups, by)} to place, and put none in train"
        advice = "Pass --ratios 1,0,0 or another --seed"
        if by != "clip" and is_placed.sum() > groups:
            advice = "Pass --split-by clip to divide one long recording, or --ratios 1,0,0, or another --seed"
    raise DataError(f"The train split would be empty: {why}. {advice}, or build only --split test.")


def _find_sounds(work: Work) -> Rows:
    """A number for each clip of the work's corpus, which its copies share. The cache remembers the answer."""
    cache, rows = work.cache, work.readable()
    keys = work.keys[Fingerprinting.name][rows]
    key = key_of("copies", COPIES_VERSION, xxh3_128_digest(keys.view(np.uint8).data))
    (stored,) = cache.read([key])
    if stored is None:
        with progress("Looking for copies", None):
            firsts = first_copies(_read_fingerprints(work, rows))
        copies = np.flatnonzero(firsts != np.arange(len(rows)))
        with write_pack(cache.folder) as pack:
            pack.add(key, stored := np.stack([copies, firsts[copies]]).astype("<i8").tobytes())
    copies, firsts = np.frombuffer(stored, "<i8").reshape(2, -1)
    sounds = np.arange(len(work.corpus))
    sounds[rows[copies]] = rows[firsts]
    return sounds


def _read_fingerprints(work: Work, rows: Rows) -> Fingerprints:
    stage, joined = Fingerprinting(), bytearray()
    located = work.cache.locate(work.keys[stage.name][rows])
    with PackReader() as reader:
        for part in chunks(len(rows)):
            for location in located.take(part).required():
                try:
                    joined += read_result(stage, reader.read(location))
                except ClipError:  # the clip is rejected anyway
                    joined += SILENCE
    return np.frombuffer(joined, FINGERPRINT)


def _copies(plan: Plan, sounds: Rows, cache: Path) -> dict[int, Rejection]:
    """By row, the clips whose sound is in an earlier split."""
    sharing = []
    for rows in _in_several_splits(sounds, plan.splits):
        splits = plan.splits[rows]
        kept = rows[splits == splits.min()]
        other = int(kept[pc.sort_indices(plan.corpus["id"].take(kept))[0].as_py()])
        sharing += [_Sharing(row, other, "is a copy of") for row in rows[splits > splits.min()].tolist()]
    return _left_out(plan, sharing, cache)


def _left_out(plan: Plan, sharing: list[_Sharing], cache: Path) -> dict[int, Rejection]:
    ids, left_out, leaks = plan.corpus["id"], {}, {}
    for row, other, how in sharing:
        clip, relation = (
            ids[row].as_py(),
            f"{how} {ids[other].as_py()!r}, which is in {SPLITS[plan.splits[other]]}",
        )
        if plan.sources[row] in (GIVEN, HOLDOUT):
            placed = "is given the split" if plan.sources[row] == GIVEN else "is held out for"
            leaks[clip] = f"{clip!r} {placed} {SPLITS[plan.splits[row]]}, but {relation}"
        else:
            left_out[row] = Rejection(
                clip, f"it would be in {SPLITS[plan.splits[row]]}, but {relation}", "copy"
            )
    if leaks:
        with atomic_write(cache / _LEAKING_IDS) as file:
            file.write(msgspec.json.encode(sorted(leaks)))
        advice = (
            f"Give each pair one split, or leave one out: --exclude {cache / _LEAKING_IDS} takes the first."
        )
        _stop(sorted(leaks.values()), advice)
    return left_out


def _stop(leaks: list[str], advice: str) -> None:
    more = [f"... and {len(leaks) - _SHOWN_LEAKS:,} more"] if len(leaks) > _SHOWN_LEAKS else []
    listed = "\n  ".join(["Clips would leak across splits:", *leaks[:_SHOWN_LEAKS], *more])
    raise DataError(f"{listed}\n{advice}")


def _divided_groups(plan: Plan) -> Iterator[str]:
    for rows in _in_several_splits(plan.groups, plan.splits):
        sides = {
            split: rows[plan.splits[rows] == number][:_SHOWN_CLIPS] for number, split in enumerate(SPLITS)
        }
        listed = (
            f"{split} ({', '.join(map(repr, plan.corpus['id'].take(own).to_pylist()))})"
            for split, own in sides.items()
            if len(own)
        )
        name = group_names(plan.corpus, rows[:1], plan.rule.by)[0].as_py()
        yield f"{plan.rule.by} {name!r} is in {' and '.join(listed)}"


def _overlaps(plan: Plan) -> Iterator[_Sharing]:
    """Spans of one recording that overlap. A whole recording overlaps all of them; touching is no overlap."""
    corpus = plan.corpus
    spans, owners = corpus.table.select(["sha256", "start", "end"]), np.arange(len(corpus))
    if sources := [(row, source) for row, own in chains_in(corpus) for source in own]:
        cells = [{"sha256": bytes.fromhex(s.sha256), "start": s.start, "end": s.end} for _, s in sources]
        spans = pa.concat_tables([spans, pa.Table.from_pylist(cells, spans.schema)])
        owners = np.append(owners, [row for row, _ in sources])
    recordings, _ = group_rows(keys_of("recording", spans["sha256"]))
    if not len(shared := _divided(recordings, plan.splits[owners])):
        return
    shared = shared[
        to_numpy(pc.sort_indices(corpus["id"].take(owners[shared])))
    ]  # the rows' order must not show
    # With the recordings laid end to end, one sorted list serves for all of them.
    offsets = np.unique(recordings[shared], return_inverse=True)[1] * _RECORDING_US
    starts, ends = (
        offsets
        + np.rint(to_numpy(spans[name].take(shared).fill_null(edge)) * 1e6)
        .clip(0, _RECORDING_US - 1)
        .astype(int)
        for name, edge in (("start", 0), ("end", np.inf))
    )
    order = np.argsort(starts, kind="stable")
    rows, starts, ends = owners[shared[order]], starts[order], ends[order]
    for split in range(1, len(SPLITS)):
        own, earlier = np.flatnonzero(plan.splits[rows] == split), plan.splits[rows] < split
        reach = np.maximum.accumulate(np.where(earlier, ends, -1))  # of the earlier splits' spans so far
        reaches = reach[np.searchsorted(starts, ends[own]) - 1]
        own, reaches = own[reaches > starts[own]], reaches[reaches > starts[own]]
        for one, other in zip(own, np.searchsorted(reach, reaches), strict=True):
            same = starts[one] == starts[other] and ends[one] == ends[other]
            yield _Sharing(int(rows[one]), int(rows[other]), "has the audio of" if same else "overlaps")


def _divided(groups: Rows, splits: NDArray[np.int8]) -> Rows:
    """The rows of all groups that are in more than one split."""
    any_split = np.zeros(groups.max(initial=0) + 1, np.int8)
    any_split[groups] = splits
    is_divided = np.zeros(len(any_split), bool)
    is_divided[groups[any_split[groups] != splits]] = True
    return np.flatnonzero(is_divided[groups])


def _in_several_splits(groups: Rows, splits: NDArray[np.int8]) -> list[Rows]:
    """The same rows, group by group."""
    rows = _divided(groups, splits)
    rows = rows[np.argsort(groups[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(groups[rows])) + 1) if len(rows) else []
