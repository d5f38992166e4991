"""Assigns a group of clips to a split. Only its name decides, so adding clips never moves another one."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable
from typing import Literal, Protocol

from msgspec import Struct

from packer.core.records import SPLITS, Split

DEFAULT_SEED = 20261011
DEFAULT_RATIOS = (96.0, 2.0, 2.0)
_BUCKETS = 10_000

SplitBy = Literal["scenario", "voice", "clip"]  # what stays in one split


class Labelled(Protocol):
    """A clip, or one of those that a chain was made from."""

    @property
    def id(self) -> str: ...
    @property
    def subset(self) -> str | None: ...
    @property
    def scenario(self) -> str | None: ...
    @property
    def voice(self) -> str | None: ...


def group_of(subset: str | None, scenario: str) -> str:
    return f"{subset}:{scenario}" if subset else scenario


def folded(group: str) -> str:
    """Names that differ only in case or spacing are one group."""
    return "".join(group.casefold().split())


def bucket_of(group: str, seed: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}:{group}".encode()).digest()[:8]) % _BUCKETS


class SplitRule(Struct, frozen=True):
    seed: int = DEFAULT_SEED
    ratios: tuple[float, float, float] = DEFAULT_RATIOS  # train, validation, test
    holdout: frozenset[str] = frozenset()  # groups that are test whatever the seed
    by: SplitBy = "scenario"

    def group(self, clip_id: str, subset: str | None, scenario: str | None, voice: str | None) -> str:
        if self.by == "scenario":
            return group_of(subset, scenario or clip_id)
        return clip_id if self.by == "clip" else voice or ""

    def group_of(self, clip: Labelled) -> str:
        return self.group(clip.id, clip.subset, clip.scenario, clip.voice)

    def split_of(self, group: str) -> Split:
        return SPLITS[self.split_numbers([group])[0]]

    def split_numbers(self, groups: Iterable[str]) -> list[int]:
        """Each group's split, as a position in SPLITS."""
        train, validation, _ = self.ratios
        scale = _BUCKETS / sum(self.ratios)
        edges = round(train * scale), round((train + validation) * scale)
        return [
            len(edges) if g in self.holdout else bisect_right(edges, bucket_of(g, self.seed)) for g in groups
        ]
