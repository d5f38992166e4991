"""`packer build`, `fetch` and `cache`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from packer.cli.options import (
    COLUMN_HELP,
    PATH_FIELDS_HELP,
    CachedOnlyOption,
    CacheOption,
    ConfigOption,
    LinkVoicesOption,
    MaxSecondsOption,
    MinSecondsOption,
    PartOption,
    RayAddressOption,
    RecogniserOption,
    RunnerOption,
    SpeakersOption,
    WorkersOption,
    in_panel,
)
from packer.cli.tables import print_table, printable

if TYPE_CHECKING:
    from packer.pipeline.build import BuildResult

_SHOWN_REJECTIONS = 10


_input, _text, _splits, _release, _work = map(
    in_panel, ("Input", "Instructions", "Splits", "Release", "Work")
)

Text = str | None
File = Path | None


# Every default is None, so that packer.toml can speak. `packer.pipeline.settings` has the real ones.
def build(
    input: Annotated[
        list[Path] | None,
        Argument(
            metavar="INPUT...", help="Manifests, corpora as they are distributed, or folders of recordings."
        ),
    ] = None,
    config: ConfigOption = None,
    column: Annotated[list[str] | None, _input(COLUMN_HELP, "OURS=YOURS")] = None,
    path_fields: Annotated[Text, _input(PATH_FIELDS_HELP, "PATTERN")] = None,
    shared_voices: Annotated[
        bool | None, _input("A voice's name means one person in all inputs.", None, "--shared-voices")
    ] = None,
    ignore: Annotated[
        list[str] | None, _input("Unread files that must not stop the build. May be repeated.", "PATTERN")
    ] = None,
    audio: Annotated[File, _input("Folder or TARs in which to find audio by sha256.", "PATH")] = None,
    annotations: Annotated[File, _input("JSON records to join by audio hash.", "PATH")] = None,
    language: Annotated[Text, _input("For clips that state none, such as en or German.")] = None,
    voice: Annotated[Text, _input("Speaker id for clips that state none.")] = None,
    limit: Annotated[int | None, _input("Build a pilot of N clips.", "N")] = None,
    skip_bad: Annotated[bool | None, _input("Publish without rejected clips, and list them.")] = None,
    exclude: Annotated[File, _input("Ids to leave out, or the report's marks.", "FILE")] = None,
    keep: Annotated[
        list[str] | None, _input("Pack, flagged, what this check would leave out.", "CHECK")
    ] = None,
    max_wer: Annotated[
        float | None, _input("Leave out clips that stray further from their script.", "RATE")
    ] = None,
    where: Annotated[Text, _input('Keep clips that meet this, such as "duration_s < 20".', "SQL")] = None,
    cut: Annotated[
        bool | None, in_panel("Cutting")("Divide recordings into clips of one voice each.")
    ] = None,
    min_seconds: MinSecondsOption = None,
    max_seconds: MaxSecondsOption = None,
    speakers: SpeakersOption = None,
    link_voices: LinkVoicesOption = None,
    cues: Annotated[Text, _text("Wording of cues made from scores.", "default|plain")] = None,
    ranks: Annotated[File, _text("Score statistics saved by `packer rank`.", "FILE")] = None,
    measure: Annotated[bool | None, _text("Describe clips that lack captions or cues. Default: on.")] = None,
    ears: Annotated[Text, _text("Score emotions and name bursts with Humaneness Ears.", "[FOLDER]")] = None,
    dnsmos: Annotated[bool | None, _text("Add each clip's DNSMOS score to the index. It is slow.")] = None,
    split: Annotated[Text, _splits("all (default), train, validation or test.", "NAME")] = None,
    seed: Annotated[int | None, _splits("Default: 20261011.", "N")] = None,
    ratios: Annotated[Text, _splits("Train, validation and test. Default: 96,2,2.", "A,B,C")] = None,
    holdout: Annotated[
        File, _splits("Scenarios, or what --split-by says, that must be test.", "FILE")
    ] = None,
    split_by: Annotated[
        Text, _splits("What stays in one split. Default: scenario.", "scenario|voice|clip")
    ] = None,
    out: Annotated[File, _release("Default: release.", "DIR")] = None,
    replace: Annotated[
        bool | None, _release("Even if --out loses its clips, or edits to its card.", None, "--replace")
    ] = None,
    shards: Annotated[int | None, _release("For each split. Default: one for 2,000 clips.", "N")] = None,
    license: Annotated[Text, _release("The data's licence, such as cc-by-4.0.")] = None,
    title: Annotated[Text, _release("For the card.")] = None,
    description: Annotated[Text, _release("For the card.")] = None,
    recogniser: RecogniserOption = None,
    codec: Annotated[Text, _work("moss-v2 (default), moss-v1, moss-nano, mimi, or a folder.", "NAME")] = None,
    codebooks: Annotated[int | None, _work("Codes for each frame. Default: 12.", "N")] = None,
    device: Annotated[Text, _work("Default: every GPU, else the CPU.", "auto|cpu|cuda")] = None,
    precision: Annotated[Text, _work("Default: bf16 where it is native.", "auto|bf16|fp32")] = None,
    workers: WorkersOption = None,
    cache: CacheOption = None,
    cached_only: CachedOnlyOption = None,
    dry_run: Annotated[
        bool | None, _work("Only check the input and plan the splits.", None, "--dry-run")
    ] = None,
    part: PartOption = None,
    runner: RunnerOption = None,
    ray_address: RayAddressOption = None,
) -> None:
    """Build a release from recordings and their annotations."""
    arguments = dict(locals())
    from packer.pipeline.build import build

    _report(build(**arguments))


def _report(result: "BuildResult") -> None:
    from packer.cli.cut import print_accounts
    from packer.cli.quality import print_quality
    from packer.cli.review import print_splits
    from packer.release import Release

    if result.cut:
        print_accounts(result.cut, result.path / "rejected.jsonl")
    tracks = {account.track for account in result.cut}  # the table above has what was left out of these
    listed = [
        one for one in result.rejections if one.id.rpartition("-")[0] not in tracks or one.id[-1] != "s"
    ]
    for rejection in listed[:_SHOWN_REJECTIONS]:
        print(printable(f"Left out {rejection.id}: {rejection.reason}"))
    if result.manifest is None or result.run is None:
        print_table("The whole plan", ("Split", "Clips"), result.planned.items())
        print("Done. A dry run or a part writes no release: a plain `packer build` does that.")
        return
    manifest, run = result.manifest, result.run
    print_splits(str(result.path), manifest)
    print_quality(Release(result.path))
    for split, totals in manifest.splits.items():
        if not totals.clips:
            print(f"The {split} split is empty, so the card leaves it out. --ratios or --seed may fill it.")
    if manifest.rejected:
        print(f"Clips left out: {manifest.rejected:,}, listed in {result.path / 'rejected.jsonl'}.")
        counts = Counter(rejection.check for rejection in result.rejections)
        print_table("Left out by this build", ("Check", "Clips"), counts.most_common())
    for advice in result.advice:
        print(advice)
    encoded = f"encoded {run.encoded_clips:,} clips" if run.encoded_clips else "all codes came from the cache"
    if run.encode_wall_s:
        encoded += f" at {run.encode_audio_s / run.encode_wall_s:,.1f}x real time"
    print(f"Built in {run.wall_s:,.1f} s; {encoded}. Next: packer verify {result.path}")


def fetch(
    models: Annotated[
        list[str] | None,
        Argument(metavar="MODEL", help="Such as moss-v2 or parakeet. Default: all that a build may use."),
    ] = None,
    codec: Annotated[str | None, Option(metavar="NAME", help="The codec that you will build with.")] = None,
    config: ConfigOption = None,
) -> None:
    """Download the pinned models and check their hashes, so that builds need no network."""
    from packer.core.errors import UsageError
    from packer.models import pinned as pinned
    from packer.pipeline.cutting import cutting_stages
    from packer.pipeline.settings import load_settings
    from packer.pipeline.stages import stages_of

    known = pinned.pinned_models()
    if not models:
        settings = load_settings(config, codec=codec)
        stages = [*stages_of(settings), *cutting_stages(settings)]
        models = list(dict.fromkeys(name for stage in stages for name in stage.pinned_models()))
    if unknown := [name for name in models if name not in known]:
        raise UsageError(f"There is no model {unknown[0]!r}; use {', '.join(known)}.")
    for name in models:
        print(f"{name}: {pinned.fetch(name)}")


def cache(
    cache: Annotated[Path | None, Option(metavar="DIR", help="Default: .packer-cache.")] = None,
    prune: Annotated[bool, Option("--prune", help="Delete what no build has used for --days.")] = False,
    days: Annotated[float, Option(min=0, help="With --prune; 0 empties the cache.")] = 30,
    config: ConfigOption = None,
) -> None:
    """Show the cache of finished work, or prune it."""
    import msgspec

    from packer.core.cache import Cache
    from packer.pipeline.settings import load_settings
    from packer.release.format import Stack

    opened = Cache(load_settings(config, cache=cache).cache)
    if prune:
        removed = opened.prune(days)
        print(f"Deleted {removed.packs:,} files, {removed.size / 1e6:,.1f} MB.")
    rows = []
    for label, usage in sorted(opened.usage().items()):
        holds = "Records, hashes, measurements and text"
        if label:
            stack = msgspec.json.decode(label, type=Stack)
            holds = f"Work done on {stack.device}, {stack.precision}, torch {stack.libraries['torch']}"
        rows.append((holds, usage.packs, usage.size / 1e6))
    if rows:
        print_table(str(opened.folder), ("Holds", "Files", "MB"), rows)
    else:
        print(f"{opened.folder} holds no work.")
