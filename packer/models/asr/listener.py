"""Words and language for whole clips. Each model is loaded when a clip first needs it."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from packer.core.hardware import Placement
from packer.core.records import Recognition, Waveform
from packer.models.activity import Activity
from packer.models.asr import language
from packer.models.asr.choice import RETIMED, Choice
from packer.models.asr.chunks import Speech
from packer.models.asr.recogniser import Recogniser, load_recogniser

if TYPE_CHECKING:
    from packer.models.asr.whisper.aligner import Aligner
    from packer.models.asr.whisper.language import LanguageDetector
    from packer.models.asr.whisper.recogniser import WhisperRecogniser


class Listener:
    def __init__(self, placement: Placement, choice: Choice | None = None) -> None:
        self._placement = placement
        self._choice = choice or Choice()

    def listen(
        self,
        clips: Sequence[Waveform],
        activities: Sequence[Activity],
        stated: Sequence[str | None],
        advance: Callable[[int], None] = lambda seconds: None,
    ) -> list[Recognition]:
        """`stated` has each clip's language, if that is known. The rest is as for `Recogniser.recognise`."""
        choice, heard = self._choice, [Recognition(())] * len(clips)
        if first := [index for index, code in enumerate(stated) if choice.starts_with_parakeet(code)]:
            found = self._parakeet.recognise(
                [clips[i] for i in first], advance, [activities[i] for i in first]
            )
            for index, one in zip(first, found, strict=True):
                heard[index] = replace(one, text_languages=language.text_languages(one.words))

        # Whisper's text settles nothing: told the wrong language, it translates.
        doubtful = [
            index
            for index, one in enumerate(heard)
            if activities[index].voices and not language.is_settled(one, stated[index])
        ]
        if doubtful:
            samples = [language.speech_sample(clips[index], activities[index]) for index in doubtful]
            for index, odds in zip(doubtful, self._detector.detect(samples), strict=True):
                heard[index] = replace(heard[index], audio_languages=language.notable(odds))

        speeches = {
            index: Speech(clips[index], activities[index], code)
            for index, one in enumerate(heard)
            if activities[index].voices and (code := stated[index] or language.spoken_language(one))
        }
        others = {i: one for i, one in speeches.items() if not choice.starts_with_parakeet(one.language)}
        for is_first in (True, False):  # the seconds of a clip that Parakeet has heard are counted already
            if own := {index: one for index, one in others.items() if (index not in first) == is_first}:
                found = self._whisper.recognise(list(own.values()), advance if is_first else lambda _: None)
                for index, one in zip(own, found, strict=True):
                    heard[index] = replace(one, audio_languages=heard[index].audio_languages)

        if choice.name == RETIMED and (rest := [i for i in speeches if i not in others and heard[i].words]):
            timed = self.aligner.retime([speeches[i] for i in rest], [heard[i].words for i in rest])
            for index, words in zip(rest, timed, strict=True):
                heard[index] = replace(heard[index], words=words, is_forced=True)
        return heard

    @cached_property
    def aligner(self) -> "Aligner":
        from packer.models.asr.whisper.aligner import Aligner

        return Aligner(self._placement)

    @cached_property
    def _parakeet(self) -> Recogniser:
        return load_recogniser(self._placement)

    @cached_property
    def _whisper(self) -> "WhisperRecogniser":
        from packer.models.asr.whisper.recogniser import WhisperRecogniser

        return WhisperRecogniser(self._placement, self.aligner, self._choice.folder)

    @cached_property
    def _detector(self) -> "LanguageDetector":
        from packer.models.asr.whisper.language import LanguageDetector

        return LanguageDetector(self._placement)


@cache
def shared_listener(placement: Placement, choice: Choice) -> Listener:
    """One for a process, however many stages listen."""
    return Listener(placement, choice)
