"""Recordings that are stored in a column of a Parquet file, as Hugging Face datasets have them."""

import threading
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

from packer.core.files import Stamp, stamp

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_BUFFER_BYTES = 1 << 20
_BATCH_BYTES = 16 << 20


def open_parquet(path: str) -> "pq.ParquetFile":
    """Pages are read one by one, so that a large row group is never in memory whole."""
    import pyarrow.parquet as pq

    return pq.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def batches(
    file: "pq.ParquetFile", group: int, columns: list[str] | None = None
) -> Iterator["pa.RecordBatch"]:
    """The rows of one row group, about 16 MB at a time."""
    about = file.metadata.row_group(group)
    rows = min(max(_BATCH_BYTES * about.num_rows // max(about.total_byte_size, 1), 1), 1024)
    yield from file.iter_batches(rows, [group], columns, use_threads=False)


def bytes_of(column: "pa.Array") -> "pa.Array":
    """An audio column holds the bytes themselves, or a struct of them and a path."""
    import pyarrow as pa
    import pyarrow.compute as pc

    return pc.struct_field(column, "bytes") if pa.types.is_struct(column.type) else column


class _Cursor:
    """A place in one file's audio column. A later row of the same row group costs only the rows between."""

    def __init__(self, path: str, column: str, file_stamp: Stamp) -> None:
        self.source = path, column, file_stamp
        self._file = open_parquet(path)
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        self._firsts = [0, *accumulate(group.num_rows for group in groups)]
        self._group, self._first = -1, 0  # `_first` is the file's row that `_cells` starts with
        self._cells: pa.Array = []
        self._batches: Iterator[pa.RecordBatch] = iter(())

    def read(self, row: int) -> bytes:
        group = bisect_right(self._firsts, row) - 1
        if group != self._group or row < self._first:
            self._batches = batches(self._file, group, [self.source[1]])
            self._group, self._first, self._cells = group, self._firsts[group], []
        while row >= self._first + len(self._cells):
            self._first += len(self._cells)
            self._cells = bytes_of(next(self._batches).column(0))
        return self._cells[row - self._first].as_py() or b""


_cursors: list[_Cursor] = []  # at most one for each process, since each holds a page
_lock = threading.Lock()


def read_embedded(path: str, column: str, row: int) -> bytes:
    """Raises OSError if the file cannot be read."""
    import pyarrow as pa

    source = path, column, stamp(path)
    with _lock:
        try:
            cursor = _cursors.pop() if _cursors else None
            if cursor is None or cursor.source != source:
                cursor = _Cursor(*source)
            content = cursor.read(row)
        except (pa.ArrowException, OSError, LookupError, StopIteration) as error:
            raise OSError(None, "its Parquet file is damaged, or has changed") from error
        _cursors.append(cursor)
        return content
