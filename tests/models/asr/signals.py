"""Made-up speech whose true times are known."""

import numpy as np

from packer.core.records import Word
from packer.core.timebase import SPEECH_RATE
from packer.models import vad
from packer.models.activity import Activity
from packer.models.sound import Sound, Span, steps


def bursts(spans, duration_s, noise=1e-4, rate=SPEECH_RATE):
    """`[samples, 1]`: a buzz with the rhythm of syllables in each span, over steady noise."""
    time = np.arange(round(duration_s * rate)) / rate
    samples = np.random.default_rng(0).normal(0, noise, len(time))
    for start, end in spans:
        part = slice(round(start * rate), round(end * rate))
        buzz = sum(np.sin(2 * np.pi * 140 * harmonic * time[part]) / harmonic for harmonic in range(1, 20))
        samples[part] += 0.1 * buzz * np.where((time[part] - start) % 0.3 < 0.24, 1, 0.05)
    return samples.astype(np.float32)[:, None]


def voiced(spans, duration_s):
    """The activity of a clip that has a voice in these spans, and silence elsewhere."""
    middles_s = (np.arange(np.ceil(duration_s / vad.FRAME_S)) + 0.5) * vad.FRAME_S
    percent = sum((100 * ((start <= middles_s) & (middles_s < end)) for start, end in spans), 0 * middles_s)
    sound = Sound(np.zeros(steps(duration_s), np.int8), [Span(*span) for span in spans])
    return Activity(sound, percent.astype(np.uint8))


def spoken(text, start=0.0, word_s=0.4):
    """Words of one length, end to end."""
    return [
        Word(token, round(start + index * word_s, 3), round(start + (index + 1) * word_s, 3))
        for index, token in enumerate(text.split())
    ]


def assert_well_formed(words, duration_s):
    edges = [0, *(edge for word in words for edge in (word.start, word.end)), duration_s]
    assert edges == sorted(edges)
    assert all(word.start < word.end for word in words)
    assert all(edge == round(edge, 3) for edge in edges[:-1])
