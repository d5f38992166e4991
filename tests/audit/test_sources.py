"""A release against its input."""

import json
import shutil

import pytest

from packer.audit import verify
from packer.core.files import sha256_file
from packer.core.records import Rejection
from tests.audit.forge import errors_of
from tests.support import EXAMPLES

CLIP = "en-station-1"


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(EXAMPLES, tmp_path / "input") / "clips.jsonl"


def edit_rows(source, change):
    rows = [json.loads(line) for line in source.read_text().splitlines()]
    change(rows)
    source.write_text("".join(json.dumps(row) + "\n" for row in rows))


def found(release, source, **options):
    report = verify(release, sources=source, workers=1, **options)
    assert "sources" in report.stages
    return {(finding.check, finding.clip) for finding in report.errors}


def rows(change):
    return lambda source: edit_rows(source, change)


def recording(change):
    return lambda source: change(source.parent / f"audio/{CLIP}.mp3")


CHANGED_INPUT = {
    "a clip added": (rows(lambda r: r.append(r[0] | {"id": "new"})), ("source-missing", "new")),
    "a broken row added": (rows(lambda r: r.append({"id": "new"})), ("source-missing", "new")),
    "a clip removed": (rows(lambda r: r.pop(0)), ("source-extra", CLIP)),
    "another caption": (rows(lambda r: r[0].update(caption="Other.")), ("source-metadata", CLIP)),
    "a column added": (rows(lambda r: r[0].update(take=2)), ("source-metadata", CLIP)),
    "a byte added": (recording(lambda p: p.write_bytes(p.read_bytes() + b"\0")), ("source-audio", CLIP)),
    "a recording gone": (recording(lambda p: p.unlink()), ("source-audio", CLIP)),
}


@pytest.mark.parametrize(("change", "finding"), CHANGED_INPUT.values(), ids=CHANGED_INPUT)
def test_an_input_that_has_changed(sound_release, source, change, finding):
    change(source)
    assert found(sound_release, source) == {finding}


def shortened(forge):
    record = forge[CLIP].record
    record["samples"] -= 1
    record["duration_s"] = record["samples"] / 48_000


def recaptioned(forge):
    forge[CLIP].record["instruction"] = forge[CLIP].record["instruction"].replace("A low", "A high")


def moved_as_if_given(forge):
    forge[CLIP].row["split_source"] = "given"


# Each of these is a sound release by itself: only the input shows the fault.
FORGED = {
    "a clip dropped quietly": (lambda f: f.drop(CLIP), ("source-missing", CLIP)),
    "a clip made up": (lambda f: f.copy(CLIP, "new"), ("source-extra", "new")),
    "a rejection made up": (lambda f: f.rejections.append(Rejection("new", "bad")), ("source-extra", "new")),
    "a sample lost": (shortened, ("source-length", CLIP)),
    "another span": (lambda f: f[CLIP].record.update(start=1.0), ("source-span", CLIP)),
    "another hash": (lambda f: f[CLIP].record.update(audio_sha256="0" * 64), ("source-audio", CLIP)),
    "another language": (lambda f: f[CLIP].record.update(language="de"), ("source-metadata", CLIP)),
    "another caption": (recaptioned, ("source-metadata", CLIP)),
    "a word retimed": (lambda f: f[CLIP].sidecar["words"][1].update(start=0.4), ("source-metadata", CLIP)),
    "a raw record edited": (lambda f: f[CLIP].sidecar["source"].pop("voice"), ("source-metadata", CLIP)),
    "a split said to be given": (moved_as_if_given, ("source-metadata", CLIP)),
}


@pytest.mark.parametrize(("plant", "finding"), FORGED.values(), ids=FORGED)
def test_a_release_that_has_been_forged(forge, source, plant, finding):
    plant(forge)
    forge.seal()
    assert errors_of(verify(forge.folder)) == set()
    assert found(forge.folder, source) == {finding}


def test_speech_printed_as_a_pause_is_heard_again(forge, source):
    assert forge[CLIP].sidecar["measurements"]["unexplained_s"] == 0
    forge[CLIP].say("This train", end=0.7)
    forge.seal()
    assert errors_of(verify(forge.folder)) == set()
    assert ("source-pauses", CLIP) in found(forge.folder, source)


def test_a_script_without_spaces_must_keep_its_spacing(forge):
    clip = forge[CLIP]
    clip.say("今 天 好")
    clip.reword("今 天 好", "今天好")
    clip.record["transcript"] = "今天好"
    clip.sidecar["words"][1]["joined"] = True
    forge.seal()
    assert errors_of(verify(forge.folder)) == {"instruction-words"}
    clip.sidecar["words"][2]["joined"] = True
    forge.seal()
    assert errors_of(verify(forge.folder)) == set()


def test_a_release_of_whole_files_fails_against_an_input_of_spans(sound_release, source):
    edit_rows(source, lambda rows: rows[0].update(start=0.5))
    assert found(sound_release, source) >= {("source-span", CLIP), ("source-length", CLIP)}


def test_the_examples_pass_in_parallel(sound_release):
    report = verify(sound_release, sources=EXAMPLES, workers=2)
    assert (report.ok, report.clips, report.counts) == (True, 13, {"custom-codec": 1})


def test_the_lock_says_how_the_input_was_read(build, source, tmp_path):
    """Defaults, a holdout, a limit, rejections, annotations and one split built alone."""

    def change(rows):
        for row in rows:
            del row["language"], row["voice"]
        rows += [{"id": f"lost-{number}", "audio": "lost.mp3"} for number in range(3)]

    edit_rows(source, change)
    holdout, annotations = tmp_path / "holdout.txt", tmp_path / "scores.jsonl"
    holdout.write_text("station-1\nkitchen-1\n")
    records = ({"sha256": sha256_file(path), "note": 1} for path in (source.parent / "audio").iterdir())
    annotations.write_text("\n".join(map(json.dumps, records)))
    release = build(
        source, tmp_path / "out", language="de", voice="v", holdout=holdout, limit=14, seed=3,
        skip_bad=True, split="test", annotations=annotations, shards=2,
    )  # fmt: skip
    assert 0 < verify(release).clips < 13
    assert found(release, source, annotations=annotations) == set()
    assert {check for check, _ in found(release, source)} == {"source-metadata"}
