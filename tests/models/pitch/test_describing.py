import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from packer.core.records import Sentence, Word
from packer.instruction.measured import caption, cues, measure
from packer.models.pitch import Track, track
from tests.models.pitch.signals import noise, silence, voice


def spoken(start, end, count, text="hello"):
    edges = np.linspace(start, end, count + 1).tolist()
    return [Word(text, edges[n], edges[n + 1]) for n in range(count)]


def test_axes_are_measured_on_the_words_alone():
    laugh = voice([0, 1], 1, base_hz=500, rms_db=-8)
    speech = np.concatenate([voice([0, 5], 1.5, 100), laugh, voice([5, 10], 1.5, 100), silence(1)])
    axes = measure(track(speech), spoken(0, 1.48, 4) + spoken(2.52, 4, 5), 5)
    assert axes.pop("voicing") > 95
    assert axes.pop("pitch") == pytest.approx(100 * 2 ** (5 / 12), rel=0.02)
    expected = {"tempo": 45 / 2.96, "pausing": 26, "loudness": -23, "pitch_range": 8, "pitch_rise": 6.67}
    assert axes == pytest.approx(expected, abs=0.4)


@pytest.mark.parametrize(
    ("text", "tempo"),
    [("„Grüße!“", 10), ("привет", 12), ("42", 16), ("你好", 12), ("ᚠᚢ", None), ("...", None)],
)
def test_tempo_counts_letters_where_they_mean_something(text, tempo):
    assert measure(track(silence(1)), spoken(0, 1, 2, text), 1).get("tempo") == tempo


@pytest.mark.parametrize(
    ("speech", "words", "expected"),
    [
        (silence(0), [], "The recording is silent."),
        (noise(2, -90), [], "The recording is silent."),
        (silence(2), spoken(0, 0.3, 1), "Someone speaks German."),
        (noise(2, -50), [], "There is sound, but no words were recognised. The recording level is very low."),
        (
            noise(2, -40),
            spoken(0, 0.6, 1) + spoken(1.4, 2, 1),
            "Someone speaks German at a slow pace, with much pausing. "
            "The speech has almost no pitch, as in a whisper. The recording level is low.",
        ),
        (
            voice([-8, 8], 2, 250, -12),
            spoken(0, 2, 7),
            "Someone speaks German at a fast pace, without pausing. "
            "The pitch is high and moves over a wide range. The recording level is high.",
        ),
    ],
)
def test_captions(speech, words, expected):
    assert caption(track(speech), words, len(speech) / 16_000, "German") == expected


def test_each_sentence_is_described_against_its_clip():
    parts = [
        (voice([-3, 3], 1, rms_db=-16), 4, "very fast, loud, rising"),
        (voice([3, -3], 1), 3, "moderate pace, falling"),
        (voice([-3, 3, -3], 1, rms_db=-30), 2, "slow, quiet, rising then falling"),
        (voice([3, -3, 3], 1), 1, "falling then rising"),
        (voice([7, 7], 1), 1, "higher-pitched, level"),
        (voice([*[0] * 12, 6, 7], 1), 1, "rising at the end"),
        (noise(1, -23), 1, "unvoiced"),
        (silence(1), 0, "delivery unspecified"),
    ]
    speech = np.concatenate([piece for sound, _, _ in parts for piece in (sound, silence(0.5))])
    sentences = [Sentence(1.5 * n, 1.5 * n + 1) for n in range(len(parts))]
    words = [w for s, part in zip(sentences, parts, strict=True) for w in spoken(s.start, s.end, part[1])]
    assert cues(track(speech), words, sentences) == [cue for _, _, cue in parts]


spans = st.lists(st.tuples(st.floats(0, 3), st.floats(0, 1)), max_size=6).map(sorted)


@given(st.integers(0, 300), st.floats(0, 1), spans, spans, st.text(max_size=8))
def test_any_track_and_timing_can_be_described(frames, voicing, word_spans, sentence_spans, text):
    random = np.random.default_rng(frames)
    cents = random.integers(900, 6400, frames) * (random.random(frames) < voicing)
    found = Track(cents.astype(np.uint16), random.integers(-120, 20, frames).astype(np.int8))
    words = [Word(text, start, start + length) for start, length in word_spans]
    sentences = [Sentence(start, start + length) for start, length in sentence_spans]
    assert np.isfinite(list(measure(found, words, 3).values())).all()
    assert re.fullmatch(r"([A-Z][A-Za-z, ]+\. ?)+", caption(found, words, 3, "English"))
    assert [bool(re.fullmatch("[a-z, -]+", cue)) for cue in cues(found, words, sentences)] == [True] * len(
        sentences
    )
