import json
import os

import numpy as np
import pytest

from packer.core.errors import DataError
from packer.corpus import Input, locate_audio, open_corpus
from tests.corpora import laion_record, sha256, wav_bytes, write_jsonl, write_tar
from tests.corpus.reading import read, rejections

A, B = wav_bytes(1), wav_bytes(2)


def test_a_folder_gives_its_recordings_by_content_and_nothing_hidden(tmp_path):
    files = {
        "a.wav": A,
        "a.txt": b"\xef\xbb\xbfHello\r\nthere.",
        "sub/no-suffix": B,
        "._a.wav": b"x",
        ".git/b.wav": B,
    }
    files |= {"__MACOSX/a.wav": A, "notes.doc": b"text", "old/export-lock.json": b"{}", "old/x.tar": b"x"}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.wav")
    found = read(tmp_path)
    assert [(clip.id, clip.scenario) for clip, *_ in found] == [
        ("a", sha256(A)),
        ("sub/no-suffix", sha256(B)),
    ]
    assert found[0].notes.transcript == "Hello there."


def test_tars_are_read_in_place(tmp_path):
    record = laion_record("de-00001", A)
    write_tar(tmp_path / "data/0.tar", {"._de-00001.mp3": b"x", "de-00001.json": record, "de-00001.mp3": A})
    write_tar(tmp_path / "tuning/0.tar", {"de-00001.json": {}})
    (tmp_path / "inventory.json").write_text(json.dumps([{"path": "data/0.tar"}]))
    with open_corpus(Input(tmp_path)) as corpus:
        (clip,) = corpus.clips()
        assert (clip.id, clip.group, clip.voice) == ("de-00001", "existing_challenge_inspired:245", "Despina")
        assert (clip.audio.read(), read(tmp_path)[0].record) == (A, record)
        notes = clip.notes()
        assert (notes.caption, notes.script) == ("A made-up voice.", "Guten Tag")
        assert (notes.sentences[0].cue, notes.sentences[0].scores) == (None, {"TEMP": 5.0})


@pytest.mark.parametrize("keep", [100, 1024, 700, 2000])
def test_a_cut_tar_is_refused(tmp_path, keep):
    path = write_tar(tmp_path / "0.tar", {"a.wav": bytes(512), "b.wav": B})
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(DataError, match="cut short"), open_corpus(Input(path)):
        pass


def test_audio_is_found_by_hash_in_folders_and_tars(tmp_path):
    write_tar(tmp_path / "audio/0.tar", {"x.mp3": A})
    (tmp_path / "audio/renamed.wav").write_bytes(B)
    rows = [{"id": "a", "sha256": sha256(A).upper()}, {"sha256": sha256(B)}, {"id": "c", "sha256": "0" * 64}]
    with open_corpus(Input(write_jsonl(tmp_path / "m.jsonl", rows), audio=tmp_path / "audio")) as corpus:
        assert {clip.id: clip.audio.read() for clip in corpus.clips()} == {"a": A, "renamed": B}
        assert [rejection.id for rejection in corpus.rejections] == ["c"]


def annotated(tmp_path, row, *records):
    (tmp_path / "a.wav").write_bytes(A)
    manifest = write_jsonl(tmp_path / "m.jsonl", [{"audio": "a.wav", **row}])
    notes = write_jsonl(
        tmp_path / "notes.jsonl", [{"audio_sha256": sha256(A), **record} for record in records]
    )
    return open_corpus(Input(manifest, annotations=notes))


def test_the_row_wins_and_annotations_fill_in(tmp_path):
    with annotated(
        tmp_path, {"caption": "Mine."}, {"caption": "Other.", "voice": "v"}, {"words": []}
    ) as corpus:
        (clip,) = corpus.clips()
        assert (clip.notes().caption, clip.voice, corpus["has_words"].to_pylist()) == ("Mine.", "v", [True])


def test_annotations_that_contradict_each_other_reject_the_clip(tmp_path):
    with annotated(tmp_path, {}, {"caption": "A."}, {"caption": "B."}) as corpus:
        assert len(corpus) == 0 and "different values for caption" in corpus.rejections[0].reason
    with annotated(tmp_path, {}, {"dur": 0.5}, {"burst_captions": [], "audio_duration_s": 0.51}) as corpus:
        assert "disagree on the duration" in corpus.rejections[0].reason


def test_a_tar_may_hold_transcripts(tmp_path):
    assert (
        read(write_tar(tmp_path / "0.tar", {"a.txt": b"Hello\n", "a.wav": A}))[0].notes.transcript == "Hello"
    )


def test_an_annotation_joins_only_its_own_span(tmp_path):
    with annotated(
        tmp_path,
        {"start": 0.1, "end": 0.3},
        {"offset": 0.1, "duration": 0.2, "caption": "A."},
        {"caption": "B."},
    ) as corpus:
        assert [clip.notes().caption for clip in corpus.clips()] == ["A."]


def test_the_audio_of_a_few_rows_can_be_found_later(tmp_path):
    (tmp_path / "audio").mkdir()
    (tmp_path / "audio/a.wav").write_bytes(A)
    (tmp_path / "audio/b.wav").write_bytes(B)
    rows = [{"audio": "unwanted.wav"}, {"audio": "audio/a.wav"}, {"sha256": sha256(B)}, {"audio": "gone.wav"}]
    with open_corpus(Input(write_jsonl(tmp_path / "m.jsonl", rows)), with_audio=False) as corpus:
        clips, faults = locate_audio(corpus, np.array([1, 2, 3]), tmp_path / "audio")
    assert {name: (clip.sha256, clip.audio.read()) for name, clip in clips.items()} == {
        "audio/a": (sha256(A), A),
        sha256(B): (sha256(B), B),
    }
    assert faults == {"gone": "the audio file 'gone.wav' was not found"}


ORDINARY = {
    "id": 7,
    "language": "de",
    "caption": "Mine.",
    "voice": "anna",
    "split": "test",
    "scenario": "door",
    "words": [{"text": "Hi", "start": 0.0, "end": 0.4}],
    "sentences": [{"start": 0.0, "end": 0.4, "cue": "calm"}],
    "events": [{"text": "A sigh.", "start": 0.4, "end": 0.5}],
    "scores": {"Anger": 1.5, "dnsmos": 3.25},
}
STRAYS = [
    *(
        {key: value}
        for key in ("generation_metadata", "moss", "procedural", "voice_caption", "performance")
        for value in ({"model": "x"}, {"voice": 5, "id": 1}, "text", True, None, [1])
    ),
    {"generation_metadata": {"voice": "other", "challenge_id": 1}},
    {"voice_caption": {"prediction": "Other."}},
    {"burst_captions": []},
    {"burst_captions": "none"},
    {"dur": 0.5},
    {"dur": "short"},
]


@pytest.mark.parametrize(
    "names", [{}, {"audio_sha256": sha256(A)}, {"audio": {"sha256": sha256(A)}}], ids=repr
)
def test_a_stray_key_of_laions_erases_nothing(tmp_path, names):
    records = [ORDINARY | names | stray | {"id": n} for n, stray in enumerate([{}, *STRAYS])]
    members = {
        f"{n}.{kind}": content
        for n, record in enumerate(records)
        for kind, content in (("json", record), ("wav", A))
    }
    tar = write_tar(tmp_path / "0.tar", members)
    assert rejections(tar) == []
    plain, *others = found = read(tar)
    assert (plain.notes.caption, plain.clip.voice, plain.clip.split) == ("Mine.", "anna", "test")
    for record, other in zip(records[1:], others, strict=True):
        assert other.notes == plain.notes and other.record == record, record
    assert {(c.language, c.voice, c.split, c.group) for c, *_ in found} == {("de", "anna", "test", "door")}
    with open_corpus(Input(tar)) as corpus:
        assert set(corpus.columns.numbers("dnsmos")) == {3.25}


def test_a_stray_key_does_not_hide_a_path_in_an_audio_object(tmp_path):
    (tmp_path / "a.wav").write_bytes(A)
    rows = [{"audio": {"path": "a.wav"}, "generation_metadata": {"model": "x"}}]
    assert read(write_jsonl(tmp_path / "m.jsonl", rows))[0].clip.audio.read() == A
