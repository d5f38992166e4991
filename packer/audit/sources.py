"""The release against the input that it was built from, which is read, hashed and decoded afresh."""

import hashlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_digest

from packer import audio
from packer.audit.clips import Clips, Contents
from packer.audit.findings import Findings, shown
from packer.audit.leakage import split_rule
from packer.audit.opening import JSON_FAULTS
from packer.audit.sidecars import timed_digest
from packer.core.errors import ClipError
from packer.core.processes import Mapper, batched
from packer.core.progress import progress
from packer.core.splits import SplitRule
from packer.release.format import Sidecar
from packer.sources import AudioRef, Clip, Corpus, Input, open_corpus

_LABELS = ("scenario", "subset", "language", "voice")
_COLUMNS = (
    *("id", "split", "audio_sha256", "samples", "duration_s", "caption_source", *_LABELS),
    *("records", "caption", "timed_words", "timed_events"),
)
_DIGEST_BYTES = 16
_BATCH, _BATCH_BYTES = 64, 8 << 20


class _Stored(NamedTuple):
    """A recording, and what the release says of it."""

    clip: str
    recording: AudioRef
    sha256: str
    samples: int


def check_sources(
    contents: Contents,
    path: Path,
    audio_path: Path | None,
    annotations: Path | None,
    mapper: Mapper,
    findings: Findings,
) -> dict[str, AudioRef]:
    """Returns the recording of each packed clip that the input has."""
    assert contents.lock
    settings = contents.lock.settings
    source = Input(path, audio_path, annotations, settings.language, settings.voice, settings.limit)
    with open_corpus(source, mapper, keep_sources=False) as corpus:
        stored, rewritten = _match(corpus, contents, split_rule(contents.lock), findings)
    if rewritten:  # rare, and so worth a second reading: keeping every record would take gigabytes
        with open_corpus(source, mapper) as corpus:
            _compare_by_value(corpus, contents.clips, rewritten, findings)

    stored.sort(key=lambda item: (item.recording.path, item.recording.offset))  # TARs are read front to back
    batches = list(batched(stored, _BATCH, lambda item: item.recording.size, _BATCH_BYTES))
    with progress("Decoding the sources", len(stored)) as advance:
        results = mapper(partial(_check_recordings, contents.clips.spec.sample_rate), batches)
        for batch, found in zip(batches, results, strict=True):
            findings.merge(found)
            advance(len(batch))
    return {item.clip: item.recording for item in stored}


def _match(
    corpus: Corpus, contents: Contents, rule: SplitRule, findings: Findings
) -> tuple[list[_Stored], dict[str, int]]:
    """Returns the recordings to decode, and by id the rows whose own record has other bytes in the input."""
    clips, rejected = contents.clips, contents.rejected
    unpacked = {clip.id: clip for clip in corpus.clips}
    faulty = {rejection.id: rejection.reason for rejection in (*corpus.rejections, *corpus.duplicate_ids)}
    for clip_id in sorted((rejected or set()).difference(unpacked, faulty)):
        findings.add("source-extra", "It is listed as rejected, but is not in the input.", clip_id)

    stored, rewritten = [], {}
    for number, values in enumerate(clips.rows(*_COLUMNS)):
        row = dict(zip(_COLUMNS, values, strict=True))
        row["split_source"] = contents.split_sources[number]
        if clip := unpacked.pop(row["id"], None):
            stored.append(_Stored(clip.id, clip.audio, row["audio_sha256"], row["samples"]))
            if row["records"] and not row["records"].startswith(clip.records[0]):
                rewritten[clip.id] = number
            for difference in _differences(clip, row, corpus):
                findings.add("source-metadata", difference, clip.id)
        elif reason := faulty.pop(row["id"], None):
            findings.add("source-audio", f"It is packed, but in the input, {reason}.", row["id"])
        else:
            findings.add("source-extra", "It is packed, but is not in the input.", row["id"])

    if clips.whole and rejected is not None:
        built = contents.manifest.splits
        due = (clip.id for clip in unpacked.values() if (clip.split or rule.split_of(clip.group)) in built)
        for clip_id in (*due, *faulty):
            if clip_id not in rejected:
                findings.add("source-missing", "It is in the input, but is not packed or rejected.", clip_id)
    return stored, rewritten


def _compare_by_value(corpus: Corpus, clips: Clips, rows: dict[str, int], findings: Findings) -> None:
    """A manifest that was only saved again, with other spacing, says the same."""
    with progress("Comparing records", len(rows)) as advance:
        for clip in (clip for clip in corpus.clips if clip.id in rows):
            try:
                kept, given = clips.sidecar(rows[clip.id], Sidecar).source, corpus.columns(clip)
                changed = [name for name in kept | given if kept.get(name, ...) != given.get(name, ...)]
            except JSON_FAULTS:
                changed = ["a value that cannot be read"]
            if changed:
                message = f"The record in its sidecar differs from the input's in {shown(changed)}."
                findings.add("source-metadata", message, clip.id)
            advance(1)


def _differences(clip: Clip, row: dict[str, Any], corpus: Corpus) -> Iterator[str]:
    for name in _LABELS:
        if row[name] != (value := getattr(clip, name)):
            yield f"Its {name} is {shown(row[name])} in the release, but {shown(value)} in the input."
    if clip.split not in (None, row["split"]) or (not clip.split and row["split_source"] == "given"):
        yield f"It is in {row['split']}, but the input gives it {clip.split or 'no split'}."
    if row["records"] and (found := row["records"][_DIGEST_BYTES:]) != b"".join(clip.records[1:]):
        yield (
            f"The {len(found) // _DIGEST_BYTES} annotation records in its sidecar are not the "
            f"{len(clip.records) - 1} that --annotations gives."
        )
        return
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
