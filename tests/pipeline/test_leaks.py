"""Nothing that is held out is also trained on, and the splits are those that people ask for."""

import json

import numpy as np
import pyarrow as pa
import pytest

import packer
from packer import DataError, UsageError, audio, open_release
from packer.core.splits import SplitRule
from packer.pipeline import leaks
from packer.pipeline.references import choose_references
from tests import copying
from tests.corpora import fingerprint, make_rows, wav_bytes, write_jsonl
from tests.pipeline.runners import NoModels
from tests.support import EXAMPLES

HALVES = {"ratios": "50,0,50"}
IN = {
    SplitRule(ratios=(50, 0, 50)).split_of(name): name for name in ("kitchen", "harbour", "garden", "attic")
}


@pytest.fixture
def rows(tmp_path):
    return make_rows(tmp_path, 6)


@pytest.fixture
def plan(build, tmp_path):
    """A dry run of these rows."""
    return lambda rows, **settings: build(write_jsonl(tmp_path / "m.jsonl", rows), dry_run=True, **settings)


@pytest.fixture
def with_copy(rows, tmp_path):
    """A recording in train, its trimmed and quieter MP3 in test, and another clip in each."""
    recording = audio.decode(EXAMPLES / "audio/de-kitchen-1.mp3")
    audio.write(tmp_path / "audio/0.wav", recording)
    changed = copying.with_gain(copying.with_ends_moved(recording, -0.4, 0.3, np.random.default_rng(0)), -9)
    (tmp_path / "audio/1.wav").write_bytes(copying.coded(changed, "mp3 32k"))
    return [
        row | {"scenario": IN[split], "voice": "anna", "events": []}
        for row, split in zip(rows, 2 * ["train", "test"], strict=False)
    ]


def test_a_copy_that_the_seed_parted_is_left_out(with_copy, build, tmp_path, monkeypatch):
    manifest = write_jsonl(tmp_path / "m.jsonl", with_copy)
    release = open_release(build(manifest, **HALVES).path)
    assert [(r.id, r.check) for r in release.rejections] == [("clip-1", "copy")]
    assert "is a copy of 'clip-0', which is in train" in release.rejections[0].reason
    assert packer.verify(release, sources=manifest).ok

    for split in ("test", "train", "validation"):  # test alone must know of the recording in train
        build(manifest, out=tmp_path / "apart", cache=tmp_path / "other", split=split, **HALVES)
    assert fingerprint(tmp_path / "apart") == fingerprint(release.path)
    monkeypatch.setattr(leaks, "first_copies", None)  # the cache remembers the answer
    assert build(manifest, NoModels(), **HALVES).rejections == release.rejections


@pytest.mark.parametrize("by", ["column", "holdout"])
def test_a_copy_that_the_user_parted_stops_the_build(with_copy, build, tmp_path, by):
    (holdout := tmp_path / "holdout.txt").write_text(IN["test"])
    with_copy[1] |= {"split": "test"} if by == "column" else {}
    settings = HALVES | ({"holdout": holdout} if by == "holdout" else {})
    manifest = write_jsonl(tmp_path / "m.jsonl", with_copy)
    with pytest.raises(
        DataError, match=r"'clip-1' is (given|held out).* but is a copy of 'clip-0'"
    ) as raised:
        build(manifest, skip_bad=True, **settings)
    assert not (tmp_path / "release").exists()
    listed = str(raised.value).split("--exclude ")[1].split()[0]
    assert [r.id for r in build(manifest, exclude=listed, **settings).rejections] == ["clip-1"]


def test_verify_finds_a_copy_without_the_sources(with_copy, build, tmp_path, monkeypatch):
    monkeypatch.setattr(leaks, "first_copies", lambda fingerprints: np.arange(len(fingerprints)))
    both = build(write_jsonl(tmp_path / "m.jsonl", with_copy), **HALVES).path
    assert [(error.check, error.clip) for error in packer.verify(both).errors] == [("leak-copy", "clip-1")]

    one, other = (
        build(write_jsonl(tmp_path / "m.jsonl", own), out=tmp_path / name, **HALVES).path
        for name, own in (("one", with_copy[:1]), ("other", with_copy[1:]))
    )
    assert packer.verify(one).ok and packer.verify(other).ok
    (error,) = packer.verify(one, beside=[other]).errors
    assert error.message == "It is in train, but its sound is that of 'clip-1', in test of other."


def test_overlapping_spans_that_the_seed_parted_are_left_out(rows, plan):
    random = np.random.default_rng(0)
    starts, files = random.integers(0, 400, 60) / 1000, random.integers(3, size=60)
    spans = [
        rows[file] | {"id": f"s{n}", "start": start, "end": round(start + 0.012, 3)}
        for n, (file, start) in enumerate(zip(files.tolist(), starts.tolist(), strict=True))
    ]
    rule = SplitRule(ratios=(1, 1, 1))
    number = {span["id"]: rule.split_numbers([span["id"]])[0] for span in spans}
    expected = {
        a["id"]
        for a in spans
        for b in spans
        if a["audio"] == b["audio"] and a["start"] < b["end"] and b["start"] < a["end"]
        if number[a["id"]] > number[b["id"]]
    }
    found = plan(spans, split_by="clip", ratios="1,1,1").rejections
    assert 5 < len(expected) < 40 and sorted(expected) == [rejection.id for rejection in found]
    assert plan(spans[::-1], split_by="clip", ratios="1,1,1").rejections == found


def test_spellings_of_a_scenario_stay_together(rows, build, plan, tmp_path):
    spellings = ["lost keys", "Lost Keys", "LOST  KEYS", "lostKeys", "Lost keys"]
    assert len({SplitRule(ratios=(50, 0, 50)).split_of(name) for name in spellings}) == 2
    rows = [row | {"scenario": name} for row, name in zip(rows, [*spellings, IN["train"]], strict=True)]
    (holdout := tmp_path / "holdout.txt").write_text("Lost Keys")
    for settings in (HALVES, {"holdout": holdout, "ratios": "1,0,0"}):
        release = open_release(build(write_jsonl(tmp_path / "m.jsonl", rows), **settings).path)
        assert len({release[row["id"]].split for row in rows[:5]}) == 1 and packer.verify(release).ok
    assert release["clip-0"].split == "test"
    with pytest.raises(DataError, match=r"is in train \('clip-0'\) and test"):
        plan([rows[0] | {"split": "train"}, rows[1] | {"split": "test"}])


@pytest.mark.parametrize(
    ("setting", "entry", "meant"),
    [
        ("holdout", "Kitchen", "kitchen"),
        ("holdout", "kitchne", "kitchen"),
        ("holdout", "lost-keys", "lost keys"),
        ("holdout", "7", "set:007"),
        ("holdout", "clip-1", "kitchen"),
        ("holdout", "audio/2.wav", "lost keys"),
        ("exclude", "CLIP_1", "clip-1"),
        ("exclude", "clip-01.wav", "clip-1"),
        ("exclude", "2.wav", "clip-2"),
        ("exclude", r"C:\\work\\audio\\2.wav", "clip-2"),
    ],
)
def test_a_near_miss_in_a_list_stops_the_build(rows, plan, tmp_path, setting, entry, meant):
    labels = [{"scenario": "harbour"}, {"scenario": "kitchen"}, {"scenario": "lost keys"}]
    labels.append({"subset": "set", "scenario": "007"})
    right = "harbour" if setting == "holdout" else "clip-0"
    (names := tmp_path / "list.json").write_text(json.dumps([right, entry]))
    for limit in (None, 4):
        with pytest.raises(UsageError, match=f"did you mean {meant!r}"):
            plan([row | own for row, own in zip(rows, labels, strict=False)], limit=limit, **{setting: names})


def test_a_list_may_be_wider_than_the_input_but_not_foreign_to_it(rows, plan, tmp_path, capsys):
    rows = [row | {"subset": "challenge", "scenario": str(240 + n)} for n, row in enumerate(rows)]
    names = tmp_path / "list.txt"
    for listed, held in (
        (["challenge:245", "challenge:246", "new:245"], 1),
        (["challenge:24", "new:240"], 0),
    ):
        names.write_text("\n".join(listed))
        assert plan(rows, holdout=names, ratios="1,0,0").planned["test"] == held
        assert "that the input lacks" in capsys.readouterr().err
    names.write_text("garden")
    with pytest.raises(UsageError, match=r"Nothing in .* scenarios such as 'challenge:240'"):
        plan(rows, holdout=names)
    assert plan(rows, holdout=names, limit=2, ratios="1,0,0").planned["train"] == 2


def test_split_by_voice_holds_out_speakers(rows, build, plan, tmp_path):
    (holdout := tmp_path / "holdout.txt").write_text("voice-1")
    manifest = write_jsonl(tmp_path / "m.jsonl", rows)
    release = open_release(build(manifest, split_by="voice", holdout=holdout, ratios="1,0,0").path)
    assert [example.voice for example in release.split("test")] == ["voice-1"] * 2
    report = packer.verify(release, sources=manifest)
    assert report.ok and "voice-absent" not in report.counts
    assert "test new speakers" in (release.path / "README.md").read_text()
    with pytest.raises(DataError, match="no voice is given"):
        plan([rows[0] | {"voice": None}, rows[1]], split_by="voice")


def test_one_long_recording_needs_split_by_clip_and_gets_references(rows, build, tmp_path):
    (tmp_path / "audio/0.wav").write_bytes(wav_bytes(0, 6))
    spans = [
        rows[0]
        | {"id": f"s{n}", "start": n / 2, "end": n / 2 + 0.5, "scenario": IN["test"]}
        | {"words": [{"text": ("Eins", "eins!", "Zwei", "Drei")[n % 4], "start": 0.1, "end": 0.4}]}
        for n in range(12)
    ]
    manifest = write_jsonl(tmp_path / "m.jsonl", spans)
    with pytest.raises(DataError, match=r"train split would be empty.* only 1 scenario.*--split-by clip"):
        build(manifest, **HALVES)
    release = open_release(build(manifest, split_by="clip", **HALVES).path)
    assert len(release.split("train")) > 2 < len(release.split("test")) and packer.verify(release).ok
    for example in release:
        reference = release[example.reference_id]
        assert reference.split == example.split
        assert reference.transcript.lower().strip("!") != example.transcript.lower().strip("!")


def test_an_empty_train_split_stops_unless_it_was_asked_for(rows, plan, tmp_path):
    (holdout := tmp_path / "holdout.txt").write_text("scene-0\nscene-1\nscene-2")
    with pytest.raises(DataError, match="--holdout names every scenario"):
        plan(rows, holdout=holdout)
    assert plan(rows, holdout=holdout, split="test").planned == {"test": 6}
    assert plan(rows, ratios="0,0,1").planned["test"] == 6
    assert plan([row | {"split": "test"} for row in rows]).planned["test"] == 6


def test_a_copy_is_no_reference(with_copy, build, tmp_path):
    manifest = write_jsonl(tmp_path / "m.jsonl", with_copy[:2])
    assert [example.reference_id for example in open_release(build(manifest, ratios="1,0,0").path)] == [
        None
    ] * 2


def test_a_release_as_input_brings_its_fingerprints(with_copy, build, tmp_path):
    old = build(write_jsonl(tmp_path / "old.jsonl", with_copy[::2]), out=tmp_path / "old", **HALVES).path
    (tmp_path / "audio/0.wav").unlink()
    (home := tmp_path / "more").mkdir()  # among several inputs, a folder called test_... would name a split
    (tmp_path / "audio").rename(home / "audio")
    new = write_jsonl(home / "new.jsonl", with_copy[1::2])
    result = build([old, new], cache=tmp_path / "empty", **HALVES)
    assert [(rejection.id, rejection.check) for rejection in result.rejections] == [("clip-1", "copy")]


def test_thousands_of_rows_that_name_one_file_all_find_the_one_reference():
    count = 20_001
    cells = {name: pa.nulls(count, pa.float64()) for name in ("start", "end")}
    cells |= {
        "voice": pa.array(["anna"] * count),
        "sha256": pa.array([b"a"] * (count - 1) + [b"b"], pa.binary(1)),
    }
    rows = np.arange(count)
    chosen = choose_references(cells, rows, rows, rows // (count - 1), transcripts=None)
    assert chosen.tolist() == [count - 1] * (count - 1) + [0]
