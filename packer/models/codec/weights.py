"""Tensors read one at a time, so that loading never holds a checkpoint's FP32 copy in memory."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from packer.core.errors import UsageError
from packer.models.codec.checkpoint import CONFIG


class Weights:
    def __init__(self, folder: Path, shards: Iterable[str], device: torch.device) -> None:
        self._folder = folder
        self._device = device
        self._files: dict[str, Path] = {}
        for shard in shards:
            with _opened(self._folder / shard) as file:
                self._files |= dict.fromkeys(file.keys(), self._folder / shard)

    def __call__(self, name: str, *shape: int) -> Tensor:
        """The tensor of this name and shape, in FP32 on the device.

        A matrix may still be mapped from the file, so the caller must copy it, as `Ops.pack` does.
        """
        if name not in self._files:
            raise self._mismatch(f"it has no tensor {name}")
        # Opened anew each time: the pages of a mapped file count as our memory until it is closed.
        with _opened(self._files[name]) as file:
            tensor: Tensor = file.get_tensor(name)
        if tensor.shape != shape:
            raise self._mismatch(f"{name} has shape {list(tensor.shape)}, not {list(shape)}")
        tensor = tensor.to(self._device, torch.float32, copy=tensor.dim() != 2)
        if not tensor.sum().isfinite():
            raise UsageError(f"{name} in {self._files[name]} holds NaN or infinity. Use another checkpoint.")
        return tensor

    def expect_layers(self, prefix: str, count: int) -> None:
        """Refuse a config that would leave the last layers of a stack unused."""
        if any(name.startswith(f"{prefix}.{count}.") for name in self._files):
            raise self._mismatch(f"{prefix} has more than {count} layers")

    def _mismatch(self, fault: str) -> UsageError:
        return UsageError(
            f"The checkpoint in {self._folder} does not fit its {CONFIG}: {fault}. "
            "Take the config and the weights from the same model."
        )


@contextmanager
def _opened(path: Path) -> Iterator[safe_open]:
    try:
        with safe_open(path, framework="pt") as file:
            yield file
    except (OSError, SafetensorError) as error:
        raise UsageError(f"{path} is damaged: {error}. Copy or download it again.") from error
