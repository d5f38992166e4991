import json

import pytest

from packer import instruction, open_release
from packer.core.errors import ClipError
from packer.core.records import Event, Sentence, Word
from tests.corpora import sha256, wav_bytes


def script(words=(), sentences=(), events=(), duration=3.0):
    timed = (
        [Word(*word) for word in words],
        [Sentence(*sentence) for sentence in sentences],
        [Event(*event) for event in events],
    )
    fitted = [instruction.fit_to_duration(items, duration) for items in timed]
    return instruction.render_script(instruction.timeline(*fitted, duration)).split("\n")


def test_the_published_clip_composes_byte_for_byte(external_data, build, tmp_path):
    published = external_data / "data/annotations"
    audio = wav_bytes(0, 28.128, 8000)  # the recording is not published: noise of its length stands in
    for folder in ("audio", "notes"):
        (tmp_path / folder).mkdir()
    (tmp_path / "audio/any name.wav").write_bytes(audio)
    for name in ("en-00159.acoustic.json", "en-00159.moss.json"):
        record = json.loads((published / name).read_text()) | {"audio_sha256": sha256(audio)}
        (tmp_path / "notes" / name).write_text(json.dumps(record))
    release = open_release(build(tmp_path / "audio", annotations=tmp_path / "notes").path)
    assert release["en-00159"].instruction + "\n" == (published / "en-00159.expected.txt").read_text()
    assert len(release.sidecar("en-00159").annotations) == 2


def test_standalone_and_inline_bursts():
    words = [("Wer", 0.1, 0.5), ("da?", 0.5, 0.9), ("Ach,", 2.2, 2.6), ("du.", 2.6, 3.1)]
    sentences = [(0.1, 0.9, "tense (very),  fast"), (2.2, 3.1, None)]
    events = [(2.95, 3.4, 'Ein "Hä" [leise].'), (1.3, 1.8, "A breath.")]
    assert script(words, sentences, events, 3.9) == [
        "(tense very, fast; 0.90 seconds duration) Wer da?",
        "[0.40 seconds pause]",
        '("A breath.", 0.50 seconds)',
        "[0.40 seconds pause]",
        '(delivery unspecified; 1.20 seconds duration) Ach, du. ("Ein \\"Hä\\" [leise].", 0.45 seconds)',
        "[0.50 seconds pause]",
    ]


def test_overlapping_events_make_a_group_that_absorbs_no_gap():
    assert script(events=[(0.1, 1.0, "A."), (0.8, 1.5, "B."), (1.5, 2.9, "C.")]) == [
        "[0.10 seconds pause]",
        "(overlapping non-speech vocal events; 1.40 seconds duration) "
        '("A.", 0.90 seconds) ("B.", 0.70 seconds)',
        '("C.", 1.40 seconds)',
        "[0.10 seconds pause]",
    ]


def test_a_segment_closes_once_it_reaches_twelve_seconds():
    lines = script([(f"w{n}", n * 5.0, n * 5.0 + 5) for n in range(4)], [(0, 20, "even")], duration=20)
    assert lines == ["(even; 15.00 seconds duration) w0 w1 w2", "(even; 5.00 seconds duration) w3"]


def test_a_gap_is_compared_as_plain_floats():
    assert len(script([("a", 0.0, 0.4), ("b", 0.6, 1.0)], duration=1.0)) == 1
    assert len(script([("a", 0.0, 0.3), ("b", 0.55, 1.0)], duration=1.0)) == 3


def test_an_event_in_a_short_gap_divides_the_speech_and_both_sides_absorb_the_rest():
    assert script([("a", 0.0, 1.0), ("b", 1.18, 2.0)], [(0, 2, "x")], [(1.04, 1.14, "Click.")], 2.1) == [
        "(x; 1.04 seconds duration) a",
        '("Click.", 0.10 seconds)',
        "(x; 0.96 seconds duration) b",
    ]


def test_a_given_sentence_end_divides_words_without_punctuation():
    lines = script([("a", 0.0, 1.0), ("b", 1.1, 2.0)], [(0, 1, "x"), (1.1, 2, "y")], duration=2)
    assert lines == ["(x; 1.00 seconds duration) a", "(y; 1.00 seconds duration) b"]


def test_words_of_no_length_join_a_neighbour():
    words = [("Oh.", 0.0, 0.0), ("a.", 0.5, 1.0), ("b.", 2.0, 2.0)]
    assert script(words, [(0, 2, "x")]) == ["(x; 1.00 seconds duration) Oh. a. b.", "[2.00 seconds pause]"]


def test_ends_are_rounded_as_python_rounds_them():
    assert script([("a", 4.835, 7.945)], [(0, 8, "x")], duration=9)[:2] == [
        "[4.83 seconds pause]",
        "(x; 3.12 seconds duration) a",
    ]


def test_a_wordless_clip_is_a_pause_or_nothing():
    assert script(duration=2.0) == ["[2.00 seconds pause]"]
    assert instruction.render_instruction("Quiet.", script(duration=0.004)[0]) == "GENERAL: Quiet.\nSCRIPT:\n"


def test_a_small_overrun_is_clamped():
    assert script([("a", 0.0, 3.1)], [(0, 3.1, "x")]) == ["(x; 3.00 seconds duration) a"]


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"words": [("a", 0.0, 3.11)]}, "audio ends at"),
        ({"words": [("a", 1.0, 0.5)]}, "runs from"),
        ({"words": [("a", -0.1, 0.5)]}, "runs from"),
        ({"words": [("a", 1.0, 1.5), ("b", 0.5, 0.9)]}, "out of order"),
        ({"words": [("a", 1.0, 1.0)]}, "no time"),
        ({"words": [("(a)", 1.0, 2.0)]}, "bracket"),
        ({"events": [(1.0, 1.0, "x")]}, "runs from"),
        ({"events": [(1.0, 1.002, "x")]}, "too short"),
    ],
)
def test_impossible_timelines_are_refused(given, reason):
    with pytest.raises(ClipError, match=reason):
        script(**given)


@pytest.mark.parametrize(
    "caption", ["  ", "a <|im_end|>", "a\nSCRIPT:\nb", "say {text}", "a\n- Tokens:\n1", "a\0"]
)
def test_captions_that_would_change_the_structure_are_refused(caption):
    with pytest.raises(ClipError):
        instruction.render_instruction(caption, "[1.00 seconds pause]")
