"""The scores that packer knows, and their spellings. The canonical name is the taxonomy's."""

import csv
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

from packer.core.errors import ClipError
from packer.core.records import Scores

HEADS_FILE = Path(__file__).with_name("heads.tsv")
NOISE = 0.1  # raw; a head that is nearly always zero wanders by less than this


class Head(msgspec.Struct, frozen=True):
    """One output of the scoring model."""

    name: str
    group: Literal["emotion", "voice", "quality"]
    label: str  # an adjective for an emotion, otherwise what is measured
    ears: str
    vector: str
    mean: float
    std: float
    words: tuple[str, ...]  # an emotion's synonyms, or the low and the high end of an axis


def _read_heads() -> dict[str, Head]:
    lines = (line for line in HEADS_FILE.read_text("utf-8").splitlines() if not line.startswith("#"))
    return {
        row["name"]: msgspec.convert(
            row | {"words": [] if row["words"] == "-" else row["words"].split(",")}, Head, strict=False
        )
        for row in csv.DictReader(lines, delimiter="\t")
    }


HEADS = _read_heads()
EMOTIONS = tuple(name for name, head in HEADS.items() if head.group == "emotion")

_SPELLINGS = {
    spelling: name for name, head in HEADS.items() for spelling in (name, head.ears, head.vector)
} | {"genu": "genuineness"}
# A column called `temp` or `full` is rarely a score; a key of a scores object always is.
_KEYS = {spelling.lower(): name for spelling, name in _SPELLINGS.items()} | _SPELLINGS
_GROUPS = ("dims", "emo")


def score_name(name: str) -> str | None:
    """The canonical name of a score in any of its spellings; None if it is not one."""
    return _SPELLINGS.get(name)


def score_key(key: str) -> str | None:
    """`score_name` for a key inside a scores object, which may also be in lower case."""
    return _KEYS.get(key)


def canonical_scores(raw: Mapping[str, object]) -> Scores:
    """The known scores of a flat mapping, or of one nested under `dims` and `emo`."""
    scores: Scores = {}
    for key, value in raw.items():
        if name := _KEYS.get(key):
            number = value if type(value) is float and math.isfinite(value) else score_value(key, value)
            if number is not None:
                scores[name] = number
        elif key in _GROUPS and isinstance(value, Mapping):
            scores |= canonical_scores(value)
    return scores


def score_value(name: str, value: object) -> float | None:
    """A finite number, or None for a missing one: null, NaN or an empty cell."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    try:
        number = math.inf if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.inf
    if math.isinf(number):
        raise ClipError(f"{name} is {value!r:.40}; give a finite number such as 1.5, or leave it empty")
    return None if math.isnan(number) else number
