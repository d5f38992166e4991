"""Chains of consecutive clips of one track."""

from collections.abc import Iterator

import numpy as np

from packer.curate.mining.rules import LONGEST, SLACK, TIERS, Course, Rows, Tally, at_least, tiers_reached
from packer.curate.mining.speakers import Speakers
from packer.scores.ranks import Floats


class SourceOrder:
    """The windows that could be chains. They are the same for every axis, so they are worked out once."""

    def __init__(self, tracks: Rows, voices: Rows, positions: Floats, speakers: Speakers | None) -> None:
        """Each argument has a value a row. A track of -1 is none; a change of voice ends a chain."""
        rows = np.flatnonzero(tracks >= 0)
        self._rows = rows = rows[np.lexsort((positions[rows], tracks[rows]))]
        self._in_row_order = len(rows) == len(tracks) and bool((np.diff(rows) == 1).all())
        self._linked = (np.diff(tracks[rows]) == 0) & (np.diff(voices[rows]) == 0)
        self._anchored = {}  # by length: whether a window's last clip is like its first
        if speakers:
            self._anchored = {k: speakers.alike(rows[: 1 - k], rows[k - 1 :]) for k in range(2, LONGEST + 1)}
            self._linked &= self._anchored[2]

    def _windows(self, course: Course) -> Iterator[tuple[int, Rows, Floats]]:
        """For each length, the starts of the windows whose every step is allowed, and their changes."""
        course = course if self._in_row_order else course.take(self._rows)
        steps = course.may_step(np.s_[:-1], np.s_[1:]) & self._linked
        starts = np.flatnonzero(steps)
        steps = np.append(steps, False)
        for length in range(2, max(course.rule.lengths) + 1):
            if length > 2:
                starts = starts[steps[starts + length - 2]]
            if self._anchored:
                starts = starts[self._anchored[length][starts]]
            if length in course.rule.lengths:
                yield length, starts, course.change(starts, starts + length - 1)

    def count(self, course: Course) -> Tally:
        tiers, qualifying = {}, 0
        for length, _, change in self._windows(course):
            tiers[length] = at_least(np.bincount(tiers_reached(change), minlength=len(TIERS) + 1))
            qualifying += int((change >= course.rule.min_change - SLACK).sum())
        return Tally(tiers, qualifying)

    def chains(self, course: Course, overlapping: bool) -> Rows:
        """`[chains, LONGEST]` rows, padded with -1: the largest change first, then the fewest clips."""
        found = []
        for length, starts, change in self._windows(course):
            enough = change >= course.rule.min_change - SLACK
            found.append((starts[enough], np.full(enough.sum(), length), change[enough]))
        starts, lengths, change = map(np.concatenate, zip(*found, strict=True))
        best = np.argsort(-change.round(12), kind="stable")
        if not overlapping:
            best = best[_disjoint(starts[best], lengths[best], len(self._rows))]
        offsets = np.arange(LONGEST)
        rows = self._rows.take(starts[best, None] + offsets, mode="clip")
        return np.where(offsets < lengths[best, None], rows, -1)


def _disjoint(starts: Rows, lengths: Rows, clips: int) -> Rows:
    """The windows that share no clip with one kept before them."""
    used = bytearray(clips)
    kept = []
    for index, (start, length) in enumerate(zip(starts.tolist(), lengths.tolist(), strict=True)):
        if used.find(1, start, start + length) < 0:
            used[start : start + length] = b"\1" * length
            kept.append(index)
    return np.array(kept, np.intp)
