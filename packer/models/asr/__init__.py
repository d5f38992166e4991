"""Speech to timed words. torch is imported only when the model loads."""

from packer.models.asr.recogniser import LANGUAGES, RECOGNISER_VERSION, Recogniser, load_recogniser
from packer.models.asr.transcript import time_transcript

__all__ = ["LANGUAGES", "RECOGNISER_VERSION", "Recogniser", "load_recogniser", "time_transcript"]
