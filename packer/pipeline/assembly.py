"""From the cache to shards. Nothing is computed here: bytes are put in order."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec
import pyarrow.compute as pc
from msgspec import Struct

from packer.core.cache import Cache, Location, PackReader
from packer.core.errors import DataError
from packer.core.files import sha256_file
from packer.core.records import CodecSpec, Split
from packer.core.timebase import frame_count, to_seconds
from packer.pipeline.layout import cut_by_frames, references
from packer.pipeline.planning import Plan
from packer.pipeline.products import Encoded, Keys, Text, text_key
from packer.release import Release
from packer.release import format as fmt
from packer.release.members import sidecar_member
from packer.release.shards import PackedClip, WrittenShards, link_or_copy, write_shards
from packer.sources import Clip
from packer.sources.scanning import source_key

_decode_encoded = msgspec.msgpack.Decoder(Encoded).decode
_decode_text = msgspec.msgpack.Decoder(Text).decode


class Accepted(Struct, frozen=True, gc=False):
    clip: Clip
    samples: int


class _Member(Struct, frozen=True, array_like=True):
    clip: Clip
    split_source: fmt.SplitSource
    reference_id: str | None
    codes: Location
    text: Location
    records: list[Location]


class ShardTask(Struct, frozen=True):
    split: Split
    number: int
    spec: CodecSpec
    members: bytes  # a list of _Member, as MessagePack: much quicker to send than a pickle


def shard_tasks(
    split: Split,
    accepted: list[Accepted],
    shards: int | None,
    spec: CodecSpec,
    plan: Plan,
    keys: Keys,
    cache: Cache,
) -> Iterator[ShardTask]:
    accepted = sorted(accepted, key=lambda item: fmt.clip_key(item.clip.id))
    reference_of = references([item.clip for item in accepted])
    frames = [frame_count(item.samples, spec.frame_samples) for item in accepted]
    for number, span in enumerate(cut_by_frames(frames, shards)):
        clips = [item.clip for item in accepted[span]]
        codes = cache.require([keys.codes(clip) for clip in clips])
        texts = cache.require([text_key(keys.outcome(clip)) for clip in clips])
        records = iter(cache.require([source_key(digest) for clip in clips for digest in clip.records]))
        members = [
            _Member(
                clip,
                plan.split_source(clip),
                reference_of.get(clip.id),
                own_codes,
                text,
                list(islice(records, len(clip.records))),
            )
            for clip, own_codes, text in zip(clips, codes, texts, strict=True)
        ]
        yield ShardTask(split, number, spec, msgspec.msgpack.encode(members))


def assemble_shard(folder: Path, earlier: Path, task: ShardTask) -> WrittenShards:
    with PackReader() as reader:
        members = msgspec.msgpack.decode(task.members, type=list[_Member])
        clips = (_packed(member, task, reader) for member in members)
        return write_shards(clips, task.split, task.number, folder, earlier)


def carry_over(split: Split, earlier: Release, folder: Path) -> WrittenShards:
    """A split that an earlier build made under the same plan, and that this one was not asked for."""
    shards = [shard for shard in earlier.manifest.shards if shard.split == split]
    for shard in shards:
        source = earlier.path / shard.path
        if not source.is_file() or sha256_file(source) != shard.sha256:
            raise DataError(f"{source} is missing or damaged. Build with --split all to write it again.")
        link_or_copy(source, folder / shard.path)
    return WrittenShards(shards, earlier.index().filter(pc.field("split") == split), len(shards))


def _packed(member: _Member, task: ShardTask, reader: PackReader) -> PackedClip:
    clip = member.clip
    encoded, text = _decode_encoded(reader.read(member.codes)), _decode_text(reader.read(member.text))
    record = fmt.ClipRecord(
        id=clip.id,
        split=task.split,
        scenario=clip.scenario,
        subset=clip.subset,
        language=str(clip.language),
        voice=clip.voice,
        frames=frame_count(encoded.samples, task.spec.frame_samples),
        samples=encoded.samples,
        duration_s=to_seconds(encoded.samples, task.spec.sample_rate),
        audio_sha256=clip.sha256,
        caption_source=text.caption_source,
        asr_empty=not text.words,
        flags=text.flags,
        reference_id=member.reference_id,
        words_source=text.words_source,
        instruction=text.instruction,
        text=text.script,
        transcript=text.transcript,
    )
    sidecar = sidecar_member(text.sidecar_opening, [reader.read(location) for location in member.records])
    return PackedClip(
        record, encoded.codes, sidecar, member.split_source, text.words, text.events, text.measurements
    )
