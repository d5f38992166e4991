"""Format 1. The writer, the JSON Schemas, the index's columns and the card's features all come from here."""

import hashlib
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from packer.core.hardware import Precision
from packer.core.records import CodecSpec, Event, Split, Word
from packer.models.pinned import PinnedModel

FORMAT_VERSION = 1

CARD = "README.md"
LICENSES = "LICENSES"
MANIFEST = "manifest.json"
LOCK = "export-lock.json"
INDEX = "index.parquet"
REJECTED = "rejected.jsonl"
RUN = "run.json"

CODES_MEMBER = "codes.npy"
RECORD_MEMBER = "json"
SIDECAR_MEMBER = "sidecar.txt.gz"

EXCLUDED = "excluded on review"  # the reason given for a clip that `--exclude` names

ShardKind = Literal["data", "sidecars"]
CaptionSource = Literal["given", "scores", "measured", "plain"]
SplitSource = Literal["seeded", "given", "holdout"]

SHARD_PATTERN = r"^(data|sidecars)/(train|validation|test)/(train|validation|test)-[0-9]{5,}\.tar$"
ShardPath = Annotated[str, Meta(pattern=SHARD_PATTERN)]
Sha256 = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
Xxh3 = Annotated[str, Meta(pattern="^[0-9a-f]{16}$", description="XXH3-64 of the member's bytes")]
Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(ge=1)]


def clip_key(clip_id: str) -> str:
    """80 bits: free of dots, and unique in any corpus. Ordering by it also shuffles the shards."""
    return hashlib.sha256(clip_id.encode()).hexdigest()[:20]


def shard_path(kind: ShardKind, split: Split, number: int) -> str:
    return f"{kind}/{split}/{split}-{number:05d}.tar"


def sidecar_shard_of(data_shard: str) -> str:
    return "sidecars" + data_shard.removeprefix("data")


class ClipFacts(Struct, kw_only=True):
    """What a clip's record and its row of the index both say."""

    id: Annotated[str, Meta(min_length=1)]
    split: Split
    scenario: str
    subset: str | None
    language: str
    voice: str | None
    frames: Positive
    samples: Annotated[int, Meta(ge=1, description="True length at the codec's rate, before padding")]
    duration_s: Annotated[float, Meta(gt=0)]
    audio_sha256: Sha256
    caption_source: CaptionSource
    asr_empty: bool
    flags: list[str]
    reference_id: str | None


class ClipRecord(ClipFacts, kw_only=True):
    """KEY.json in a training shard."""

    instruction: Annotated[str, Meta(description="All of GENERAL/SCRIPT")]
    text: Annotated[str, Meta(description="The SCRIPT")]
    transcript: str


class IndexRow(ClipFacts, kw_only=True):
    """A row of index.parquet. Offsets are those of a member's bytes in its TAR."""

    key: Annotated[str, Meta(pattern="^[0-9a-f]{20}$")]
    split_source: SplitSource
    words: Count
    events: Count
    shard: ShardPath
    codes_offset: Count
    codes_size: Count
    codes_xxh3: Xxh3
    record_offset: Count
    record_size: Count
    record_xxh3: Xxh3
    sidecar_offset: Count
    sidecar_size: Count
    sidecar_xxh3: Xxh3


class CuedSentence(Struct, frozen=True):
    start: float
    end: float
    cue: str | None


class SidecarHead(Struct, kw_only=True):
    """The part of a sidecar that packer derives. Decoding a sidecar as this skips the large rest."""

    words: tuple[Word, ...]
    sentences: tuple[CuedSentence, ...]
    events: tuple[Event, ...]
    measurements: dict[str, float]
    script_wer: Annotated[float | None, Meta(description="Word error rate against the intended script")]


class Sidecar(SidecarHead, kw_only=True):
    """KEY.sidecar.txt.gz in a sidecar shard, unpacked."""

    source: Annotated[dict[str, Any], Meta(description="The input record, without its paths")]
    annotations: Annotated[list[dict[str, Any]], Meta(description="The records joined by --annotations")]


class FileDigest(Struct, frozen=True):
    size: Count
    sha256: Sha256


class Shard(Struct, frozen=True):
    path: ShardPath
    split: Split
    count: Positive
    size: Count
    sha256: Sha256


class Totals(Struct, frozen=True):
    clips: Count
    scenarios: Count
    frames: Count
    samples: Count
    words: Count
    events: Count


class Manifest(Struct, frozen=True, kw_only=True):
    """manifest.json"""

    format_version: Literal[1]
    instruction_format: str
    codec: CodecSpec
    license: Annotated[str | None, Meta(description="Of the data, as its maker stated it")]
    pilot: bool
    totals: Totals
    splits: Annotated[dict[Split, Totals], Meta(description="Each split that was built, even if empty")]
    rejected: Count
    shards: list[Shard]
    files: dict[Literal["export-lock.json", "index.parquet", "rejected.jsonl"], FileDigest]


class Stack(Struct, frozen=True):
    """The hardware and software that ran the models."""

    device: str
    precision: Precision
    libraries: dict[str, str]


class LockedSettings(Struct, frozen=True, kw_only=True):
    seed: int
    ratios: tuple[float, float, float]
    holdout: list[str]
    shards: int | None
    limit: int | None
    score_statistics: str
    measure: bool
    max_wer: float | None
    language: str | None
    voice: str | None


class Lock(Struct, frozen=True, kw_only=True):
    """export-lock.json: all that decides the bytes."""

    packer: str
    plan_sha256: Annotated[str, Meta(description="Over every clip of the input, whichever splits were built")]
    instruction_format: str
    codec: CodecSpec
    models: dict[str, PinnedModel]
    stack: Stack
    libraries: Annotated[dict[str, str], Meta(description="Those that measured, compressed and wrote")]
    settings: LockedSettings


class Run(Struct, frozen=True, kw_only=True):
    """run.json: the only file that may differ between two builds of the same input."""

    finished_at: str
    wall_s: float
    hardware: list[str]
    cores: int
    clips: Count
    clips_per_s: float
    encoded_clips: Annotated[int, Meta(ge=0, description="By this run; the rest came from the cache")]
    encode_audio_s: float
    encode_wall_s: float
    recognised_clips: Count
    shards_written: Count
    shards_kept: Count
