"""Four made-up clips, saved as each public corpus is distributed. Each writer returns the input."""

import gzip
import json
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tests.corpora import sha256, wav_bytes
from tests.corpus.reading import read


class Take(NamedTuple):
    number: int
    voice: str
    text: str
    split: str | None

    @property
    def audio(self):
        return wav_bytes(self.number)


TAKES = [
    Take(1, "19", '"Has never" been surpassed, he said.', "train"),
    Take(2, "19", "In being comparatively modern.", "train"),
    Take(3, "26", "Die Tür ist zu; wirklich?", "validation"),
    Take(4, "32", "Why, it might have been.", "test"),
]


def summary(path, **options):
    """What a layout must agree on with a plain manifest, whatever it calls its clips."""
    return sorted(
        (c.clip.sha256, c.clip.voice, c.notes.transcript, c.clip.split) for c in read(path, **options)
    )


def expected(voices=True, splits=True):
    return sorted(
        (sha256(t.audio), t.voice if voices else None, t.text, t.split if splits else None) for t in TAKES
    )


def put(path, content, append=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab" if append else "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return path


def line(path, text):
    return put(path, text + "\n", append=True)


def named(take, train="train", validation="dev", test="test"):
    return {"train": train, "validation": validation, "test": test}[take.split]


def plain(root):
    for t in TAKES:
        put(root / f"{t.number}.wav", t.audio)
        cells = {"audio": f"{t.number}.wav", "voice": t.voice, "transcript": t.text, "split": t.split}
        line(root / "clips.jsonl", json.dumps(cells))


def librispeech(root):
    for t in TAKES:
        folder = root / "LibriSpeech" / named(t, "train-clean-100", "dev-other", "test-clean") / t.voice / "7"
        put(folder / f"{t.voice}-7-000{t.number}.flac", t.audio)
        line(folder / f"{t.voice}-7.trans.txt", f"{t.voice}-7-000{t.number} {t.text}")
    put(root / "LibriSpeech/SPEAKERS.TXT", ";ID |SEX| SUBSET\n19 | F | train-clean-100\n")


def libritts(root):
    for t in TAKES:
        folder, stem = root / f"{named(t)}-clean" / t.voice / "7", f"{t.voice}_7_00000{t.number}_000000"
        put(folder / f"{stem}.wav", t.audio)
        put(folder / f"{stem}.normalized.txt", t.text)
        put(folder / f"{stem}.original.txt", "As written.")
        line(folder / f"{t.voice}_7.trans.tsv", f"{stem}\tAs written.\t{t.text}" if t.number != 2 else "")
        line(folder / f"{t.voice}_7.trans.tsv", f"{t.voice}_7_000099_000000\tNot held.\tNot held.")


def mls(root):
    for t in TAKES:
        folder, stem = root / "mls_german_opus" / named(t), f"{t.voice}_7_00000{t.number}"
        put(folder / "audio" / t.voice / "7" / f"{stem}.opus", t.audio)
        line(folder / "transcripts.txt", f"{stem}\t{t.text}")
        line(folder / "segments.txt", f"{stem}\tbook.mp3\t10.5\t25.0")


def vctk(root):
    for t in TAKES:
        put(root / "wav48" / t.voice / f"{t.voice}_00{t.number}.wav", t.audio)
        line(root / "txt" / t.voice / f"{t.voice}_00{t.number}.txt", t.text)


def common_voice(root):
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tdown_votes\tage\tlocale\tsegment"
    for name in ("train", "dev", "test", "validated", "other"):
        line(root / f"de/{name}.tsv", header)
    put(root / "de/clips/unheard.mp3", wav_bytes(9))
    line(root / "de/other.tsv", "x\tunheard.mp3\ts9\tNot validated.\t0\t0\t\tde\t")
    for t in TAKES:
        put(root / f"de/clips/cv_{t.number}.mp3", t.audio)
        for name in (named(t), "validated"):
            line(root / f"de/{name}.tsv", f"{t.voice}\tcv_{t.number}.mp3\ts\t{t.text}\t2\t0\t\tde\t")


def kaldi(root):
    for t in TAKES:
        put(root / f"downloads/{t.number}.wav", t.audio)
        for name, value in {
            "wav.scp": f"downloads/{t.number}.wav",
            "text": t.text,
            "utt2spk": t.voice,
        }.items():
            line(root / "data" / named(t, test="eval") / name, f"utt{t.number}  {value}")
            line(root / "data" / named(t, test="eval") / "split2/1" / name, f"utt{t.number} {value}")


def nemo(root):
    for t in TAKES:
        put(root / f"audio/{t.number}.wav", t.audio)
        cells = {"audio_filepath": f"../audio/{t.number}.wav", "duration": 0.5, "text": t.text}
        line(root / f"manifests/{named(t)}_manifest.json", json.dumps(cells | {"speaker": int(t.voice)}))


def gzipped(root):
    for t in TAKES:
        put(root / f"{t.number}.wav", t.audio)
        cells = json.dumps({"audio": f"{t.number}.wav", "text": t.text, "speaker": t.voice})
        put(root / f"{named(t)}.jsonl.gz", gzip.compress(f"{cells}\n".encode()), append=True)


def mfa(root):
    for t in TAKES:
        put(root / named(t, "Training", "valid") / t.voice / f"take{t.number}.wav", t.audio)
        put(root / named(t, "Training", "valid") / t.voice / f"TAKE{t.number}.LAB", t.text)


def piper(root):
    for t in TAKES:
        put(root / f"wav/{t.number}.wav", t.audio)
        line(root / "metadata.csv", f"{t.number}|{t.voice}|{t.text}")


def vits(root):
    for t in TAKES:
        put(root / f"DUMMY2/{t.number}.wav", t.audio)
        listed = root / f"filelists/vctk_audio_sid_text_{named(t, validation='val')}_filelist.txt"
        line(listed, f"DUMMY2/{t.number}.wav|{t.voice}|{t.text}")
        line(listed.with_suffix(".txt.cleaned"), f"DUMMY2/{t.number}.wav|{t.voice}|hɐz nˈɛvɚ")


def coqui(root):
    for name in ("train", "dev", "eval"):
        line(root / f"metadata_{name}.csv", "audio_file|text|speaker_name")
    for t in TAKES:
        put(root / f"wavs/{t.number}.wav", t.audio)
        line(root / f"metadata_{named(t, test='eval')}.csv", f"wavs/{t.number}.wav|{t.text}|{t.voice}")


def ljspeech_with_split_lists(root):
    for t in TAKES:
        put(root / f"wavs/LJ-{t.number}.wav", t.audio)
        for name in ("metadata.csv", f"metadata_{named(t)}.csv"):
            line(root / name, f"LJ-{t.number}|{t.text.replace('.', ' 1.')}|{t.text}")


def sovits(root):
    for t in TAKES:
        put(root / f"sliced/{t.number}.wav", t.audio)
        line(
            root / "sliced.list",
            f"sliced\\{t.number}.wav|{t.voice}|{'JP' if t.number > 2 else 'EN'}|{t.text}",
        )


def loose_with_held_out_lists(root):
    for t in TAKES:
        put(root / f"yes/{t.number}.wav", t.audio)
        put(root / f"yes/{t.number}.TXT", t.text)
        if t.split != "train":
            line(
                root / f"{named(t, validation='validation', test='testing')}_list.txt", f"yes/{t.number}.wav"
            )


def unpacked_tar(root):
    for t in TAKES:
        put(root / named(t) / f"{t.number}.mp3", t.audio)
        put(root / named(t) / f"{t.number}.json", json.dumps({"text": t.text, "speaker": t.voice}))


def audiofolder(root):
    line(root / "METADATA.CSV", "file_name\ttranscription\tspeaker_id")
    for t in TAKES:
        put(root / (path := f"data/{named(t, 'train_1', 'dev-clean', 'Eval')}/{t.number}.wav"), t.audio)
        line(root / "METADATA.CSV", '{}\t"{}"\t{}'.format(path, t.text.replace('"', '""'), t.voice))


def parquet_with_audio(root):
    """Compressed, and every recording has the same name."""
    for split in ("train", "validation", "test"):
        rows = [
            {"audio": {"bytes": t.audio, "path": "/home/me/audio.wav"}, "text": t.text, "speaker_id": t.voice}
            for t in TAKES
            if t.split == split
        ]
        (root / split).mkdir()
        pq.write_table(pa.Table.from_pylist(rows), root / split / "0000.parquet", compression="zstd")


def datasets_parquet(root):
    import datasets

    voices = datasets.ClassLabel(names=sorted({t.voice for t in TAKES}))
    (root / "data").mkdir()
    for split in ("train", "validation", "test"):
        takes = [t for t in TAKES if t.split == split]
        columns = {
            "speech": [{"bytes": t.audio, "path": f"{t.number}.wav"} for t in takes],
            "sentence": [t.text for t in takes],
            "speaker": [voices.str2int(t.voice) for t in takes],
        }
        dataset = datasets.Dataset.from_dict(columns).cast_column("speaker", voices)
        dataset = dataset.cast_column("speech", datasets.Audio(decode=False))
        dataset.to_parquet(root / f"data/{split}-00000-of-00001.parquet", batch_size=1)


def workbook(root):
    from openpyxl import Workbook

    book = Workbook()
    book.active.append(["Read me first"])
    for t in TAKES:
        put(root / f"{t.number}.wav", t.audio)
        if named(t) not in book:
            sheet = book.create_sheet(named(t))
            for row in (["Our takes"], [], [None, "File name", "Speaker", "Text"]):
                sheet.append(row)
        book[named(t)].append([None, f"{t.number}.wav", int(t.voice), t.text])
    book.save(root / "clips.xlsx")


# Each writer, and what its layout cannot say.
LAYOUTS = {
    **dict.fromkeys((plain, librispeech, libritts, mls, common_voice, kaldi, nemo, gzipped, mfa, vits), ()),
    **dict.fromkeys((coqui, unpacked_tar, audiofolder, parquet_with_audio, datasets_parquet, workbook), ()),
    **dict.fromkeys((vctk, piper, sovits), ("splits",)),
    **dict.fromkeys((ljspeech_with_split_lists, loose_with_held_out_lists), ("voices",)),
}
