"""Scores here are made up."""

import csv
from itertools import pairwise

import numpy as np
import pytest

import packer
from packer import audio
from packer.core.errors import ClipError, DataError, UsageError
from packer.core.files import sha256_file
from packer.core.splits import SplitRule
from packer.corpus import Input
from packer.curate.mining.command import Options, mine
from packer.curate.mining.rendering import CEILING, MIXED_SPLITS, join, limit, loudness
from packer.curate.mining.rules import Rule
from packer.curate.mining.splitting import Splitting
from packer.curate.ranking import rank
from tests.curate.planted import read_jsonl, write_jsonl
from tests.support import DATA, run_packer

RISING = Rule(axis="Anger", max_step=0.5, lengths=(3,))
HALVES = SplitRule(ratios=(50, 0, 50))


def tone(level, seconds=1.0, rate=16_000, channels=1, hz=997):
    wave = level * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)
    return audio.Audio(np.tile(wave.astype(np.float32)[:, None], channels), rate)


@pytest.fixture
def built(build):
    return lambda source, out, **settings: packer.open_release(build(source, out=out, **settings).path)


def levels(path, starts_s):
    whole = audio.decode(path)
    assert np.abs(whole.samples).max() <= CEILING + 1e-6
    cuts = [round(start * whole.rate) for start in starts_s[1:]]
    return [loudness(part, whole.rate) for part in np.split(whole.samples, cuts)]


def test_a_full_scale_tone_measures_as_the_standard_says():
    assert loudness(*tone(1, rate=48_000)) == pytest.approx(-3.01, abs=0.05)


def test_the_limiter_touches_only_the_peak():
    samples = tone(0.1).samples
    samples[8000] = 3
    limited = limit(samples, 16_000)
    assert np.abs(limited).max() == pytest.approx(CEILING)
    np.testing.assert_allclose(np.delete(limited - samples, np.s_[7800:8200]), 0, atol=1e-7)


def test_unlike_clips_join_at_one_loudness_and_nothing_clips():
    clicking = tone(0.003, 2)
    clicking.samples[8000] = 0.9
    clips = [tone(0.9, 0.2), clicking, tone(0.1, rate=44_100, channels=2)]
    joined = join(clips)
    assert joined.bounds == [0, 8820, 97_020, 141_120]
    assert np.abs(joined.audio.samples).max() <= CEILING + 1e-6
    found = [loudness(joined.audio.samples[start:end], 44_100) for start, end in pairwise(joined.bounds)]
    assert np.ptp(found) <= 0.5
    assert joined.gains_db[2] - joined.gains_db[0] == pytest.approx(20 * np.log10(9), abs=0.1)
    with pytest.raises(ClipError, match="silent"):
        join([tone(0.1), tone(0)])


@pytest.fixture
def manifest(tmp_path):
    """Three tracks of three rising clips: one in train, one in test, and one across both."""
    scenarios = {HALVES.split_of(f"set:{name}"): name for name in "abcdefgh"}
    rows = []
    for track, splits in enumerate((["train"] * 3, ["test"] * 3, ["train", "test", "test"])):
        for n, split in enumerate(splits):
            name = f"take{3 * track + n + 8}"
            audio.write(
                tmp_path / f"audio/{name}.wav",
                tone(0.02 * 4**n + track / 100, 1 + n / 2, hz=300 + 170 * len(rows)),
            )
            rows.append(
                {
                    "id": name,
                    "audio": f"audio/{name}.wav",
                    "language": "en",
                    "voice": "v",
                    "track": track,
                    "subset": "set",
                    "scenario": scenarios[split],
                    "words": [{"text": f"Word{n}", "start": 0.25, "end": 0.75}],
                    "events": [{"text": "A sigh.", "start": 0.8, "end": 1.05}],
                    "scores": {"Anger": (0.5, 0.7, 2.0)[n]},
                }
            )
    return write_jsonl(tmp_path / "clips.jsonl", rows)


def test_rendered_chains_are_training_examples_in_their_clips_split(manifest, tmp_path, built):
    rank(Input(manifest), ranks := tmp_path / "ranks.json")
    release = built(manifest, tmp_path / "release", ratios="50,0,50", ranks=ranks, cues="plain")
    assert release.lock.settings.score_statistics == f"ranks:{sha256_file(ranks)}"
    flags = ("--axis", "Anger", "--max-step", 0.5, "--length", 3, "--render", "--ratios", "50,0,50")
    printed = run_packer("mine", manifest, "--out", tmp_path / "out", *flags).stdout
    assert "Rendered 2 of 3 chains" in printed and MIXED_SPLITS in printed
    rows = read_jsonl(tmp_path / "out/clips.jsonl")

    chains = built(tmp_path / "out/clips.jsonl", tmp_path / "chains")  # under other ratios
    run_packer("verify", tmp_path / "chains", "--sources", tmp_path / "out/clips.jsonl")
    assert [row["split"] for row in rows] == ["train", "test"]
    for row in rows:
        example, sidecar = chains[row["id"]], chains.sidecar(row["id"])
        assert {(release[c].split, release[c].scenario) for c in row["clips"]} == {
            (example.split, example.scenario)
        }
        assert (example.duration_s, example.caption_source) == (4.5, "scores")
        assert [word.start for word in sidecar.words] == [0.25, 1.25, 2.75]
        assert [event.end for event in sidecar.events] == [1.0, 2.05, 3.55]
        cues = [line[1:].split(";")[0].split() for line in example.text.splitlines() if "Word" in line]
        assert [cue[:-1] for cue in cues] == [["slightly"], [], ["very"]]
        assert levels(tmp_path / "out" / row["audio"], row["starts_s"]) == pytest.approx([-23] * 3, abs=0.1)

    # A release keeps its own splits whatever the rule, and its clips go by id: take9, then take10.
    with pytest.raises(UsageError, match="--audio"):
        mine(Input(release.path), tmp_path / "again", RISING, Options(render=Splitting()))
    mine(Input(release.path, tmp_path / "audio"), tmp_path / "again", RISING, Options(render=Splitting()))
    assert read_jsonl(tmp_path / "again/clips.jsonl") == rows


def test_given_splits_and_holdouts_win_over_the_seed(manifest, tmp_path):
    rows = read_jsonl(manifest)[:6]
    write_jsonl(manifest, rows[:3] + [row | {"split": "validation"} for row in rows[3:]])
    rule = SplitRule(ratios=HALVES.ratios, holdout=frozenset({f"set:{rows[0]['scenario']}"}))
    mined = mine(Input(manifest), tmp_path / "out", RISING, Options(render=Splitting(rule)))
    assert [card.rendering.split for card in mined.cards] == ["test", "validation"]


def test_a_named_release_decides_the_splits(manifest, tmp_path, build):
    def splits(**splitting):
        mine(Input(manifest), tmp_path / "out", RISING, Options(render=Splitting(**splitting)))
        return [row.get("split") for row in read_jsonl(tmp_path / "out/clips.jsonl")]

    halves = build(manifest, out=tmp_path / "halves", ratios="50,0,50").path
    assert splits(release=halves) == ["train", "test"]
    assert splits() == [None] * 3  # a release that is merely nearby decides nothing
    with pytest.raises(UsageError, match="would leak"):
        splits(rule=SplitRule(ratios=(1, 0, 0)), insist=True, release=halves)
    with pytest.raises(UsageError, match="holds none"):
        splits(release=DATA / "format-1")


def test_a_chain_knows_all_of_its_sources(manifest, tmp_path, build):
    rows = [row | {"scenario": row["id"]} for row in read_jsonl(manifest)[:3]]
    mine(Input(write_jsonl(manifest, rows)), tmp_path / "out", RISING, Options(render=Splitting()))
    (chain,) = read_jsonl(tmp_path / "out/clips.jsonl")
    chain["audio"] = f"out/{chain['audio']}"
    (holdout := tmp_path / "holdout.txt").write_text("set:take9")  # its second clip

    def built_from(own, name, **settings):
        return build(write_jsonl(tmp_path / "m.jsonl", own), out=tmp_path / name, **settings)

    (rejection,) = built_from([*rows, chain], "both", holdout=holdout).rejections
    assert rejection.id == chain["id"] and "holds the audio of 'take9'" in rejection.reason
    for own in ([chain | {"split": "train"}], [rows[1] | {"split": "test"}, chain | {"split": "train"}]):
        with pytest.raises(DataError, match=r"holds the audio of 'take9'.*\n.*Mine chains again"):
            built_from(own, "refused", holdout=holdout)
    renamed = rows[1] | {"scenario": "other", "split": "test"}
    with pytest.raises(
        DataError, match=f"'take9' is given the split test, but has the audio of '{chain['id']}'"
    ):
        built_from([renamed, chain], "refused")

    chains, clips = built_from([chain], "chains").path, built_from(rows, "clips", holdout=holdout).path
    assert packer.verify(chains).ok
    for one, other in ((chains, clips), (clips, chains)):
        assert {error.check for error in packer.verify(one, beside=[other]).errors} == {
            "leak-audio",
            "leak-scenario",
        }


def test_free_order_looks_for_chains_within_a_split(manifest, tmp_path):
    rows = [{name: cell for name, cell in row.items() if name != "scenario"} for row in read_jsonl(manifest)]
    rule, options = Rule("B1", "Anger", max_step=0.7, lengths=(2,)), Options("free", render=Splitting(HALVES))
    mined = mine(Input(write_jsonl(manifest, rows)), tmp_path / "out", rule, options)
    assert mined.rendered == mined.chains > 1
    assert {row["split"] for row in read_jsonl(tmp_path / "out/clips.jsonl")} == {"train", "test"}


def test_missing_audio_is_named(manifest, tmp_path):
    (tmp_path / "audio/take9.wav").unlink()
    with pytest.raises(DataError, match="'take9': the audio file"):
        mine(Input(manifest), tmp_path / "out", RISING, Options(render=Splitting(HALVES)))


def test_real_recordings_are_mined_on_measured_tempo(external_data, tmp_path, built):
    speech = external_data / "data/speech"
    words = {}
    with (speech / "words.csv").open() as file:
        for row in csv.DictReader(file):
            if "[" not in row["word"]:  # the recogniser's marks
                words.setdefault(row.pop("file"), []).append(row)
    with (speech / "clips.csv").open() as file:
        clips = [
            row | {"file": str(speech / row["file"]), "words": words[row["file"]]}
            for row in csv.DictReader(file)
            if row["file"] in words
        ]
    release = built(write_jsonl(tmp_path / "clips.jsonl", clips), tmp_path / "release")
    rule = Rule("VN1", "tempo", max_step=0.4)
    mined = mine(Input(release.path, speech), tmp_path / "out", rule, Options("free", render=Splitting()))
    assert mined.rendered >= 2
    for card in mined.cards:
        assert card.chain.raw == sorted(
            release.sidecar(clip).measurements["tempo"] for clip in card.chain.clips
        )
        assert len({release[clip].voice for clip in card.chain.clips}) == 1
        if card.rendering:
            assert np.ptp(levels(tmp_path / "out" / card.rendering.audio, card.rendering.starts_s)) < 1
