"""JSON Lines for MOSS-TTS's own trainer."""

from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

from packer.core.limits import MAX_RECORD_BYTES
from packer.core.records import Split
from packer.export.runs import Run, map_runs
from packer.release import Release
from packer.training import PromptStyle

TRAINER_NOTE = (
    "MOSS-TTS's trainer can leave a clip's first frame without a loss, or its first 8 or 9 frames if the "
    "tokenizer has no chat template. packer.Collator supervises every frame."
)


class _Row(Struct, omit_defaults=True, forbid_unknown_fields=True):
    id: str
    split: Split
    audio_sha256: str
    instruction: str | None
    text: str
    tokens: int | None
    language: str | None
    audio_codes: list[list[int]]
    ref_audio_codes: list[list[int]] | None = None
    start: float | None = None
    end: float | None = None


def write_jsonl(file: BinaryIO, release: Release, split: Split, style: PromptStyle) -> None:
    for _, lines in map_runs(partial(_lines, style), release, [split]):
        file.write(lines)


def is_export(path: Path) -> bool:
    """Whether its first line has exactly the fields that we write."""
    with path.open("rb") as file:
        try:
            msgspec.json.decode(file.readline(MAX_RECORD_BYTES), type=_Row)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return False
    return True


def _lines(style: PromptStyle, run: Run) -> bytes:
    release, lines = run.release, []
    for position in run.positions:
        example = release[position]
        record = msgspec.structs.asdict(example)
        prompt, reference_id = style.prompt(record, example.frames), style.reference_id(record)
        row = _Row(
            id=example.id,
            split=example.split,
            audio_sha256=example.audio_sha256,
            instruction=prompt.instruction,
            text=prompt.text,
            tokens=prompt.tokens,
            language=prompt.language,
            audio_codes=example.codes.tolist(),
            ref_audio_codes=release[reference_id].codes.tolist() if reference_id else None,
            start=example.start,
            end=example.end,
        )
        lines.append(msgspec.json.encode(row) + b"\n")
    return b"".join(lines)
