"""The recordings behind a page's players."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from packer.core.errors import ClipError
from packer.release.format import clip_key
from packer.report.playable import read_opening, write_playable
from packer.sources import AudioRef


def write_recordings(folder: Path, recordings: Iterable[tuple[str, AudioRef]]) -> dict[str, str]:
    """Their addresses by clip id. One that cannot be read gets no player: the numbers do not need it."""
    urls = {}
    for clip_id, recording in recordings:
        with suppress(ClipError):
            urls[clip_id] = write_playable(folder, clip_key(clip_id), read_opening(recording))
    return urls
