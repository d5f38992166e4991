"""Words and language for whole clips. Each model is loaded when a clip first needs it."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from packer.core.hardware import Placement
from packer.core.records import Recognition, Waveform
from packer.models.activity import Activity
from packer.models.asr import language
from packer.models.asr.recogniser import Recogniser, load_recogniser
from packer.models.asr.whisper.checkpoint import DETECTOR

if TYPE_CHECKING:
    from packer.models.asr.whisper.language import LanguageDetector

MODELS = ("parakeet", DETECTOR)  # the pinned weights that it may load


class Listener:
    def __init__(self, placement: Placement) -> None:
        self._placement = placement

    def listen(
        self,
        clips: Sequence[Waveform],
        activities: Sequence[Activity],
        stated: Sequence[str | None],
        advance: Callable[[int], None] = lambda seconds: None,
    ) -> list[Recognition]:
        """`stated` has each clip's language, if that is known. The rest is as for `Recogniser.recognise`."""
        if not clips:
            return []
        recognised = self._recogniser.recognise(clips, advance, activities)
        heard = [replace(one, text_languages=language.text_languages(one.words)) for one in recognised]
        doubtful = [
            index
            for index, one in enumerate(heard)
            if activities[index].voices and not language.is_settled(one, stated[index])
        ]
        if doubtful:
            samples = [language.speech_sample(clips[index], activities[index]) for index in doubtful]
            for index, odds in zip(doubtful, self._detector.detect(samples), strict=True):
                heard[index] = replace(heard[index], audio_languages=language.notable(odds))
        return heard

    @cached_property
    def _recogniser(self) -> Recogniser:
        return load_recogniser(self._placement)

    @cached_property
    def _detector(self) -> "LanguageDetector":
        from packer.models.asr.whisper.language import LanguageDetector

        return LanguageDetector(self._placement)


@cache
def shared_listener(placement: Placement) -> Listener:
    """One for a process, however many stages listen."""
    return Listener(placement)
