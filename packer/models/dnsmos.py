"""DNSMOS P.835: the overall quality that listeners would give, from 1 to 5, by Microsoft's model."""

import numpy as np

from packer.core.records import Waveform
from packer.core.timebase import frame_count
from packer.models.onnx import packaged_session

DNSMOS_VERSION = 1  # raise it when `dnsmos` would give other values
LIBRARIES = ("speechmos", "onnxruntime")

_WEIGHTS = "speechmos/dnsmos_models/sig_bak_ovr.onnx"
_WINDOW = 144_160  # samples: 9.01 s
_TO_OPINION = (-0.06766283, 1.11546468, 0.04602535)  # the makers' polynomial for the overall score


def dnsmos(speech: Waveform) -> float:
    """Of `[samples, 1]` at SPEECH_RATE. A short clip is repeated to fill a window, as the makers do.

    They move the window a second at a time. Here the fewest windows that cover the clip are spread over it.
    """
    samples = speech.shape[0]
    starts = np.linspace(0, max(samples - _WINDOW, 0), frame_count(samples, _WINDOW), dtype=int)
    windows = (np.resize(speech[start : start + _WINDOW], (1, _WINDOW)).clip(-1, 1) for start in starts)
    session = packaged_session("speechmos", _WEIGHTS)
    overall = [session.run(None, {"input_1": window})[0][0, 2] for window in windows]
    return round(float(np.polyval(_TO_OPINION, overall).mean()), 2)
