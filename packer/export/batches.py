"""Divides a release into batches of clips, and has worker processes export them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from packer.core.errors import DataError
from packer.core.hardware import usable_cores, usable_memory_bytes
from packer.core.processes import batched, process_map
from packer.core.progress import progress
from packer.core.records import Split
from packer.export.originals import Original, Originals
from packer.release import Release
from packer.release.subset import Subset

Result = TypeVar("Result")

# A batch ends once it reaches any of these.
_CLIPS = 2000
_FRAMES = 250_000  # about 12 MB as JSON
_SIDECAR_BYTES = 32 << 20  # compressed; large records take the most time, and must spread over the cores
_AUDIO_S = 1800  # about 50 MB as FLAC

# Less than this is exported before a process has started.
_WORTH_PROCESSES_BYTES = 16 << 20  # of shards

_MEMORY_SHARE = 0.5  # of what is free, for all workers together
_WORKER_BYTES = 140 << 20  # measured, as are the next two
_WORKER_BYTES_A_CLIP = 550  # each worker opens the whole index
_AUDIO_WORKER_BYTES = 200 << 20  # in addition


class Batch(NamedTuple):
    """Clips of one split. It is sent to a worker, which opens the release for itself."""

    path: Path
    index_sha256: str
    subset: Subset | None
    number: int  # counts through all splits
    split: Split
    positions: Sequence[int]
    originals: Sequence[Original]  # one for each position in an audio export, and none otherwise

    @property
    def release(self) -> Release:
        return _opened(self.path, self.index_sha256, self.subset)


@contextmanager
def map_batches(
    function: Callable[[Batch], Result],
    release: Release,
    splits: Sequence[Split],
    originals: Originals | None = None,
) -> Iterator[Iterator[tuple[Batch, Result]]]:
    """Yields the results in order, a few at a time. No worker writes anything once the context has ended.

    With `originals`, the spans of one recording in one split share a batch, so that it is decoded once.
    """
    planned = [
        (split, positions)
        for split in splits
        for positions in (
            originals.grouped(release.split(split).positions, _CLIPS, _AUDIO_S)
            if originals
            else _consecutive(release, split)
        )
    ]
    batches = [
        Batch(release.path, release.index_sha256, release.subset, number, split, positions, ())
        for number, (split, positions) in enumerate(planned)
    ]
    tasks = (
        batch._replace(originals=originals.of(batch.positions)) if originals else batch for batch in batches
    )
    clips = sum(len(batch.positions) for batch in batches)

    def results(found: Iterable[Result]) -> Iterator[tuple[Batch, Result]]:
        for batch, result in zip(batches, found, strict=True):
            yield batch, result
            advance(len(batch.positions))

    try:
        with (
            process_map(workers(release, bool(originals))) as mapper,
            progress("Exporting", clips) as advance,
        ):
            yield results(mapper(function, tasks))
    finally:
        _opened.cache_clear()


def workers(release: Release, with_audio: bool) -> int:
    """One for each core, as far as the machine's free memory allows."""
    if with_audio:
        is_small = release.manifest.totals.samples < _AUDIO_S * release.manifest.codec.sample_rate
    else:
        is_small = sum(shard.size for shard in release.manifest.shards) < _WORTH_PROCESSES_BYTES
    if is_small:
        return 1
    each = _WORKER_BYTES + _WORKER_BYTES_A_CLIP * len(release) + _AUDIO_WORKER_BYTES * with_audio
    return max(1, min(usable_cores(), int(_MEMORY_SHARE * usable_memory_bytes() / each)))


def _consecutive(release: Release, split: Split) -> Iterator[Sequence[int]]:
    sizes = release.index(["frames", "sidecar_size"])
    shares = np.maximum(
        sizes["frames"].to_numpy() / _FRAMES, sizes["sidecar_size"].to_numpy() / _SIDECAR_BYTES
    )
    for rows in batched(release.split(split).positions, _CLIPS, shares.item, 1):
        yield range(rows[0], rows[-1] + 1)


@lru_cache(1)
def _opened(path: Path, index_sha256: str, subset: Subset | None) -> Release:
    release = Release(path, subset)
    if release.index_sha256 != index_sha256:
        raise DataError(f"{path} was rebuilt during the export. Export it again.")
    return release
