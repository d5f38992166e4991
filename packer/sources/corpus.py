"""Records, annotation records and audio joined into clips."""

import hashlib
import heapq
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PureWindowsPath
from typing import Any

import msgspec

from packer.core import deflate
from packer.core.cache import Cache
from packer.core.errors import ClipError, DataError
from packer.core.processes import Mapper, process_map
from packer.core.progress import note
from packer.core.records import Notes, Rejection
from packer.sources import laion, values
from packer.sources.listing import list_annotations, list_audio, list_input, list_rows
from packer.sources.locating import find_files, hash_audio
from packer.sources.model import Clip, Head, Input
from packer.sources.scanning import Scanned, merged_notes, notes_key, scan, source_key


@dataclass(frozen=True)
class Corpus:
    clips: list[Clip]  # in the order of the input
    rejections: list[Rejection]  # faults that show without decoding any audio
    origins: dict[str, str]  # where each rejected id is, for messages
    duplicate_ids: list[Rejection]  # one for each id that several records have; their clips are left out
    cache: Cache

    def notes(self, clip: Clip) -> Notes:
        """Raises ClipError if its annotation records contradict each other."""
        return merged_notes([value for value in self.cache.read(list(map(notes_key, clip.records))) if value])

    def columns(self, clip: Clip) -> dict[str, Any]:
        """The clip's own record, with every column but the paths."""
        (piece,) = self.cache.read([source_key(clip.records[0])])
        columns: dict[str, Any] = msgspec.json.decode(deflate.text_of(piece)) if piece else {}
        return columns


@contextmanager
def open_corpus(source: Input, mapper: Mapper | None = None, keep_sources: bool = True) -> Iterator[Corpus]:
    """A corpus read afresh, trusting no remembered hash. Without `keep_sources`, `columns` gives nothing."""
    with tempfile.TemporaryDirectory(prefix="packer-") as folder, process_map() as local:
        yield read_corpus(source, Cache(Path(folder)), mapper or local, keep_sources)


def read_corpus(source: Input, cache: Cache, mapper: Mapper, keep_sources: bool = True) -> Corpus:
    batches = list_input(source.path) if source.rows is None else list_rows(source.rows, source.path)
    records = scan(batches, cache, mapper, keep_sources)
    if not records:
        raise DataError(f"{source.path} holds no recordings, rows or TARs.")
    if source.limit is not None:
        records = heapq.nsmallest(source.limit, records, key=_pilot_order)
    heads = [record.head for record in records]
    find_files(heads, source.audio, mapper)
    _find_by_hash(heads, source.audio, cache, mapper)
    hash_audio(heads, cache, mapper)
    annotations = _annotations(source, {head.sha256 for head in heads}, cache, mapper, keep_sources)
    cache.refresh()

    copies = Counter(head.sha256 for head in heads) if annotations else Counter()
    for head in heads:
        if head.id is None and copies[head.sha256] == 1:  # copies of a file cannot share its record's id
            head.id = next(filter(None, (other.head.id for other in annotations[head.sha256])), None)
        head.id = head.id or head.path_id or head.sha256
    duplicates = _duplicate_ids(heads)

    corpus = Corpus([], [], {}, list(duplicates.values()), cache)
    for record in records:
        clip_id = _name(record)
        if clip_id in duplicates or clip_id in corpus.origins:
            continue
        try:
            corpus.clips.append(_join(clip_id, record, annotations.get(record.head.sha256, []), source))
        except ClipError as error:
            corpus.rejections.append(Rejection(clip_id, str(error)))
            corpus.origins[clip_id] = record.head.origin
    return corpus


def _name(record: Scanned) -> str:
    """A broken record may have no id. Where it was must not stand in: that would enter the release."""
    head = record.head
    return head.id or head.path_id or head.sha256 or f"record-{record.digest.hex()[:12]}"


def _pilot_order(record: Scanned) -> bytes:
    return hashlib.sha256(_name(record).encode()).digest()


def _find_by_hash(heads: list[Head], audio: Path | None, cache: Cache, mapper: Mapper) -> None:
    """Look under `--audio` for what is still missing, and say why for what is not there either."""
    missing = [head for head in heads if head.audio is None and not head.fault]
    found: dict[str | None, Head] = {}
    if audio and any(head.sha256 for head in missing):
        candidates = [record.head for record in scan(list_audio(audio), cache, mapper, False)]
        find_files(candidates, None, mapper)
        hash_audio(candidates, cache, mapper)
        found = {head.sha256: head for head in reversed(candidates) if head.sha256}
    for head in missing:
        if match := found.get(head.sha256):
            head.audio, head.path_id = match.audio, head.path_id or match.path_id
        elif head.typed_path:
            head.fault = f"the audio file {PureWindowsPath(head.typed_path.strip()).name!r} was not found"
            head.origin += f", {head.typed_path!r}"
        elif head.sha256:
            advice = "under --audio" if audio else "in the input; say where to look with --audio"
            head.fault = f"there is no recording with SHA-256 {head.sha256} {advice}"
        else:
            head.fault = "the record names no audio: it needs an `audio` path or a `sha256`"


def _annotations(
    source: Input, wanted: set[str | None], cache: Cache, mapper: Mapper, keep_sources: bool
) -> dict[str | None, list[Scanned]]:
    """By SHA-256, in an order that the files' names and order do not decide."""
    joined: dict[str | None, list[Scanned]] = defaultdict(list)
    if source.annotations is None:
        return joined
    records = scan(list_annotations(source.annotations), cache, mapper, keep_sources)
    for record in records:
        if record.head.sha256 is None:
            reason = record.head.fault or "an annotation record needs `audio_sha256` or `sha256`"
            raise DataError(f"--annotations, {record.head.origin}: {reason}.")
    for _, record in sorted({record.digest: record for record in records}.items()):
        if record.head.sha256 in wanted:
            joined[record.head.sha256].append(record)
    if not source.limit and (unused := [r.head.origin for r in records if r.head.sha256 not in wanted]):
        if not joined:
            raise DataError(
                f"No record in {source.annotations} has the SHA-256 of any recording in the input."
            )
        note(f"{len(unused)} annotation records match no recording, such as {unused[0]}.")
    return joined


def _duplicate_ids(heads: list[Head]) -> dict[str, Rejection]:
    counts = Counter(head.id for head in heads)
    places = defaultdict(list)
    for head in heads:
        if head.id and counts[head.id] > 1:
            places[head.id].append(head.origin)
    return {
        clip_id: Rejection(clip_id, f"duplicate id, used {len(origins)} times: {'; '.join(origins[:5])}")
        for clip_id, origins in places.items()
    }


def _join(clip_id: str, own: Scanned, annotations: list[Scanned], source: Input) -> Clip:
    records = [own, *annotations]
    head = own.head
    for record in records:
        if record.head.fault:
            raise ClipError(("" if record is own else "in its annotation record, ") + record.head.fault)
    assert head.audio and head.sha256  # or it would have a fault
    stages = [r.head.duration_s for r in records if r.head.is_stage_file and r.head.duration_s]
    for pair in pairwise(stages):
        laion.check_stage_durations(*pair)

    def field(name: str) -> Any:
        value = getattr(head, name)
        if value is not None or not annotations:
            return value
        given = {getattr(other.head, name) for other in annotations} - {None}
        if len(given) > 1:
            raise ClipError(f"its annotation records disagree on {name}: {', '.join(sorted(given))}")
        return given.pop() if given else None

    has_cues = next((record.has_cues for record in records if record.has_cues is not None), False)
    return Clip(
        id=clip_id,
        origin=head.origin,
        audio=head.audio,
        sha256=head.sha256,
        language=field("language") or source.language,
        scenario=field("scenario") or head.sha256,
        subset=field("subset"),
        split=field("split"),
        voice=field("voice") or values.label(source.voice, "--voice"),
        durations_s=tuple(record.head.duration_s for record in records if record.head.duration_s is not None),
        records=tuple(record.digest for record in records),
        has_words=any(record.has_words for record in records),
        is_described=has_cues and any(record.has_general for record in records),
    )
