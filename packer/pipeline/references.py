"""Choosing each clip's reference: another clip of its voice, for a model to clone."""

import numpy as np

from packer.core.arrays import Rows, to_numpy
from packer.pipeline.plan import Plan


def choose_references(plan: Plan, rows: Rows) -> Rows:
    """For the rows of one split, ordered by key: the row of each one's reference, or -1.

    That is the voice's next clip that is of another scenario and shares no audio with it. Keys are hashes, so
    the choice is as good as random, and a new clip changes only its neighbours' references.
    """
    corpus, chosen = plan.corpus, np.full(len(rows), -1)
    voices = to_numpy(corpus["voice"].take(rows).dictionary_encode().indices.fill_null(-1))
    order = np.argsort(voices, kind="stable")[np.count_nonzero(voices < 0) :]
    voices, clips = voices[order], rows[order]
    first = np.searchsorted(voices, voices)
    count = np.searchsorted(voices, voices, side="right") - first
    groups, recordings = plan.groups[clips], to_numpy(corpus["sha256"])
    starts, ends = to_numpy(corpus["start"].fill_null(0)), to_numpy(corpus["end"].fill_null(np.inf))
    # How many clips it is to the end of each run of one scenario, so that a run is passed in one step.
    run_ends = np.flatnonzero((np.diff(groups, append=-1) != 0) | (np.diff(voices, append=-1) != 0)) + 1
    run_left = np.repeat(run_ends, np.diff(run_ends, prepend=0)) - np.arange(len(clips))

    seeking, steps = np.arange(len(clips)), run_left.copy()
    while len(seeking := seeking[steps[seeking] < count[seeking]]):
        other = first[seeking] + (seeking - first[seeking] + steps[seeking]) % count[seeking]
        one, two = clips[seeking], clips[other]
        same_scenario = groups[seeking] == groups[other]
        overlap = (recordings[one] == recordings[two]) & (starts[one] < ends[two]) & (starts[two] < ends[one])
        fits = ~(same_scenario | overlap)
        chosen[order[seeking[fits]]] = two[fits]
        steps[seeking] += np.where(same_scenario, run_left[other], 1)
        seeking = seeking[~fits]
    return chosen
