"""Which words of a text are which of the words that were heard."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from packer.models.asr.spelling import Spelling, letter_errors

# Words on one side that may go with one on the other: a compound's parts, a number's spelling.
_MAX_PARTS, _MAX_NUMBER_PARTS = 4, 14
_SKIP_COST = 0.7  # a letter without a counterpart, against 1 for a wrong one
_TIE_COST = 0.02  # of two pairings that are as right, the tighter wins
_MAX_CELLS = 2500  # two longer stretches without a word in common are not the same text


class Pair(NamedTuple):
    given: range
    heard: range
    errors: int = 0  # wrong letters


def pair(
    given: Sequence[Spelling], heard: Sequence[Spelling], optional: Container[int] = ()
) -> Iterator[Pair]:
    """Pairs in order. Equal words anchor the two lists, and the rest is compared by letter.

    `optional` are the positions of given words that may not have been spoken, such as those in brackets.
    """
    given_from = heard_from = 0
    for given_at, heard_at in [*_anchors(given, heard, optional).items(), (len(given), len(heard))]:
        region = Pair(range(given_from, given_at), range(heard_from, heard_at))
        yield from _by_letters(given, heard, optional, region)
        given_from, heard_from = given_at + 1, heard_at + 1
        if given_at < len(given):
            yield Pair(range(given_at, given_from), range(heard_at, heard_from))


def _anchors(
    given: Sequence[Spelling], heard: Sequence[Spelling], optional: Container[int]
) -> dict[int, int]:
    ours = [None if index in optional else word.key or None for index, word in enumerate(given)]
    theirs = [word.key for word in heard]
    blocks = Levenshtein.editops(ours, theirs).as_matching_blocks()
    anchors = {block.a + step: block.b + step for block in blocks for step in range(block.size)}
    # Where the transcript skips a passage, a "the" beside the gap matches any "the" in the passage at the
    # same cost. Draw such words back to their neighbours.
    for step in (1, -1):
        for index in list(anchors)[::step]:
            beside = anchors.get(index - step)
            if beside is not None and theirs[beside + step] == ours[index]:
                anchors[index] = beside + step
    return anchors


def _by_letters(
    given: Sequence[Spelling], heard: Sequence[Spelling], optional: Container[int], region: Pair
) -> list[Pair]:
    """The cheapest pairing of a region, by dynamic programming over words."""
    if not 0 < len(region.given) * len(region.heard) <= _MAX_CELLS:
        return []
    top, left = origin = region.given.start, region.heard.start

    def moves(row: int, column: int) -> Iterator[tuple[float, int, int, int]]:
        """The cost of each way into this cell, the cell that it comes from, and its wrong letters."""
        if row > top:
            yield 0 if row - 1 in optional else _SKIP_COST * given[row - 1].letters, row - 1, column, 0
        if column > left:
            yield _SKIP_COST * heard[column - 1].letters, row, column - 1, 0
        if row > top and column > left and given[row - 1].key and heard[column - 1].key:
            cells = [(row - 1, column - count) for count in _parts(given[row - 1], column - left)]
            cells += [(row - count, column - 1) for count in _parts(heard[column - 1], row - top)[1:]]
            cells += [(row - 2, column - 2)] * (row - top > 1 and column - left > 1)  # "immer hinlegen"
            for up, back in cells:
                if given[up].key and heard[back].key and (up in optional) == (row - 1 in optional):
                    errors, unwritten = letter_errors(given[up:row], heard[back:column])
                    extras = unwritten + (row - up) * (column - back) - 1
                    yield errors + _TIE_COST * extras, up, back, errors

    best = {origin: (0.0, top, left, 0)}
    for row in range(top, region.given.stop + 1):
        for column in range(left, region.heard.stop + 1):
            if (row, column) != origin:
                best[row, column] = min(
                    (best[up, back][0] + cost, up, back, errors)
                    for cost, up, back, errors in moves(row, column)
                )
    pairs = []
    row, column = region.given.stop, region.heard.stop
    while (row, column) != origin:
        _, up, back, errors = best[row, column]
        pairs.append(Pair(range(up, row), range(back, column), errors))
        row, column = up, back
    return [found for found in reversed(pairs) if found.given and found.heard]


def _parts(whole: Spelling, available: int) -> range:
    is_number = len(whole.forms) > 1
    return range(1, min(_MAX_NUMBER_PARTS if is_number else _MAX_PARTS, available) + 1)
