"""The audio files that the players on a curation page play."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from packer.core.errors import ClipError
from packer.release.format import clip_key
from packer.report.playable import read_opening, write_playable
from packer.sources import AudioRef


def write_recordings(folder: Path, recordings: Iterable[tuple[str, AudioRef]]) -> dict[str, str]:
    """Returns each file's URL by clip id. Unreadable audio is skipped, as the results do not depend on it."""
    urls = {}
    for clip_id, recording in recordings:
        with suppress(ClipError):
            urls[clip_id] = write_playable(folder, clip_key(clip_id), read_opening(recording))
    return urls
