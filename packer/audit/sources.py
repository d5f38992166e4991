"""The release against the input that it was built from, which is read, hashed and decoded afresh."""

import hashlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from xxhash import xxh3_64_digest

from packer import audio
from packer.audit.clips import Clips
from packer.audit.findings import Findings, shown
from packer.audit.leakage import split_rule
from packer.audit.sidecars import timed_digest
from packer.errors import ClipError
from packer.processes import Mapper, batched
from packer.progress import progress
from packer.release import format as fmt
from packer.sources import AudioRef, Clip, Corpus

_LABELS = ("scenario", "subset", "language", "voice")
_COLUMNS = (
    *("id", "split", "audio_sha256", "samples", "duration_s", "caption_source", *_LABELS),
    *("records", "caption", "timed_words", "timed_events"),
)
_BATCH, _BATCH_BYTES = 64, 8 << 20

_Stored = tuple[str, AudioRef, str, int]  # a clip's id and recording, and the release's hash and samples


def check_sources(
    corpus: Corpus,
    clips: Clips,
    split_sources: list[str | None],
    rejected: set[str],
    manifest: fmt.Manifest,
    lock: fmt.Lock,
    mapper: Mapper,
    findings: Findings,
) -> dict[str, AudioRef]:
    """Returns the recording of each packed clip that the input has."""
    unpacked = {clip.id: clip for clip in corpus.clips}
    faulty = {rejection.id: rejection.reason for rejection in (*corpus.rejections, *corpus.duplicate_ids)}
    for clip_id in sorted(rejected.difference(unpacked, faulty)):
        findings.add("source-extra", "It is listed as rejected, but is not in the input.", clip_id)

    stored: list[_Stored] = []
    for values, split_source in zip(clips.rows(*_COLUMNS), split_sources, strict=True):
        row = dict(zip(_COLUMNS, values, strict=True), split_source=split_source)
        if clip := unpacked.pop(row["id"], None):
            stored.append((clip.id, clip.audio, row["audio_sha256"], row["samples"]))
            for difference in _differences(clip, row, corpus):
                findings.add("source-metadata", difference, clip.id)
        elif reason := faulty.pop(row["id"], None):
            findings.add("source-audio", f"It is packed, but in the input, {reason}.", row["id"])
        else:
            findings.add("source-extra", "It is packed, but is not in the input.", row["id"])

    if clips.whole:
        rule = split_rule(lock)
        due = (c.id for c in unpacked.values() if (c.split or rule.split_of(c.group)) in manifest.splits)
        for clip_id in (*due, *faulty):
            if clip_id not in rejected:
                findings.add(
                    "source-missing", "It is in the input, but neither packed nor rejected.", clip_id
                )

    stored.sort(key=lambda item: (item[1].path, item[1].offset))  # TARs are read front to back
    batches = list(batched(stored, _BATCH, lambda item: item[1].size, _BATCH_BYTES))
    with progress("Decoding the sources", len(stored)) as advance:
        results = mapper(partial(_check_recordings, manifest.codec.sample_rate), batches)
        for batch, found in zip(batches, results, strict=True):
            findings.merge(found)
            advance(len(batch))
    return {clip_id: recording for clip_id, recording, *_ in stored}


def _differences(clip: Clip, row: dict[str, Any], corpus: Corpus) -> Iterator[str]:
    for name in _LABELS:
        if row[name] != (value := getattr(clip, name)):
            yield f"Its {name} is {shown(row[name])} in the release, but {shown(value)} in the input."
    if clip.split not in (None, row["split"]) or (not clip.split and row["split_source"] == "given"):
        yield f"It is in {row['split']}, but the input gives it {clip.split or 'no split'}."
    if row["records"] not in (None, b"".join(clip.records)):
        yield "The records in its sidecar are not those of the input and --annotations."
    try:
        notes = corpus.notes(clip)
    except ClipError as error:
        yield f"In the input, {error}."
        return
    caption = (notes.caption or "").strip().replace("\r\n", "\n")
    if bool(caption) != (row["caption_source"] == "given") or (
        caption and row["caption"] not in (None, xxh3_64_digest(caption.encode()))
    ):
        yield "Its caption is not the one that the input gives."
    for name, items in (("words", notes.words), ("events", notes.events or ())):
        if items is not None and row[f"timed_{name}"] not in (None, timed_digest(items, row["duration_s"])):
            yield f"Its timed {name} are not those that the input gives."


def _check_recordings(rate: int, batch: list[_Stored]) -> Findings:
    findings = Findings()
    for clip_id, recording, sha256, samples in batch:
        try:
            content = recording.read()
            if (found := hashlib.sha256(content).hexdigest()) != sha256:
                raise ClipError(f"its SHA-256 is {found}, but the release was made from {sha256}")
            length = sum(len(block.samples) * rate / block.rate for block in audio.stream(content))
        except ClipError as error:
            findings.add("source-audio", f"{recording.name}: {error}.", clip_id)
            continue
        if abs(length - samples) > 0.501:  # resampling rounds to the nearest sample
            message = f"{recording.name} decodes to {round(length):,} samples; the release says {samples:,}."
            findings.add("source-length", message, clip_id, found=round(length), expected=samples)
    return findings
