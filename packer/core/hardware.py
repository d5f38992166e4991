"""Which devices, precision and cores a model runs on."""

import platform
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct

from packer.core.errors import UsageError

DeviceChoice = Literal["auto", "cpu", "cuda"]
PrecisionChoice = Literal["auto", "bf16", "fp32"]
Precision = Literal["bf16", "fp32"]


class Placement(Struct, frozen=True):
    """Where one copy of a model runs. Its results never depend on `threads`."""

    device: str  # "cpu" or "cuda:N"
    precision: Precision
    threads: int


def usable_cores() -> int:
    """Cores that this process may really use, given its affinity and cgroup quota."""
    import loky

    return int(loky.cpu_count())


def usable_memory_bytes() -> int:
    """Free memory, but no more than the limit of this container or Slurm job."""
    import psutil

    limits = [int(psutil.virtual_memory().available)]
    groups = Path("/proc/self/cgroup")
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # cgroups v1, or v2
        for folder in (Path(group), *Path(group).parents):
            with suppress(OSError, ValueError):  # there is no such file, or it says "max"
                limits.append(int(Path(f"/sys/fs/cgroup/{controllers}{folder}", name).read_text()))
    return min(limits)


def devices(choice: DeviceChoice = "auto") -> list[str]:
    """The devices to run models on: every visible GPU, or the CPU if there is none."""
    if choice == "cpu":
        return ["cpu"]
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if choice == "cuda" and not gpus:
        raise UsageError(
            f"--device cuda was asked for, but PyTorch {torch.__version__} sees no GPU. "
            "Install a CUDA build of PyTorch, or use --device cpu."
        )
    return gpus or ["cpu"]


def precision_on(device: str, choice: PrecisionChoice = "auto") -> Precision:
    """`auto` is BF16 where the hardware runs it natively."""
    if choice != "auto":
        return choice
    import torch

    if device == "cpu":
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    else:
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    return "bf16" if native else "fp32"


def device_kind(device: str) -> str:
    """Names the kind of device. Devices of one kind round alike, and so give the same results."""
    import torch

    if device == "cpu":
        name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
        return f"cpu ({name}, {torch.backends.cpu.get_cpu_capability()})"
    return f"cuda ({torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda})"


def place(device: DeviceChoice = "auto", precision: PrecisionChoice = "auto") -> Placement:
    """The placement for a command that runs a single model: the first device, and every core."""
    first = devices(device)[0]
    return Placement(first, precision_on(first, precision), usable_cores())
