"""Measurements as English: a GENERAL caption for a clip, and a cue for each of its sentences.

Every threshold is fixed or relative to the clip itself, so no clip's text depends on another clip. The
thresholds are heuristics, set so that plain read speech falls in the middle of each ladder.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from packer.prosody.measures import MIN_VOICED_FRAMES, Speech, measure, median, speech_of, thirds
from packer.prosody.tracking import Track
from packer.records import Sentence, Word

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
# A sentence against its clip, in decibels and cents.
_LOUDER: Ladder = ((-4, "quiet"), (3, ""), (math.inf, "loud"))
_HIGHER: Ladder = ((-250, "lower-pitched"), (250, ""), (math.inf, "higher-pitched"))

_UNVOICED_PERCENT = 5
_MOVE_CENTS = 200  # a smaller change between thirds of a sentence is no rise or fall
_LEVEL_CENTS = 300  # a sentence with a smaller range is level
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


def cues(track: Track, words: Sequence[Word], sentences: Sequence[Sentence]) -> list[str]:
    """For each sentence: its pace, its loudness and pitch where they stand out in the clip, and its shape."""
    if not sentences:
        return []
    clip = speech_of(track, words, sentences[0].start, sentences[-1].end)
    clip_cents = median(clip.voiced_cents) if len(clip.voiced_cents) >= MIN_VOICED_FRAMES else None
    by_middle = sorted(words, key=_middle)
    found = []
    for sentence in sentences:
        first = bisect_left(by_middle, sentence.start, key=_middle)
        last = bisect_right(by_middle, sentence.end, key=_middle)
        speech = speech_of(track, by_middle[first:last], sentence.start, sentence.end)
        found.append(_cue(speech, clip.loudness_db, clip_cents))
    return found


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
