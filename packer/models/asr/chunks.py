"""Where a recording is cut for the recogniser, which drops speech from long input without a sign."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from packer.core.records import Samples, Waveform, Word
from packer.core.timebase import SPEECH_RATE, to_samples, to_seconds
from packer.models.activity import Activity
from packer.models.sound import STEP_S, Sound, Span, gaps_between, parts_within, steps

MAX_CHUNK_S = 20.0  # a longer stretch is cut even if it has no pause
CHUNK_S = 10.0  # a longer stretch is cut if it has a pause
_PAUSE_S = 0.3
_SEARCH_S = 60.0  # how far ahead the best cut is looked for, which keeps hours linear
_QUIET_S = 0.15
_MISSED_S = 0.8  # less sound than this between two words may be a drawl or a cough
_SLIVER_S = 0.05  # what a word leaves uncovered of its own sound
_CONTEXT_S = 0.25


class HeardWord(Word, frozen=True, gc=False):
    """A word as a model gives it for a chunk, if the model says how sure it is."""

    confidence: float = 1.0  # the probability of its least likely piece


def confidence_of(word: Word) -> float:
    return word.confidence if isinstance(word, HeardWord) else 1.0


class Speech(NamedTuple):
    """A clip whose language is known."""

    clip: Waveform  # [samples, 1] at SPEECH_RATE
    activity: Activity
    language: str

    @property
    def duration_s(self) -> float:
        return to_seconds(self.clip.shape[0], SPEECH_RATE)


class Chunk(NamedTuple):
    clip: Waveform
    start: int  # samples
    end: int

    @classmethod
    def of(cls, clip: Waveform, span: Span) -> "Chunk":
        return cls(clip, to_samples(span.start, SPEECH_RATE), to_samples(span.end, SPEECH_RATE))

    @property
    def samples(self) -> int:
        return self.end - self.start

    def read(self) -> Samples:
        """Mono `[samples]`."""
        return np.array(self.clip[self.start : self.end][:, 0])


def split(whole: Span, sound: Sound, chunk_s: float, longest_s: float = MAX_CHUNK_S) -> Iterator[Span]:
    """Consecutive spans that cover `whole`. The longest pauses are cut first: they tend to end sentences."""
    shortest_s = chunk_s / 4  # with less context, the recogniser mistakes the language
    pending = [whole]
    while pending:
        start, end = span = pending.pop()
        if end - start <= chunk_s:
            yield span
            continue
        window = Span(start + shortest_s, min(end - shortest_s, start + _SEARCH_S))
        pause_s, cut = _longest_silence(window, sound.bursts)
        if pause_s < _PAUSE_S and end - start <= longest_s:
            yield span
            continue
        if not pause_s:
            cut = _quietest(Span(start + longest_s / 4, min(window.end, start + longest_s - 1)), sound)
        pending += [Span(cut, end), Span(start, cut)]


def wordless_sound(words: Sequence[Word], sound: Sound, duration_s: float) -> list[Span]:
    """The stretches outside the words which hold enough of a voice to be speech that was missed."""
    missed = []
    for gap in gaps_between(sorted(words, key=lambda word: word.start), duration_s):
        heard = [span for span in parts_within(sound.bursts, gap) if span.seconds > _SLIVER_S]
        if sum(span.seconds for span in heard) >= _MISSED_S:
            start, end = heard[0].start - _CONTEXT_S, heard[-1].end + _CONTEXT_S
            missed.append(Span(max(start, gap.start), min(end, gap.end)))
    return missed


def _touching(span: Span, bursts: Sequence[Span]) -> Sequence[Span]:
    """The bursts in the span, and one more on each side."""
    first = bisect_right(bursts, span.start, key=lambda burst: burst.end)
    last = bisect_left(bursts, span.end, key=lambda burst: burst.start)
    return bursts[max(first - 1, 0) : last + 1]


def _longest_silence(window: Span, bursts: Sequence[Span]) -> tuple[float, float]:
    """The length and middle of the longest silence whose middle is in the window; zeros if there is none."""
    silences = (
        (after.start - before.end, (before.end + after.start) / 2)
        for before, after in pairwise(_touching(window, bursts))
    )
    return max((found for found in silences if window.start < found[1] < window.end), default=(0.0, 0.0))


def _quietest(window: Span, sound: Sound) -> float:
    level = np.convolve(
        sound.level_db[steps(window.start) : steps(window.end)], np.ones(steps(_QUIET_S)), "valid"
    )
    return window.start + int(level.argmin()) * STEP_S + _QUIET_S / 2
