"""Telling the user, before any work starts, that a recording is too long to train on."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from packer.audio.decoding import estimated_seconds
from packer.core.arrays import to_numpy
from packer.core.errors import ClipError
from packer.core.limits import LONG_CLIP_S
from packer.core.progress import note
from packer.corpus import Corpus

_LEAST_BYTES = LONG_CLIP_S * 750  # at 6 kbit/s, the lowest rate in use
_OPENED = 8  # of the largest files: opening every one would slow a large build down


def note_long_recordings(corpus: Corpus) -> None:
    start, end, declared = (to_numpy(corpus[name]) for name in ("start", "end", "duration_s"))
    seconds = np.where(np.isnan(end), declared, end - np.nan_to_num(start))
    sizes = to_numpy(corpus["size"].fill_null(0))
    unknown = np.flatnonzero(np.isnan(seconds) & (sizes > _LEAST_BYTES))
    largest = np.sort(unknown[np.argsort(sizes[unknown])[-_OPENED:]])
    for row, clip in zip(largest, corpus.clips(largest), strict=True):
        with suppress(ClipError):  # decoding will report it
            file = clip.recording.read() if clip.recording.member else Path(clip.recording.path)
            seconds[row] = (estimated_seconds(file) or 0) - (clip.start or 0)
    if (seconds > LONG_CLIP_S).any():
        row = int(np.nanargmax(seconds))
        note(
            f"Note: {corpus['id'][row].as_py()!r} lasts {seconds[row] / 60:.0f} minutes, and will be packed "
            f"whole. Over {LONG_CLIP_S} s is too long to train on: add --cut to divide such recordings."
        )
