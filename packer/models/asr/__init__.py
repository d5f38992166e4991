"""Speech to timed words. torch is imported only when the model loads."""

from packer.models.asr.recogniser import LANGUAGES, RECOGNISER_VERSION, Recogniser, load_recogniser

__all__ = ["LANGUAGES", "RECOGNISER_VERSION", "Recogniser", "load_recogniser"]
