"""Which of the recogniser's words stand for which of the user's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from packer.align.timing import spoken_length

# Words on either side that may go together: a compound with its parts, a number with its spelling.
_GROUPS = ((1, 1), *((1, count) for count in range(2, 7)), *((count, 1) for count in range(2, 7)))
_SKIP_COST = 0.7  # a letter without a counterpart, against 1 for a wrong one
_NUMBER_COST = 0.5  # a letter of difference in length, which is all that can be compared with digits
_MAX_CELLS = 5000  # two longer stretches without a word in common are not the same text


class Pair(NamedTuple):
    given: range
    heard: range


def pair(given: Sequence[str], heard: Sequence[str]) -> Iterator[Pair]:
    """Pairs of folded words, in order. Equal words anchor the two lists; the rest is compared by letter."""
    given_from = heard_from = 0
    for given_at, heard_at in [*_anchors(given, heard).items(), (len(given), len(heard))]:
        yield from _by_letters(given, heard, Pair(range(given_from, given_at), range(heard_from, heard_at)))
        given_from, heard_from = given_at + 1, heard_at + 1
        if given_at < len(given):
            yield Pair(range(given_at, given_from), range(heard_at, heard_from))


def _anchors(given: Sequence[str], heard: Sequence[str]) -> dict[int, int]:
    blocks = Levenshtein.editops(given, heard).as_matching_blocks()
    anchors = {block.a + step: block.b + step for block in blocks for step in range(block.size)}
    # Where the transcript skips a passage, a "the" beside the gap matches any "the" in the passage at the
    # same cost. Draw such words back to their neighbours.
    for step in (1, -1):
        for index in list(anchors)[::step]:
            beside = anchors.get(index - step)
            if beside is not None and heard[beside + step] == given[index]:
                anchors[index] = beside + step
    return anchors


def _by_letters(given: Sequence[str], heard: Sequence[str], region: Pair) -> list[Pair]:
    """The cheapest pairing of a region, by dynamic programming over words."""
    if not 0 < len(region.given) * len(region.heard) <= _MAX_CELLS:
        return []
    origin = region.given.start, region.heard.start
    best = {origin: (0.0, origin)}  # the cost of reaching a cell, and the cell before it
    for row in range(region.given.start, region.given.stop + 1):
        for column in range(region.heard.start, region.heard.stop + 1):
            if (row, column) != origin:
                cells = ((row - ours, column - theirs) for ours, theirs in (*_GROUPS, (1, 0), (0, 1)))
                best[row, column] = min(
                    (best[cell][0] + _cost(given[cell[0] : row], heard[cell[1] : column]), cell)
                    for cell in cells
                    if cell in best
                )
    pairs = []
    cell = region.given.stop, region.heard.stop
    while cell != origin:
        before = best[cell][1]
        pairs.append(Pair(range(before[0], cell[0]), range(before[1], cell[1])))
        cell = before
    return [found for found in reversed(pairs) if found.given and found.heard]


def _cost(given: Sequence[str], heard: Sequence[str]) -> float:
    ours, theirs = "".join(given), "".join(heard)
    if not ours or not theirs:
        return _SKIP_COST * spoken_length(ours + theirs)
    return letter_errors(ours, theirs)


def letter_errors(given: str, heard: str) -> float:
    if any(map(str.isdigit, given)) != any(map(str.isdigit, heard)):
        return _NUMBER_COST * abs(spoken_length(given) - spoken_length(heard))
    return Levenshtein.distance(given, heard)
