"""The samples of chosen clips, and the audio files that the players on a curation page play."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from packer.audio import Audio
from packer.audio.recordings import split_spans
from packer.core.errors import ClipError
from packer.corpus import Clip
from packer.release.format import clip_key
from packer.report.playable import HEARD_S, write_playable


def by_recording(clips: Iterable[Clip]) -> list[list[Clip]]:
    """Groups the clips that are spans of one file, so that it can be decoded once for all of them."""
    groups = defaultdict(list)
    for clip in clips:
        groups[clip.recording, clip.sha256].append(clip)
    return list(groups.values())


def spans_of(clips: list[Clip]) -> Iterator[tuple[Clip, Iterable[Audio]]]:
    """Each clip of one recording, with its blocks of samples. Reading the blocks may raise ClipError."""

    def blocks() -> Iterator[Audio]:
        yield from clips[0].recording.blocks(clips[0].sha256)

    return zip(clips, split_spans(blocks(), [clip.bounds for clip in clips]), strict=True)


def write_recordings(folder: Path, clips: Iterable[Clip]) -> dict[str, str]:
    """Returns each file's URL by clip id. Unreadable audio is skipped, as the results do not depend on it."""
    urls = {}
    for group in by_recording(clips):
        for clip, blocks in spans_of(group):
            with suppress(ClipError):
                urls[clip.id] = write_playable(folder, clip_key(clip.id), _opening(blocks))
    return urls


def _opening(blocks: Iterable[Audio]) -> Audio:
    kept: list[Audio] = []
    for block in blocks:
        kept.append(block)
        if sum(earlier.duration_s for earlier in kept) >= HEARD_S:
            break
    rate = kept[0].rate
    return Audio(np.concatenate([block.samples for block in kept])[: HEARD_S * rate], rate)
