"""All scores here are made up."""

import numpy as np
import pytest
from scipy.special import stdtrit

from packer.core.errors import DataError, UsageError
from packer.corpus import Input
from packer.curate.contrast import CONFIDENCE, contrast, student_factor
from packer.scores.names import EMOTIONS
from tests.curate.planted import read_jsonl, write_jsonl
from tests.support import run_packer


def takes(
    emotion="Fear", vuln=-1.0, change=0.0, pairs=12, intensity="moderate", level=1.3, noise=0.1, seed=0
):
    """Voices differ by far more than the planted effect, which only pairing can see through."""
    rng = np.random.default_rng(seed)
    rows = []
    for pair in range(pairs):
        own = rng.normal(3, 2)
        for held, delivery in enumerate(("free", "contained")):
            scores = {"VULN": own + held * vuln + rng.normal(0, noise), emotion: level + held * change}
            rows.append(
                {
                    "id": f"{emotion}-{intensity}-{pair}-{delivery}",
                    "voice": f"v{pair // 2}",
                    "script": f"Line {pair % 2} is this",
                    "emotion": emotion,
                    "intensity": intensity,
                    "delivery": delivery,
                    "scores": scores,
                }
            )
    return rows


@pytest.fixture
def run(tmp_path):
    def run(rows, *bands):
        contrast(Input(write_jsonl(tmp_path / "takes.jsonl", rows)), tmp_path / "out", bands)
        return read_jsonl(tmp_path / "out/contrast.jsonl")

    return run


@pytest.mark.parametrize(
    ("vuln", "change", "verdict"),
    [(-0.6, -0.1, "contained"), (-0.6, -0.5, "erased"), (0.6, 0, "reversed"), (-0.15, 0, "no signal")],
)
def test_planted_effects_are_recovered(run, vuln, change, verdict):
    (row,) = run(takes(vuln=vuln, change=change))
    assert (row["verdict"], row["matched"], row["pairs"], row["thin"]) == (verdict, True, 12, False)
    assert row["delta_vuln_interval"][0] < vuln < row["delta_vuln_interval"][1]
    assert [row["delta_vuln"], row["delta_emotion"]] == pytest.approx([vuln, change], abs=0.08)


@pytest.mark.parametrize("matched", [True, False])
@pytest.mark.parametrize("pairs", [2, 4, 12])
def test_noise_gives_no_signal_19_times_in_20(run, pairs, matched):
    cells = [(emotion, intensity) for emotion in EMOTIONS for intensity in ("moderate", "intense")]
    rows = [
        row | ({} if matched else {"script": None})
        for seed, (emotion, intensity) in enumerate(cells)
        for row in takes(emotion, 0, 0, pairs, intensity, noise=2, seed=seed)
    ]
    verdicts = [row["verdict"] for row in run(rows)]
    assert len(verdicts) == 80 and verdicts.count("no signal") >= 76


@pytest.mark.parametrize("freedom", [1, 2, 3, 7, 32, 33, 1000, 1_000_000])
def test_students_factor_is_scipys(freedom):
    assert student_factor(freedom) == pytest.approx(stdtrit(freedom, (1 + CONFIDENCE) / 2), rel=1e-6)


def test_unmatched_thin_and_one_sided_rows_say_so(run):
    unmatched = [row | {"script": row["id"]} for row in takes("Anger")]
    anger, fear, pain = run(unmatched + takes(pairs=7) + takes("Pain")[::2])
    assert (anger["matched"], anger["verdict"], anger["n_free"]) == (False, "no signal", 12)
    assert (fear["thin"], fear["verdict"]) == (True, "contained")
    assert (pain["thin"], pain["verdict"], pain["delta_vuln"]) == (True, "no signal", None)


def test_the_wer_gate(run):
    rows = takes()
    rows[0]["wer"], rows[2]["wer"] = 0.35, 0.34
    rows[4]["words"] = [{"text": text, "start": 0, "end": 1} for text in ("line", "0", "was", "that")]
    rows[6]["transcript"] = "line 1 is that"
    (row,) = run(rows)
    assert (row["pairs"], row["n_over_wer"], row["n_without_wer"]) == (10, 2, 20)


def test_band_flags_and_their_settings(run):
    rows = takes(level=1.7, change=-0.9) + takes(intensity="intense", level=2.0, change=-0.1)

    def flags(*bands):
        return [row[side]["band"] for row in run(rows, *bands) for side in ("free", "contained")]

    assert flags() == ["leaking", "weak", "above floor", "below floor"]
    assert (
        flags("Fear=0.5,2,1") == flags("fear=0.5,2,1") == ["in band", "in band", "above floor", "above floor"]
    )
    with pytest.raises(UsageError, match="NAME=LOW,HIGH,FLOOR"):
        flags("fear=1,2")


def test_naturalness_and_row_order_change_no_verdict(run):
    (plain,) = run(takes())
    (rated,) = run([row | {"naturalness": 9 if row["delivery"] == "free" else 1} for row in takes()[::-1]])
    for side, rating in (("free", 9), ("contained", 1)):
        plain[side]["naturalness"] = rating
    assert rated == plain


def test_only_takes_that_show_containment_keep_their_delivery(run, tmp_path):
    rows = [row | {"audio": f"{row['id']}.wav"} for row in takes() + takes("Sadness", vuln=1)]
    rows[1]["scores"]["VULN"] = rows[0]["scores"]["VULN"]
    run(rows)
    written = read_jsonl(tmp_path / "out/clips.jsonl")
    assert [row["delivery"] for row in written] == [None] * 2 + ["free", "contained"] * 11 + [None] * 24
    assert written[0]["audio"] == "../Fear-moderate-0-free.wav"


@pytest.mark.parametrize(
    ("change", "message"),
    [({"emotion": "Feer"}, "nearest is Fear"), ({"intensity": "mild"}, "use moderate or intense")],
)
def test_a_wrong_label_is_named(run, change, message):
    with pytest.raises(DataError, match=f"line 1: .*{message}"):
        run([takes()[0] | change])


def test_the_command(tmp_path):
    source = write_jsonl(tmp_path / "takes.jsonl", [*takes(pairs=6), {"id": "other"}])
    printed = run_packer("contrast", source, "--out", tmp_path / "out").stdout
    assert (
        "6 pairs, thin" in printed
        and "1.30 in band (6)" in printed
        and "Left out 1 with no emotion" in printed
    )
