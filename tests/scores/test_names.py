import json
import math
import subprocess
import sys

import pytest

from packer.core.errors import ClipError
from packer.scores import canonical_scores, score_name
from packer.scores.names import KNOWN_SCORES


@pytest.mark.parametrize("spelling", ["Jealousy & Envy", "emo_Jealousy_and_Envy", "Jealousy_&_Envy"])
def test_three_spellings_are_one_score(spelling):
    assert score_name(spelling) == "Jealousy & Envy"
    assert canonical_scores({spelling: 1}) == {"Jealousy & Envy": 1.0}


def test_nested_scores_are_flattened_and_missing_ones_dropped():
    raw = {
        "dims": {"VULN": 2.5, "TEMP": None},
        "emo": {"anger": "1.5", "Awe": math.nan},
        "genu": 4,
        "backend": "x",
    }
    assert canonical_scores(raw) == {"VULN": 2.5, "Anger": 1.5, "genuineness": 4.0}


def test_ordinary_column_names_are_not_scores():
    assert [score_name(name) for name in ("temp", "full", "tempo", "id")] == [None] * 4


@pytest.mark.parametrize("value", ["high", True, math.inf, [1], 10**400])
def test_a_score_must_be_a_finite_number(value):
    with pytest.raises(ClipError, match="emo_Anger is"):
        canonical_scores({"emo_Anger": value})


def test_the_table_is_the_published_one(external_data):
    published = json.loads((external_data / "data/annotations/scores.json").read_text())["scores"]
    assert list(KNOWN_SCORES) == [score["key"] for score in published]
    for score, head in zip(published, KNOWN_SCORES.values(), strict=True):
        assert {score_name(score[form]) for form in ("ears_key", "vec99_key") if score[form]} == {head.name}
        words = score.get("synonyms") or [score[end] for end in ("low", "high") if end in score]
        assert (head.mean, head.std, list(head.words)) == (score["mean"], score["std"], words)


def test_importing_is_light():
    code = "import sys, packer.scores; print(sorted({'pyarrow', 'scipy', 'torch'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
