"""One made-up corpus, saved in every format, gives one table and the same results through every command."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import packer
from packer import audio
from packer.core.errors import DataError
from packer.core.output import OUTPUT_MARK
from packer.core.timebase import SPEECH_RATE
from packer.corpus import Input, open_columns, open_corpus, parquet
from packer.corpus.columns import STANDARD
from packer.curate.contours.study import find_contours
from packer.curate.contrast import contrast
from packer.curate.mining.command import Options, mine
from packer.curate.mining.rules import Rule
from packer.curate.mining.splitting import Splitting
from packer.curate.ranking import rank
from packer.pipeline.build import run_build
from packer.pipeline.cut import cut
from packer.pipeline.settings import load_settings
from packer.report.sample import Listening, write_sample
from packer.scores.ranks import load_ranks
from tests.corpora import WORDS, fingerprint, sha256, write_jsonl, write_tar
from tests.corpus.reading import read
from tests.curate.planted import read_jsonl
from tests.models.pitch.signals import voice
from tests.pipeline.runners import NoModels
from tests.support import TINY_CHECKPOINT

FORMATS = ("csv", "tsv", "json", "parquet", "tar")  # each is compared with JSON Lines
WITH_RELEASE = (*FORMATS, "release")
CLIP_S = 0.75
RISING = Rule(axis="Anger", max_step=0.3)


def sound(number):
    """Even clips rise in pitch, and odd ones fall."""
    return voice(np.multiply([-4, 4], (-1) ** number), CLIP_S, 110 + 10 * number)[
        : round(CLIP_S * SPEECH_RATE)
    ]


def made_up_row(number):
    """Clips 0 to 3 are the spans of one recording, and 4 to 7 those of another. 8 and 9 are whole files."""
    start = number % 4 * CLIP_S
    return {
        "id": 8 + number,
        "audio": f"audio/{number // 4 if number < 8 else number}.wav",
        "start": start if number < 8 else None,
        "end": start + CLIP_S if number < 8 else None,
        "language": "German",
        "voice": number // 4,
        "scenario": f"scene {number // 4}",
        "split": "test" if number // 4 == 1 else "train",
        "caption": f'Müde, "made-up" take {number}.',
        "words": WORDS,
        "sentences": [{"start": 0.05, "end": 0.4, "cue": "calm"}],
        "scores": {
            "emo": {"Anger": number / 4, "Relief": 1.0},
            "VULN": 3.0 - number % 2 - number / 64,
            "dnsmos": 2.5 + number / 8 if number != 3 else None,
        },
        "emo_Fear": 1.25,
        "embedding": [1.0, number / 10],
        "emotion": "Fear",
        "intensity": "moderate",
        "delivery": ("free", "contained")[number % 2],
        "script": "Guten Tag.",
        "take": f"00{number}",
        "snr": 20.5 - number if number else None,
        "checked": number % 3 == 0,
        "unused": None,
    }


def save(path, rows):
    if path.suffix in (".csv", ".tsv"):
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t")
            writer.writerow(rows[0])
            writer.writerows(
                [json.dumps(c) if isinstance(c, dict | list) else c for c in r.values()] for r in rows
            )
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows, indent=2))
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=4)
    elif path.suffix == ".tar":
        members = {}
        for number, row in enumerate(rows):
            members[f"{number}.json"] = {name: cell for name, cell in row.items() if name != "audio"}
            members[f"{number}.wav"] = (path.parent / row["audio"]).read_bytes()
        write_tar(path, members)
    else:
        write_jsonl(path, rows)
    return path


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    for name, numbers in {0: range(4), 1: range(4, 8), 8: [8], 9: [9]}.items():
        audio.write(
            folder / f"audio/{name}.wav", audio.Audio(np.concatenate(list(map(sound, numbers))), SPEECH_RATE)
        )
    for suffix in ("jsonl", *FORMATS):
        save(folder / f"corpus.{suffix}", [made_up_row(number) for number in range(10)])
    return folder


@pytest.fixture(autouse=True)
def no_workers(monkeypatch):
    """Starting processes for each format would take far longer than the work."""
    monkeypatch.setattr("packer.core.processes.usable_cores", lambda: 1)


@pytest.fixture(scope="module")
def releases(home, runner):
    """A release of each format, all built with one cache."""
    for form in ("jsonl", *FORMATS):
        places = {"input": home / f"corpus.{form}", "out": home / f"release-{form}", "cache": home / "cache"}
        run_build(load_settings(codec=TINY_CHECKPOINT, **places), runner)
    return lambda form: packer.open_release(home / f"release-{form}")


def input_of(home, form):
    if form == "release":
        return Input(home / "release-jsonl", audio=home / "audio")
    return Input(home / f"corpus.{form}")


def same_in_every_format(result_of, forms=FORMATS):
    expected = result_of("jsonl")
    for form in forms:
        assert result_of(form) == expected, form
    return expected


def played(folder):
    """The numbers of the clips whose own samples a page plays."""
    sounds = [audio.decode(path).samples for path in folder.rglob("*.flac")]
    sounds = [samples for samples in sounds if samples.shape == sound(0).shape]
    return sorted(
        number for found in sounds for number in range(10) if np.allclose(found, sound(number), atol=1e-4)
    )


def values_of(columns):
    rows = np.arange(columns.rows)[::-1]
    embeddings = [
        batch.cast(pa.list_(pa.float32()), safe=False).to_pylist() for batch in columns.embeddings()
    ]
    return {
        "axes": columns.axes,
        "own": sorted(columns.own),
        "embeddings": [vector for batch in embeddings for vector in batch if vector],
        "texts": columns.texts(rows),
    } | columns.table([*STANDARD, *columns.axes, *columns.own]).to_pydict()


def test_the_table(home):
    def table(form):
        with open_corpus(input_of(home, form)) as corpus:
            clips = [(clip.sha256, sha256(clip.audio.read()), clip.notes()) for clip in corpus.clips()]
            flags = corpus.table.select(["has_words", "is_described", "duration_s"]).to_pydict()
            return values_of(corpus.columns) | flags | {"clips": clips}

    found = same_in_every_format(table)
    assert found["axes"] == ["Anger", "Fear", "Relief", "VULN", "dnsmos"]
    assert (found["id"][:3], found["voice"][-1], found["take"][7]) == (["8", "9", "10"], "2", "007")
    assert (found["start"][5:], found["dnsmos"][2:4]) == ([0.75, 1.5, 2.25, None, None], [2.75, None])
    assert (found["snr"][:2], found["checked"][:2]) == ([None, 19.5], [True, False])


def test_a_release_gives_the_table_of_its_input_and_what_was_measured(home, releases):
    with open_columns(input_of(home, "jsonl")) as given, open_columns(input_of(home, "release")) as released:
        expected, found = values_of(given), values_of(released)
    assert set(expected.pop("axes")) <= set(found["axes"])
    assert {name: found[name] for name in expected} == expected


def test_build_and_verify(home, releases):
    def built(form):
        audit = packer.verify(releases(form), sources=input_of(home, form).path, workers=1)
        assert audit.ok, audit.findings
        return sorted(releases(form), key=lambda example: int(example.id))

    examples = same_in_every_format(built)
    assert [example.duration_s for example in examples] == [CLIP_S] * 10
    assert [example.id for example in examples if example.split == "test"] == ["12", "13", "14", "15"]
    assert len({example.codes.tobytes() for example in examples}) == 10


@pytest.mark.parametrize("form", ["jsonl", *FORMATS])
def test_verify_notices_a_moved_span_in_any_format(home, releases, form):
    rows = [made_up_row(number) for number in range(10)]
    rows[1] |= {"start": 0.8}
    audit = packer.verify(releases(form), sources=save(home / f"moved.{form}", rows), workers=1)
    assert not audit.ok and {finding.clip for finding in audit.findings} - {None} == {"9"}


def test_cut(home, tmp_path):
    def was_cut(form):
        settings = load_settings(cache=home / "cache", min_seconds=0.1)
        assert not cut(input_of(home, form), tmp_path / "out", settings, NoModels()).rejections
        with open_columns(Input(tmp_path / "out/clips.jsonl")) as columns:
            table = values_of(columns)
        return table, fingerprint(tmp_path / "out/audio")

    table, files = same_in_every_format(was_cut)
    assert sorted(table["track"]) == list(range(8, 18)) and len(set(files.values())) == 10


def test_report(home, releases, tmp_path):
    def reported(form):
        listening = Listening(0, 0, ["9", "16"], input_of(home, form), str(TINY_CHECKPOINT), "cpu")
        (tmp_path / form).mkdir()
        sample = write_sample(releases("jsonl"), tmp_path / form, listening)  # all that reads --sources
        return sample, fingerprint(tmp_path / form)

    same_in_every_format(reported, WITH_RELEASE)
    assert played(tmp_path / "jsonl") == [1, 8]


AWKWARD = [
    {"id": [" a ", "Tu\u0308r", "b  c"], "voice": ["x\u00a0 y", "", None], "Anger": [1, 2, None]},
    {"id": [1.0, 2.0, 3.5], "speaker": [1, None, 2], "Anger": [0.5, float("nan"), 1.0], "Fear": [None] * 3},
    {"audio": ["a.wav", "b.wav", "c.wav"], "Anger": [1.0, 2.0, 3.0], "track": ["", " t", "t"]},
    {
        "id": ["a", None, "c"],
        "Anger": [1.0, 2.0, 3.0],
        "scores": [{"emo_Anger": 0.5}, None, {"emo_Anger": None}],
    },
    {"id": list("abc"), "measurements": [{"tempo": 3}] * 3, "tempo": ["x"] * 3, "extra": [{"a": 1}] * 3},
    {"id": list("abc"), "Anger": [1, 2, 3], "Mood": ["a", None, None], "mood": [None, "b", None]},
    {
        "id": list("abc"),
        "Anger": [1, 2, 3],
        "text": ["[laughter] Hi", " ", None],
        "words": [None, None, WORDS],
    },
    {"id": list("abc"), "scores": [{"other": {"Anger": 1.0, "creak": 2.0}, "Fear": 1.0}] * 3},
    {"id": list("abc"), "measurements": [{"emo_Anger": 1.0}] * 3, "Fear": [1, 2, 3]},
    {"id": list("abc"), "scores": [{"Anger": "1,5", "dnsmos": "3.5", "note": "x"}] * 3},
    {"id": list("abc"), "scores": [{"Anger": 1.5, "dnsmos": "3.5"}] * 3},
    {"id": list("abc"), "scores_raw": [{"emo_Anger": 1.0}] * 3, "snr": [1, 2, 3]},
]


def test_the_parquet_shortcut_gives_what_its_rows_give(home, tmp_path, monkeypatch):
    def both_ways(path):
        with (
            open_columns(Input(path, voice="anna")) as quick,
            open_corpus(Input(path, voice="anna"), with_audio=False) as corpus,
        ):
            return values_of(quick), values_of(corpus.columns)

    monkeypatch.setattr(parquet, "_BATCH_ROWS", 2)
    quick, slow = both_ways(home / "corpus.parquet")
    assert quick == slow
    for cells in AWKWARD:
        pq.write_table(pa.table(cells), tmp_path / "scores.parquet")
        quick, slow = both_ways(tmp_path / "scores.parquet")
        assert quick == slow, cells


def test_mining_plain_parquet_parses_no_rows(home, tmp_path, monkeypatch):
    monkeypatch.setattr("packer.corpus.reader.scan", None)
    (card, *_) = mine(input_of(home, "parquet"), tmp_path / "out", RISING, Options()).cards
    assert card.transcripts[0] == "Guten Tag."


def test_rank(home, releases, tmp_path):
    def ranks(form):
        rank(input_of(home, form), tmp_path / "ranks.json", ["snr"])
        return load_ranks(tmp_path / "ranks.json")

    found = same_in_every_format(ranks)
    assert ranks("release") | found == ranks("release")
    assert {name: scale.clips for name, scale in found.items() if scale.clips < 10} == {"dnsmos": 9, "snr": 9}


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_rank_joins_annotations_and_stops_where_build_does(home, tmp_path, form):
    def ranked(*records):
        notes = [{"sha256": sha256((home / "audio/8.wav").read_bytes()), **record} for record in records]
        source = Input(home / f"corpus.{form}", annotations=write_jsonl(tmp_path / "notes.jsonl", notes))
        return rank(source, tmp_path / "ranks.json", ["rating"]).scores

    found = ranked({"rating": 4, "scores": {"Anger": 99, "Pain": 1, "creak": 2}}, {"Anger": 98, "Doubt": 3})
    assert [found[name].values for name in ("rating", "Pain", "creak", "Doubt")] == [[4], [1], [2], [3]]
    assert found["Anger"].values[-1] == 2.25  # a clip's own row wins
    with pytest.raises(DataError, match="different values for Pain"):
        ranked({"rating": 4, "Pain": 1}, {"Pain": 2})
    with pytest.raises(DataError, match="'a': duplicate id"):
        rank(Input(save(tmp_path / f"twice.{form}", [{"id": "a", "Anger": 1}] * 2)), tmp_path / "ranks.json")


def test_mine(home, releases, tmp_path):
    def mined(form):
        source = input_of(home, form)
        mine(source, tmp_path / "counted", RISING, Options(compare=source.path))
        mine(source, tmp_path / "rendered", RISING, Options(render=Splitting()))
        return fingerprint(tmp_path / "counted"), fingerprint(tmp_path / "rendered")

    same_in_every_format(mined, WITH_RELEASE)
    assert {line["survived"] for line in read_jsonl(tmp_path / "counted/compare.jsonl")} == {1}
    rows = read_jsonl(tmp_path / "rendered/clips.jsonl")
    assert [(row["clips"][0], row["split"]) for row in rows] == [("8", "train"), ("12", "test")]
    for row in rows:
        parts = np.split(audio.decode(tmp_path / "rendered" / row["audio"]).samples, len(row["clips"]))
        for clip, part in zip(row["clips"], parts, strict=True):
            assert np.corrcoef(part[:, 0], sound(int(clip) - 8)[:, 0])[0, 1] > 0.99


def test_contrast(home, releases, tmp_path):
    def compared(form):
        contrast(input_of(home, form), tmp_path / "out")
        takes = read(tmp_path / "out/clips.jsonl", audio=home / "audio")
        files = fingerprint(tmp_path / "out")
        del files["clips.jsonl"], files[OUTPUT_MARK]  # the manifest spells cells as the input does
        return files, [(clip.id, clip.sha256, clip.bounds, clip.split, notes) for clip, notes, *_ in takes]

    _, takes = same_in_every_format(compared, WITH_RELEASE)
    assert [take[:4] for take in takes] == [
        (clip.id, clip.sha256, clip.bounds, clip.split) for clip, *_ in read(home / "corpus.jsonl")
    ]
    assert read_jsonl(tmp_path / "out/contrast.jsonl")[0]["verdict"] == "contained"
    assert [number % 2 for number in played(tmp_path / "out")] in ([0, 1], [1, 0])


def test_contrast_passes_on_what_annotations_add(home, tmp_path):
    rows = [made_up_row(number) | {"audio": str(home / f"audio/{number}.wav")} for number in (8, 9)]
    own = ("id", "audio", "language")
    notes = [
        {name: cell for name, cell in row.items() if name not in own}
        | {"sha256": sha256((home / f"audio/{row['id'] - 8}.wav").read_bytes())}
        for row in rows
    ]
    source = Input(
        write_jsonl(tmp_path / "takes.jsonl", [{name: row[name] for name in own} for row in rows]),
        annotations=write_jsonl(tmp_path / "notes.jsonl", notes),
    )
    contrast(source, tmp_path / "out")
    found = read(tmp_path / "out/clips.jsonl")[0]
    assert (found.notes.caption, found.notes.scores["Anger"]) == (rows[0]["caption"], 2)
    assert (found.record["take"], found.record["scores"]["dnsmos"], found.clip.split) == ("008", 3.5, "train")


def test_contours(home, releases, tmp_path):
    def studied(form):
        source = input_of(home, form)
        find_contours(source, tmp_path / "out", cache=home / "cache", families=2)
        return fingerprint(tmp_path / "out")

    same_in_every_format(studied, WITH_RELEASE)
    names = {int(row["id"]): row["name"] for row in read_jsonl(tmp_path / "out/contours.jsonl")}
    assert names == {8 + number: ("steady rise", "steady fall")[number % 2] for number in range(10)}


def test_chains_keep_the_splits_of_their_own_spans(home, tmp_path, build):
    rows = [made_up_row(number) | {"audio": str(home / "audio/0.wav")} for number in range(4)]
    rows = [row | {"voice": n // 2, "scenario": n // 2, "split": None} for n, row in enumerate(rows)]
    manifest = write_jsonl(tmp_path / "clips.jsonl", rows)
    (tmp_path / "held.txt").write_text("1")
    release = build(manifest, cache=home / "cache", ratios="100,0,0", holdout=tmp_path / "held.txt").path
    mined = mine(Input(manifest), tmp_path / "out", RISING, Options(render=Splitting(release=release)))
    assert [card.rendering.split for card in mined.cards] == ["train", "test"]
