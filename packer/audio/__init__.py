"""Bytes to samples, and samples to files."""

from packer.audio.decoding import Audio, decode, is_audio, stream
from packer.audio.resampling import Resampler, convert
from packer.audio.writing import write

__all__ = ["Audio", "Resampler", "convert", "decode", "is_audio", "stream", "write"]
