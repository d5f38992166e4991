from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from packer.cli.options import AudioOption, ConfigOption, input_of
from packer.cli.tables import print_table, printable

if TYPE_CHECKING:
    from packer.curate.contours import ContourStudy

_LIFTS_SHOWN = 12


def contours(
    source: Annotated[
        Path,
        Argument(metavar="INPUT", help="A manifest, a folder of recordings or TARs, or a release."),
    ],
    out: Annotated[Path, Option(help="The folder to write.")],
    labels: Annotated[
        Path | None, Option(help="Listeners' judgments: a table of id, listener and label.")
    ] = None,
    audio: AudioOption = None,
    families: Annotated[int, Option(help="How many families to form.")] = 6,
    seed: Annotated[int, Option(help="Of the clustering and the resampling.")] = 0,
    cache: Annotated[Path | None, Option(help="Where pitch tracks are kept. Default: build's cache.")] = None,
    config: ConfigOption = None,
) -> None:
    """Group clips by the shape of their pitch, and relate the shapes to listeners' labels."""
    from packer.curate.contours import find_contours
    from packer.settings import load_settings

    settings = load_settings(config, audio=audio, cache=cache)
    audio, cache = input_of(source, settings).audio, settings.cache
    study = find_contours(source, out, cache=cache, labels=labels, audio=audio, families=families, seed=seed)
    _print_families(study)
    if study.lifts:
        _print_lifts(study)
    if study.left_out:
        first = study.left_out[0]
        example = printable(f"{first.id}: {first.reason}")
        print(f"Clips left out: {len(study.left_out):,}, listed in left-out.jsonl, such as {example}.")
    print(
        printable(f"Wrote {out / 'contours.jsonl'}. To see and hear the families, open {out / 'index.html'}")
    )


def _print_families(study: "ContourStudy") -> None:
    print_table(
        f"Contour families of {len(study.members):,} clips",
        ["Family", "Name", "Clips", "Share", "Held-out stability"],
        ([f.family, f.name, f.clips, f.share, f.stability] for f in study.families),
    )
    if study.agreement is None:
        print("There are too few clips to test the families on held-out ones.")
    else:
        print(
            f"Agreement on held-out clips: {study.agreement:.2f} (adjusted Rand index; 0 is chance, 1 full)."
        )


def _print_lifts(study: "ContourStudy") -> None:
    from packer.curate.contours.lift import CONFIDENCE

    surest = sorted(study.lifts, key=lambda row: -row.lift_low)[:_LIFTS_SHOWN]
    print_table(
        f"Surest lifts (trials: {study.trials:,}, listeners: {study.listeners:,})",
        ["Label", "Family", "Lift", "From", "To", "P(family | label)", "P(family)", "Trials"],
        (
            [r.label, r.name, r.lift, r.lift_low, r.lift_high, r.p_family_given_label, r.p_family, r.trials]
            for r in surest
        ),
    )
    clear = sum(not row.lift_low <= 1 <= row.lift_high for row in study.lifts)
    print(
        f"{clear:,} of the {len(study.lifts):,} intervals in lift.csv exclude 1; chance alone gives about "
        f"{(1 - CONFIDENCE) * len(study.lifts):.1f}.\nA contour shifts the odds of a label; it is no emotion."
    )
