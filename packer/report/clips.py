"""One pass over the clips, to write what is shown of each and to tally what the overview plots."""

import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from packer.audit.grammar import GrammarError, parse_instruction
from packer.core.errors import ClipError, DataError
from packer.core.languages import language_name
from packer.core.output import counted
from packer.core.processes import process_map
from packer.core.progress import progress
from packer.core.records import Codes
from packer.release import Example, Release
from packer.release.format import SidecarSummary, sidecar_shard_of
from packer.release.members import read_summary
from packer.report.pages import write_data
from packer.report.script import ScriptLine, Span, script_lines

CHUNK_CLIPS = 256  # in one data file, which the page loads when it first shows one of them

_TASK_CLIPS = 16 * CHUNK_CLIPS  # each task carries a copy of the release's index, so they are few
_OPENING_CHARS = 64
_CAPTION_SOURCES = {
    "given": "came with the input",
    "scores": "written from scores",
    "measured": "written from measurements",
    "plain": "language and length only",
}


class ClipDetail(Struct, gc=False):
    caption: str = ""
    lines: list[ScriptLine] = []
    events: list[Span] = []
    facts: list[tuple[str, str]] = []
    reference_id: str | None = None
    fault: str | None = None


@dataclass
class Survey:
    code_counts: NDArray[np.int64]  # [codebooks, codebook size]
    openings: list[str] = field(default_factory=list)  # the first words of each clip
    searched: list[str] = field(default_factory=list)  # of each clip, all that the search box looks through
    pauses_s: list[float] = field(default_factory=list)
    cues: Counter[str] = field(default_factory=Counter)  # clips, by the comma-separated parts of cues
    bursts: Counter[str] = field(default_factory=Counter)  # clips, by text
    unreadable: int = 0

    @classmethod
    def empty(cls, release: Release) -> "Survey":
        codec = release.manifest.codec
        return cls(np.zeros((codec.codebooks, codec.codebook_size), np.int64))

    def add(self, later: "Survey") -> None:
        for name in vars(self):
            vars(self)[name] += vars(later)[name]

    def add_clip(self, clip_id: str, transcript: str, detail: ClipDetail) -> None:
        cues = dict.fromkeys(line.cue for line in detail.lines if line.cue)
        bursts = dict.fromkeys(text for text, _, _ in detail.events)
        self.cues.update({part.strip() for cue in cues for part in cue.split(",")} - {""})
        self.bursts.update(bursts.keys())
        self.pauses_s += [line.end - line.start for line in detail.lines if line.kind == "pause"]
        self.openings.append(transcript[:_OPENING_CHARS])
        text = "\n".join([clip_id, transcript, detail.caption, *cues, *bursts])
        self.searched.append(unicodedata.normalize("NFC", text).lower())
        self.unreadable += detail.fault is not None

    def add_codes(self, codes: Codes) -> None:
        size = self.code_counts.shape[1]
        for counts, column in zip(self.code_counts, codes.T, strict=True):
            # Read as unsigned, every value that a damaged release has out of range is past the end.
            counts += np.bincount(column.view(np.uint16), minlength=size)[:size]


def write_clips(release: Release, folder: Path) -> Survey:
    tasks = [range(len(release))[at : at + _TASK_CLIPS] for at in range(0, len(release), _TASK_CLIPS)]
    survey = Survey.empty(release)
    with process_map() as mapper, progress("Reading clips", len(release)) as advance:
        for part in mapper(partial(_write_rows, release, folder), tasks):
            survey.add(part)
            advance(len(part.openings))
    return survey


def _write_rows(release: Release, folder: Path, rows: range) -> Survey:
    survey = Survey.empty(release)
    index = release.index(["id", "shard", "sidecar_offset", "sidecar_size"])
    for first in rows[::CHUNK_CLIPS]:
        details, codes = [], [np.empty((0, release.manifest.codec.codebooks), np.int16)]
        for row, entry in enumerate(index.slice(first, CHUNK_CLIPS).to_pylist(), first):
            try:
                example = release[row]
                shard = release.path / sidecar_shard_of(entry["shard"])
                head = read_summary(shard, entry["sidecar_offset"], entry["sidecar_size"])
                detail, transcript = _detail(example, head), example.transcript
                codes.append(example.codes)
            except DataError as error:
                # The reader's own message holds a local path.
                reason = error if isinstance(error, ClipError) else "its shard is missing or damaged"
                detail, transcript = ClipDetail(fault=f"This clip cannot be shown: {reason}."), ""
            details.append(detail)
            survey.add_clip(entry["id"], transcript, detail)
        survey.add_codes(np.concatenate(codes))
        write_data(folder, f"clips-{first // CHUNK_CLIPS}", details)
    return survey


def _detail(example: Example, head: SidecarSummary) -> ClipDetail:
    try:
        instruction = parse_instruction(example.instruction)
    except GrammarError as error:
        raise ClipError(f"its instruction is damaged ({error})") from error
    facts = {
        "Split": example.split,
        "Language": language_name(example.language),
        "Voice": example.voice,
        "Subset": example.subset,
        "Scenario": example.scenario if example.scenario != example.audio_sha256 else None,
        "Length": f"{example.duration_s:.2f} s, {counted(example.frames, 'frame')}",
        "Caption": _CAPTION_SOURCES[example.caption_source],
        "Script WER": None if head.script_wer is None else f"{head.script_wer:.0%}",
    }
    return ClipDetail(
        caption=instruction.caption,
        lines=script_lines(instruction, head.words),
        events=[(event.text, event.start, event.end) for event in head.events],
        facts=[(name, value) for name, value in facts.items() if value],
        reference_id=example.reference_id,
    )
