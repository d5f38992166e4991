"""A release in format 1, read as if it were in format 2."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
import pyarrow as pa

from packer.core.errors import ClipError, DataError
from packer.core.records import Rejection, WordsSource
from packer.release import format as fmt
from packer.release.index import index_schema, row_schema
from packer.release.members import read_summary

_SIDECAR_PLACE = ("id", "shard", "sidecar_offset", "sidecar_size")


class Upgrade:
    """Fields that format 1 lacks keep their defaults, except for what can be worked out from the rest."""

    def __init__(self, folder: Path, lock: fmt.Lock) -> None:
        self._folder = folder
        self._measurements: pa.Table | None = None
        # The lock names the recogniser if any clip came without timed words, but does not say which clips.
        self.words_source: WordsSource | None = None if "parakeet" in lock.models else "given"

    @staticmethod
    def rejection(stored: Rejection) -> Rejection:
        if stored.reason == "excluded on review":
            return Rejection(stored.id, stored.reason, "exclude")
        if stored.reason.startswith("the word error rate against the script is "):
            return Rejection(stored.id, stored.reason, "max-wer")
        return stored

    @staticmethod
    def stored_columns(columns: Sequence[str]) -> list[str]:
        """What must be read of the stored index to make these columns."""
        wanted = {*columns, *(_SIDECAR_PLACE if set(columns).intersection(fmt.MEASUREMENTS) else ())}
        return [name for name in row_schema(1).names if name in wanted] or ["split"]  # one gives the length

    def index(self, stored: pa.Table, columns: Sequence[str]) -> pa.Table:
        """Measurements are read from the sidecars, the first time that one is asked for."""
        defaults = {field.name: field.default for field in msgspec.structs.fields(fmt.IndexRow)}
        defaults["words_source"] = self.words_source
        arrays, types = [], {field.name: field for field in row_schema()}
        for name in columns:
            if name in stored.column_names:
                arrays.append(stored[name])
            elif name in fmt.MEASUREMENTS:
                arrays.append(self._measured(stored)[name])
            else:
                arrays.append(pa.repeat(pa.scalar(defaults[name], types[name].type), len(stored)))
        return pa.table(arrays, names=list(columns))

    def _measured(self, stored: pa.Table) -> pa.Table:
        if self._measurements is None:
            schema = pa.schema(index_schema().field(name) for name in fmt.MEASUREMENTS)
            batches = [
                pa.RecordBatch.from_pylist([self._read(*row.values()) for row in batch.to_pylist()], schema)
                for batch in stored.select(_SIDECAR_PLACE).to_batches(4096)
            ]
            self._measurements = pa.Table.from_batches(batches, schema)
        return self._measurements

    def _read(self, clip_id: str, shard: str, offset: int, size: int) -> dict[str, float]:
        try:
            return read_summary(self._folder / fmt.sidecar_shard_of(shard), offset, size).all_measurements()
        except ClipError as error:
            raise DataError(
                f"The clip {clip_id!r} has no measurements: {error}. Run `packer verify`."
            ) from error
