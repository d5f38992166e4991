"""Where to cut: a pure function of timed words, sentences and events.

The cheapest set of clips is found by dynamic programming, so that a good cut now never forces a bad one, or
a remainder too short to keep, later.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from packer.core.errors import UsageError
from packer.core.records import Event, Notes, Word
from packer.core.timebase import PAUSE_S
from packer.instruction import ends_sentence
from packer.models.sound import Span, parts_within

_MARGIN_S = 0.25  # silence kept at each end of a clip
_MAX_MARGIN_S = 1.0  # where the clip would otherwise be too short
_LONG_PAUSE_S = 1.5
_ROUNDING_S = 0.001  # kept clear of both limits, so that cutting at whole samples breaks neither

# Costs, against which a clip that is as long or as short as allowed costs about 1.
_NO_PAUSE_COST = 12.0
_MID_CLAUSE_COST = 5.0
_CLAUSE_END_COST = 3.0
_PAUSE_GAIN = 0.3  # a second, up to a long pause: of two like cuts, the one with more silence wins
_KEPT_SILENCE_COST = 2.0  # a second, beyond a long pause
_LEFT_OUT_COST = 1000.0  # a word or event


@dataclass(frozen=True)
class Lengths:
    min_s: float = 3.0
    max_s: float = 30.0

    def __post_init__(self) -> None:
        if not 0 <= self.min_s < self.max_s - 2 * _ROUNDING_S < math.inf:
            raise UsageError(
                f"--min-seconds must be 0 or more and less than --max-seconds; found {self.min_s:g} and "
                f"{self.max_s:g}."
            )


class _Atom(NamedTuple):
    """What no cut may divide: a word or an event, or several that overlap."""

    start: float
    end: float
    last_word: Word | None


def atom_spans(notes: Notes) -> list[Span]:
    """The words and events, with those that overlap as one."""
    return [Span(atom.start, atom.end) for atom in _atoms(notes)]


def plan(
    notes: Notes,
    duration_s: float,
    avoid: Sequence[Span],
    lengths: Lengths,
    passages: list[Span] | None = None,
) -> list[Span]:
    """The clips, in order. Each lies within one of the passages, and touches no span in `avoid`.

    Both lists are in order, and the spans in `avoid` hold no word or event.
    """
    atoms, whole = list(_atoms(notes)), Span(0.0, duration_s)
    passages = [whole] if passages is None else passages
    if atoms and not avoid and passages == [whole] and lengths.min_s <= duration_s <= lengths.max_s:
        return [whole]
    sentence_ends = sorted(sentence.end for sentence in notes.sentences or ())
    edges = [0.0, *(edge for span in avoid for edge in span), duration_s]
    free = list(map(Span, edges[::2], edges[1::2]))
    rooms = [room for passage in passages for room in parts_within(free, passage)]
    by_room: dict[Span, list[_Atom]] = {}
    for atom in atoms:
        number = bisect_right(rooms, atom.start, key=lambda room: room.start) - 1
        if number >= 0 and atom.end <= rooms[number].end:
            by_room.setdefault(rooms[number], []).append(atom)
    shortest_s, longest_s = lengths.min_s + _ROUNDING_S, lengths.max_s - _ROUNDING_S
    return [
        clip
        for room, own in by_room.items()
        for clip in _clips(own, room, sentence_ends, shortest_s, longest_s)
    ]


def _atoms(notes: Notes) -> Iterator[_Atom]:
    atom = None
    items: list[Word | Event] = [*(notes.words or ()), *(notes.events or ())]
    for item in sorted(items, key=lambda item: (item.start, item.end)):
        word = item if isinstance(item, Word) else None
        # A word of no length goes with the word that it touches.
        if atom and (item.start < atom.end or item.end == atom.end or item.start == atom.start):
            atom = _Atom(atom.start, max(atom.end, item.end), word or atom.last_word)
            continue
        if atom:
            yield atom
        atom = _Atom(item.start, item.end, word)
    if atom:
        yield atom


def _clips(
    atoms: Sequence[_Atom], room: Span, sentence_ends: Sequence[float], min_s: float, max_s: float
) -> list[Span]:
    starts, ends = np.array([atom.start for atom in atoms]), np.array([atom.end for atom in atoms])
    middles = np.concatenate([[room.start], (ends[:-1] + starts[1:]) / 2, [room.end]])
    earliest = np.maximum(middles[:-1], starts - _MAX_MARGIN_S)
    latest = np.minimum(middles[1:], ends + _MAX_MARGIN_S)
    kept_silence = np.concatenate([[0], np.maximum(starts[1:] - ends[:-1] - _LONG_PAUSE_S, 0).cumsum()])
    cut_costs = [*(_cut_cost(*neighbours, sentence_ends) for neighbours in pairwise(atoms)), 0.0]
    middling_s, spread_s = (max_s + min_s) / 2, (max_s - min_s) / 2

    best = np.zeros(len(atoms) + 1)  # the cost of the first so many atoms
    first_of: list[int | None] = []  # the first atom of the clip that ends with this one; None if left out
    for last, atom in enumerate(atoms):
        firsts = np.arange(np.searchsorted(starts, atom.end - max_s), last + 1)
        firsts = firsts[latest[last] - earliest[firsts] >= min_s]
        spoken_s = np.maximum(atom.end - starts[firsts], min_s)
        costs = best[firsts] + cut_costs[last] + ((spoken_s - middling_s) / spread_s) ** 2
        costs += _KEPT_SILENCE_COST * (kept_silence[last] - kept_silence[firsts])
        left_out = best[last] + _LEFT_OUT_COST
        best[last + 1] = costs.min(initial=left_out)
        first_of.append(int(firsts[costs.argmin()]) if best[last + 1] < left_out else None)

    clips = []
    last = len(atoms) - 1
    while last >= 0:
        if (first := first_of[last]) is None:
            last -= 1
            continue
        spoken = Span(atoms[first].start, atoms[last].end)
        clips.append(_with_margins(spoken, Span(float(earliest[first]), float(latest[last])), min_s, max_s))
        last = first - 1
    return clips[::-1]


def _cut_cost(before: _Atom, after: _Atom, sentence_ends: Sequence[float]) -> float:
    pause_s = after.start - before.end
    text = before.last_word.text if before.last_word else "."  # an event stands for itself
    given_end = bisect_right(sentence_ends, before.start) < bisect_right(sentence_ends, after.start)
    cost = 0.0
    if not (given_end or ends_sentence(text)):
        cost = _MID_CLAUSE_COST if text[-1].isalnum() else _CLAUSE_END_COST
    return cost + _NO_PAUSE_COST * max(1 - pause_s / PAUSE_S, 0) - _PAUSE_GAIN * min(pause_s, _LONG_PAUSE_S)


def _with_margins(spoken: Span, room: Span, min_s: float, max_s: float) -> Span:
    """The usual margins, narrowed or widened within `room` until the length is allowed."""
    usual = Span(max(spoken.start - _MARGIN_S, room.start), min(spoken.end + _MARGIN_S, room.end))
    length_s = usual.end - usual.start
    if min_s <= length_s <= max_s:
        return usual
    bound, wanted_s = (spoken, max_s) if length_s > max_s else (room, min_s)
    reach_s = bound.end - bound.start - length_s
    share = (wanted_s - length_s) / reach_s if reach_s else 0.0
    return Span(*(edge + share * (limit - edge) for edge, limit in zip(usual, bound, strict=True)))
