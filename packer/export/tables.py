"""Formats with plain text beside audio or codes: audiofolder, Parquet, LJSpeech and Qwen3-TTS's list.

Each split has its own folder. Workers write the audio and the Parquet files, and return the lists' lines.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from packer.core.processes import batched
from packer.core.records import Codes, Split
from packer.export.batches import Batch, map_batches
from packer.export.originals import Container, Originals, encoded
from packer.export.spelling import Spelling, text_of
from packer.release import Example, Release
from packer.training.prompts import caption_of

Row = dict[str, Any]

_TEXTS = ("id", "text", "voice", "language", "caption", "instruction")
_AUDIO = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_ROW_GROUP_CLIPS, _ROW_GROUP_S = 100, 600  # the Hub's viewer reads a whole row group to show one clip
_REFERENCE_S = 8.0  # long enough to show the voice, and short enough to load with every example


@dataclass(frozen=True)
class Contents:
    """What a worker needs to know to write a clip."""

    folder: Path
    sample_rate: int
    spelling: Spelling
    speakers: Mapping[str | None, str]  # for each voice, its label; empty where the format needs none


def write_audiofolder(
    contents: Contents, release: Release, splits: Sequence[Split], originals: Originals
) -> None:
    _write_lists(
        "{}/metadata.jsonl", partial(_audiofolder_lines, contents), contents, release, splits, originals
    )


def write_ljspeech(
    contents: Contents, release: Release, splits: Sequence[Split], originals: Originals
) -> None:
    _write_lists("{}/metadata.csv", partial(_ljspeech_lines, contents), contents, release, splits, originals)


def write_qwen(contents: Contents, release: Release, splits: Sequence[Split], originals: Originals) -> None:
    """Every row names the same reference, as the trainer needs. Each split takes it from its own clips."""
    references = {split: originals.of([_plainest(release, split)])[0].name for split in splits}
    _write_lists("{}.jsonl", partial(_qwen_lines, contents, references), contents, release, splits, originals)


def write_parquet(
    contents: Contents, release: Release, splits: Sequence[Split], originals: Originals | None
) -> None:
    """With audio, or without `originals` with codes."""
    write = _write_audio_parquet if originals else _write_codes_parquet
    with map_batches(partial(write, contents), release, splits, originals) as written:
        list(written)


def _write_lists(
    pattern: str,
    lines_of: Callable[[Batch], bytes],
    contents: Contents,
    release: Release,
    splits: Sequence[Split],
    originals: Originals,
) -> None:
    with map_batches(lines_of, release, splits, originals) as results:
        for batch, lines in results:
            with (contents.folder / pattern.format(batch.split)).open("ab") as file:
                file.write(lines)


def _audiofolder_lines(contents: Contents, batch: Batch) -> bytes:
    # A column that is null throughout one split would get another type there, which `datasets` refuses.
    rows = (
        {"file_name": f"{name}.wav"} | row | {"voice": row["voice"] or ""}
        for name, row in _write_wavs(contents, batch, batch.split)
    )
    return msgspec.json.Encoder().encode_lines(rows)


def _ljspeech_lines(contents: Contents, batch: Batch) -> bytes:
    """`name|text|text`, or with several voices `name|voice|text`. Readers take the last cell as the text."""
    lines = []
    for name, row in _write_wavs(contents, batch, f"{batch.split}/wavs"):
        text = " ".join(row["text"].replace("|", " ").split())
        if text.startswith('"'):  # some readers would take it for CSV quoting, and others would not
            text = "“" + text[1:].replace('"', "”", 1)
        lines.append(f"{name}|{row['source'] if len(contents.speakers) > 1 else text}|{text}\n")
    return "".join(lines).encode()


def _qwen_lines(contents: Contents, references: Mapping[Split, str], batch: Batch) -> bytes:
    """The paths start from the export's folder, so that it can be moved."""
    path = f"{batch.split}/{{}}.wav".format
    rows = (
        {
            "id": row["id"],
            "audio": path(name),
            "text": row["text"],
            "ref_audio": path(references[batch.split]),
        }
        for name, row in _write_wavs(contents, batch, batch.split)
    )
    return msgspec.json.Encoder().encode_lines(rows)


def _plainest(release: Release, split: Split) -> int:
    """The position of the clip nearest to the ideal length, among those with the fewest flags and bursts."""
    positions = release.split(split).positions
    clips = release.index(["duration_s", "events", "flags"])[positions.start : positions.stop]
    faults = clips["events"].to_numpy() + clips["flags"].combine_chunks().value_lengths().to_numpy()
    return positions[int(np.lexsort((abs(clips["duration_s"].to_numpy() - _REFERENCE_S), faults))[0])]


def _write_wavs(contents: Contents, batch: Batch, subfolder: str) -> Iterator[tuple[str, Row]]:
    """Yields each file's name, without its suffix, and its clip's row."""
    folder = contents.folder / subfolder
    folder.mkdir(parents=True, exist_ok=True)
    for name, content, row in _files(contents, batch, "WAV"):
        (folder / f"{name}.wav").write_bytes(content)
        yield name, row


def _files(contents: Contents, batch: Batch, container: Container) -> Iterator[tuple[str, bytes, Row]]:
    """Each clip's file name, its audio and its row."""
    release = batch.release
    files = encoded(batch.originals, contents.sample_rate, release.manifest.codec.sample_rate, container)
    for position, original, content in zip(batch.positions, batch.originals, files, strict=True):
        yield original.name, content, _row(contents, batch, release[position])


def _row(contents: Contents, batch: Batch, example: Example) -> Row:
    row = {
        "id": example.id,
        "text": text_of(batch.release, example, contents.spelling),
        "voice": example.voice,
        "language": example.language,
        "caption": caption_of(example.instruction),
        "instruction": example.instruction,
        "duration_s": example.duration_s,
    }
    return row | ({"source": contents.speakers[example.voice]} if contents.speakers else {})


def _write_audio_parquet(contents: Contents, batch: Batch) -> None:
    # `datasets` knows an Audio column by this note. It takes the other columns from their types.
    features = {"audio": {"_type": "Audio", "sampling_rate": contents.sample_rate}}
    schema = _schema(contents).append(pa.field("audio", _AUDIO))
    schema = schema.with_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    rows = (
        row | {"audio": {"bytes": content, "path": f"{name}.flac"}}
        for name, content, row in _files(contents, batch, "FLAC")
    )
    with pq.ParquetWriter(_parquet_path(contents, batch), schema, use_dictionary=False) as writer:
        for group in batched(rows, _ROW_GROUP_CLIPS, itemgetter("duration_s"), _ROW_GROUP_S):
            writer.write_table(pa.Table.from_pylist(group, schema))


def _write_codes_parquet(contents: Contents, batch: Batch) -> None:
    examples = [batch.release[position] for position in batch.positions]
    table = pa.Table.from_pylist([_row(contents, batch, example) for example in examples], _schema(contents))
    table = table.append_column("codes", _nested([example.codes for example in examples]))
    table = table.replace_schema_metadata({"codec": msgspec.json.encode(batch.release.manifest.codec)})
    pq.write_table(table, _parquet_path(contents, batch), compression="zstd")


def _schema(contents: Contents) -> pa.Schema:
    texts = [*_TEXTS, *(["source"] if contents.speakers else [])]
    return pa.schema([*((name, pa.string()) for name in texts), ("duration_s", pa.float64())])


def _parquet_path(contents: Contents, batch: Batch) -> Path:
    (folder := contents.folder / batch.split).mkdir(exist_ok=True)
    return folder / f"{batch.split}-{batch.number:05}.parquet"


def _nested(clips: list[Codes]) -> pa.Array:
    """Each clip's codes as a list of frames."""
    codes = np.concatenate(clips)
    frames = pa.ListArray.from_arrays(np.arange(0, codes.size + 1, codes.shape[1]), codes.ravel())
    return pa.ListArray.from_arrays(np.cumsum([0, *map(len, clips)]), frames)
