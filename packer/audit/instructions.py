"""A clip's printed instruction against its record, and against the timed words and events of its sidecar."""

from collections import deque
from collections.abc import Iterator
from itertools import accumulate, pairwise, zip_longest

import numpy as np
from msgspec.structs import replace

from packer.audit.findings import Findings, shown
from packer.audit.grammar import GrammarError, Instruction, PrintedLine, parse_instruction
from packer.core.records import Event, Word
from packer.core.scripts import spoken_letters
from packer.core.text import UNSPACED
from packer.release import format as fmt

SUM_SLACK_S = 0.015
_TIME_SLACK_S = 0.03  # a printed time is rounded, and the lines before it may have drifted a little
_STOCK_CUES = ("delivery unspecified", "overlapping non-speech vocal events")

# Words a second. Fast speech reaches about 6.
_FASTEST, _SLOWEST = 9.0, 0.2
_WORDS_FOR_A_RATE = 8
_LETTERS_A_WORD = 5


def check_instruction(record: fmt.ClipRecord, findings: Findings) -> Instruction | None:
    """The checks that need no sidecar. Returns None if the instruction does not parse."""
    try:
        printed = parse_instruction(record.instruction)
    except GrammarError as error:
        findings.add("instruction-grammar", f"The instruction is malformed: {error}.", record.id)
        return None
    if record.text != printed.script:
        findings.add("instruction-text", "`text` is not the instruction's SCRIPT.", record.id)
    if abs((sum_s := printed.duration_s) - record.duration_s) > SUM_SLACK_S:
        message = f"The script adds up to {sum_s:.2f} s, but the clip lasts {record.duration_s:.3f} s."
        findings.add("instruction-sum", message, record.id, found=sum_s, expected=record.duration_s)
    words = printed.words
    if " ".join(words) != record.transcript and not _is_broken_between_characters(words, record.transcript):
        _report_words(words, record.transcript.split(" "), "transcript", record.id, findings)
    if record.asr_empty != (not words):
        message = f"`asr_empty` is {str(record.asr_empty).lower()}, but the script has {len(words)} words."
        findings.add("record", message, record.id, words=len(words))
    if words:
        _check_word_rate(printed, _spoken_words(words), record, findings)
    else:
        findings.add("asr-empty", "The clip has no words.", record.id)
    return printed


def check_against_sidecar(
    printed: Instruction, summary: fmt.SidecarSummary, clip: str, duration_s: float, findings: Findings
) -> None:
    if fault := next(_time_faults(summary, duration_s), None):
        findings.add("sidecar-times", f"In the sidecar, {fault}.", clip)
    if any(word.joined for word in summary.words):
        printed = _divided_as_timed(printed, summary.words)
    # A timed word may hold a space, as "New York" does.
    timed = [word for word in summary.words for _ in range(word.text.count(" ") + 1)]
    words, expected = printed.words, " ".join([word.text for word in summary.words]).split()
    if words != expected or len(words) != len(timed):
        _report_words(words, expected, "sidecar", clip, findings)
    elif not fault and (misplaced := next(_misplaced(printed, timed, summary.events), None)):
        findings.add("instruction-timing", misplaced, clip)
    _check_events(printed, summary.events, clip, findings)

    cues = {" ".join((s.cue or "").replace("(", "").replace(")", "").split()) for s in summary.sentences}
    for line in printed.lines:
        if line.cue and line.cue not in cues and line.cue not in _STOCK_CUES:
            findings.add("instruction-cues", f"No sentence has the cue {shown(line.cue)}.", clip)
            break


def spans(printed: Instruction) -> Iterator[tuple[PrintedLine, float, float]]:
    """Each line, with the seconds at which it starts and ends."""
    ends = accumulate(line.hundredths for line in printed.lines)
    for line, end in zip(printed.lines, ends, strict=True):
        yield line, (end - line.hundredths) / 100, end / 100


def packed_pauses(printed: Instruction) -> bytes:
    """Float64 [pauses, 2], in seconds: small enough to keep for every clip until its audio is checked."""
    return np.array([(start, end) for line, start, end in spans(printed) if line.kind == "pause"]).tobytes()


def _is_broken_between_characters(words: list[str], transcript: str) -> bool:
    """A line may end, or a burst stand, where a script without spaces has none."""
    reached = 0
    for word in words:
        reached += transcript.startswith(" ", reached) and reached > 0
        if not transcript.startswith(word, reached):
            return False
        reached += len(word)
    return reached == len(transcript) and bool(UNSPACED.search(transcript))


def _divided_as_timed(printed: Instruction, words: tuple[Word, ...]) -> Instruction:
    """The instruction, with each printed run of joined words divided into those words."""
    timed = deque(
        (text, word.joined and not at) for word in words for at, text in enumerate(word.text.split())
    )

    def divided(run: str) -> list[str]:
        """A run that is not exactly its timed words stays whole, and so differs from them."""
        texts = [timed.popleft()[0]] if timed else []
        while timed and timed[0][1] and len("".join(texts)) < len(run):
            texts.append(timed.popleft()[0])
        return texts if "".join(texts) == run else [run]

    lines = [
        replace(line, words=[word for run in line.words for word in divided(run)]) for line in printed.lines
    ]
    return replace(printed, lines=lines)


def _report_words(found: list[str], expected: list[str], other: str, clip: str, findings: Findings) -> None:
    message = f"The script and the {other} space their words differently."
    for number, (word, wanted) in enumerate(zip_longest(found, expected), 1):
        if word != wanted:
            message = f"Word {number} is {shown(word)} in the script, but {shown(wanted)} in the {other}."
            break
    findings.add("instruction-words", message, clip, found=len(found), expected=len(expected))


def _spoken_words(runs: list[str]) -> int:
    """How many words there are between the spaces. Where a script has none, that follows from the length."""
    unspaced = [run for run in runs if not run.isascii() and UNSPACED.search(run)]
    lengths = (max(round((spoken_letters(run) or 0) / _LETTERS_A_WORD), 1) for run in unspaced)
    return len(runs) - len(unspaced) + sum(lengths)


def _check_word_rate(printed: Instruction, words: int, record: fmt.ClipRecord, findings: Findings) -> None:
    speech_s = sum(line.hundredths for line in printed.lines if line.words) / 100
    too_fast = words >= _WORDS_FOR_A_RATE and words > _FASTEST * speech_s
    if too_fast or words + 1 < _SLOWEST * record.duration_s:
        seconds = speech_s if too_fast else record.duration_s
        message = f"{words} words in {seconds:.2f} s is implausibly {'fast' if too_fast else 'sparse'}."
        findings.add("word-rate", message, record.id, words=words, seconds=seconds)


def _time_faults(summary: fmt.SidecarSummary, duration_s: float) -> Iterator[str]:
    for name, items in (("word", summary.words), ("sentence", summary.sentences), ("event", summary.events)):
        for item in items:
            if not 0 <= item.start <= item.end <= duration_s:
                yield f"a {name} runs from {item.start} s to {item.end} s of {duration_s:.3f} s"
    for word, following in pairwise(summary.words):
        if following.start < word.start:
            yield f"{shown(following.text)} starts before the word ahead of it"


def _misplaced(printed: Instruction, words: list[Word], events: tuple[Event, ...]) -> Iterator[str]:
    """Words and bursts that are printed at the wrong time, which can happen even if durations add up."""
    # Lines cannot hold words that overlap, and a word of no length joins the line before it.
    in_turn = all(a.end <= b.start + _TIME_SLACK_S / 3 or a is b for a, b in pairwise(words))
    alone = {(event.text, round(event.start * 100)) for event in events}
    first = 0
    for line, start, end in spans(printed):
        for word in words[first : first + len(line.words)] if in_turn else ():
            if word.start < word.end and (
                word.start < start - _TIME_SLACK_S or word.end > end + _TIME_SLACK_S
            ):
                yield (
                    f"{shown(word.text)} is said from {word.start:.2f} s to {word.end:.2f} s, "
                    f"but its line runs from {start:.2f} s to {end:.2f} s."
                )
        first += len(line.words)
        if line.kind == "burst":
            text = line.bursts[0].text
            if not any((text, round(start * 100) + step) in alone for step in range(-3, 4)):
                yield f"The burst {shown(text)} is printed at {start:.2f} s, where no such event starts."


def _check_events(printed: Instruction, events: tuple[Event, ...], clip: str, findings: Findings) -> None:
    found = sorted((burst.text, burst.hundredths / 100) for burst in printed.bursts)
    expected = sorted((event.text, event.end - event.start) for event in events)
    for one, other in zip_longest(found, expected):
        if not one or not other or one[0] != other[0] or abs(one[1] - other[1]) > SUM_SLACK_S:
            script, sidecar = (f"{shown(x[0])} of {x[1]:.2f} s" if x else "no more" for x in (one, other))
            message = f"The events differ: the script has {script} where the sidecar has {sidecar}."
            findings.add("instruction-events", message, clip, found=len(found), expected=len(expected))
            return
