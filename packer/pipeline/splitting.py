"""Putting each clip in a split: by its input, by `--holdout`, by the seed, or with its source clips."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from packer.core.arrays import Mask, Rows, chunks, group_rows, keys_of, rows_where, to_numpy, whole
from packer.core.cache import KEY, PackReader
from packer.core.records import SPLITS, SourceClip
from packer.core.splits import SplitBy, SplitRule, folded
from packer.corpus import Corpus
from packer.release.format import SplitSource

SPLIT_SOURCES: tuple[SplitSource, ...] = ("seeded", "given", "holdout", "joined")
SEEDED, GIVEN, HOLDOUT, JOINED = range(len(SPLIT_SOURCES))
TRAIN, TEST = SPLITS.index("train"), SPLITS.index("test")

_MAY_FOLD = r"[^!-@\[-~]"  # a capital, a space, or anything beyond ASCII


class Groups(NamedTuple):
    """The clips that stay in one split. A group's name may have several spellings."""

    spellings: Rows  # for each clip
    firsts: Rows  # for each spelling, its first clip
    groups: Rows  # for each spelling

    def of_clips(self) -> Rows:
        return self.groups[self.spellings]


@dataclass
class Assignment:
    """Each array has a value for each clip."""

    groups: Rows
    splits: NDArray[np.int8]  # positions in SPLITS
    sources: NDArray[np.int8]  # positions in SPLIT_SOURCES
    is_held_out: Mask
    absent: frozenset[str]  # held-out names that no clip has
    torn: dict[int, str]  # by row, how a chain's source clips disagree with each other or with its own split


def group_names(corpus: Corpus, rows: Rows | slice, by: SplitBy) -> pa.Array:
    """As `SplitRule.group` spells them."""
    column = corpus[{"scenario": "subset", "voice": "voice", "clip": "id"}[by]]
    cells = column[rows] if isinstance(rows, slice) else column.take(rows)
    if by != "scenario":
        return cells.fill_null("")
    return whole(pc.binary_join_element_wise(cells, corpus.scenarios(rows), ":", null_handling="skip"))


def find_groups(corpus: Corpus, by: SplitBy) -> Groups:
    keys, folds = np.empty(len(corpus), KEY), np.zeros(len(corpus), bool)
    for rows in chunks(len(corpus)):
        keys[rows] = keys_of("group", names := group_names(corpus, rows, by))
        if by != "scenario" or corpus["scenario"].null_count < len(corpus):  # a hash has one spelling
            folds[rows] = to_numpy(pc.match_substring_regex(names, _MAY_FOLD))
    spellings, firsts = group_rows(keys)
    if not len(folding := firsts[folds[firsts]]):
        return Groups(spellings, firsts, np.arange(len(firsts)))
    for part in chunks(len(folding)):
        plain = list(map(folded, to_numpy(group_names(corpus, folding[part], by))))
        keys[folding[part]] = keys_of("group", pa.array(plain))
    return Groups(spellings, firsts, group_rows(keys[firsts])[0])


def chains_in(corpus: Corpus) -> Iterator[tuple[int, tuple[SourceClip, ...]]]:
    """The row of each clip that was made from others, and those."""
    rows = rows_where(corpus["is_chain"])
    with PackReader() as reader:
        for row, clip in zip(rows.tolist(), corpus.clips(rows), strict=True):
            yield row, clip.notes(reader).made_from or ()


def assign_splits(corpus: Corpus, rule: SplitRule) -> Assignment:
    found = find_groups(corpus, rule.by)
    count, absent = len(found.firsts), rule.holdout
    splits, is_held_out = np.empty(count, np.int8), np.zeros(count, bool)
    for part in chunks(count):
        names = to_numpy(group_names(corpus, found.firsts[part], rule.by)).tolist()
        splits[part] = rule.split_numbers(names)
        if rule.holdout:
            is_held_out[part] = list(map(rule.holdout.__contains__, names))
            absent = absent.difference(names)
    sources = np.where(is_held_out, HOLDOUT, SEEDED).astype(np.int8)

    # Spellings follow the one that is held out, or else the last in order, which is that in lower case.
    several = np.flatnonzero(np.bincount(found.groups)[found.groups] > 1)
    spellings = defaultdict(list)
    for number, name in zip(
        several, to_numpy(group_names(corpus, found.firsts[several], rule.by)), strict=True
    ):
        spellings[found.groups[number]].append((is_held_out[number], name, number))
    for own in spellings.values():
        leader, numbers = max(own)[2], np.array([number for _, _, number in own])
        sources[numbers[splits[numbers] != splits[leader]]] = JOINED
        splits[numbers], is_held_out[numbers] = splits[leader], is_held_out[leader]
    sources[is_held_out] = HOLDOUT

    given, each = to_numpy(pc.index_in(corpus["split"], pa.array(SPLITS)).fill_null(-1)), found.spellings
    splits = np.where(given >= 0, given, splits[each]).astype(np.int8)
    sources = np.where(given >= 0, GIVEN, sources[each]).astype(np.int8)
    assignment = Assignment(found.of_clips(), splits, sources, is_held_out[each], absent, {})
    if chains := dict(chains_in(corpus)):
        _place_chains(chains, corpus, rule, assignment)
    return assignment


def _place_chains(
    chains: dict[int, tuple[SourceClip, ...]], corpus: Corpus, rule: SplitRule, assignment: Assignment
) -> None:
    """A chain goes where its source clips are. If the input lacks one, the rule says where that would be."""
    names = {row: [rule.group_of(source) for source in sources] for row, sources in chains.items()}
    assignment.absent = assignment.absent.difference(*names.values())
    wanted = {folded(name) for own in names.values() for name in own}
    placed = dict.fromkeys(map(folded, rule.holdout), TEST)
    plain = rows_where(pc.invert(corpus["is_chain"]))
    plain = plain[np.unique(assignment.groups[plain], return_index=True)[1]]
    for part in chunks(len(plain)):
        own = map(folded, to_numpy(group_names(corpus, plain[part], rule.by)))
        placed |= {
            n: s for n, s in zip(own, assignment.splits[plain[part]].tolist(), strict=True) if n in wanted
        }

    is_given = assignment.sources == GIVEN
    for row in sorted(chains, key=lambda row: (not is_given[row], corpus["id"][row].as_py())):
        split = int(assignment.splits[row])
        unplaced = [split] * len(names[row]) if is_given[row] else rule.split_numbers(names[row])
        splits = [placed.setdefault(folded(n), s) for n, s in zip(names[row], unplaced, strict=True)]
        if not is_given[row] and not assignment.is_held_out[row] and splits[0] != split:
            assignment.splits[row], assignment.sources[row] = (split := splits[0]), JOINED
        for source, name, other in zip(chains[row], names[row], splits, strict=True):
            if other != split:
                assignment.torn[row] = (
                    f"it is in {SPLITS[split]}, but holds the audio of {source.id!r}, whose {rule.by} "
                    f"{name!r} is in {SPLITS[other]}"
                )
