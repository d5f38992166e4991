"""`packer.build`."""

import os
from contextlib import closing
from typing import Any

from packer.pipeline.build import BuildResult, run_build
from packer.pipeline.runners import open_runner
from packer.pipeline.settings import load_settings


def build(
    input: str | os.PathLike[str] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> BuildResult:
    """Build a release, as `packer build` does. Settings have the flags' names: `skip_bad=True`.

    Raises UsageError for wrong settings and DataError for faults in the input; then nothing is published.
    """
    loaded = load_settings(config, input=input, **settings)
    with closing(open_runner(loaded)) as runner:
        return run_build(loaded, runner)
