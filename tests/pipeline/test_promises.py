"""What a build promises: nothing lost, nothing leaked, the same bytes, work done once, whole or absent."""

import random
import shutil
from contextlib import closing

import pytest

from packer import DataError, UsageError, open_release
from packer.pipeline.build import ClipsRejected
from packer.pipeline.runners.local import LocalRunner
from tests.corpora import fingerprint, laion_record, make_rows, sha256, wav_bytes, write_jsonl, write_tar
from tests.pipeline.runners import NoModels

SPLIT = {"ratios": "60,20,20", "shards": 2}


@pytest.fixture
def rows(tmp_path):
    return make_rows(tmp_path / "in", 24)


def test_every_sample_is_encoded(build, rows, save, tmp_path):
    for name, content in {0: wav_bytes(0, 1 / 48000, 48000), 1: wav_bytes(1, 3841 / 48000, 48000, 2)}.items():
        (tmp_path / f"in/audio/{name}.wav").write_bytes(content)
        rows[name] |= {"words": [], "sentences": None}
    release = open_release(build(save(rows[:3])).path)
    lengths = [
        (e.samples, e.frames, e.codes.shape, e.asr_empty) for e in (release[f"clip-{n}"] for n in range(3))
    ]
    assert lengths == [(1, 1, (1, 12), True), (3841, 2, (2, 12), True), (28800, 8, (8, 12), False)]
    assert release["clip-0"].text == ""


def test_faults_in_the_manifest_come_together_before_any_model(build, rows, save):
    rows[1]["id"] = rows[0]["id"]
    rows[2]["audio"] = "audio/gone.wav"
    rows[3]["language"] = "Elvish"
    rows[4] |= {"language": "zu", "words": None}
    with pytest.raises(ClipsRejected, match=r"clip-2 \(clips.jsonl, line 3") as raised:
        build(save(rows), runner=NoModels)
    assert [r.id for r in raised.value.rejections] == ["clip-0", "clip-2", "clip-3", "clip-4"]


def test_rejected_clips_stop_the_release_unless_skipped_and_their_work_is_kept(build, rows, save, tmp_path):
    (tmp_path / "in/audio/0.wav").write_bytes(b"<html>")
    rows[1]["sha256"] = "0" * 64
    rows[2]["duration"] = 3.0
    rows[3]["words"] = [{"text": "late", "start": 0.1, "end": 5.0}]
    rows[4]["duration"] = 0.76  # 60 ms off
    with pytest.raises(ClipsRejected) as raised:
        build(save(rows))
    assert [r.id for r in raised.value.rejections] == ["clip-0", "clip-1", "clip-2", "clip-3"]
    assert not (tmp_path / "release").exists()

    release = open_release(build(save(rows), skip_bad=True, runner=NoModels).path)
    assert (len(release), release.rejections) == (20, raised.value.rejections)


def test_a_wrong_hash_is_rejected_even_when_its_codes_are_cached(build, rows, save, tmp_path):
    rows[0]["sha256"] = sha256((tmp_path / "in/audio/0.wav").read_bytes())
    build(save(rows))
    (tmp_path / "in/audio/0.wav").write_bytes(wav_bytes(99))
    with pytest.raises(ClipsRejected, match="SHA-256"):
        build(save(rows))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"split": "train"}, {"split": "test"}),
        ({"split": "train"}, {"split": "test", "scenario": "other", "audio": "audio/0.wav"}),
    ],
)
def test_a_leak_stops_the_build_even_when_skipping(build, rows, save, first, second):
    with pytest.raises(DataError, match=r"would leak(?=.*\n.*'clip-0')(?=.*\n.*'clip-1')"):
        build(save([rows[0] | first, rows[1] | second]), skip_bad=True, runner=NoModels)


def test_held_out_groups_exclusions_and_the_error_rate_limit(build, rows, save, tmp_path):
    (tmp_path / "holdout.txt").write_bytes(b"\xef\xbb\xbfscene-0\r\n\r\n")
    write_jsonl(tmp_path / "marks.jsonl", [{"id": "clip-2", "mark": "bad"}, {"id": "clip-3", "mark": "good"}])
    rows[4]["script"], rows[5]["script"] = "Guten Abend", "guten <sigh> Tag"
    options = {"holdout": tmp_path / "holdout.txt", "exclude": tmp_path / "marks.jsonl", "max_wer": 0.4}
    release = open_release(build(save(rows[:6]), ratios="1,0,0", **options).path)
    assert sorted(example.id for example in release.split("test")) == ["clip-0", "clip-1"]
    assert [rejection.id for rejection in release.rejections] == ["clip-2", "clip-4"]
    assert release.sidecar("clip-5").script_wer == 0


def test_the_same_bytes_whatever_the_order_workers_folder_and_cache(build, rows, save, tmp_path):
    expected = fingerprint(build(save(rows), **SPLIT).path)
    random.Random(0).shuffle(rows)
    moved = shutil.copytree(save(rows).parent, tmp_path / "elsewhere")
    with closing(LocalRunner("auto", "auto", 2)) as two:
        again = build(moved / "clips.jsonl", two, out=tmp_path / "other", cache=tmp_path / "cold", **SPLIT)
    assert fingerprint(again.path) == expected


def test_single_splits_add_up_to_all(build, rows, save, tmp_path):
    for number in range(0, 24, 3):
        rows[number]["duration"] = 9
    expected = fingerprint(build(save(rows), skip_bad=True, **SPLIT).path)
    for split in ("test", "train", "validation", "train"):
        options = {"out": tmp_path / "joined", "cache": tmp_path / f"cache-{split}", "skip_bad": True}
        joined = build(save(rows), split=split, **options, **SPLIT)
    assert fingerprint(joined.path) == expected
    with pytest.raises(UsageError, match="another plan"):
        build(save(rows[1:]), split="test", **options, **SPLIT)
    assert fingerprint(joined.path) == expected


def test_parts_fill_the_cache_and_a_machine_without_models_publishes(build, rows, save, tmp_path):
    expected = fingerprint(build(save(rows), out=tmp_path / "whole", cache=tmp_path / "own").path)
    for part in ("0/3", "2/3", "0/3"):
        assert build(save(rows), part=part).manifest is None
    with pytest.raises(UsageError, match="8 of 24 clips"):
        build(save(rows), cached_only=True)
    build(save(rows), part="1/3")
    assert fingerprint(build(save(rows), runner=NoModels).path) == expected


def test_new_text_splits_or_shards_load_no_model(build, rows, save):
    before = fingerprint(build(save(rows), **SPLIT).path)
    rows[5]["caption"] = "A new and much longer caption than the one before."
    result = build(save(rows), runner=NoModels, **SPLIT)
    changed = [name for name, _ in fingerprint(result.path).items() - before.items() if name.endswith(".tar")]
    assert len(changed) == result.run.shards_written == 2
    rows[6]["caption"] = None
    assert build(save(rows), runner=NoModels, seed=1, shards=5).run.encode_audio_s == 0


def test_a_new_recording_encodes_one_clip_and_a_copy_none(build, rows, save, tmp_path):
    build(save(rows))
    (tmp_path / "in/audio/7.wav").write_bytes(wav_bytes(99, 0.75))
    run = build(save([*rows, rows[3] | {"id": "copy"}, rows[7] | {"id": "new copy"}])).run
    assert (run.encoded_clips, run.encode_audio_s) == (1, 0.75)


def test_one_release_never_mixes_stacks(build, rows, save):
    with closing(LocalRunner("auto", "fp32", 1)) as fp32, closing(LocalRunner("auto", "bf16", 1)) as bf16:
        build(save(rows[:5]), fp32, precision="fp32")
        assert build(save(rows[:6]), bf16, precision="bf16").run.encoded_clips == 6
    assert open_release(build(save(rows[:5]), NoModels, precision="fp32").path).lock.stack.precision == "fp32"


def test_references_are_other_scenarios_of_the_voice_in_the_split(build, rows, save):
    rows[0]["voice"], rows[1]["voice"], rows[2]["voice"] = "alone", "alone", None
    release = open_release(build(save(rows), ratios="1,0,0").path)
    for example in release:
        if example.voice in ("alone", None):
            assert example.reference_id is None
        else:
            other = release[example.reference_id]
            assert other.voice == example.voice and other.scenario != example.scenario


def test_out_never_replaces_what_is_not_a_release_and_keeps_foreign_files(build, rows, save, tmp_path):
    with pytest.raises(UsageError, match="not a release"):
        build(save(rows), out=tmp_path / "in")
    out = build(save(rows), shards=3).path
    foreign = [out / ".git/HEAD", out / "NOTES.md", out / "data/train/notes.txt", out / "LICENSES/data.txt"]
    for path in foreign:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    build(save(rows), shards=1)
    assert [path.read_text() for path in foreign] == ["mine"] * 4
    assert [path.name for path in (out / "data/train").glob("*.tar")] == ["train-00000.tar"]
    assert not list(tmp_path.glob(".release*"))


def test_building_again_mends_a_damaged_release(build, rows, save):
    out = build(save(rows)).path
    expected = fingerprint(out)
    shard = out / "data/train/train-00000.tar"
    shard.write_bytes(shard.read_bytes().replace(b"Made-up take 9", b"Made-up take 8"))
    (out / "manifest.json").write_text("{")
    assert fingerprint(build(save(rows)).path) == expected


def test_a_pilot_is_marked_and_does_not_depend_on_the_order(build, rows, save):
    first = build(save(rows), limit=5)
    expected = fingerprint(first.path)
    assert (first.manifest.pilot, first.manifest.totals.clips) == (True, 5)
    assert fingerprint(build(save(rows[::-1]), limit=5).path) == expected


def test_laion_tars_keep_their_records_whole(build, tmp_path):
    audio = wav_bytes(1)
    record = laion_record("de-00001", audio)
    write_tar(tmp_path / "in/0.tar", {"de-00001.mp3": audio, "de-00001.json": record})
    release = open_release(build(tmp_path / "in").path)
    assert release["de-00001"].instruction == (
        "GENERAL: A made-up voice.\nSCRIPT:\n"
        '(very fast; 0.50 seconds duration) Guten Tag. ("A breath.", 0.15 seconds)'
    )
    assert release.sidecar("de-00001").source == record


@pytest.mark.parametrize(
    ("change", "settings", "source"),
    [
        ({}, {}, "given"),
        ({"caption": None, "scores": {"GEND": 6}}, {}, "scores"),
        ({"caption": None}, {}, "measured"),
        ({"caption": None}, {"measure": False}, "plain"),
    ],
)
def test_caption_sources(build, rows, save, change, settings, source):
    (example,) = open_release(build(save([rows[0] | change]), **settings).path)
    assert example.caption_source == source
    assert example.text.startswith("(calm; ")


def test_a_holdout_that_lacks_the_subset_is_refused(build, rows, save, tmp_path):
    (tmp_path / "holdout.txt").write_text("scene-0")
    with pytest.raises(UsageError, match="did you mean 'plays:scene-0'"):
        build(save([rows[0] | {"subset": "plays"}]), holdout=tmp_path / "holdout.txt")


def test_shards_written_to_a_disk_that_is_not_shared_replace_nothing(build, rows, save, tmp_path):
    class Elsewhere:
        def map(self, function, tasks):
            yield from map(function, tasks)
            shutil.rmtree(tmp_path / ".release.next/data", ignore_errors=True)

    before = fingerprint(build(save(rows)).path)
    with pytest.raises(UsageError, match="must share"):
        build(save(rows), Elsewhere(), seed=1)
    assert fingerprint(tmp_path / "release") == before


def test_a_clip_too_long_to_train_on_is_flagged_and_points_to_cut(build, rows, save, tmp_path):
    (tmp_path / "in/audio/0.wav").write_bytes(wav_bytes(0, 121, 8000))
    result = build(save(rows[:2]))
    assert [open_release(result.path)[f"clip-{n}"].flags for n in range(2)] == [["too_long"], []]
    assert "packer cut" in result.advice[0]
