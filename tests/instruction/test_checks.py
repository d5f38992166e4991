"""What becomes of the sound between words, on made-up clips whose voices and recognitions are known."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from packer.core.errors import ClipError
from packer.core.records import Event, Notes, Recognition, Word
from packer.core.text import joined_text, sentence_ends, tokens
from packer.corpus import timed
from packer.instruction import render_script, sentences_of, timeline
from packer.instruction.checks import checked_speech, needs_listening
from packer.models.activity import Activity
from packer.models.asr.markup import FILLER, VOCAL_SOUND
from packer.models.sound import Span
from tests.models.asr.signals import spoken, voiced

FIRST, LAST = spoken("we saw it.", 0.2), spoken("Then it left.", 3.0)
SPOKEN = [(0.2, 1.4), (3.0, 4.2)]
TEXT = joined_text([*FIRST, *LAST])
SOURCES = {"given": Notes(words=(*FIRST, *LAST)), "transcript": Notes(transcript=TEXT)}


def check(notes, between="", sound=(1.8, 2.4), activity=None, **heard):
    words = (*FIRST, *spoken(between, 1.8, 0.6 / max(len(between.split()), 1)), *LAST)
    activity = activity or voiced(sorted([*SPOKEN, *filter(None, [sound])]), 5)
    return checked_speech(notes, Recognition(words, **heard), activity, 5, "en")


@pytest.mark.parametrize("source", SOURCES)
def test_speech_that_the_text_lacks_is_named_with_its_time(source):
    [doubt] = check(SOURCES[source], "quite well").doubts
    assert doubt.check == "missing_speech"
    assert "from 1.80 s to 2.40 s: 'quite well'" in doubt.reason


@pytest.mark.parametrize("notes", [Notes(), *SOURCES.values()])
def test_a_long_voice_in_which_nothing_is_recognised_is_missing_speech(notes):
    assert [doubt.check for doubt in check(notes, sound=(1.7, 2.7)).doubts] == ["missing_speech"]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("heard", "label"), [("", VOCAL_SOUND), ("ha ha", VOCAL_SOUND), ("um", FILLER)])
def test_a_cough_a_laugh_or_a_filler_is_a_burst(source, heard, label):
    speech = check(SOURCES[source], heard)
    assert (speech.events, speech.doubts) == ([Event(1.8, 2.4, label)], [])


@pytest.mark.parametrize(
    ("tag", "label"), [("[laughter]", "laughter"), ("<sigh>", "sigh"), ("(laughs)", "laughs")]
)
def test_a_burst_takes_the_transcripts_tag(tag, label):
    notes = Notes(transcript=TEXT.replace("Then", f"{tag} Then"))
    assert check(notes).events == [Event(1.8, 2.4, label)]
    assert check(notes, sound=None).events == []
    assert check(notes, "quite well").doubts
    assert check(Notes(words=(*FIRST, Word(tag, 1.8, 2.4), *LAST))).events == [Event(1.8, 2.4, label)]


def test_a_text_that_lacks_most_of_the_speech_fails_only_that_check():
    assert [doubt.check for doubt in check(Notes(transcript="we saw"), "quite well").doubts] == [
        "missing_speech"
    ]


def test_a_given_event_explains_its_own_time():
    events = (Event(1.8, 2.4, "A laugh."),)
    speech = check(Notes(transcript=TEXT, events=events), "oh my")
    assert (tuple(speech.events), speech.doubts) == (events, [])


@pytest.mark.parametrize(
    "notes", [Notes(), *SOURCES.values(), Notes(transcript=TEXT.replace("Then", "[music] Then"))]
)
def test_music_under_a_pause_is_still_a_pause(notes):
    activity = Activity(voiced([(0.2, 4.2)], 5).sound, voiced(SPOKEN, 5).percent)
    speech = check(notes, activity=activity)
    assert (speech.events, speech.doubts) == ([], [])
    assert activity.voice_s(activity.voices) == pytest.approx(2.4, abs=0.1)


def test_given_words_need_a_recogniser_only_for_a_voice_that_they_do_not_explain():
    notes = SOURCES["given"]
    assert not needs_listening(notes, voiced(SPOKEN, 5), 5, "en")
    assert needs_listening(notes, voiced([(0.2, 2.0), SPOKEN[1]], 5), 5, "en")
    stretched = Notes(words=(*FIRST[:2], replace(FIRST[2], end=3.0), *LAST))
    assert needs_listening(stretched, voiced([(0.2, 4.2)], 5), 5, "en")
    assert check(stretched, "quite well", activity=voiced([(0.2, 4.2)], 5)).doubts


def test_given_times_that_are_out_of_step_are_replaced():
    late = tuple(Word(word.text, 3.0 + n / 5, 3.2 + n / 5) for n, word in enumerate([*FIRST, *LAST]))
    speech = check(Notes(words=late), sound=None)
    assert [(word.start, word.raw_start) for word in speech.words[:2]] == [(0.2, 3.0), (0.6, 3.2)]
    assert not speech.doubts


@pytest.mark.parametrize(
    ("items", "times"),
    [
        (
            [{"text": "one", "timestamp": [0.2, 1]}, {"text": "seven", "timestamp": [1, None]}],
            [0.2, 1, 1, 1.8],
        ),
        (
            [{"word": "one", "start": 0.2, "end": 1}, {"word": "seven", "start": 1, "end": 4}],
            [0.2, 1, 1, 1.8],
        ),
        ([{"word": "one", "start": 0.2, "end": 1}, {"word": "77."}], [0.2, 1, 1, 1.8]),
        ([{"word": "77"}, {"word": "seven", "start": 1, "end": 1.8}], [0.2, 1, 1, 1.8]),
        (
            [{"word": "a", "start": 0.2, "end": 0.3}, {"word": "seventy", "start": 0.18, "end": 1.8}],
            [0.2, 0.3, 0.3, 1.8],
        ),
    ],
)
def test_ordinary_faults_in_whispers_times_are_mended_and_the_raw_ones_kept(items, times):
    speech = checked_speech(Notes(words=timed.words(items)), None, voiced([(0.2, 1.8)], 3), 3, "en")
    assert [edge for word in speech.words for edge in (word.start, word.end)] == times
    assert sum(word.raw_start is not None for word in speech.words) == 1
    assert not speech.doubts


def test_words_far_out_of_order_are_still_refused():
    with pytest.raises(ClipError, match="out of order"):
        check(Notes(words=(*LAST, *FIRST)))


@pytest.mark.parametrize(
    ("text", "audio", "confidence", "checks"),
    [
        ({"de": 1.0}, {"de": 0.9, "en": 0.05}, 0.99, ["language"]),
        ({"en": 0.9}, {"ja": 0.99}, 0.7, ["language"]),  # spelled out in English letters
        ({"en": 0.6}, {"cy": 0.9, "en": 0.05}, 0.95, []),  # an accent
        ({"de": 0.5, "en": 0.1}, {"en": 0.9}, 0.95, []),  # names
        ({"en": 0.55, "nl": 0.4}, {"en": 0.9}, 0.7, ["unclear_speech"]),
        ({"en": 1.0}, {"en": 0.9}, 0.4, ["unclear_speech"]),
    ],
)
def test_a_clip_is_left_out_only_if_it_is_clearly_in_another_language(text, audio, confidence, checks):
    speech = check(
        Notes(), sound=None, confidences=(confidence,) * 6, text_languages=text, audio_languages=audio
    )
    assert [doubt.check for doubt in speech.doubts] == checks


@pytest.mark.parametrize(
    ("language", "text", "lines"),
    [
        (
            "en",
            "Mr. Brown met Dr. J. Green, e.g. Tim. So did I. No!",
            ["Mr. Brown met Dr. J. Green, e.g. Tim.", "So did I.", "No!"],
        ),
        ("de", "Das kostet z. B. am 3. Mai mehr. Ja.", ["Das kostet z. B. am 3. Mai mehr.", "Ja."]),
        (
            "zh",
            "今天天气很好。我用 iPhone 拍照！「好吗？」OK",
            ["今天天气很好。", "我用 iPhone 拍照！", "「好吗？」", "OK"],
        ),
        ("th", "สวัสดีครับ วันนี้อากาศดี", ["สวัสดีครับ วันนี้อากาศดี"]),
    ],
)
def test_lines_end_with_sentences_and_keep_their_spacing(language, text, lines):
    words = [
        Word(token.text, n / 8, (n + 1) / 8, joined=token.joined) for n, token in enumerate(tokens(text))
    ]
    ends = sentence_ends(words, language)
    script = render_script(timeline(words, sentences_of(words, ends), [], words[-1].end, ends))
    assert [line.partition(") ")[2] for line in script.split("\n")] == lines


PIECES = [
    "a",
    "word",
    "End.",
    "42",
    "um",
    "ha",
    "[sigh]",
    "(so",
    "on)",
    "<COMMA>",
    "[",
    "—",
    "好",
    "(laughs)",
]


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(PIECES), max_size=8),
    st.lists(st.sampled_from(PIECES[:6]), max_size=8),
    st.sets(st.integers(0, 40), max_size=8),
    st.booleans(),
)
def test_any_text_over_any_sound_prints_and_no_long_voice_is_left_in_a_pause(text, heard, tenths, is_timed):
    edges = sorted(tenth / 10 for tenth in tenths)
    activity = voiced(list(zip(edges[::2], edges[1::2], strict=False)), 4)
    notes = Notes(words=tuple(spoken(" ".join(text), 0.5))) if is_timed else Notes(transcript=" ".join(text))
    speech = checked_speech(notes, Recognition(tuple(spoken(" ".join(heard), 0.3))), activity, 4, "en")
    lines = timeline(speech.words, (), speech.events, 4)
    render_script(lines)
    if not speech.doubts:
        assert all(
            activity.voice_s([Span(line.start, line.end)]) < 0.25 for line in lines if line.kind == "pause"
        )
