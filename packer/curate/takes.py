"""Takes that were directed to show an emotion, freely or held in."""

import os
from collections import Counter
from pathlib import Path
from typing import Literal, TypeVar, get_args

import msgspec
from msgspec import Struct

from packer.core.errors import ClipError, DataError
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


class Take(Struct, frozen=True):
    id: str
    emotion: str
    intensity: Intensity
    delivery: Delivery
    voice: str | None
    script: str | None
    score: float  # raw, of its own emotion
    vuln: float
    wer: float | None
    naturalness: float | None
    entry: Entry  # `entry.head.audio` is where its recording should be


def read_takes(source: Input) -> tuple[list[Take], dict[str, int]]:
    """The takes, and how many other clips were left out for each reason."""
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
    """The take, or why the clip is none."""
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
    """The take as a row for `build` in `folder`. It has a `delivery` only if its scores bear that out."""
    head = take.entry.head
    row: dict[str, object] = {"id": take.id}
    if head.audio and not head.audio.member:
        row["audio"] = os.path.relpath(head.audio.path, folder.resolve())
    for header, cell in take.entry.members.items():
        if column_name(header) not in ("id", "delivery"):
            row[header] = msgspec.json.decode(cell)  # its own text may span lines
    row |= {name: value for name in ("sha256", "voice") if (value := getattr(head, name))}
    return row | {"directed": take.delivery, "delivery": take.delivery if confirmed else None}
