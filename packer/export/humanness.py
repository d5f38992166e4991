"""LAION's tuning release: TARs with three members a clip, and the files that describe them."""

import hashlib
import re
import shutil
import tarfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow.compute as pc
from isal import igzip

from packer.core.files import atomic_write, sha256_file
from packer.core.records import Split
from packer.core.splits import group_of
from packer.export.annotation import annotation_of, span_of
from packer.export.batches import Batch, map_batches
from packer.release import Example, Release
from packer.release import format as fmt
from packer.release.index import totals_of
from packer.release.members import npy_header
from packer.release.shards import tar_member
from packer.training.prompts import caption_transcript

_LANGUAGES = {"en", "de", "fr", "nl", "es"}  # those that LAION's packing code accepts
_INDEXED = ("id", "language", "voice", "source_subset", "challenge_group", "split", "asr_empty")
# As a member's name, such an id would be cut short, or would be unpacked outside the target folder.
_UNSAFE_NAME = re.compile(r"^/|(^|/)\.\./|[\\\x00-\x1f]")


class _Shard(NamedTuple):
    inventory: dict[str, Any]
    index_lines: bytes
    renamed: int


def write_tuning_release(folder: Path, release: Release, splits: Sequence[Split]) -> list[str]:
    """Returns notes for the user."""
    inventory, renamed = [], 0
    with (
        atomic_write(folder / "index.jsonl") as index,
        map_batches(partial(_write_shard, folder), release, splits) as shards,
    ):
        for _, shard in shards:
            index.write(shard.index_lines)
            inventory.append(shard.inventory)
            renamed += shard.renamed
    summary = _summary(release, splits, inventory)
    documents = {"inventory": inventory, "summary": summary, "heldout-groups": release.lock.settings.holdout}
    for name, document in documents.items():
        (folder / f"{name}.json").write_bytes(msgspec.json.format(msgspec.json.encode(document)) + b"\n")
    shutil.copyfile(release.path / fmt.LOCK, folder / fmt.LOCK)

    notes = []
    if renamed:
        notes.append(
            f"{renamed:,} ids cannot be file names, so their keys stand in. `source_id` has the ids."
        )
    if pc.any(pc.match_substring_regex(release.index(["id"])["id"], r"\.[^/]*$")).as_py():
        notes.append("Some ids hold a dot. LAION's loader reads them, but `webdataset` would not.")
    if others := sorted(summary["languages"].keys() - _LANGUAGES):
        notes.append(f"LAION's loader reads every clip, but its packing code refuses {', '.join(others)}.")
    return notes


def splits_in(export: Path) -> list[str]:
    """The splits that an earlier export holds, as far as its summary can be read."""
    with suppress(OSError, msgspec.DecodeError):
        return list(msgspec.json.decode((export / "summary.json").read_bytes(), type=dict).get("splits", ()))
    return []


def _write_shard(folder: Path, batch: Batch) -> _Shard:
    release, path = batch.release, f"data/voice-acting-tuning-{batch.number:05d}.tar"
    lines, renamed = [], 0
    with atomic_write(folder / path) as tar:
        for position in batch.positions:
            example = release[position]
            record, members = _members(release, example, release.sidecar(position))
            tar.writelines(tar_member(f"{record['id']}.{name}", member) for name, member in members.items())
            row = {name: record[name] for name in (*_INDEXED, "annotation_sha256")}
            row |= {"frames": example.frames, "duration_s": example.duration_s}
            row |= {"audio_sha256": example.audio_sha256, "shard": path}
            lines.append(msgspec.json.encode(row) + b"\n")
            renamed += record["id"] != example.id
        tar.write(bytes(2 * tarfile.BLOCKSIZE))
        size = tar.tell()
    inventory = {"path": path, "n": len(lines), "sha256": sha256_file(folder / path), "size_bytes": size}
    return _Shard(inventory, b"".join(lines), renamed)


def _members(
    release: Release, example: Example, sidecar: fmt.Sidecar
) -> tuple[dict[str, Any], dict[str, bytes]]:
    codec = release.manifest.codec
    annotation = annotation_of(example, sidecar, release.lock)
    packed = igzip.compress(annotation.json, mtime=0)
    codes = npy_header(*example.codes.shape) + example.codes.tobytes()
    record = {
        "schema": "humanness-voice-tuning-v1",
        "id": fmt.clip_key(example.id) if _UNSAFE_NAME.search(example.id) else example.id,
        "source_id": example.id,
        "language": example.language,
        "voice": example.voice,
        "source_subset": example.subset,
        "challenge_group": group_of(example.subset, example.scenario),
        "split": example.split,
        "prompt": example.instruction,
        "asr_transcript": example.transcript,
        "caption_transcript_prompt": caption_transcript(example.instruction, example.transcript),
        "audio": {"duration_s": example.duration_s, "sha256": example.audio_sha256, **span_of(example)},
        "generation_metadata": sidecar.source.get("generation_metadata", {}),
        "codec": {
            "repository": codec.repository,
            "revision": codec.revision,
            "checkpoint_sha256": codec.sha256,
            "frames": example.frames,
            "n_vq": codec.codebooks,
            "shape": example.codes.shape,
            "dtype": "int16-little-endian",
            "code_range": [0, codec.codebook_size - 1],
            "sampling_rate": codec.sample_rate,
            "frame_duration_s": codec.frame_samples / codec.sample_rate,
            "downsample_rate": codec.frame_samples,
            "original_samples_48khz": example.samples,
            "right_padding_samples": example.frames * codec.frame_samples - example.samples,
            "codes_file_sha256": hashlib.sha256(codes).hexdigest(),
        },
        "format_verified": annotation.prints_the_script,
        "asr_empty": example.asr_empty,
        "annotation_sha256": annotation.sha256,
        "export_lock_sha256": release.manifest.files["export-lock.json"].sha256,
        "license": release.manifest.license,
        "annotation_file_sha256": hashlib.sha256(packed).hexdigest(),
    }
    return record, {"json": msgspec.json.encode(record), "codes.npy": codes, "annotation.json.gz": packed}


def _summary(release: Release, splits: Sequence[Split], inventory: list[dict[str, Any]]) -> dict[str, Any]:
    counted = {"languages": "language", "voices": "voice", "source_subsets": "subset"}
    columns = ["split", "scenario", "frames", "samples", "words", "events", "asr_empty", *counted.values()]
    index = release.index(columns).filter(pc.field("split").isin(splits))
    (totals, _), hour = totals_of(index, ()), release.manifest.codec.sample_rate * 3600
    return {
        "schema": "humanness-voice-tuning-summary-v1",
        "n_samples": totals.clips,
        "n_shards": len(inventory),
        "audio_hours": totals.samples / hour,
        "codec_frames": totals.frames,
        "codec_indices": totals.frames * release.manifest.codec.codebooks,
        "selected_burst_events": totals.events,
        "asr_words": totals.words,
        "asr_empty_samples": pc.sum(index["asr_empty"]).as_py(),
        "bytes": sum(shard["size_bytes"] for shard in inventory),
        "splits": {
            split: {"n_samples": of.clips, "audio_hours": of.samples / hour, "challenge_groups": of.scenarios}
            for split, of in release.manifest.splits.items()
            if split in splits
        },
        **{name: Counter(index[column].drop_null().to_pylist()) for name, column in counted.items()},
        "export_lock_sha256": release.manifest.files["export-lock.json"].sha256,
    }
