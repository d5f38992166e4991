"""What refining recognised words and timing a transcript have in common."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from packer.errors import ClipError
from packer.records import Word

_LETTERS_A_DIGIT = 4  # "1455" takes about as long as "fourteen fifty-five"


def spoken_length(text: str) -> int:
    """Roughly how long a text takes to say, in letters."""
    return sum(_LETTERS_A_DIGIT if char.isdigit() else char.isalpha() for char in text)


def in_order(words: Sequence[Word], duration_s: float, shortest_ms: int) -> tuple[Word, ...]:
    """The words at whole milliseconds, each with a length, none overlapping, all inside the clip."""
    if not words:
        return ()
    duration_ms = int(duration_s * 1000)
    shortest = min(shortest_ms, duration_ms // len(words))
    if not shortest:
        raise ClipError(f"{len(words)} words cannot be spoken in {duration_s:.3f} s")
    edges = np.rint([edge * 1000 for word in words for edge in (word.start, word.end)])
    # With each word's least length taken out, the edges only have to be sorted.
    reserved = shortest * ((np.arange(len(edges)) + 1) // 2)
    edges = np.maximum.accumulate(np.clip(edges - reserved, 0, duration_ms - reserved[-1])) + reserved
    spans = (edges / 1000).reshape(-1, 2).tolist()
    return tuple(replace(word, start=start, end=end) for word, (start, end) in zip(words, spans, strict=True))
