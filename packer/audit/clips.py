"""The clips that were found in the shards: a compact table, from which any clip can be read again."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from packer.audit.files import Parsed, open_inside
from packer.audit.findings import Fault
from packer.audit.members import read_codes
from packer.core.errors import DataError
from packer.core.records import CodecSpec, Codes
from packer.release import format as fmt
from packer.release.index import row_schema
from packer.release.members import unpack_sidecar

_DIGESTS = (
    *("sketch", "records", "caption", "timed_words", "timed_events", "measurements", "pauses"),
    *("said", "fingerprint", "made_from"),
)
# A row for each clip found in the shards: what its row of the index should say, and digests for later checks.
# What comes from the sidecar is null where that could not be read.
CLIPS_SCHEMA = pa.schema(
    [
        *(field for field in row_schema() if field.name != "split_source"),
        *((name, pa.binary()) for name in _DIGESTS),
        ("unexplained_s", pa.float64()),
    ]
)
_ROWS_A_BATCH = 4096
_SEED = 0


@dataclass(frozen=True)
class Clips:
    root: Path
    spec: CodecSpec
    table: pa.Table  # as CLIPS_SCHEMA
    whole: bool  # False if damage hid some clips, so that a clip's absence proves nothing
    measured: set[str]  # the names of the measurements in the sidecars

    def __len__(self) -> int:
        return len(self.table)

    def rows(self, *columns: str) -> Iterator[tuple[Any, ...]]:
        for batch in self.table.select(columns).to_batches(_ROWS_A_BATCH):
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    def value(self, column: str, row: int) -> Any:
        return self.table[column][row].as_py()

    def shuffled(self) -> list[int]:
        """Rows in the order of a seeded hash of their keys, which mixes splits and shards."""
        order = b"".join(xxh3_64_digest(key.encode(), _SEED) for (key,) in self.rows("key"))
        rows: list[int] = np.argsort(np.frombuffer(order, ">u8")).tolist()
        return rows

    def record(self, row: int) -> fmt.ClipRecord:
        return msgspec.json.decode(self._member("record", row), type=fmt.ClipRecord)

    def codes(self, row: int) -> Codes:
        return read_codes(self._member("codes", row), self.value("frames", row), self.spec)

    def sidecar(self, row: int, kind: type[Parsed]) -> Parsed:
        return msgspec.json.decode(unpack_sidecar(self._member("sidecar", row)), type=kind)

    def _member(self, kind: str, row: int) -> bytes:
        shard = self.value("shard", row)
        shard = fmt.sidecar_shard_of(shard) if kind == "sidecar" else shard
        try:
            with open_inside(self.root, shard) as file:
                content = os.pread(
                    file.fileno(), self.value(f"{kind}_size", row), self.value(f"{kind}_offset", row)
                )
        except Fault:
            content = b""
        if xxh3_64_hexdigest(content) != self.value(f"{kind}_xxh3", row):
            raise DataError(f"{self.root / shard} changed during the audit. Run it again.")
        return content


@dataclass(frozen=True)
class Contents:
    """All that was read of a release; None for a file that could not be."""

    manifest: fmt.Manifest
    lock: fmt.Lock | None
    clips: Clips
    split_sources: list[str | None]  # for each clip, from the index
    rejected: set[str] | None
