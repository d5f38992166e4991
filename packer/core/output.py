"""The folder that a command such as `cut`, `mine` or `report` fills, and the plain files that it writes."""

import csv
import io
import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from packer.core.errors import UsageError
from packer.core.files import atomic_write

OUTPUT_MARK = ".packer-output.json"
_STAGING = ".partial-"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class _Mark(msgspec.Struct):
    """Records which command filled a folder and which files it wrote. Only those files are ever replaced."""

    command: str
    files: list[str]


@contextmanager
def output_folder(out: Path, command: str, sources: Iterable[Path | None] = ()) -> Iterator[Path]:
    """Yields an empty folder to write in. On success its files replace the command's earlier ones in `out`.

    Enter it before the work starts, so that a wrong `--out` is refused at once. Files that the user
    added to `out` are kept.
    """
    check_parents(out)
    earlier = _earlier_files(out, command)
    for source in filter(None, sources):
        if source.is_dir() and out.resolve().is_relative_to(source.resolve()):
            raise UsageError(f"--out {out} is inside the input {source}. Choose a folder outside it.")
        if source.resolve() in earlier.values():
            raise UsageError(f"--out {out} would replace the input {source}. Choose another folder.")
    fresh = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    _write_mark(out, command, earlier)  # if the command is killed, the next try still accepts the folder
    for abandoned in out.glob(f"{_STAGING}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=out))
    try:
        yield staging
        _move_into_place(staging, out, command, earlier)
    except BaseException:
        if fresh:
            (out / OUTPUT_MARK).unlink()
        raise
    finally:
        shutil.rmtree(staging)
        if fresh and not any(out.iterdir()):
            out.rmdir()


def check_parents(out: Path) -> None:
    if file := next(filter(Path.is_file, out.parents), None):
        raise UsageError(f"--out {out} cannot be made, because {file} is a file.")


def _earlier_files(out: Path, command: str) -> dict[str, Path]:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return {}
    try:
        mark = msgspec.json.decode((out / OUTPUT_MARK).read_bytes(), type=_Mark)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        mark = None
    if mark is None or mark.command != command:
        raise UsageError(f"--out {out} exists and was not written by `packer {command}`. Name a new folder.")
    paths = {name: (out / name).resolve() for name in mark.files}
    return {name: path for name, path in paths.items() if path.is_relative_to(out.resolve())}


def _move_into_place(staging: Path, out: Path, command: str, earlier: dict[str, Path]) -> None:
    names = {path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file()}
    for name in sorted(names - earlier.keys()):
        if (out / name).exists():
            raise UsageError(f"{out / name} was not written by `packer {command}`. Move it, and run again.")
    _write_mark(out, command, names | earlier.keys())
    for name in names:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(out / name)
    for name in earlier.keys() - names:
        (out / name).unlink(missing_ok=True)
        with suppress(OSError):  # the folder may hold other files
            (out / name).parent.rmdir()
    _write_mark(out, command, names)


def _write_mark(out: Path, command: str, names: Iterable[str]) -> None:
    with atomic_write(out / OUTPUT_MARK) as file:
        file.write(msgspec.json.encode(_Mark(command, sorted(names))))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def write_jsonl(path: Path, rows: Iterable[object]) -> None:
    """Writes each Struct or dict as a line. NaN becomes null."""
    encoder = msgspec.json.Encoder()
    with path.open("wb") as file:
        file.writelines(encoder.encode(row) + b"\n" for row in rows)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. None and NaN are empty."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows(map(_cell, row) for row in rows)
    # Without a byte order mark Excel reads UTF-8 in the local code page; ASCII needs none.
    path.write_bytes(text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig"))


def _cell(value: object) -> object:
    if isinstance(value, str) and (
        value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
    ):
        return f"'{value}"
    return None if isinstance(value, float) and math.isnan(value) else value
