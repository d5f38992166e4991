import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from packer.core.records import Event, Word
from packer.export import TRAINERS
from packer.export.spelling import burst_tag, spell

MOSS, ORPHEUS = TRAINERS["moss-local"].spelling, TRAINERS["orpheus"].spelling
WORDS = [Word("Well,", 2.0, 2.3), Word("no.", 2.9, 3.1), Word("Never.", 6.3, 7.0)]


def test_only_long_silences_between_words_are_tagged():
    assert spell(WORDS, [], MOSS) == "Well, no. [pause 3.2s] Never."
    assert spell(WORDS, [Event(3.2, 4.2, "A sigh.")], MOSS) == "Well, no. [pause 2.2s] Never."
    assert spell(WORDS, [Event(3.2, 6.0, "A laugh.")], MOSS) == "Well, no. Never."


def test_a_script_without_spaces_gets_none():
    words = [Word("是", 0, 0.2), Word("静", 3.4, 3.6, joined=True), Word("夜", 3.6, 3.8, joined=True)]
    assert spell(words, [], MOSS) == "是[pause 3.2s]静夜"


def test_bursts_go_where_they_sound():
    events = [Event(0.5, 1.5, "A gasp."), Event(2.4, 2.8, "A breath in."), Event(3.2, 4, "Chuckle")]
    events.append(Event(6.8, 8, "A long sigh."))
    assert spell(WORDS, events, ORPHEUS) == "<gasp> Well, no. <chuckle> Never. <sigh>"


@pytest.mark.parametrize(
    ("caption", "tag"),
    [
        ("Breathy Giggle", "<laugh>"),
        ("A heavy, shuddering exhalation and breathy sigh precedes the first line.", "<sigh>"),
        ("A sharp gasp that turns into a cough.", "<gasp>"),
        ("The speaker's tired yawn.", "<yawn>"),
        ("A quick inhalation before laughing.", None),
        ("A breath in at 'Don't laugh'.", None),
        ("A scream at the sight of the slaughter.", None),
    ],
)
def test_a_caption_is_tagged_by_the_sound_that_it_names(caption, tag):
    assert burst_tag(caption, ORPHEUS) == tag


@given(st.lists(st.floats(0, 3), min_size=1, max_size=8), st.lists(st.floats(0, 30), max_size=4))
def test_tags_never_change_the_words(gaps, starts):
    words, now = [], 0.0
    for number, gap in enumerate(gaps):
        words.append(Word(f"w{number}", now + gap, now := now + gap + 0.3))
    events = [Event(start, start + 0.5, "A cough.") for start in starts]
    for spelling in MOSS, ORPHEUS:
        text = spell(words, events, spelling)
        assert re.sub(r"\[pause \d+\.\ds\]|<cough>", "", text).split() == [word.text for word in words]
    assert text.count("<cough>") == len(events)
