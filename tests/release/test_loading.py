"""A release through the clients that people really use."""

import csv
import json
import os

import datasets
import jsonschema_rs
import numpy as np
import pytest
import webdataset

import packer
from packer.core.text import word_errors
from packer.release.format import DESCRIBED, json_schema
from tests.corpora import make_rows, write_jsonl
from tests.support import DATA, EXAMPLES, ROOT, TINY_CHECKPOINT


def assert_loads_exactly(folder, cache, **upgraded):
    release = packer.open_release(folder)
    splits = {name: release.split(name) for name, totals in release.manifest.splits.items() if totals.clips}
    for streaming in (False, True):
        rows, sidecars = (
            datasets.load_dataset(str(folder), name, streaming=streaming, cache_dir=str(cache))
            for name in (None, "sidecars")
        )
        assert list(rows) == list(sidecars) == list(splits)
        for name, examples in splits.items():
            for example, row, sidecar in zip(examples, rows[name], sidecars[name], strict=True):
                assert np.array_equal(row["codes.npy"], example.codes)
                assert packer.Example(**upgraded | row["json"], codes=example.codes) == example
                assert sidecar["__key__"] == row["__key__"]
                assert json.loads(sidecar["sidecar.txt.gz"])["source"] == release.sidecar(example.id).source
    shards = [str(folder / shard.path) for shard in release.manifest.shards if shard.path.startswith("data/")]
    for example, row in zip(release, webdataset.WebDataset(shards, shardshuffle=False).decode(), strict=True):
        assert row["codes.npy"].dtype == np.int16 and np.array_equal(row["codes.npy"], example.codes)


def test_a_rebuild_in_place_gives_the_new_rows_and_an_empty_split_does_no_harm(build, tmp_path):
    rows = make_rows(tmp_path, 12)
    for caption in ("First.", "Other."):
        rows[0]["caption"] = caption
        out = build(write_jsonl(tmp_path / "m.jsonl", rows), ratios="1,0,1").path
        assert caption in packer.open_release(out)["clip-0"].instruction
        assert_loads_exactly(out, tmp_path / "hf")


def test_real_recordings_through_parakeet_and_both_codecs(
    external_data, parakeet_weights, mimi_weights, build, tmp_path
):
    speech = external_data / "data/speech"
    with (speech / "clips.csv").open(encoding="utf-8") as file:
        listed = list(csv.DictReader(file))
    rows = [
        {
            "audio": str(speech / r["file"]),
            "language": r["language"],
            "voice": r["speaker"],
            "script": r["transcript"],
        }
        for r in listed
    ]
    manifest = write_jsonl(tmp_path / "m.jsonl", rows)
    for codec, recognised in ((TINY_CHECKPOINT, 39), ("mimi", 0)):
        result = build(manifest, codec=codec, ratios="60,20,20")
        assert (result.manifest.totals.clips, result.run.recognised_clips) == (39, recognised)
        assert packer.verify(result.path, sources=manifest).errors == []
        assert_loads_exactly(result.path, tmp_path / "hf")
    release = packer.open_release(result.path)
    counts = [word_errors(release.sidecar(e.id).source["script"], e.transcript) for e in release]
    assert sum(errors for errors, _ in counts) / sum(words for _, words in counts) < 0.07


def test_silence_is_marked_empty_and_never_given_its_script(parakeet_weights, build, tmp_path):
    row = {"audio": str(DATA / "awkward-audio/silence.mp3"), "language": "en", "script": "Hello there."}
    (example,) = packer.open_release(build(write_jsonl(tmp_path / "m.jsonl", [row])).path)
    assert (example.asr_empty, example.transcript, example.text) == (True, "", "[2.00 seconds pause]")


@pytest.mark.parametrize("name", DESCRIBED)
def test_the_published_schemas_are_current(name):
    published = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
    assert published == json.loads(json.dumps(json_schema(name))), "run scripts/write_schemas.py"
    assert jsonschema_rs.meta.is_valid(published)


def test_datasets_notices_a_shard_cut_between_clips(build, tmp_path):
    release = packer.open_release(build(EXAMPLES).path)
    last = release.index().to_pylist()[len(release.split("train")) - 1]
    os.truncate(release.path / last["shard"], last["codes_offset"] - 512)
    with pytest.raises(datasets.exceptions.NonMatchingSplitsSizesError):
        datasets.load_dataset(str(release.path), cache_dir=str(tmp_path / "hf"))


def test_a_stored_format_1_release_opens_whole_and_verifies(tmp_path):
    stored = DATA / "format-1"
    assert packer.verify(stored).errors == []
    assert_loads_exactly(stored, tmp_path, words_source="given")
    release = packer.open_release(stored)
    assert (len(release), len(release.rejections)) == (12, 1)
    example = release["en-station-1"]
    assert (example.samples, example.codes.shape) == (95272, (50, 12))
    assert example.transcript == "This train is ten minutes late. Please wait outside."
    assert release.sidecar(example.id).source["voice"] == example.voice == "espeak-low"
