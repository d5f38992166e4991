"""Which hardware and software a release's codes and words come from. One release never mixes two."""

from collections.abc import Callable

import msgspec

from packer import audio
from packer.core import hardware
from packer.core.cache import Cache
from packer.core.errors import UsageError
from packer.core.hardware import Placement, PrecisionChoice
from packer.core.package import versions
from packer.models.codec.ops import triton_usable
from packer.pipeline.products import Keys
from packer.pipeline.runner import Runner, Worker
from packer.pipeline.settings import Settings
from packer.release.format import Stack
from packer.sources import Clip


def describe_worker(device: str, choice: PrecisionChoice, threads: int) -> Worker:
    """Runs in the worker's own process."""
    precision = hardware.precision_on(device, choice)
    kernels = ["triton"] if device != "cpu" and triton_usable() else []
    libraries = versions("torch", "transformers", *kernels, *audio.LIBRARIES)
    return Worker(
        Placement(device, precision, threads), Stack(hardware.device_kind(device), precision, libraries)
    )


def choose_stack(
    clips: list[Clip],
    keys_for: Callable[[Stack], Keys],
    published: Stack | None,
    settings: Settings,
    cache: Cache,
    runner: Runner,
) -> Stack:
    """One that the cache holds every clip from, so that no model need load; else the runner's own."""
    shortfalls = {}
    for label in sorted(cache.labels):
        stack = msgspec.json.decode(label, type=Stack)
        if settings.device in ("auto", stack.device.split()[0]) and settings.precision in (
            "auto",
            stack.precision,
        ):
            held = keys_for(stack).inferred(clips, cache)
            shortfalls[label] = (int((~held).sum()), stack)
    complete = [stack for missing, stack in shortfalls.values() if not missing]
    if published is not None and published in complete:
        return published
    if len(complete) == 1 or (complete and settings.cached_only):
        return complete[0]
    if settings.cached_only:
        missing = min((missing for missing, _ in shortfalls.values()), default=len(clips))
        raise UsageError(
            f"--cached-only: {settings.cache} lacks codes or words for {missing:,} of {len(clips):,} clips "
            "for this codec, device and precision. Run the missing parts, or leave the flag out."
        )
    own = _stack_of(runner.workers())
    return own if own in complete or not complete else complete[0]


def _stack_of(workers: list[Worker]) -> Stack:
    for worker in workers:
        if worker.stack != workers[0].stack:
            raise UsageError(
                f"The workers differ, and would round differently: {workers[0].stack} and {worker.stack}. "
                "Use one kind of device (see CUDA_VISIBLE_DEVICES) and one environment."
            )
    return workers[0].stack
