"""Takes that were directed to show an emotion, freely or held in, and the scores expected of them."""

import math
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar, get_args

import msgspec
from msgspec import Struct

from packer.core.errors import ClipError, DataError, UsageError
from packer.core.records import Delivery
from packer.core.text import word_error_rate
from packer.curate.axes import known_score, nearest_emotion
from packer.curate.entries import Entry, read_entries
from packer.scores.names import EMOTIONS
from packer.sources import Input, values
from packer.sources.tables import column_name

Intensity = Literal["moderate", "intense"]
Choice = TypeVar("Choice", bound=str)

_LABELS = ("emotion", "intensity", "delivery")

BandFlag = Literal["in band", "weak", "leaking", "above floor", "below floor"]


class Take(Struct, frozen=True):
    """One performance of a line, with the direction that the performer was given."""

    id: str
    emotion: str
    intensity: Intensity
    delivery: Delivery
    voice: str | None
    script: str | None
    score: float  # the raw score of the emotion that was asked for
    vuln: float
    wer: float | None
    naturalness: float | None
    entry: Entry  # `entry.head.audio` is where its recording should be


def read_takes(source: Input) -> tuple[list[Take], dict[str, int]]:
    """Returns the takes, and how many other clips were left out for each reason."""
    takes: dict[str, Take] = {}
    left_out: Counter[str] = Counter()
    for entry in read_entries(source):
        try:
            take = _take(entry)
        except ClipError as error:
            raise entry.fault(error) from error
        if isinstance(take, str):
            left_out[take] += 1
        elif takes.setdefault(take.id, take) is not take:
            raise entry.fault(f"the id {take.id!r} is used twice; make ids unique")
    if not takes:
        found = "; ".join(f"{count:,} with {reason}" for reason, count in left_out.items()) or "no clips"
        raise DataError(
            f"{source.path} has no take to compare ({found}). Each needs `emotion`, `intensity` (moderate or "
            "intense), `delivery` (free or contained), and scores for its emotion and for VULN."
        )
    return list(takes.values()), dict(left_out)


def _take(entry: Entry) -> Take | str:
    """Returns the take, or the reason why the clip cannot be compared."""
    labels = {name: values.text(entry.cell(name), name) or "" for name in _LABELS}
    if missing := [name for name in _LABELS if not labels[name]]:
        return f"no {missing[0]}"
    emotion = known_score(labels["emotion"])
    if emotion is None or emotion not in EMOTIONS:
        hint = nearest_emotion(labels["emotion"])
        raise ClipError(f"{labels['emotion']!r} is not an emotion that is scored{hint}")
    intensity: Intensity = _one_of(labels["intensity"], "intensity", get_args(Intensity))
    delivery: Delivery = _one_of(labels["delivery"], "delivery", get_args(Delivery))
    scores, script = entry.notes.scores or {}, entry.notes.script
    if unscored := [name for name in (emotion, "VULN") if name not in scores]:
        return f"no score for {unscored[0]}"
    wer = values.number(entry.cell("wer"), "wer")
    if wer is None and script and entry.transcript is not None:
        wer = word_error_rate(script, entry.transcript)
    if wer is not None and wer < 0:
        raise ClipError(f"wer is {wer:g}; give a share of the words, such as 0.1")
    naturalness = values.number(entry.cell("naturalness"), "naturalness")
    if naturalness is not None and not 0 <= naturalness <= 10:
        raise ClipError(f"naturalness is {naturalness:g}; give a rating from 0 to 10")
    voice = entry.head.voice
    return Take(
        entry.id,
        emotion,
        intensity,
        delivery,
        voice,
        script,
        scores[emotion],
        scores["VULN"],
        wer,
        naturalness,
        entry,
    )


def _one_of(typed: str, column: str, choices: tuple[Choice, ...]) -> Choice:
    for choice in choices:
        if choice == typed.casefold():
            return choice
    raise ClipError(f"{column} is {values.shown(typed)}; use {' or '.join(choices)}")


def manifest_row(take: Take, folder: Path, confirmed: bool) -> dict[str, object]:
    """The take as a row of a manifest in `folder`. It keeps its `delivery` only if that was `confirmed`."""
    head = take.entry.head
    row: dict[str, object] = {"id": take.id}
    if head.audio and not head.audio.member:
        row["audio"] = os.path.relpath(head.audio.path, folder.resolve())
    for header, cell in take.entry.members.items():
        if column_name(header) not in ("id", "delivery"):
            row[header] = msgspec.json.decode(cell)  # its own text may span lines
    row |= {name: value for name in ("sha256", "voice") if (value := getattr(head, name))}
    return row | {"directed": take.delivery, "delivery": take.delivery if confirmed else None}


class Band(NamedTuple):
    """A moderate take should score from `low` to `high`, and an intense take `floor` or more."""

    low: float
    high: float
    floor: float

    def flag(self, score: float, intensity: Intensity) -> BandFlag:
        score = round(score, 9)  # a mean of equal scores may be off in the last digit
        if intensity == "intense":
            return "above floor" if score >= self.floor else "below floor"
        return "weak" if score < self.low else "leaking" if score > self.high else "in band"


# LAION published these five for its older scoring model. Which emotions go with which is our own guess.
_FAMILIES = {
    "anger": Band(1.0, 1.9, 2.4),
    "fear": Band(0.9, 1.6, 2.0),
    "sadness": Band(1.0, 1.8, 2.3),
    "joy": Band(0.6, 1.1, 1.5),
    "cognitive": Band(0.5, 1.0, 1.2),
}
_EMOTIONS_OF = {
    "anger": "anger bitterness contempt disgust impatience jealousy malice sourness",
    "fear": "fear distress embarrassment",
    "sadness": "sadness disappointment fatigue helplessness longing pain shame",
    "joy": "elation affection amusement contentment gratitude hope infatuation lust pleasure pride relief "
    "teasing triumph",
}
_FAMILY_OF = dict.fromkeys(EMOTIONS, "cognitive") | {
    str(known_score(name)): family for family, names in _EMOTIONS_OF.items() for name in names.split()
}


def bands_with(settings: Sequence[str]) -> dict[str, Band]:
    """The band of each emotion. Each setting, `NAME=LOW,HIGH,FLOOR`, overrides a family or one emotion."""
    families, emotions = dict(_FAMILIES), {}
    for setting in settings:
        name, _, numbers = (part.strip() for part in setting.partition("="))
        try:
            band = Band(*map(float, numbers.split(",")))
        except (TypeError, ValueError):
            band = None
        if band is None or not (all(map(math.isfinite, band)) and band.low <= band.high):
            raise UsageError(f"--band {setting}: write NAME=LOW,HIGH,FLOOR, such as anger=1.0,1.9,2.4.")
        if name in families:
            families[name] = band
        elif (emotion := known_score(name)) in EMOTIONS:
            emotions[str(emotion)] = band
        else:
            raise UsageError(
                f"--band {setting}: {name!r} is neither an emotion nor one of {', '.join(families)}"
                f"{nearest_emotion(name)}."
            )
    return {emotion: families[family] for emotion, family in _FAMILY_OF.items()} | emotions
