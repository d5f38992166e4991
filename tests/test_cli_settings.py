"""What `build` takes from packer.toml, the commands after it take too."""

import shutil

import pytest

from packer.cli.options import codec_of
from packer.pipeline.settings import load_settings
from tests.corpora import make_rows, sha256, write_jsonl
from tests.curate.planted import read_jsonl
from tests.support import TINY_CHECKPOINT, run_packer


@pytest.fixture
def project(tmp_path, build):
    """Audio that is found by hash, scores that are joined, and a custom codec. The scores are made up."""
    rows = make_rows(tmp_path, 3)
    for row in rows:
        row |= {"sha256": sha256((tmp_path / row.pop("audio")).read_bytes()), "voice": None, "split": "train"}
    write_jsonl(tmp_path / "clips.jsonl", rows)
    write_jsonl(tmp_path / "scores.jsonl", [{"sha256": r["sha256"], "Anger": n} for n, r in enumerate(rows)])
    (tmp_path / "packer.toml").write_text(
        f"input = 'clips.jsonl'\naudio = 'audio'\nannotations = 'scores.jsonl'\nvoice = 'ana'\n"
        f"codec = '{TINY_CHECKPOINT}'\n"
    )
    build(None, config=tmp_path / "packer.toml")
    return tmp_path


def test_curation_finds_the_audio_and_the_annotations(project):
    for source in ("clips.jsonl", "release"):
        flags = ("--out", "mined", "--axis", "Anger", "--max-step", 0.4, "--render")
        run_packer("mine", source, *flags, cwd=project)
        assert [row["clips"] for row in read_jsonl(project / "mined/clips.jsonl")] == [
            ["clip-0", "clip-1", "clip-2"]
        ]
    write_jsonl(project / "other.jsonl", [{"id": "a", "Fear": 1}])  # has no audio to join annotations by
    assert "Fear" in run_packer("rank", "other.jsonl", "--out", "ranks.json", cwd=project).stdout


def test_decoding_takes_the_checkpoint_only_if_it_made_the_release(project):

    run_packer("decode", "--id", "clip-0", "--out", "clip.wav", cwd=project)
    other = shutil.copytree(TINY_CHECKPOINT, project / "other")
    (other / "config.json").write_text((other / "config.json").read_text() + "\n")
    assert codec_of(project / "release", load_settings(codec=other)) is None
