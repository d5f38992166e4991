"""What an export tells the user: each voice's hours, the clips that will not fit, and what to run next."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from packer.core.arrays import to_numpy
from packer.core.output import counted
from packer.core.records import Split
from packer.export.trainers import Trainer
from packer.release import Release
from packer.release.index import Coverage
from packer.training import PromptStyle

_LISTED_IDS = 3
# The trainers' tokenizers are not at hand, so a text's length in tokens is estimated, on the high side.
_TOKENS_A_WORD = 2.0
_RECORD_BYTES_A_TOKEN = 3.0
_ESPEAK_VOICES = {"en": "en-us", "zh": "cmn", "no": "nb"}  # elsewhere the language's code serves


class Exported(NamedTuple):
    clips: dict[Split, int]
    notes: list[str]  # what the user should know before training on it
    voices: list[Coverage]  # those with the most audio first
    speakers: Mapping[str | None, str]  # for each voice, what the export calls it; empty if it has no labels
    too_long: list[str]  # ids of the clips that the trainer would drop or cut short
    next_step: str | None


def speaker_labels(release: Release, numbered: bool) -> dict[str | None, str]:
    """A distinct label for each voice that is safe in a prompt, a list and a command."""
    voices = sorted(pc.unique(release.index(["voice"])["voice"]).to_pylist(), key=lambda voice: voice or "")
    if numbered:
        return {voice: str(number) for number, voice in enumerate(voices)}
    labels = [re.sub(r"[^\w.-]+", "_", voice or "").strip("_.-") or "unknown" for voice in voices]
    uses = Counter(labels)
    return {
        voice: label if uses[label] == 1 else f"{label}_{number}_"  # no other label ends in "_"
        for number, (voice, label) in enumerate(zip(voices, labels, strict=True))
    }


def too_long(clips: pa.Table, trainer: Trainer, style: PromptStyle, with_instruction: bool) -> list[str]:
    """The ids of the clips that exceed the trainer's limit. A reference counts towards its clip."""
    if not (limit := trainer.limit):
        return []
    audio_s = to_numpy(clips["duration_s"])
    if style.reference_share:
        chosen = pa.array(
            map(style.reference_id, clips.select(["id", "reference_id"]).to_pylist()), pa.string()
        )
        audio_s = audio_s + to_numpy(clips["duration_s"].take(pc.index_in(chosen, clips["id"])).fill_null(0))
    if with_instruction:
        tokens = to_numpy(clips["record_size"]) / _RECORD_BYTES_A_TOKEN
    else:
        tokens = to_numpy(clips["words"]) * _TOKENS_A_WORD
    lengths = limit.fixed + limit.per_audio_s * audio_s + limit.per_text_token * tokens
    return list(clips["id"].take(np.flatnonzero(lengths > limit.most)).to_pylist())


def about_clips(ids: Sequence[str], what: str) -> str:
    """A sentence such as "2 clips are left out: 'a', 'b'."."""
    listed = ", ".join(map(repr, ids[:_LISTED_IDS])) + ", …" * (len(ids) > _LISTED_IDS)
    return f"{counted(len(ids), 'clip')} ({listed}) {'is' if len(ids) == 1 else 'are'} {what}."


def next_step(
    template: str,
    out: Path,
    clips: pa.Table,
    speakers: Mapping[str | None, str],
    sample_rate: int,
    ranks: int | None,
) -> str:
    """Fills in a trainer's command, for the first split of `clips`. Every value is quoted for its place."""
    out, split = out.absolute(), clips["split"][0].as_py()
    clips = clips.filter(pc.field("split") == split)
    voices, language = pc.unique(clips["voice"]).to_pylist(), clips["language"][0].as_py()
    jsonl = out if out.is_file() else out / (f"{split}.rank*.jsonl" if ranks else f"{split}.jsonl")
    for_shell = {
        "out": out,
        "jsonl": jsonl,
        "split": split,
        "voice": speakers.get(voices[0], "voice") if len(voices) == 1 else "voices",
        "voices": len(voices),
        "sample_rate": sample_rate,
        "espeak_voice": _ESPEAK_VOICES.get(language, language),
    }
    return template.format(
        **{name: shlex.quote(str(value)) for name, value in for_shell.items()},
        python_out=json.dumps(str(out), ensure_ascii=False),
        processes=f" --num_processes {ranks}" if ranks else "",
    )
