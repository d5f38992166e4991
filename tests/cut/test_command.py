import json
import os
from contextlib import closing

import msgspec
import numpy as np
import pytest
import soundfile

import packer
from packer import audio
from packer.audio import Audio
from packer.core.errors import DataError
from packer.core.text import word_error_rate
from packer.core.timebase import SPEECH_RATE, frame_count
from packer.corpus import Input, open_corpus
from packer.cut.plan import Lengths
from packer.models import vad
from packer.models.asr import Recogniser, listener
from packer.pipeline import cut as command
from packer.pipeline.settings import Settings
from tests.models.asr.signals import bursts, spoken
from tests.pipeline.runners import InProcess, NoModels
from tests.support import EXAMPLES, TINY_CHECKPOINT, run_packer

RATE = 22050
LINES = [
    "The ferry left the harbour well before first light.",
    "Nobody aboard had slept much during that stormy night.",
    "Gulls followed us until the coast was a line.",
    "By noon the cook had run out of coffee.",
]
STARTS = [1, 7, 13, 30]
WORDS = [word for line, start in zip(LINES, STARTS, strict=True) for word in spoken(line, start)]


def cut(source, out, lengths=Lengths(), runner=None, **settings):  # noqa: B008
    chosen = Settings(
        cache=out.parent / "cache", min_seconds=lengths.min_s, max_seconds=lengths.max_s, **settings
    )
    with closing(InProcess()) as own:
        return command.cut(source, out, chosen, runner or own)


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_manifest(folder, *rows):
    (folder / "takes.jsonl").write_bytes(b"\n".join(map(msgspec.json.encode, rows)))
    return folder / "takes.jsonl"


@pytest.fixture
def take(tmp_path):
    mono = bursts([(start, start + 3.6) for start in STARTS], 35, rate=RATE)
    soundfile.write(tmp_path / "take.wav", np.hstack([mono, mono / 2]), RATE, "PCM_16")
    return tmp_path / "take.wav"


@pytest.fixture
def hearing_the_lines(monkeypatch):
    def transcribe(pieces, done):
        return [[w for w in WORDS if piece.start <= w.start * SPEECH_RATE < piece.end] for piece in pieces]

    def any_sound_is_a_voice(speech):
        return np.ones(frame_count(speech.shape[0], vad.FRAME_SAMPLES), np.float32)

    monkeypatch.setattr(listener, "load_recogniser", lambda placement: Recogniser(transcribe))
    monkeypatch.setattr(vad, "speech_probabilities", any_sound_is_a_voice)


@pytest.mark.parametrize(("name", "written"), [("take.wav", ".flac"), ("take.mp3", ".wav")])
def test_given_words_are_cut_losslessly_and_without_a_model(take, tmp_path, name, written):
    audio.write(tmp_path / "take.mp3", audio.decode(take))
    row = {
        "audio": name,
        "words": WORDS,
        "events": [{"start": 10.5, "end": 11.5, "text": "sigh"}],
        "sentences": [{"start": 7, "end": 10.6, "cue": "weary"}],
        "voice": "anna",
        "script": "all of it",
        "studio": "B",
    }
    cuts = cut(Input(write_manifest(tmp_path, row)), tmp_path / "out", Lengths(3, 6), NoModels)
    rows, whole = lines_of(cuts.manifest), audio.decode(tmp_path / name)

    assert [row["transcript"] for row in rows] == LINES
    for position, row in enumerate(rows):
        first, last = (round(row[edge] * RATE) for edge in ("track_start", "track_end"))
        assert row["audio"].endswith(written)
        assert np.array_equal(
            audio.decode(tmp_path / "out" / row["audio"]).samples, whole.samples[first:last]
        )
        assert row["words"][0]["start"] + row["track_start"] == pytest.approx(STARTS[position])
        assert (row["track"], row["position"], row["voice"], row["studio"]) == ("take", position, "anna", "B")
        assert row["scenario"] == rows[0]["scenario"]
        assert not row.keys() & {"script", "language"}
    assert rows[1]["events"] == [
        {"start": pytest.approx(3.75, abs=1e-4), "end": pytest.approx(4.75, abs=1e-4), "text": "sigh"}
    ]
    assert [[s["cue"] for s in row.get("sentences", [])] for row in rows] == [[], ["weary"], [], []]
    rest = lines_of(tmp_path / "out/left-out.jsonl")
    total_s = sum(row["duration"] for row in rows) + sum(line["end"] - line["start"] for line in rest)
    assert total_s == pytest.approx(whole.duration_s, abs=1e-9)
    assert {line["reason"] for line in rest} == {"no_words"}


def test_subtitles_give_the_spelling_and_what_they_miss_or_get_wrong_is_left_out(take, hearing_the_lines):
    cues = [
        LINES[0].replace("harbour", "Harbor"),
        LINES[2],
        "Quite frankly, my dear, I prefer jam with scones.",
    ]
    take.with_suffix(".srt").write_text(
        "".join(f"{n}\n00:00:0{n},000 --> 00:00:0{n},900\n{cue}\n\n" for n, cue in enumerate(cues, 1))
    )
    cuts = cut(Input(take, voice="anna"), take.parent / "out")
    assert [row["transcript"] for row in lines_of(cuts.manifest)] == cues[:2]
    lost = [(round(line.end), line.reason) for line in cuts.accounts[0].left_out if line.reason != "no_words"]
    assert lost == [(11, "unrecognised_speech"), (34, "transcript_mismatch")]


def test_a_transcript_of_another_recording_is_refused(take, hearing_the_lines):
    take.with_suffix(".txt").write_text("Der Lappen liegt auf dem Eisschrank.")
    with pytest.raises(DataError, match="it has 6 words, 36 were heard"):
        cut(Input(take, voice="anna"), take.parent / "out")
    assert not (take.parent / "out").exists()


def test_bad_recordings_are_all_listed_and_the_good_one_is_cut(take, tmp_path):
    (tmp_path / "broken.wav").write_text("not audio")
    manifest = write_manifest(
        tmp_path,
        {"id": "../good", "audio": "take.wav", "words": WORDS},
        {"id": "broken", "audio": "broken.wav"},
        {"id": "changed", "audio": "take.wav", "sha256": "0" * 64},
        {"id": "zulu", "audio": "take.wav", "language": "zu"},
        {"id": "overrun", "audio": "take.wav", "words": spoken("late", 40)},
    )
    done = run_packer("cut", manifest, "--voice", "anna", "--out", tmp_path / "out", status=1, cwd=tmp_path)
    assert "4 of 5 recordings could not be cut" in done.stderr
    assert "--language" in done.stdout
    reasons = {line["id"]: line["reason"] for line in lines_of(tmp_path / "out/rejected.jsonl")}
    expected = {"broken": "not audio", "changed": "SHA-256", "zulu": "Zulu", "overrun": "40.4 s"}
    assert all(part in reasons[name] for name, part in expected.items())
    assert all(row["audio"].startswith("audio/good-") for row in lines_of(tmp_path / "out/clips.jsonl"))


def test_cutting_again_replaces_only_its_own_files(take, tmp_path):
    source, out = (
        Input(write_manifest(tmp_path, {"audio": "take.wav", "words": WORDS}), voice="anna"),
        tmp_path / "out",
    )
    cut(source, out, Lengths(3, 6))
    (out / "notes.txt").write_text("mine")
    rows = lines_of(cut(source, out, Lengths(10, 40)).manifest)
    assert [path.relative_to(out).as_posix() for path in out.rglob("*.flac")] == [rows[0]["audio"]]
    assert (out / "notes.txt").read_text() == "mine"
    assert (
        "not written by" in run_packer("cut", take, "--out", tmp_path, status=2, cwd=tmp_path.parent).stderr
    )


def test_a_bare_recording_is_cut_and_then_built_without_recognising_again(parakeet_weights, runner, tmp_path):
    examples = [row for row in lines_of(EXAMPLES / "clips.jsonl") if row["language"] == "en"][:4]
    parts = [audio.convert(audio.decode(EXAMPLES / row["audio"]), RATE) for row in examples]
    gap = np.zeros((RATE, 1), np.float32)
    audio.write(
        tmp_path / "take.flac", Audio(np.concatenate([x for part in parts for x in (part, gap)]), RATE)
    )

    cuts = cut(Input(tmp_path / "take.flac", voice="anna"), tmp_path / "out", Lengths(2, 7), runner)
    rows = lines_of(cuts.manifest)
    said = " ".join(word["text"] for row in examples for word in row["words"])
    assert word_error_rate(said, " ".join(row["transcript"] for row in rows)) <= 0.1
    assert len(rows) >= 3

    # With an empty model cache and no network, loading Parakeet would fail.
    offline = {**os.environ, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    run_packer(
        "build", cuts.manifest, "--language", "en", "--codec", TINY_CHECKPOINT, cwd=tmp_path, env=offline
    )
    release = packer.open_release(tmp_path / "release")
    built = [release[row["id"]] for row in rows]
    assert [example.transcript for example in built] == [row["transcript"] for row in rows]
    assert len({example.split for example in built}) == 1


def test_what_a_part_or_an_earlier_run_recognised_is_not_recognised_again(take, hearing_the_lines):
    settings = Settings(cache=take.parent / "cache", part=(0, 1))
    with closing(InProcess()) as runner:
        assert command.listen_to_part(Input(take, voice="anna"), settings, runner) == 1
    cuts = cut(Input(take, voice="anna"), take.parent / "out", Lengths(3, 6), NoModels, cached_only=True)
    assert [row["transcript"] for row in lines_of(cuts.manifest)] == LINES


def test_a_second_cut_destroys_nothing_unasked(take, tmp_path):
    def source(name):
        return Input(write_manifest(tmp_path, {"id": "talk", "audio": name, "words": WORDS}), voice="anna")

    audio.write(tmp_path / "other.wav", Audio(audio.decode(take).samples / 2, RATE))
    manifest = cut(source("take.wav"), out := tmp_path / "out", Lengths(3, 6)).manifest
    with pytest.raises(packer.UsageError, match="1 other input, such as 'talk'"):
        cut(source("other.wav"), out)
    (out / "fixed.jsonl").write_bytes(manifest.read_bytes())
    for own in (out / "fixed.jsonl", out / "audio"):
        with pytest.raises(packer.UsageError, match="would replace the input"):
            cut(Input(own), out, replace=True)
    manifest.write_text(manifest.read_text().replace("ferry", "Ferry"))
    with pytest.raises(packer.UsageError, match=r"clips\.jsonl was edited"):
        cut(source("take.wav"), out)
    assert len(lines_of(cut(source("other.wav"), out, Lengths(10, 40), replace=True).manifest)) == 1


def test_pieces_stay_together_without_their_manifest(take, tmp_path):
    def labels(path):
        with open_corpus(Input(path)) as corpus:
            assert len(corpus) == 4
            return {(clip.subset, clip.scenario, clip.split) for clip in corpus.clips()}

    row = {"audio": "take.wav", "words": WORDS, "subset": "sea", "scenario": "ferry", "split": "test"}
    cut(Input(write_manifest(tmp_path, row), voice="anna"), tmp_path / "pieces", Lengths(3, 6))
    run_packer("init", "pieces", cwd=tmp_path)
    assert labels(tmp_path / "clips.csv") == labels(tmp_path / "pieces/audio") == {("sea", "ferry", "test")}
    (home,) = (tmp_path / "pieces/audio").rename(tmp_path / "moved").iterdir()
    assert labels(tmp_path / "moved") == labels(home) == {(None, home.name, None)}
