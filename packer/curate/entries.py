"""The clips of any input that curation takes, one by one: all that `build` reads, or a release."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from packer.core.errors import ClipError, DataError, UsageError
from packer.core.progress import progress
from packer.core.records import Notes
from packer.release import open_release
from packer.release.folder import is_release
from packer.release.format import SidecarSummary
from packer.scores.names import score_key
from packer.sources import Input, open_corpus, read_records
from packer.sources.columns import Home, is_known, parse_record
from packer.sources.jsontext import Members, members_of, parse_json
from packer.sources.model import Head
from packer.sources.tables import column_name


@dataclass(frozen=True, slots=True)
class Entry:
    id: str
    head: Head
    notes: Notes
    members: Members  # the record's own columns, still as JSON
    measurements: dict[str, float] = field(default_factory=dict)

    def cell(self, column: str) -> Any:
        """The value of a column, however its heading is capitalised."""
        header = _headers(tuple(self.members)).get(column)
        return None if header is None else msgspec.json.decode(self.members[header])

    def other_cells(self) -> Iterator[tuple[str, Any]]:
        """The columns that `build` only keeps, and the keys of `scores` that it does not know."""
        for header in _unknown(tuple(self.members)):
            if bytes(memoryview(self.members[header])[:1]) not in b"[{":
                yield header, msgspec.json.decode(self.members[header])
        scores = self.cell("scores")
        if isinstance(scores, str):
            scores = parse_json(scores.strip().encode() or b"null")
        if isinstance(scores, dict):
            yield from ((key, value) for key, value in scores.items() if not score_key(key))

    @property
    def transcript(self) -> str | None:
        words = self.notes.words
        return self.notes.transcript if words is None else " ".join(word.text for word in words)

    def fault(self, reason: object) -> DataError:
        return DataError(f"{self.head.origin}: {reason}.")


@lru_cache(64)
def _headers(headers: tuple[str, ...]) -> dict[str, str]:
    return {column_name(header): header for header in reversed(headers)}


@lru_cache(64)
def _unknown(headers: tuple[str, ...]) -> list[str]:
    return [header for header in headers if not is_known(header)]


def read_entries(source: Input) -> Iterator[Entry]:
    """In the input's order; a release has none, and gives them by id. Raises DataError at a faulty record."""
    reader = _released if is_release(source.path) else _joined if source.annotations else _listed
    with progress("Reading the input", None) as advance:
        for entry in reader(source):
            if entry.head.fault:
                raise entry.fault(entry.head.fault)
            entry.head.voice = entry.head.voice or source.voice
            yield entry
            advance(1)


def _listed(source: Input) -> Iterator[Entry]:
    for record in read_records(source.path):
        head = record.head
        clip_id = head.id or head.path_id or head.sha256 or head.origin
        yield Entry(clip_id, head, record.notes, record.members)


def _joined(source: Input) -> Iterator[Entry]:
    """Annotations are joined by SHA-256, so here alone the audio is needed."""
    with open_corpus(source) as corpus:
        for rejection in corpus.duplicate_ids + corpus.rejections:
            raise DataError(f"{source.path}, clip {rejection.id!r}: {rejection.reason}.")
        for clip in corpus.clips:
            head = Head(clip.origin, audio=clip.audio, sha256=clip.sha256, voice=clip.voice)
            try:
                notes = corpus.notes(clip)
            except ClipError as error:
                raise DataError(f"{clip.origin}: {error}.") from error
            yield Entry(clip.id, head, notes, members_of(msgspec.json.encode(corpus.columns(clip))))


class _RawSidecar(SidecarSummary, kw_only=True):
    source: msgspec.Raw
    annotations: list[msgspec.Raw]


def _released(source: Input) -> Iterator[Entry]:
    if source.annotations:
        raise UsageError(f"{source.path} is a release, which has its annotations. Leave --annotations out.")
    release = open_release(source.path)
    facts = release.index(["id", "audio_sha256", "language", "scenario", "subset", "split", "voice"])
    for position, row in sorted(enumerate(facts.to_pylist()), key=lambda item: _natural(item[1]["id"])):
        head = Head(f"{source.path}, clip {row['id']!r}", sha256=row.pop("audio_sha256"), **row)
        sidecar = release.sidecar(position, _RawSidecar)
        records = [
            parse_record(bytes(text), head.origin, Home("", ""), [])
            for text in (*sidecar.annotations, sidecar.source)
        ]
        given = {name: value for r in records for name, value in asdict(r.notes).items() if value is not None}
        notes = replace(Notes(**given), words=sidecar.words, events=sidecar.events)
        head.fault = records[-1].head.fault
        yield Entry(row["id"], head, notes, records[-1].members, sidecar.measurements)


def _natural(text: str) -> list[str | tuple[int, str]]:
    """A key that puts take 2 before take 10."""
    return [(len(part), part) if n % 2 else part for n, part in enumerate(re.split(r"0*([0-9]+)", text))]
