"""What listeners said of the clips: `id, listener, label`, one a row."""

import unicodedata
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from packer.core.errors import ClipError, DataError
from packer.sources import values
from packer.sources.tables import Row, column_name, read_table

_COLUMNS = ("id", "listener", "label")


class Trial(NamedTuple):
    """One listener hearing one clip."""

    id: str
    listener: str


Judgments = dict[Trial, set[str]]  # the labels given in each trial, which may be none


class Distribution(Struct, frozen=True):
    id: str
    listeners: int
    labels: dict[str, float]  # the share of those listeners who gave each; together they may pass 1


def read_judgments(path: Path) -> Judgments:
    """A repeated row counts once, and `Angry` is `angry`. A row without a label is a trial with none."""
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


def distributions(judgments: Judgments) -> list[Distribution]:
    """By id, with each clip's commonest label first."""
    heard: dict[str, list[set[str]]] = defaultdict(list)
    for trial, labels in judgments.items():
        heard[trial.id].append(labels)
    return [Distribution(clip_id, len(trials), _shares(trials)) for clip_id, trials in sorted(heard.items())]


def _shares(trials: list[set[str]]) -> dict[str, float]:
    counts = Counter(sorted(label for labels in trials for label in labels))
    return {label: round(count / len(trials), 4) for label, count in counts.most_common()}


def _cells(path: Path, row: Row) -> list[str | None]:
    cells = {column_name(header): cell for header, cell in row.cells.items()}
    try:
        return [values.text(cells.get(column), column) for column in _COLUMNS]
    except ClipError as error:
        raise DataError(f"{path}, {row.place}: {error}. Give each label a row of its own.") from error
