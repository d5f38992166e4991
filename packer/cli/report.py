from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from packer.cli.options import AudioOption, CodecOption, ConfigOption, DeviceOption, ReleaseArgument, codec_of
from packer.cli.tables import printable
from packer.errors import UsageError
from packer.output import counted


def report(
    release: ReleaseArgument = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where the pages go.")] = Path("report"),
    sources: Annotated[
        Path | None, Option(metavar="INPUT", help="The release's input, to include the sample's originals.")
    ] = None,
    audio: AudioOption = None,
    sample: Annotated[int, Option(metavar="N", min=0, help="How many clips get audio.")] = 24,
    seed: Annotated[int, Option(metavar="N", help="Chooses the sample.")] = 0,
    id: Annotated[
        list[str] | None, Option("--id", metavar="ID", help="This clip gets audio too. Repeatable.")
    ] = None,
    codec: CodecOption = None,
    device: DeviceOption = None,
    audit: Annotated[
        bool | None, Option(help="Run `packer verify` for the overview. Default: up to 1 GiB of shards.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Write static pages for seeing, hearing and reviewing a release."""
    from packer.report.sample import Listening
    from packer.report.writing import write_report
    from packer.settings import load_settings
    from packer.sources import Input

    if audio and not sources:
        raise UsageError("--audio says where the audio of --sources is. For a folder alone, use --sources.")
    settings = load_settings(config, audio=audio, device=device)
    release = release or settings.out
    originals = Input(sources, settings.audio) if sources else None
    codec = codec or (codec_of(release, settings) if sample or id else None)
    written = write_report(
        release, out, Listening(sample, seed, id or (), originals, codec, settings.device), audit
    )
    heard = len(written.sample.rows)
    print(printable(f"{counted(written.clips, 'clip')}, {heard:,} with audio. Open {written.page}"))
    for sentence in written.sample.missing:
        print(sentence)
    if written.audit is None:
        print("The full audit was not run, and the report says so. --audit runs it.")
    if not written.ok:
        print("The release is damaged, and the report says so. `packer verify` lists the faults.")
        raise Exit(1)
