"""Samples, frames and seconds, converted in one place."""

SPEECH_RATE = 16_000  # Hz, mono: what recognition and measurement listen to
STEP_BACK_S = 0.5  # a word that starts further before the last one is out of order
PAUSE_S = 0.20  # a shorter gap between words is not a pause
OVERRUN_S = 0.1  # MP3 decoders disagree by this much on a clip's length


def frame_count(samples: int, frame_samples: int) -> int:
    """The number of frames needed for all samples. The last frame may be partly padding."""
    return -(-samples // frame_samples)


def to_seconds(samples: int, rate: int) -> float:
    return samples / rate


def to_samples(seconds: float, rate: int) -> int:
    return round(seconds * rate)
