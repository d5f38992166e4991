"""One cell to one value. Each function raises ClipError, naming the column, for what it cannot read."""

import math
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

from packer.core.errors import ClipError
from packer.core.languages import language_code
from packer.core.records import SPLITS, Scores, Split
from packer.corpus.splitnames import SPLIT_WORDS
from packer.scores import canonical_scores, score_name

_NO_NUMBER = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}  # how tools spell an empty numeric cell
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?)")


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def text(value: object, column: str) -> str | None:
    """Stripped, with umlauts composed. Whole numbers are text too: ids and scenarios often are."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip()) or None
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value).removesuffix(".0")
    if value is None:
        return None
    raise ClipError(f"{column} must be text, not {shown(value)}")


def label(value: object, column: str) -> str | None:
    """Text that groups clips. A doubled or non-breaking space must not put two of them apart."""
    typed = text(value, column)
    return typed and " ".join(typed.split())


def own_cell(value: object) -> str | int | float | None:
    """A cell of one of the user's own columns. Truth values and huge integers become text."""
    if type(value) is float or (type(value) is int and abs(value) < 1 << 53):
        return value
    return str(value).lower() if isinstance(value, bool) else text(value, "a cell")


def number(value: object, column: str) -> float | None:
    """A comma is a decimal comma: seconds and scores are not written with thousands separators."""
    if value is None:
        return None
    parsed = math.nan
    if isinstance(value, str):
        typed = value.strip().replace("−", "-")
        if typed.casefold() in _NO_NUMBER:
            return None
        try:
            parsed = float(typed.replace(",", "."))
        except ValueError:
            parsed = math.nan
    elif isinstance(value, float | int) and not isinstance(value, bool) and abs(value) < 1e300:
        parsed = float(value)
    if not math.isfinite(parsed):
        raise ClipError(f"{column} must be a number, not {shown(value)}")
    return parsed


def seconds(value: object, column: str) -> float | None:
    """`75.5`, `75,5 s` or `1:15.5`."""
    if isinstance(value, str):
        if value.replace(".", "", 1).isdecimal() and len(value) < 30:  # the usual cell
            return float(value)
        if clock := _CLOCK.fullmatch(value.strip().replace(",", ".")):
            return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3])
        value = re.sub(r"(?<=\d)\s*s\s*$", "", value)
    return number(value, column)


def language(value: object) -> str | None:
    typed = text(value, "language")
    if typed is not None and not language_code(typed):
        raise ClipError(f"unknown language {shown(typed)}; use a code or a name, such as de or German")
    return typed and language_code(typed)


def split(value: object) -> Split | None:
    typed = text(value, "split")
    if typed is not None and typed.casefold() not in SPLIT_WORDS:
        raise ClipError(f"unknown split {shown(typed)}; use {', '.join(SPLITS)}, or leave it empty")
    return SPLIT_WORDS[typed.casefold()] if typed else None


def sha256(value: object) -> str | None:
    typed = text(value, "sha256")
    if typed is not None and not re.fullmatch(r"[0-9a-fA-F]{64}", typed):
        raise ClipError(f"sha256 must be 64 hexadecimal digits, not {shown(typed)}")
    return typed and typed.lower()


def scores(value: object) -> Scores | None:
    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise ClipError(f"scores must be an object of names and numbers, not {shown(value)}")
    typed = {name: number(v, name) for name, v in value.items() if isinstance(v, str) and score_name(name)}
    return canonical_scores({**value, **typed} if typed else value) or None


def objects(value: object, column: str) -> list[Mapping[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, Mapping) for item in value):
        raise ClipError(f"{column} must be a list of objects, not {shown(value)}")
    return value
