from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from packer.cli.options import ConfigOption, ReleaseArgument, release_path
from packer.cli.tables import printable


def decode(
    id: Annotated[str, Option("--id", metavar="ID", help="The clip.")],
    out: Annotated[Path, Option(metavar="FILE", help="A .wav, .flac or .mp3 file.")],
    release: ReleaseArgument = None,
    codec: Annotated[
        str | None, Option(metavar="DIR", help="The checkpoint, if the release was made with a custom one.")
    ] = None,
    device: Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where the decoder runs.")] = "auto",
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")] = False,
    config: ConfigOption = None,
) -> None:
    """Turn a clip's codes back into audio of its true length."""
    from packer.export import decode_clip
    from packer.release import open_release

    decoded = decode_clip(open_release(release_path(release, config)), id, out, codec, device, overwrite)
    print(printable(f"Wrote {out}: {len(decoded.samples) / decoded.rate:.2f} s at {decoded.rate:,} Hz."))
