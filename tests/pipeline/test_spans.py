"""A clip may be a span of a recording."""

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import packer
from packer import DataError, audio, open_release
from packer.audio import recordings
from packer.audio.recordings import split_spans
from packer.corpus import Input, open_corpus
from packer.pipeline import unit
from packer.pipeline.build import ClipsRejected
from tests.corpora import WORDS, sha256, wav_bytes, write_jsonl
from tests.pipeline.runners import InProcess, NoModels

RATE = 22050
ROW = {
    "audio": "long.wav",
    "language": "de",
    "caption": "A made-up take.",
    "words": WORDS,
    "sentences": [{"start": 0.05, "end": 0.4, "cue": "calm"}],
}


@pytest.fixture
def save(tmp_path):
    (tmp_path / "long.wav").write_bytes(wav_bytes(0, 8, RATE, channels=2))
    return lambda *rows: write_jsonl(tmp_path / "clips.jsonl", [ROW | row for row in rows])


@given(
    st.lists(st.tuples(st.integers(0, 998), st.integers(1, 999)), min_size=1, max_size=6), st.integers(1, 400)
)
def test_spans_are_the_recordings_own_samples_in_any_order_and_overlap(spans, block):
    samples = np.arange(2000, dtype=np.float32).reshape(-1, 2)
    spans = [(start, min(start + length, 1000)) for start, length in spans]
    blocks = (audio.Audio(samples[at : at + block], 1000) for at in range(0, 1000, block))
    found = split_spans(blocks, [(start / 1000, end / 1000) for start, end in spans])
    for (start, end), own in zip(spans, found, strict=True):
        assert np.array_equal(np.concatenate([part.samples for part in own]), samples[start:end])


def test_a_span_gives_the_codes_of_the_same_samples_saved_as_a_file(build, save, tmp_path):
    spans = {"a": (0, 1.003), "b": (0.5, 6.77), "c": (7.1, None)}
    samples = audio.decode(tmp_path / "long.wav").samples
    rows = [{"id": "offset", "offset": 0.5, "duration": 6.27}]
    for name, (start, end) in spans.items():
        soundfile.write(
            tmp_path / f"{name}.wav", samples[round(start * RATE) : end and round(end * RATE)], RATE
        )
        rows += [{"id": name, "start": start, "end": end}, {"id": f"{name} saved", "audio": f"{name}.wav"}]
    release = open_release(build(save(*rows), ratios="1,0,0").path)
    for name, bounds in spans.items():
        span, saved = release[name], release[f"{name} saved"]
        assert np.array_equal(span.codes, saved.codes) and span.instruction == saved.instruction
        assert (span.samples, (span.start, span.end)) == (saved.samples, bounds)
    assert np.array_equal(release["offset"].codes, release["b"].codes)
    assert packer.verify(release, sources=tmp_path / "clips.jsonl", workers=1).errors == []


def test_a_recording_is_decoded_once_and_its_spans_are_committed_as_they_go(
    build, save, tmp_path, monkeypatch
):
    decoded, stream = [], recordings.stream
    monkeypatch.setattr(recordings, "stream", lambda *given: decoded.append(1) or stream(*given))
    monkeypatch.setattr(unit, "UNIT_CLIPS", 10)
    run = build(save(*({"offset": n / 10, "duration": 0.45} for n in range(40))), InProcess()).run
    assert (len(decoded), run.encoded_clips) == (1, 40)
    assert sum(b'"precision"' in pack.read_bytes() for pack in (tmp_path / "cache").glob("*.pack")) == 4


def test_spans_without_ids_are_named_by_their_times_and_stay_in_one_split(build, save):
    rows = [{"offset": n + 0.25, "duration": 0.5} for n in range(7)]
    release = open_release(build(save(*rows), ratios="1,1,1").path)
    assert min(example.id for example in release) == "long-00000250-00000750"
    assert (len(release), len({example.split for example in release})) == (7, 1)


@pytest.mark.parametrize(
    ("other", "leaks"),
    [
        ({"offset": 0.8, "duration": 2}, False),  # 0.1 + 0.7 is not 0.8 in floating point
        ({"start": 0.79, "end": 2}, True),
        ({"start": 0.2, "end": 0.7}, True),
        ({"end": 0.6}, True),
        ({}, True),
    ],
)
def test_spans_that_overlap_in_two_splits_are_a_leak(build, save, other, leaks):
    first = {"id": "a", "offset": 0.1, "duration": 0.7, "scenario": "a", "split": "train"}
    manifest = save(first, other | {"id": "b", "scenario": "b", "split": "test"})
    if leaks:
        with pytest.raises(DataError, match="'b' is given the split test, but overlaps 'a'"):
            build(manifest, NoModels, dry_run=True)
    else:
        assert build(manifest, NoModels, dry_run=True).planned == {"train": 1, "validation": 0, "test": 1}


def test_a_reference_shares_no_audio_with_its_clip(build, save):
    spans = {"a": (0, 2), "b": (1, 3), "c": (2, 4)}
    rows = [{"id": n, "scenario": n, "voice": "v", "start": s, "end": e} for n, (s, e) in spans.items()]
    release = open_release(build(save(*rows), ratios="1,0,0").path)
    assert [release[name].reference_id for name in spans] == ["c", None, "a"]


def test_spans_that_the_recording_cannot_give_are_rejected_and_a_small_overrun_is_clamped(build, save):
    rows = {
        "backwards": {"start": 2, "end": 1},
        "negative": {"start": -1, "end": 1},
        "two starts": {"start": 1, "offset": 2},
        "after the end": {"start": 120.5, "end": 128.5},
        "already cut": {"start": 0.4, "end": 8.4},
        "wrong duration": {"start": 1, "end": 2, "duration": 5},
        "overrun": {"start": 7, "end": 8.05},
    }
    manifest = save(*(row | {"id": name} for name, row in rows.items()))
    with pytest.raises(ClipsRejected, match="3 clips are rejected"):
        build(manifest, NoModels)
    release = open_release(build(manifest, skip_bad=True).path)
    assert [(example.id, example.duration_s) for example in release] == [("overrun", 1.0)]
    reasons = {rejection.id: rejection.reason for rejection in release.rejections}
    assert "lasts 8.000 s" in reasons["after the end"] and "already cut" in reasons["already cut"]


def test_parts_never_divide_a_recording(build, save, tmp_path):
    (tmp_path / "other.wav").write_bytes(wav_bytes(1, 8))
    rows = [
        {"audio": name, "offset": n, "duration": 1} for n in range(3) for name in ("long.wav", "other.wav")
    ]
    build(save(*rows), part="0/2")
    assert build(save(*rows)).run.encoded_clips == 3


def test_an_annotation_without_a_span_labels_every_span_and_describes_only_a_whole_file(save, tmp_path):
    record = {"sha256": sha256((tmp_path / "long.wav").read_bytes()), "split": "test", "script": "all of it"}
    annotations = write_jsonl(
        tmp_path / "more.jsonl", [record, record | {"start": 4, "end": 5, "script": "b"}]
    )

    def read(*rows):
        with open_corpus(Input(save(*rows), annotations=annotations), map) as corpus:
            return [(clip.split, clip.notes().script) for clip in corpus.clips()]

    assert read({"offset": 0, "duration": 8}) == [("test", "all of it")]
    assert read({"offset": 0, "duration": 4}, {"offset": 4, "duration": 1}) == [("test", None), ("test", "b")]


def test_a_large_file_that_changes_while_it_is_decoded_is_not_remembered_as_broken(
    save, tmp_path, monkeypatch
):
    monkeypatch.setattr(recordings, "_IN_MEMORY_BYTES", 0)
    path = tmp_path / "long.wav"
    _, blocks = recordings.AudioRef(str(path), path.stat().st_size).open()
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(recordings.UnreadableError, match="changed while it was read"):
        list(blocks)
