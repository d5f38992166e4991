"""ONNX models that come inside an installed package."""

import os
from functools import cache
from importlib.metadata import distribution
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxruntime import InferenceSession


@cache
def packaged_session(package: str, file: str) -> "InferenceSession":
    """It runs on one thread. The package is not imported, which would load what we do not need."""
    # Unless told so before it loads, ONNX Runtime stores a device id and reports usage to its maker.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    weights = str(distribution(package).locate_file(file))
    return onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
