"""What the pipeline asks of a runner. Runners only schedule: all work is in `unit` and `assembly`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from msgspec import Struct

from packer.core.hardware import Placement
from packer.core.processes import Result, Task
from packer.pipeline.unit import Job, Unit, UnitResult
from packer.release.format import Stack


class Worker(Struct, frozen=True):
    """A process that keeps the models loaded."""

    placement: Placement
    stack: Stack


class Runner(Protocol):
    def map(self, function: Callable[[Task], Result], tasks: Iterable[Task], /) -> Iterator[Result]:
        """A `Mapper` for work that needs no model."""

    def workers(self) -> list[Worker]:
        """Starts them, but loads no model."""

    def run(self, job: Job, units: Iterable[Unit]) -> Iterator[UnitResult]:
        """One result a unit, in any order. Draws units only as it has room for them."""

    def close(self) -> None: ...
