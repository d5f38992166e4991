"""Exports of audio: what is in the files, and that `datasets` reads them."""

import csv
import io
import shutil
import sys
from itertools import pairwise
from types import SimpleNamespace

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import soundfile
import soxr

import packer
from packer import DataError, UsageError, audio
from packer.audio.recordings import AudioRef
from packer.corpus import Input
from packer.export import batches, export, originals
from tests.corpora import fingerprint, make_rows, wav_bytes, write_jsonl
from tests.export.test_export import read_jsonl
from tests.support import EXAMPLES

SOURCES = Input(EXAMPLES)
FORMATS = ["audiofolder", "parquet", "ljspeech"]


def read_export(folder, format):
    """For each split, a list of (id or file name, text, samples, rate)."""
    found = {}
    for split in (path for path in folder.iterdir() if path.is_dir()):
        if format == "parquet":
            rows = pq.read_table(sorted(split.iterdir())).to_pylist()
            clips = [(row["id"], row["text"], io.BytesIO(row["audio"]["bytes"])) for row in rows]
        elif format == "audiofolder":
            rows = read_jsonl(split / "metadata.jsonl")
            clips = [(row["id"], row["text"], split / row["file_name"]) for row in rows]
        else:
            rows = [line.split("|") for line in (split / "metadata.csv").read_text().splitlines()]
            clips = [(name, text, split / f"wavs/{name}.wav") for name, _, text in rows]
        found[split.name] = [(name, text, *soundfile.read(file, dtype="int16")) for name, text, file in clips]
    return found


@pytest.mark.parametrize(
    ("format", "rate"), [("audiofolder", None), ("parquet", 16_000), ("ljspeech", 22_050)]
)
def test_each_clip_is_in_its_own_split_at_its_true_length(release, tmp_path, format, rate):
    export(release, format, tmp_path, sources=SOURCES, sample_rate=rate)
    found = read_export(tmp_path, format)
    assert {split: {clip[0] for clip in clips} for split, clips in found.items()} == {
        split: {example.id for example in release.split(split)} for split in release.manifest.splits
    }
    for name, text, samples, found_rate in (clip for clips in found.values() for clip in clips):
        original = audio.decode(EXAMPLES / f"audio/{name}.mp3")
        expected = soxr.resample(original.samples.mean(axis=1), original.rate, rate or 48_000)
        assert (text, found_rate) == (release[name].transcript, rate or 48_000)
        assert len(samples) == (len(expected) if rate else release[name].samples)
        np.testing.assert_allclose(samples / 32768, expected.clip(-1, 1), atol=1e-4)


def test_datasets_loads_every_format(release, tmp_path, monkeypatch):
    # `datasets` imports torchcodec even to note a file's path, and PyPI's build of it needs CUDA.
    monkeypatch.setitem(sys.modules, "torchcodec", SimpleNamespace())
    monkeypatch.setitem(sys.modules, "torchcodec.encoders", SimpleNamespace(AudioEncoder=None))

    def load(format, builder=None, pattern=None, sources=SOURCES, **options):
        out = tmp_path / f"{format}-{'audio' if sources else 'codes'}"
        export(release, format, out, sources=sources)
        files = pattern and {split: str(out / pattern.format(split)) for split in release.manifest.splits}
        loaded = datasets.load_dataset(
            builder or str(out), data_files=files, cache_dir=tmp_path / "hf", **options
        )
        assert {split: len(rows) for split, rows in loaded.items()} == {
            "train": 9,
            "validation": 2,
            "test": 2,
        }
        return loaded["test"]

    for format in "audiofolder", "parquet":
        rows = load(format)
        assert isinstance(rows.features["audio"], datasets.Audio)
        for row in rows.cast_column("audio", datasets.Audio(decode=False)):
            example, (content, path) = release[row["id"]], row["audio"].values()
            assert soundfile.info(io.BytesIO(content) if content else path).frames == example.samples
            assert (row["voice"], row["instruction"]) == (example.voice, example.instruction)
    for row in load("parquet", sources=None):
        assert row["codes"] == release[row["id"]].codes.tolist()
        assert row["text"] == release[row["id"]].transcript
    for row in load("ljspeech", "csv", "{}/metadata.csv", sep="|", names=["id", "voice", "text"]):
        assert (row["voice"], row["text"]) == (release[row["id"]].voice, release[row["id"]].transcript)
    for row in load("moss-jsonl", "json", "{}.jsonl", sources=None):
        assert row["audio_codes"] == release[row["id"]].codes.tolist()


def test_parquet_has_the_codes_of_any_codec(mimi_release, tmp_path):
    export(mimi_release, "parquet", tmp_path, "test")
    table = pq.ParquetFile(*(tmp_path / "test").iterdir()).read()
    assert table["codes"].to_pylist() == [example.codes.tolist() for example in mimi_release.split("test")]
    assert b'"name":"mimi"' in table.schema.metadata[b"codec"]


def test_awkward_ids_voices_and_texts(build, tmp_path):
    ids = ["../up", "Take", "take", "日本", "a" * 200]
    texts = ['"Go', "a|b", '"So," she', "x", "y"]
    voices = ["a|b", "a b", None, "$(rm)", "a|b"]
    rows = [
        row
        | {"id": name, "voice": voice, "split": "train", "words": [{"text": text, "start": 0, "end": 0.4}]}
        for row, name, text, voice in zip(make_rows(tmp_path, 5), ids, texts, voices, strict=True)
    ]
    manifest = write_jsonl(tmp_path / "m.jsonl", rows)
    release = packer.open_release(build(manifest).path)
    export(release, "ljspeech", tmp_path / "out", sources=Input(manifest), sample_rate=16_000)
    lines = (tmp_path / "out/train/metadata.csv").read_text().splitlines()
    cells = list(csv.reader(lines, delimiter="|"))
    assert cells == [line.split("|") for line in lines]
    assert [text for _, _, text in cells] == ["“Go", "a b", "“So,” she", "x", "y"]
    assert len({name.lower() for name, _, _ in cells}) == 5 and len({voice for _, voice, _ in cells}) == 4
    for (name, _, _), row in zip(cells, rows, strict=True):  # 16 bits at the file's own rate lose nothing
        exported = soundfile.read(tmp_path / f"out/train/wavs/{name}.wav")[0]
        assert np.array_equal(exported, soundfile.read(tmp_path / row["audio"])[0])


def test_spans_are_cut_to_the_sample_from_one_decoding(build, tmp_path, monkeypatch):
    (tmp_path / "long.wav").write_bytes(wav_bytes(0, seconds=6))
    edges = [0, *np.sort(np.random.default_rng(0).choice(np.arange(1, 12), 5, False)) * 8000 + 37, 96_000]
    spans = {f"s{number}": span for number, span in enumerate(pairwise(map(int, edges)))}
    given = {"audio": "long.wav", "language": "en", "split": "train", "words": [], "caption": "A tone."}
    rows = [given | {"id": name, "start": a / 16_000, "end": b / 16_000} for name, (a, b) in spans.items()]
    manifest = write_jsonl(tmp_path / "m.jsonl", rows)
    release, whole = (
        packer.open_release(build(manifest).path),
        soundfile.read(tmp_path / "long.wav", dtype="int16")[0],
    )
    decodings, blocks = [], AudioRef.blocks
    monkeypatch.setattr(AudioRef, "blocks", lambda *arguments: decodings.append(1) or blocks(*arguments))
    monkeypatch.setattr(batches, "_CLIPS", 2)
    for rate in 16_000, 22_050:
        export(release, "parquet", tmp_path / "out", sources=Input(manifest), sample_rate=rate)
        clips = {name: samples for name, _, samples, _ in read_export(tmp_path / "out", "parquet")["train"]}
        for name, (start, end) in spans.items():
            assert len(clips[name]) == round((end - start) * rate / 16_000)
            assert rate != 16_000 or np.array_equal(clips[name], whole[start:end])
    assert len(decodings) == 2


def test_recordings_are_found_by_hash_and_never_guessed(release, tmp_path):
    moved = tmp_path / "moved"
    moved.mkdir()
    for number, example in enumerate(release.split("test")):
        shutil.copy(EXAMPLES / f"audio/{example.id}.mp3", moved / f"{number}.mp3")
    assert export(release, "parquet", tmp_path / "out", "test", sources=Input(moved)).clips == {"test": 2}
    (moved / "0.mp3").write_bytes(wav_bytes(0))
    with pytest.raises(
        DataError, match=f"lacks the audio of 1 clip, such as '{release.split('test')[0].id}'"
    ):
        export(release, "parquet", tmp_path / "out", "test", sources=Input(moved))
    with pytest.raises(UsageError, match="holds the input"):
        export(release, "parquet", tmp_path / "out", "test", sources=Input(tmp_path / "out/test"))


@pytest.mark.parametrize("format", FORMATS)
def test_an_interrupted_export_changes_nothing(release, tmp_path, monkeypatch, format):
    export(release, format, tmp_path / "earlier", "test", sources=SOURCES, sample_rate=8000)
    before, encode, allowed = fingerprint(tmp_path), originals._encode, iter([True, True, False] * 2)

    def interrupted(*arguments):
        if not next(allowed):
            raise KeyboardInterrupt
        return encode(*arguments)

    monkeypatch.setattr(originals, "_encode", interrupted)
    for out in "earlier", "new":
        with pytest.raises(KeyboardInterrupt):
            export(release, format, tmp_path / out, sources=SOURCES)
    assert fingerprint(tmp_path) == before and not (tmp_path / "new").exists()


def test_processes_write_the_same_audio(release, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_CLIPS", 2)
    export(release, "audiofolder", tmp_path / "alone", sources=SOURCES)
    monkeypatch.setattr(batches, "workers", lambda *_: 2)
    export(release, "audiofolder", tmp_path / "together", sources=SOURCES)
    assert fingerprint(tmp_path / "alone") == fingerprint(tmp_path / "together")


@pytest.mark.parametrize(("free_gb", "expected"), [(0.1, 1), (3, 10), (500, 64)])
def test_workers_follow_the_free_memory(release, monkeypatch, free_gb, expected):
    monkeypatch.setattr(batches, "_WORTH_PROCESSES_BYTES", 0)
    monkeypatch.setattr(batches, "usable_cores", lambda: 64)
    monkeypatch.setattr(batches, "usable_memory_bytes", lambda: free_gb * 1e9)
    assert batches.workers(release, with_audio=False) == expected
