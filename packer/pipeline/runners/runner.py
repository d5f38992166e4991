"""What the pipeline asks of a runner. A runner only decides where work runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from msgspec import Struct

from packer import audio
from packer.core import hardware
from packer.core.hardware import Placement, PrecisionChoice
from packer.core.package import versions
from packer.core.processes import Result, Task
from packer.models.codec.ops import triton_usable
from packer.pipeline.stages import STAGES, Stage
from packer.pipeline.unit import Job, Unit, UnitResult
from packer.release.format import Stack


class Worker(Struct, frozen=True):
    """A process that keeps the models loaded on one device."""

    placement: Placement
    stack: Stack


class Runner(Protocol):
    def map(self, function: Callable[[Task], Result], tasks: Iterable[Task], /) -> Iterator[Result]:
        """A `Mapper`, for work that needs no device."""

    def workers(self) -> list[Worker]:
        """Starts them, but loads no model."""

    def kernels(self, stages: Sequence[Stage]) -> list[str]:
        """What these stages say of their kernels on the first worker."""

    def run(self, job: Job, units: Iterable[Unit]) -> Iterator[UnitResult]:
        """One result for each unit, in any order. It takes units only as it has room for them."""

    def close(self) -> None: ...


def describe_worker(device: str, choice: PrecisionChoice, threads: int) -> Worker:
    """Runs in the worker's own process."""
    precision = hardware.precision_on(device, choice)
    names = {name for stage in STAGES if stage.on_device for name in (*stage.libraries, *audio.LIBRARIES)}
    if device == "cpu" or not triton_usable():
        names.discard("triton")
    stack = Stack(hardware.device_kind(device), precision, versions(*sorted(names)))
    return Worker(Placement(device, precision, threads), stack)


def describe_kernels(stages: Sequence[Stage], placement: Placement) -> list[str]:
    """Runs in the worker's own process."""
    return [text for stage in stages if (text := stage.kernels(placement))]
