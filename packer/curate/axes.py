"""Finds the score or column that a user means by a name. A column of numbers is called an axis."""

from difflib import get_close_matches

import pyarrow as pa

from packer.core.errors import UsageError
from packer.corpus import Columns
from packer.corpus.headers import column_name
from packer.scores.names import EMOTIONS, KNOWN_SCORES

_SPELLED = {
    column_name(spelling): name
    for name, score in KNOWN_SCORES.items()
    for spelling in (name, score.ears, score.vector, score.label, *name.split("/"))
} | {
    "joy": "Elation",
    "numbness": "Emotional Numbness",
    "impatience": "Impatience and Irritability",
    "jealousy": "Jealousy & Envy",
    "lust": "Sexual Lust",
    "breathiness": "RESP",
}


def known_score(typed: str) -> str | None:
    """The canonical name for any spelling or label of a score, such as `fatigue` or `angry`."""
    return _SPELLED.get(column_name(typed))


def resolve_axis(typed: str, columns: Columns) -> str:
    """Finds the score or column that the user means.

    A column of that name wins over a score's label: `tempo` is the measured tempo if there is one, else TEMP.
    """
    present = [*columns.axes, *columns.own]
    spelled = {column_name(name): name for name in present}
    name = typed if typed in present else spelled.get(column_name(typed)) or known_score(typed)
    if name is not None and name in present:
        return name
    numeric = (own for own in columns.own if columns.table([own])[0].type in (pa.int64(), pa.float64()))
    present = [*columns.axes, *numeric]
    listed = ", ".join(present[:12]) + (", ..." if len(present) > 12 else "") or "no scores at all"
    if name:
        measured = " To measure tempo, run `packer build` and name the release." if name == "TEMP" else ""
        raise UsageError(f"No clip in {columns.path} has a score for {name}. It has {listed}.{measured}")
    nearest = _nearest(typed, {s: name for s, name in (_SPELLED | spelled).items() if name in present})
    advice = f"Did you mean {nearest}?" if nearest else f"It has {listed}."
    raise UsageError(f"{columns.path} has no axis {typed!r}. {advice}")


def nearest_emotion(typed: str) -> str:
    """A hint to end an error message with, `; the nearest is X`. Empty if no emotion is spelled alike."""
    synonyms = {word: name for name in EMOTIONS for word in KNOWN_SCORES[name].words}
    nearest = _nearest(typed, synonyms | {s: name for s, name in _SPELLED.items() if name in EMOTIONS})
    return f"; the nearest is {nearest}" if nearest else ""


def _nearest(typed: str, spellings: dict[str, str]) -> str | None:
    return next((spellings[match] for match in get_close_matches(column_name(typed), spellings, 1)), None)
