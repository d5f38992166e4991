"""Which packer this is."""

import hashlib
from functools import cache
from pathlib import Path

VERSION = "0.1.0"


@cache
def versions(*distributions: str) -> dict[str, str]:
    from importlib.metadata import version  # slow to import, and `packer --help` has no use for it

    return {name: version(name) for name in sorted(distributions)}


@cache
def code_digest() -> str:
    """Changes with any change to packer, so that cheap cached results never outlive the code behind them."""
    package = Path(__file__).parent
    digest = hashlib.sha256()
    for path in sorted([*package.rglob("*.py"), *(package / "scores").iterdir()]):
        if path.is_file():
            digest.update(path.read_bytes())
    return digest.hexdigest()
