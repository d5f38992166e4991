"""Recordings whose instructions used to be untrue of them, built with the real recogniser."""

import json
import re

import pytest

import packer
from packer.core.errors import UsageError
from packer.pipeline.build import ClipsRejected, run_build
from packer.pipeline.settings import load_settings
from tests.corpora import write_jsonl
from tests.support import TINY_CHECKPOINT

CASES = (
    *("transcript-skips-speech", "given-words-skip-speech", "whisperx-last-numeral", "whisper-word-times"),
    *("abbreviations", "chinese-spaces", "wrong-language", "invented-word", "inverted-stereo"),
    "second-audio-track",
)
SLOW = "but who cares um this is me talking really slow"


@pytest.fixture(scope="module")
def manifest(external_data, tmp_path_factory):
    cases, speech = external_data / "cases", external_data / "data/speech"
    rows = [
        row | {"audio": str(cases / case / row["audio"])}
        for case in CASES
        for row in map(json.loads, (cases / case / "clips.jsonl").read_text("utf-8").splitlines())
    ]
    for path in (cases / "brackets").iterdir():
        if path.suffix != ".txt":
            text = path.with_suffix(".txt").read_text("utf-8")
            rows.append({"id": path.stem, "audio": str(path), "language": "en", "transcript": text})
    skips = next(row for row in rows if row["id"] == "16-given")
    rows += [
        skips | {"id": "authored", "events": []},
        skips | {"id": "unfinished", "words": None, "transcript": "the earliest book printed with"},
        {"id": "twelve", "audio": str(speech / "de/emodb_08a02Na.wav"), "language": "de", "transcript": "12"},
        {"id": "unlabelled", "audio": str(speech / "de/thorsten_whisper.wav")},
        {"id": "paces", "audio": str(speech / "en/mfa_acoustic_corpus.wav"), "end": 12, "language": "en",
         "transcript": "this is the acoustic corpus i'm talking pretty fast here there's nothing going else "
         f"going on we're just yknow there's some speech errors {SLOW} and slightly"},
    ]  # fmt: skip
    return write_jsonl(
        tmp_path_factory.mktemp("truth") / "clips.jsonl", [row | {"split": "train"} for row in rows]
    )


@pytest.fixture(scope="module")
def build(manifest, runner, parakeet_weights, whisper_weights):
    def run(name, **settings):
        places = {"out": manifest.parent / name, "cache": manifest.parent / "cache"}
        return run_build(load_settings(input=manifest, codec=TINY_CHECKPOINT, **places, **settings), runner)

    return run


@pytest.fixture(scope="module")
def built(build):
    return build("release", skip_bad=True)


@pytest.fixture(scope="module")
def release(built):
    return packer.open_release(built.path)


@pytest.fixture(scope="module")
def examples(release):
    return {example.id: example for example in release}


def spoken_lines(example):
    return re.findall(r"^\((.*); [\d.]+ seconds duration\) (.*)$", example.text, re.MULTILINE)


def measured(release, name):
    index = release.index()
    return dict(zip(index["id"].to_pylist(), index[name].to_pylist(), strict=True))


def test_what_would_be_false_is_left_out_and_says_why(built):
    checks = {rejection.id: rejection.check for rejection in built.rejections}
    assert {checks.pop("fr"), checks.pop("sk")} <= {"language", "unclear_speech"}  # heard as gibberish
    assert checks == {
        "16-skip2": "missing_speech",
        "16-given": "missing_speech",
        "unfinished": "missing_speech",
        "twelve": "text_mismatch",
        "de-as-en": "language",
    }
    reasons = {rejection.id: rejection.reason for rejection in built.rejections}
    assert re.search(r"from 4\.\d+ s to 6\.\d+ s: 'or forty.two line Bible", reasons["16-skip2"])
    assert "sounds like German" in reasons["de-as-en"]


@pytest.mark.parametrize(
    ("clip", "lines"),
    [
        ("de-abbr", ["Das kostet z. B. 325 €."]),
        ("mr", ["Mr. Brown met Dr. Green on Tuesday."]),
        ("zh", ["今天天气很好。", "我们去公园吧。"]),
        ("giga", ["WHY, IT MIGHT HAVE BEEN IN THE WORKHOUSE."]),
        ("square", ["You don't mean that you thought me so silly"]),
        ("midstop", ["The earliest book printed with"]),
        ("laugh", ["montreal", "forced", "aligner"]),
    ],
)
def test_the_lines_are_what_was_said(examples, clip, lines):
    assert [words for _, words in spoken_lines(examples[clip])] == lines


def test_the_audio_that_was_meant_is_heard(examples):
    for clip in ("inv", "tracks-default2"):
        assert "thought me so silly" in examples[clip].transcript


def test_laughter_is_a_burst_under_its_tag(examples):
    assert examples["laugh"].text.count('("laughter", ') == 4


def test_given_times_are_mended_and_the_raw_ones_kept(release):
    last = release.sidecar("wx-num-last").words[-1]
    assert (last.text, last.start, last.end) == ("1455.", 6.93, pytest.approx(8.39, abs=0.1))
    for clip in ("hf-none", "backstep", "17-560ms"):
        words = release.sidecar(clip).words
        assert len(words) == 4
        assert 1.6 < words[-1].end <= 1.783
    assert release.sidecar("17-560ms").words[-1].raw_end == 2.34


def test_a_cue_is_measured_on_its_own_line(examples):
    lines = spoken_lines(examples["paces"])
    assert "fast" in lines[0][0]
    assert "slow" in lines[-1][0] and "really slow" in lines[-1][1]


def test_a_language_that_is_not_given_is_detected(examples):
    assert examples["unlabelled"].language == "de"
    assert "speaks German" in examples["unlabelled"].instruction


def test_an_authors_timeline_is_printed_as_given_and_measured(release, examples):
    assert "[6.22 seconds pause]" in examples["authored"].text
    unexplained_s = measured(release, "unexplained_s")
    assert unexplained_s.pop("authored") > 5
    assert max(unexplained_s.values()) < 0.2
    assert measured(release, "text_wer")["wrong"] == 0.25


def test_it_verifies_against_its_sources(built, manifest):
    assert packer.verify(built.path, sources=manifest).ok


def test_too_many_left_out_stop_the_build_unless_they_are_kept(build):
    with pytest.raises(ClipsRejected, match=r"(?s)over a quarter.*--keep missing_speech"):
        build("stopped")
    with pytest.raises(UsageError, match="can be kept"):
        build("stopped", keep="leak")
    kept = build("kept", keep=["missing-speech"])
    release = packer.open_release(kept.path)
    assert {example.id for example in release if "missing_speech" in example.flags} == {
        "16-skip2",
        "16-given",
        "unfinished",
    }
    assert measured(release, "unexplained_s")["16-skip2"] > 1.5
    assert "--keep missing_speech" in (kept.path / "README.md").read_text("utf-8")
