import json
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from packer.core import limits
from packer.core.errors import DataError
from packer.core.records import Event, Word
from packer.corpus.rows import spoken_text
from tests.corpora import wav_bytes, write_jsonl
from tests.corpus.reading import read, rejections

CLEAN = 'audio,language,duration,caption\nwav/Tür.wav,de,0.5,"Leise, müde."\nwav/b.wav,en,0.75,Calm.\n'
ROWS = [
    {"audio": "wav/Tür.wav", "language": "de", "duration": 0.5, "caption": "Leise, müde."},
    {"audio": "wav/b.wav", "language": "en", "duration": 0.75, "caption": "Calm."},
]
EXPECTED = [("wav/Tür", "de", 0.5, "Leise, müde."), ("wav/b", "en", 0.75, "Calm.")]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)

SAVED = {
    "clean.csv": CLEAN,
    "excel.csv": "\ufeffsep=;\r\nAudio;Language;Duration;Caption\r\nwav\\Tür.wav;DE;0,5;Leise, müde.\r\n"
    ";;;\r\nwav\\b.wav;en-US;0,75;Calm.\r\n",
    "titled.csv": "Audio,,,\nMy takes, 2026\n\n" + CLEAN + "\n\n",
    "typed.csv": ' AUDIO , Language,duration , caption\n wav/Tür.wav , German, 0:00.5, "Leise, müde."\n'
    "./wav/b.wav,english,0.75 s,Calm. ",
    "mac.csv": unicodedata.normalize("NFD", CLEAN).replace("\n", "\r"),
    "trailing.csv": CLEAN.replace("\n", ",,\n"),
    "tabs.tsv": CLEAN.replace(",", "\t").replace("Leise\t", "Leise,"),
    "lines.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "pandas.jsonl": LINES.replace("}", ', "voice": NaN}'),
    "list.json": json.dumps(ROWS, indent=2),
    "nemo.json": LINES.replace('"audio"', '"audio_filepath"').replace('"language"', '"lang"'),
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "wav").mkdir()
    for seed, name in enumerate(("Tür.wav", "b.wav")):
        (tmp_path / "wav" / name).write_bytes(wav_bytes(seed))
    return tmp_path


def summary(path):
    return [
        (clip.id, clip.language, cells["duration_s"], notes.caption) for clip, notes, _, cells in read(path)
    ]


def one_record(folder, **cells):
    (record,) = read(write_jsonl(folder / "one.jsonl", [cells]), with_audio=False)
    return record


@pytest.mark.parametrize("name", SAVED)
def test_a_manifest_reads_the_same_however_it_was_saved(folder, name):
    (folder / name).write_bytes(SAVED[name].encode())
    assert summary(folder / name) == EXPECTED


def test_parquet(folder):
    pq.write_table(pa.Table.from_pylist(ROWS), folder / "clips.parquet")
    assert summary(folder / "clips.parquet") == EXPECTED


def test_a_file_name_in_the_other_unicode_form_is_found(folder):
    (folder / "wav/Tür.wav").rename(folder / "wav" / unicodedata.normalize("NFD", "Tür.wav"))
    (folder / "m.csv").write_text(CLEAN)
    assert summary(folder / "m.csv") == EXPECTED


def test_ids_stay_text(folder):
    ids = ["007", "NA", "take.1", "take_1", "x" * 300, "1e5", "null", "=A1"]
    (folder / "m.csv").write_text("id,audio\n" + "".join(f"{clip_id},wav/b.wav\n" for clip_id in ids))
    assert [clip.id for clip, *_ in read(folder / "m.csv")] == ids


def test_an_absolute_path_leaves_no_trace(folder):
    (folder / "lists").mkdir()
    write_jsonl(folder / "lists/m.jsonl", [{"audio_filepath": str(folder / "wav/b.wav"), "mine": 1}])
    ((clip, _, record, _),) = read(folder / "lists/m.jsonl")
    assert (clip.id, record) == ("wav/b", {"mine": 1})


def test_ljspeech(folder):
    (folder / "wav").rename(folder / "wavs")
    (folder / "metadata.csv").write_text(
        'b|"Text, audio, id" in 1455|"Text, audio, id" in fourteen fifty-five\n'
    )
    ((clip, notes, *_),) = read(folder)
    assert (clip.id, notes.transcript) == ("b", '"Text, audio, id" in fourteen fifty-five')


@pytest.mark.parametrize(("name", "split"), [("Test", "test"), ("dev", "validation")])
@pytest.mark.parametrize("inside", [True, False])
def test_audiofolder_with_split_folders(folder, name, split, inside):
    (folder / "wav").rename(folder / name)
    home, path = (folder / name, "b.wav") if inside else (folder, f"{name}/b.wav")
    (home / "metadata.csv").write_text(f"file_name,transcription\n{path},Hello.\n")
    ((clip, notes, *_),) = read(folder)
    assert (clip.id, clip.split, notes.transcript) == (f"{name}/b", split, "Hello.")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (b"audio,caption\nb.wav,soft, slow\n", "line 2: 3 cells under 2"),
        (b'audio,caption\na.wav,"open\nb.wav,calm\n', "line 2: a double quote"),
        (b'audio\ttext\na.wav\t"I go.\nb.wav\tNo.\nc.wav\tI stay."\n', "runs on through the next rows"),
        (b"audio,caption,caption\na.wav,x,y\n", "twice"),
        (b"a.wav,hello\n", "no header"),
        (b"a.wav,hello\nb.wav,text\nc.wav,there\n", "no header"),
        (b"a,hello\nb,text\nc,there\n", "no header"),
        (b"audio,caption\n", "no recordings"),
    ],
)
def test_an_ambiguous_table_names_the_cause(folder, content, message):
    (folder / "m.csv").write_bytes(content)
    with pytest.raises(DataError, match=message):
        read(folder / "m.csv")


@pytest.mark.parametrize(
    "words",
    [
        [{"text": "Hi", "start": 0, "end": 0.4}, {"text": "there.", "start": 0.4, "end": 1}],
        [{"w": "Hi", "start": 0.0, "end": 0.4, "end_span": 0.5}, {"w": "there.", "start": 0.4, "end": 1.0}],
        {"word": [{"word": "Hi", "start": 0.0, "end": 0.4}, {"word": "there.", "start": 0.4, "end": 1.0}]},
        {"chunks": [{"text": " Hi", "timestamp": [0, 0.4]}, {"text": " there.", "timestamp": [0.4, 1]}]},
        {
            "segments": [
                {"words": [{"word": w, "start": s, "end": e}]}
                for w, s, e in [("Hi", 0, 0.4), ("there.", 0.4, 1)]
            ]
        },
        [
            {"token": t, "start": s, "end": e}
            for t, s, e in [("Hi", 0, 0.4), (" th", 0.4, 0.8), ("ere", 0.8, 1), (".", 1, 1)]
        ],
    ],
)
def test_word_lists_of_other_tools_inline_as_text_or_in_a_file(folder, words):
    (folder / "words.json").write_text(json.dumps(words))
    for cell in (words, json.dumps(words), "words.json"):
        assert one_record(folder, words=cell).notes.words == (Word("Hi", 0, 0.4), Word("there.", 0.4, 1))
    assert one_record(folder, words="words.json").record == {"words": words}


def test_scores_in_an_object_and_as_columns(folder):
    record = one_record(folder, scores={"emo_Anger": 1.5, "unknown": 2}, TEMP="3,5")
    assert record.notes.scores == {"Anger": 1.5, "TEMP": 3.5}


def test_only_a_short_code_of_a_score_must_keep_its_case(folder):
    record = one_record(folder, EMO_FEAR=1, vn_temp_reg=2, anger=0.9, temp=21)
    assert record.notes.scores == {"Fear": 1, "TEMP": 2, "Anger": 0.9}


def test_events_are_selected_from_proposals(folder):
    def proposal(start, end, probability, label):
        classes = [{"label": label, "softmax_probability": 0.4}]
        return {"start_s": start, "end_s": end, "onset_probability": probability, "top3_classes": classes}

    proposals = [
        proposal(2.0, 3.0, 0.9, "Sigh"),
        proposal(2.4, 3.4, 0.8, "covered"),
        proposal(1.4, 2.4, 0.6, "Gasp"),
        proposal(5.0, 5.06, 0.9, "short"),
        proposal(6.0, 7.0, 0.59, "unlikely"),
    ]
    write_jsonl(folder / "m.jsonl", [{"audio": "wav/b.wav", "burst_event_proposals": proposals}])
    assert read(folder / "m.jsonl")[0][1].events == (Event(1.4, 2.4, "Gasp"), Event(2.0, 3.0, "Sigh"))


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        ({"words": [{"word": "1455"}]}, "needs a start and an end"),
        ({"words": "hello there"}, "no file"),
        ({"words": [1]}, "list of objects"),
        ({"events": [{"start": 0, "end": 1}]}, "no text"),
        ({"duration": "long"}, "must be a number"),
        ({"sha256": "abc"}, "64 hexadecimal"),
        ({"split": "holdout"}, "unknown split"),
        ({"caption": ["a"]}, "must be text"),
        ({"start": 2, "end": 1}, "has no length"),
        ({"start": -1}, "before zero"),
        ({"start": 1, "offset": "2,5"}, "give only one"),
        ({"end": "late"}, "must be a number"),
        ({"id": "x" * 5000}, "over the limit"),
    ],
)
def test_a_bad_cell_faults_its_record(folder, cells, fault):
    (rejection,) = rejections(write_jsonl(folder / "one.jsonl", [cells]), with_audio=False)
    assert fault in rejection.reason


@pytest.mark.parametrize("column", ["extra", "words", "scores", "measurements", "audio"])
@pytest.mark.parametrize("brackets", [("[", "]"), ('{"a":', "}")])
def test_endless_nesting_faults_its_record(folder, column, brackets):
    (folder / "m.jsonl").write_text(
        f'{{"{column}": {brackets[0] * 100_000}1{brackets[1] * 100_000}}}\n{LINES}'
    )
    (rejection,) = rejections(folder / "m.jsonl")
    assert "nested too deeply" in rejection.reason


@pytest.mark.parametrize(
    ("cells", "bounds"),
    [
        ({"start": 1, "end": 2.5}, (1, 2.5)),
        ({"offset": "1,1", "duration": "2.2 s"}, (1.1, 3.3)),
        ({"start": "1:15.5"}, (75.5, None)),
        ({"end": 2}, (0, 2)),
        ({"offset": 0}, (None, None)),
        ({"duration": 2}, (None, None)),
    ],
)
def test_a_span_may_be_given_in_several_ways(folder, cells, bounds):
    assert one_record(folder, **cells).clip.bounds == bounds


@pytest.mark.parametrize("title", ["", "Takes\n", "Audio, 2026\n\n"])
@pytest.mark.parametrize(
    ("header", "rows"),
    [
        ("audio,note,mood", ["wav/b.wav,text,Anger", "wav/Tür.wav,caption,voice"]),
        ("path,note,mood", ["wav/b.wav,id,audio", "wav/Tür.wav,caption,voice"]),
        ("id,note,mood", ["a,text,Anger", "b,id,voice"]),
        ("note,mood,Anger", ["text,id,1", "caption,voice,2"]),
        ("Anger,,note", ["1,audio,text", "2,id,voice"]),
        ("voice,note,mood", ["anna,text,file", "ben,id,audio"]),
    ],
)
def test_a_data_row_is_never_taken_for_the_header(folder, title, header, rows):
    (folder / "m.csv").write_text(title + "\n".join([header, *rows]))
    names = [name or "column 2" for name in header.split(",")]
    expected = [dict(zip(names, row.split(","), strict=True)) for row in rows]
    assert [found.record for found in read(folder / "m.csv", with_audio=False)] == [
        {name: cell for name, cell in row.items() if name not in ("audio", "path")} for row in expected
    ]


def test_brackets_and_quotes_inside_text_are_not_nesting(folder):
    caption = '\\" [{' * 200
    assert one_record(folder, caption=caption, extra=[[1]] * 200).notes.caption == caption


def test_an_endless_line_is_refused(folder):
    with (folder / "m.jsonl").open("wb") as file:
        file.truncate(limits.MAX_RECORD_BYTES * 100)
    with pytest.raises(DataError, match="a record may have"):
        read(folder / "m.jsonl")


def test_spaces_do_not_divide_a_scenario(folder):
    assert one_record(folder, scenario="act\u00a01  b").clip.scenario == "act 1 b"


def test_stage_directions_in_a_transcript_are_not_words(folder):
    record = one_record(folder, transcript="[laughter] Well, <a sigh> 1 < 2 > 0.")
    assert spoken_text(record.notes) == "Well, 1 < 2 > 0."


def test_a_numeral_that_whisperx_left_untimed_gets_the_gap(folder):
    words = [
        {"word": "In", "start": 0.0, "end": 0.2},
        {"word": "2014,"},
        {"word": "we", "start": 1.0, "end": 1.2},
    ]
    assert one_record(folder, words=words).notes.words[1] == Word("2014,", 0.2, 1.0)


def test_a_row_that_names_a_file_is_never_taken_for_laions_and_keeps_no_path(folder):
    kept = {"audio_sha256": "0" * 64, "dur": 1.0, "split": "test", "voice_caption": "x"}
    record = one_record(folder, audio="a.wav", path="/home/me/a.wav", **kept)
    assert (record.clip.split, record.record) == ("test", kept)


def test_a_broken_row_is_named_by_its_content_not_its_place(folder):
    def rejected(text):
        (folder / "m.jsonl").write_text(text)
        return rejections(folder / "m.jsonl")

    first, second = rejected(LINES + "{oops}\n{oops}\n")
    assert rejected("{oops}\n" + LINES) == [first] and second.id != first.id


def test_a_caption_may_have_line_breaks(folder):
    (folder / "m.csv").write_text('audio,caption\nwav/b.wav,"Soft, slow.\nThen, loud."\n')
    assert read(folder / "m.csv")[0][1].caption == "Soft, slow.\nThen, loud."
