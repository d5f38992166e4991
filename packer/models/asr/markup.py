"""What a transcript holds besides words: brackets, tags for sounds, and tags for punctuation."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from packer.core.text import ANGLE_TAG, Token, tokens
from packer.models.asr.spelling import folded

# Plain words for the bursts that no tag names.
FILLER = "A filler sound."
VOCAL_SOUND = "A vocal sound without words."

# Round brackets inside a word, as in "book(s)", open no aside.
_BRACKETED = re.compile(rf"(\[[^\[\]]*\]|(?<![A-Za-z])\([^()]*\)|（[^（）]*）|{ANGLE_TAG})([^\w\s(\[<（]*)")
_PUNCTUATION = {"COMMA": ",", "PERIOD": ".", "FULLSTOP": ".", "QUESTIONMARK": "?", "EXCLAMATIONPOINT": "!"}
_PUNCTUATION_TAG = re.compile(rf"\s*<({'|'.join(_PUNCTUATION)})>", re.I)
_UNPRINTABLE = str.maketrans("", "", "()[]")  # the instruction's grammar keeps these for cues and pauses

_VOCAL = re.compile(
    r"(?<![^\W_])(?:laugh|chuckl|giggl|sigh(?!t)|cough|breath|inhal|exhal|gasp|groan|grunt|moan|yawn|sniff|sneez"
    r"|sob(?!r|e)|cries|crying|scream|throat"
    r"|vocal sound|filler sound|hiccup|vocnoise|lach|seufz|hust|räusper|rires|soupir|risa|笑)",
    re.I,
)
# Tags for what is no sound of a voice, for speech that nobody wrote down, for speakers, and for formatting.
_NOT_A_BURST = re.compile(
    r"music|musi[kq]|applau|beifall|silence|pause|inaudible|unintelligible|unverständlich|crosstalk|foreign"
    r"|speak|blank|^(?:noise|sil|sp|unk|other|[biu]|em|v .*|/.*)$|[\d=:]|^\W*$",
    re.I,
)
_FILLER = re.compile(r"u+[hm]+|ä+h*m*|e+h+m*|er+m?|euh|öh*m+|h*m+h?m*|a+h+|э+м*|嗯|呃")
_FILLERS_THAT_ARE_WORDS = {
    "de": {"um", "er"}, "pt": {"um", "em"}, "da": {"er"}, "nl": {"er"}, "no": {"er"}, "sv": {"er"},
}  # fmt: skip
_LAUGHTER = re.compile(r"[aeo]?h+|a?(h[aeiou]){2,}h?|hah?")


class Part(NamedTuple):
    """A stretch of a transcript. Only the audio can tell whether one in brackets is spoken."""

    tokens: list[Token]
    bracketed: str | None = None  # what the brackets hold
    after: str = ""  # the punctuation after the brackets, which the last token also has


def parts(transcript: str) -> Iterator[Part]:
    text = _PUNCTUATION_TAG.sub(lambda tag: _PUNCTUATION[tag[1].upper()], transcript)

    def tokens_of(start: int, end: int) -> list[Token]:
        found = list(tokens(without_brackets(text[start:end])))
        if found and start and not text[start - 1].isspace() and not text[start].isspace():
            found[0] = found[0]._replace(joined=True)
        return found

    reached = 0
    for aside in _BRACKETED.finditer(text):
        yield Part(tokens_of(reached, aside.start()))
        yield Part(tokens_of(*aside.span()), " ".join(aside[1][1:-1].split()), aside[2])
        reached = aside.end()
    yield Part(tokens_of(reached, len(text)))


def without_brackets(text: str) -> str:
    return text.translate(_UNPRINTABLE)


def punctuation_of(word: str) -> str | None:
    """The mark that a tag such as "<COMMA>" stands for."""
    tag = _PUNCTUATION_TAG.fullmatch(word)
    return _PUNCTUATION[tag[1].upper()] if tag else None


def tag_of(word: str) -> str | None:
    """What a timed word such as "[laughter]" or "<sil>" holds, if it is a tag and was not spoken."""
    found = _BRACKETED.fullmatch(word)
    inside = found[1][1:-1].strip() if found else ""
    is_other = word[0] != "(" and inside[:1].isalpha() and _NOT_A_BURST.search(inside)
    return inside if is_other or _VOCAL.search(inside) else None


def as_tag(burst: str) -> str:
    """A burst as a timed word that `tag_of` knows for one."""
    return f"[{without_brackets(burst) if _VOCAL.search(burst) else VOCAL_SOUND}]"


def names_a_burst(tag: str) -> bool:
    return bool(_VOCAL.search(tag)) or not _NOT_A_BURST.search(tag)


def is_filler(word: str, language: str | None) -> bool:
    letters = folded(word)
    return bool(_FILLER.fullmatch(letters)) and letters not in _FILLERS_THAT_ARE_WORDS.get(language or "", ())


def is_laughter(word: str) -> bool:
    return bool(_LAUGHTER.fullmatch(folded(word)))
