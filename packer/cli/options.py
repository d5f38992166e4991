"""Arguments that several commands take. What is not given comes from `packer.toml`, as for `build`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ReleaseArgument = Annotated[
    Path | None, Argument(metavar="[RELEASE]", help="Default: `out` in packer.toml, else release.")
]
ConfigOption = Annotated[Path | None, Option(metavar="FILE", help="Settings file. Default: ./packer.toml.")]


def release_path(given: Path | None, config: Path | None = None) -> Path:
    from packer.settings import load_settings

    return given or load_settings(config).out
