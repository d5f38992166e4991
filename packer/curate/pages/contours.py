"""The page of `packer contours`: the families, linked to and from the labels that shift their odds."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from packer.curate.contours.families import Family
from packer.curate.contours.lift import CONFIDENCE, Lift
from packer.curate.pages.players import write_recordings
from packer.report import plots
from packer.report.pages import write_page

if TYPE_CHECKING:
    from packer.curate.contours.study import ContourStudy, Member

_HEARD = 3  # of each family's most typical clips
_LABELS = 60  # the commonest; free text may give thousands
_LABELS_A_FAMILY = 5
_MAX_LIFT_DRAWN = 4.0


def write_contours_page(study: "ContourStudy", folder: Path) -> None:
    heard = [[study.members[position] for position in family.typical[:_HEARD]] for family in study.families]
    by_label: dict[str, list[Lift]] = defaultdict(list)
    for row in study.lifts:
        by_label[row.label].append(row)
    labels = sorted(by_label, key=lambda label: -by_label[label][0].label_trials)[:_LABELS]
    shown = sorted((row for label in labels for row in by_label[label]), key=lambda row: -row.lift_low)
    semitones = 1.25 * max(2.0, *(abs(value) for f in study.families for value in (*f.low, *f.high)))
    write_page(
        folder / "index.html",
        "contours.html",
        title="Pitch contours",
        study=study,
        plots=[_plot(family, heard[family.family], semitones) for family in study.families],
        heard=heard,
        urls=write_recordings(folder, ((m.id, study.audio[m.id]) for members in heard for m in members)),
        labels=labels,
        by_label=by_label,
        surest=[[row for row in shown if row.family == f.family][:_LABELS_A_FAMILY] for f in study.families],
        reach=min(max([2.0, *(row.lift_high for row in shown)]), _MAX_LIFT_DRAWN),
        clear=sum(not row.lift_low <= 1 <= row.lift_high for row in study.lifts),
        confidence=CONFIDENCE,
    )


def _plot(family: Family, members: list["Member"], semitones: float) -> Markup:
    def draw(axes: Axes) -> None:
        time = np.linspace(0, 1, len(family.centre))
        axes.fill_between(time, family.low, family.high, color=plots.SOFT, alpha=0.6, linewidth=0)
        axes.plot(time, np.transpose([m.contour for m in members]), color=plots.MUTED, linewidth=0.6)
        axes.plot(time, family.centre, color=plots.ACCENT, linewidth=2.5)
        axes.set(xlim=(0, 1), ylim=(-semitones, semitones), ylabel="semitones")
        axes.set_xticks([0, 1], ["start", "end"])

    return plots.plot(draw, (3.3, 1.8))
