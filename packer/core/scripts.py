"""What differs between writing systems: how long a character takes to say, and which spellings are one."""

import re
import unicodedata
from functools import cache
from typing import Any

_HAN = "\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_HAS_HAN = re.compile(f"[{_HAN}]")
# The vowel points of Arabic and Hebrew, which most texts leave out, and the stroke that stretches a word.
_OPTIONAL = re.compile("[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0640\u064b-\u0652\u0670]")
_SAME_LETTERS = str.maketrans("أإآٱيىك", "ااااییک")  # Arabic and Persian keyboards differ in these
# Whisper writes Cantonese speech in standard Chinese, and these words are most of the difference.
_STANDARD_CHINESE = str.maketrans("呢嗰唔冇嘅系喺佢哋咗啲睇讲嚟畀", "这那不没的是在他们了些看说来给")

# How many Latin letters a character is worth. Heuristics, set so that read speech has about the same tempo.
_LETTERS_A_CHARACTER = [
    (re.compile(f"[{characters}]"), letters)
    for characters, letters in (
        ("\x00-\u058f\u10a0-\u10ff\u1e00-\u1fff", 1.0),  # Latin, Greek, Cyrillic, Armenian and Georgian
        ("\u0590-\u06ff\u0750-\u077f", 1.3),  # Hebrew and Arabic, which write few vowels
        ("\u0900-\u0dff", 1.15),  # the scripts of India and Sri Lanka
        ("\u0e00-\u109f\u1780-\u17ff", 1.0),  # Thai, Lao, Tibetan, Myanmar and Khmer
        ("\u1200-\u137f", 1.8),  # Ethiopic
        ("\u3040-\u30ff", 1.8),  # kana: a mora
        ("\uac00-\ud7a3", 2.4),  # Hangul: a syllable
        (_HAN, 3.0),
    )
]
_LETTERS_A_DIGIT = 4


def spoken_letters(text: str) -> float | None:
    """How long a text takes to say, in Latin letters. None if it has a script for which that is not known."""
    if text.isascii():
        return sum(map(str.isalpha, text)) + _LETTERS_A_DIGIT * sum(map(str.isdigit, text))
    letters = list(map(_letters, _OPTIONAL.sub("", unicodedata.normalize("NFKC", text))))
    return None if None in letters else sum(filter(None, letters))


@cache
def _letters(char: str) -> float | None:
    if char.isdecimal():
        return _LETTERS_A_DIGIT
    if not char.isalnum() and (unicodedata.category(char)[0] != "M" or char < "\u0900"):
        return 0
    return next((letters for script, letters in _LETTERS_A_CHARACTER if script.match(char)), None)


def in_one_spelling(text: str) -> str:
    """For comparing: without optional vowel points, and in simplified standard Chinese."""
    if text.isascii():
        return text
    text = _OPTIONAL.sub("", text).translate(_SAME_LETTERS)
    return _HAS_HAN.sub(lambda found: _simplified(found[0]), text)


def is_right_to_left(text: str) -> bool:
    """Whether most of its letters are."""
    if text.isascii():
        return False
    kinds = list(map(unicodedata.bidirectional, text))
    return kinds.count("R") + kinds.count("AL") > kinds.count("L")


@cache
def _simplified(char: str) -> str:
    return str(_to_simplified().convert(char)).translate(_STANDARD_CHINESE)


@cache
def _to_simplified() -> Any:
    from opencc import OpenCC

    return OpenCC("t2s")
