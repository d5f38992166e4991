from typing import Annotated

from typer import Argument, Option

from packer.cli.options import ConfigOption


def fetch(
    models: Annotated[
        list[str] | None,
        Argument(metavar="MODEL", help="moss-v2, mimi or parakeet. Default: the codec and parakeet."),
    ] = None,
    codec: Annotated[str | None, Option(metavar="NAME", help="The codec that you will build with.")] = None,
    config: ConfigOption = None,
) -> None:
    """Download the pinned models and check their hashes, so that builds need no network."""
    from packer import models as pinned
    from packer.codec import describe
    from packer.errors import UsageError
    from packer.settings import load_settings

    known = pinned.pinned_models()
    if not models:
        choice = load_settings(config, codec=codec).codec
        describe(choice)  # refuses what is neither a name nor a checkpoint
        models = ["parakeet", choice] if choice in known else ["parakeet"]
    if unknown := [name for name in models if name not in known]:
        raise UsageError(f"There is no model {unknown[0]!r}; use {', '.join(known)}.")
    for name in models:
        print(f"{name}: {pinned.fetch(name)}")
