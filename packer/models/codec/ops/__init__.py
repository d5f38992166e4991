"""The primitive operations of the transformer: plain ones for any device, and faster ones for some."""

import os
import shutil
from importlib import metadata


def triton_usable() -> bool:
    """Whether Triton is installed, along with the C compiler that it builds its launchers with."""
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(compiler) and any(metadata.distributions(name="triton"))
