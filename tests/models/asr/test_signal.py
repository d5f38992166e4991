"""Cutting, listening again and refining, on planted sound and with a scripted recogniser."""

import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from packer.core.records import Word
from packer.core.timebase import SPEECH_RATE
from packer.models.asr import Recogniser
from packer.models.asr.chunks import CHUNK_S, MAX_CHUNK_S, HeardWord, split
from packer.models.asr.timing import refine
from packer.models.sound import Span, find_sound
from tests.models.asr.signals import assert_well_formed, bursts, spoken, voiced


def times(words):
    return np.array([(word.start, word.end) for word in words])


def scripted(*passes):
    """A recogniser that hears, in each pass, those of these words that lie in a chunk."""
    remaining = iter(passes)

    def transcribe(chunks, done):
        words = next(remaining, [])
        return [[w for w in words if chunk.start <= w.start * SPEECH_RATE < chunk.end] for chunk in chunks]

    return Recogniser(transcribe)


def test_importing_does_not_load_torch():
    code = "import sys, packer.models.asr, packer.pipeline.cut; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("gain", [1, 0.01])
def test_sound_is_found_at_any_volume_and_across_blocks(gain):
    planted = [(0.5, 1.3), (1.7, 2.2), (29.0, 31.0)]
    found = find_sound(gain * bursts(planted, 32)).bursts
    assert np.array(found) == pytest.approx(np.array(planted), abs=0.03)


def test_steady_noise_and_silence_are_not_sound():
    assert find_sound(bursts([], 20, noise=0.1)).bursts == []
    assert find_sound(bursts([], 20, noise=0)).bursts == []


def test_a_pause_that_the_recogniser_closed_is_opened_again():
    raw = [Word("Well", 0.24, 0.56), Word("then.", 0.56, 1.36), Word("So", 1.36, 1.68), Word("be", 1.76, 2.0)]
    words = refine(raw, [Span(0.3, 1.0), Span(1.7, 2.2)], 3.0)
    assert (words[0].start, words[1].end, words[2].start, words[3].end) == (0.3, 1.0, 1.7, 2.2)
    assert [(word.raw_start, word.raw_end) for word in words] == [(word.start, word.end) for word in raw]


def test_a_drawn_out_word_leaves_no_pause():
    words = refine([Word("and", 0.0, 0.32), Word("so", 0.96, 1.2)], [Span(0.0, 1.2)], 2.0)
    assert words[0].end == words[1].start


def test_a_stop_closure_stays_inside_its_word():
    words = refine([Word("Mittwoch", 0.0, 0.8), Word("ab", 0.8, 1.1)], [Span(0, 0.2), Span(0.4, 1.1)], 2.0)
    assert words[0].end == words[1].start > 0.7


def test_a_laugh_does_not_become_part_of_the_word_before_it():
    assert refine([Word("Yes.", 0.0, 0.4)], [Span(0.0, 1.1)], 2.0)[0].end == 0.4


def test_a_late_last_word_stays_with_its_sentence():
    raw = [Word("Take", 0.0, 0.8), Word("it.", 1.04, 1.2), Word("Now", 1.36, 1.8)]
    words = refine(raw, [Span(0.0, 1.0), Span(1.5, 1.8)], 2.0)
    assert (words[1].end, words[2].start) == (1.0, 1.5)


def test_a_word_too_faint_to_find_keeps_its_times():
    assert times(refine([Word("psst", 1.0, 1.4)], [Span(3, 4)], 5.0)).tolist() == [[1.0, 1.4]]


@settings(max_examples=200)
@given(st.lists(st.integers(0, 50), max_size=30), st.sets(st.integers(0, 400), max_size=12))
def test_any_words_over_any_sound_come_out_well_formed(frames, steps):
    edges, bounds = sorted(0.08 * frame for frame in frames), sorted(step / 100 for step in steps)
    raw = list(map(Word, ["a", "be.", "-"] * 5, edges[::2], edges[1::2]))
    words = refine(raw, list(map(Span, bounds[::2], bounds[1::2])), 4.0)
    assert [word.text for word in words] == [word.text for word in raw]
    assert_well_formed(words, 4.0)


def test_long_audio_is_cut_in_its_longest_pause():
    sound = find_sound(bursts([(0, 4), (4.4, 8), (9, 14)], 14))
    first, second = split(Span(0, 14), sound, CHUNK_S)
    assert first.end == second.start == pytest.approx(8.5, abs=0.05)


@pytest.mark.parametrize("planted", [[], [(0, 130)], [(0, 2), (125, 130)]])
def test_audio_without_usable_pauses_is_still_cut_short_enough(planted):
    spans = list(split(Span(0, 130), find_sound(bursts(planted, 130)), CHUNK_S))
    assert (spans[0].start, spans[-1].end) == (0, 130)
    assert all(one.end == other.start for one, other in pairwise(spans))
    assert all(2 < end - start <= MAX_CHUNK_S for start, end in spans)


SPANS = [(0.5, 1.7), (2.5, 4.1), (5, 6.2)]
SKIPPY = bursts(SPANS, 7)
HEARD = [*spoken("one two three", 0.5), *spoken("eight nine ten", 5)]


def test_skipped_speech_is_recognised_again():
    [result] = scripted(HEARD, spoken("four five six seven", 2.5)).recognise(
        [SKIPPY], activities=[voiced(SPANS, 7)]
    )
    assert " ".join(word.text for word in result.words) == "one two three four five six seven eight nine ten"


@pytest.mark.parametrize("retry", ["", "Ha ha haha", "то связи"])
def test_a_retry_that_gives_no_credible_words_adds_none(retry):
    [result] = scripted(HEARD, spoken(retry, 2.5)).recognise([SKIPPY], activities=[voiced(SPANS, 7)])
    assert len(result.words) == len(HEARD)


@pytest.mark.parametrize(
    ("last", "is_kept"),
    [
        (HeardWord("paper", 1.5, 1.7, confidence=0.5), False),  # the guessed end of a sentence
        (HeardWord("Thanks.", 4.0, 4.4, confidence=0.99), False),  # where there is no sound
        (HeardWord("paper", 1.5, 1.7, confidence=0.9), True),
        (HeardWord("Dvorak.", 1.5, 1.7, confidence=0.5), True),
    ],
)
def test_an_invented_word_is_dropped(last, is_kept):
    recogniser = scripted([*spoken("printed with", 0.7), last])
    [result] = recogniser.recognise([SKIPPY], activities=[voiced([(0.7, 1.65)], 7)])
    assert [word.text for word in result.words] == ["printed", "with", last.text][: 2 + is_kept]


def test_a_long_recording_is_read_in_small_slices():
    minute = bursts([(1, 3), (20, 25), (40, 43)], 60)
    longest = 0

    class OnDisk:
        shape = (3 * len(minute), 1)

        def __getitem__(self, span):
            nonlocal longest
            longest = max(longest, span.stop - span.start)
            return minute.take(np.arange(*span.indices(self.shape[0])), axis=0, mode="wrap")

    Recogniser(lambda chunks, done: [[] for chunk in chunks if len(chunk.read())]).recognise([OnDisk()])
    assert 0 < longest < 31 * SPEECH_RATE
