"""Public corpora are read as they are distributed."""

import datetime
import gzip
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook
from praatio import textgrid

from packer.core.errors import DataError
from packer.corpus import Input, open_corpus
from packer.corpus.formats import sections
from packer.corpus.overlooked import check_nothing_overlooked
from packer.corpus.splitnames import split_of_name
from packer.release import Release
from tests.corpora import make_rows, sha256, wav_bytes, write_jsonl
from tests.corpus import layouts
from tests.corpus.layouts import LAYOUTS, expected, line, put, summary
from tests.corpus.reading import read, rejections
from tests.support import DATA, EXAMPLES


@pytest.mark.parametrize("write", LAYOUTS, ids=lambda write: write.__name__)
def test_a_layout_gives_the_clips_of_a_plain_manifest(tmp_path, write):
    write(tmp_path)
    assert summary(tmp_path) == expected(**dict.fromkeys(LAYOUTS[write], False))
    with open_corpus(Input(tmp_path), map) as corpus:
        check_nothing_overlooked(corpus, Input(tmp_path))
        for clip in corpus.clips():
            assert sha256(clip.recording.read()) == clip.sha256


@pytest.mark.parametrize(
    ("write", "languages"),
    [
        ("librispeech", {"en"}),
        ("mls", {"de"}),
        ("common_voice", {"de"}),
        ("sovits", {"en", "ja"}),
        ("vctk", {None}),
    ],
)
def test_languages_that_a_layout_states(tmp_path, write, languages):
    getattr(layouts, write)(tmp_path)
    assert {found.clip.language for found in read(tmp_path)} == languages


@pytest.mark.parametrize(
    ("case", "clips", "voices", "splits"),
    [
        ("kaldi", 3, {"1688", "1998"}, {None}),
        ("segments/manifest.json", 3, {"1688", "1998"}, {None}),
        ("librispeech", 3, {"1688", "1998"}, {"test"}),
        ("libritts", 3, {"1688", "1998"}, {"test"}),
        ("vctk", 6, {"p1688", "p1998"}, {None}),
        ("lab-transcripts", 2, {None}, {None}),
        ("common-voice", 3, {"spk1"}, {None}),
        ("common-voice/quotes.tsv", 3, {"spk1"}, {None}),
        ("piper-speaker", 2, {"linda"}, {None}),
        ("sovits-list", 2, {"linda", "karl"}, {"train"}),
        ("sovits-list/train.list", 2, {"linda", "karl"}, {None}),
        ("hf-parquet", 3, {"1688", "1998"}, {"train"}),
    ],
)
def test_real_recordings_in_each_layout(external_data, case, clips, voices, splits):
    found = read(external_data / "cases" / case)
    assert len(found) == clips and all(len(each.notes.transcript.split()) >= 4 for each in found)
    assert ({each.clip.voice for each in found}, {each.clip.split for each in found}) == (voices, splits)
    if case.startswith(("kaldi", "segments")):
        assert [each.clip.bounds for each in found] == [(0, 2.835), (2.835, 6.37), (6.37, 9.54)]
    if case == "vctk":
        assert len({each.clip.scenario for each in found}) == 3


def test_names_of_splits_are_those_of_datasets():
    from fnmatch import fnmatchcase

    from datasets.data_files import DEFAULT_PATTERNS_SPLIT_IN_DIR_NAME as patterns

    pieces = [
        "train",
        "training",
        "dev",
        "val",
        "valid",
        "test",
        "eval",
        "evaluation",
        "x",
        "s",
        "-",
        "_",
        ".",
        " ",
        "7",
    ]
    draw = random.Random(0)
    for name in ("".join(draw.choices(pieces, k=draw.randint(1, 4))) for _ in range(2000)):
        theirs = [str(s) for s, globs in patterns.items() if any(fnmatchcase(name, g[3:-3]) for g in globs)]
        assert split_of_name(name.upper()) == (theirs[0] if len(theirs) == 1 else None), name


@pytest.mark.parametrize("name", ["cuts.jsonl.gz", "cuts_trimmed.jsonl", "example_supervisions.jsonl"])
def test_what_lhotse_wrote(name):
    found = read(DATA / "lhotse" / name)
    assert [(f.clip.id, f.clip.voice, f.clip.language, f.notes.transcript[:10]) for f in found] == [
        ("station-a", "low", "en", "This train"),
        ("station-b", "low", "en", "Please wai"),
        ("kitchen", "high", "de", "Was gibt e"),
    ]
    assert found[0].clip.bounds == pytest.approx((0.05, 2.05), abs=1e-4)
    assert [f.clip.bounds for f in found[1:]] == [(2.4, 3.9), (None, None)]
    assert found[0].clip.sha256 == sha256((EXAMPLES / "audio/en-station-1.mp3").read_bytes())
    assert (found[0].record["gender"], found[1].record["mood"]) == ("male", "calm")


def test_lhotse_cuts_that_are_not_spans_of_a_file_are_rejected():
    reasons = [rejection.reason for rejection in rejections(DATA / "lhotse/cuts_changed.jsonl")]
    assert len(reasons) == 3
    for reason, cause in zip(reasons, ("Speed", "MixedCut", "only a part"), strict=True):
        assert cause in reason


def test_a_command_in_wav_scp_is_refused(tmp_path):
    put(tmp_path / "wav.scp", f"a touch {tmp_path / 'ran'} |\n")
    with pytest.raises(DataError, match="never runs"):
        read(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_kaldi_segments_and_their_faults(tmp_path):
    put(tmp_path / "long.wav", wav_bytes(0, 2))
    put(tmp_path / "wav.scp", "rec long.wav\n")
    put(tmp_path / "segments", "a rec 0.5 1\nb rec 1 -1\nc other 0 1\nd rec 0 1 B\n")
    put(tmp_path / "text", "a One.\nb\ne Lost.\n")
    with open_corpus(Input(tmp_path / "wav.scp")) as corpus:
        assert [clip.bounds for clip in corpus.clips()] == [(0.5, 1), (1, None)]
        assert [rejection.id for rejection in corpus.rejections] == ["c", "d", "e"]


def test_a_text_whose_recording_is_missing_is_rejected(tmp_path):
    layouts.librispeech(tmp_path)
    next(tmp_path.rglob("19-7-0002.flac")).unlink()
    assert [rejection.id for rejection in rejections(tmp_path)] == ["19-7-0002"]


@pytest.mark.parametrize(
    "text", ["a.wav|text|12", "a.wav|Has never been.|anna", "a.wav|12", "a.wav,Hello there."]
)
def test_a_list_that_can_be_read_in_two_ways_shows_both(tmp_path, text):
    put(tmp_path / "a.wav", wav_bytes(0))
    with pytest.raises(DataError, match=r"(?s)--column transcript=.*\n.*--column") as error:
        read(line(tmp_path / "list.txt", text))
    assert repr(text) in str(error.value)


@pytest.mark.parametrize("delimiter", "|\t,")
def test_column_names_the_cells_of_a_list(tmp_path, delimiter):
    put(tmp_path / "a.wav", wav_bytes(0))
    listed = line(tmp_path / "list.txt", delimiter.join(["a.wav", "text", "12", "calm"]))
    (found,) = read(listed, columns=("transcript=2", "voice=3"))
    assert found.record == {"id": "a", "transcript": "text", "voice": "12", "column 4": "calm"}


def test_lines_above_a_list_and_a_column_of_names(tmp_path):
    layouts.piper(tmp_path)
    listed = tmp_path / "metadata.csv"
    put(listed, "sep=|\nOur takes||\n\n" + listed.read_text("utf-8"))
    assert summary(tmp_path) == expected(splits=False)
    with pytest.raises(DataError, match="more than one way"):
        read(put(listed, "1|linda\n2|karl\n3|linda\n"))


def test_parquet_with_audio_gives_the_shards_of_a_plain_manifest(tmp_path, build):
    rows = [row | {"events": []} for row in make_rows(tmp_path, 5)]
    inside = [
        row | {"audio": {"bytes": (tmp_path / row["audio"]).read_bytes(), "path": None}} for row in rows
    ]
    pq.write_table(pa.Table.from_pylist(inside), tmp_path / "a.parquet", row_group_size=2)
    embedded = build(tmp_path / "a.parquet", out=tmp_path / "embedded")
    plain = build(write_jsonl(tmp_path / "m.jsonl", rows), cache=tmp_path / "other-cache")
    assert embedded.run.encoded_clips == plain.run.encoded_clips == 5
    assert embedded.manifest.shards[::2] == plain.manifest.shards[::2]  # sidecars keep the input's spacing
    assert Release(embedded.path).sidecar("clip-3") == Release(plain.path).sidecar("clip-3")


def test_a_line_with_a_cell_too_many_or_too_few_is_rejected(tmp_path):
    layouts.piper(tmp_path)
    line(tmp_path / "metadata.csv", "5|19|This | that.\n6|No voice here.")
    assert [(r.id, "cells" in r.reason) for r in rejections(tmp_path)] == [("5", True), ("6", True)]


def write_grid(path, form, **tiers):
    grid = textgrid.Textgrid()
    for name, intervals in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, 2))
    grid.save(str(path), form, includeBlankSpaces=True)
    put(path.with_suffix(".wav"), wav_bytes(0, 2))


@pytest.mark.parametrize(
    ("lab", "words"),
    [(None, ["hello", "there"]), ("Hello, there!", ["Hello,", "there!"]), ("Hello you there", None)],
)
def test_an_aligners_textgrid_gives_the_words(tmp_path, lab, words):
    timed = [(0.1, 0.5, "hello"), (0.5, 0.7, "sil"), (0.7, 1.2, "there")]
    write_grid(tmp_path / "a.TextGrid", "long_textgrid", words=timed, phones=[(0.1, 0.2, "HH")])
    if lab:
        put(tmp_path / "a.lab", lab)
    (found,) = read(tmp_path)
    if words:
        assert [(w.text, w.start, w.end) for w in found.notes.words] == [
            (words[0], 0.1, 0.5),
            (words[1], 0.7, 1.2),
        ]
    else:
        assert (found.notes.words, found.notes.transcript) == (None, lab)


def test_a_textgrid_with_a_tier_for_each_speaker_gives_spans(tmp_path):
    grid = tmp_path / "talk.textgrid"
    write_grid(grid, "short_textgrid", anna=[(0, 0.5, 'Say "Tür".'), (1.5, 2, "Yes.")], B=[(0.6, 1.4, "No.")])
    put(tmp_path / "talk.txt", "All that both of them say.")
    grid.write_bytes(grid.read_text("utf-8").encode("utf-16"))  # as Praat saves text that is not ASCII
    assert [(f.clip.bounds, f.clip.voice, f.notes.transcript) for f in read(tmp_path)] == [
        ((0, 0.5), "anna", 'Say "Tür".'),
        ((0.6, 1.4), "talk/B", "No."),
        ((1.5, 2), "anna", "Yes."),
    ]


def test_textgrids_that_cannot_be_used_reject_their_clips(tmp_path):
    write_grid(tmp_path / "a.TextGrid", "long_textgrid", german=[(0, 1, "Ja.")], english=[(0, 1, "Yes.")])
    write_grid(tmp_path / "b.TextGrid", "long_textgrid", words=[(0, 1, "<unk>")])
    write_grid(tmp_path / "c.TextGrid", "long_textgrid", phones=[(0, 1, "AH")])
    write_grid(tmp_path / "d.TextGrid", "long_textgrid", words=[(0, 1, "yes")])
    put(tmp_path / "d.TextGrid", "Not a grid.")
    write_grid(tmp_path / "e.TextGrid", "short_textgrid", words=[(0, 1, "yes"), (1, 2, "indeed")])
    put(tmp_path / "e.TextGrid", (tmp_path / "e.TextGrid").read_text()[:-12])
    assert [rejection.id for rejection in rejections(tmp_path)] == list("abcde")


def test_letter_case_hides_no_file_and_no_score(tmp_path):
    put(tmp_path / "Takes/Take.WAV", wav_bytes(0))
    (found,) = read(put(tmp_path / "M.CSV", "AUDIO,ANGER,fear,interest,temp\ntakes/take.wav,1,2,golf,3\n"))
    assert (found.notes.scores, found.record["interest"]) == ({"Anger": 1, "Fear": 2}, "golf")


def test_a_transcript_belongs_to_the_recording_of_its_own_case(tmp_path):
    for seed, name in enumerate(("Take.wav", "take.wav")):
        put(tmp_path / name, wav_bytes(seed))
    put(tmp_path / "take.txt", "Mine.")
    assert [found.notes.transcript for found in read(tmp_path)] == [None, "Mine."]


def test_cells_of_a_workbook_read_as_they_show(tmp_path):
    put(tmp_path / "a.wav", wav_bytes(0))
    book = Workbook()
    book.active.append(["id", "audio", "start", "end", "checked", "score"])
    book.active.append([7, "a.wav", 0.1 + 0.2, datetime.time(0, 1, 15, 500_000), True, "#N/A"])
    book.save(tmp_path / "m.xlsx")
    (found,) = read(tmp_path / "m.xlsx")
    assert (found.clip.id, found.clip.bounds, found.record["checked"]) == ("7", (0.3, 75.5), "true")
    for place, cell, message in ("F2", "#NAME?", "shows #NAME"), ("XFD1048576", 1, "reaches to cell"):
        book.active[place] = cell
        book.save(tmp_path / "m.xlsx")
        with pytest.raises(DataError, match=message):
            read(tmp_path / "m.xlsx")


@pytest.mark.parametrize("name", ["m.jsonl.gz", "m.xlsx", "m.parquet"])
def test_a_file_that_is_cut_short_says_so(tmp_path, name):
    content = gzip.compress(json.dumps({"audio": "a.wav", "text": str(list(range(999)))}).encode())
    with pytest.raises(DataError, match=r"cut short|not a readable"):
        read(put(tmp_path / name, content[:200]))


def test_recordings_inside_parquet_can_be_read_in_any_order_and_found_by_hash(tmp_path):
    contents = [wav_bytes(number, 0.01) for number in range(40)]
    table = pa.table({"audio": [{"bytes": content, "path": None} for content in contents]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=7)
    clips = [found.clip for found in read(tmp_path / "a.parquet")]
    assert [clip.id for clip in clips] == list(map(sha256, contents))
    for row in random.Random(0).choices(range(40), k=80):
        assert clips[row].recording.read() == contents[row]
    listed = write_jsonl(tmp_path / "m.jsonl", [{"sha256": sha256(contents[9])}])
    assert read(listed, audio=tmp_path / "a.parquet")[0].clip.recording.read() == contents[9]


def test_a_table_is_never_divided_inside_a_quoted_cell(tmp_path, monkeypatch):
    monkeypatch.setattr(sections, "SECTION_ROWS", 3)
    captions = [f'A 5" disk {n}' if n % 3 == 0 else f"One\ntwo\nthree {n}" for n in range(9)]
    cells = [caption if '"' in caption else f'"{caption}"' for caption in captions]
    put(tmp_path / "m.csv", "id,caption\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)))
    assert [found.notes.caption for found in read(tmp_path / "m.csv", with_audio=False)] == captions
