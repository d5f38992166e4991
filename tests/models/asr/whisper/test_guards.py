from itertools import combinations_with_replacement, pairwise

import numpy as np
import pytest

from packer.core.records import Word
from packer.models.activity import Activity
from packer.models.asr.timing import snap
from packer.models.asr.whisper import guards
from packer.models.asr.whisper.checkpoint import LANGUAGES
from packer.models.asr.whisper.forcing import best_path
from packer.models.sound import Sound, Span


@pytest.mark.parametrize(
    ("language", "text", "is_right"),
    [
        ("hi", "कुछ अणुओं में अस्थिर केंद्रक होता है", True),
        ("hi", "کچھ انووں میں", False),  # Hindi in the script of Urdu
        ("hi", "kuch anuon mein asthir kendrak hota hai", False),
        ("ja", "インターネットで、iPhoneを人々が検索する。", True),
        ("ja", "iPhone", True),
        ("zh", "ご視聴ありがとうございました", False),
        ("zh", "This is not goodbye, it is the end of a chapter.", False),
        ("zh", "甚至出现交易\ufffd", False),
        ("sr", "Ovo nije zbogom, ovo je kraj poglavlja.", True),
        ("sr", "Ово није збогом, ово је крај поглавља.", True),
        ("tr", "And that is the end of this chapter.", False),
        ("tr", "Dün The Lord of the Rings filmini izledik.", True),
        ("en", "And that is the end of this chapter.", True),
    ],
)
def test_a_text_in_another_script_or_in_english_is_refused(language, text, is_right):
    assert guards.is_written_in(text, language) == is_right


def test_every_language_has_a_script_that_excludes_others():
    assert all(guards.foreign_letter(language).search("ᚠ") for language in LANGUAGES)


def test_chinese_gets_its_own_punctuation_and_no_spaces():
    assert guards.with_own_punctuation("告别,是1,000米? Yes, 好!") == "告别，是1,000米？ Yes, 好！"
    assert guards.run_together("别。", "这") and not guards.run_together("别", "OK")
    assert not guards.run_together("ดี", "ก")


@pytest.mark.parametrize(
    ("likely", "sure", "is_speech"), [(0, 0, False), (20, 6, False), (2, 8, True), (60, 15, True)]
)
def test_only_what_is_surely_speech_is_recognised(likely, sure, is_speech):
    percent = np.repeat(np.uint8([60, 99, 0]), [likely, sure, 100 - likely - sure])
    activity = Activity(Sound(np.zeros(320, np.int8), [Span(0, 3.2)]), percent)
    assert guards.holds_speech(activity, Span(0, 3.2)) == is_speech


def test_the_best_path_equals_that_of_trying_them_all():
    random = np.random.default_rng(0)
    for _ in range(30):
        scores, least = random.random((4, 7), np.float32), random.integers(0, 2, 4).tolist()
        paths = [[0, *inner, 7] for inner in combinations_with_replacement(range(8), 3)]
        allowed = [path for path in paths if (np.diff(path) >= least).all()]
        totals = [
            sum(row[a:b].sum() for row, (a, b) in zip(scores, pairwise(p), strict=True)) for p in allowed
        ]
        assert best_path(scores, least) == allowed[np.argmax(totals)]


def test_forced_words_take_the_edges_of_their_sound_and_leave_other_sound_alone():
    words = [Word("a", 0.1, 0.5), Word("b", 0.6, 0.9), Word("c", 1.4, 1.8), Word("d", 2.6, 2.9, joined=True)]
    snapped = snap(words, [Span(0.2, 1.0), Span(1.5, 3.0)], 3.5)
    assert [(word.start, word.end) for word in snapped] == [(0.2, 0.55), (0.55, 1.0), (1.5, 1.8), (2.6, 3.0)]
    assert (snapped[3].raw_start, snapped[3].raw_end, snapped[3].joined) == (2.6, 2.9, True)
