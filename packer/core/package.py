"""Which packer this is, and where its data files are."""

import hashlib
import re
from functools import cache
from pathlib import Path

VERSION = "0.2.0"

_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(rb"from (packer[\w.]*) import (\([^)]*\)|.*)")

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
    files: dict[Path, bytes] = {}
    waiting = list(modules)
    while waiting:
        stem = _PACKAGE.joinpath(*waiting.pop().split(".")[1:])
        path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        if stem != _PACKAGE and path not in files and path.is_file():
            files[path] = path.read_bytes()
            for module, names in _IMPORT.findall(files[path]):
                lowered = re.findall(rb"\b[a-z_]+\b", names)  # any of these may be a module
                waiting += [name.decode() for name in (module, *(b"%s.%s" % (module, n) for n in lowered))]
    for folder in {path.parent for path in files}:
        files |= {table: table.read_bytes() for table in folder.glob("*.tsv")}
    return hashlib.sha256(b"".join(files[path] for path in sorted(files))).hexdigest()
