import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from packer.core.errors import ClipError
from packer.core.records import Recognition
from packer.models.asr import time_transcript
from packer.models.asr.transcript import time_tokens
from tests.models.asr.signals import assert_well_formed, spoken


def timed(transcript, heard, duration_s=10.0):
    words = time_transcript(transcript, Recognition(tuple(heard)), duration_s)
    assert [word.text for word in words] == transcript.split()
    assert_well_formed(words, duration_s)
    return {word.text: (word.start, word.end) for word in words}


def test_spelling_is_the_users_and_times_are_the_recognisers():
    assert timed("„Grüß GOTT“, Meyer!", spoken("grüss gott meier", 1)) == {
        "„Grüß": (1, 1.4),
        "GOTT“,": (1.4, 1.8),
        "Meyer!": (1.8, 2.2),
    }


@pytest.mark.parametrize(
    ("transcript", "heard", "token", "span"),
    [
        ("about 1455, yes", "about fourteen fifty five yes", "1455,", (0.4, 1.6)),
        ("1455", "fourteen fifty-five", "1455", (0, 0.8)),
        ("the forty-two line Bible", "the forty two line bible", "forty-two", (0.4, 1.2)),
        ("auf dem Eisschrank", "auf dem Eis Schrank", "Eisschrank", (0.8, 1.6)),
        ("this is the sick corpus", "this is the um site corpus", "sick", (1.6, 2.0)),
    ],
)
def test_a_token_takes_all_the_words_that_spell_it_and_no_filler(transcript, heard, token, span):
    assert timed(transcript, spoken(heard))[token] == span


def test_words_heard_as_one_share_its_time():
    words = timed("about fourteen fifty-five", spoken("about 1455", word_s=1))
    assert words["fourteen"] == (1, pytest.approx(1.5, abs=0.05))
    assert words["fifty-five"][1] == 2


def test_a_lone_dash_does_not_fill_the_pause():
    words = timed("wait – listen", [*spoken("wait"), *spoken("listen", 2)])
    assert words == {"wait": (0, 0.4), "–": (0.4, 0.42), "listen": (2, 2.4)}


def test_a_dropped_word_joins_its_own_sentence():
    words = timed("It rains. We stay inside", [*spoken("it rains"), *spoken("stay inside", 3)])
    assert words["We"] == (2.84, 3)


def test_a_dropped_word_without_a_gap_borrows_from_its_neighbours():
    words = timed("going to the market today", spoken("going to market today"))
    assert words["the"][1] - words["the"][0] > 0.1
    assert (words["going"], words["today"]) == ((0, 0.4), (1.2, 1.6))


def test_words_beside_a_passage_that_the_transcript_skips_stay_with_their_sentences():
    heard = spoken("we saw it and the advert sold it and the rest and the story went on")
    words = time_tokens(["we", "saw", "it", "and", "the", "story", "went", "on"], heard, 10)
    assert [word.start for word in words] == [word.start for word in (*heard[:3], *heard[-5:])]


def test_a_passage_that_nobody_read_does_not_move_the_rest():
    words = time_tokens(["one", *["unread"] * 200, "two", "three"], spoken("one two three"), 10)
    assert (words[-1].start, words[-1].end) == (0.8, 1.2)


@pytest.mark.parametrize(
    ("heard", "message"),
    [
        ("in being comparatively modern", "it has 6 words, 4 were heard, and 6 differ"),
        ("der Lappen", "it has 6 words, 2 were heard, and 4 differ"),
        ("", "6 words, but none were recognised"),
    ],
)
def test_a_transcript_of_other_speech_is_refused_with_the_numbers(heard, message):
    with pytest.raises(ClipError, match=message):
        timed("Der Lappen liegt auf dem Eisschrank.", spoken(heard))


TOKENS = st.lists(
    st.sampled_from(["a", "the", "then", "42", "—", "[sigh]", "forty-two", "End."]), max_size=12
)


@settings(max_examples=200)
@given(TOKENS, TOKENS)
def test_any_tokens_come_out_once_and_in_order(tokens, heard):
    words = time_tokens(tokens, spoken(" ".join(heard)), 4.8)
    assert [word.text for word in words] == tokens
    assert_well_formed(words, 4.8)
