"""How a written word may be spoken, so that "325 €" can be compared with "dreihundertfünfundzwanzig Euro"."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from rapidfuzz.distance import LCSseq, Levenshtein

from packer.core.scripts import in_one_spelling
from packer.core.text import is_abbreviation

if TYPE_CHECKING:
    from unicode_rbnf import RbnfEngine

# Letters that may be spoken beyond the written ones.
_SYMBOL_LETTERS = 12  # "greater than"
_SHORT_FORM_LETTERS = 14  # "kilometres", "und so weiter"
_SEPARATOR_LETTERS = 6  # "point", "Uhr"
_LONG_NUMBER_LETTERS = 3  # "and"
_DIGIT_LETTERS = 8  # in a language whose numbers cannot be spelled

_MAX_DIGITS = 15
_SPOKEN_PUNCTUATION = "%‰&§#@"
_NUMBER = re.compile(r"(\d{1,3}(?:[.,']\d{3})+(?!\d)|\d+)(?:st|nd|rd|th)?")
_SEPARATOR = re.compile(r"(?<=\d)[-–.,:/](?=\d)")
_ROMAN = re.compile(r"(?=[IVXL]{2})(XL|L?X{0,3})(IX|IV|V?I{0,3})\W*")
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50}
_SHORT_FORM = re.compile(r"\W*(?:[^\W\d]{1,5}\.|[b-df-hj-np-tv-xzб-джзк-нп-тф-щ/]{1,4})\W*", re.I)
_READINGS = ("cardinal", "year", "ordinal", "digits")


class Spelling(NamedTuple):
    key: str  # equal for two words only if they are written alike, apart from case and punctuation
    forms: tuple[str, ...]  # the letters that may be spoken, the likeliest first
    unwritten: int = 0  # how many more letters may be spoken
    may_be_short: bool = False  # for any word that holds its letters, as "km" is

    @property
    def letters(self) -> int:
        """Roughly how long it takes to say."""
        return len(self.forms[0]) + self.unwritten // 3

    @property
    def is_plain(self) -> bool:
        return len(self.forms) == 1 and not self.unwritten and not self.may_be_short


def folded(text: str) -> str:
    """The letters, digits and marks of a text, in one case."""
    text = in_one_spelling(unicodedata.normalize("NFKC", text).casefold())
    return "".join(char for char in text if unicodedata.category(char)[0] in "LNM")


@lru_cache(maxsize=1 << 16)
def spelling(word: str, language: str | None) -> Spelling:
    symbols = "".join(
        char for char in word if char in _SPOKEN_PUNCTUATION or unicodedata.category(char) in ("Sc", "Sm")
    ) + "°" * word.count("°")
    forms = [folded(word)]
    key = forms[0] + symbols
    unwritten = _SYMBOL_LETTERS * min(len(symbols), 2) + _SHORT_FORM_LETTERS * is_abbreviation(word)
    if roman := _ROMAN.fullmatch(word):
        forms += _spelled_out(str(_roman_value(roman[1] + roman[2])), language)
    elif digits := sum(map(str.isdecimal, word)):
        unwritten += _SEPARATOR_LETTERS * len(_SEPARATOR.findall(word)) + _LONG_NUMBER_LETTERS * (digits > 2)
        unwritten += _SHORT_FORM_LETTERS * any(map(str.isalpha, _NUMBER.sub("", word)))  # "5kg"
        if not (spelled := _spelled_out(word, language)):
            spelled, unwritten = [folded(_NUMBER.sub("", word))], unwritten + _DIGIT_LETTERS * digits
        forms = [*spelled, *forms]
    return Spelling(key, tuple(dict.fromkeys(forms)), unwritten, bool(_SHORT_FORM.fullmatch(word)))


def letter_errors(one: Sequence[Spelling], other: Sequence[Spelling]) -> tuple[int, int]:
    """The wrong letters between two runs of words at their closest, and the unwritten ones taken as right."""
    if all(word.is_plain for word in (*one, *other)):
        return Levenshtein.distance(*("".join(word.forms[0] for word in run) for run in (one, other))), 0
    found = []
    for ours, theirs in product(_forms(one), _forms(other)):
        short, long, run = (ours, theirs, one) if len(ours) < len(theirs) else (theirs, ours, other)
        allowed = sum(word.unwritten for word in run)
        if len(run) == 1 and run[0].may_be_short and _abbreviates(short, long):
            allowed = max(allowed, _SHORT_FORM_LETTERS)
        unwritten = min(allowed, len(long) - len(short))
        found.append((Levenshtein.distance(short, long) - unwritten, unwritten))
    return min(found)


def _abbreviates(short: str, long: str) -> bool:
    return short[:1] == long[:1] and LCSseq.similarity(short, long) == len(short)


def _forms(run: Sequence[Spelling]) -> list[str]:
    """All of a run's numbers are read in the same way, which keeps the forms few."""
    count = max(len(word.forms) for word in run)
    return ["".join(word.forms[min(index, len(word.forms) - 1)] for word in run) for index in range(count)]


def _roman_value(numeral: str) -> int:
    values = [_ROMAN_VALUES[char] for char in numeral]
    return sum(-one if one < other else one for one, other in zip(values, [*values[1:], 0], strict=True))


def _spelled_out(word: str, language: str | None) -> list[str]:
    """The word with its numbers in each reading that Unicode's CLDR has for the language."""
    from unicode_rbnf.engine import FormatPurpose, RbnfError

    def read(engine: "RbnfEngine", reading: str, number: re.Match[str]) -> str:
        digits = folded(number[1])
        if reading == "digits" or len(digits) > _MAX_DIGITS:
            return "".join(engine.format_number(int(digit)).text for digit in digits)
        return engine.format_number(int(digits), FormatPurpose[reading.upper()]).text

    if not (engine := _engine(language)):
        return []
    forms = []
    for reading in _READINGS:
        try:
            forms.append(folded(_NUMBER.sub(partial(read, engine, reading), word)))
        except (RbnfError, ValueError):  # the language has no such reading
            continue
    return forms


@cache
def _engine(language: str | None) -> "RbnfEngine | None":
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(language) if language in RbnfEngine.get_supported_languages() else None
