import json
import os

import pytest

from packer.core.errors import ClipError, DataError
from packer.sources import Input, open_corpus
from tests.corpora import laion_record, sha256, wav_bytes, write_jsonl, write_tar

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
    with open_corpus(Input(tmp_path)) as corpus:
        assert [(clip.id, clip.scenario) for clip in corpus.clips] == [
            ("a", sha256(A)),
            ("sub/no-suffix", sha256(B)),
        ]
        assert corpus.notes(corpus.clips[0]).transcript == "Hello there."


def test_tars_are_read_in_place(tmp_path):
    record = laion_record("de-00001", A)
    write_tar(tmp_path / "data/0.tar", {"._de-00001.mp3": b"x", "de-00001.json": record, "de-00001.mp3": A})
    write_tar(tmp_path / "tuning/0.tar", {"de-00001.json": {}})
    (tmp_path / "inventory.json").write_text(json.dumps([{"path": "data/0.tar"}]))
    with open_corpus(Input(tmp_path)) as corpus:
        (clip,) = corpus.clips
        assert (clip.id, clip.group, clip.voice) == ("de-00001", "existing_challenge_inspired:245", "Despina")
        assert (clip.audio.read(), corpus.columns(clip)) == (A, record)
        notes = corpus.notes(clip)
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
        assert {clip.id: clip.audio.read() for clip in corpus.clips} == {"a": A, "renamed": B}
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
        (clip,) = corpus.clips
        assert (corpus.notes(clip).caption, clip.voice, clip.has_words) == ("Mine.", "v", True)


def test_annotations_that_contradict_each_other_reject_the_clip(tmp_path):
    with annotated(tmp_path, {}, {"caption": "A."}, {"caption": "B."}) as corpus, pytest.raises(ClipError):
        corpus.notes(corpus.clips[0])
    with annotated(tmp_path, {}, {"dur": 0.5}, {"burst_captions": [], "audio_duration_s": 0.51}) as corpus:
        assert "disagree on the duration" in corpus.rejections[0].reason


def test_a_tar_may_hold_transcripts(tmp_path):
    with open_corpus(Input(write_tar(tmp_path / "0.tar", {"a.txt": b"Hello\n", "a.wav": A}))) as corpus:
        assert corpus.notes(corpus.clips[0]).transcript == "Hello"
