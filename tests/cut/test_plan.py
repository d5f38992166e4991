from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from packer.core.errors import UsageError
from packer.core.records import Event, Notes, Sentence, Word
from packer.cut.division import excerpt_of, notes_of, remainders, within
from packer.cut.plan import Lengths, plan
from packer.models.sound import Span
from tests.models.asr.signals import spoken


def texts(words, clips):
    return [" ".join(word.text for word in within(words, clip)) for clip in clips]


def test_a_sentence_end_wins_over_a_longer_pause_inside_a_sentence():
    words = (*spoken("a b c d e f g.", 0), *spoken("h i", 3.1), *spoken("j k l m n o p.", 4.8))
    clips = plan(Notes(words=words), 8, [], Lengths(2, 6))
    assert texts(words, clips) == ["a b c d e f g.", "h i j k l m n o p."]


def test_given_sentences_count_as_sentence_ends():
    words = (*spoken("a b c d e f g", 0), *spoken("h i", 3.1), *spoken("j k l m n o p", 4.8))
    assert texts(words, plan(Notes(words=words), 8, [], Lengths(2, 6)))[0] == "a b c d e f g h i"
    notes = Notes(words=words, sentences=(Sentence(0, 2.8), Sentence(3.1, 7.6)))
    assert texts(words, plan(notes, 8, [], Lengths(2, 6)))[0] == "a b c d e f g"


def test_an_early_cut_is_chosen_so_that_the_end_is_not_lost():
    words = tuple(word for start in range(0, 30, 3) for word in spoken("a b c d e f.", start))
    words += tuple(spoken("Bye.", 30))
    assert " ".join(texts(words, plan(Notes(words=words), 30.5, [], Lengths()))).endswith("f. Bye.")


def test_a_long_silence_is_remainders_but_for_margins():
    words = (*spoken("a b c d e f g h.", 1), *spoken("i j k l m n o p.", 40))
    assert plan(Notes(words=words), 50, [], Lengths()) == [(0.75, 4.45), (39.75, 43.45)]


def test_a_recording_of_the_right_length_stays_whole():
    assert plan(Notes(words=tuple(spoken("Hello.", 5))), 30, [], Lengths()) == [(0, 30)]


def test_sound_to_avoid_is_in_no_clip():
    words = (*spoken("a b c d e f g h", 0), *spoken("i j k l m n o p", 5))
    assert plan(Notes(words=words), 8.2, [Span(3.3, 4.9)], Lengths()) == [(0, 3.3), (4.9, 8.2)]


@pytest.mark.parametrize("limits", [(5, 5), (-1, 5), (30, 3), (3, float("inf")), (float("nan"), 5)])
def test_impossible_lengths_are_refused(limits):
    with pytest.raises(UsageError, match="--min-seconds"):
        Lengths(*limits)


@settings(max_examples=200)
@given(
    st.lists(st.tuples(st.sampled_from([0, 0, 0.05, 0.4, 9]), st.sampled_from([0, 0.3, 0.71])), max_size=60),
    st.lists(st.tuples(st.floats(0, 1), st.sampled_from([0.2, 2, 11])), max_size=3),
    st.sampled_from([8000, 22050, 44100]),
)
def test_every_second_word_and_event_is_in_one_place(steps, bursts, rate):
    words, now = [], 0.0
    for index, (gap_s, length_s) in enumerate(steps):
        words.append(Word(f"w{index}{'.' * (index % 7 == 0)}", now + gap_s, now := now + gap_s + length_s))
    events = sorted(
        (Event(at * now, at * now + length, "laugh") for at, length in bursts), key=lambda e: e.start
    )
    notes, samples = Notes(words=tuple(words), events=tuple(events)), round((now + 12) * rate)
    clips = plan(notes, samples / rate, [], Lengths(3, 10))
    pieces = [excerpt_of(clip, rate) for clip in clips]
    rest = list(remainders("take", notes, clips, {}, samples / rate, rate))

    assert all(3 <= len(piece.samples) / rate <= 10 for piece in pieces)
    for item in (*words, *events):
        assert not any(item.start + 1e-9 < edge < item.end - 1e-9 for clip in clips for edge in clip)
    spans = [(piece.samples.start, piece.samples.stop) for piece in pieces]
    spans += [(round(line.start * rate), round(line.end * rate)) for line in rest]
    assert all(one[1] == other[0] for one, other in pairwise([(0, 0), *sorted(spans), (samples, samples)]))
    kept = [notes_of(piece, notes, rate) for piece in pieces]
    found = [word.text for own in kept for word in own.words] + [
        "(laugh)" for own in kept for _ in own.events
    ]
    found += [text for line in rest for text in line.text.split()]
    assert sorted(found) == sorted([word.text for word in words] + ["(laugh)"] * len(events))
