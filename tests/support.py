"""Paths and helpers that many tests share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DATA = ROOT / "tests/data"
EXAMPLES = ROOT / "examples"
TINY_CHECKPOINT = DATA / "parity/tiny-checkpoint"


def unavailable(reason):
    """Skip for a user who lacks something; CI must have everything."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def run_packer(*arguments, status=0, **options):
    """Run the command in a real process, and check its exit status and that it shows no traceback."""
    command = [sys.executable, "-m", "packer", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done
