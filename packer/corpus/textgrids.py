"""Praat TextGrids, in the long and the short form."""

from pathlib import Path
from typing import NamedTuple

from packer.core.errors import ClipError
from packer.core.limits import MAX_RECORD_BYTES


class Interval(NamedTuple):
    start: float
    end: float
    text: str


def read_tiers(path: Path) -> dict[str, list[Interval]]:
    """The intervals that have text, by the name of their tier. Tiers of points are left out."""
    from praatio import textgrid
    from praatio.utilities.errors import PraatioException

    if path.stat().st_size > MAX_RECORD_BYTES:
        raise ClipError(f"{path.name} is over the limit of {MAX_RECORD_BYTES:,} bytes for a TextGrid")
    try:
        grid = textgrid.openTextgrid(str(path), True, "silence", "rename")
    except (PraatioException, ValueError, LookupError, AttributeError, TypeError) as error:
        raise ClipError(
            f"{path.name} cannot be read as a TextGrid; save it from Praat as a text file"
        ) from error
    tiers = [tier for tier in grid.tiers if isinstance(tier, textgrid.IntervalTier)]
    for tier in tiers:
        # Intervals follow each other to the tier's end. praatio stops without a word where a file does.
        edges = [tier.minTimestamp, *(entry.end for entry in tier.entries)]
        if (
            tier.entries
            and [e.start for e in tier.entries] == edges[:-1]
            and edges[-1] < tier.maxTimestamp - 1e-3
        ):
            raise ClipError(f"{path.name} is cut short: its tier {tier.name!r} stops at {edges[-1]:g} s")
    return {tier.name: [Interval(*entry) for entry in tier.entries if entry.label] for tier in tiers}
