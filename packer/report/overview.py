"""The numbers and plots of the overview page."""

from collections import Counter

import numpy as np
import pyarrow as pa
import yaml
from markupsafe import Markup
from msgspec import Struct
from scipy.special import entr

from packer.core.timebase import PAUSE_S
from packer.release import Release
from packer.release.format import CARD, MEANINGS
from packer.report import plots
from packer.report.clips import Survey

_UNTITLED = "Release"
_COMMONEST = 10


class Plot(Struct):
    title: str
    summary: str
    svg: Markup


class Count(Struct):
    """The clips that have one flag, or that one check left out."""

    name: str
    meaning: str
    clips: int


def title_of(release: Release) -> str:
    """It is kept in the card's header alone, which users may edit."""
    try:
        header = next(yaml.safe_load_all((release.path / CARD).read_text(encoding="utf-8")))
        return str(header["pretty_name"])
    except (OSError, UnicodeDecodeError, yaml.YAMLError, StopIteration, LookupError, TypeError):
        return _UNTITLED


def explained(counts: dict[str, int]) -> list[Count]:
    return [Count(name, MEANINGS.get(name, ""), clips) for name, clips in counts.items()]


def commonest(counts: Counter[str]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:_COMMONEST]


def plots_of(index: pa.Table, survey: Survey) -> list[Plot]:
    """Those for which there is anything to plot."""
    duration_s, words = index["duration_s"].to_numpy(), index["words"].to_numpy()
    word_rate = (words / duration_s)[words > 0]
    pauses_s = np.array(survey.pauses_s)
    pause_note = f"Most gaps under {PAUSE_S} s count as speech."
    found = [
        Plot(
            title,
            f"Median {np.median(values):.2f}, from {values.min():.2f} to {values.max():,.2f}. {remark}",
            plots.histogram(values, unit, counted, step),
        )
        for title, values, unit, counted, step, remark in (
            ("Duration", duration_s, "seconds", "clips", 0.1, ""),
            ("Word rate", word_rate, "words a second", "clips", 0.05, "Pauses are included."),
            ("Pause length", pauses_s, "seconds", "pauses", 0.01, pause_note),
        )
        if len(values)
    ]
    return [*found, _codebook_use(survey)] if survey.code_counts.any(axis=1).all() else found


def _codebook_use(survey: Survey) -> Plot:
    counts = survey.code_counts
    size, frames = counts.shape[1], int(counts[0].sum())
    perplexity = np.exp(entr(counts / counts.sum(axis=1, keepdims=True)).sum(axis=1))
    reading = (
        f"{frames:,} frames are too few to fill them."
        if frames < 10 * size
        else "A low effective share means that a few entries do most of the work."
    )
    svg = plots.codebook_use((counts > 0).mean(axis=1), perplexity / size)
    return Plot("Codebook use", f"{size:,} entries each. {reading}", svg)
