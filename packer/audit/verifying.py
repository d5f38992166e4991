"""`packer.verify`: the stages of an audit, in order."""

import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa

from packer.audit import documents, leakage
from packer.audit.card import check_card
from packer.audit.clips import Clips
from packer.audit.findings import CanaryClip, Findings, Report, encodable
from packer.audit.index import check_index
from packer.audit.shards import CLIPS_SCHEMA, audit_pair
from packer.audit.similar import check_similar_transcripts
from packer.errors import UsageError
from packer.hardware import DeviceChoice
from packer.processes import Mapper, process_map
from packer.progress import note, progress
from packer.release import format as fmt
from packer.release.folder import recover

StrPath = str | os.PathLike[str]

_WORTH_PROCESSES_BYTES = 16 << 20  # of shards; fewer are read before a process has started


def verify(
    release: StrPath = "release",
    *,
    sources: StrPath | None = None,
    audio: StrPath | None = None,
    annotations: StrPath | None = None,
    canary: int = 0,
    tokenizer: StrPath | None = None,
    codec: StrPath | None = None,
    device: DeviceChoice = "auto",
    strict: bool = False,
    workers: int | None = None,
) -> Report:
    """Audit a release, as `packer verify` does. Damage is reported in the result, never raised.

    `sources`, `audio` and `annotations` are the input as `build` was given it. `canary` decodes so many
    clips and listens to them, with the weights in `codec` if they are custom. `tokenizer` is the folder of
    a model's tokenizer to pack examples with. Raises UsageError for wrong arguments.
    """
    root = Path(release)
    recover(root)
    if not root.is_dir():
        raise UsageError(f"There is no release at {root}. Make one with `packer build`, or name its folder.")
    paths = {"sources": sources, "audio": audio, "annotations": annotations, "tokenizer": tokenizer}
    for name, path in paths.items():
        if path is not None and not Path(path).exists():
            raise UsageError(f"--{name} {path} does not exist.")
    if sources is None and (audio or annotations):
        raise UsageError("--audio and --annotations are part of the input: name that with --sources too.")
    if canary < 0 or (workers is not None and workers < 1):
        raise UsageError("--canary and --workers take a positive number.")
    if codec and not canary:
        raise UsageError("--codec is only used to decode: add --canary N.")

    audit = _Audit(root.absolute())
    manifest = documents.read_manifest(root, audit.findings)
    clips = 0
    if manifest:
        small = not sources and sum(shard.size for shard in manifest.shards) < _WORTH_PROCESSES_BYTES
        with process_map(workers or (1 if small else None)) as mapper:
            found = audit.release(manifest, mapper)
            if sources:
                audit.sources(
                    found, Path(sources), audio and Path(audio), annotations and Path(annotations), mapper
                )
        clips = len(found.clips)

    findings = audit.findings
    return Report(
        release=encodable(str(root)),
        ok=not (findings.counts if strict else findings.has_errors),
        strict=strict,
        clips=clips,
        stages=audit.stages,
        counts=dict(findings.counts),
        findings=findings.listed(),
        canary=audit.canary,
    )


@dataclass(frozen=True)
class _Found:
    manifest: fmt.Manifest
    lock: fmt.Lock | None
    clips: Clips
    split_sources: list[str | None]
    rejected: set[str] | None


@dataclass
class _Audit:
    root: Path
    findings: Findings = field(default_factory=Findings)
    stages: list[str] = field(default_factory=lambda: ["release"])
    canary: list[CanaryClip] = field(default_factory=list)

    def release(self, manifest: fmt.Manifest, mapper: Mapper) -> _Found:
        root, findings = self.root, self.findings
        documents.check_files(root, manifest, findings)
        lock = documents.read_lock(root, manifest, findings)
        clips = self._read_shards(manifest, mapper)
        rejected = documents.read_rejected(root, manifest, clips, findings)
        documents.check_totals(manifest, clips, findings)
        check_card(root, manifest, clips, findings)
        split_sources = check_index(root, clips, findings)
        leakage.check_leakage(clips, findings)
        if lock:
            leakage.check_assignment(clips, split_sources, lock, findings)
        leakage.check_coverage(clips, manifest, lock, findings)
        check_similar_transcripts(clips, findings)
        return _Found(manifest, lock, clips, split_sources, rejected)

    def sources(self, found, path, audio, annotations, mapper):
        from packer.audit.sources import check_sources
        from packer.sources import Input, open_corpus

        if found.lock is None or found.rejected is None:
            note("The sources are not compared: that needs the lock and the list of rejections.")
            return {}
        s = found.lock.settings
        with open_corpus(
            Input(path, audio, annotations, s.language, s.voice, s.limit), mapper, False
        ) as corpus:
            self.stages.append("sources")
            return check_sources(
                corpus,
                found.clips,
                found.split_sources,
                found.rejected,
                found.manifest,
                found.lock,
                mapper,
                self.findings,
            )

    def _read_shards(self, manifest: fmt.Manifest, mapper: Mapper) -> Clips:
        pairs = documents.shard_pairs(manifest, self.findings)
        tables, whole = [CLIPS_SCHEMA.empty_table()], True
        with progress("Reading the shards", manifest.totals.clips) as advance:
            for result in mapper(partial(audit_pair, self.root, manifest.codec), pairs):
                tables.append(result.clips)
                whole &= result.whole
                self.findings.merge(result.findings)
                advance(len(result.clips))
        return Clips(self.root, manifest.codec, pa.concat_tables(tables), whole)
