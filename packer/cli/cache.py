from pathlib import Path
from typing import Annotated

from typer import Option

from packer.cli.options import ConfigOption
from packer.cli.tables import print_table


def cache(
    cache: Annotated[Path | None, Option(metavar="DIR", help="Default: .packer-cache.")] = None,
    prune: Annotated[bool, Option("--prune", help="Delete what no build has used for --days.")] = False,
    days: Annotated[float, Option(min=0, help="With --prune; 0 empties the cache.")] = 30,
    config: ConfigOption = None,
) -> None:
    """Show the cache of finished work, or prune it."""
    import msgspec

    from packer.cache import Cache
    from packer.release.format import Stack
    from packer.settings import load_settings

    opened = Cache(load_settings(config, cache=cache).cache)
    if prune:
        removed = opened.prune(days)
        print(f"Deleted {removed.packs:,} files, {removed.size / 1e6:,.1f} MB.")
    rows = []
    for label, usage in sorted(opened.usage().items()):
        holds = "Input records and hashes"
        if label:
            stack = msgspec.json.decode(label, type=Stack)
            holds = f"Work done on {stack.device}, {stack.precision}, torch {stack.libraries['torch']}"
        rows.append((holds, usage.packs, usage.size / 1e6))
    if rows:
        print_table(str(opened.folder), ("Holds", "Files", "MB"), rows)
    else:
        print(f"{opened.folder} holds no work.")
