"""Signs that an input has transcripts or splits which were not read. A build stops at them."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from packer.core.arrays import Rows, rows_where, to_numpy
from packer.core.errors import ClipError, DataError
from packer.corpus import tables
from packer.corpus.headers import SPLIT_LIKE
from packer.corpus.listing import AUDIO, suffix_of
from packer.corpus.rows import Input
from packer.corpus.splitnames import SPLIT_WORDS, split_of_name
from packer.corpus.table import Corpus
from packer.corpus.textgrids import read_tiers

_DECIDING = ("split", "scenario", "subset", "voice")  # the columns that decide splits
_SUBTITLES = (".srt", ".vtt")
_TRANSCRIPTS = (".txt", ".lab", ".textgrid", ".trn", ".wrd", ".trs", ".eaf", ".cha", ".stm", *_SUBTITLES)
_LISTS = (*tables.TABLE_SUFFIXES, "", ".data", ".lst", ".psv", ".stm", ".text", ".trans", ".trn", ".xml")
_UNREADABLE_TABLES = (".xls", ".ods", ".numbers")
_OPENED_FILES, _READ_LINES, _READ_BYTES, _PROBED_CLIPS = 200, 2000, 1 << 18, 32

_CELLS = re.compile(r"""[|\t,;"'()<>=]""")
_WORDS_IN_A_ROW = re.compile(r"[^\W\d_]{2}[,;:!?]? [^\W\d_]|[\u0e00-\u0eff\u3040-\u9fff]{3}")


def check_nothing_overlooked(
    corpus: Corpus, source: Input, ignored: Sequence[str] = (), reads_subtitles: bool = False
) -> None:
    """`ignored` has patterns for the files that the user knows to be passed over."""
    settled = dict(source.renames)
    untexted = rows_where(pc.invert(pc.or_(corpus["has_words"], corpus["has_transcript"])))
    if settled.get("transcript") == "":
        untexted = untexted[:0]
    unsplit = rows_where(corpus["split"].is_null())[: 0 if settled.get("split") == "" else None]
    _check_headers(corpus, settled, untexted)
    if not len(untexted) and not len(unsplit):
        return

    unread = [*corpus.survey.unread, *_beside_some(corpus, untexted)]
    files = [path for path in unread if not _is_ignored(path, ignored)]
    if reads_subtitles:
        files = [path for path in files if suffix_of(path) not in _SUBTITLES]
    if not any(tables.kind_of(Path(path)) in (*_LISTS, *_TRANSCRIPTS, *_UNREADABLE_TABLES) for path in files):
        return
    without_text, without_split = _stems(corpus, untexted), _stems(corpus, unsplit)
    _check_names(files, without_text)
    lists = [path for path in files if tables.kind_of(Path(path)) in _LISTS and os.path.isfile(path)]  # noqa: PTH113
    lists.sort(key=lambda path: (path.count(os.sep), -Path(path).stat().st_size))
    for path in lists[:_OPENED_FILES]:
        lines = _lines(Path(path))
        if _most(_WORDS_IN_A_ROW.search(rest) for rest in _naming(lines, without_text)):
            raise _overlooked(path, "transcripts")
        is_named = split_of_name(Path(path).name) is not None
        if _most(is_named or _has_split(rest) for rest in _naming(lines, without_split)):
            raise _overlooked(path, "splits")


def _check_headers(corpus: Corpus, settled: dict[str, str], untexted: Rows) -> None:
    stopping = {*_DECIDING, *(("transcript", "words") if len(untexted) else ())} - settled.keys()
    for part in corpus.survey.parts:
        for header, use in sorted(part.uses):
            if use == SPLIT_LIKE and "split" in stopping:
                column, sign = "split", "holds the names of splits"
            elif use.startswith("?") and use[1:] in stopping and (header, "") not in part.uses:
                column, sign = use[1:], f"looks like {use[1:]!r}"
            else:
                continue
            raise DataError(
                f"{part.path}: the column {header!r} {sign}, but is not read as that. "
                f'To read it so, pass --column "{column}={header}". To only keep it, pass --column {column}='
            )


def _check_names(files: list[str], without_text: set[str]) -> None:
    for path in files if without_text else ():
        kind, name = suffix_of(path), os.path.basename(path).casefold()  # noqa: PTH119
        if kind in _UNREADABLE_TABLES:
            raise DataError(
                f"{path} may hold transcripts, and packer cannot read it. Save it as .xlsx or CSV UTF-8, and "
                f'give that as the input. If it holds none, pass --ignore "*{kind}".'
            )
        stem = os.path.splitext(name)[0]
        if kind in _TRANSCRIPTS and (stem in without_text or os.path.splitext(stem)[0] in without_text):
            advice = (
                "Subtitles are read when a recording is cut: pass --cut"
                if kind in _SUBTITLES
                else "Put it in a manifest's `transcript` column, or, in a folder without a manifest, "
                "beside its recording as NAME.txt"
            )
            raise DataError(
                f"{path} looks like the text of a recording that has none, but it is not read. {advice}. "
                f'To have the speech recognised instead, pass --ignore "*{kind}".'
            )


def _overlooked(path: str, content: str) -> DataError:
    return DataError(
        f"{path} looks like the {content} of these recordings, but it is not read. Give that file as the "
        "input; --column names its columns, by number if it has no header. "
        f'To build without it, pass --ignore "{Path(path).name}".'
    )


def _is_ignored(path: str, patterns: Sequence[str]) -> bool:
    """A pattern stands for the end of a path, or for a folder."""
    full = os.path.abspath(path).casefold()  # noqa: PTH100
    ends = ("*/" + os.path.normpath(pattern).casefold().lstrip("/") for pattern in patterns)
    return any(fnmatch(full, end) or fnmatch(full, f"{end}/*") or full.endswith(end[1:]) for end in ends)


def _beside_some(corpus: Corpus, rows: Rows) -> Iterator[str]:
    """A manifest that is given by name has no folder to look through, so a few of its clips are probed."""
    spread = rows[np.linspace(0, len(rows) - 1, min(_PROBED_CLIPS, len(rows))).astype(np.intp)]
    for cells in corpus.table.select(["container", "name", "offset", "start"]).take(spread).to_pylist():
        if cells["name"] and cells["offset"] is None and cells["start"] is None:
            recording = Path(cells["container"], cells["name"])
            beside = (recording.with_suffix(kind) for kind in (".txt", ".lab", ".TextGrid", *_SUBTITLES))
            yield from (str(path) for path in beside if path.is_file() and _holds_text(path))


def _holds_text(path: Path) -> bool:
    """An empty transcript was read, and says nothing. So does a TextGrid without labels."""
    with suppress(ClipError):
        if path.suffix == ".TextGrid":
            return any(read_tiers(path).values())
    return any(map(str.strip, _lines(path)))


def _stems(corpus: Corpus, rows: Rows) -> set[str]:
    """The names by which a file may refer to these clips."""
    names = pc.replace_substring_regex(corpus["name"].take(rows).drop_null(), r"^.*[/\\]|\.[^./\\]*$", "")
    return {name.casefold() for name in to_numpy(names.unique())}


def _lines(path: Path) -> list[str]:
    """The start of a file, which need not be in any form that packer reads."""
    with suppress(DataError, OSError):
        if tables.kind_of(path) in (".xlsx", ".parquet", *tables.JSON_SUFFIXES):
            rows = islice(tables.read_table(path, bool), _READ_LINES)
            cells = [row.cells for row in rows]
            if len(cells) == 1 and tables.kind_of(path) == ".json":  # perhaps one object, of names and texts
                return [f"{name}\t{cell}"[:1000] for name, cell in islice(cells[0].items(), _READ_LINES)]
            return ["\t".join(str(c) for c in row.values() if isinstance(c, str | int)) for row in cells]
        with tables.open_bytes(path) as file:
            return file.read(_READ_BYTES).replace(b"\0", b"").decode(errors="replace").splitlines()
    return []


def _naming(lines: list[str], stems: set[str]) -> list[str]:
    """The rest of each line that names one of the clips, if there are enough to make a list of them."""
    rests = []
    for line in lines if stems else ():
        cells = [cell.strip() for cell in _CELLS.split(line.casefold())]
        for name in (*cells, *" ".join(cells).split()[:3], *cells[-1].split()[-1:]):
            last = name.replace("\\", "/").rpartition("/")[2].rstrip(":")
            if (os.path.splitext(last)[0] if suffix_of(last) in AUDIO else last) in stems:
                rests.append(line.casefold().replace(name, "\t", 1))
                break
    written = sum(map(bool, map(str.strip, lines)))
    return rests if len(rests) * 2 >= min(written, max(len(stems), written // 4)) else []


def _has_split(rest: str) -> bool:
    return any(cell.strip() in SPLIT_WORDS for cell in _CELLS.split(rest))


def _most(found: Iterator[object]) -> bool:
    truths = list(map(bool, found))
    return sum(truths) * 2 > len(truths)
