"""What reading an input yields: a `Record` for each row or file, joined into a `Clip` for each recording."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from packer.core.errors import ClipError
from packer.core.files import Stamp, stamp
from packer.core.limits import MAX_AUDIO_BYTES
from packer.core.records import Event, Notes, Split
from packer.core.splits import group_of

_HASH_CHUNK_BYTES = 1 << 20


class Input(Struct, frozen=True):
    path: Path  # a manifest, a folder of recordings or of TARs, or one recording or TAR
    audio: Path | None = None  # where to look for audio by hash, or by name
    annotations: Path | None = None
    language: str | None = None  # a code, for clips that state none
    voice: str | None = None
    limit: int | None = None  # keep only so many clips, chosen by a hash of their ids
    rows: list[dict[str, Any]] | None = None  # read in place of what is at `path`, such as a release's clips


class AudioRef(Struct, frozen=True, array_like=True, gc=False):
    """The bytes of a recording: a whole file, or a member of a TAR."""

    path: str
    stamp: Stamp | None = None  # of the file at `path`; None until it has been found
    member: str | None = None
    offset: int = 0
    member_size: int = 0

    @property
    def size(self) -> int:
        return self.member_size if self.member else (self.stamp or stamp(self.path))[0]

    @property
    def name(self) -> str:
        return self.member or Path(self.path).name

    def read(self, sha256: str | None = None) -> bytes:
        """With `sha256`, only bytes that have that hash."""
        content = b"".join(self._chunks(MAX_AUDIO_BYTES))
        if sha256 and (fault := mismatch(sha256, hashlib.sha256(content).digest())):
            raise ClipError(fault)
        return content

    def digest(self) -> bytes:
        """The SHA-256, in bounded memory."""
        digest = hashlib.sha256()
        for chunk in self._chunks(_HASH_CHUNK_BYTES):
            digest.update(chunk)
        return digest.digest()

    def _chunks(self, most: int) -> Iterator[bytes]:
        left = self.size
        if left > MAX_AUDIO_BYTES:
            raise ClipError(f"{self.name} has {left:,} bytes; the limit is {MAX_AUDIO_BYTES:,}")
        try:
            with Path(self.path).open("rb") as file:
                file.seek(self.offset)
                while chunk := file.read(min(left, most)):
                    left -= len(chunk)
                    yield chunk
        except OSError as error:
            raise ClipError(f"{self.name} cannot be read: {error.strerror}") from error


def mismatch(sha256: str, digest: bytes) -> str | None:
    """Why bytes with this digest are not the audio that was meant."""
    if digest.hex() == sha256:
        return None
    return f"the audio's SHA-256 is {digest.hex()}, not {sha256}: that hash is wrong, or the file changed"


class Head(Struct, array_like=True, gc=False):
    """The part of a record that planning needs: small enough to hold for every clip."""

    origin: str  # file and line, for messages; it never enters a release
    id: str | None = None
    path_id: str | None = None  # the id to use when none is given
    audio: AudioRef | None = None
    typed_path: str | None = None  # the audio column as it was typed
    sha256: str | None = None
    language: str | None = None
    scenario: str | None = None
    subset: str | None = None
    split: Split | None = None
    voice: str | None = None
    duration_s: float | None = None
    is_stage_file: bool = False  # LAION's acoustic or caption file
    fault: str | None = None  # why its clip must be rejected


class Record(Struct):
    """One row of a manifest, one JSON member of a TAR or one annotation record."""

    head: Head
    notes: Notes
    source: bytes  # the record as JSON, without the paths that it held
    proposed_events: tuple[Event, ...] | None = None  # used where no record of the clip gives events
    members: dict[str, msgspec.Raw] = msgspec.field(default_factory=dict)  # of `source`, each still JSON

    def columns(self) -> dict[str, Any]:
        columns: dict[str, Any] = msgspec.json.decode(self.source)
        return columns


class Clip(Struct, frozen=True, array_like=True, gc=False):
    """One recording and what planning knows of it. Its notes stay in the cache until they are needed."""

    id: str
    origin: str
    audio: AudioRef
    sha256: str  # declared or computed; a declared one is checked when the bytes are read
    language: str | None
    scenario: str
    subset: str | None
    split: Split | None  # the user's own assignment
    voice: str | None
    durations_s: tuple[float, ...]  # as declared
    records: tuple[bytes, ...]  # digests: its own record, then its annotation records
    has_words: bool
    is_described: bool  # a caption or scores for the whole, and a cue or scores for each sentence

    @property
    def group(self) -> str:
        """What is kept in one split."""
        return group_of(self.subset, self.scenario)
