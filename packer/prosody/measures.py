"""Numbers that describe a stretch of speech, from its track and its timed words."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packer.prosody.tracking import BASE_HZ, FRAME_RATE, Track
from packer.records import Word
from packer.timebase import PAUSE_S

MIN_VOICED_FRAMES = 10  # fewer give no pitch

_SILENT_DB = -75
_ACTIVE_DB = 25  # frames further than this under the loudest do not count towards loudness
_MIN_SPEAKING_S = 0.5  # in less, rates and shares tell of the word and not of its delivery
_LETTERS_A_DIGIT = 4  # a heuristic: about what a digit comes to when it is spelled out
# Letters a second mean much the same in Latin, Greek and Cyrillic text, and something else in others.
_OTHER_SCRIPT = re.compile(r"[^\W\x00-\u052f\u1e00-\u1fff]")
_NOT_SPOKEN = re.compile(r"[\W_]+")
_DIGIT = re.compile("[0-9]")
_POWER = 10 ** (np.arange(256, dtype=np.uint8).view(np.int8) / 10)  # by the byte of a level


class Speech(NamedTuple):
    """The frames of some words without their pauses, and what is measured on them. None: not measurable."""

    voiced_cents: NDArray[np.uint16]  # in order of time
    voiced_percent: float | None
    loudness_db: float | None
    tempo: float | None
    pause_percent: float | None

    def pitch_cents(self) -> tuple[int, int, int] | None:
        """The 10th, 50th and 90th percentiles."""
        if len(self.voiced_cents) < MIN_VOICED_FRAMES:
            return None
        ordered, last = np.sort(self.voiced_cents), len(self.voiced_cents) - 1
        return int(ordered[last // 10]), int(ordered[last // 2]), int(ordered[last - last // 10])


def measure(track: Track, words: Sequence[Word], duration_s: float) -> dict[str, float]:
    """A clip's measured axes, without those that it gives no evidence for. docs/delivery.md defines them."""
    speech = speech_of(track, words, 0.0, duration_s)
    axes = {
        "tempo": speech.tempo,
        "pausing": speech.pause_percent,
        "loudness": speech.loudness_db,
        "voicing": speech.voiced_percent,
    }
    if pitch := speech.pitch_cents():
        low, middle, high = pitch
        axes["pitch"] = BASE_HZ * 2 ** (middle / 1200)
        axes["pitch_range"] = (high - low) / 100
        first, _, last = thirds(speech.voiced_cents)
        axes["pitch_rise"] = (last - first) / 100
    return {name: round(value, 2) for name, value in axes.items() if value is not None}


def speech_of(track: Track, words: Sequence[Word], start_s: float, end_s: float) -> Speech:
    """Measured while the words are spoken; without any, from `start_s` to `end_s`."""
    runs = _runs(words) or [[start_s, end_s]]
    spans = [slice(int(start * FRAME_RATE), math.ceil(end * FRAME_RATE)) for start, end in runs]
    cents = np.concatenate([track.cents[span] for span in spans])
    level_db = np.concatenate([track.level_db[span] for span in spans])
    voiced, loudness_db = cents[cents > 0], _loudness_db(level_db)
    speaking_s = sum(end - start for start, end in runs)
    judged = loudness_db is not None and speaking_s >= _MIN_SPEAKING_S
    timed = len(words) > 1 and speaking_s >= _MIN_SPEAKING_S
    letters = _letters(words) if timed else 0
    return Speech(
        voiced_cents=voiced,
        voiced_percent=100 * len(voiced) / len(cents) if judged else None,
        loudness_db=loudness_db,
        tempo=letters / speaking_s if letters else None,
        pause_percent=100 * (1 - speaking_s / (runs[-1][1] - runs[0][0])) if timed else None,
    )


def thirds(voiced_cents: NDArray[np.uint16]) -> tuple[int, int, int]:
    """The median pitch of the first, middle and last third of three or more voiced frames."""
    third = len(voiced_cents) // 3
    return median(voiced_cents[:third]), median(voiced_cents[third:-third]), median(voiced_cents[-third:])


def median(cents: NDArray[np.uint16]) -> int:
    """The lower median: on so few values `np.median` takes ten times as long."""
    return int(np.sort(cents)[(len(cents) - 1) // 2])


def _runs(words: Sequence[Word]) -> list[list[float]]:
    """Start and end of each run of words between pauses."""
    runs: list[list[float]] = []
    run = [-math.inf, -math.inf]
    for word in words:
        if word.start - run[1] >= PAUSE_S:
            runs.append(run := [word.start, word.end])
        elif word.end > run[1]:
            run[1] = word.end
    return runs


def _letters(words: Sequence[Word]) -> int:
    """0 where letters are no measure of the speech."""
    text = _NOT_SPOKEN.sub("", "".join([word.text for word in words]))
    if not text.isascii() and _OTHER_SCRIPT.search(text):
        return 0
    return len(text) + (0 if text.isalpha() else (_LETTERS_A_DIGIT - 1) * len(_DIGIT.findall(text)))


def _loudness_db(level_db: NDArray[np.int8]) -> float | None:
    if not len(level_db) or (loudest := int(level_db.max())) < _SILENT_DB:
        return None
    active = level_db[level_db >= loudest - _ACTIVE_DB]
    return 10 * math.log10(_POWER.take(active.view(np.uint8)).sum() / len(active))
