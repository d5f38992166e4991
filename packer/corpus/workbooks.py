"""The sheets of an Excel workbook, as the text that their cells show."""

import datetime
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packer.core.errors import DataError
from packer.core.limits import MAX_WORKBOOK_BYTES, MAX_WORKBOOK_CELLS

_LAST_CELL = re.compile(rb'<dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,7})"')
_HEAD_BYTES = 4096


def read_sheets(path: Path) -> Iterator[tuple[str, list[list[str]]]]:
    """The name and the rows of each sheet that is not hidden."""
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

    try:
        _check_size(path)
        with CalamineWorkbook.from_path(path) as workbook:
            for sheet in workbook.sheets_metadata:
                if sheet.typ != SheetTypeEnum.WorkSheet or sheet.visible != SheetVisibleEnum.Visible:
                    continue
                cells = workbook.get_sheet_by_name(sheet.name, load_merged_cells=True)
                rows: list[list[Any]] = cells.to_python(False, preserve_errors=True)
                for (top, left), (bottom, _) in cells.merged_cell_ranges or ():
                    for row in rows[
                        top + 1 : bottom + 1
                    ]:  # a voice that is merged over several rows is in each
                        row[left : left + 1] = rows[top][left : left + 1]
                for number, row in enumerate(rows, 1):
                    for cell in row:
                        if isinstance(cell, CellError) and cell.value != "#N/A":
                            raise DataError(
                                f"{path}, sheet {sheet.name!r}, row {number}: a cell shows {cell.value}. "
                                "Type ' before a text that starts with =, + or -."
                            )
                yield (
                    sheet.name,
                    [["" if isinstance(c, CellError) else _text(c) for c in row] for row in rows],
                )
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} is not a readable .xlsx workbook ({error}). Save it again.") from error


def _check_size(path: Path) -> None:
    """A workbook is read whole, with a cell for every place up to the last one that is used."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise DataError(f"{path} unpacks to over {MAX_WORKBOOK_BYTES:,} bytes. Save it as CSV UTF-8.")
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/sheet")):
            with archive.open(name) as sheet:
                if not (last := _LAST_CELL.search(sheet.read(_HEAD_BYTES))):
                    continue
            width = sum((letter - ord("@")) * 26**place for place, letter in enumerate(last[1][::-1]))
            if width * int(last[2]) > MAX_WORKBOOK_CELLS:
                raise DataError(
                    f"{path} has a sheet that reaches to cell {(last[1] + last[2]).decode()}, which is over "
                    f"{MAX_WORKBOOK_CELLS:,} cells. Delete what is far from the table, or save it as CSV."
                )


def _text(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.15g}"  # Excel keeps 15 digits; the rest is the noise of binary fractions
    if isinstance(cell, datetime.time):
        return f"{cell:%H:%M:%S.%f}".removesuffix(".000000")
    if isinstance(cell, datetime.timedelta):
        return f"{cell.total_seconds():.15g}"
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
