"""Lists without a header: those of LJSpeech, Piper, VITS and GPT-SoVITS, and any that `--column` explains.

Such a list starts with the recording. What its other cells hold is judged from its first lines.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from rapidfuzz import fuzz

from packer.core.errors import DataError
from packer.core.languages import language_code
from packer.corpus import delimited, tables
from packer.corpus.delimited import Dialect, NumberedCells
from packer.corpus.formats.sections import Entry, TextLines, text_batches
from packer.corpus.listing import AUDIO, Listing, suffix_of
from packer.corpus.rows import Part

Cells = dict[str, int]  # for each column, the number of its cell, from 0

_JUDGED_LINES = 1000
_SAMPLED_NAMES = 20
_AUDIO_FOLDERS = ("wavs", "wav", "audio")
_SAME_TEXT = 60  # of 100: a sentence is at least so like itself with its numbers spelled out
_NAME = re.compile(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*")
_PROSE = re.compile(r"\S\s+\S|[.!?…。！？]|[\u0e00-\u0eff\u3040-\u9fff]{4}")
_SENTENCE_END = re.compile(r"[.!?…。！？]$")
_LANGUAGES = {"jp": "ja", "kr": "ko"}  # as GPT-SoVITS and Bert-VITS2 spell them


class _Lines(TextLines, frozen=True):
    cells: Cells
    is_named_by_id: bool  # a name without an extension stands for NAME.wav

    def entries(self, lines: Iterable[NumberedCells]) -> Iterator[Entry]:
        width = len(self.dialect.header)
        kept = {f"column {n + 1}": n for n in range(width) if n not in self.cells.values()}
        for number, typed in lines:
            if not (texts := _trimmed(typed)):
                continue
            cells = {name: texts[n] for name, n in (self.cells | kept).items() if n < len(texts) and texts[n]}
            fault = None
            if "written_text" in cells:
                cells.setdefault("transcript", cells["written_text"])
            if len(texts) > width or (len(texts) > 1 and self._is_short(typed, cells)):
                fault = f"its line has {len(texts)} cells between {self.dialect.delimiter!r}, not {width}"
            if name := cells.get("audio"):
                stem = os.path.splitext(name)[0] if suffix_of(name) in AUDIO else name
                cells["audio"] = f"{name}.wav" if self.is_named_by_id and stem == name else name
                if not re.match(r"[/\\]|\w:[/\\]", name):  # an absolute path must not enter the release
                    cells = {"id": stem.replace("\\", "/").removeprefix("./")} | cells
            if language := cells.get("language"):
                cells["language"] = _LANGUAGES.get(language.lower(), language)
            yield Entry(f"line {number}", cells, fault)

    def _is_short(self, typed: list[str], cells: dict[str, str]) -> bool:
        """A line that lacks a delimiter may have its text in the place of a voice."""
        return len(typed) < len(self.dialect.header) and "transcript" not in cells


def is_list(top: Sequence[str], is_known: Callable[[str], bool]) -> bool:
    """Whether these first lines are cells between pipes, with no header among them."""
    piped = [line for line in top if "|" in line]
    is_piped = len(piped) * 2 > len([line for line in top if line.strip()])
    if not is_piped:
        return False
    first = [cell.strip().strip('"') for cell in piped[0].split("|")]
    return any(suffix_of(cell) in AUDIO for cell in first) or not any(map(is_known, first))


def read_list(listing: Listing, path: Path) -> tuple[Part, Path]:
    """The list, and the folder that holds it and its recordings."""
    top = tables.top_lines(path, _JUDGED_LINES)
    if not (written := [line for line in top if line.strip()]):
        return Part("list", path, ()), path.parent
    delimiter = delimited.likely_delimiter(written)
    is_quoted = delimiter != "|" or all(line.startswith('"') for line in written)
    if above := _lines_above(top, delimiter):
        listing.remarks.append(f"{path.name} starts at line {above + 1}: the lines above it are not cells.")
    dialect = Dialect(
        delimiter, (), above + 1, is_quoted and (delimiter != "\t" or written[0].startswith('"'))
    )
    rows: list[list[str]] = []
    with suppress(DataError):  # the sample may end inside a quoted cell; reading it all finds real faults
        rows.extend(filter(None, (_trimmed(c) for _, c in delimited.split_lines(top[above:], dialect, path))))
    width = max(Counter(map(len, rows)).most_common(), key=lambda seen: seen[::-1], default=(1, 0))[0]
    rows = [row for row in rows if len(row) == width] or [[written[0].strip()]]

    numbered = {ours: int(theirs) - 1 for ours, theirs in listing.source.renames if theirs.isdecimal()}
    if numbered:
        if not all(0 <= number < width for number in numbered.values()):
            raise DataError(
                f"{path} has {width} cells in a line, so --column takes the numbers 1 to {width}."
            )
        layout, cells = "list", {"audio": 0} | numbered
    elif delimiter == "|" and (judged := _judge(rows)):
        layout, cells = judged
        width = max(width, *(number + 1 for number in cells.values()))
    else:
        raise DataError(_question(path, delimiter, rows))

    typed = [row[cells["audio"]] for row in rows[:_SAMPLED_NAMES]]
    is_named_by_id = not any(suffix_of(name) in AUDIO or (path.parent / name).is_file() for name in typed[:1])
    is_named_by_id = is_named_by_id or not all(map(suffix_of, typed))
    names = [f"{name}.wav" if is_named_by_id and suffix_of(name) not in AUDIO else name for name in typed]
    inside = ("wavs", "", *_AUDIO_FOLDERS[1:]) if "/" not in names[0] else ()
    home = listing.home(path, listing.audio_folder(path, names, inside))
    batches = text_batches(path, Dialect(delimiter, ("",) * width, above + 1, dialect.is_quoted))
    sections = (_Lines(listing.shown(path), home, *batch, cells, is_named_by_id) for batch in batches)
    sources = {name: f"cell {number + 1}" for name, number in ({"id": cells["audio"]} | cells).items()}
    return Part(layout, path, sections, sources), listing.spanned(path, home, names)


def _lines_above(top: list[str], delimiter: str) -> int:
    """A title, or Excel's `sep=|`. In a list of bare paths there are none."""
    for number, line in enumerate(top):
        cells = _trimmed(line.split(delimiter))
        if len(cells) > 1 or any(suffix_of(cell) in AUDIO for cell in cells):
            return number if any(map(str.strip, top[:number])) else 0
    return 0


def _judge(rows: list[list[str]]) -> tuple[str, Cells] | None:
    """The layout and its cells, unless the lines could be read in another way too."""
    match list(zip(*rows, strict=True))[1:]:
        case [text] if _most(map(_PROSE.search, text)) or not (_are_voices(text) and _are_labels(text)):
            return "LJSpeech list", {"audio": 0, "transcript": 1}
        case [one, other] if _most(
            not a or fuzz.ratio(a.lower(), b.lower()) >= _SAME_TEXT for a, b in zip(one, other, strict=True)
        ):
            return "LJSpeech list", {"audio": 0, "written_text": 1, "transcript": 2}
        case [voice, text] if (
            _are_voices(voice) and _most(map(_PROSE.search, text)) and not _repeat(text, voice)
        ):
            return "Piper or VITS list", {"audio": 0, "voice": 1, "transcript": 2}
        case [voice, language, _] if _most(map(_is_language, language)) and not _most(
            map(_SENTENCE_END.search, voice)
        ):
            return "GPT-SoVITS list", {"audio": 0, "voice": 1, "language": 2, "transcript": 3}
    return None


def _most(found: Iterable[object]) -> bool:
    truths = list(map(bool, found))
    return sum(truths) * 2 > len(truths)


def _repeat(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether the first has far fewer distinct cells than the second, as a label has beside a text."""
    return len(set(one)) * 2 <= len(set(other))


def _are_labels(cells: Sequence[str]) -> bool:
    """Single words may be texts too, but seldom numbers, or the same word twice."""
    return all(map(str.isdecimal, cells)) or len(set(cells)) < len(cells)


def _are_voices(cells: Sequence[str]) -> bool:
    distinct = set(cells) - {""}
    if any(map(_SENTENCE_END.search, distinct)):
        return False
    if all(map(str.isdecimal, distinct)):
        return True
    repeat = len(distinct) * 2 <= len(cells) and all(len(cell.split()) <= 4 for cell in distinct)
    return repeat or all(map(_NAME.fullmatch, distinct))


def _is_language(cell: str) -> bool:
    return cell.lower() in _LANGUAGES or language_code(cell) is not None


def _trimmed(cells: list[str]) -> list[str]:
    """Stripped, and without the empty ones at the end."""
    texts = [cell.strip().removeprefix("\ufeff") for cell in cells]
    while texts and not texts[-1]:
        texts.pop()
    return texts


def _question(path: Path, delimiter: str, rows: list[list[str]]) -> str:
    """A message that shows the two likeliest readings of a line, with the flags for each."""
    row = rows[0]
    line = delimiter.join(row)[:120]
    lengths = [sum(map(len, column)) for column in zip(*rows, strict=True)]
    longest = sorted(range(1, len(row)), key=lambda number: -lengths[number])[:2]
    if not longest:
        return (
            f"{path} has no header row with a column that packer knows. It starts {line!r}. "
            "If each line is a recording's path, pass --column audio=1."
        )
    readings = [{"transcript": longest[0]}, {"voice": longest[0]}]
    if len(longest) == 2:
        readings = [{"transcript": text, "voice": voice} for text, voice in (longest, longest[::-1])]
    shown = (
        f"  {' '.join(f'--column {name}={n + 1}' for name, n in reading.items())}    "
        + ", ".join(f"the {name} is {row[n][:40]!r}" for name, n in reading.items())
        for reading in readings
    )
    return "\n".join(
        [
            f"{path} has no header that packer knows, and "
            f"{line!r} can be read in more than one way. Say which:",
            *shown,
            "If that line is a header, give its names instead, as in --column audio=NAME.",
        ]
    )
