"""Word error rate, ignoring case and punctuation."""

import re
import unicodedata

from rapidfuzz.distance import Levenshtein

_STAGE_DIRECTION = re.compile(r"<[^<>]*>|\[[^\[\]]*\]")  # <sigh>, [laughter]
_WORD = re.compile(r"\w+")


def comparable_words(text: str) -> list[str]:
    """The words of a text as they are compared: folded, without punctuation or stage directions."""
    text = _STAGE_DIRECTION.sub(" ", unicodedata.normalize("NFKC", text)).casefold()
    return _WORD.findall(text.replace("'", "").replace("’", ""))


def word_errors(reference: str, heard: str) -> tuple[int, int]:
    """Edits needed, and words in the reference."""
    expected = comparable_words(reference)
    return Levenshtein.distance(expected, comparable_words(heard)), len(expected)


def word_error_rate(reference: str, heard: str) -> float:
    errors, words = word_errors(reference, heard)
    return errors / max(words, 1)
