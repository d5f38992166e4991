import csv
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from packer.core.errors import UsageError
from packer.core.output import output_folder, write_csv


def fill(out, *names, command="mine", **options):
    with output_folder(out, command, **options) as folder:
        for name in names:
            (folder / name).write_text("ours")


def listing(out):
    return {path.name: path.read_text() for path in out.iterdir() if path.name != ".packer-output.json"}


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    write_csv(tmp_path / "t.csv", ["=a"], [["=1+1", " @x", "-ä", 'say "a,b"', -0.5, None, float("nan")]])
    with (tmp_path / "t.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file)) == [["'=a"], ["'=1+1", "' @x", "'-ä", 'say "a,b"', "-0.5", "", ""]]


def test_a_second_run_replaces_its_own_files_only(tmp_path):
    fill(tmp_path, "old", "both")
    (tmp_path / "notes").write_text("theirs")
    fill(tmp_path, "both", "new")
    assert listing(tmp_path) == {"both": "ours", "new": "ours", "notes": "theirs"}
    with pytest.raises(UsageError, match="notes was not written by"):
        fill(tmp_path, "notes")
    assert listing(tmp_path) == {"both": "ours", "new": "ours", "notes": "theirs"}


def test_foreign_folders_and_inputs_are_refused(tmp_path):
    fill(out := tmp_path / "out", "clips.jsonl")
    for folder, options in (
        (tmp_path, {}),
        (out / "clips.jsonl", {}),
        (out, {"command": "contrast"}),
        (out, {"sources": [out / "clips.jsonl"]}),
        (out, {"sources": [tmp_path]}),
    ):
        with pytest.raises(UsageError, match="--out"):
            fill(folder, "new", **options)


def test_an_out_below_a_file_is_wrong_usage(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="file is a file"), output_folder(tmp_path / "file/out", "cut"):
        pass


def test_an_edited_file_is_never_replaced_unasked(tmp_path):
    fill(tmp_path, "clips.jsonl", command="cut")
    (tmp_path / "clips.jsonl").write_text("mine")
    for replace in (None, False):
        with pytest.raises(UsageError, match="was edited after") as raised:
            fill(tmp_path, "clips.jsonl", command="cut", replace=replace)
        assert ("--replace" in str(raised.value)) == (replace is False)
    assert listing(tmp_path) == {"clips.jsonl": "mine"}
    fill(tmp_path, "clips.jsonl", command="cut", replace=True)
    assert listing(tmp_path) == {"clips.jsonl": "ours"}


def test_an_edit_during_the_work_is_noticed(tmp_path):
    fill(tmp_path, "tiers.csv")
    with pytest.raises(UsageError, match="was edited after"), output_folder(tmp_path, "mine"):
        (tmp_path / "tiers.csv").write_text("mine")
    assert listing(tmp_path) == {"tiers.csv": "mine"}


def test_the_results_of_other_inputs_go_only_with_replace(tmp_path):
    fill(tmp_path, "a", made_from={"1": "talk"}, replace=False)
    fill(tmp_path, "a", "b", made_from={"1": "talk", "2": "interview"}, replace=False)
    with pytest.raises(UsageError, match="1 other input, such as 'talk'"):
        fill(tmp_path, "b", made_from={"2": "interview"}, replace=False)
    fill(tmp_path, "b", made_from={"2": "interview"}, replace=True)
    assert listing(tmp_path) == {"b": "ours"}

    (tmp_path / ".packer-output.json").write_text('{"command": "mine", "files": ["b"]}')
    with pytest.raises(UsageError, match=r"packer 0\.1"):
        fill(tmp_path, "c", made_from={"2": "interview"}, replace=False)
    fill(tmp_path, "c")
    assert listing(tmp_path) == {"c": "ours"}


@pytest.mark.parametrize("renames", range(5))
def test_subfolders_are_never_half_there_or_mixed(tmp_path, monkeypatch, renames):
    def write(version):
        with output_folder(tmp_path, "export") as folder:
            for name in ("train/a", "train/b", "test/a", "test/b"):
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_text(version)

    def interrupted(path, target):
        if next(calls) == renames:
            raise KeyboardInterrupt
        return rename(path, target)

    write("old")
    calls, rename = count(), Path.rename
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(Path, "rename", interrupted)
        write("new")
    assert all(len(list(folder.iterdir())) == 2 for folder in tmp_path.glob("t*"))
    assert {path.read_text() for path in tmp_path.glob("*/*")} <= {"old" if renames < 2 else "new"}
    (tmp_path / "train").mkdir(exist_ok=True)
    (tmp_path / "train/mine").write_text("last")
    write("last")
    assert [path.read_text() for path in tmp_path.glob("*/*")] == ["last"] * 5
