"""Takes a release apart, so that a test can change anything, and seals it again with every checksum right."""

import gzip
import hashlib
import io
import json
import shutil
import tarfile
from copy import deepcopy
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from xxhash import xxh3_64_hexdigest

from packer.core.records import SPLITS, Word
from packer.instruction import render_instruction, render_script, sentences_of, timeline
from packer.release import format as fmt
from packer.release import open_release
from packer.release.documents import About, write_documents
from packer.release.index import index_schema
from packer.release.shards import tar_member


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@dataclass
class Clip:
    split: str  # of its shard
    key: str
    record: dict
    codes: np.ndarray | bytes
    sidecar: dict | bytes | None
    row: dict  # of the index: what is not worked out again on sealing

    def reword(self, old, new):
        """In the instruction and its copy in `text`."""
        assert old in self.record["text"]
        for name in ("instruction", "text"):
            self.record[name] = self.record[name].replace(old, new, 1)

    def say(self, transcript, start=0.1, end=None):
        """Other words, evenly timed, in every place that holds them."""
        texts, duration_s = transcript.split(), self.record["duration_s"]
        times = np.linspace(start, end or duration_s - 0.1, len(texts) + 1).tolist()
        words = [Word(text, *times[n : n + 2]) for n, text in enumerate(texts)]
        script = render_script(timeline(words, sentences_of(words), [], duration_s))
        instruction = render_instruction("A voice.", script)
        self.record.update(instruction=instruction, text=script, transcript=transcript, asr_empty=not words)
        self.sidecar.update(words=msgspec.to_builtins(words), sentences=[], events=[])

    def move(self, split, source="given"):
        self.split = self.record["split"] = split
        self.row["split_source"] = source


class Forge:
    def __init__(self, folder):
        release = open_release(folder)
        self.folder, self.lock, self.rejections = folder, release.lock, release.rejections
        self.clips, self.further = [], []  # the second: measurements that not every index has
        for example, row in zip(release, release.index().to_pylist(), strict=True):
            record = msgspec.structs.asdict(example)
            codes = record.pop("codes")
            self.clips.append(
                Clip(example.split, row["key"], record, codes, release.sidecar(example.id, dict), row)
            )

    def __getitem__(self, clip_id):
        return next(clip for clip in self.clips if clip.record["id"] == clip_id)

    def copy(self, clip_id, new_id, **fields):
        clip = deepcopy(self[clip_id])
        clip.key = fmt.clip_key(new_id)
        clip.record.update(id=new_id, reference_id=None, **fields)
        if "audio_sha256" in fields:  # it stands for another recording
            clip.sidecar["fingerprint"] = None
        self.clips.append(clip)
        return clip

    def drop(self, clip_id):
        self.clips.remove(self[clip_id])
        for clip in self.clips:
            if clip.record["reference_id"] == clip_id:
                clip.record["reference_id"] = None

    def set_in_lock(self, **settings):
        replace = msgspec.structs.replace
        self.lock = replace(self.lock, settings=replace(self.lock.settings, **settings))

    def seal(self):
        rows, shards = [], []
        for kind in ("data", "sidecars"):
            shutil.rmtree(self.folder / kind)
        for split in SPLITS:
            if clips := sorted((c for c in self.clips if c.split == split), key=lambda clip: clip.key):
                tars = {"data": bytearray(), "sidecars": bytearray()}
                rows += [_add(clip, tars) for clip in clips]
                for kind, tar in tars.items():
                    tar += bytes(2 * tarfile.BLOCKSIZE)
                    path = fmt.shard_path(kind, split, 0)
                    (self.folder / path).parent.mkdir(parents=True)
                    (self.folder / path).write_bytes(tar)
                    shards.append(
                        fmt.Shard(path, split, len(clips), len(tar), hashlib.sha256(tar).hexdigest())
                    )
        index = [pa.Table.from_pylist(rows, index_schema(self.further))]
        write_documents(
            self.folder, SPLITS, shards, index, self.rejections, self.lock, About("T", None, None)
        )


def _add(clip, tars):
    record, sidecar = clip.record, clip.sidecar
    row = clip.row | {name: record[name] for name in fmt.ClipFacts.__struct_fields__ if name in record}
    row.update(key=clip.key, split=clip.split, shard=fmt.shard_path("data", clip.split, 0))
    if isinstance(sidecar, dict):
        row.update(words=len(sidecar["words"]), events=len(sidecar["events"]))
        sidecar = gzip.compress(msgspec.json.encode(sidecar))
    for column, kind, name, content in (
        ("codes", "data", fmt.CODES_MEMBER, clip.codes if isinstance(clip.codes, bytes) else npy(clip.codes)),
        ("record", "data", fmt.RECORD_MEMBER, msgspec.json.encode(record)),
        ("sidecar", "sidecars", fmt.SIDECAR_MEMBER, sidecar),
    ):
        if content is not None:
            row[f"{column}_offset"] = len(tars[kind]) + tarfile.BLOCKSIZE
            row[f"{column}_size"], row[f"{column}_xxh3"] = len(content), xxh3_64_hexdigest(content)
            tars[kind] += tar_member(f"{clip.key}.{name}", content)
    return row


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def edit_index(folder, change):
    """`change` alters a list of rows."""
    rows = pq.read_table(folder / fmt.INDEX).to_pylist()
    change(rows)
    pq.write_table(pa.Table.from_pylist(rows, index_schema()), folder / fmt.INDEX)


def reseal_files(folder):
    """Makes the manifest's sizes and hashes, and the card's digest of them, fit the files as they now are."""

    def digest(manifest):
        return hashlib.sha256("".join(shard["sha256"] for shard in manifest["shards"]).encode()).hexdigest()

    def change(manifest):
        before = digest(manifest)
        for name, entry in [*manifest["files"].items(), *((s["path"], s) for s in manifest["shards"])]:
            content = (folder / name).read_bytes()
            entry.update(size=len(content), sha256=hashlib.sha256(content).hexdigest())
        card = folder / fmt.CARD
        _, header, prose = card.read_text().replace(before, digest(manifest)).split("---\n", 2)
        header = yaml.safe_load(header)
        for config, kind in zip(header["dataset_info"], ("data", "sidecars"), strict=True):
            for split in config["splits"]:
                own = (s for s in manifest["shards"] if s["path"].startswith(f"{kind}/{split['name']}/"))
                split["num_bytes"] = sum(shard["size"] for shard in own)
        card.write_text(f"---\n{yaml.safe_dump(header, sort_keys=False)}---\n{prose}")

    edit_json(folder / fmt.MANIFEST, change)


def errors_of(report):
    return {finding.check for finding in report.errors}


def warnings_of(report):
    """But for the one that the tiny checkpoint always earns."""
    return {finding.check for finding in report.warnings} - {"custom-codec"}
