"""The audio files that the players on a curation page play."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from packer.audio import Audio
from packer.audio.recordings import read_spans
from packer.corpus import Clip
from packer.release.format import clip_key
from packer.report.pages import HEARD_S, write_playable


def by_recording(clips: Iterable[Clip]) -> list[list[Clip]]:
    """Groups the clips that are spans of one file, so that it can be decoded once for all of them."""
    groups = defaultdict(list)
    for clip in clips:
        groups[clip.recording, clip.sha256].append(clip)
    return list(groups.values())


def write_recordings(folder: Path, clips: Iterable[Clip]) -> dict[str, str]:
    """Returns each file's URL by clip id. Unreadable audio is skipped, as the results do not depend on it."""
    urls = {}
    ordered = [clip for group in by_recording(clips) for clip in group]
    sounds = read_spans(((clip.recording, clip.sha256, clip.bounds) for clip in ordered), HEARD_S)
    for clip, sound in zip(ordered, sounds, strict=True):
        if isinstance(sound, Audio):
            urls[clip.id] = write_playable(folder, clip_key(clip.id), sound)
    return urls
