import gzip
import hashlib
import io
import json
import shutil
import tarfile

import numpy as np
import pytest
import soundfile

import packer
from packer import DataError, UsageError
from packer.core.hardware import place
from packer.corpus.selection import select
from packer.export import batches, decode_clip, export
from packer.models.codec import load_decoder
from packer.training import Prompt, PromptStyle
from tests.corpora import fingerprint, laion_record, make_rows, sha256, wav_bytes, write_jsonl, write_tar
from tests.support import TINY_CHECKPOINT, run_packer
from tests.training.releases import TOKENIZER

TARGETS = [("moss-jsonl", "out.jsonl"), ("moss-jsonl", "out"), ("humanness", "out")]


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def read_humanness(folder):
    """(record, codes, annotation) for each clip, after checking every name and digest."""
    clips, index = [], iter(read_jsonl(folder / "index.jsonl"))
    for shard in json.loads((folder / "inventory.json").read_text()):
        content = (folder / shard["path"]).read_bytes()
        assert (shard["sha256"], shard["size_bytes"]) == (sha256(content), len(content))
        with tarfile.open(folder / shard["path"]) as tar:
            assert {(member.mode, member.mtime) for member in tar} == {(0o644, 0)}
            names, members = tar.getnames(), [tar.extractfile(member).read() for member in tar]
        assert len(members) == 3 * shard["n"]
        for start in range(0, len(members), 3):
            text, npy, packed = members[start : start + 3]
            record, annotation = json.loads(text), json.loads(gzip.decompress(packed))
            suffixes = ("json", "codes.npy", "annotation.json.gz")
            assert names[start : start + 3] == [f"{record['id']}.{suffix}" for suffix in suffixes]
            assert record["schema"] == "humanness-voice-tuning-v1" and record["format_verified"]
            assert record["codec"]["codes_file_sha256"] == sha256(npy)
            assert record["annotation_file_sha256"] == sha256(packed) and packed[4:8] == bytes(4)
            stated = annotation.pop("annotation_sha256")
            canonical = json.dumps(annotation, sort_keys=True, ensure_ascii=False).encode()
            assert stated == record["annotation_sha256"] == hashlib.sha256(canonical).hexdigest()
            facts = record | {"frames": record["codec"]["frames"], "shard": shard["path"]}
            facts |= {"duration_s": record["audio"]["duration_s"], "audio_sha256": record["audio"]["sha256"]}
            row = next(index)
            assert len(row) == 12 and all(facts[name] == value for name, value in row.items())
            clips.append((record, np.load(io.BytesIO(npy)), annotation))
    assert next(index, None) is None
    return clips


def test_moss_jsonl_keeps_the_splits_apart(release, tmp_path):
    done = run_packer("export", release.path, "--format", "moss-jsonl", "--out", tmp_path / "moss")
    assert "13 clips" in done.stdout and "custom checkpoint" in done.stderr and "first frame" in done.stderr
    for split in ("train", "validation", "test"):
        assert read_jsonl(tmp_path / f"moss/{split}.jsonl") == [
            {
                "id": example.id,
                "split": split,
                "audio_sha256": example.audio_sha256,
                "instruction": example.instruction,
                "text": example.text,
                "tokens": example.frames,
                "language": {"de": "German", "en": "English"}[example.language],
                "audio_codes": example.codes.tolist(),
            }
            for example in release.split(split)
        ]


def test_naming_one_file_does_not_mix_held_out_clips_into_it(release, tmp_path):
    export(release, "moss-jsonl", tmp_path / "moss.jsonl")
    assert {path.name: [row["split"] for row in read_jsonl(path)] for path in tmp_path.glob("*.jsonl")} == {
        "moss.jsonl": ["train"] * 9,
        "moss.validation.jsonl": ["validation"] * 2,
        "moss.test.jsonl": ["test"] * 2,
    }


def test_moss_jsonl_holds_what_the_collator_would_pack(release, tmp_path):
    options = {"dialect": "square-durations", "text": "words", "reference_share": 0.5, "seed": 3}
    export(release, "moss-jsonl", tmp_path / "x.jsonl", "train", PromptStyle(**options))
    collator, rows = packer.Collator(TOKENIZER, release=release, **options), read_jsonl(tmp_path / "x.jsonl")
    assert 0 < sum("ref_audio_codes" in row for row in rows) < len(rows)
    for row in rows:
        references = (row["ref_audio_codes"],) if "ref_audio_codes" in row else ()
        prompt = Prompt(row["text"], row["instruction"], row["tokens"], row["language"], references)
        packed = collator.layouts.training(prompt, row["audio_codes"], "bare")
        assert np.array_equal(packed, collator.rows(release[row["id"]]))


def test_humanness(release, tmp_path):
    export(release, "humanness", tmp_path / "tuning")
    for example, (record, codes, annotation) in zip(
        release, read_humanness(tmp_path / "tuning"), strict=True
    ):
        assert (record["id"], record["split"]) == (example.id, example.split)
        assert record["prompt"] == f"GENERAL: {annotation['general']}\nSCRIPT:\n{annotation['script']}"
        assert record["prompt"] == example.instruction and record["license"] is None
        assert codes.dtype == "<i2" and np.array_equal(codes, example.codes)
        assert record["codec"]["original_samples_48khz"] == example.samples
        assert record["codec"]["right_padding_samples"] == len(codes) * 3840 - example.samples
        assert " ".join(word["w"] for word in annotation["words"]) == example.transcript
        assert " ".join(segment["text"] for segment in annotation["segments"]) == example.transcript
    summary = json.loads((tmp_path / "tuning/summary.json").read_text())
    assert (summary["n_samples"], summary["languages"]) == (13, {"de": 6, "en": 7})
    assert summary["export_lock_sha256"] == sha256((tmp_path / "tuning/export-lock.json").read_bytes())


def test_laions_records_come_back_with_their_raw_scores(build, tmp_path):
    audio = wav_bytes(1)
    source = laion_record("de-00001", audio)
    write_tar(tmp_path / "in/data/a.tar", {"de-00001.mp3": audio, "de-00001.json": source})
    export(packer.open_release(build(tmp_path / "in").path), "humanness", tmp_path / "tuning")
    ((record, _, annotation),) = read_humanness(tmp_path / "tuning")
    assert record["challenge_group"] == "existing_challenge_inspired:245"
    assert record["generation_metadata"] == source["generation_metadata"]
    assert record["caption_transcript_prompt"] == 'CAPTION: A made-up voice.\nTRANSCRIPT: "Guten Tag."'
    assert annotation["raw_model_outputs"]["source"] == source


def test_ids_that_are_awkward_as_file_names(build, tmp_path):
    ids = ["../up", "/root", "a/../../b", "take.1", "Füße/" + "x" * 200]
    rows = [row | {"id": name} for row, name in zip(make_rows(tmp_path, 5), ids, strict=True)]
    release = packer.open_release(build(write_jsonl(tmp_path / "m.jsonl", rows)).path)
    notes = export(release, "humanness", tmp_path / "tuning").notes
    names = {record["source_id"]: record["id"] for record, *_ in read_humanness(tmp_path / "tuning")}
    assert [names[name].isalnum() for name in ids[:3]] == [True] * 3
    assert [names[name] for name in ids[3:]] == ids[3:]
    assert notes[1].startswith("3 ids") and "dot" in notes[2]


@pytest.mark.parametrize("format", ["moss-jsonl", "humanness"])
def test_processes_write_the_same_bytes(release, tmp_path, monkeypatch, format):
    monkeypatch.setattr(batches, "_CLIPS", 2)
    export(release, format, tmp_path / "alone")
    monkeypatch.setattr(batches, "_WORTH_PROCESSES_BYTES", 0)
    export(release, format, tmp_path / "together")
    assert fingerprint(tmp_path / "alone") == fingerprint(tmp_path / "together")


def test_a_new_export_leaves_nothing_of_the_last_but_keeps_the_users_files(release, tmp_path):
    export(release, "humanness", tmp_path / "out")
    (tmp_path / "out/notes.txt").write_text("mine")
    export(select(release, "split = 'test'"), "humanness", tmp_path / "out")
    assert len(read_humanness(tmp_path / "out")) == 2 and len(list((tmp_path / "out/data").iterdir())) == 1
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(("format", "name"), TARGETS)
def test_a_failed_export_changes_nothing(release, tmp_path, format, name):
    damaged = shutil.copytree(release.path, tmp_path / "damaged")
    (damaged / "data/test/test-00000.tar").write_bytes(b"")
    export(release, format, tmp_path / "earlier" / name, "validation")
    before = fingerprint(tmp_path)
    for out in (tmp_path / name, tmp_path / "earlier" / name):
        with pytest.raises(DataError, match="test-00000"):
            export(packer.open_release(damaged), format, out)
    assert fingerprint(tmp_path) == before and not (tmp_path / name).exists()


@pytest.mark.parametrize(("format", "name"), TARGETS)
def test_only_an_export_is_ever_replaced(release, tmp_path, format, name):
    (tmp_path / "folder" / name).mkdir(parents=True)
    for mine in (tmp_path / name, tmp_path / "folder" / name / "train.jsonl"):
        write_jsonl(mine, [{"id": "mine", "text": "Hello", "audio_codes": [[1] * 12]}])
    before = fingerprint(tmp_path), fingerprint(release.path)
    for out in (tmp_path / name, tmp_path / "folder" / name, release.path / name, release.path):
        with pytest.raises(UsageError, match="--out"):
            export(release, format, out)
    assert (fingerprint(tmp_path), fingerprint(release.path)) == before


@pytest.mark.parametrize(("format", "name"), TARGETS)
def test_mimi_is_refused(mimi_release, tmp_path, format, name):
    with pytest.raises(UsageError, match="made with the mimi codec"):
        export(mimi_release, format, tmp_path / name)
    assert not any(tmp_path.iterdir())


def test_decode_gives_the_codecs_audio_at_the_true_length(release, tmp_path):
    example, out = release["de-kitchen-1"], tmp_path / "new/clip.wav"
    run_packer("decode", release.path, "--id", example.id, "--out", out, "--codec", TINY_CHECKPOINT)
    samples, rate = soundfile.read(out, dtype="float32")
    (padded,) = load_decoder(str(TINY_CHECKPOINT), place()).decode([example.codes])
    assert (rate, samples.shape) == (48_000, (example.samples, 2)) and len(padded) > len(samples)
    np.testing.assert_allclose(samples, padded[: example.samples], atol=1e-6)

    for target, codec, message in (
        (out, TINY_CHECKPOINT, "--overwrite"),
        (tmp_path / "b.wav", None, "--codec"),
    ):
        with pytest.raises(UsageError, match=message):
            decode_clip(release, example.id, target, codec)
    other = release["en-kitchen-1"]
    decode_clip(release, other.id, out, str(TINY_CHECKPOINT), overwrite=True)
    assert soundfile.info(out).frames == other.samples
