from pathlib import Path
from typing import Annotated

from typer import Option

from packer.cli.options import CodecOption, ConfigOption, DeviceOption, ReleaseArgument, codec_of
from packer.cli.tables import printable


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
    from packer.release import open_release
    from packer.settings import load_settings

    settings = load_settings(config, device=device)
    release = release or settings.out
    codec = codec or codec_of(release, settings)
    decoded = decode_clip(open_release(release), id, out, codec, settings.device, overwrite)
    print(printable(f"Wrote {out}: {len(decoded.samples) / decoded.rate:.2f} s at {decoded.rate:,} Hz."))
