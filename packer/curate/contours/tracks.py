"""Each clip's pitch contour: the shape of its pitch, without the height of the voice or the clip's length.

Pitch is tracked on all cores, and kept in the cache.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from packer import audio
from packer.audio.recordings import WHOLE
from packer.core.cache import Cache, Key, key_of, write_pack
from packer.core.errors import ClipError
from packer.core.processes import Mapper, batched
from packer.core.progress import progress
from packer.core.records import Rejection
from packer.core.timebase import SPEECH_RATE, frame_count
from packer.corpus import Clip
from packer.curate.players import by_recording, spans_of
from packer.models import pitch

BINS = 20
MIN_VOICED_FRAMES = 20
TOO_FEW_VOICED = f"it has fewer than {MIN_VOICED_FRAMES} voiced frames"

_BATCH_CLIPS = 64
_BATCH_BYTES = 2 << 20

Contour = NDArray[np.float64]  # [BINS], or [clips, BINS] where the name is a plural

_MIN_STRETCH_FRAMES = 4  # fewer voiced frames in a row are a blip, which would distort the time axis


def contours_of(
    clips: Sequence[Clip], cache: Cache, mapper: Mapper
) -> tuple[dict[str, Contour], list[Rejection]]:
    """Returns the contours by clip id, and the clips that have none."""
    keys = list(map(_key, clips))
    # `build` leaves an empty track for audio that it could not decode. Trying again gives the reason.
    untracked = [clip for clip, at in zip(clips, cache.locate(keys), strict=True) if not (at and at.size)]
    tasks = batched(
        by_recording(untracked), _BATCH_CLIPS, lambda clips: clips[0].recording.size, _BATCH_BYTES
    )
    left_out = []
    with progress("Tracking pitch", len(untracked)) as advance:
        for done, faults in mapper(partial(_track_batch, cache.folder), tasks):
            left_out += faults
            advance(done)
    cache.refresh()

    contours = {}
    faulty = {fault.id for fault in left_out}
    with progress("Drawing contours", len(clips)) as advance:
        for clip, stored in zip(clips, cache.read(keys), strict=True):
            if stored and clip.id not in faulty:
                if (contour := contour_of(pitch.Track.from_bytes(stored))) is None:
                    left_out.append(Rejection(clip.id, TOO_FEW_VOICED))
                else:
                    contours[clip.id] = contour
            advance(1)
    cache.mark_used()
    return contours, left_out


def _key(clip: Clip) -> Key:
    whole = pitch.track_key(str(clip.sha256))
    return whole if clip.bounds == WHOLE else key_of(whole, clip.bounds)


def _track_batch(folder: Path, batch: list[list[Clip]]) -> tuple[int, list[Rejection]]:
    faults = []
    with write_pack(folder) as pack:
        for clip, blocks in chain.from_iterable(map(spans_of, batch)):
            try:
                resampler = audio.Resampler(SPEECH_RATE, max_channels=1)
                samples = np.concatenate([*map(resampler.feed, blocks), resampler.finish()])
                pack.add(_key(clip), pitch.track(samples).to_bytes())
            except ClipError as error:
                faults.append(Rejection(clip.id, str(error)))
    return sum(map(len, batch)), faults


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
