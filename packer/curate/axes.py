"""The axis that a user means by a name."""

from collections.abc import Collection
from difflib import get_close_matches

from packer.core.errors import UsageError
from packer.scores.names import EMOTIONS, HEADS
from packer.sources.tables import column_name

_SPELLED = {
    column_name(spelling): name
    for name, head in HEADS.items()
    for spelling in (name, head.ears, head.vector, head.label, *name.split("/"))
} | {
    "joy": "Elation",
    "numbness": "Emotional Numbness",
    "impatience": "Impatience and Irritability",
    "jealousy": "Jealousy & Envy",
    "lust": "Sexual Lust",
    "breathiness": "RESP",
}


def known_score(typed: str) -> str | None:
    """A score by any spelling in any case, or by its label: `fatigue`, `angry`, `Vulnerability`."""
    return _SPELLED.get(column_name(typed))


def resolve_axis(typed: str, present: Collection[str], where: str) -> str:
    """One of `present`. A column of that name wins over a score's label: `tempo` may be measured, or TEMP."""
    own = {column_name(name): name for name in present}
    name = typed if typed in present else own.get(column_name(typed)) or known_score(typed)
    if name is not None and name in present:
        return name
    listed = ", ".join(list(present)[:12]) + (", ..." if len(present) > 12 else "") or "no scores at all"
    if name:
        measured = " To measure tempo, run `packer build` and name the release." if name == "TEMP" else ""
        raise UsageError(f"No clip in {where} has a score for {name}. It has {listed}.{measured}")
    spellings = {spelling: name for spelling, name in _SPELLED.items() if name in present} | own
    nearest = _nearest(typed, spellings)
    advice = f"Did you mean {nearest}?" if nearest else f"It has {listed}."
    raise UsageError(f"{where} has no axis {typed!r}. {advice}")


def nearest_emotion(typed: str) -> str:
    """`; the nearest is X` for the end of a message, or nothing."""
    synonyms = {word: name for name in EMOTIONS for word in HEADS[name].words}
    nearest = _nearest(typed, synonyms | {s: name for s, name in _SPELLED.items() if name in EMOTIONS})
    return f"; the nearest is {nearest}" if nearest else ""


def _nearest(typed: str, spellings: dict[str, str]) -> str | None:
    return next((spellings[match] for match in get_close_matches(column_name(typed), spellings, 1)), None)
