"""The audit's parser, and the renderer against it."""

import math

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from packer.audit.findings import Findings
from packer.audit.grammar import Burst, GrammarError, PrintedLine, parse_instruction
from packer.audit.instructions import check_against_sidecar
from packer.core.errors import ClipError
from packer.core.records import Event, Sentence, Word
from packer.instruction import fit_to_duration, render_instruction, render_script, sentences_of, timeline
from packer.release import format as fmt

OPENING = "GENERAL: A voice.\nSCRIPT:\n"


def test_each_kind_of_line():
    printed = parse_instruction(
        "GENERAL: Two\nlines.\nSCRIPT:\n"
        "[0.40 seconds pause]\n"
        '("A \\"ha\\" (short), 0.10 seconds) [sic]", 0.50 seconds)\n'
        '(tense; fast; 11.20 seconds duration) Ach, ("A laugh.", 0.45 seconds) nur du.'
    )
    assert printed.caption == "Two\nlines."
    assert printed.lines == [
        PrintedLine("pause", 40),
        PrintedLine("burst", 50, bursts=[Burst('A "ha" (short), 0.10 seconds) [sic]', 50)]),
        PrintedLine("speech", 1120, "tense; fast", ["Ach,", "nur", "du."], [Burst("A laugh.", 45)]),
    ]
    assert printed.duration_s == 12.1


def test_a_published_instruction(external_data):
    text = (external_data / "data/annotations/en-00159.expected.txt").read_text().removesuffix("\n")
    printed = parse_instruction(text)
    assert len(printed.lines) == len(text.partition("SCRIPT:\n")[2].splitlines())
    assert len(printed.bursts) == text.count(" seconds)")


@pytest.mark.parametrize(
    "script",
    [
        "[0.00 seconds pause]",
        "[0.5 seconds pause]",
        "[00.50 seconds pause]",
        "[٠.٥٠ seconds pause]",
        "[0.50 seconds pause]\n",
        "[0.50 seconds pause] word",
        '("unclosed, 0.50 seconds)',
        '("bad \\escape", 0.50 seconds)',
        '("half a pair \\ud800", 0.50 seconds)',
        '("alone", 0.50 seconds) word',
        "(calm; 0.50 seconds duration)",
        "(calm; 0.50 seconds duration)word",
        "(calm; 0.50 seconds duration) two  spaces",
        "(calm; 0.50 seconds duration) word ",
        "(calm; 0.50 seconds duration) word [0.50 seconds pause]",
        "(; 0.50 seconds duration) word",
        "(calm) [0.50 seconds duration] word",
        "(calm; 0.50 seconds duration) {text}",
        "(calm; 0.50 seconds duration) word\r",
        "just words",
    ],
)
def test_malformed_scripts(script):
    with pytest.raises(GrammarError):
        parse_instruction(OPENING + script)


@pytest.mark.parametrize("piece", ["(", '("', "(a; 1.00 seconds duration", "\\", " a", "\n", "; 1"])
def test_a_megabyte_that_nearly_parses_is_refused_without_backtracking(piece):
    for start in ("(a", '("', "(a; 1.00 seconds duration)"):
        with pytest.raises(GrammarError):
            parse_instruction(OPENING + start + piece * (10**6 // len(piece)) + "]")


def printed_and_audited(caption, words, sentences, events, duration_s):
    """As a build composes it. Raises ClipError if the renderer refuses."""
    words, sentences, events = (fit_to_duration(items, duration_s) for items in (words, sentences, events))
    script = render_script(timeline(words, sentences, events, duration_s))
    printed = parse_instruction(render_instruction(caption, script))
    assert printed.script == script
    assert abs(printed.duration_s - duration_s) <= 0.015
    assert " ".join(printed.words) == " ".join(word.text for word in words)
    assert sorted(burst.text for burst in printed.bursts) == sorted(event.text for event in events)

    findings = Findings()
    cued = tuple(fmt.CuedSentence(s.start, s.end, s.cue) for s in sentences)
    head = fmt.SidecarSummary(words=words, sentences=cued, events=events, measurements={}, script_wer=None)
    check_against_sidecar(printed, head, "clip", duration_s, findings)
    assert findings.listed() == []
    return printed


def seconds(least_ms, most_ms):
    """Often on the 5 ms grid, where sums of floats fall on either side of a rounding."""
    on_grid = st.integers(-(-least_ms // 5), most_ms // 5).map(lambda steps: steps * 0.005)
    return on_grid | st.floats(least_ms / 1000, most_ms / 1000)


@st.composite
def timelines(draw, awkward):
    """`awkward` adds words that overlap or take no time, and events too short to print."""
    shortest_ms = 0 if awkward else 20
    words, start, end = [], 0.0, 0.0
    for text in draw(st.lists(st.sampled_from(["ja", "so.", "New York", "¿qué?”"]), max_size=12)):
        gap = draw(st.just(0.0) | seconds(-400 if awkward else 0, 400))
        start = max(start, end + gap)
        end = start + draw(st.just(shortest_ms / 1000) | seconds(shortest_ms, 600) | seconds(5000, 7000))
        words.append(Word(text, start, end))
    duration_s = max([0.05, *(word.end for word in words)]) + draw(seconds(0, 900))
    events = []
    for number in range(draw(st.integers(0, 4))):
        start = draw(st.sampled_from([0.0, *(word.end for word in words)])) + draw(seconds(0, 500))
        if (end := start + draw(seconds(max(shortest_ms, 1), 900))) <= duration_s:
            events.append(Event(start, end, f"Sound {number % 2}."))
    sentences = [Sentence(s.start, s.end, f"cue {n}") for n, s in enumerate(sentences_of(words))]
    return words, sentences, events, duration_s


@settings(max_examples=200)
@given(timelines(awkward=False))
def test_any_valid_timeline_parses_and_adds_up(drawn):
    printed_and_audited("A voice.", *drawn)


@settings(max_examples=200)
@given(timelines(awkward=True))
def test_an_awkward_timeline_is_refused_or_parses_and_adds_up(drawn):
    try:
        printed_and_audited("A voice.", *drawn)
    except ClipError:
        reject()


def test_float_noise_between_touching_lines_does_not_add_up():
    ends = [number + 0.125 for number in range(1, 6)]
    words = [Word("so.", math.nextafter(end - 1, 9), math.nextafter(end, 0)) for end in ends]
    assert printed_and_audited("A voice.", words, [], [], 6.0).duration_s == 6.0


def test_a_last_word_of_no_length_does_not_turn_its_segment_into_a_pause():
    words = [Word("Ja.", 0.0, 0.5), Word("Na", 1.0, 2.0), Word("gut.", 1.0, 1.0)]
    lines = printed_and_audited("A voice.", words, [], [], 2.0).lines
    assert [(line.hundredths, line.words) for line in lines] == [
        (50, ["Ja."]),
        (50, []),
        (100, ["Na", "gut."]),
    ]


PIECES = [
    *'()[]"\\;, \t\n\r\x00\x0b\x1c\x85\xa0\u2028\u3000{}<|-',
    *("\nSCRIPT:\n", "SCRIPT:", "GENERAL: ", "- Text:", "<|im_end|>", "</user_inst>", "{text}", "ja", "ß"),
    *("; 1.00 seconds duration) ", "; 1.00 seconds duration", '", 1.00 seconds)', "[1.00 seconds pause]"),
]
hostile = st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=4).map("".join)


@settings(max_examples=250)
@pytest.mark.parametrize("place", ["caption", "cue", "word", "event"])
@given(text=hostile, around=st.sampled_from(["{}", "a{}b"]))
def test_hostile_text_is_refused_or_leaves_the_structure_alone(place, text, around):
    texts = {
        "caption": "A voice.",
        "cue": "calm",
        "word": "ja",
        "event": "A sigh.",
        place: around.format(text),
    }
    words = [Word(texts["word"], 0.0, 1.0), Word("so", 2.0, 2.5), Word(texts["word"], 2.5, 3.0)]
    events = [Event(1.3, 1.7, texts["event"]), Event(2.1, 2.3, texts["event"])]
    try:
        printed = printed_and_audited(texts["caption"], words, [Sentence(0, 3, texts["cue"])], events, 3.0)
    except ClipError:
        return
    assert printed.caption == texts["caption"].strip().replace("\r\n", "\n")
    assert [(line.kind, line.hundredths, len(line.bursts)) for line in printed.lines] == [
        ("speech", 100, 0), ("pause", 30, 0), ("burst", 40, 1), ("pause", 30, 0), ("speech", 100, 1),
    ]  # fmt: skip
