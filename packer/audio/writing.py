"""Samples to audio files."""

from pathlib import Path

import numpy as np
import soundfile

from packer.audio.decoding import Audio
from packer.core.errors import UsageError
from packer.core.files import atomic_write

_FORMATS = {".wav": ("WAV", "PCM_24"), ".flac": ("FLAC", "PCM_24"), ".mp3": ("MP3", None)}


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"Cannot write {path}: the name must end in one of {', '.join(_FORMATS)}.")


def write(path: Path, audio: Audio) -> None:
    """Write WAV, FLAC (both 24 bit) or MP3, by the suffix. A WAV that would clip is written as floats."""
    check_suffix(path)
    kind, subtype = _FORMATS[path.suffix.lower()]
    if kind == "WAV" and np.abs(audio.samples).max(initial=0) > 1:
        subtype = "FLOAT"
    with atomic_write(path) as file:
        soundfile.write(file, audio.samples, audio.rate, subtype, format=kind)
