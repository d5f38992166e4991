"""Delivery measured from pitch, level and timed words, and the captions and cues that describe it.

Every threshold is fixed or relative to the clip itself, so no clip's text depends on another clip. The
thresholds are heuristics, set so that plain read speech falls in the middle of each ladder.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from packer.core.records import Sentence, Word
from packer.core.scripts import spoken_letters
from packer.core.timebase import PAUSE_S
from packer.models.pitch import BASE_HZ, FRAME_RATE, Track

MIN_VOICED_FRAMES = 10  # fewer give no pitch

_SILENT_DB = -75
_NOISY_DB, _VERY_NOISY_DB = 15, 5
_CLIPPED_PERCENT = 0.3
_NARROW_HZ = 4500
_ACTIVE_DB = 25  # frames further than this under the loudest do not count towards loudness
_MIN_SPEAKING_S = 0.5  # in less, rates and shares tell of the word and not of its delivery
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
    letters = spoken_letters("".join([word.text for word in words])) if timed else None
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


def _loudness_db(level_db: NDArray[np.int8]) -> float | None:
    if not len(level_db) or (loudest := int(level_db.max())) < _SILENT_DB:
        return None
    active = level_db[level_db >= loudest - _ACTIVE_DB]
    return 10 * math.log10(_POWER.take(active.view(np.uint8)).sum() / len(active))


Ladder = tuple[tuple[float, str], ...]  # each wording, after the value below which it holds

_TEMPO: Ladder = ((8, "very slow"), (11, "slow"), (16.5, "moderate"), (20, "fast"), (math.inf, "very fast"))
_PITCH: Ladder = ((90, "very low"), (135, "low"), (215, "medium"), (310, "high"), (math.inf, "very high"))
_RANGE: Ladder = (
    (2, "is almost level"),
    (4.5, "stays within a narrow range"),
    (10, "moves over a moderate range"),
    (math.inf, "moves over a wide range"),
)
_PAUSING: Ladder = (
    (1, "without pausing"),
    (12, "with little pausing"),
    (30, "with some pausing"),
    (math.inf, "with much pausing"),
)
_LOUDNESS: Ladder = ((-45, "very low"), (-32, "low"), (-16, "moderate"), (math.inf, "high"))
# A line against its clip, in decibels and cents.
_LOUDER: Ladder = ((-4, "quiet"), (3, ""), (math.inf, "loud"))
_HIGHER: Ladder = ((-250, "lower-pitched"), (250, ""), (math.inf, "higher-pitched"))

_UNVOICED_PERCENT = 5
_MOVE_CENTS = 200  # a smaller change between thirds of a line is no rise or fall
_LEVEL_CENTS = 300  # a line with a smaller range is level
_ENDING_FRAMES = 12
_ENDING_CENTS = 400


def caption(track: Track, words: Sequence[Word], duration_s: float, language_name: str) -> str:
    """Whole sentences, never empty. They say nothing of emotion, age or gender: none of it is measured."""
    axes = measure(track, words, duration_s)
    if words:
        pace = f" at a {_rung(_TEMPO, axes['tempo'])} pace" if "tempo" in axes else ""
        pausing = f", {_rung(_PAUSING, axes['pausing'])}" if "pausing" in axes else ""
        sentences = [f"Someone speaks {language_name}{pace}{pausing}."]
    elif "loudness" in axes:
        sentences = ["There is sound, but no words were recognised."]
    else:
        return "The recording is silent."
    if words and axes.get("voicing", 100) < _UNVOICED_PERCENT:
        sentences.append("The speech has almost no pitch, as in a whisper.")
    elif "pitch" in axes:
        level, spread = _rung(_PITCH, axes["pitch"]), _rung(_RANGE, axes["pitch_range"])
        sentences.append(f"The pitch is {level} and {spread}.")
    if "loudness" in axes:  # of the recording: gain cannot be told from vocal effort
        sentences.append(f"The recording level is {_rung(_LOUDNESS, axes['loudness'])}.")
    return " ".join(sentences)


def faults(quality: Mapping[str, float]) -> str:
    """What follows a caption if the recording is noisy, clipped or narrow: a space and a sentence."""
    snr_db = quality.get("snr_db", math.inf)
    found = ["very noisy" if snr_db < _VERY_NOISY_DB else "noisy"] * (snr_db < _NOISY_DB)
    found += ["distorted by clipping"] * (quality.get("clipped_percent", 0) >= _CLIPPED_PERCENT)
    found += ["narrow-band, as over a telephone"] * (quality.get("bandwidth_hz", math.inf) < _NARROW_HZ)
    if not found:
        return ""
    return f" The sound is {' and '.join(filter(None, [', '.join(found[:-1]), found[-1]]))}."


def cues(track: Track, words: Sequence[Word], sentences: Sequence[Sentence]) -> list[str]:
    """For each sentence: its pace, its loudness and pitch where they stand out in the clip, and its shape."""
    if not sentences:
        return []
    usual = _usual(speech_of(track, words, sentences[0].start, sentences[-1].end))
    by_middle = sorted(words, key=_middle)
    found = []
    for sentence in sentences:
        first = bisect_left(by_middle, sentence.start, key=_middle)
        last = bisect_right(by_middle, sentence.end, key=_middle)
        speech = speech_of(track, by_middle[first:last], sentence.start, sentence.end)
        found.append(_cue(speech, *usual))
    return found


def line_cues(track: Track, lines: Sequence[Sequence[Word]]) -> list[str]:
    """As `cues`, for the words of each of a clip's lines."""
    if not lines:
        return []
    usual = _usual(speech_of(track, [word for line in lines for word in line], 0.0, 0.0))
    return [_cue(speech_of(track, line, 0.0, 0.0), *usual) for line in lines]


def _usual(clip: Speech) -> tuple[float | None, int | None]:
    """The loudness and the pitch that a part of the clip is compared with."""
    return clip.loudness_db, median(clip.voiced_cents) if len(
        clip.voiced_cents
    ) >= MIN_VOICED_FRAMES else None


def _cue(speech: Speech, clip_db: float | None, clip_cents: int | None) -> str:
    tags = []
    if speech.tempo is not None:
        pace = _rung(_TEMPO, speech.tempo)
        tags.append("moderate pace" if pace == "moderate" else pace)
    if speech.loudness_db is not None and clip_db is not None:
        tags.append(_rung(_LOUDER, speech.loudness_db - clip_db))
    if speech.voiced_percent is not None and speech.voiced_percent < _UNVOICED_PERCENT:
        tags.append("unvoiced")
    elif pitch := speech.pitch_cents():
        low, middle, high = pitch
        if clip_cents is not None:
            tags.append(_rung(_HIGHER, middle - clip_cents))
        tags.append(_shape(speech, high - low))
    return ", ".join(filter(None, tags)) or "delivery unspecified"


def _shape(speech: Speech, range_cents: int) -> str:
    cents = speech.voiced_cents
    first, middle, last = thirds(cents)
    if middle - max(first, last) >= _MOVE_CENTS:
        return "rising then falling"
    if min(first, last) - middle >= _MOVE_CENTS:
        return "falling then rising"
    if last - first >= _MOVE_CENTS:
        return "rising"
    # A question often rises on its last syllable alone, which the thirds are too coarse to see.
    before, ending = cents[-4 * _ENDING_FRAMES : -_ENDING_FRAMES], cents[-_ENDING_FRAMES:]
    if len(before) >= _ENDING_FRAMES and median(ending) - median(before) >= _ENDING_CENTS:
        return "rising at the end"
    if first - last >= _MOVE_CENTS:
        return "falling"
    return "level" if range_cents < _LEVEL_CENTS else "no overall rise or fall"


def _rung(ladder: Ladder, value: float) -> str:
    return next(wording for limit, wording in ladder if value < limit)


def _middle(word: Word) -> float:
    return (word.start + word.end) / 2
