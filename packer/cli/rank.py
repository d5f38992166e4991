"""`packer rank`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from packer.cli.options import AnnotationsOption, AudioOption, ConfigOption, ScoredInput, input_of
from packer.cli.tables import print_table, printable


def rank(
    source: ScoredInput,
    out: Annotated[Path, Option(help="File for the table, such as ranks.json.")],
    axis: Annotated[
        list[str] | None, Option(help="Also rank this column of numbers. May be repeated.")
    ] = None,
    annotations: AnnotationsOption = None,
    audio: AudioOption = None,
    config: ConfigOption = None,
) -> None:
    """Fit the percentiles of a corpus's scores, for `build --ranks` and `mine --ranks`."""
    from packer.curate import ranking
    from packer.settings import load_settings

    scored = input_of(source, load_settings(config, audio=audio), annotations)
    clips, scores = ranking.rank(scored, out, axis or ())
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
