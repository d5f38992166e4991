"""The clips that were found in the shards: a compact table, and a way back to any one's members."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from packer.audit.codes import read_codes
from packer.audit.findings import Fault
from packer.audit.opening import open_inside
from packer.errors import DataError
from packer.records import CodecSpec, Codes
from packer.release import format as fmt

_ROWS_A_BATCH = 4096


@dataclass(frozen=True)
class Clips:
    root: Path
    spec: CodecSpec
    table: pa.Table  # as `shards.CLIPS_SCHEMA`
    whole: bool  # false after damage that hid clips: then a clip's absence shows nothing

    def __len__(self) -> int:
        return len(self.table)

    def rows(self, *columns: str) -> Iterator[tuple[Any, ...]]:
        for batch in self.table.select(columns).to_batches(_ROWS_A_BATCH):
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    def value(self, column: str, row: int) -> Any:
        return self.table[column][row].as_py()

    def sample(self, count: int, seed: int) -> list[int]:
        """Rows chosen by a hash of the key, so that a larger sample holds every smaller one."""
        order = b"".join(xxh3_64_digest(f"{seed}:{key}".encode()) for (key,) in self.rows("key"))
        rows: list[int] = np.argsort(np.frombuffer(order, ">u8"))[:count].tolist()
        return rows

    def record(self, row: int) -> fmt.ClipRecord:
        return msgspec.json.decode(self._member("record", row), type=fmt.ClipRecord)

    def codes(self, row: int) -> Codes:
        return read_codes(self._member("codes", row), self.value("frames", row), self.spec)

    def _member(self, kind: str, row: int) -> bytes:
        shard = self.value("shard", row)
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
