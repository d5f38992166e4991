"""`packer contrast`: whether takes directed to hold an emotion in really do, against free takes of it."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal, get_args

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple
from scipy.special import stdtrit

from packer.core.output import output_folder, write_csv, write_jsonl
from packer.core.records import Delivery
from packer.core.text import comparable_words
from packer.curate.bands import Band, BandFlag, bands_with
from packer.curate.pages.contrast import write_contrast_page
from packer.curate.takes import Intensity, Take, manifest_row, read_takes
from packer.scores.ranks import Floats
from packer.sources import Input

Verdict = Literal["contained", "erased", "reversed", "no signal"]
Interval = tuple[float, float]

MAX_WER = 0.35  # exclusive
THIN = 8  # takes a side
MIN_VULN_CHANGE = 0.25  # raw
MIN_KEPT = 0.8  # of the free takes' emotion
CONFIDENCE = 0.99  # 40 emotions make 80 rows, of which 95 % intervals would call four on noise alone

_RESAMPLES = 4000
_SLACK = 1e-9
_CELL_COLUMNS = ("takes", "emotion_score", "vuln", "naturalness", "band")


class Cell(Struct, frozen=True):
    """One square of an emotion's 2 x 2, over its takes that pass the WER gate."""

    takes: int
    emotion: float | None  # mean raw scores
    vuln: float | None
    naturalness: float | None
    band: BandFlag | None


class Row(Struct, frozen=True):
    """A line of contrast.jsonl. Deltas are contained minus free, in raw scores."""

    emotion: str
    intensity: Intensity
    verdict: Verdict
    delta_vuln: float | None  # None without takes on both sides
    delta_vuln_interval: Interval | None  # None with too few to resample
    delta_emotion: float | None
    delta_emotion_interval: Interval | None
    matched: bool  # by voice and script; if not, the deltas compare unrelated takes
    pairs: int
    n_free: int  # takes behind the deltas
    n_contained: int
    thin: bool
    n_over_wer: int  # left out
    n_without_wer: int  # counted, though they could not be checked
    free: Cell
    contained: Cell


class Pair(Struct, frozen=True):
    """The takes of one voice and script."""

    free: list[Take]
    contained: list[Take]


class Contrast(Struct, frozen=True):
    rows: list[Row]
    pairs: dict[tuple[str, Intensity], list[Pair]]
    left_out: dict[str, int]  # clips, by reason
    confirmed: int  # takes that keep their `delivery` in clips.jsonl


def contrast(source: Input, out: Path, bands: Sequence[str] = ()) -> Contrast:
    """`bands` replaces default bands, each as `NAME=LOW,HIGH,FLOOR`."""
    band_of = bands_with(bands)
    with output_folder(out, "contrast", (source.path, source.audio, source.annotations)) as folder:
        takes, left_out = read_takes(source)
        groups: dict[tuple[str, Intensity], list[Take]] = defaultdict(list)
        for take in sorted(takes, key=lambda take: take.id):  # so that row order moves no interval
            groups[take.emotion, take.intensity].append(take)
        keys = sorted(groups, key=lambda key: (key[0], get_args(Intensity).index(key[1])))
        pairs = {key: _pairs(list(filter(_passes, groups[key]))) for key in keys}
        rows = [_row(groups[key], pairs[key], band_of[key[0]]) for key in keys]
        confirmed = {take.id for row in rows for take in _confirmed(row, pairs[row.emotion, row.intensity])}
        if over := sum(row.n_over_wer for row in rows):
            left_out[f"WER of {MAX_WER} or more"] = over
        write_jsonl(folder / "contrast.jsonl", rows)
        write_csv(
            folder / "cells.csv", ("emotion", "intensity", "delivery", *_CELL_COLUMNS), _cell_rows(rows)
        )
        write_jsonl(
            folder / "clips.jsonl", (manifest_row(t, out, t.id in confirmed) for t in takes if _passes(t))
        )
        found = Contrast(rows, pairs, left_out, len(confirmed))
        write_contrast_page(found, source.audio, folder, THIN, CONFIDENCE)
    return found


def _cell_rows(rows: list[Row]) -> list[tuple[object, ...]]:
    return [
        (row.emotion, row.intensity, delivery, *astuple(cell))
        for row in rows
        for delivery, cell in (("free", row.free), ("contained", row.contained))
    ]


def _passes(take: Take) -> bool:
    return take.wer is None or take.wer < MAX_WER - 1e-6  # a float32 0.35 is just under 0.35


def _sides(takes: list[Take]) -> Pair:
    return Pair(*([take for take in takes if take.delivery == side] for side in get_args(Delivery)))


def _pairs(takes: list[Take]) -> list[Pair]:
    lines = defaultdict(list)
    for take in takes:
        if take.voice and take.script:
            lines[take.voice, " ".join(comparable_words(take.script))].append(take)
    return [pair for pair in map(_sides, lines.values()) if pair.free and pair.contained]


def _scores(takes: list[Take]) -> Floats:
    """`[takes, 2]`: VULN, then the emotion."""
    return np.array([(take.vuln, take.score) for take in takes]).reshape(-1, 2)


def _means(pair: Pair) -> Floats:
    """`[2, 2]`: the free side, then the contained one."""
    return np.array([_scores(pair.free).mean(axis=0), _scores(pair.contained).mean(axis=0)])


def _row(takes: list[Take], pairs: list[Pair], band: Band) -> Row:
    passed = list(filter(_passes, takes))
    sides = _sides(passed)
    compared = pairs or [sides]
    n_free, n_contained = sum(len(p.free) for p in compared), sum(len(p.contained) for p in compared)
    verdict: Verdict = "no signal"
    deltas: list[float | None] = [None, None]
    intervals: list[Interval | None] = [None, None]
    if n_free and n_contained:
        means = np.array([_means(pair) for pair in compared])  # a line counts once, however many its takes
        free, contained = means.mean(axis=0)
        deltas = (contained - free).tolist()
        intervals = _intervals(
            [means[:, 1] - means[:, 0]] if pairs else [_scores(sides.contained), -_scores(sides.free)]
        )
        if intervals[0] and not intervals[0][0] <= 0 <= intervals[0][1]:
            verdict = _effect(free, contained)
    return Row(
        emotion=takes[0].emotion,
        intensity=takes[0].intensity,
        verdict=verdict,
        delta_vuln=deltas[0],
        delta_vuln_interval=intervals[0],
        delta_emotion=deltas[1],
        delta_emotion_interval=intervals[1],
        matched=bool(pairs),
        pairs=len(pairs),
        n_free=n_free,
        n_contained=n_contained,
        thin=min(n_free, n_contained) < THIN,
        n_over_wer=len(takes) - len(passed),
        n_without_wer=sum(take.wer is None for take in passed),
        free=_cell(sides.free, band),
        contained=_cell(sides.contained, band),
    )


def _intervals(samples: list[Floats]) -> list[Interval | None]:
    """For the sum of the samples' means, a column at a time: the bootstrap's percentile interval.

    On a handful of takes that is far too narrow, so it is widened to Student's where that is wider.
    """
    fewest = min(map(len, samples))
    if fewest < 2:
        return [None, None]
    rng, tail = np.random.default_rng(0), (1 - CONFIDENCE) / 2
    resampled = np.zeros((_RESAMPLES, 2))
    for sample in samples:
        for part in np.array_split(resampled, 1 + len(sample) // 256):  # bounds the memory
            part += sample[rng.integers(len(sample), size=(len(part), len(sample)))].mean(axis=1)
    low, high = np.quantile(resampled, [tail, 1 - tail], axis=0)
    centre = sum(sample.mean(axis=0) for sample in samples)
    margin = stdtrit(fewest - 1, 1 - tail) * np.sqrt(sum(s.var(axis=0, ddof=1) / len(s) for s in samples))
    return list(
        zip(
            np.minimum(low, centre - margin).tolist(), np.maximum(high, centre + margin).tolist(), strict=True
        )
    )


def _effect(free: Floats, contained: Floats) -> Verdict:
    vuln, emotion = contained - free
    if abs(vuln) < MIN_VULN_CHANGE - _SLACK:
        return "no signal"
    if vuln > 0:
        return "reversed"
    return "contained" if emotion >= (MIN_KEPT - 1) * abs(free[1]) - _SLACK else "erased"


def _cell(takes: list[Take], band: Band) -> Cell:
    if not takes:
        return Cell(0, None, None, None, None)
    vuln, emotion = _scores(takes).mean(axis=0).tolist()
    rated = [take.naturalness for take in takes if take.naturalness is not None]
    return Cell(
        len(takes), emotion, vuln, fmean(rated) if rated else None, band.flag(emotion, takes[0].intensity)
    )


def _confirmed(row: Row, pairs: list[Pair]) -> list[Take]:
    """The takes of the pairs that show containment, in a row that does: one pair alone may be noise."""
    shown = [pair for pair in pairs if row.verdict == "contained" == _effect(*_means(pair))]
    return [take for pair in shown for take in pair.free + pair.contained]
