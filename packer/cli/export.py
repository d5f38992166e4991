"""`packer export`, `decode` and `publish`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from packer.cli.options import (
    CodecOption,
    ConfigOption,
    DeviceOption,
    ReleaseArgument,
    WhereOption,
    codec_of,
    release_path,
)
from packer.cli.tables import print_table, printable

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
    where: WhereOption = None,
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
    from packer.core.progress import note
    from packer.corpus.selection import select
    from packer.export import export
    from packer.release import open_release
    from packer.training import PromptStyle

    style = PromptStyle(dialect, text, reference_share, seed)
    result = export(select(open_release(release_path(release, config)), where), format, out, split, style)
    for message in result.notes:
        note(f"Note: {message}")
    counts = ", ".join(f"{name} {clips:,}" for name, clips in result.clips.items())
    print(
        printable(f"Exported {sum(result.clips.values()):,} clips to {out}{'/' * out.is_dir()} ({counts}).")
    )


def decode(
    id: Annotated[str, Option("--id", metavar="ID", help="The clip.")],
    out: Annotated[Path, Option(metavar="FILE", help="A .wav, .flac or .mp3 file.")],
    release: ReleaseArgument = None,
    codec: CodecOption = None,
    device: DeviceOption = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")] = False,
    config: ConfigOption = None,
) -> None:
    """Turn a clip's codes back into audio of its true length."""
    from packer.export import decode_clip
    from packer.pipeline.settings import load_settings
    from packer.release import open_release

    settings = load_settings(config, device=device)
    release = release or settings.out
    codec = codec or codec_of(release, settings)
    decoded = decode_clip(open_release(release), id, out, codec, settings.device, overwrite)
    print(printable(f"Wrote {out}: {len(decoded.samples) / decoded.rate:.2f} s at {decoded.rate:,} Hz."))


def publish(
    repo: Annotated[str, Option(metavar="OWNER/NAME", help="The dataset repository; made if need be.")],
    release: ReleaseArgument = None,
    public: Annotated[bool, Option("--public", help="Let anyone read it. Default: private.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Verify, and list what would change.")] = False,
    replace: Annotated[
        bool, Option("--replace", help="Even if the repository loses clips, or edits to its card.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Verify a release, then upload it to the Hugging Face Hub."""
    from packer.export.hub import publish

    plan = publish(release_path(release, config), repo, public=public, dry_run=dry_run, replace=replace)
    where = f"{plan.url} ({'public' if public else 'private'})"
    if not plan.uploads and not plan.removals:
        print(printable(f"{where} already holds this release."))
        return
    changes = (
        f"{len(plan.uploads):,} files ({sum(plan.uploads.values()) / 1e6:,.1f} MB), "
        f"{plan.unchanged:,} unchanged, {len(plan.removals):,} old shards removed"
    )
    if dry_run:
        uploads = [("upload", name, size) for name, size in plan.uploads.items()]
        removals = [("remove", name, None) for name in plan.removals]
        print_table("Dry run: nothing was sent", ("Action", "File", "Bytes"), [*uploads, *removals])
    print(printable(f"{'Would publish' if dry_run else 'Published'} {where}: {changes}."))
