"""Putting a finished build in place of the earlier release, or beside its other splits."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from msgspec.structs import asdict

from packer.core.errors import PackerError, UsageError
from packer.core.files import file_stamp
from packer.core.processes import Mapper
from packer.core.progress import progress
from packer.core.records import SPLITS, Rejection, Split
from packer.pipeline.assembly import ShardTask, assemble_shard, carry_over
from packer.pipeline.planning import Plan
from packer.pipeline.settings import Settings
from packer.release import Release
from packer.release import format as fmt
from packer.release.documents import About, write_document, write_documents
from packer.release.folder import check_replaceable, replacing
from packer.release.reader import read_document, read_manifest
from packer.release.shards import WrittenShards


def published_stack(out: Path) -> fmt.Stack | None:
    try:
        return read_document(out, fmt.LOCK, fmt.Lock).stack
    except PackerError:
        return None


def splits_to_keep(settings: Settings, lock: fmt.Lock) -> list[Split]:
    """The earlier release's splits that this build was not asked for. They must fit the new ones."""
    if settings.split == "all" or not (settings.out / fmt.MANIFEST).exists():
        return []
    others = [split for split in read_manifest(settings.out).splits if split != settings.split]
    earlier = read_document(settings.out, fmt.LOCK, fmt.Lock)
    if others and earlier != lock:
        changed = [name for name, value in asdict(lock).items() if value != getattr(earlier, name)]
        raise UsageError(
            f"{settings.out} holds {' and '.join(others)} from another plan, which {settings.split} "
            f"cannot join (what differs: {', '.join(changed).replace('plan_sha256', 'the input')}). "
            "Build with --split all, or choose another --out."
        )
    return others


def publish(
    tasks: Iterable[ShardTask],
    clips: int,
    rejections: list[Rejection],
    plan: Plan,
    lock: fmt.Lock,
    settings: Settings,
    mapper: Mapper,
    describe_run: Callable[[list[WrittenShards]], fmt.Run],
) -> tuple[fmt.Manifest, fmt.Run]:
    out = settings.out.resolve()
    with replacing(out) as staged:
        check_replaceable(out)  # again: the work may have taken hours
        written = []
        if kept := splits_to_keep(settings, lock):
            earlier = Release(out)
            written += [carry_over(split, earlier, staged) for split in kept]
            theirs = {clip.id for clip, split in zip(plan.clips, plan.splits, strict=True) if split in kept}
            rejections = [*rejections, *(r for r in earlier.rejections if r.id in theirs)]
        with progress("Writing shards", clips) as advance:
            for result in mapper(partial(assemble_shard, staged, out), tasks):
                written.append(result)
                advance(len(result.index))
        for shard in (shard for result in written for shard in result.shards):
            if (file_stamp(staged / shard.path) or [None])[0] != shard.size:
                raise UsageError(
                    f"A worker wrote {shard.path}, but not here. Every node must share {out.parent}."
                )
        written = sorted((w for w in written if w.shards), key=lambda w: SPLITS.index(w.shards[0].split))
        manifest = write_documents(
            staged,
            [*settings.splits, *kept],
            [shard for result in written for shard in result.shards],
            [result.index for result in written],
            rejections,
            lock,
            About(settings.title, settings.description, settings.license),
        )
        run = describe_run(written)
        write_document(staged / fmt.RUN, run)
    return manifest, run
