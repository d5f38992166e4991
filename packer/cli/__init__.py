"""The `packer` command. Its modules only parse and print, and import the rest when a command runs."""

import io
import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor

import typer

from packer.cli import build, curate, cut, export, init, mine, review
from packer.cli.tables import printable
from packer.core.errors import PackerError

_PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Make a release": (init.init, cut.cut, build.build, build.fetch, build.cache),
    "Check and use it": (
        review.verify,
        review.show,
        review.report,
        export.decode,
        export.export,
        export.publish,
    ),
    "Curate": (curate.rank, mine.mine, curate.contrast, curate.contours),
}

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_command)


def _print_version(asked: bool) -> None:
    from packer.core.package import VERSION

    if asked:
        print(f"packer {VERSION}")
        raise typer.Exit


@app.callback()
def _packer(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    """Turn speech recordings into an audited TTS training set."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal may lack a clip's characters
    try:
        app(prog_name="packer")
    except PackerError as error:
        _fail(str(error), error.exit_status)
    except BrokenExecutor:
        _fail("A worker process died, perhaps for lack of memory. Run the command again.", 1)
    except OSError as error:  # a full disk, a missing permission
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror or error), 1)


def _fail(message: str, status: int) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(status)
