"""Scores are made up, but for those of en-00159."""

import json
import pickle
import shutil

import numpy as np
import pytest

from packer.instruction.scored import Wording
from packer.scores import canonical_scores
from packer.scores.names import EMOTIONS, KNOWN_SCORES
from packer.scores.ranks import fit, save_ranks


def at(**z):
    return {name: KNOWN_SCORES[name].mean + value * KNOWN_SCORES[name].std for name, value in z.items()}


@pytest.fixture
def ranks(tmp_path):
    """Every emotion is spread evenly from 0 to 100, but Sadness, which is nearly always 0."""
    spread = fit(np.arange(100) + 0.5)
    save_ranks(tmp_path / "ranks.json", dict.fromkeys(EMOTIONS, spread) | {"Sadness": fit(np.eye(100)[0])})
    return tmp_path / "ranks.json"


def test_published_cues_are_reproduced(external_data):
    record = json.loads((external_data / "data/annotations/en-00159.acoustic.json").read_text())
    wording = pickle.loads(pickle.dumps(Wording(None, "default")))
    for index, sentence in enumerate(record["sentences"][:4]):
        for raw in (sentence["scores"], sentence["humaneness_ears_medium"]["scores_raw"]):
            assert wording.cue(canonical_scores(raw), "en-00159", index) == sentence["caption"]


@pytest.mark.parametrize(
    ("z", "cue"),
    [
        ({"TEMP": 0.49, "Anger": -3}, "unremarkable"),
        ({"TEMP": 0.51, "WARM": -1.01, "TENS": 1.51}, "very tense, cold"),
        ({"GEND": 3, "AGEV": 3, "REGS": 3, "ESTH": 3, "TEMP": -0.6}, "slightly slow"),
        ({"BKGN": 1.2, "content_enjoyment": -4, "genuineness": 4}, "clean-bg, less-enjoyable"),
    ],
)
def test_default_cue_rules(z, cue):
    assert Wording().cue(at(**z), "clip", 0, "contained") == cue


def test_high_gend_is_masculine_and_high_bkgn_is_clean():
    assert Wording().caption({"GEND": 5.2, "BKGN": 3.9}) == "A masculine voice; clean background."
    assert Wording().caption({"GEND": 0.8, "BKGN": 0.9}) == "A feminine voice; very noisy background."


def test_a_full_caption():
    scores = at(TEMP=2, TENS=1.2, WARM=-0.7, Fear=4, Doubt=2, Interest=1) | {
        "AGEV": 5.8,
        "CLRT": 1,
        "RCQL": 4,
    }
    assert Wording().caption(scores, "contained") == (
        "An elderly voice; very fast and tense delivery; slightly cold timbre; mumbled articulation; "
        "good recording quality; reads as fear, doubt, fought down rather than shown."
    )


def test_scores_that_say_nothing_give_no_caption():
    assert Wording().caption({"blend": 3.0, **at(TEMP=0)}) is None


def test_a_caption_names_three_emotions_at_most_from_the_top_tenth(ranks):
    caption = Wording(ranks).caption
    assert caption({"Interest": 89.5, "Sadness": 0}) == "No dominant emotion."
    assert caption({"Interest": 90}) == "Reads as interest."
    assert caption({"Anger": 92, "Awe": 99, "Fear": 95, "Pain": 91}) == "Reads as awe, fear, anger."


@pytest.mark.parametrize(
    ("percentile", "adverbs"),
    [
        (40, {"barely", "faintly", "only slightly", "just a little"}),
        (70, {"clearly", "plainly", "noticeably", "unmistakably"}),
        (90, {"strongly", "intensely", "very", "deeply"}),
        (98, {"overwhelmingly", "extremely", "utterly", "completely"}),
    ],
)
def test_plain_cues_take_their_adverb_from_the_band(ranks, percentile, adverbs):
    wording = Wording(ranks, "plain")
    cues = {wording.cue({"Infatuation": percentile}, "clip", index) for index in range(40)}
    assert cues == {f"{adverb} infatuated" for adverb in adverbs}
    assert wording.cue({"Infatuation": percentile - 0.5}, "clip", 0) not in cues


def test_a_shared_zero_is_no_faint_emotion(ranks):
    assert Wording(ranks, "plain").cue({"Sadness": 0}, "clip", 0) == "neutral"


def test_plain_cues_say_contained_or_free_only_when_told():
    cue, scores = Wording(None, "plain").cue, at(Anger=1.5, TEMP=-2, RESP=1.2)
    untold = cue(scores, "clip", 0).split(", ")
    assert untold[0].endswith(" angry") and untold[1:] == ["very slow and breathy"]
    assert cue(scores, "clip", 0, "free").split(", ")[1] in ("letting it out", "not hiding it", "unguarded")
    assert cue(scores, "clip", 0, "contained").split(", ")[1].startswith(("fought down", "only leaking"))


def test_identity_follows_the_statistics_and_not_their_path(ranks):
    moved = shutil.copy(ranks, ranks.with_name("moved.json"))
    assert Wording(ranks).identity == Wording(moved, "plain").identity != Wording().identity
    save_ranks(moved, {"Anger": fit(np.arange(3.0))})
    assert Wording(ranks).identity != Wording(moved).identity
    assert Wording().format_id == "humanness-general-script-v1" != Wording(None, "plain").format_id
