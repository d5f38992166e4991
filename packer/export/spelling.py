"""A clip's text as a model spells it, with the model's own tags for pauses and vocal bursts."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from packer.core.records import Event, Word
from packer.core.text import Token, joined_text
from packer.release import Example, Release
from packer.release.format import SidecarSummary

# A shorter silence is left to the punctuation. Tagging those would teach that a full stop alone means none.
TAGGED_PAUSE_S = 1.0

# A burst's caption often goes on to say what surrounds it, as in "A breath in before laughing".
_SURROUNDINGS = re.compile(
    r"\b(?:before|after|between|during|while|prior|follow(?:s|ing)|preced\w+|leading|without|not|rather)\b"
    r"""|(?<!\w)['"‘“]"""
)


class Spelling(NamedTuple):
    """The default is plain words."""

    pause: str | None = None  # a format string that takes seconds
    bursts: Mapping[str, str] = {}  # each tag, and a pattern for the English words that name its sound


def text_of(release: Release, example: Example, spelling: Spelling) -> str:
    if spelling == Spelling():
        return example.transcript
    timed = release.sidecar(example.id, SidecarSummary)
    return spell(timed.words, timed.events, spelling)


def spell(words: Sequence[Word], events: Sequence[Event], spelling: Spelling) -> str:
    """A burst's tag goes before the first word that starts at or after its midpoint, as in a script."""
    tags = [(_midpoint(event), tag) for event in events if (tag := burst_tag(event.text, spelling))]
    if spelling.pause:
        for word, following in pairwise(words):
            if (silence_s := _silence_s(word.end, following.start, events)) >= TAGGED_PAUSE_S:
                tags.append((following.start, spelling.pause.format(silence_s)))
    waiting = sorted(tags, key=lambda tag: tag[0])[::-1]
    spelled: list[Word | Token] = []
    for word in words:
        while waiting and waiting[-1][0] <= word.start:
            spelled.append(Token(waiting.pop()[1], word.joined))
        spelled.append(word)
    return joined_text([*spelled, *(Token(tag) for _, tag in reversed(waiting))])


def burst_tag(caption: str, spelling: Spelling) -> str | None:
    """The tag of the first sound that the caption names. This is a heuristic, for English captions."""
    sound = _SURROUNDINGS.split(caption.lower(), maxsplit=1)[0]
    named = ((re.search(rf"\b(?:{pattern})", sound), tag) for tag, pattern in spelling.bursts.items())
    return min(((found.start(), tag) for found, tag in named if found), default=(0, None))[1]


def _midpoint(event: Event) -> float:
    return (event.start + event.end) / 2


def _silence_s(start: float, end: float, events: Sequence[Event]) -> float:
    """The length of a gap between words, less the bursts in it."""
    bursts_s = sum(max(0.0, min(end, event.end) - max(start, event.start)) for event in events)
    return round(end - start - bursts_s, 3)
