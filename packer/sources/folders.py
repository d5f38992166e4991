"""Which files under a folder are input."""

import os
from collections.abc import Iterator
from pathlib import Path

from packer import audio
from packer.core.output import OUTPUT_MARK
from packer.core.progress import note

# A file with one of these endings is a recording even if it does not decode: that must be reported.
_AUDIO = {".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".mp4", ".oga", ".ogg", ".opus", ".wav", ".webm"}
NOT_AUDIO = {
    *(".csv", ".json", ".jsonl", ".lab", ".md", ".parquet", ".srt", ".textgrid", ".toml", ".tsv", ".txt"),
    *(".vtt", ".xlsx", ".yaml", ".gif", ".jpeg", ".jpg", ".pdf", ".png", ".html", ".py", ".npy", ".pack"),
    *(".cue", ".m3u", ".m3u8", ".gz", ".safetensors", ".tar", ".zip"),
}
# Folders that packer wrote are not input when they are met inside another folder.
_OUR_OUTPUT = ("export-lock.json", OUTPUT_MARK)


def is_hidden(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name == "__MACOSX"


def is_recording(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in _AUDIO or (suffix not in NOT_AUDIO and audio.is_audio(path))


def walk(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Visible files, sorted, through links but not around loops."""
    if (real := folder.resolve()) in _above:
        return
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    if _above and any(entry.name in _OUR_OUTPUT for entry in entries):
        note(f"Skipping {folder}, which packer wrote. To use it, give it as the input.")
        return
    for entry in entries:
        if is_hidden(entry.name):
            continue
        if entry.is_dir():
            yield from walk(folder / entry.name, (*_above, real))
        elif entry.is_file() or entry.is_symlink():
            yield folder / entry.name
