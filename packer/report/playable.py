"""Recordings as files that every browser plays."""

from pathlib import Path

import numpy as np

from packer import audio
from packer.audio import Audio
from packer.core.limits import LONG_CLIP_S
from packer.report.pages import FILES
from packer.sources import AudioRef

HEARD_S = LONG_CLIP_S  # of a recording, at most

_RATES = range(8_000, 48_001)  # Hz: FLAC and browsers take these, and nobody hears more
_STEPS = 1 << 15  # 16-bit audio: of samples rounded to it, FLAC stores no further bits


def read_opening(recording: AudioRef, sha256: str | None = None) -> Audio:
    """Its first HEARD_S seconds."""
    blocks: list[Audio] = []
    for block in audio.stream(recording.read(sha256)):
        blocks.append(block)
        if sum(kept.duration_s for kept in blocks) >= HEARD_S:
            break
    rate = blocks[0].rate
    return Audio(np.concatenate([block.samples for block in blocks])[: HEARD_S * rate], rate)


def write_playable(folder: Path, name: str, sound: Audio) -> str:
    """Returns its address on a page in `folder`. FLAC adds no faults to a codec's own, and seeks exactly."""
    url = f"{FILES}/audio/{name}.flac"
    if sound.rate not in _RATES:
        sound = Audio(audio.convert(sound, _RATES[-1], max_channels=2), _RATES[-1])
    rounded = np.clip(np.rint(sound.samples * _STEPS), -_STEPS, _STEPS - 1) / np.float32(_STEPS)
    audio.write(folder / url, Audio(rounded, sound.rate))
    return url
