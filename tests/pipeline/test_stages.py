"""Stages: each has its own key, a new one is a class and a line, and progress follows the audio."""

import shutil
from contextlib import closing

import numpy as np
import pytest

import packer
from packer import UsageError, open_release
from packer.core import package
from packer.core.errors import ClipError
from packer.pipeline import stages
from packer.pipeline.meter import DECODING, Meter
from packer.pipeline.stages.codes import Encoding
from packer.pipeline.stages.stage import Stage
from tests.corpora import make_rows, write_jsonl
from tests.pipeline.runners import InProcess, NoModels

SEEN = []


class Peak(Stage, frozen=True):
    name = "peak"
    activity = "Finding peaks"
    needs = ("codes",)
    columns = ("voice",)
    measures = ("peak", "peak_frames")

    def identity(self):
        return 1

    def run(self, model, clips, advance):
        SEEN.extend(clip.cells["voice"] for clip in clips)
        return [
            ClipError("it is mute")
            if clip.cells["voice"] == "mute"
            else np.array([np.abs(clip.audio[:]).max(), len(clip.results["codes"].codes)], float).tobytes()
            for clip in clips
        ]

    def measurements(self, result):
        return dict(zip(self.measures, np.frombuffer(result).tolist(), strict=True))


@pytest.fixture
def rows(tmp_path):
    return make_rows(tmp_path / "in", 8)


@pytest.fixture
def save(tmp_path):
    return lambda rows: write_jsonl(tmp_path / "in/clips.jsonl", rows)


def test_a_new_stage_is_one_class_and_one_line(build, rows, save, monkeypatch):
    build(save(rows))
    monkeypatch.setattr(stages, "STAGES", (*stages.STAGES, Peak))
    release = open_release(build(save(rows), NoModels).path)
    index = release.index(["peak", "peak_frames", "frames"]).to_pydict()
    assert index["peak"] == pytest.approx([0.3] * 8, abs=0.01) and index["peak_frames"] == index["frames"]
    assert packer.verify(release).ok

    SEEN.clear()
    rows[0]["caption"], rows[1]["voice"] = "Another caption.", "mute"
    result = build(save(rows), NoModels, skip_bad=True, where="peak_frames < 10")
    assert SEEN == ["mute"]  # only what the stage is given is in its key
    assert [(r.id, r.check) for r in result.rejections] == [
        ("clip-1", "input"),
        ("clip-5", "where"),
        ("clip-6", "where"),
    ]


def test_only_the_libraries_that_a_stage_uses_are_in_its_key(build, rows, save):
    def encoded(count, **libraries):
        with closing(InProcess(**libraries)) as runner:
            return build(save(rows[:count]), runner).run.encoded_clips

    assert [encoded(4), encoded(5, transformers="99"), encoded(6, torch="99")] == [4, 1, 6]


def test_editing_the_command_line_reads_and_composes_nothing_again(tmp_path, monkeypatch):
    copy = shutil.copytree(
        package._PACKAGE, tmp_path / "packer", ignore=shutil.ignore_patterns("__pycache__")
    )
    monkeypatch.setattr(package, "_PACKAGE", copy)

    def digests_after_editing(name):
        with (copy / name).open("a") as file:
            file.write("# a comment\n")
        return [
            package.code_digest.__wrapped__(f"packer.{module}")
            for module in ("corpus.scan", "pipeline.texts")
        ]

    scan, text = digests_after_editing("cli/build.py")
    assert digests_after_editing("cli/build.py") == [scan, text]
    worded = digests_after_editing("instruction/rendering.py")
    assert worded[0] == scan and worded[1] != text
    assert digests_after_editing("core/deflate.py")[0] != scan


def test_other_codebooks_load_no_model_and_keep_the_first_ones(build, rows, save):
    twelve = open_release(build(save(rows)).path)["clip-3"].codes
    for count in (5, 16):
        release = open_release(build(save(rows), NoModels, codebooks=count).path)
        codes = release["clip-3"].codes
        assert codes.shape[1] == release.manifest.codec.codebooks == count
        assert np.array_equal(codes[:, :12], twelve[:, :count])
    with pytest.raises(UsageError, match="--codebooks"):
        build(save(rows), NoModels, codebooks=99)


def test_a_condition_on_the_input_saves_the_work_and_one_on_the_index_is_applied_after_it(build, rows, save):
    rows = [row | {"Take": f"{n}", "scores": {"dnsmos": n / 2}} for n, row in enumerate(rows)]
    result = build(save(rows), where="take < 6 and dnsmos > 0 and voice != 'voice-2'")
    assert (result.run.encoded_clips, {r.check for r in result.rejections}) == (3, {"where"})
    release = open_release(build(save(rows), where="duration_s > 0.62 and loudness < 0 and take != 4").path)
    assert sorted(example.id for example in release) == ["clip-3", "clip-5", "clip-6"]
    assert packer.verify(release, sources=save(rows), workers=1).errors == []
    for wrong, message in {"duraton_s < 1": "duration_s", "flags": "true or false"}.items():
        with pytest.raises(UsageError, match=message):
            build(save(rows), NoModels, where=wrong)
    with pytest.raises(UsageError, match="does not measure"):
        build(save(rows), NoModels, where="pitch > 100", measure=False)


def test_a_build_says_where_it_runs(build, rows, save, capsys):
    build(save(rows), precision="auto")
    assert "kernels" in (first := capsys.readouterr().err) and "Running on cpu" in first
    build(save(rows), NoModels)
    assert "No model needs to run" in capsys.readouterr().err


def test_the_time_left_ignores_loading_and_corrects_the_guessed_lengths():
    meter = Meter([Encoding("mimi", None)], {DECODING: 1000, "codes": 1000}, workers=2, cores=4)
    meter.add("decoding 200 0.1 100")  # the clips are twice as long as their sizes suggested
    meter.add("codes 0 0 0")
    assert meter.line(95) == "Encoding: 0/2,000 s of audio in 0:01:35"
    meter.add("codes 100 10 0")
    assert meter.line(105) == "Encoding: 100/2,000 s of audio in 0:01:45, 0:01:35 left"
