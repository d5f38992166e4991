"""The inputs of the stored vectors in tests/data/ears."""

import numpy as np

from packer.core.timebase import SPEECH_RATE

# In samples. Odd and even numbers of feature columns; one window, two that nearly coincide, and three.
FULL_SIZE = (1600, 1777, 20_963, 48_000)
NARROW = (1600, 1777, 116_805, 480_000, 480_001, 497_003, 880_000, 1_120_000)
SENTENCES = [(0.05, 1.234), (1.5, 1.5), (2.0, 2.01), (3.0, 7.3)]  # of the clip of 116,805 samples


def babble(samples):
    """Mono `[samples, 1]`: syllables of a gliding tone with harmonics, over faint noise."""
    rng, time_s = np.random.default_rng(samples), np.arange(samples) / SPEECH_RATE
    knots_s = np.arange(0, time_s[-1] + 0.2, 0.1)
    hz, level = (
        np.interp(time_s, knots_s, rng.uniform(*ends, len(knots_s))) for ends in ((90, 300), (-0.1, 0.2))
    )
    phase = 2 * np.pi * hz.cumsum() / SPEECH_RATE
    voice = level.clip(min=0) * sum(np.sin(n * phase) / n for n in range(1, 6))
    return (voice + rng.uniform(-0.005, 0.005, samples)).astype(np.float32)[:, None]
