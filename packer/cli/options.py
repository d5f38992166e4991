"""Arguments that several commands take. What is not given comes from `packer.toml`, as for `build`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from packer.core.errors import PackerError
from packer.core.hardware import DeviceChoice

if TYPE_CHECKING:
    from packer.corpus import Input
    from packer.pipeline.settings import Settings

ReleaseArgument = Annotated[
    Path | None, Argument(metavar="RELEASE", help="Default: `out` in packer.toml, else release.")
]
ScoredInput = Annotated[
    Path, Argument(metavar="INPUT", help="A table of ids and scores, any input of `build`, or a release.")
]
ConfigOption = Annotated[Path | None, Option(metavar="FILE", help="Settings file. Default: ./packer.toml.")]
AudioOption = Annotated[
    Path | None, Option(metavar="PATH", help="Folder or TARs in which to find audio by sha256.")
]
AnnotationsOption = Annotated[Path | None, Option(metavar="PATH", help="JSON records to join by audio hash.")]
VoiceOption = Annotated[str | None, Option(metavar="NAME", help="Speaker id for clips that state none.")]
CodecOption = Annotated[
    str | None, Option(metavar="DIR", help="The decoder's checkpoint, if it is not the pinned download.")
]
WhereOption = Annotated[
    str | None, Option(metavar="SQL", help='Only clips that meet a condition, such as "duration_s < 20".')
]
DeviceOption = Annotated[DeviceChoice | None, Option(help="Where models run. Default: auto.")]


def in_panel(panel: str) -> Any:
    """Makes options that `--help` shows under one heading."""

    def option(help: str, metavar: str | None = None, *names: str) -> Any:
        return Option(*names, help=help, metavar=metavar, rich_help_panel=panel, show_default=False)

    return option


# For the commands that run stages.
_work = in_panel("Work")
WorkersOption = Annotated[int | None, _work("Model processes. Default: one for each GPU.", "N")]
CacheOption = Annotated[Path | None, _work("Default: .packer-cache.", "DIR")]
CachedOnlyOption = Annotated[bool | None, _work("Refuse to run a model.", None, "--cached-only")]
PartOption = Annotated[str | None, _work("Do one share into the cache; `slurm` reads the job array.", "I/N")]
RunnerOption = Annotated[str | None, _work("Default: local.", "local|ray")]
RayAddressOption = Annotated[str | None, _work("Of the Ray cluster.", "HOST:PORT")]


def release_path(given: Path | None, config: Path | None = None) -> Path:
    from packer.pipeline.settings import load_settings

    return given or load_settings(config).out


def input_of(path: Path, settings: "Settings", annotations: Path | None = None) -> "Input":
    """Completes INPUT from the settings. Their `annotations` are used only with their own `input`."""
    from packer.corpus import Input
    from packer.release.folder import is_release

    audio = settings.audio
    if is_release(path):
        audio = audio or (settings.input if settings.input and settings.input.is_dir() else None)
    elif settings.input is None or settings.input.resolve() == path.resolve():
        annotations = annotations or settings.annotations
    return Input(path, audio, annotations, settings.language, settings.voice)


def codec_of(release: Path, settings: "Settings") -> str | None:
    """The checkpoint folder that the settings name, but only if this release was encoded with it."""
    from packer.models.codec import describe
    from packer.release.reader import read_manifest

    if not Path(settings.codec).is_dir():
        return None
    try:
        made_it = describe(settings.codec, codebooks=None).sha256 == read_manifest(release).codec.sha256
    except PackerError:  # the command itself reports a damaged release
        return None
    return settings.codec if made_it else None
