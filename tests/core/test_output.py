import csv

import pytest

from packer.core.errors import UsageError
from packer.core.output import output_folder, write_csv


def fill(out, *names, command="mine", sources=()):
    with output_folder(out, command, sources) as folder:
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
