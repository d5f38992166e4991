"""Which of Ears' proposals are printed, on made-up clips whose sounds are known."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from packer.core.records import Event
from packer.instruction.bursts import with_proposals
from packer.instruction.checks import Speech
from packer.models.asr.markup import FILLER, VOCAL_SOUND
from packer.models.sound import Span
from packer.scores.proposals import BurstClass, Proposal
from tests.models.asr.signals import spoken, voiced

WORDS = (*spoken("we saw it.", 0.2), *spoken("Then it left.", 3.0))
SPOKEN = [(0.2, 1.4), (3.0, 4.2)]
SOUND = (1.8, 2.4)


def proposal(start, end, label="Sigh", onset=0.9, sure=0.8):
    return Proposal(start, end, onset, (BurstClass("Yawn", 0.1), BurstClass(label, sure)))


def printed(*proposals, sounds=(SOUND,), events=(), missing=()):
    speech = Speech("recognised", WORDS, events, missing)
    return with_proposals(speech, proposals, voiced(sorted([*SPOKEN, *sounds]), 5), 5).events


@pytest.mark.parametrize("found", [(), (Event(*SOUND, VOCAL_SOUND),)])
def test_a_proposal_names_a_sound_between_words_which_keeps_its_times(found):
    assert printed(proposal(1.7, 2.2), events=found) == [Event(*SOUND, "Sigh")]
    assert printed(events=found) == list(found)


@pytest.mark.parametrize(
    "unconfirmed",
    [
        proposal(0.4, 1.0),
        proposal(2.5, 2.9),
        proposal(2.3, 2.9),
        proposal(*SOUND, onset=0.55),
        proposal(2, 2.06),
    ],
    ids=["over words", "over silence", "mostly over silence", "unlikely", "too short"],
)
def test_other_proposals_are_not_printed(unconfirmed):
    assert printed(unconfirmed) == []


def test_a_words_decay_a_click_and_missing_speech_are_no_bursts():
    assert printed(proposal(1.4, 1.6), sounds=[(1.4, 1.6)]) == []
    assert printed(proposal(2.0, 2.1), sounds=[(2.0, 2.06)]) == []
    assert printed(proposal(*SOUND), missing=[Span(*SOUND)]) == []


@pytest.mark.parametrize("doubtful", [proposal(*SOUND, sure=0.4), proposal(*SOUND, "Other / rare burst")])
def test_a_doubtful_class_is_not_printed(doubtful):
    assert printed(doubtful) == [Event(*SOUND, VOCAL_SOUND)]


@pytest.mark.parametrize("text", ["laughs", FILLER])
def test_a_burst_that_has_a_name_keeps_it(text):
    assert printed(proposal(*SOUND), events=[Event(*SOUND, text)]) == [Event(*SOUND, text)]


@given(st.lists(st.tuples(st.floats(0, 4.9), st.floats(0.02, 3)), max_size=20))
def test_whatever_is_proposed_only_the_sound_is_printed(spans):
    assert printed(*(proposal(start, start + seconds) for start, seconds in spans)) in (
        [],
        [Event(*SOUND, "Sigh")],
    )
