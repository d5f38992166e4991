"""Runs of consecutive clips: what one worker exports at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from packer.core.errors import DataError
from packer.core.hardware import usable_cores
from packer.core.processes import batched, process_map
from packer.core.progress import progress
from packer.core.records import Split
from packer.release import Release
from packer.release.subset import Subset

Result = TypeVar("Result")

_CLIPS, _FRAMES = 2000, 250_000  # at most, which is about 12 MB as JSON
_SIDECAR_BYTES = 32 << 20  # compressed; large records take the most time, and must spread over the cores
_WORTH_PROCESSES_BYTES = 16 << 20  # of shards; less is exported before a process has started
_MEMORY_BYTES = 1400 << 20  # for all workers together
_WORKER_BYTES, _WORKER_BYTES_A_CLIP = 140 << 20, 550  # measured; each worker opens the whole index


class Run(NamedTuple):
    path: Path
    index_sha256: str
    subset: Subset | None
    number: int
    split: Split
    positions: range

    @property
    def release(self) -> Release:
        return _opened(self.path, self.index_sha256, self.subset)


def map_runs(
    function: Callable[[Run], Result], release: Release, splits: Sequence[Split]
) -> Iterator[tuple[Run, Result]]:
    """In order, on several cores, with only a few results in memory."""
    sizes = release.index(["frames", "sidecar_size"])
    shares = np.maximum(
        sizes["frames"].to_numpy() / _FRAMES, sizes["sidecar_size"].to_numpy() / _SIDECAR_BYTES
    )
    runs: list[Run] = []
    for split in splits:
        for rows in batched(release.split(split).positions, _CLIPS, shares.item, 1):
            positions = range(rows[0], rows[-1] + 1)
            runs.append(Run(release.path, release.index_sha256, release.subset, len(runs), split, positions))
    clips = sum(len(run.positions) for run in runs)
    try:
        with process_map(_workers(release)) as mapper, progress("Exporting", clips) as advance:
            for run, result in zip(runs, mapper(function, runs), strict=True):
                yield run, result
                advance(len(run.positions))
    finally:
        _opened.cache_clear()


def _workers(release: Release) -> int:
    if sum(shard.size for shard in release.manifest.shards) < _WORTH_PROCESSES_BYTES:
        return 1
    affordable = _MEMORY_BYTES // (_WORKER_BYTES + _WORKER_BYTES_A_CLIP * len(release))
    return max(1, min(usable_cores(), affordable))


@lru_cache(1)
def _opened(path: Path, index_sha256: str, subset: Subset | None) -> Release:
    release = Release(path, subset)
    if release.index_sha256 != index_sha256:
        raise DataError(f"{path} was rebuilt during the export. Export it again.")
    return release
