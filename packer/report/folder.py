"""The report's folder. A new report replaces the pages of an earlier one, and nothing else."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from packer.errors import UsageError
from packer.report.pages import FILES, MARKER

_STAGED = ".next"


@contextmanager
def report_folder(out: Path) -> Iterator[Path]:
    """Yields an empty folder, whose entries move to `out` if the block ends well."""
    if out.exists() and not (out.is_dir() and ((out / MARKER).is_file() or not any(out.iterdir()))):
        raise UsageError(f"--out {out} exists and is not a report. Name a new or empty folder.")
    fresh = not out.exists()
    staged = out / _STAGED
    out.mkdir(parents=True, exist_ok=True)
    (out / MARKER).touch()  # first, so that a killed run leaves a folder that the next one accepts
    shutil.rmtree(staged, ignore_errors=True)
    staged.mkdir()
    try:
        yield staged
        shutil.rmtree(out / FILES, ignore_errors=True)
        for entry in staged.iterdir():
            entry.replace(out / entry.name)
    finally:
        shutil.rmtree(staged)
        if list(out.iterdir()) == [out / MARKER]:
            (out / MARKER).unlink()
            if fresh:
                out.rmdir()
