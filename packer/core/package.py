"""Which packer this is, and where its data files are."""

import hashlib
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent

# A wheel carries them inside the package; a checkout has them at its top level.
ASSETS = _PACKAGE / "_assets" if (_PACKAGE / "_assets").is_dir() else _PACKAGE.parent


VERSION = "0.1.0"


@cache
def versions(*distributions: str) -> dict[str, str]:
    from importlib.metadata import version  # slow to import, and `packer --help` has no use for it

    return {name: version(name) for name in sorted(distributions)}


@cache
def code_digest() -> str:
    """Changes with any change to packer, so that cheap cached results never outlive the code behind them."""
    package = _PACKAGE
    digest = hashlib.sha256()
    for path in sorted([*package.rglob("*.py"), *(package / "scores").iterdir()]):
        if path.is_file():
            digest.update(path.read_bytes())
    return digest.hexdigest()
