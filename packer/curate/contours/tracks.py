"""Each clip's pitch contour: the shape of its pitch, without the height of the voice or the clip's length."""

import numpy as np
from numpy.typing import NDArray

from packer.core.cache import Cache, PackReader
from packer.core.errors import ClipError
from packer.core.progress import progress
from packer.core.records import Rejection
from packer.core.timebase import frame_count
from packer.corpus import Corpus
from packer.models import pitch
from packer.pipeline.runners.runner import Runner
from packer.pipeline.settings import Settings
from packer.pipeline.stages.pitch import PitchTracking
from packer.pipeline.work import Work, results_of

BINS = 20
MIN_VOICED_FRAMES = 20
TOO_FEW_VOICED = f"it has fewer than {MIN_VOICED_FRAMES} voiced frames"

Contour = NDArray[np.float64]  # [BINS], or [clips, BINS] where the name is a plural

_MIN_STRETCH_FRAMES = 4  # fewer voiced frames in a row are a blip, which would distort the time axis


def contours_of(
    corpus: Corpus, settings: Settings, cache: Cache, runner: Runner
) -> tuple[dict[str, Contour], list[Rejection]]:
    """Returns the contours by clip id, and the clips that have none. `build` shares the pitch tracks."""
    work = Work(corpus, [PitchTracking()], settings, cache, runner)
    work.choose_stack()
    work.run()
    ids, rows = corpus["id"].to_pylist(), work.readable()
    contours, left_out = {}, [Rejection(ids[row], reason) for row, reason in work.unreadable.items()]
    with PackReader() as reader, progress("Drawing contours", len(rows)) as advance:
        for row, stored in zip(rows.tolist(), work.stored(rows), strict=True):
            try:
                if (contour := contour_of(results_of(work.stages, stored, reader)["pitch"])) is None:
                    raise ClipError(TOO_FEW_VOICED)
                contours[ids[row]] = contour
            except ClipError as error:
                left_out.append(Rejection(ids[row], str(error)))
            advance(1)
    return contours, left_out


def contour_of(track: pitch.Track) -> Contour | None:
    """Semitones around the clip's median, in equal bins from its first voiced frame to its last."""
    edges = np.flatnonzero(np.diff(track.cents > 0, prepend=False, append=False))
    lengths = edges[1::2] - edges[::2]
    voiced = np.flatnonzero(track.cents)[np.repeat(lengths >= _MIN_STRETCH_FRAMES, lengths)]
    if len(voiced) < MIN_VOICED_FRAMES:
        return None
    semitones = track.cents[voiced] / 100
    points = BINS * frame_count(int(voiced[-1] - voiced[0]) + 1, BINS)
    bridged = np.interp(np.linspace(voiced[0], voiced[-1], points), voiced, semitones - np.median(semitones))
    # A median in each bin outvotes the odd frame that was tracked an octave off.
    contour: Contour = np.median(bridged.reshape(BINS, -1), axis=1).round(2)
    return contour
