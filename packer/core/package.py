"""Which packer this is, and where its data files are."""

import hashlib
import os
import re
from functools import cache
from pathlib import Path

VERSION = "0.2.0"

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(r"from (packer[\w.]*) import (\([^)]*\)|.*)")

# A wheel carries the locks, schemas, licences and card template inside the package; a checkout, at its top.
ASSETS = _PACKAGE / "_assets" if (_PACKAGE / "_assets").is_dir() else _PACKAGE.parent


@cache
def versions(*distributions: str) -> dict[str, str]:
    from importlib.metadata import version  # slow to import, and `packer --help` has no use for it

    return {name: version(name) for name in sorted(distributions)}


@cache
def code_digest(*modules: str) -> str:
    """A digest of these modules, of all that they import from packer, and of the tables beside them.

    Cheap results have it in their cache keys, so they cannot outlive the code that made them.
    """
    files: dict[str, bytes] = {}
    waiting, seen = set(modules), {"packer"}
    while waiting:
        seen.add(module := waiting.pop())
        own, imported = _source_of(module)
        files |= own
        waiting |= imported - seen
    return hashlib.sha256(b"".join(files[path] for path in sorted(files))).hexdigest()


@cache
def _source_of(module: str) -> tuple[dict[str, bytes], set[str]]:
    """A module's file and the tables beside it, by path, and the names that it imports from packer."""
    stem = os.path.join(_PACKAGE, *module.split(".")[1:])
    path = next(filter(os.path.isfile, (f"{stem}.py", os.path.join(stem, "__init__.py"))), None)
    if path is None:
        return {}, set()
    source, imported = Path(path).read_bytes(), set()
    for package, names in _IMPORT.findall(source.decode()):
        lowered = re.findall(r"\b[a-z_]+\b", names)  # any of these may be a module
        imported |= {package, *(f"{package}.{name}" for name in lowered)}
    return {path: source} | _tables_in(Path(path).parent), imported


@cache
def _tables_in(folder: Path) -> dict[str, bytes]:
    return {str(table): table.read_bytes() for table in folder.glob("*.tsv")}
