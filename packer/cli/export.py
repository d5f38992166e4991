from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from packer.cli.options import ConfigOption, ReleaseArgument, release_path
from packer.cli.tables import printable

_MOSS = "moss-jsonl only"


def export(
    format: Annotated[
        Literal["moss-jsonl", "humanness"], Option(help="For MOSS-TTS's trainer, or for LAION's loader.")
    ],
    out: Annotated[
        Path, Option(metavar="PATH", help="A folder. moss-jsonl also takes a .jsonl file, for train.")
    ],
    release: ReleaseArgument = None,
    split: Annotated[Literal["all", "train", "validation", "test"], Option(help="What to export.")] = "all",
    dialect: Annotated[
        Literal["general-script", "square-durations", "caption-transcript"],
        Option(
            metavar="NAME",
            help="The instruction's wording: general-script, square-durations or caption-transcript.",
            rich_help_panel=_MOSS,
        ),
    ] = "general-script",
    text: Annotated[
        Literal["script", "words"], Option(help="What the Text field holds.", rich_help_panel=_MOSS)
    ] = "script",
    reference_share: Annotated[
        float, Option(metavar="0..1", help="Share of clips given their reference.", rich_help_panel=_MOSS)
    ] = 0.0,
    seed: Annotated[int, Option(metavar="N", help="Decides which those are.", rich_help_panel=_MOSS)] = 0,
    config: ConfigOption = None,
) -> None:
    """Write a release in the form that another trainer reads."""
    from packer.export import export
    from packer.progress import note
    from packer.release import open_release
    from packer.training import PromptStyle

    style = PromptStyle(dialect, text, reference_share, seed)
    result = export(open_release(release_path(release, config)), format, out, split, style)
    for message in result.notes:
        note(f"Note: {message}")
    counts = ", ".join(f"{name} {clips:,}" for name, clips in result.clips.items())
    print(
        printable(f"Exported {sum(result.clips.values()):,} clips to {out}{'/' * out.is_dir()} ({counts}).")
    )
