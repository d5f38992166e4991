from typing import TYPE_CHECKING, Annotated

from typer import Option

from packer.cli.options import ConfigOption, ReleaseArgument, release_path
from packer.cli.tables import print_table, printable

if TYPE_CHECKING:
    from packer.release import Example, Release
    from packer.release.format import Manifest

_SHOWN_ROWS = 15


def show(
    release: ReleaseArgument = None,
    id: Annotated[str | None, Option("--id", metavar="ID", help="Print this example.")] = None,
    config: ConfigOption = None,
) -> None:
    """Summarise a release, or print one example."""
    from packer.release import open_release

    opened = open_release(release_path(release, config))
    if id is None:
        _print_summary(opened)
    else:
        _print_example(opened[id])


def print_splits(title: str, manifest: "Manifest") -> None:
    rate = manifest.codec.sample_rate
    print_table(
        f"{title}: {manifest.codec.name} codec{', a pilot' if manifest.pilot else ''}",
        ("Split", "Clips", "Length", "Scenarios", "Frames", "Words", "Events"),
        (
            (name, t.clips, _clock(t.samples / rate), t.scenarios, t.frames, t.words, t.events)
            for name, t in [*manifest.splits.items(), ("all", manifest.totals)]
        ),
    )


def _print_summary(release: "Release") -> None:
    from packer.records import SPLITS
    from packer.release.totals import coverage_by, flag_counts

    print_splits(release.path.name, release.manifest)
    columns = ("language", "subset", "voice", "caption_source")
    index = release.index([*columns, "split", "samples", "flags"])
    for column in columns:
        rows = coverage_by(column, index, release.manifest.codec.sample_rate)
        if any(row.value for row in rows):
            name = column.replace("_", " ")
            print_table(
                f"By {name}" + (f" (the largest {_SHOWN_ROWS} of {len(rows):,})" * (len(rows) > _SHOWN_ROWS)),
                (name.capitalize(), *SPLITS, "Length"),
                ((row.value, *row.clips.values(), _clock(row.hours * 3600)) for row in rows[:_SHOWN_ROWS]),
            )
    if flags := flag_counts(index):
        print_table("Flagged", ("Flag", "Clips"), flags.items())
    if release.rejections:
        shown = release.rejections[:_SHOWN_ROWS]
        print_table(
            f"Left out: {len(release.rejections):,}", ("Id", "Reason"), ((r.id, r.reason) for r in shown)
        )
    if len(release):
        print(printable(f"One example: packer show --id {release[0].id!r}"))


def _print_example(example: "Example") -> None:
    from packer.release.format import ClipFacts

    for name in (*ClipFacts.__struct_fields__, "transcript"):
        print(printable(f"{name:<15}{getattr(example, name)}"))
    print(f"{'codes':<15}int16 {list(example.codes.shape)}, first frame {example.codes[0].tolist()}")
    print(printable(f"\n{example.instruction}"))


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
