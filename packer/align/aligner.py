"""From whole recordings to timed words."""

from collections.abc import Callable, Sequence
from itertools import islice

from packer.align.levels import measure_levels
from packer.align.order import in_order
from packer.align.pieces import Piece, split
from packer.hardware import Placement
from packer.records import Recognition, Waveform, Word
from packer.timebase import SPEECH_RATE, to_seconds

ALIGNER_VERSION = 1  # raise it whenever the same audio may give other words or times: it keys the cache

LANGUAGES = frozenset({
    "bg", "cs", "da", "de", "el", "en", "es", "et", "fi", "fr", "hr", "hu", "it",
    "lt", "lv", "mt", "nl", "pl", "pt", "ro", "ru", "sk", "sl", "sv", "uk",
})  # fmt: skip


class Aligner:
    def __init__(self, transcribe: Callable[[Sequence[Piece]], list[list[Word]]]) -> None:
        self._transcribe = transcribe

    def recognise(self, clips: Sequence[Waveform]) -> list[Recognition]:
        """The words of each clip, float32 `[samples, 1]` at SPEECH_RATE."""
        pieces = [split(clip, measure_levels(clip)) for clip in clips]
        heard = iter(self._transcribe([piece for own in pieces for piece in own]))
        results = []
        for clip, own in zip(clips, pieces, strict=True):
            words = [
                Word(word.text, word.start, word.end, round(word.start, 3), round(word.end, 3))
                for found in islice(heard, len(own))
                for word in found
            ]
            results.append(Recognition(in_order(words, to_seconds(clip.shape[0], SPEECH_RATE))))
        return results


def load_aligner(placement: Placement) -> Aligner:
    from packer.align.parakeet import Parakeet

    return Aligner(Parakeet(placement).transcribe)
