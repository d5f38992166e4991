"""The labels that listeners gave to clips, and how much each label shifts the odds of a contour family.

That shift is called the lift. Its intervals allow for trials that share a clip or a listener.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray
from scipy import sparse, special

from packer.core.errors import ClipError, DataError
from packer.corpus import values
from packer.corpus.headers import column_name
from packer.corpus.tables import TableRow, read_table

_COLUMNS = ("id", "listener", "label")

CONFIDENCE = 0.95

_RESAMPLES = 1000
_BATCH_CELLS = 4_000_000  # bounds the memory of one batch of resamples

Grid = NDArray[np.float64]  # [families, labels]


class Trial(NamedTuple):
    """One listener hearing one clip."""

    id: str
    listener: str


Judgments = dict[Trial, set[str]]  # the labels given in each trial, which may be none


class LabelShares(Struct, frozen=True):
    """A line of labels.jsonl."""

    id: str
    listeners: int
    labels: dict[str, float]  # the share of those listeners who gave each; together they may pass 1


def read_judgments(path: Path) -> Judgments:
    """Reads a table of `id, listener, label`. Case and repeated rows are ignored; a label may be empty."""
    judgments: Judgments = defaultdict(set)
    for row in read_table(path, lambda header: column_name(header) in _COLUMNS):
        clip_id, listener, label = _cells(path, row)
        if not clip_id or not listener:
            raise DataError(
                f"{path}, {row.place}: no {'listener' if clip_id else 'id'} among the filled columns "
                f"({', '.join(row.cells)}). Each row needs id, listener and label."
            )
        labels = judgments[Trial(clip_id, listener)]
        if label:
            labels.add(" ".join(unicodedata.normalize("NFKC", label).lower().split()))
    if not any(judgments.values()):
        raise DataError(f"{path} holds no labels. It needs the columns id, listener and label.")
    return dict(judgments)


def label_shares(judgments: Judgments) -> list[LabelShares]:
    """The labels of each clip, commonest first. Clips are sorted by id."""
    heard: dict[str, list[set[str]]] = defaultdict(list)
    for trial, labels in judgments.items():
        heard[trial.id].append(labels)
    return [LabelShares(clip_id, len(trials), _shares(trials)) for clip_id, trials in sorted(heard.items())]


def _shares(trials: list[set[str]]) -> dict[str, float]:
    counts = Counter(sorted(label for labels in trials for label in labels))
    return {label: round(count / len(trials), 4) for label, count in counts.most_common()}


def _cells(path: Path, row: TableRow) -> list[str | None]:
    cells = {column_name(header): cell for header, cell in row.cells.items()}
    try:
        return [values.text(cells.get(column), column) for column in _COLUMNS]
    except ClipError as error:
        raise DataError(f"{path}, {row.place}: {error}. Give each label a row of its own.") from error


class Lift(Struct, frozen=True):
    """One row of lift.csv. Every rate is over trials."""

    label: str
    family: int
    name: str
    lift: float
    lift_low: float
    lift_high: float
    p_family_given_label: float
    p_family: float
    p_label_given_family: float
    p_label: float
    trials: int  # with this label, in this family
    label_trials: int
    family_trials: int


def lifts(judgments: Judgments, family_of: Mapping[str, int], names: Sequence[str], seed: int) -> list[Lift]:
    """Sorted by label and family. Every judged clip must have a family. Unjudged families are skipped."""
    trials = sorted(judgments)
    labels = sorted(set().union(*judgments.values()))
    families = sorted({family_of[trial.id] for trial in trials})
    # A row for each trial. Each family has a column for each label, and a last one for the trial itself.
    width = len(labels) + 1
    label_column = {label: column for column, label in enumerate(labels)}
    family_column = {family: position * width for position, family in enumerate(families)}
    cells = [
        (row, family_column[family_of[trial.id]] + column)
        for row, trial in enumerate(trials)
        for column in (*map(label_column.__getitem__, judgments[trial]), len(labels))
    ]
    by_trial = sparse.csr_array(
        (np.ones(len(cells)), np.transpose(cells)), shape=(len(trials), len(families) * width)
    )
    by_clip = _summed(by_trial, [trial.id for trial in trials])
    by_listener = _summed(by_trial, [trial.listener for trial in trials])

    counts = by_trial.sum(axis=0).reshape(-1, width)
    both, family_trials = counts[:, :-1], counts[:, -1:]
    label_trials = both.sum(axis=0)
    p_family_given_label, p_family = both / label_trials, family_trials / len(trials)
    variance, freedom = _crossed_variance(by_trial, by_clip, by_listener, width, np.random.default_rng(seed))
    label_clips = (by_clip > 0).sum(axis=0).reshape(-1, width)[:, :-1].sum(axis=0)
    low, high = _interval(p_family_given_label, variance * p_family**2, freedom, label_clips) / p_family
    return [
        Lift(
            label=label,
            family=family,
            name=names[family],
            lift=float(p_family_given_label[row, column] / p_family[row, 0]),
            lift_low=float(low[row, column]),
            lift_high=float(high[row, column]),
            p_family_given_label=float(p_family_given_label[row, column]),
            p_family=float(p_family[row, 0]),
            p_label_given_family=float(both[row, column] / family_trials[row, 0]),
            p_label=float(label_trials[column] / len(trials)),
            trials=int(both[row, column]),
            label_trials=int(label_trials[column]),
            family_trials=int(family_trials[row, 0]),
        )
        for column, label in enumerate(labels)
        for row, family in enumerate(families)
    ]


def _summed(by_trial: sparse.csr_array, owners: list[str]) -> sparse.csr_array:
    """Sums the rows of the trials that have the same owner, which is a clip or a listener."""
    row_of = {owner: row for row, owner in enumerate(dict.fromkeys(owners))}
    rows = [row_of[owner] for owner in owners]
    return sparse.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows))))) @ by_trial


def _crossed_variance(
    by_trial: sparse.csr_array,
    by_clip: sparse.csr_array,
    by_listener: sparse.csr_array,
    width: int,
    random: np.random.Generator,
) -> tuple[Grid, Grid]:
    """The variance of each lift over new clips and new listeners, and its degrees of freedom.

    Resampling clips and resampling listeners each pick up the noise of single trials, so that is measured
    too and taken off once. Resampling both at a time would count it three times, and give too wide intervals.
    """
    trial, clip, listener = (
        _resampled_variance(by, width, random) for by in (by_trial, by_clip, by_listener)
    )
    from_listeners = np.maximum(listener - np.minimum(trial, clip), 0)
    variance = clip + from_listeners
    # Satterthwaite: a variance that comes from a few listeners is itself uncertain.
    doubt = clip**2 / max(by_clip.shape[0] - 1, 1) + from_listeners**2 / max(by_listener.shape[0] - 1, 1)
    return variance, np.divide(variance**2, doubt, out=np.full_like(doubt, np.inf), where=doubt > 0)


def _resampled_variance(by_owner: sparse.csr_array, width: int, random: np.random.Generator) -> Grid:
    """The bootstrap variance of each lift when the rows are drawn with replacement."""
    owners, columns = by_owner.shape
    moments = np.zeros((3, columns // width, width - 1))  # count, sum and sum of squares
    batch = max(_BATCH_CELLS // max(owners, columns), 1)
    for done in range(0, _RESAMPLES, batch):
        draws = random.integers(owners, size=(min(batch, _RESAMPLES - done), owners))
        weights = np.stack([np.bincount(draw, minlength=owners) for draw in draws])
        counts = (weights @ by_owner).reshape(len(draws), -1, width)
        with np.errstate(invalid="ignore"):  # a resample may lack a label or a family
            shares = counts / counts.sum(axis=1, keepdims=True)
            excess = shares[..., :-1] / shares[..., -1:] - 1
        moments += [np.isfinite(excess).sum(0), np.nansum(excess, 0), np.nansum(excess**2, 0)]
    mean, square = moments[1:] / np.maximum(moments[0], 1)
    # The bootstrap runs low by (owners - 1) / owners, which matters with a few listeners.
    variance: Grid = np.maximum(square - mean**2, 0) * owners / max(owners - 1, 1)
    return variance


def _interval(rate: Grid, variance: Grid, freedom: Grid, clips: NDArray[np.intp]) -> NDArray[np.float64]:
    """The low and high ends of each rate's interval, with shape `[2, families, labels]`.

    It is Jeffreys' interval, for the number of independent trials that would have the same variance.
    """
    tail = (1 - CONFIDENCE) / 2
    widening = (special.stdtrit(freedom, tail) / special.ndtri(tail)) ** 2
    varies = (rate > 0) & (rate < 1) & (variance > 0)
    trials = rate * (1 - rate) / np.where(varies, variance * widening, 1)
    jeffreys = special.betaincinv(rate * trials + 0.5, (1 - rate) * trials + 0.5, [[[tail]], [[1 - tail]]])
    # A rate of 0 or 1 is the same in every resample. It gets the exact interval for one trial a clip.
    edge = tail ** (1 / clips)
    return np.where(varies, jeffreys, [rate * edge, 1 - (1 - rate) * edge])
