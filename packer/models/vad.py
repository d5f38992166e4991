"""How likely it is that someone speaks, every 32 ms, from the Silero voice activity model."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from packer.core.records import Waveform
from packer.core.timebase import SPEECH_RATE, frame_count
from packer.models.onnx import packaged_session

LIBRARIES = ("silero-vad", "onnxruntime")  # the distributions that decide the probabilities

FRAME_SAMPLES = 512  # frame i covers samples [i, i + 1) * FRAME_SAMPLES
FRAME_S = FRAME_SAMPLES / SPEECH_RATE

_WEIGHTS = "silero_vad/data/silero_vad_16k_sequence.onnx"
_CONTEXT_SAMPLES = 64  # the model hears each frame with the end of the one before it
_STATE_SHAPE = (1, 1, 128)
_BLOCK_SAMPLES = 256 * FRAME_SAMPLES
# The model misses quiet speech, so it hears every clip at one peak level. Near silence stays quiet.
_HEARD_PEAK = 0.5
_MAX_GAIN = 100.0


def speech_probabilities(speech: Waveform) -> NDArray[np.float32]:
    """`[frames]` for `[samples, 1]` at SPEECH_RATE, on one thread and one block at a time."""
    samples = speech.shape[0]
    starts = range(0, samples, _BLOCK_SAMPLES)
    peak = max((float(np.abs(speech[start : start + _BLOCK_SAMPLES]).max()) for start in starts), default=0.0)
    probabilities = np.zeros(frame_count(samples, FRAME_SAMPLES), np.float32)
    if not peak:
        return probabilities
    gain = np.float32(min(_HEARD_PEAK / peak, _MAX_GAIN))
    hidden = cell = np.zeros(_STATE_SHAPE, np.float32)
    for start in starts:
        block = speech[max(start - _CONTEXT_SAMPLES, 0) : start + _BLOCK_SAMPLES][:, 0] * gain
        length = min(samples - start, _BLOCK_SAMPLES)
        block = np.pad(block, (0 if start else _CONTEXT_SAMPLES, -length % FRAME_SAMPLES))
        frames = sliding_window_view(block, _CONTEXT_SAMPLES + FRAME_SAMPLES)[::FRAME_SAMPLES].copy()
        found, hidden, cell = packaged_session("silero-vad", _WEIGHTS).run(
            None, {"input": frames, "h": hidden, "c": cell}
        )
        probabilities[start // FRAME_SAMPLES :][: len(frames)] = found.ravel()
    return probabilities
