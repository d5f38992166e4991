"""A clip's pitch contour: what is left of its pitch without its height and its length."""

import numpy as np
from numpy.typing import NDArray

from packer.core.timebase import frame_count
from packer.models.pitch import Track

BINS = 20
MIN_VOICED_FRAMES = 20

Contour = NDArray[np.float64]  # [BINS], or [clips, BINS] where the name is a plural

_MIN_RUN_FRAMES = 4  # a shorter run of voiced frames is a blip, which must not stretch the time axis


def contour_of(track: Track) -> Contour | None:
    """Semitones around the clip's median, in equal bins from its first voiced frame to its last."""
    edges = np.flatnonzero(np.diff(track.cents > 0, prepend=False, append=False))
    lengths = edges[1::2] - edges[::2]
    voiced = np.flatnonzero(track.cents)[np.repeat(lengths >= _MIN_RUN_FRAMES, lengths)]
    if len(voiced) < MIN_VOICED_FRAMES:
        return None
    semitones = track.cents[voiced] / 100
    points = BINS * frame_count(int(voiced[-1] - voiced[0]) + 1, BINS)
    bridged = np.interp(np.linspace(voiced[0], voiced[-1], points), voiced, semitones - np.median(semitones))
    # A median in each bin outvotes the odd frame that was tracked an octave off.
    contour: Contour = np.median(bridged.reshape(BINS, -1), axis=1).round(2)
    return contour
