"""`packer rank`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from packer.cli.tables import print_table, printable

ScoredInput = Annotated[
    Path, Argument(metavar="INPUT", help="A table of ids and scores, any input of `build`, or a release.")
]
Annotations = Annotated[Path | None, Option(help="JSON records with scores, to join by SHA-256.")]
AudioFolder = Annotated[Path | None, Option(help="Folder or TARs in which to find audio by SHA-256.")]


def rank(
    source: ScoredInput,
    out: Annotated[Path, Option(help="File for the table, such as ranks.json.")],
    axis: Annotated[
        list[str] | None, Option(help="Also rank this column of numbers. May be repeated.")
    ] = None,
    annotations: Annotations = None,
    audio: AudioFolder = None,
) -> None:
    """Fit the percentiles of a corpus's scores, for `build --ranks` and `mine --ranks`."""
    from packer.curate import ranking
    from packer.sources import Input

    clips, scores = ranking.rank(Input(source, audio, annotations), out, axis or ())
    print_table(
        f"Scores of {clips:,} clips",
        ("score", "clips", "missing", "mean", "deviation", "lowest", "highest", "% on one value"),
        (
            (
                name,
                s.clips,
                clips - s.clips,
                s.mean,
                s.std,
                s.values[0],
                s.values[-1],
                round(100 * s.tie_share),
            )
            for name, s in scores.items()
        ),
    )
    print_ties({name: distribution.tie_share for name, distribution in scores.items()})
    print(printable(f"Saved {out}. Pass it to `packer build` or `packer mine` as --ranks."))


def print_ties(shares: dict[str, float]) -> None:
    from packer.scores.ranks import MOSTLY_TIES

    if tied := [f"{name} ({share:.0%})" for name, share in shares.items() if share > MOSTLY_TIES]:
        print(printable(f"Mostly ties, which share one percentile and so cannot ramp: {', '.join(tied)}."))
