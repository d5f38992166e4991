"""The words that the recogniser hears, for clips that come without timed words."""

from collections.abc import Iterator, Sequence

import msgspec
import pyarrow.compute as pc

from packer.core.arrays import Mask, to_numpy
from packer.core.hardware import Placement
from packer.core.languages import language_name
from packer.core.records import Recognition
from packer.corpus import Corpus
from packer.models import asr
from packer.models.pinned import pinned_models
from packer.pipeline.stages.stage import Advance, Stage, StageInput

_decode = msgspec.msgpack.Decoder(Recognition).decode


class Recognising(Stage, frozen=True):
    name = "words"
    activity = "Recognising"
    on_device = True
    libraries = ("torch", "transformers")

    def identity(self) -> object:
        return pinned_models()["parakeet"].revision, asr.RECOGNISER_VERSION

    def wanted(self, corpus: Corpus) -> Mask:
        return ~to_numpy(corpus["has_words"])

    def refusals(self, corpus: Corpus) -> Iterator[tuple[Mask, str]]:
        for code in set(corpus["language"].unique().drop_null().to_pylist()) - asr.LANGUAGES:
            speaks = to_numpy(pc.equal(corpus["language"], code).fill_null(False))
            reason = f"Parakeet does not know {language_name(code)}; give timed words for this clip"
            yield speaks & self.wanted(corpus), reason

    def pinned_models(self) -> tuple[str, ...]:
        return ("parakeet",)

    def load(self, placement: Placement) -> asr.Recogniser:
        return asr.load_recogniser(placement)

    def run(self, model: asr.Recogniser, clips: Sequence[StageInput], advance: Advance) -> list[bytes]:
        return list(map(msgspec.msgpack.encode, model.recognise([clip.audio for clip in clips], advance)))

    def result(self, stored: bytes) -> Recognition:
        return _decode(stored)
