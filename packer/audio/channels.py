"""A recording's channels as one or two that can be added up without losing the voice."""

import numpy as np

from packer.core.records import Samples

_OPPOSED = -0.8  # a correlation that no room gives: one wire or one sign is the wrong way round
_ALIGNED = 0.3
_STRIDE = 7  # every seventh sample is plenty to judge by


class Mixer:
    """Turns over a channel that would cancel the loudest one, and averages more than two."""

    def __init__(self) -> None:
        # Kept from block to block, so that a channel does not flip back in every pause.
        self._inverted: set[int] = set()

    def mix(self, samples: Samples) -> Samples:
        channels = samples.shape[1]
        if channels == 1:
            return samples
        signs = self._signs(channels)
        some = np.array(samples[::_STRIDE].T, order="C")
        some -= some.mean(axis=1, keepdims=True)
        power = np.einsum("cs,cs->c", some, some)
        # Of two channels the left is kept as it is, so that equal ones never trade places.
        lead = 0 if channels == 2 else int(power.argmax())
        shared = np.einsum("cs,s->c", some, some[lead]) * signs[lead]
        scale = np.sqrt(power * power[lead])
        self._inverted |= set(np.flatnonzero(shared < _OPPOSED * scale).tolist())
        self._inverted -= set(np.flatnonzero(shared > _ALIGNED * scale).tolist())
        if self._inverted:
            samples = samples * self._signs(channels)
        return samples if channels == 2 else samples.mean(axis=1, keepdims=True)

    def _signs(self, channels: int) -> Samples:
        return np.array([-1 if channel in self._inverted else 1 for channel in range(channels)], np.float32)
