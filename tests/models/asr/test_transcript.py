import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from packer.core.text import joined_text
from packer.models.asr.transcript import agreement, time_transcript
from tests.models.asr.signals import assert_well_formed, spoken


def aligned(transcript, heard, language="en", duration_s=10.0):
    text = time_transcript(transcript, heard, [], duration_s, language)
    assert_well_formed(text.words, duration_s)
    return text


def timed(transcript, heard, language="en"):
    words = aligned(transcript, heard, language).words
    assert [word.text for word in words] == transcript.split()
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


@pytest.mark.parametrize(
    ("language", "transcript", "heard"),
    [
        ("de", "Das kostet z. B. 325 €.", "das kostet zum Beispiel dreihundert fünfundzwanzig Euro"),
        ("de", "am 3. Mai usw. um 14:30", "am dritten Mai und so weiter um vierzehn Uhr dreißig"),
        ("en", "Mr. Brown & Dr. Green paid $5", "Mister Brown and Doctor Green paid five dollars"),
        ("en", "we walked 5 km, e.g. here", "we walked five kilometres for example here"),
        ("en", "up 3.5% in the 21st year", "up three point five percent in the twenty first year"),
        (
            "en",
            "about 1,234,567 of them",
            "about one million two hundred thirty four thousand five hundred and sixty seven of them",
        ),
        ("en", "if x < 5 and y > 3 stop", "if x less than five and y greater than three stop"),
        ("en", "if a<b and c>d stop", "if a less than b and c greater than d stop"),
        ("en", "call 911 for Henry VIII now", "call nine one one for Henry eighth now"),
        ("en", "twenty five percent of it", "25% of it"),
        ("fr", "il a 71 ans", "il a soixante et onze ans"),
        ("ru", "было 25 км", "было двадцать пять километров"),
        ("xx", "abc 25 def", "abc numberword def"),
    ],
)
def test_short_forms_symbols_and_numerals_get_all_the_time_of_their_words(language, transcript, heard):
    heard = spoken(heard)
    text = aligned(transcript, heard, language)
    assert joined_text(text.words) == transcript
    assert not text.lacking
    assert sum(word.end - word.start for word in text.words) == pytest.approx(heard[-1].end)
    assert agreement(text.words, heard, language).mismatch is None


@pytest.mark.parametrize(
    ("transcript", "heard", "printed", "tags"),
    [
        (
            "the books (which were old), burnt",
            "the books which were old burnt",
            "the books which were old, burnt",
            [],
        ),
        ("mean [that you] thought", "mean that you thought", "mean that you thought", []),
        ("by (Dvorak) today", "by vorjak today", "by Dvorak today", []),
        ("one book(s) :) a) here", "one books a here", "one books : a here", []),
        ("WHY <COMMA> NOT <PERIOD>", "why not", "WHY, NOT.", []),
        ("I cough [cough]. Yes<sigh>no", "I cough yes no", "I cough. Yes no", [("cough", 2), ("sigh", 3)]),
        ("(laughs) well [music] <i>so</i> [S1]", "ha ha well so", "well so", [("laughs", 0)]),
        (
            "今天[笑]很好。我用 iPhone 拍照",
            "今天 很好 我用 iPhone 拍照",
            "今天很好。我用 iPhone 拍照",
            [("笑", 2)],
        ),
    ],
)
def test_what_stands_in_brackets_is_a_word_if_it_is_heard_and_else_a_tag(transcript, heard, printed, tags):
    text = aligned(transcript, spoken(heard))
    assert (joined_text(text.words), text.tags) == (printed, tags)


def test_words_beside_a_passage_that_the_transcript_skips_stay_with_their_sentences():
    heard = spoken("we saw it and the advert sold it and the rest and the story went on")
    text = aligned("we saw it and the story went on", heard)
    assert [word.start for word in text.words] == [word.start for word in (*heard[:3], *heard[-5:])]
    assert text.lacking == [heard[3:-5]]


def test_one_wrong_sentence_in_a_long_text_is_reported():
    right = "the ferry left the harbour well before first light"
    heard = spoken(f"{right} by noon the cook had run out of coffee {right}", word_s=0.3)
    text = aligned(f"{right} frankly my dear I prefer the jam with scones {right}", heard)
    assert agreement(text.words, heard, "en").mismatch is None
    assert "frankly my dear I prefer the jam with scones" in joined_text(text.unsaid[0])


def test_a_passage_that_nobody_read_is_reported_and_does_not_move_the_rest():
    text = aligned(f"one {'unread ' * 200} two three", spoken("one two three"))
    assert (text.words[-1].start, text.words[-1].end) == (0.8, 1.2)
    assert list(map(len, text.unsaid)) == [200]


@pytest.mark.parametrize(
    ("transcript", "heard", "rate", "mismatch"),
    [
        ("Das will sie nicht", "das will sie doch", 0.25, None),
        ("Es sind 12 Äpfel", "ähm es sind zwölf Äpfel", 0, None),
        ("Es sind 12 Äpfel", "es sind dreißig Äpfel", 0.25, None),
        ("12", "Das will sie am Mittwoch abgeben", 6, "it has 1 words, 6 were heard"),
        ("1234567", "Das will sie am Mittwoch abgeben", 6, "does not match"),
        ("Der Lappen liegt auf dem Eisschrank.", "der Lappen", 0.6667, "6 words, 2 were heard"),
        ("Der Lappen", "", 1, "2 words, but none were recognised"),
    ],
)
def test_a_transcript_is_compared_as_it_would_be_spoken(transcript, heard, rate, mismatch):
    found = agreement(spoken(transcript), spoken(heard), "de")
    assert found.word_error_rate == rate
    assert mismatch in found.mismatch if mismatch else found.mismatch is None


TOKENS = st.lists(
    st.sampled_from(["a", "the", "then", "42", "—", "€", "z.", "forty-two", "End."]), max_size=12
)


@settings(max_examples=100)
@given(TOKENS, TOKENS)
def test_any_tokens_come_out_once_and_in_order(tokens, heard):
    assert [
        word.text for word in aligned(" ".join(tokens), spoken(" ".join(heard)), "en", 4.8).words
    ] == tokens
