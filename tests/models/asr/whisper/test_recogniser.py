"""Whisper base stands in for the large model."""

import numpy as np
import pytest
from msgspec.structs import replace

from packer import audio
from packer.core.hardware import Placement, precision_on
from packer.core.records import Word
from packer.core.text import joined_text, tokens, word_error_rate
from packer.core.timebase import SPEECH_RATE
from packer.models.activity import find_activity
from packer.models.asr.chunks import Speech
from packer.models.asr.whisper import aligner as aligning
from packer.models.asr.whisper import guards
from packer.models.asr.whisper.aligner import Aligner
from packer.models.asr.whisper.decoding import Decoded
from packer.models.asr.whisper.recogniser import WhisperRecogniser
from packer.models.sound import Span

PLACEMENT = Placement("cpu", precision_on("cpu"), 1)
MODERN, SURPASSED = "in being comparatively modern.", "has never been surpassed."


@pytest.fixture(scope="module")
def aligner(aligner_weights):
    return Aligner(PLACEMENT)


@pytest.fixture(scope="module")
def recogniser(aligner, whisper_weights):
    return WhisperRecogniser(PLACEMENT, aligner, whisper_weights)


@pytest.fixture(scope="module")
def clips(external_data):
    """MODERN and SURPASSED."""
    paths = (external_data / f"data/speech/en/lj_001-000{number}.wav" for number in (2, 8))
    return [audio.convert(audio.decode(path), SPEECH_RATE) for path in paths]


def speech(*parts, language="en"):
    samples = np.concatenate(parts)
    return Speech(samples, find_activity(samples), language)


def silence(seconds):
    return np.zeros((round(seconds * SPEECH_RATE), 1), np.float32)


def test_words_and_times_do_not_depend_on_the_batch(recogniser, clips):
    speeches = [speech(clips[0]), speech(silence(3)), speech(clips[1])]
    first, nothing, second = recogniser.recognise(speeches)
    assert word_error_rate(f"{MODERN} {SURPASSED}", joined_text(first.words + second.words)) == 0
    assert nothing.words == ()
    assert recogniser.recognise(speeches[2:]) == [second]


def test_a_text_is_timed_by_forcing_whatever_times_it_came_with(aligner, clips, external_data):
    rows = (external_data / "data/speech/words.csv").read_text().splitlines()
    starts = [float(row.split(",")[2]) for row in rows if row.startswith("en/lj_001-0002")]
    both = speech(clips[0], silence(0.8), clips[1])
    rough = [Word(text, 0.0, both.duration_s) for text in f"{MODERN} – {SURPASSED}".split()]
    [words] = aligner.retime([both], [rough])
    assert joined_text(words) == joined_text(rough)
    assert [word.start for word in words[:4]] == pytest.approx(starts, abs=0.06)
    assert words[5].start == pytest.approx(len(clips[0]) / SPEECH_RATE + 0.8, abs=0.05)
    assert words[5].start - words[4].end > 0.8


def test_a_text_that_the_decoder_cannot_read_at_once_is_forced_in_turns(aligner, clips, monkeypatch):
    one = speech(clips[0])
    at_once = aligner.force(one, list(tokens(MODERN)), Span(0, one.duration_s))
    monkeypatch.setattr(aligner.model, "config", replace(aligner.model.config, max_target_positions=30))
    in_turns = aligner.force(one, list(tokens(MODERN)), Span(0, one.duration_s))
    assert in_turns != at_once
    np.testing.assert_allclose(in_turns.spans, at_once.spans, atol=0.08)


def test_a_long_text_is_cut_into_windows_around_speech_that_it_lacks(aligner, clips):
    whole = speech(*[clips[0]] * 30)
    rough = [Word("modern", n / 2, n / 2 + 0.5, 0, 0) for n in range(114) if not 40 <= n < 44]
    passages = list(aligner._passages(whole, rough))
    assert [word for words, _ in passages for word in words] == rough
    assert all(span.seconds <= aligning.MAX_CHUNK_S for _, span in passages)
    assert not any(span.start < 21 < span.end for _, span in passages)


def test_a_looping_translated_or_invented_text_does_not_pass_for_spoken(aligner, clips):
    noise = np.random.default_rng(0).normal(0, 0.1, clips[0].shape).astype(np.float32)
    for samples, text in (
        (clips[0], f"{MODERN} " * 3),
        (clips[0], "da es recht neu ist."),
        (noise, "Thank you."),
    ):
        one = speech(samples)
        assert not guards.is_spoken(aligner.force(one, list(tokens(text)), Span(0, one.duration_s))), text


def test_a_stretch_that_was_skipped_is_heard_again(recogniser, clips, monkeypatch):
    answers = iter([MODERN, SURPASSED])
    monkeypatch.setattr(recogniser._decoder, "decode", lambda chunks, _: [Decoded(next(answers), 0.9, {})])
    [heard] = recogniser.recognise([speech(clips[0], silence(0.4), clips[1])])
    assert joined_text(heard.words) == f"{MODERN} {SURPASSED}"
    assert heard.words[3].end < 2 < heard.words[4].start


def test_decoding_gives_up_on_more_text_than_the_time_can_hold(recogniser, clips, monkeypatch):
    monkeypatch.setattr(guards, "_CHARACTERS_A_SECOND", 1)
    [decoded] = recogniser._decoder.decode([clips[0][:, 0]], "en")
    assert decoded.text == "" and decoded.languages["en"] > 0.9
