"""Language codes and names, from Unicode's CLDR."""

import re
from functools import cache

from babel import Locale
from babel.core import get_global

_NOT_LANGUAGES = {"und", "mul", "zxx", "root"}
_NAMES_READ_IN = ("it", "nl", "es", "fr", "de", "en")  # if a name is ambiguous, the later language decides


@cache
def language_code(text: str) -> str | None:
    """`de` for `DE`, `de-AT`, `deu`, `German` or `Deutsch`; None for what is not a language."""
    text = text.strip().casefold()
    first = re.split(r"[-_(]", text)[0].strip()
    code = first if first in Locale("en").languages else get_global("language_aliases").get(first)
    code = code or _codes_by_name().get(text) or _codes_by_name().get(first)
    return None if code is None or code in _NOT_LANGUAGES else str(code).split("_")[0]


@cache
def language_name(code: str) -> str:
    """The English name."""
    return str(Locale("en").languages.get(code, code))


@cache
def _codes_by_name() -> dict[str, str]:
    return {
        name.casefold(): code for locale in _NAMES_READ_IN for code, name in Locale(locale).languages.items()
    }
