"""Reading batches of records into the cache, once. Only their heads come back."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import isal
import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace
from xxhash import xxh3_128_digest

from packer.core import deflate
from packer.core.cache import Cache, Key, key_of, write_pack
from packer.core.errors import ClipError
from packer.core.files import Stamp, file_stamp
from packer.core.package import code_digest
from packer.core.processes import Mapper
from packer.core.progress import progress
from packer.core.records import Event, Notes
from packer.sources.listing import Batch
from packer.sources.model import Head


class Scanned(Struct, frozen=True, array_like=True, gc=False):
    head: Head
    digest: bytes  # XXH3-128 of the record's source, which decides its notes
    has_words: bool
    has_general: bool  # a caption or scores
    has_cues: bool | None  # for every sentence; None without sentences


class _StoredNotes(Struct, array_like=True):
    notes: Notes
    proposed_events: tuple[Event, ...] | None


class _Scan(Struct):
    records: list[Scanned]
    opened: list[tuple[str, Stamp | None]]  # the files that its cells point to


class _Task(Struct):
    batch: Batch
    key: Key
    folder: Path
    keep_sources: bool
    code: str  # the asker's code digest


_decode_notes = msgspec.msgpack.Decoder(_StoredNotes).decode


def notes_key(digest: bytes, code: str | None = None) -> Key:
    return key_of("notes", code or code_digest(), digest)


def source_key(digest: bytes) -> Key:
    """Of the record's JSON, as a `deflate.Deflated`."""
    return key_of("source", isal.__version__, digest)


def scan(batches: Iterable[Batch], cache: Cache, mapper: Mapper, keep_sources: bool) -> list[Scanned]:
    """The records of the batches, in order. Refresh the cache before asking it for their notes."""
    scans: list[_Scan | None] = []

    def unscanned() -> Iterator[_Task]:
        for batch in batches:
            key = key_of("scan", code_digest(), isal.__version__, keep_sources, batch)
            scans.append(_remembered(key, cache, keep_sources))
            if scans[-1] is None:
                yield _Task(batch, key, cache.folder, keep_sources, code_digest())

    fresh = []
    with progress("Reading the input", None, "records") as advance:
        for result in mapper(_scan_batch, unscanned()):
            fresh.append(result)
            advance(len(result.records))
    fresh.reverse()
    return [record for result in scans for record in (result or fresh.pop()).records]


def merged_notes(values: list[bytes]) -> Notes:
    """A clip's own record wins over its annotation records, which must not contradict each other."""
    own, *annotations = map(_decode_notes, values)
    notes = own.notes
    if annotations:
        added: dict[str, object] = {}
        for annotation in annotations:
            for name, value in asdict(annotation.notes).items():
                if value is None or getattr(notes, name) is not None:
                    continue
                if added.setdefault(name, value) != value:
                    raise ClipError(f"two annotation records give different values for {name}")
        notes = replace(notes, **added)
    if notes.events is None:
        proposed = (stored.proposed_events for stored in (own, *annotations))
        notes = replace(notes, events=next(filter(None, proposed), None))
    return notes


def _remembered(key: Key, cache: Cache, keep_sources: bool) -> _Scan | None:
    (value,) = cache.read([key])
    if value is None:
        return None
    result = msgspec.msgpack.decode(value, type=_Scan)
    kinds = (notes_key, source_key) if keep_sources else (notes_key,)
    sound = [record.digest for record in result.records if record.head.fault is None]
    whole = cache.holds([kind(digest) for digest in sound for kind in kinds]).all()
    return result if whole and all(file_stamp(path) == then for path, then in result.opened) else None


def _scan_batch(task: _Task) -> _Scan:
    result = _Scan([], [])
    opened: list[Path] = []
    with write_pack(task.folder) as pack:
        for record in task.batch.read(opened):
            notes, digest = record.notes, xxh3_128_digest(record.source)
            if record.head.fault is None:  # a faulty record is read only in part
                stored = _StoredNotes(notes, record.proposed_events)
                pack.add(notes_key(digest, task.code), msgspec.msgpack.encode(stored))
                if task.keep_sources:
                    pack.add(source_key(digest), deflate.piece(record.source))
            cued = all(s.cue or s.scores for s in notes.sentences) if notes.sentences else None
            general = bool(notes.caption or notes.scores)
            result.records.append(Scanned(record.head, digest, notes.words is not None, general, cued))
            while opened:
                result.opened.append((path := str(opened.pop()), file_stamp(path)))
        pack.add(task.key, msgspec.msgpack.encode(result))
    return result
