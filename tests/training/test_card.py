"""The card as its readers meet it."""

import getpass
import re
import socket
from pathlib import Path

import packer
from tests.corpora import make_rows, write_jsonl
from tests.support import ROOT


def test_its_snippet_runs(release, monkeypatch, capsys):
    card = (release.path / "README.md").read_text("utf-8")
    monkeypatch.chdir(release.path)
    (snippet,) = re.findall(r"```python\n(.*?)```", card, re.DOTALL)
    exec(snippet, {})
    printed = capsys.readouterr().out
    assert release[0].instruction in printed and f"({release[0].frames}, 12)" in printed


def test_it_states_the_totals_and_assumes_no_licence(release):
    card = (release.path / "README.md").read_text("utf-8")
    frames = sum(example.frames for example in release)
    assert re.search(rf"^\| all \| 13 \|.*\| {frames} \|", card, re.MULTILINE)
    assert "\nlicense:" not in card and "No licence has been stated" in card


def test_a_release_says_nothing_of_the_machine_that_made_it(build, tmp_path, monkeypatch):
    monkeypatch.setenv("LOGNAME", "made-up-login")
    home = tmp_path / getpass.getuser()
    rows = [row | {"audio": str(home / row["audio"])} for row in make_rows(home, 6)]
    (home / "audio/0.wav").unlink()
    (home / "audio/1.wav").write_bytes(b"not audio")
    rows[2]["words"] = str(home / "missing.json")
    (home / "holdout.txt").write_text("scene-2\n")
    manifest = write_jsonl(home / "m.jsonl", rows)
    options = {"skip_bad": True, "holdout": home / "holdout.txt", "ratios": "1,0,0"}
    folder = build(manifest, out=home / "release", **options).path

    release = packer.open_release(folder)
    assert len(release.rejections) == 3
    texts = {path.name: path.read_text("latin-1") for path in folder.rglob("*") if path.is_file()}
    texts["index"] = str(release.index().to_pylist())
    texts["sidecars"] = str([release.sidecar(position) for position in range(len(release))])
    local = ("made-up-login", str(tmp_path), f"{ROOT}/", f"{Path.home()}/", f'"{socket.gethostname()}"')
    assert [(name, word) for name, text in texts.items() for word in local if word in text] == []
