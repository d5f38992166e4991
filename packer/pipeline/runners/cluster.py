"""A Ray cluster: one actor for each GPU, or else for each node, and each actor is a `LocalRunner`."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from packer.core.errors import PackerError, UsageError
from packer.core.package import code_digest
from packer.core.processes import Result, Task, map_ahead
from packer.core.progress import note
from packer.pipeline.runners.local import UNITS_IN_FLIGHT, LocalRunner
from packer.pipeline.runners.runner import Worker
from packer.pipeline.settings import Settings
from packer.pipeline.stages import Stage
from packer.pipeline.unit import Job, Unit, UnitResult

_CODE = "packer.cli"  # it imports all the rest
_RETRIES = 3
_POLL_S = 5.0


class _Lost(PackerError):
    """A task's process or node died, and Ray's retries are spent."""


class RayRunner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._owns_connection = False
        self._actors: list[Any] = []
        self._gpu_nodes: dict[Any, str] = {}  # by actor
        self._workers: list[Worker] = []

    def map(self, function: Callable[[Task], Result], tasks: Iterable[Task], /) -> Iterator[Result]:
        cores = sum(node["Resources"]["CPU"] for node in self._nodes)
        call = ray.remote(num_cpus=1, max_retries=_RETRIES)(_call)
        return map_ahead(lambda task: partial(_get, call.remote(function, task)), tasks, int(2 * cores))

    def workers(self) -> list[Worker]:
        if not self._actors:
            settings = self._settings
            gpus = [node for node in self._nodes for _ in range(int(node["Resources"].get("GPU", 0)))]
            if settings.device == "cuda" and not gpus:
                raise UsageError("--device cuda was asked for, but the Ray cluster has no GPU.")
            on_gpus = bool(gpus) and settings.device != "cpu"
            places = gpus if on_gpus else self._nodes
            count = settings.workers or len(places)
            places = places[:count] if on_gpus else [places[number % len(places)] for number in range(count)]
            # They reserve no CPU: the plain tasks run before and after them, never beside them.
            station = ray.remote(
                num_cpus=0,
                num_gpus=int(on_gpus),
                max_restarts=_RETRIES,
                max_task_retries=_RETRIES,
                max_concurrency=UNITS_IN_FLIGHT,
            )(LocalRunner)
            for node in places:
                cores = max(int(node["Resources"]["CPU"]) // places.count(node), 1)
                placed = station.options(
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], True)
                )
                self._actors.append(
                    placed.remote(settings.device if on_gpus else "cpu", settings.precision, 1, cores)
                )
                if on_gpus:
                    self._gpu_nodes[self._actors[-1]] = node["NodeID"]
            self._workers = [own[0] for own in _get([actor.workers.remote() for actor in self._actors])]
        return self._workers

    def kernels(self, stages: Sequence[Stage]) -> list[str]:
        self.workers()
        described: list[str] = _get(self._actors[0].kernels.remote(stages))
        return described

    def run(self, job: Job, units: Iterable[Unit]) -> Iterator[UnitResult]:
        self.workers()
        units = iter(units)
        free = deque(self._actors * UNITS_IN_FLIGHT)
        again: list[Unit] = []
        running: dict[Any, tuple[Any, Unit]] = {}
        while True:
            while free and (unit := again.pop() if again else next(units, None)):
                actor = free.popleft()
                running[actor.run_unit.remote(0, job, unit)] = (actor, unit)
            if not running:
                if again:
                    raise PackerError(
                        "Every Ray actor has died for good. Finished work is kept: build again."
                    )
                return
            done, _ = ray.wait(list(running), timeout=_POLL_S)
            if not done:
                self._retire_actors_of_lost_nodes()
            for reference in done:
                actor, unit = running.pop(reference)
                try:
                    yield _get(reference)
                    free.append(actor)
                except _Lost:
                    again.append(unit)

    def _retire_actors_of_lost_nodes(self) -> None:
        """One whose GPU has left the cluster would wait for ever to restart, and hold its units."""
        lost = {node["NodeID"] for node in ray.nodes() if not node["Alive"]}
        for actor, node in list(self._gpu_nodes.items()):
            if node in lost:
                note("A Ray node is gone; the others are taking over its work.")
                ray.kill(actor)
                del self._gpu_nodes[actor]

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        if self._owns_connection:
            ray.shutdown()

    @cached_property
    def _nodes(self) -> list[dict[str, Any]]:
        """Connects, and checks that every node has this packer and sees the same storage."""
        if not ray.is_initialized():
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            try:
                ray.init(self._settings.ray_address, include_dashboard=False, logging_level=logging.WARNING)
            except (ConnectionError, ValueError) as error:
                raise UsageError(f"Cannot reach Ray at {self._settings.ray_address}: {error}") from error
            self._owns_connection = True
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if not nodes:
            raise UsageError("The Ray cluster has no node with CPUs. Start its workers first.")
        shared = [path.resolve() for path in (self._settings.cache, *self._settings.input) if path.exists()]
        inspect = ray.remote(num_cpus=0)(_inspect_node)
        checks = [
            inspect.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], True)).remote(
                shared
            )
            for node in nodes
        ]
        for node, (digest, unseen) in zip(nodes, _get(checks), strict=True):
            if unseen:
                raise UsageError(
                    f"The Ray node {node['NodeManagerHostname']} cannot see {unseen[0]}. The input, "
                    "--cache and --out must be on storage that every node mounts at the same path."
                )
            if digest != code_digest(_CODE):
                raise UsageError(f"The Ray node {node['NodeManagerHostname']} has another version of packer.")
        return nodes


def _inspect_node(shared: list[Path]) -> tuple[str, list[Path]]:
    return code_digest(_CODE), [path for path in shared if not path.exists()]


def _call(function: Callable[[Task], Result], task: Task) -> Result:
    return function(task)


def _get(reference: Any) -> Any:
    """Raises what the task raised, not Ray's wrapping of it."""
    try:
        return ray.get(reference)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        raise _Lost(f"Ray could not run a task: {error}\nFinished work is kept: build again.") from error
