"""Decoded samples on their way to a model, in temporary files.

A file crosses between processes with no pipe to copy through, and an hour-long clip costs no memory.
"""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from msgspec import Struct

from packer.core.records import Samples

_SAMPLE_BYTES = 4
_PREFIX = f"packer-spool-{uuid.uuid5(uuid.NAMESPACE_DNS, os.uname().nodename).hex[:8]}-"


class Spooled(Struct, frozen=True, gc=False):
    """A `Waveform` in a spool file."""

    path: str
    offset: int
    shape: tuple[int, int]  # samples, channels

    def __getitem__(self, span: slice, /) -> Samples:
        start, stop, _ = span.indices(self.shape[0])
        samples = np.empty((max(stop - start, 0), self.shape[1]), np.float32)
        with open(self.path, "rb") as file:  # noqa: PTH123
            file.seek(self.offset + start * self.shape[1] * _SAMPLE_BYTES)
            if samples.size and file.readinto(samples.data) != samples.nbytes:
                raise OSError(f"the temporary file {self.path} is cut short")
        return samples


class SpoolWriter:
    """Waveforms end to end in one file."""

    def __init__(self, folder: str) -> None:
        descriptor, self._path = tempfile.mkstemp(dir=folder)
        self._file = os.fdopen(descriptor, "wb")
        self.begin()

    def begin(self) -> None:
        self._start, self._shape = self._file.tell(), (0, 1)

    def append(self, samples: Samples) -> None:
        if len(samples):
            self._file.write(np.ascontiguousarray(samples).data)
            self._shape = (self._shape[0] + len(samples), samples.shape[1])

    def end(self) -> Spooled:
        """What was appended since `begin`."""
        self._file.flush()
        return Spooled(self._path, self._start, self._shape)

    def close(self) -> None:
        self._file.close()


@contextmanager
def spool_folder() -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix=f"{_PREFIX}{os.getpid()}-", ignore_cleanup_errors=True) as folder:
        yield folder


def remove_abandoned_spools() -> None:
    """Those of killed builds on this machine."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}[0-9]*-*"):
        if not psutil.pid_exists(int(folder.name.removeprefix(_PREFIX).split("-")[0])):
            shutil.rmtree(folder, ignore_errors=True)
