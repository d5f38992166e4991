"""All scores here are made up."""

import csv
import json
import math
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from packer.core.errors import DataError, UsageError
from packer.corpus import Input
from packer.curate.mining import free_order
from packer.curate.mining.command import Options, mine
from packer.curate.mining.rules import Rule
from packer.curate.ranking import rank
from tests.curate.planted import brute_force, exact_percentiles, read_jsonl, tied_rows, write_jsonl
from tests.support import run_packer

RULES = [
    Rule("B1", "Anger"),
    Rule("B1", "Relief", direction="down", min_change=0.3, max_step=0.3, lengths=(3, 4)),
    Rule("VN1", "AROU", min_raw_change=0.25, max_step=0.4),
    Rule("AB2", "Anger", against="Relief", max_step=0.4),
    Rule("PXR", "Anger", proxy="AROU", min_change=0.4),
]


@pytest.fixture
def run(tmp_path):
    def run(rows, rule=RULES[0], **options):
        source = write_jsonl(tmp_path / "scores.jsonl", rows) if isinstance(rows, list) else rows
        mined = mine(Input(source), tmp_path / "out", rule, Options(**options))
        return read_jsonl(tmp_path / "out/chains.jsonl") if rule.axis else mined

    return run


def tiers(tmp_path):
    with (tmp_path / "out/tiers.csv").open() as file:
        return {(row["axis"], row["T"], int(row["k"])): int(row["chains"]) for row in csv.DictReader(file)}


def ramp(values, **columns):
    return [{"id": f"c{n}", "voice": "v", "Anger": value, **columns} for n, value in enumerate(values)]


@pytest.mark.parametrize("embeddings", [False, True])
@pytest.mark.parametrize("order", ["source", "free"])
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.name + rule.direction)
def test_search_equals_brute_force(run, tmp_path, monkeypatch, rule, order, embeddings):
    monkeypatch.setattr(free_order, "_BLOCK", 8)  # so that a voice spans several blocks
    rows = tied_rows(
        RULES.index(rule), 200 if order == "source" else 34, 3 if order == "source" else 2, embeddings
    )
    every = brute_force(rows, rule, order)
    wanted = {ids: change for ids, change in every.items() if change >= Fraction(str(rule.min_change))}
    assert wanted

    found = run(rows, rule, order=order, overlapping=True)
    assert sorted(tuple(chain["clips"]) for chain in found) == sorted(wanted)
    ranks = exact_percentiles(rows, rule.axis)
    assert all(chain["percentiles"] == [float(ranks[clip]) for clip in chain["clips"]] for chain in found)
    counted = tiers(tmp_path)
    assert len(counted) == 13 * len(rule.lengths)
    for (_, tier, length), count in counted.items():
        assert count == sum(len(ids) == length and change >= Fraction(tier) for ids, change in every.items())

    for chain in run(rows, rule, order=order):  # each is the best of those that are still free
        assert wanted[tuple(chain["clips"])] == max(wanted.values()) == pytest.approx(chain["change"])
        wanted = {ids: change for ids, change in wanted.items() if set(ids).isdisjoint(chain["clips"])}
    assert not wanted


def test_the_cap_bounds_how_far_a_chain_travels(run, tmp_path):
    rows = ramp(np.random.default_rng(0).permutation(100).tolist())
    run(rows, Rule(axis="Anger", min_change=0.25, max_step=0.2), order="free")
    assert tiers(tmp_path)["Anger", "0.25", 2] == 0
    assert tiers(tmp_path)["Anger", "0.2", 2] == 80  # both bounds are inclusive
    assert {len(chain["clips"]) for chain in run(rows, Rule(axis="Anger", min_change=0.8), order="free")} == {
        5
    }
    assert [tiers(tmp_path)["Anger", "0.8", length] for length in (2, 3, 4)] == [0, 0, 0]
    with pytest.raises(UsageError, match=r"\(2 - 1\) x 0.20 = 0.20.*Use --length 3"):
        Rule(axis="Anger", min_change=0.25, max_step=0.2, lengths=(2,))


def test_free_order_counts_more_chains_than_could_be_listed(run, tmp_path):
    rows, rule = ramp(list(range(1000))), Rule(axis="Anger", max_step=1)
    assert len(run(rows, rule, order="free")) == 400
    by_gap = [(1000 - gap) * math.comb(gap - 1, 3) for gap in range(200, 1000)]
    assert tiers(tmp_path)["Anger", "0.2", 5] == sum(by_gap)
    with pytest.raises(UsageError, match="--all would list"):
        run(rows, rule, order="free", overlapping=True)


def test_a_climb_through_noise_is_no_chain(run):
    rows = ramp([0.0001 * n for n in range(5)])
    assert run(rows) == []
    assert run(rows, Rule(axis="Anger", min_raw_change=0))[0]["percentiles"] == [0.1, 0.3, 0.5, 0.7, 0.9]


def test_likeness_does_not_chain(run):
    rows = ramp(range(5))
    assert [(chain["min_cos_consec"], chain["min_cos_anchor"]) for chain in run(rows)] == [(None, None)]
    for n, row in enumerate(rows):  # neighbours are at a cosine of 0.92, and two apart at 0.70
        row["embedding"] = [math.cos(0.4 * n), math.sin(0.4 * n)]
    assert {len(chain["clips"]) for chain in run(rows, overlapping=True)} == {2}
    for (chain,) in (run(rows, clones=("v",)), run([row | {"clone": True} for row in rows])):
        assert [chain["min_cos_consec"], chain["min_cos_anchor"]] == pytest.approx(
            np.cos([0.4, 1.6]), abs=1e-6
        )


def test_a_cosine_of_exactly_the_bound_passes(run):
    rows = [row | {"embedding": vector} for row, vector in zip(ramp([0, 1]), ([5, 0], [4, 3]), strict=True)]
    assert run(rows, Rule(axis="Anger", max_step=0.5))[0]["min_cos_anchor"] == 0.8


def test_a_change_of_voice_ends_a_chain(run):
    rows = ramp(range(5), track="t")
    rows[2]["voice"] = "other"
    assert [chain["clips"] for chain in run(rows)] == [["c0", "c1"], ["c3", "c4"]]


@pytest.mark.parametrize("form", ["struct", "nested", "columns", "json", "csv"])
def test_every_form_of_table_gives_the_same_chains(run, tmp_path, form):
    rows = tied_rows(0, 200, 3, embeddings=True)
    expected = run(rows)
    for row in rows:
        anger = row.pop("scores").get("Anger")
        row["embedding"] = row.get("embedding")
        row |= {
            "struct": {"scores": {"emo_Anger": anger}},
            "nested": {"scores": {"emo": {"Anger": anger}, "genu": 1.0}},
            "json": {"scores": json.dumps({"Anger": anger})},
        }.get(form, {"emo_Anger": anger})
    if form == "csv":
        with (path := tmp_path / "scores.csv").open("w") as file:
            writer = csv.DictWriter(file, rows[0], delimiter=";")
            writer.writeheader()
            writer.writerows(rows)
    else:
        pq.write_table(pa.Table.from_pylist(rows), path := tmp_path / "scores.parquet", row_group_size=64)
    assert run(path) == expected != []


def test_without_an_axis_every_emotion_is_counted(run, tmp_path):
    rows = tied_rows(1, 200, 3)
    assert list(run(rows, Rule()).axes) == ["Anger", "Relief"]
    surveyed = tiers(tmp_path)
    run(rows, Rule(axis="relief"))
    assert tiers(tmp_path).items() < surveyed.items()


def test_saved_ranks_set_the_scale(run, tmp_path):
    rank(Input(write_jsonl(tmp_path / "corpus.jsonl", ramp(range(100)))), tmp_path / "ranks.json")
    (chain,) = run(ramp([10, 30, 50]), ranks=tmp_path / "ranks.json")
    assert chain["percentiles"] == [0.105, 0.305, 0.505]


def test_compare_reports_what_survived_on_the_original_scale(run, tmp_path):
    rows = ramp(range(0, 10, 2))
    copy = [row | {"Anger": row["Anger"] / 2, "embedding": [1, row["Anger"] / 8]} for row in reversed(rows)]
    run(rows, compare=write_jsonl(tmp_path / "copy.jsonl", copy))
    (line,) = read_jsonl(tmp_path / "out/compare.jsonl")
    assert [line["survived"], line["survived_raw"], line["min_cos_anchor"]] == pytest.approx(
        [0.5, 0.5, 0.5**0.5]
    )
    run(rows, compare=write_jsonl(tmp_path / "copy.jsonl", copy[1:]))
    (line,) = read_jsonl(tmp_path / "out/compare.jsonl")
    assert line["survived"] is line["min_cos_anchor"] is line["percentiles"][-1] is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"id": "c0"}, "'c0': duplicate id, used 2 times"),
        ({"Anger": "loud"}, "line 2, clip 'c1': Anger must be a number"),
        ({"position": None}, "'c1': it has no position"),
        ({"position": "first"}, "'c1': position must be a number"),
        ({"embedding": [1, 2, 3]}, "'c1': its embedding has 3 numbers, not 2"),
        ({"embedding": [0, 0]}, "'c1': its embedding is all zeros"),
        ({"clone": "maybe"}, "'c1': clone is 'maybe'"),
    ],
)
def test_a_faulty_row_is_named_and_nothing_is_written(run, tmp_path, change, message):
    rows = ramp(range(3), position=1, embedding=[1, 0])
    rows[1] |= change
    with pytest.raises(DataError, match=message):
        run(rows)
    assert not (tmp_path / "out").exists()


def test_any_column_of_numbers_is_an_axis_and_a_misspelling_is_helped(run):
    rows = [row | {"Tempo": str(n), "scores": {"creak": n}} for n, row in enumerate(ramp(range(5)))]
    for typed, axis in (("tempo", "Tempo"), ("creak", "creak"), ("emo_Anger", "Anger")):
        assert run(rows, replace(RULES[0], axis=typed))[0]["axis"] == axis
    for typed, message in (("Angr", "mean Anger"), ("tempi", "mean Tempo"), ("fear", "a score for Fear")):
        with pytest.raises(UsageError, match=message):
            run(rows, Rule(axis=typed))


def test_the_commands(tmp_path):
    rows = [row | {"Sadness": 0 if n else 1} for n, row in enumerate(ramp(range(5)))]
    source = write_jsonl(tmp_path / "scores.jsonl", rows)
    assert "cannot ramp: Sadness (80%)" in run_packer("rank", source, "--out", tmp_path / "ranks.json").stdout
    assert "not a table of ranks" in run_packer("rank", source, "--out", source, status=2).stderr
    printed = run_packer(
        "mine", source, "--out", tmp_path / "out", "--axis", "anger", "--length", "3-5"
    ).stdout
    assert "0.10 0.30 0.50 0.70 0.90" in printed and "Kept 1 of 6 chains" in printed
