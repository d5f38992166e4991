"""`packer rank`: fits the table of percentiles that `build` and `mine` take."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil

from packer.core.errors import DataError, UsageError
from packer.core.hardware import usable_cores
from packer.core.output import check_parents
from packer.core.progress import progress
from packer.corpus import Columns, Input, open_columns
from packer.curate.axes import resolve_axis
from packer.scores.ranks import Distribution, fit, load_ranks, save_ranks

Result = TypeVar("Result")

_WORKING_BYTES_A_ROW = 128  # while one axis is ranked and searched


class Ranking(NamedTuple):
    clips: int
    scores: dict[str, Distribution]


def rank(source: Input, out: Path, others: Sequence[str] = ()) -> Ranking:
    """Ranks every score and measurement of the input, and the `others` named, and saves the table."""
    check_parents(out)
    if out.exists():
        try:
            load_ranks(out)
        except UsageError:
            raise UsageError(f"--out {out} exists and is not a table of ranks. Name a new file.") from None
    with open_columns(source) as columns:
        axes = list(dict.fromkeys([*columns.axes, *(resolve_axis(typed, columns) for typed in others)]))
        fitted = each_axis(columns, axes, "Ranking", lambda axis: fit(columns.numbers(axis)))
    scores = {axis: distribution for axis, distribution in fitted.items() if distribution}
    if not scores:
        raise DataError(
            f"{source.path} holds no scores. Give a `scores` object, or columns such as Anger or "
            "vn_TEMP_reg; name any other column of numbers with --axis."
        )
    save_ranks(out, scores)
    return Ranking(columns.rows, scores)


def each_axis(
    columns: Columns, axes: Sequence[str], label: str, work: Callable[[str], Result]
) -> dict[str, Result]:
    """Runs `work` for each axis, on as many threads as cores and memory allow. NumPy releases the GIL."""
    fitting = psutil.virtual_memory().available // (2 * _WORKING_BYTES_A_ROW * columns.rows)
    results = {}
    with (
        ThreadPoolExecutor(max(1, min(usable_cores(), fitting))) as pool,
        progress(label, len(axes), "axes") as advance,
    ):
        for axis, result in zip(axes, pool.map(work, axes), strict=True):
            results[axis] = result
            advance(1)
    return results
