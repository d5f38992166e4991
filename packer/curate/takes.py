"""Takes that were directed to show an emotion, freely or held in, and the scores expected of them."""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar, get_args

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from packer.core.arrays import Rows
from packer.core.cache import PackReader
from packer.core.errors import ClipError, DataError, UsageError
from packer.core.processes import batched, map_ahead
from packer.core.records import Delivery, Notes
from packer.core.text import word_error_rate
from packer.corpus import Clip, Corpus, values
from packer.corpus.headers import column_name
from packer.corpus.rows import spoken_text
from packer.corpus.tables import members_of
from packer.curate.axes import known_score, nearest_emotion
from packer.scores.names import EMOTIONS

Intensity = Literal["moderate", "intense"]
Choice = TypeVar("Choice", bound=str)

_LABELS = ("emotion", "intensity", "delivery")
_FACTS = ("sha256", "start", "end", "language", "subset", "split", "voice")  # that a manifest states
_BATCH_CLIPS, _BATCH_BYTES = 1024, 1 << 20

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
    row: int  # in the corpus


def read_takes(corpus: Corpus) -> tuple[list[Take], dict[str, int]]:
    """Returns the takes, and how many other clips were left out for each reason."""
    takes, left_out = [], Counter[str]()
    names = (*_LABELS, "wer", "naturalness")
    cells = zip(*(corpus.columns.text(name).to_pylist() for name in names), strict=True)
    with PackReader() as reader:
        for row, (clip, own) in enumerate(zip(corpus.clips(), cells, strict=True)):
            try:
                take = _take(row, clip, clip.notes(reader), dict(zip(names, own, strict=True)))
            except ClipError as error:
                raise DataError(f"{corpus.origins_of(np.array([row]))[0]}: {error}.") from error
            if isinstance(take, str):
                left_out[take] += 1
            else:
                takes.append(take)
    if not takes:
        found = "; ".join(f"{count:,} with {reason}" for reason, count in left_out.items())
        raise DataError(
            f"{corpus.path} has no take to compare ({found}). Each needs `emotion`, `intensity` (moderate or "
            "intense), `delivery` (free or contained), and scores for its emotion and for VULN."
        )
    return takes, dict(left_out)


def _take(row: int, clip: Clip, notes: Notes, cells: dict[str, str]) -> Take | str:
    """Returns the take, or the reason why the clip cannot be compared."""
    if missing := [name for name in _LABELS if not cells[name]]:
        return f"no {missing[0]}"
    emotion = known_score(cells["emotion"])
    if emotion is None or emotion not in EMOTIONS:
        hint = nearest_emotion(cells["emotion"])
        raise ClipError(f"{cells['emotion']!r} is not an emotion that is scored{hint}")
    intensity: Intensity = _one_of(cells["intensity"], "intensity", get_args(Intensity))
    delivery: Delivery = _one_of(cells["delivery"], "delivery", get_args(Delivery))
    scores, script = notes.scores or {}, notes.script
    if unscored := [name for name in (emotion, "VULN") if name not in scores]:
        return f"no score for {unscored[0]}"
    wer = values.number(cells["wer"], "wer")
    if wer is None and script and (said := spoken_text(notes)) is not None:
        wer = word_error_rate(script, said)
    if wer is not None and wer < 0:
        raise ClipError(f"wer is {wer:g}; give a share of the words, such as 0.1")
    naturalness = values.number(cells["naturalness"], "naturalness")
    if naturalness is not None and not 0 <= naturalness <= 10:
        raise ClipError(f"naturalness is {naturalness:g}; give a rating from 0 to 10")
    score, vuln = scores[emotion], scores["VULN"]
    return Take(clip.id, emotion, intensity, delivery, clip.voice, script, score, vuln, wer, naturalness, row)


def _one_of(typed: str, column: str, choices: tuple[Choice, ...]) -> Choice:
    for choice in choices:
        if choice == typed.casefold():
            return choice
    raise ClipError(f"{column} is {values.shown(typed)}; use {' or '.join(choices)}")


def manifest_rows(corpus: Corpus, takes: list[Take], confirmed: set[str], folder: Path) -> Iterator[object]:
    """The takes as rows of a manifest in `folder`. Only those that are `confirmed` keep their `delivery`."""
    rows, home = np.array([take.row for take in takes], np.intp), folder.resolve()
    clips = list(corpus.clips(rows))
    with PackReader() as reader, ThreadPoolExecutor(1) as pool:
        # A record can hold megabytes of numbers, so the next ones are unpacked while these are written.
        batches = batched(clips, _BATCH_CLIPS, lambda clip: clip.records[0].record.size, _BATCH_BYTES)
        records = chain.from_iterable(map_ahead(lambda b: pool.submit(_records, b).result, batches, 2))
        annotated = _annotated(corpus, rows, reader)
        for take, clip, record, added in zip(takes, clips, records, annotated, strict=True):
            row: dict[str, object] = {"id": take.id}
            facts = added | {name: getattr(clip, name) for name in _FACTS}
            facts["scenario"] = None if clip.scenario == clip.sha256 else clip.scenario
            if clip.audio and not clip.audio.member:
                row["audio"] = os.path.relpath(clip.audio.path, home)
            elif clip.audio and not clip.sha256:  # a manifest can name a TAR's member only by its hash
                facts["sha256"] = clip.audio.sha256()
            facts = {name: value for name, value in facts.items() if value is not None}
            facts |= {"directed": take.delivery, "delivery": take.delivery if take.id in confirmed else None}
            taken = {"id", *map(column_name, facts)}
            cells = members_of(record).items()  # still JSON text
            yield row | {header: cell for header, cell in cells if column_name(header) not in taken} | facts


def _records(clips: list[Clip]) -> list[bytes]:
    """Each clip's own record, as one line of JSON."""
    with PackReader() as reader:
        records = (clip.records[0].json(reader) for clip in clips)
        return [msgspec.json.format(r, indent=-1) if b"\n" in r or b"\r" in r else r for r in records]


def _annotated(corpus: Corpus, rows: Rows, reader: PackReader) -> Iterable[dict[str, object]]:
    """Each row's notes and columns, if annotation records add to those of its own record."""
    if not len(corpus["annotations"].values):
        return repeat({}, len(rows))
    columns = corpus.columns
    own = [name for name in columns.own if column_name(name) not in Notes.__struct_fields__]
    cells = {name: columns.loaders[name]().take(rows).to_pylist() for name in (*own, *columns.axes)}
    return (
        asdict(clip.notes(reader))
        | {name: cells[name][n] for name in own}
        | {"scores": {name: cells[name][n] for name in columns.axes if cells[name][n] is not None}}
        for n, clip in enumerate(corpus.clips(rows))
    )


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
