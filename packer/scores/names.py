"""The scores that packer knows, and their spellings. The canonical name is the taxonomy's."""

import csv
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec

from packer.core.errors import ClipError
from packer.core.records import Scores

KNOWN_SCORES_FILE = Path(__file__).with_name("known.tsv")
NOISE = 0.1  # a raw score that is nearly always zero varies by less than this


class KnownScore(msgspec.Struct, frozen=True):
    """One output of the scoring model."""

    name: str
    group: Literal["emotion", "voice", "quality"]
    label: str  # an adjective for an emotion, otherwise what is measured
    ears: str  # its name in the output of Humaneness Ears
    vector: str  # its name in LAION's score vectors
    mean: float
    std: float
    words: tuple[str, ...]  # an emotion's synonyms, or the low and the high end of an axis


def _read_known_scores() -> dict[str, KnownScore]:
    lines = (line for line in KNOWN_SCORES_FILE.read_text("utf-8").splitlines() if not line.startswith("#"))
    return {
        row["name"]: msgspec.convert(
            row | {"words": [] if row["words"] == "-" else row["words"].split(",")}, KnownScore, strict=False
        )
        for row in csv.DictReader(lines, delimiter="\t")
    }


KNOWN_SCORES = _read_known_scores()
EMOTIONS = tuple(name for name, score in KNOWN_SCORES.items() if score.group == "emotion")

_SPELLINGS = {
    spelling: name for name, score in KNOWN_SCORES.items() for spelling in (name, score.ears, score.vector)
} | {"genu": "genuineness"}
# A short code may be in lower case only in a `scores` object: a column `temp` or `full` is rarely a score.
SCORE_KEYS = {spelling.lower(): name for spelling, name in _SPELLINGS.items()} | _SPELLINGS
_IN_ANY_CASE = {
    key: name for key, name in SCORE_KEYS.items() if KNOWN_SCORES[name].group == "emotion" or "_" in key
}
SCORE_GROUPS = ("dims", "emo")


def score_name(name: str) -> str | None:
    """The canonical name of a score in any of its spellings; None if it is not one."""
    return _SPELLINGS.get(name) or _IN_ANY_CASE.get(name.lower())


def is_exact_score_name(name: str) -> bool:
    """Whether the name is a score's, in the very letter case that its taxonomy or model writes."""
    return name in _SPELLINGS


def score_key(key: str) -> str | None:
    """`score_name` for a key inside a scores object, which may also be in lower case."""
    return SCORE_KEYS.get(key)


def canonical_scores(raw: Mapping[str, object]) -> Scores:
    """Picks out the known scores, under their canonical names. They may be nested in `dims` and `emo`."""
    scores: Scores = {}
    for key, value in raw.items():
        if name := SCORE_KEYS.get(key):
            number = value if type(value) is float and math.isfinite(value) else score_value(key, value)
            if number is not None:
                scores[name] = number
        elif key in SCORE_GROUPS and isinstance(value, Mapping):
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
