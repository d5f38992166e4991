"""One worker's task: a training shard and its sidecar shard, read side by side."""

from collections.abc import Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import asdict
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from packer.audit.clips import CLIPS_SCHEMA
from packer.audit.files import Member, ShardReader, parse
from packer.audit.findings import Fault, Findings, shown
from packer.audit.grammar import Instruction
from packer.audit.instructions import check_against_sidecar, check_instruction, packed_pauses
from packer.audit.leakage import sketch
from packer.audit.members import (
    check_length,
    check_not_stuck,
    measurements_digest,
    read_codes,
    read_sidecar,
    timed_digest,
)
from packer.core.limits import MAX_ID_CHARS, MAX_RECORD_BYTES, MAX_SIDECAR_BYTES
from packer.core.processes import batched
from packer.core.records import CodecSpec
from packer.release import format as fmt

_ROWS_A_BATCH = 2048


class ShardPair(Struct, frozen=True):
    data: fmt.Shard
    sidecars: fmt.Shard | None


class PairResult(Struct):
    clips: pa.Table
    whole: bool  # every clip was read, so what is not in `clips` is not in the shard
    measured: set[str]  # the names of the measurements in the sidecars
    findings: Findings


def audit_pair(root: Path, spec: CodecSpec, version: int, pair: ShardPair) -> PairResult:
    audit = _PairAudit(root, spec, version, pair)
    batches = [
        pa.RecordBatch.from_pylist(rows, CLIPS_SCHEMA) for rows in batched(audit.rows(), _ROWS_A_BATCH)
    ]
    return PairResult(
        pa.Table.from_batches(batches, CLIPS_SCHEMA), audit.whole, audit.measured, audit.findings
    )


class _PairAudit:
    def __init__(self, root: Path, spec: CodecSpec, version: int, pair: ShardPair) -> None:
        self.findings = Findings()
        self.whole = True
        self.measured: set[str] = set()
        self._spec, self._version, self._shard = spec, version, pair.data
        self._data = ShardReader(root, pair.data, MAX_RECORD_BYTES, self.findings)
        self._sidecars = _Sidecars(root, pair.sidecars, self.findings)

    def rows(self) -> Iterator[dict[str, Any]]:
        path, findings = self._shard.path, self.findings
        previous, count = "", 0
        for key, group in groupby(self._data, lambda member: member.key):
            members = list(islice(group, 3))
            count += 1
            try:
                if [member.kind for member in members] != [fmt.CODES_MEMBER, fmt.RECORD_MEMBER]:
                    names = ", ".join(shown(f"{key}.{member.kind}") for member in members)
                    raise Fault("shard-members", f"{path} has {names} in place of a clip's codes and record.")
                if key <= previous:
                    findings.add("shard-members", f"In {path}, {shown(key)} is out of order.")
                previous = key
                yield self._row(*members)
            except Fault as fault:
                fault.report(findings)
                self._sidecars.take(key, None)
                self.whole = False
        self.whole &= self._data.whole
        self._sidecars.finish(self._data.whole)
        if self._data.whole:
            _check_count(self._shard, count, findings)

    def _row(self, npy: Member, json: Member) -> dict[str, Any]:
        shard, findings = self._shard, self.findings
        where = f"{shown(f'{json.key}.json')} in {shard.path}"
        record = parse(json.content, "record", self._version, fmt.ClipRecord, where)
        if len(record.id) > MAX_ID_CHARS or fmt.clip_key(record.id) != json.key:
            raise Fault("record", f"{where} has the id {shown(record.id)}, which does not give that key.")
        if record.split != shard.split:
            findings.add("record", f"Its record says {record.split}, but it is in {shard.path}.", record.id)
        check_length(record, self._spec, findings)
        printed = check_instruction(record, findings)
        try:
            codes = read_codes(npy.content, record.frames, self._spec)
            if printed:
                check_not_stuck(codes, printed, self._spec, record.id, findings)
        except Fault as fault:
            fault.report(findings, record.id)

        return {
            **asdict(record),
            "split": shard.split,  # where a loader finds it, whatever it says
            "key": json.key,
            "shard": shard.path,
            "said": xxh3_64_digest(record.transcript.encode()),
            "sketch": sketch(record.transcript),
            "caption": xxh3_64_digest(printed.caption.encode()) if printed else None,
            "pauses": packed_pauses(printed) if printed else None,
            **_place("codes", npy),
            **_place("record", json),
            **self._from_sidecar(json.key, record, printed),
        }

    def _from_sidecar(self, key: str, record: fmt.ClipRecord, printed: Instruction | None) -> dict[str, Any]:
        if (member := self._sidecars.take(key, record.id)) is None:
            return {}
        try:
            summary, records = read_sidecar(member.content, self._version)
        except Fault as fault:
            fault.report(self.findings, record.id)
            return _place("sidecar", member)
        if printed:
            check_against_sidecar(printed, summary, record.id, record.duration_s, self.findings)
        measurements = summary.all_measurements()
        self.measured.update(measurements)
        return {
            **_place("sidecar", member),
            "measurements": measurements_digest(measurements.items()),
            "words": len(summary.words),
            "events": len(summary.events),
            "unexplained_s": measurements.get("unexplained_s"),
            "records": records,
            "fingerprint": summary.fingerprint,
            "made_from": msgspec.msgpack.encode(summary.made_from) if summary.made_from else None,
            "timed_words": timed_digest(summary.words, record.duration_s),
            "timed_events": timed_digest(summary.events, record.duration_s),
        }


class _Sidecars:
    """Hands out a shard's sidecars by key, so a lost or added one does not put the rest out of step."""

    def __init__(self, root: Path, shard: fmt.Shard | None, findings: Findings) -> None:
        self._shard, self._findings = shard, findings
        self._reader = shard and ShardReader(root, shard, MAX_SIDECAR_BYTES, findings)
        self._members = iter(self._reader or ())
        self._count = 0
        self._next: Member | None = None
        self._advance()

    def take(self, key: str, clip: str | None) -> Member | None:
        while self._next and (self._next.key < key or self._next.kind != fmt.SIDECAR_MEMBER):
            self._report_extra(self._advance())
        if self._next and self._next.key == key:
            return self._advance()
        if clip and self._shard and self._reader and (self._next or self._reader.whole):
            self._findings.add(
                "sidecar-members", f"Its sidecar is not in its place in {self._shard.path}.", clip
            )
        return None

    def finish(self, expect_no_more: bool) -> None:
        while member := self._advance():
            if expect_no_more:
                self._report_extra(member)
        if self._shard and self._reader and self._reader.whole:
            _check_count(self._shard, self._count, self._findings)

    def _advance(self) -> Member | None:
        member, self._next = self._next, next(self._members, None)
        self._count += member is not None
        return member

    def _report_extra(self, member: Member | None) -> None:
        if member and self._shard:
            name = shown(f"{member.key}.{member.kind}")
            self._findings.add("sidecar-members", f"{name} in {self._shard.path} matches no clip there.")


def _place(column: str, member: Member) -> dict[str, int | str]:
    return {
        f"{column}_offset": member.offset,
        f"{column}_size": len(member.content),
        f"{column}_xxh3": xxh3_64_hexdigest(member.content),
    }


def _check_count(shard: fmt.Shard, count: int, findings: Findings) -> None:
    if count != shard.count:
        message = f"{shard.path} holds {count:,} clips; the manifest says {shard.count:,}."
        findings.add("shard-count", message, found=count, expected=shard.count)
