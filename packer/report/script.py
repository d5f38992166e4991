"""A printed SCRIPT as timed lines. Their times are what a model reads: the printed durations, added up."""

import json
from collections.abc import Iterator, Sequence

from msgspec import Struct

from packer.audit.grammar import Instruction
from packer.core.errors import ClipError
from packer.core.records import Word

Span = tuple[str, float, float]  # text, start, end

_read_string = json.JSONDecoder().raw_decode


class ScriptLine(Struct, gc=False):
    kind: str
    start: float
    end: float
    direction: str  # the bracket that opens the line
    cue: str | None
    items: list[Span | str]  # what follows it: timed words, and the bursts among them as they are printed


def script_lines(instruction: Instruction, words: Sequence[Word]) -> list[ScriptLine]:
    lines = []
    unspoken = iter(words)
    start = 0
    for line, printed in zip(instruction.lines, instruction.script.split("\n"), strict=False):
        end = start + line.hundredths
        opening = printed.index(")") + 1 if line.kind == "speech" else len(printed)
        items = _items(printed, opening + 1, unspoken)
        lines.append(ScriptLine(line.kind, start / 100, end / 100, printed[:opening], line.cue, items))
        start = end
    return lines


def _items(printed: str, at: int, unspoken: Iterator[Word]) -> list[Span | str]:
    items: list[Span | str] = []
    while at < len(printed):
        if printed[at] == "(":  # no word holds one
            end = printed.index(")", _read_string(printed, at + 1)[1]) + 1
            items.append(printed[at:end])
        elif (word := next(unspoken, None)) and printed.startswith(word.text, at):
            end = at + len(word.text)
            items.append((word.text, word.start, word.end))
        else:
            raise ClipError(f"the script has {printed[at : at + 40]!r} where the sidecar has other words")
        at = end + 1
    return items
