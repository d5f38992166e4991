"""Bytes to samples, and samples to files."""

from packer.audio.decoding import Audio, decode, is_audio, stream
from packer.audio.resampling import Resampler, convert
from packer.audio.writing import write

AUDIO_VERSION = 2  # raise it with any change to which samples a file decodes to
LIBRARIES = ("av", "soxr")  # the distributions that decide those samples

__all__ = [
    "AUDIO_VERSION",
    "LIBRARIES",
    "Audio",
    "Resampler",
    "convert",
    "decode",
    "is_audio",
    "stream",
    "write",
]
