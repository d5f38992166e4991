"""Where work units run: on this machine, or on a Ray cluster."""

from packer.pipeline.runner import Runner
from packer.runners.local import LocalRunner
from packer.settings import Settings


def open_runner(settings: Settings) -> Runner:
    return LocalRunner(settings.device, settings.precision, settings.workers)
