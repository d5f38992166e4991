"""Which shard each clip goes in, and which clip is its reference. Neither looks at any text."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from packer.sources import Clip

_CLIPS_A_SHARD = 2000


def cut_by_frames(frames: Sequence[int], shards: int | None) -> list[slice]:
    """Runs of clips with about equal frames, and at least one clip each."""
    if not frames:
        return []
    count = min(shards or -(-len(frames) // _CLIPS_A_SHARD), len(frames))
    ends = np.cumsum(frames)
    middles = ends - np.array(frames) / 2
    cuts = [0]
    for number in range(1, count):
        even = int(middles.searchsorted(ends[-1] * number / count))
        cuts.append(min(max(even, cuts[-1] + 1), len(frames) - (count - number)))
    return [slice(*span) for span in pairwise([*cuts, len(frames)])]


def references(clips: Sequence[Clip]) -> dict[str, str]:
    """For the clips of one split, ordered by key: the next clip of the voice that is fit to be a reference.

    Keys are hashes, so the choice is as good as random, and a new clip changes only its neighbours'.
    """
    voices = defaultdict(list)
    for clip in clips:
        if clip.voice:
            voices[clip.voice].append(clip)
    chosen = {}
    for takes in voices.values():
        ring = takes * 2
        groups = [clip.group for clip in takes] * 2
        next_group = list(range(1, len(ring) + 1))  # where the run of this scenario ends
        for position in reversed(range(len(ring) - 1)):
            if groups[position] == groups[position + 1]:
                next_group[position] = next_group[position + 1]
        for position, clip in enumerate(takes):
            other = position
            while other < position + len(takes):
                if groups[other] == groups[position]:
                    other = next_group[other]
                elif ring[other].sha256 == clip.sha256:
                    other += 1
                else:
                    chosen[clip.id] = ring[other].id
                    break
    return chosen
