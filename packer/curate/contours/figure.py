"""The picture of the families: for each, its centre, its spread and some of its members."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from packer.curate.contours.families import Family
from packer.curate.contours.shapes import BINS, Contour

_COLUMNS = 3
_MEMBERS = 40
_INK = "#1f5fa8"


def draw_families(path: Path, families: Sequence[Family], contours: Contour) -> None:
    """One panel a family, all on one scale. The suffix of `path` chooses the format."""
    columns = min(len(families), _COLUMNS)
    rows = math.ceil(len(families) / columns)
    figure = Figure(figsize=(3.6 * columns, 2.6 * rows + 0.8), dpi=150, layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    percent = (np.arange(BINS) + 0.5) * 100 / BINS
    for panel, family in zip(panels, families, strict=False):
        # Evenly from the most typical to the least, so that the picture does not flatter the family.
        shown = family.typical[:: math.ceil(family.clips / _MEMBERS)]
        member, *_ = panel.plot(percent, contours[shown].T, color="0.45", linewidth=0.5, alpha=0.4)
        spread = panel.fill_between(percent, family.low, family.high, color=_INK, alpha=0.2, linewidth=0)
        (centre,) = panel.plot(percent, family.centre, color=_INK, linewidth=2.5)
        panel.set_title(family.name, loc="left", fontsize=11, fontweight="bold")
        panel.set_title(f"{family.clips:,} ({family.share:.0%})", loc="right", fontsize=9)
        panel.spines[["top", "right"]].set_visible(False)
        panel.tick_params(labelbottom=True)
    for panel in panels[len(families) :]:
        panel.set_visible(False)
    reach = 1.25 * max(2.0, *(abs(value) for family in families for value in (*family.low, *family.high)))
    panels[0].set(xlim=(0, 100), ylim=(-reach, reach))
    figure.supxlabel("Time from the first voiced frame to the last (%)", fontsize=10)
    figure.supylabel("Semitones from the clip's median", fontsize=10)
    names = ["centre", "10th to 90th percentile", f"members (up to {_MEMBERS})"]
    figure.legend([centre, spread, member], names, loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path)
