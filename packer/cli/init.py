from pathlib import Path
from typing import Annotated

from typer import Argument


def init(
    audio_dir: Annotated[
        Path | None, Argument(metavar="AUDIO_DIR", help="Recordings to list in clips.csv.")
    ] = None,
) -> None:
    """Write a packer.toml and a clips.csv to fill in. Overwrites nothing."""
    from packer.pipeline.starter import write_starter_files

    for path, written in write_starter_files(audio_dir).items():
        print(f"Wrote {path}." if written else f"Kept {path}, which exists.")
    print("Next: give a language in either file, fill in what else you know, and run `packer build`.")
