"""A timeline as text. Text that could be read as structure is refused, never altered."""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from packer.core.errors import ClipError
from packer.core.records import Event, Word
from packer.instruction.timeline import Line

_NO_CUE = "delivery unspecified"
_SUM_SLACK_S = 0.0149  # the format allows 0.015

# Special tokens, and what MOSS's processor reads as markup or fills in as a template field.
_RESERVED = re.compile(
    r"<\||</?user_inst>|\{(?:reference|instruction|tokens|quality|sound_event|ambient_sound|language|text)\}"
)
_HEADING = re.compile(
    r"SCRIPT:\s*$|^\s*(?:SCRIPT:|- (?:Reference\(s\)|Instruction|Tokens|Quality|Sound Event|Ambient Sound"
    r"|Language|Text):)",
    re.MULTILINE,
)
_BRACKET = re.compile(r"[()\[\]]")
_TIMING_IN_CUE = re.compile(r"\d seconds")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\x85\u2028\u2029]")


def printed_caption(caption: str) -> str:
    caption = caption.strip().replace("\r\n", "\n")
    if not caption:
        raise ClipError("the caption is empty")
    check_printable("caption", caption)
    return caption


def check_printable(part: Literal["caption", "script"], text: str) -> None:
    for pattern in (_RESERVED, _HEADING, _CONTROL) if part == "caption" else (_RESERVED, _CONTROL):
        if found := pattern.search(text):
            raise ClipError(
                f"the {part} holds {found[0].strip() or found[0]!r}, which would break the prompt"
            )


def check_word(word: Word) -> None:
    if _BRACKET.search(word.text):
        raise ClipError(f"the word {word.text[:40]!r} holds a bracket, which would be read as a cue or pause")
    if word.text.split() != word.text.split(" "):
        raise ClipError(f"the word {word.text[:40]!r} is empty, or holds a line break or stray space")


def render_instruction(caption: str, script: str) -> str:
    caption = printed_caption(caption)
    check_printable("script", script)
    if "SCRIPT:\n" in script:
        raise ClipError("a line of the script ends in 'SCRIPT:', which would break the prompt")
    return f"GENERAL: {caption}\nSCRIPT:\n{script}"


def render_script(lines: Sequence[Line]) -> str:
    printed = []
    for line, seconds in zip(lines, _lengths(lines), strict=True):
        if seconds <= 0:
            if line.kind == "pause":
                continue
            raise ClipError(f"the {line.kind} at {line.start:.3f} s is too short to print (under 0.01 s)")
        if line.kind == "pause":
            printed.append(f"[{seconds:.2f} seconds pause]")
        elif line.kind == "burst":
            printed.append(_burst(line.events[0], seconds))
        else:
            printed.append(
                f"({printed_cue(line.cue)}; {seconds:.2f} seconds duration) {' '.join(_items(line))}"
            )
    return "\n".join(printed)


def _lengths(lines: Sequence[Line]) -> list[float]:
    """Rounding the ends, not the length, keeps errors from adding up."""
    lengths = [round(line.end, 2) - round(line.start, 2) for line in lines]
    if lines and abs(sum(lengths) - lines[-1].end) > _SUM_SLACK_S:
        # Lines that touch but for float noise can round apart, by 0.01 s each time. Then they share an end.
        return [end - start for start, end in pairwise([0.0, *(round(line.end, 2) for line in lines)])]
    return lengths


def printed_cue(cue: str | None) -> str:
    cue = " ".join((cue or "").replace("(", "").replace(")", "").split()) or _NO_CUE
    if cue.startswith('"') or ("[" in cue and _TIMING_IN_CUE.search(cue)):
        raise ClipError(f"the cue {cue[:60]!r} would be read as a burst or a pause")
    return cue


def _items(line: Line) -> list[str]:
    """Each event goes before the first word that starts at or after its midpoint."""
    items: list[str] = []
    waiting = line.events[::-1]
    follows_word = False
    for word in line.words:
        check_word(word)
        while waiting and (waiting[-1].start + waiting[-1].end) / 2 <= word.start:
            items.append(_inline(waiting.pop()))
            follows_word = False
        items.append(items.pop() + word.text if word.joined and follows_word else word.text)
        follows_word = True
    return items + [_inline(event) for event in reversed(waiting)]


def _inline(event: Event) -> str:
    if round(event.end - event.start, 2) <= 0:
        raise ClipError(f"the event at {event.start:.3f} s is too short to print (under 0.01 s)")
    return _burst(event, event.end - event.start)


def _burst(event: Event, seconds: float) -> str:
    return f"({json.dumps(event.text, ensure_ascii=False)}, {seconds:.2f} seconds)"
