"""Language codes, names and scripts, from Unicode's CLDR. Where MOSS has another name, that one is used."""

import re
from functools import cache

from babel import Locale
from babel.core import get_global

_NOT_LANGUAGES = {"und", "mul", "zxx", "root"}
_NAMES_READ_IN = ("it", "nl", "es", "fr", "de", "en")  # if a name is ambiguous, the later language decides
_MOSS_NAMES = {"fa": "Persian (Farsi)", "fil": "Tagalog"}
_OTHER_NAMES = dict.fromkeys(("mandarin", "mandarin chinese", "putonghua", "普通话", "中文"), "zh")
_OTHER_NAMES["farsi"] = "fa"
# Speech that is labelled as the Chinese of Hong Kong or Macau, as in Common Voice, is Cantonese.
_CANTONESE = re.compile(r"(zh|chinese)\b.*\b(yue|cantonese|hk|mo|hong kong)\b|粵語|粤语|廣東話")


@cache
def language_code(text: str) -> str | None:
    """`de` for `DE`, `de-AT`, `deu`, `German` or `Deutsch`; None for what is not a language."""
    text = text.strip().casefold()
    if _CANTONESE.match(text.replace("_", "-")):
        return "yue"
    first = re.split(r"[-_(]", text)[0].strip()
    code = first if first in Locale("en").languages else get_global("language_aliases").get(first)
    code = code or _codes_by_name().get(text) or _codes_by_name().get(first)
    return None if code is None or code in _NOT_LANGUAGES else str(code).split("_")[0]


@cache
def language_name(code: str) -> str:
    """The English name, as MOSS spells it."""
    return _MOSS_NAMES.get(code) or str(Locale("en").languages.get(code, code))


@cache
def language_script(code: str) -> str:
    """The ISO 15924 code of the script that the language is usually written in, such as `Latn` or `Jpan`."""
    return str(get_global("likely_subtags").get(code, "und_Latn").split("_")[1])


def is_unspaced(code: str) -> bool:
    """Whether the language is written without spaces between its words."""
    return language_script(code) in ("Hans", "Hant", "Jpan", "Khmr", "Laoo", "Mymr", "Thai", "Tibt")


@cache
def _codes_by_name() -> dict[str, str]:
    return {
        name.casefold(): code for locale in _NAMES_READ_IN for code, name in Locale(locale).languages.items()
    } | _OTHER_NAMES
