import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from packer.core.errors import ClipError
from packer.core.records import Notes, Turn, Word
from packer.corpus import timed
from packer.cut.passages import find_passages
from packer.cut.plan import Lengths, atom_spans, plan
from packer.cut.turns import read_rttm, vtt_turns, without_overlap
from packer.cut.voices import Links
from packer.models.speakers.voiceprints import DIMENSIONS, unit
from tests.models.asr.signals import spoken


def rttm(tmp_path, text):
    (tmp_path / "my take.rttm").write_bytes(text.encode())
    return read_rttm(tmp_path / "my take.rttm", "my take")


@pytest.mark.parametrize(
    "text",
    [
        "SPEAKER take 1 0.50 2.25 <NA> <NA> anna <NA> <NA>",
        "\ufeff;; note\r\nSPKR-INFO take 1\r\n\r\nspeaker\ttake\t1\t.5\t2.25\t<NA>\t<NA>\tanna\r\n",
        "SPEAKER other 1 9 1 <NA> <NA> ben <NA> <NA>\nSPEAKER my take 1 0.5 2.25 <NA> <NA> anna <NA> <NA>",
    ],
)
def test_an_rttm_is_read_as_tools_write_it(tmp_path, text):
    assert rttm(tmp_path, text) == [Turn(0.5, 2.75, "anna")]


@pytest.mark.parametrize("cells", ["0,5 2 x x a", "1 -2 x x a", "nan 1 x x a", "1 2", "1 2 x x <NA>"])
def test_a_wrong_rttm_line_is_named(tmp_path, cells):
    with pytest.raises(ClipError, match=r"line 2 of my take\.rttm"):
        rttm(tmp_path, f"\nSPEAKER take 1 {cells}")


def test_vtt_voices_follow_the_text_and_not_the_cues_times(tmp_path):
    (tmp_path / "take.vtt").write_text(
        "WEBVTT\n\n00:20.000 --> 00:21.000\n<v.loud Anna &amp; Co>Are you <i>there</i>?</v> <v Ben>Yes,\n\n"
        "00:21.000 --> 00:22.000\n<v Ben>I am.\n\n00:23.000 --> 00:24.000\nWho else?\n"
    )
    words = spoken("Are you their? Yes, I am. Who else?", 1)
    turns = vtt_turns(tmp_path / "take.vtt", words)
    assert [turn.speaker for turn in turns] == ["Anna & Co"] * 3 + ["Ben"] * 3 + [None] * 2
    assert [turn.start for turn in turns] == [word.start for word in words]


def test_a_word_without_a_speaker_has_its_segments():
    words = [
        {"word": "in", "start": 0, "end": 1},
        {"word": "2014"},
        {"word": "no", "start": 2, "end": 3, "speaker": 1},
    ]
    assert timed.turns([{"speaker": "A", "words": words}]) == (Turn(0, 1, "A"), Turn(2, 3, "1"))
    assert timed.turns(words[:1]) is None


def test_shared_time_is_overlap_but_touching_is_not():
    turns = [Turn(0, 2, "a"), Turn(3, 9, "a"), Turn(5, 6, "b"), Turn(8.95, 12, "b")]
    assert without_overlap(turns) == [
        Turn(0, 5, "a"),
        Turn(5, 6, None, "overlap"),
        Turn(6, 8.95, "a"),
        Turn(9, 12, "b"),
    ]


tenths = st.integers(1, 80).map(lambda count: count / 10)


@given(st.lists(st.tuples(tenths, st.integers(-15, 15), st.sampled_from("abc")), min_size=1, max_size=12))
def test_no_clip_holds_another_speakers_turn(said):
    turns, words, now = [], [], 2.0
    for seconds, gap, speaker in said:
        turns.append(Turn(start := max(now + gap / 10, 0), now := start + seconds, speaker))
        words += [Word("la", at, min(at + 0.3, now)) for at in np.arange(start, now - 0.05, 0.35).tolist()]
    notes, duration_s = (
        Notes(words=tuple(sorted(words, key=lambda w: w.start))),
        max(t.end for t in turns) + 1,
    )
    passages = find_passages(atom_spans(notes), without_overlap(turns), duration_s)
    for clip in plan(notes, duration_s, [], Lengths(1, 6), [room for room, _ in passages.spoken]):
        (speaker,) = [who for room, who in passages.spoken if room.start <= clip.start < clip.end <= room.end]
        foreign_s = [min(t.end, clip.end) - max(t.start, clip.start) for t in turns if t.speaker != speaker]
        assert max(foreign_s, default=0) <= 0.3
    if len({turn.speaker for turn in turns}) == 1:
        assert (len(passages.spoken), passages.doubtful) == (1, {})


def test_voices_are_linked_by_name_or_else_by_sound_and_never_within_a_recording():
    one, other, noise = unit(np.random.default_rng(0).normal(size=(3, DIMENSIONS)))
    links = Links()
    assert links.link("a", {"1": one, "2": other, "Anna": one}) == {"a/Anna": "Anna"}
    second = {"SPEAKER_00": unit(other + noise / 4), "SPEAKER_01": other, "SPEAKER_02": noise, "Anna": None}
    assert links.link("b", second) == {"b/SPEAKER_01": "a/2", "b/Anna": "Anna"}
