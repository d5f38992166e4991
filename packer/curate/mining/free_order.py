"""Searches for chains among the takes of one voice in any order, without trying every subset.

Sorted along the stepped axis, a voice's takes form an acyclic graph whose edges are the allowed steps, and
a chain is a path. Tied takes are put in one fixed order, so that each set of takes counts once. Paths are
counted with powers of the step matrix. After each step, takes that sound unlike the first one are dropped.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from packer.core.arrays import Mask, Rows
from packer.core.errors import UsageError
from packer.core.progress import progress
from packer.curate.mining.rules import (
    LONGEST,
    SLACK,
    TIERS,
    RuleScores,
    SpeakerCheck,
    Tally,
    at_least,
    tiers_reached,
)
from packer.scores.ranks import Floats

MAX_TAKES = 30_000  # of one voice, since choosing chains takes a byte of memory for each pair of takes
MAX_CHAINS = 5_000_000  # the most that --all lists

_BLOCK = 256  # takes judged at a time; a multiple of 8, since steps are stored as bits
_BANDS = 32  # pairs of takes are sorted in this many ranges of change, so that few are in memory at once
_SCAN = 4096  # pairs that are checked for unused takes at a time


class FreeOrder:
    def __init__(self, voices: Rows, speakers: SpeakerCheck | None) -> None:
        self._voices = voices  # -1 for a clip without a voice
        self._speakers = speakers
        if (most := np.bincount(voices + 1)[1:].max(initial=0)) > MAX_TAKES:
            raise UsageError(
                f"One voice has {most:,} takes, and --order free handles {MAX_TAKES:,}. "
                "Use --order source, or mine the voice in parts with one --ranks table."
            )

    def _graphs(self, scores: RuleScores, label: str) -> Iterator["_Graph"]:
        rows = np.flatnonzero((self._voices >= 0) & ~np.isnan(sum(scores.stepped)))
        # The other axes break ties, so takes that form a chain in any order also form one in this order.
        keys = [self._voices, *scores.stepped, scores.moved[0].raw, scores.moved[-1].raw]
        rows = rows[np.lexsort([key[rows] for key in reversed(keys)])]
        with progress(label, len(rows)) as advance:
            for takes in np.split(rows, np.flatnonzero(np.diff(self._voices[rows])) + 1):
                if len(takes) >= min(scores.rule.lengths):
                    yield _Graph(scores.take(takes), takes, self._speakers)
                advance(len(takes))

    def count(self, scores: RuleScores) -> Tally:
        # Python integers: a large voice has more five-clip chains than 64 bits hold.
        histograms = {length: np.zeros(len(TIERS) + 1, object) for length in scores.rule.lengths}
        qualifying = 0
        for graph in self._graphs(scores, f"Counting {scores.rule.axis}"):
            for _, change, paths in graph.paths():
                tiers = tiers_reached(change) + np.arange(len(change))[:, None] * (len(TIERS) + 1)
                enough = change >= scores.rule.min_change - SLACK
                for length, counts in paths.items():
                    whole = counts.astype(np.int64)
                    by_first = np.zeros((len(change), len(TIERS) + 1), np.int64)
                    np.add.at(by_first.ravel(), tiers.ravel(), whole.ravel())
                    histograms[length] += by_first.astype(object).sum(axis=0)
                    qualifying += sum((whole * enough).sum(axis=1).tolist())
        return Tally({length: at_least(histogram) for length, histogram in histograms.items()}, qualifying)

    def chains(self, scores: RuleScores, overlapping: bool) -> Rows:
        """Row numbers, `[chains, LONGEST]`, padded with -1. Sorted by largest change, then fewest clips."""
        if overlapping and (total := self.count(scores).qualifying) > MAX_CHAINS:
            raise UsageError(
                f"--all would list {total:,} chains, and at most {MAX_CHAINS:,} are written. "
                "Raise --min-change, or leave --all out to get the best ones."
            )
        found = [np.empty((0, LONGEST), np.intp)]
        for graph in self._graphs(scores, "Choosing chains"):
            for paths in graph.every_path() if overlapping else graph.best_paths():
                found.append(np.full((len(paths), LONGEST), -1))
                found[-1][:, : paths.shape[1]] = graph.rows[paths]
        chains = np.concatenate(found)
        lengths = (chains >= 0).sum(axis=1)
        change = scores.change(chains[:, 0], chains[np.arange(len(chains)), lengths - 1])
        return chains[np.lexsort((lengths, -change.round(12)))]


class _Graph:
    """One voice's takes, numbered in sorted order."""

    def __init__(self, scores: RuleScores, rows: Rows, speakers: SpeakerCheck | None) -> None:
        self.rows = rows
        self._scores = scores
        self._speakers = speakers
        self._takes = takes = np.arange(len(rows))
        self._steps = np.zeros((len(rows), -(-len(rows) // 8)), np.uint8)  # bit [i, j]: j may follow i
        self._earliest = np.empty(len(rows), np.intp)  # the first take that each may follow, or itself
        self._contiguous = True  # whether each take may follow all takes from its earliest one on
        for start in range(0, len(rows), _BLOCK):
            before, block = takes[: start + _BLOCK], takes[start : start + _BLOCK]
            steps = scores.may_step(before[:, None], block) & (before[:, None] < block)
            steps &= self._alike(before, block)
            self._steps[: start + _BLOCK, start // 8 : (start + _BLOCK) // 8] = np.packbits(steps, axis=1)
            self._earliest[block] = np.where(steps.any(axis=0), steps.argmax(axis=0), block)
            self._contiguous &= bool((steps.sum(axis=0) == block - self._earliest[block]).all())

    def _alike(self, left: Rows, right: Rows) -> Mask:
        if self._speakers is None:
            return np.ones((len(left), len(right)), bool)
        return self._speakers.alike_matrix(self.rows[left], self.rows[right])

    def _bits(self, packed: np.ndarray) -> Mask:
        return np.unpackbits(packed, axis=-1, count=len(self.rows)).view(bool)

    def _extend(self, counts: Floats, first: int) -> Floats:
        """`counts @ steps`, where the columns of `counts` are the takes from `first` on."""
        earliest = (self._earliest[first:] - first).clip(min=0)
        if self._contiguous:  # then the product is a difference of running sums
            before = np.cumsum(counts, axis=1) - counts
            return before - before.take(earliest, axis=1)
        extended = np.empty_like(counts)
        for start in range(0, counts.shape[1], _BLOCK):
            low, high = earliest[start : start + _BLOCK].min(), min(start + _BLOCK, counts.shape[1])
            bits = self._steps[first + low : first + high, (first + start) // 8 : (first + high + 7) // 8]
            steps = np.unpackbits(bits, axis=1, count=high - start).astype(np.float64)
            extended[:, start:high] = counts[:, low:high] @ steps
        return extended

    def paths(self) -> Iterator[tuple[int, Floats, dict[int, Floats]]]:
        """Counts paths exactly, for one block of first takes at a time.

        Yields the block's start, the change from each first take to each last take, and for each length
        the number of paths between them. Last takes are numbered from the block's start.
        """
        lengths = self._scores.rule.lengths
        for start in range(0, len(self.rows), _BLOCK):
            firsts, lasts = self._takes[start : start + _BLOCK], self._takes[start:]
            anchored = self._alike(firsts, lasts)
            counts = {2: self._bits(self._steps[firsts])[:, start:].astype(np.float64)}
            for length in range(3, max(lengths) + 1):
                counts[length] = self._extend(counts[length - 1], start) * anchored
            yield start, self._scores.change(firsts[:, None], lasts), {k: counts[k] for k in lengths}

    def _ends(self) -> Mask:
        """A matrix that says at `[first, last]` whether any chain starts and ends at those takes."""
        ends = np.zeros((len(self.rows),) * 2, bool)
        for start, change, paths in self.paths():
            joined = sum(paths.values()) > 0
            ends[start : start + _BLOCK, start:] = joined & (change >= self._scores.rule.min_change - SLACK)
        return ends

    def every_path(self) -> Iterator[Rows]:
        """Lists all chains. Only paths that can reach a last take are extended, so no work is wasted."""
        for first, lasts in enumerate(self._ends()):
            if not lasts.any():
                continue
            anchored = self._alike(self._takes[first, None], self._takes)[0]
            leading = [lasts]  # [n]: the takes that are n steps before a last one
            while len(leading) < max(self._scores.rule.lengths) - 1:
                leading.append((self._steps & np.packbits(leading[-1])).any(axis=1) & anchored)
            for length in self._scores.rule.lengths:
                paths = np.array([[first]])
                for useful in reversed(leading[: length - 1]):
                    path, take = np.nonzero(self._bits(self._steps[paths[:, -1]]) & useful)
                    paths = np.column_stack([paths[path], take])
                yield paths

    def best_paths(self) -> Iterator[Rows]:
        """Picks chains greedily: each has the largest change among the takes that are still unused."""
        ends = self._ends()
        unused = np.ones(len(self.rows), bool)
        bands = np.linspace(1, 0, 1 + min(_BANDS, 1 + len(self.rows) // _BLOCK))
        for _, floor in pairwise(bands):
            firsts, lasts = self._pairs(ends, np.flatnonzero(unused), floor)
            for start in range(0, len(firsts), _SCAN):
                first, last = firsts[start : start + _SCAN], lasts[start : start + _SCAN]
                while (live := unused[first] & unused[last] & ends[first, last]).any():
                    first, last = first[live], last[live]
                    reach = self._reach(first[0], unused)
                    ends[first[0]] &= np.any([reach[k - 1] for k in self._scores.rule.lengths], axis=0)
                    if ends[first[0], last[0]]:
                        path = self._walk_back(reach, last[0])
                        unused[path] = False
                        yield path[None]

    def _pairs(self, ends: Mask, takes: Rows, floor: float) -> tuple[Rows, Rows]:
        """The first and last takes of the chains among `takes` that change by `floor`, largest first."""
        pairs = [np.empty((2, 0), np.intp)]
        for start in range(0, len(takes), _BLOCK):
            firsts, lasts = takes[start : start + _BLOCK], takes[start:]
            wanted = ends[firsts][:, lasts] & (self._scores.change(firsts[:, None], lasts) >= floor)
            pairs.append(takes[start + np.array(np.nonzero(wanted))])
        first, last = np.concatenate(pairs, axis=1)
        order = np.argsort(-self._scores.change(first, last).round(12), kind="stable")
        return first[order], last[order]

    def _reach(self, first: int, unused: Mask) -> list[Mask]:
        """A list whose item n marks the unused takes that are n steps after `first`."""
        usable = unused & self._alike(self._takes[first, None], self._takes)[0]
        reach = [self._takes == first]
        while len(reach) < max(self._scores.rule.lengths):
            reach.append(self._bits(np.bitwise_or.reduce(self._steps[reach[-1]], axis=0)) & usable)
        return reach

    def _walk_back(self, reach: list[Mask], last: int) -> Rows:
        """The shortest allowed path to `last`, with its steps as even as possible."""
        length = min(k for k in self._scores.rule.lengths if reach[k - 1][last])
        values = self._scores.stepped[0]
        origin = values[reach[0]][0]
        path = [last]
        for step in range(length - 2, -1, -1):
            take = path[-1]
            options = np.flatnonzero(reach[step] & (self._steps[:, take // 8] & (128 >> take % 8) > 0))
            ideal = origin + (values[take] - origin) * step / (step + 1)
            path.append(int(options[np.abs(values[options] - ideal).argmin()]))
        return np.array(path[::-1])
