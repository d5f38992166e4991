"""Words and language for whole clips. Each model is loaded when a clip first needs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from packer.core.hardware import Placement
from packer.core.records import Recognition, Waveform
from packer.models.activity import Activity
from packer.models.asr import language
from packer.models.asr.choice import Choice
from packer.models.asr.chunks import Speech
from packer.models.asr.recogniser import Recogniser, load_recogniser
from packer.models.pinned import PARAKEET, RETIMED

if TYPE_CHECKING:
    from packer.models.asr.whisper.aligner import Aligner
    from packer.models.asr.whisper.language import LanguageDetector
    from packer.models.asr.whisper.recogniser import WhisperRecogniser


_SURE_OF_LANGUAGE = 0.9
_SURE_OF_WORDS = 0.85


@dataclass(eq=False)
class _Clip:
    """One clip, and what has been heard in it so far."""

    audio: Waveform
    activity: Activity
    stated: str | None
    heard: Recognition = Recognition(())  # noqa: RUF009 (it is frozen)

    @property
    def language(self) -> str | None:
        return self.stated or language.spoken_language(self.heard)

    @property
    def speech(self) -> Speech:
        assert self.language  # a clip with a voice has been through the detector, or its text is plain
        return Speech(self.audio, self.activity, self.language)


def _detect(detector: "LanguageDetector", work: Sequence[_Clip]) -> None:
    samples = [language.speech_sample(one.audio, one.activity) for one in work]
    for one, odds in zip(work, detector.detect(samples), strict=True):
        one.heard = replace(one.heard, audio_languages=language.notable(odds))


def _is_unknown(one: _Clip) -> bool:
    """Whether nothing so far says which recogniser is the right one."""
    has_good_words = one.heard.words and one.heard.confidence >= _SURE_OF_WORDS
    return not (one.stated or has_good_words or max(one.heard.audio_languages.values()) >= _SURE_OF_LANGUAGE)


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
        choice, work = self._choice, list(map(_Clip, clips, activities, stated))
        self._by_parakeet([one for one in work if choice.starts_with_parakeet(one.stated)], advance)

        voiced = [one for one in work if one.activity.voices]
        doubtful = [
            one
            for one in voiced
            if (not one.stated or choice.starts_with_parakeet(one.stated))
            and not language.is_settled(one.heard, one.stated)
        ]
        if doubtful:
            _detect(self._detector, doubtful)
        if choice.name != PARAKEET and (unknown := list(filter(_is_unknown, doubtful))):
            _detect(self._second_detector, unknown)

        others = {one: one.language for one in voiced if not choice.starts_with_parakeet(one.language)}
        self._by_whisper([one for one in others if not choice.starts_with_parakeet(one.stated)], advance)
        self._by_whisper(
            [one for one in others if choice.starts_with_parakeet(one.stated)]
        )  # counted already
        # The larger models judge the language better, and told another one Whisper translates.
        self._by_whisper([one for one, told in others.items() if one.language != told])

        if choice.name == RETIMED and (
            rest := [one for one in voiced if one not in others and one.heard.words]
        ):
            timed = self.aligner.retime([one.speech for one in rest], [one.heard.words for one in rest])
            for one, words in zip(rest, timed, strict=True):
                one.heard = replace(one.heard, words=words, is_forced=True)
        return [one.heard for one in work]

    def _by_parakeet(self, work: Sequence[_Clip], advance: Callable[[int], None]) -> None:
        if work:
            found = self._parakeet.recognise(
                [one.audio for one in work], advance, [one.activity for one in work]
            )
            for one, heard in zip(work, found, strict=True):
                one.heard = replace(heard, text_languages=language.text_languages(heard.words))

    def _by_whisper(
        self, work: Sequence[_Clip], advance: Callable[[int], None] = lambda seconds: None
    ) -> None:
        if work:
            found = self._whisper.recognise([one.speech for one in work], advance)
            for one, heard in zip(work, found, strict=True):
                one.heard = replace(heard, audio_languages=heard.audio_languages or one.heard.audio_languages)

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

    @cached_property
    def _second_detector(self) -> "LanguageDetector":
        from packer.models.asr.whisper.language import LanguageDetector

        return LanguageDetector(self._placement, self.aligner.model)


@cache
def shared_listener(placement: Placement, choice: Choice) -> Listener:
    """One for a process, however many stages listen."""
    return Listener(placement, choice)
