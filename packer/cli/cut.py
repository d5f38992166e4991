"""`packer cut`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from packer.cli.options import (
    AnnotationsOption,
    AudioOption,
    CachedOnlyOption,
    CacheOption,
    ColumnOption,
    ConfigOption,
    DeviceOption,
    PartOption,
    PathFieldsOption,
    RayAddressOption,
    RecogniserOption,
    RunnerOption,
    VoiceOption,
    WorkersOption,
    input_of,
)
from packer.cli.tables import print_table, printable
from packer.core.errors import DataError
from packer.core.hardware import PrecisionChoice

if TYPE_CHECKING:
    from packer.cut import Cuts

_LISTED_RECORDINGS = 30


def cut(
    source: Annotated[
        list[Path], Argument(metavar="INPUT...", help="A recording, a folder of them, a manifest or TARs.")
    ],
    out: Annotated[Path, Option(help="Folder for the clips and clips.jsonl.")],
    min_seconds: Annotated[float, Option(help="Length of the shortest clip.")] = 3.0,
    max_seconds: Annotated[float, Option(help="Length of the longest clip.")] = 30.0,
    language: Annotated[str | None, Option(help="For recordings that state none.")] = None,
    voice: VoiceOption = None,
    audio: AudioOption = None,
    annotations: AnnotationsOption = None,
    recogniser: RecogniserOption = None,
    device: DeviceOption = None,
    precision: Annotated[PrecisionChoice | None, Option(help="Of the recogniser. Default: auto.")] = None,
    workers: WorkersOption = None,
    cache: CacheOption = None,
    cached_only: CachedOnlyOption = None,
    part: PartOption = None,
    runner: RunnerOption = None,
    ray_address: RayAddressOption = None,
    column: ColumnOption = None,
    path_fields: PathFieldsOption = None,
    config: ConfigOption = None,
) -> None:
    """Cut long recordings at pauses into clips to train on.

    Timed words are used if given; else take.txt, take.srt or take.vtt beside take.wav; else recognised words.
    """

    from contextlib import closing

    import packer.cut
    from packer.pipeline.runners import open_runner
    from packer.pipeline.settings import load_settings

    chosen = {"audio": audio, "language": language, "voice": voice, "device": device, "precision": precision}
    work = {"workers": workers, "cache": cache, "part": part, "runner": runner, "ray_address": ray_address}
    settings = load_settings(config, **chosen, **work, cached_only=cached_only, recogniser=recogniser)
    lengths = packer.cut.Lengths(min_seconds, max_seconds)
    recordings = input_of(source, settings, annotations, column, path_fields)
    with closing(open_runner(settings, source)) as opened:
        if settings.part:
            count = packer.cut.listen_to_part(recordings, settings, opened)
            print(f"The cache has this part's {count:,} recordings. Run it without --part to cut them.")
            return
        cuts = packer.cut.cut(recordings, out, lengths, settings, opened)
    _print_summary(cuts, out)
    if cuts.rejections:
        raise DataError(
            f"{len(cuts.rejections)} of {len(cuts.rejections) + len(cuts.accounts)} recordings could not be "
            f"cut; {out / 'rejected.jsonl'} lists them.\n{cuts.first_rejections()}"
        )


def _print_summary(cuts: "Cuts", out: Path) -> None:
    import shlex

    accounts = cuts.accounts
    rows = [(a.track, a.words_from, a.clips, a.duration_s, a.kept_s) for a in accounts[:_LISTED_RECORDINGS]]
    clips, kept_s = sum(a.clips for a in accounts), sum(a.kept_s for a in accounts)
    if len(accounts) > 1:
        rows.append((f"all {len(accounts):,}", "", clips, sum(a.duration_s for a in accounts), kept_s))
    print_table("Cut", ("recording", "words", "clips", "seconds", "kept"), rows)

    lengths_s: dict[str, list[float]] = {}
    for line in (line for account in accounts for line in account.left_out):
        lengths_s.setdefault(line.reason, []).append(line.end - line.start)
    if lengths_s:
        totals = [(reason, len(own), sum(own)) for reason, own in sorted(lengths_s.items())]
        print_table(f"Left out (see {out / 'left-out.jsonl'})", ("reason", "stretches", "seconds"), totals)
    advice = " --language LANGUAGE" if any(account.language is None for account in accounts) else ""
    print(printable(f"Next: packer build {shlex.quote(str(cuts.manifest))}{advice}"))
