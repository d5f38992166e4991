"""The words that the recogniser hears, and the language that they are in."""

from collections.abc import Iterator, Sequence
from itertools import compress

import msgspec
import pyarrow.compute as pc

from packer.core.arrays import Mask, to_numpy
from packer.core.errors import ClipError
from packer.core.hardware import Placement
from packer.core.languages import language_name
from packer.core.records import Recognition
from packer.corpus import Corpus
from packer.instruction.checks import CHECKS_VERSION, needs_listening
from packer.models import asr
from packer.models.asr.listener import MODELS, Listener, shared_listener
from packer.models.pinned import pinned_models
from packer.pipeline.stages.stage import Advance, Stage, StageInput

_decode = msgspec.msgpack.Decoder(Recognition | None).decode


class Recognising(Stage, frozen=True):
    """For clips that come without timed words."""

    name = "words"
    activity = "Recognising"
    on_device = True
    libraries = ("torch", "transformers", "py3langid")
    needs = ("activity",)
    columns = ("language",)
    measures = ("text_wer",)  # this needs the transcript, so `compose` works it out

    def identity(self) -> object:
        return [pinned_models()[name].revision for name in MODELS], asr.RECOGNISER_VERSION

    def wanted(self, corpus: Corpus) -> Mask:
        return ~to_numpy(corpus["has_words"])

    def refusals(self, corpus: Corpus) -> Iterator[tuple[Mask, str]]:
        for code in set(corpus["language"].unique().drop_null().to_pylist()) - asr.LANGUAGES:
            speaks = to_numpy(pc.equal(corpus["language"], code).fill_null(False))
            reason = f"Parakeet does not know {language_name(code)}; give timed words for this clip"
            yield speaks & ~to_numpy(corpus["has_words"]), reason

    def pinned_models(self) -> tuple[str, ...]:
        return MODELS

    def load(self, placement: Placement) -> Listener:
        return shared_listener(placement)

    def run(self, model: Listener, clips: Sequence[StageInput], advance: Advance) -> list[bytes]:
        activities, stated = [c.results["activity"] for c in clips], [c.cells["language"] for c in clips]
        heard = model.listen([clip.audio for clip in clips], activities, stated, advance)
        return list(map(msgspec.msgpack.encode, heard))

    def result(self, stored: bytes) -> Recognition | None:
        return _decode(stored)


class CheckingWords(Recognising, frozen=True):
    """For clips with timed words. Most raise no doubt: their result is None, and no model loads for them."""

    name = "checked_words"
    activity = "Checking words"
    uses_notes = True

    def identity(self) -> object:
        return super().identity(), CHECKS_VERSION

    def wanted(self, corpus: Corpus) -> Mask:
        return to_numpy(pc.and_not(corpus["has_words"], corpus["has_events"]))

    def run(self, model: Listener, clips: Sequence[StageInput], advance: Advance) -> list[bytes]:
        doubts = list(map(_raises_doubt, clips))
        heard = iter(super().run(model, list(compress(clips, doubts)), advance))
        return [next(heard) if doubt else msgspec.msgpack.encode(None) for doubt in doubts]


def _raises_doubt(clip: StageInput) -> bool:
    language = clip.cells["language"]
    if not clip.notes or not clip.notes.words or (language and language not in asr.LANGUAGES):
        return False
    try:
        return needs_listening(clip.notes, clip.results["activity"], clip.audio.duration_s, language)
    except ClipError:  # its times are broken, which composing reports
        return False
