"""Word error rate, ignoring case and punctuation."""

import re
import unicodedata

from rapidfuzz.distance import Levenshtein

_STAGE_DIRECTION = re.compile(r"<\w[^<>]*>|\[[^\[\]]*\]")  # <sigh>, [laughter]
_WORD = re.compile(r"\w+")


def spoken_part(text: str) -> str:
    """A text without its stage directions."""
    spoken, directions = _STAGE_DIRECTION.subn(" ", text)
    return " ".join(spoken.split()) if directions else text


def comparable_words(text: str) -> list[str]:
    """The words of a text as they are compared: folded, without punctuation or stage directions."""
    text = spoken_part(unicodedata.normalize("NFKC", text)).casefold()
    return _WORD.findall(text.replace("'", "").replace("’", ""))


def word_errors(reference: str, heard: str) -> tuple[int, int]:
    """Returns the edit distance in words, and the number of words in the reference."""
    expected = comparable_words(reference)
    return Levenshtein.distance(expected, comparable_words(heard)), len(expected)


def word_error_rate(reference: str, heard: str) -> float:
    errors, words = word_errors(reference, heard)
    return errors / max(words, 1)
