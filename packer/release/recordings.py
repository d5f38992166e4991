"""A release as an input: its clips, with their audio found by hash."""

from collections.abc import Collection

from msgspec.structs import replace

from packer.core.errors import UsageError
from packer.release.folder import is_release
from packer.release.reader import open_release
from packer.sources import Input

_COLUMNS = ("id", "audio_sha256", "language", "scenario", "subset", "split", "voice")


def with_recordings(source: Input, ids: Collection[str] | None = None) -> Input:
    """An input that `sources` can read, even if this one is a release. Of that, only `ids` are kept."""
    if not is_release(source.path):
        return source
    if source.audio is None:
        raise UsageError(f"{source.path} is a release, which holds no audio. Say where that is with --audio.")
    rows = open_release(source.path).index(_COLUMNS).to_pylist()
    return replace(source, rows=[row for row in rows if ids is None or row["id"] in ids])
