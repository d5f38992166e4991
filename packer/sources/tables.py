"""Rows out of CSV, TSV, JSON, JSON Lines and Parquet, as spreadsheets save them and people type them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from packer.core.errors import ClipError, DataError, UsageError
from packer.core.limits import MAX_RECORD_BYTES
from packer.sources.jsontext import json_records, parse_json

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *JSON_SUFFIXES)

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{2,3}(,|$)")


class Row(NamedTuple):
    place: str  # "line 7"
    cells: dict[str, Any]  # by column, as the header spells it; empty cells of a CSV are left out


def column_name(header: str) -> str:
    """`audio_path` for ` Audio Path`."""
    return re.sub(r"[\s_-]+", "_", header.strip().casefold())


def read_table(path: Path, is_known: Callable[[str], bool]) -> Iterator[Row]:
    """The rows of a table. In a CSV the header is the line with the most columns that `is_known`."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file.")
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return _parquet_rows(path)
    if suffix in JSON_SUFFIXES:
        return _json_rows(path)
    return _csv_rows(path, is_known)


def read_lines(path: Path) -> Iterator[str]:
    """Lines of UTF-8 text, with their endings."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        try:
            while line := file.readline(MAX_RECORD_BYTES + 1):
                if len(line) > MAX_RECORD_BYTES:
                    raise DataError(f"{path} has a line of over {MAX_RECORD_BYTES:,} characters.")
                yield line
        except UnicodeDecodeError as error:
            raise DataError(f'{path} is not UTF-8 text. Save it as UTF-8 (in Excel: "CSV UTF-8").') from error


def _json_rows(path: Path) -> Iterator[Row]:
    for place, text in json_records(path):
        try:
            cells = parse_json(text)
        except ClipError as error:
            raise DataError(f"{path}, {place}: {error}") from error
        if not isinstance(cells, dict):
            raise DataError(f"{path}, {place}: a record must be a JSON object, {{...}}.")
        yield Row(place, cells)


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(path).iter_batches(1024)
        rows = chain.from_iterable(batch.to_pylist(maps_as_pydicts="lossy") for batch in batches)
        yield from (Row(f"row {number}", cells) for number, cells in enumerate(rows, 1))
    except pyarrow.ArrowException as error:
        raise DataError(f"{path} is not a readable Parquet file: {error}") from error


def _csv_rows(path: Path, is_known: Callable[[str], bool]) -> Iterator[Row]:
    csv.field_size_limit(MAX_RECORD_BYTES)
    lines = read_lines(path)
    top = list(islice(lines, _HEADER_WITHIN_LINES))
    written = [line for line in top if line.strip()]
    if not written:
        return
    first = written[0]
    if all("|" in line for line in written) and not any(map(is_known, first.split("|"))):
        yield from _ljspeech_rows(chain(top, lines))
        return
    known, _, skipped, delimiter = max(
        (
            (sum(is_known(cell) for cell in cells), len(cells), number, delimiter)
            for number, line in enumerate(top)
            for delimiter in _DELIMITERS
            for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        ),
        key=lambda candidate: candidate[:2],
    )
    if not known:
        raise DataError(
            f"{path} has no header row with a column that packer knows. It starts {first[:80]!r}."
        )

    reader = csv.reader(chain(top[skipped:], lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        header = [cell.strip() for cell in next(reader)]
        if twice := [name for name, times in Counter(header).items() if name and times > 1]:
            raise DataError(f"{path}, line {line}: the header has {twice[0]!r} twice. Rename or delete one.")
        line = skipped + reader.line_num + 1
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise DataError(
                    f"{path}, line {line}: {len(cells)} cells under {len(header)} headings. "
                    f"Put double quotes around any cell that holds {delimiter!r}."
                )
            if reader.line_num + skipped > line and _swallows_rows(cells, delimiter, len(header)):
                raise csv.Error("its cell runs on through the next rows")
            named = zip(header, cells, strict=False)
            filled = {name or f"column {n}": cell for n, (name, cell) in enumerate(named, 1) if cell.strip()}
            if filled and [cell.strip() for cell in cells] != header:  # joined files repeat the header
                yield Row(f"line {line}", filled)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"{path}, line {line}: a double quote is out of place ({error}). "
            'Quote the whole cell, and write each quote inside it twice: "Say ""no""".'
        ) from error


def _swallows_rows(cells: list[str], delimiter: str, columns: int) -> bool:
    """Whether a cell's line breaks are really ends of rows: each line is then a row, with its file's name."""
    lines = [line for line in delimiter.join(cells).splitlines() if line.strip()]
    if not all(line.count(delimiter) >= columns - 1 > 0 for line in lines):
        return False
    return delimiter != "," or all(_FILE_NAME.search(line) for line in lines)  # prose has commas too


def _ljspeech_rows(lines: Iterator[str]) -> Iterator[Row]:
    """`id|text|text with numbers spelled out`: no header, no quoting, audio in `wavs/`."""
    for number, line in enumerate(lines, 1):
        name, *texts = (cell.strip() for cell in line.split("|"))
        if name:
            stem, texts = name.removesuffix(".wav"), [text for text in texts if text]
            cells = {"id": stem, "audio": f"{stem}.wav" if "/" in stem else f"wavs/{stem}.wav"}
            if texts:
                cells["transcript"] = re.sub("[()]", "", texts[-1])  # what they enclose is read aloud
            if len(texts) > 1:
                cells["written_text"] = texts[0]
            yield Row(f"line {number}", cells)
