"""From whole recordings to timed words: cut, recognise, listen again where words are missing, refine."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from packer.core.hardware import Placement
from packer.core.records import Recognition, Waveform, Word
from packer.core.text import comparable_words
from packer.core.timebase import SPEECH_RATE, to_seconds
from packer.models.asr.chunks import CHUNK_S, Chunk, split, wordless_sound
from packer.models.asr.timing import refine
from packer.models.sound import Span, find_sound

RECOGNISER_VERSION = 1  # raise it whenever the same audio may give other words or times: it keys the cache
UNRECOGNISED_SPEECH = "unrecognised_speech"

LANGUAGES = frozenset({
    "bg", "cs", "da", "de", "el", "en", "es", "et", "fi", "fr", "hr", "hu", "it",
    "lt", "lv", "mt", "nl", "pl", "pt", "ro", "ru", "sk", "sl", "sv", "uk",
})  # fmt: skip

_PASSES_S = (CHUNK_S, CHUNK_S / 2, CHUNK_S / 4)  # what was missed is tried again in ever shorter chunks
_LAUGHTER = re.compile(r"[aeo]?h+|a?(h[aeiou]){2,}h?|hah?")

Transcribe = Callable[[Sequence[Chunk], Callable[[Chunk], None]], list[list[Word]]]


class _Hearing:
    """One clip, and what has been heard in it so far."""

    def __init__(self, clip: Waveform) -> None:
        self._words: list[Word] = []
        self._alphabets: set[str] = set()
        self._clip = clip
        self._duration_s = to_seconds(clip.shape[0], SPEECH_RATE)
        self._sound = find_sound(clip)
        self._tried: set[Span] = set()

    def next_chunks(self, chunk_s: float) -> list[Chunk]:
        open_spans = self._missed() if self._tried else [Span(0.0, self._duration_s)]
        spans = [span for whole in open_spans for span in split(whole, self._sound, chunk_s)]
        chunks = [Chunk.of(self._clip, span) for span in spans if span not in self._tried]
        self._tried.update(spans)
        return chunks

    def add(self, words: Sequence[Word], is_retry: bool) -> None:
        """Asked again, the model may spell out a laugh, or make words of noise in another alphabet."""
        if is_retry:
            said = comparable_words(" ".join(word.text for word in words))
            if all(map(_LAUGHTER.fullmatch, said)) or (
                self._alphabets and _alphabets(words) - self._alphabets
            ):
                return
        self._words += words
        self._alphabets |= _alphabets(words)

    def result(self) -> Recognition:
        flags = (UNRECOGNISED_SPEECH,) if self._missed() else ()
        words = sorted(self._words, key=lambda word: word.start)
        return Recognition(refine(words, self._sound.bursts, self._duration_s), flags)

    def _missed(self) -> list[Span]:
        return wordless_sound(self._words, self._sound, self._duration_s)


def _alphabets(words: Sequence[Word]) -> set[str]:
    return {unicodedata.name(char).split()[0] for word in words for char in word.text if char.isalpha()}


class Recogniser:
    def __init__(self, transcribe: Transcribe) -> None:
        self._transcribe = transcribe

    def recognise(
        self, clips: Sequence[Waveform], advance: Callable[[int], None] = lambda seconds: None
    ) -> list[Recognition]:
        """The words of each clip, which is float32 `[samples, 1]` at SPEECH_RATE and of any length.

        `advance` is told the whole seconds of audio just heard for the first time.
        """

        def count(chunk: Chunk) -> None:
            if not is_retry:
                advance(chunk.end // SPEECH_RATE - chunk.start // SPEECH_RATE)

        hearings = [_Hearing(clip) for clip in clips]
        for chunk_s in _PASSES_S:
            is_retry = chunk_s < CHUNK_S
            work = [(hearing, chunk) for hearing in hearings for chunk in hearing.next_chunks(chunk_s)]
            heard = self._transcribe([chunk for _, chunk in work], count)
            for (hearing, _), words in zip(work, heard, strict=True):
                hearing.add(words, is_retry)
        return [hearing.result() for hearing in hearings]


def load_recogniser(placement: Placement) -> Recogniser:
    from packer.models.asr.parakeet import Parakeet

    return Recogniser(Parakeet(placement).transcribe)
