"""The quality of a release, as `build` and `show` print it."""

from typing import TYPE_CHECKING

from packer.cli.tables import print_table

if TYPE_CHECKING:
    from packer.release import Release


def print_quality(release: "Release") -> None:
    from packer.release.quality import distributions

    spread, kept = [], []
    for found in distributions(release):
        values = found.values[[round(share * (len(found.values) - 1)) for share in (0, 0.1, 0.5, 1)]]
        spread.append((found.measure.column, *values.tolist(), ", ".join(clip for clip, _ in found.worst)))
        kept += [
            (f'"{one.condition}"', one.clips, one.hours) for one in found.kept if one.clips < len(release)
        ]
    if spread:
        columns = ("Measure", "Worst", "Worst tenth", "Median", "Best", "Worst clips")
        print_table("Quality (`packer report` plays the worst clips)", columns, spread)
    if kept:
        print_table(
            f"What --where would keep of these {len(release):,} clips", ("Condition", "Clips", "Hours"), kept
        )
