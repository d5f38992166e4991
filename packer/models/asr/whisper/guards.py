"""What Whisper is known to get wrong, told from the text that it gives for a chunk."""

from functools import cache
from typing import Any

import regex

from packer.core.languages import language_script
from packer.core.text import comparable_words
from packer.models.activity import Activity
from packer.models.asr.whisper.forcing import Forced
from packer.models.sound import Span

# Where a language's script is several of Unicode's, or the language has two.
_SCRIPTS = {"Hans": "Hani", "Hant": "Hani", "Jpan": "Hani Hira Kana", "Kore": "Hang Hani"}
_SECOND_SCRIPTS = {"sr": "Latn", "uz": "Cyrl", "az": "Cyrl", "tk": "Cyrl"}
_LETTER = regex.compile(r"\p{L}")

_CHARACTERS_A_SECOND = 35  # an auctioneer stays under this
_SPARE_CHARACTERS = 10

_FEW_LETTERS = 15  # a name or a brand may be all that a chunk holds
_LEAST_OWN_SHARE = 0.2  # of the letters; one Chinese character does the work of several Latin ones
# Common in English, and no word in the other languages that Whisper writes in Latin letters.
_ENGLISH = frozenset("the and that this with you your what they would which there were are".split())  # noqa: SIM905
_MOST_ENGLISH_SHARE = 0.15
_FEW_ENGLISH_WORDS = 2

_LEAST_VOICE_S = 0.1
_SURE_S, _SURE_SHARE = 0.4, 0.5  # the voice detector must be sure for so long, or of so much of the voice
_MOST_NO_SPEECH = 0.6
_LEAST_CLOSENESS = 0.65  # true texts have 0.7 or more; another text seldom does, unless it is short

_HAN_OR_KANA = r"[\p{scx=Hani}\p{scx=Hira}\p{scx=Kana}]"
_NARROW_MARK = regex.compile(rf"(?<={_HAN_OR_KANA})[,?!:;]")
_ENDS_UNSPACED = regex.compile(rf"{_HAN_OR_KANA}\W*$")
_TO_FULL_WIDTH = ord("，") - ord(",")

# Words before a chunk set the style: without them Chinese comes in either script, and with no punctuation.
PRIMERS = {"zh": "以下是普通话的句子，请听。", "yue": "以下係廣東話嘅句子，請聽。"}


@cache
def foreign_letter(language: str) -> Any:
    """Matches a letter that is neither Latin nor of the language's script."""
    return regex.compile(rf"[\p{{L}}--[\p{{sc=Latn}}\p{{sc=Zyyy}}{_own_letters(language)}]]", regex.V1)


def most_characters(seconds: float) -> int:
    """A longer text cannot have been spoken in that time: the model is in a loop."""
    return int(_CHARACTERS_A_SECOND * seconds) + _SPARE_CHARACTERS


def is_written_in(text: str, language: str) -> bool:
    """False for a text in the wrong script, and for a translation into English."""
    if "\N{REPLACEMENT CHARACTER}" in text or foreign_letter(language).search(text):
        return False
    letters, own = len(_LETTER.findall(text)), len(regex.findall(f"[{_own_letters(language)}]", text))
    if letters > _FEW_LETTERS and own < _LEAST_OWN_SHARE * letters:
        return False
    words = comparable_words(text)
    english = [word for word in words if word in _ENGLISH and language != "en"]
    return len(set(english)) <= _FEW_ENGLISH_WORDS or len(english) <= _MOST_ENGLISH_SHARE * len(words)


def holds_speech(activity: Activity, span: Span) -> bool:
    """Given music or barking that only passes for a voice, Whisper greets or thanks its viewers."""
    voice_s = activity.voice_s([span])
    return voice_s >= _LEAST_VOICE_S and activity.speech_s(span) >= min(_SURE_S, _SURE_SHARE * voice_s)


def is_spoken(forced: Forced) -> bool:
    """False for a text over silence or music, and for one whose letters are not those of the sound."""
    return forced.no_speech <= _MOST_NO_SPEECH and forced.closeness >= _LEAST_CLOSENESS


def with_own_punctuation(text: str) -> str:
    """Whisper often puts Latin commas and question marks into Chinese and Japanese."""
    return str(_NARROW_MARK.sub(lambda mark: chr(ord(mark[0]) + _TO_FULL_WIDTH), text))


def run_together(word: str, following: str) -> bool:
    """Whether no space belongs between them. Whisper puts one where a Chinese or Japanese speaker pauses."""
    return bool(_ENDS_UNSPACED.search(word) and regex.match(_HAN_OR_KANA, following))


@cache
def _own_letters(language: str) -> str:
    """The inside of a character class."""
    usual = language_script(language)
    scripts = f"{_SCRIPTS.get(usual, usual)} {_SECOND_SCRIPTS.get(language, '')}".split()
    return "".join(rf"\p{{scx={script}}}" for script in scripts)
