"""Assigns a scenario to a split. Only its name decides, so adding clips never moves another one."""

import hashlib

from msgspec import Struct

from packer.core.records import SPLITS, Split

DEFAULT_SEED = 20261011
DEFAULT_RATIOS = (96.0, 2.0, 2.0)
_BUCKETS = 10_000


def group_of(subset: str | None, scenario: str) -> str:
    return f"{subset}:{scenario}" if subset else scenario


def bucket_of(group: str, seed: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}:{group}".encode()).digest()[:8]) % _BUCKETS


class SplitRule(Struct, frozen=True):
    seed: int = DEFAULT_SEED
    ratios: tuple[float, float, float] = DEFAULT_RATIOS  # train, validation, test
    holdout: frozenset[str] = frozenset()  # groups that are test whatever the seed

    def split_of(self, group: str) -> Split:
        if group in self.holdout:
            return "test"
        train, validation, _ = self.ratios
        bucket, scale = bucket_of(group, self.seed), _BUCKETS / sum(self.ratios)
        return SPLITS[(bucket >= round(train * scale)) + (bucket >= round((train + validation) * scale))]
