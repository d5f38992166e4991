"""A parser of printed GENERAL/SCRIPT instructions. It shares no code with the renderer that it checks."""

import re
from typing import Literal

import msgspec
from msgspec import Struct

# Possessive repeats keep every pattern linear in the length of the text.
_NUMBER = r"((?:0|[1-9][0-9]{0,8})\.[0-9]{2})"
_PAUSE = re.compile(rf"\[{_NUMBER} seconds pause\]")
_BURST = re.compile(rf'\(("(?:[^"\\]++|\\.)*+"), {_NUMBER} seconds\)')
_SPEECH = re.compile(rf'\(([^"()\s][^()]*); {_NUMBER} seconds duration\)')
_WORDS = re.compile(r"(?: [^\s()\[\]]++)++")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\x85\u2028\u2029]")
_FIELDS = "Reference\\(s\\)|Instruction|Tokens|Quality|Sound Event|Ambient Sound|Language|Text"
_HEADING = re.compile(f"SCRIPT:|- (?:{_FIELDS}):")
# What a tokenizer or MOSS's prompt template would act on.
_MARKUP = (
    *("<|", "<user_inst>", "</user_inst>", "{reference}", "{instruction}", "{tokens}", "{quality}"),
    *("{sound_event}", "{ambient_sound}", "{language}", "{text}"),
)


class GrammarError(ValueError):
    """The text is not an instruction."""


class Burst(Struct, frozen=True, gc=False):
    text: str
    hundredths: int  # of a second


class PrintedLine(Struct, frozen=True):
    kind: Literal["pause", "burst", "speech"]
    hundredths: int
    cue: str | None = None
    words: list[str] = []
    bursts: list[Burst] = []


class Instruction(Struct, frozen=True):
    caption: str
    script: str
    lines: list[PrintedLine]

    @property
    def duration_s(self) -> float:
        """Bursts within a line of speech add nothing."""
        return sum(line.hundredths for line in self.lines) / 100

    @property
    def words(self) -> list[str]:
        return [word for line in self.lines for word in line.words]

    @property
    def bursts(self) -> list[Burst]:
        return [burst for line in self.lines for burst in line.bursts]


def parse_instruction(text: str) -> Instruction:
    general, heading, script = text.partition("\nSCRIPT:\n")
    if not heading or not general.startswith("GENERAL: "):
        raise GrammarError("it must open with 'GENERAL: ' and have a line 'SCRIPT:'")
    caption = general.removeprefix("GENERAL: ")
    if not caption or caption != caption.strip():
        raise GrammarError("the caption is empty, or has space around it")
    if text.count("SCRIPT:\n") > 1 or any(_HEADING.match(line.lstrip()) for line in caption.split("\n")):
        raise GrammarError("it has a second heading")
    if control := _CONTROL.search(text):
        raise GrammarError(f"it holds the control character {control[0]!r}")
    if ("<" in text or "{" in text) and (markup := next((m for m in _MARKUP if m in text), None)):
        raise GrammarError(f"it holds {markup!r}, which a model would read as markup")

    lines = []
    for number, line in enumerate(script.split("\n") if script else (), 1):
        try:
            lines.append(_line(line))
        except GrammarError as error:
            raise GrammarError(f"line {number} of the script, {line[:60]!r}, {error}") from None
    return Instruction(caption, script, lines)


def _line(line: str) -> PrintedLine:
    if pause := _PAUSE.fullmatch(line):
        return PrintedLine("pause", _hundredths(pause[1]))
    if alone := _BURST.fullmatch(line):
        burst = _burst(alone)
        return PrintedLine("burst", burst.hundredths, bursts=[burst])
    if not (opening := _SPEECH.match(line)):
        raise GrammarError("is no pause, burst or speech")
    speech = PrintedLine("speech", _hundredths(opening[2]), opening[1])
    position = opening.end()
    while position < len(line) or not (speech.words or speech.bursts):
        if found := _WORDS.match(line, position):
            speech.words.extend(found[0].split())
        elif line.startswith(" ", position) and (found := _BURST.match(line, position + 1)):
            speech.bursts.append(_burst(found))
        else:
            raise GrammarError(f"needs a word or a burst at character {position + 1}")
        position = found.end()
    return speech


def _burst(found: re.Match[str]) -> Burst:
    try:
        return Burst(msgspec.json.decode(found[1], type=str), _hundredths(found[2]))
    except (msgspec.DecodeError, UnicodeError):
        raise GrammarError("has a burst whose text is no JSON string") from None


def _hundredths(number: str) -> int:
    if not (hundredths := int(number.replace(".", ""))):
        raise GrammarError("has a duration of zero")
    return hundredths
