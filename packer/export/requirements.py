"""Checks an export's options, and that the release suits them. Each refusal says what mends it."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from packer.core.errors import UsageError
from packer.core.records import CodecSpec
from packer.corpus import Input
from packer.export import moss
from packer.export.trainers import TRAINERS, Format, Trainer
from packer.models.codec import PINNED_CODECS
from packer.release import Release
from packer.release.index import count_values, coverage_by
from packer.training import PromptStyle

_RATES = range(8_000, 192_001)
_LAIONS_BASE = TRAINERS["moss-local"]  # the model that LAION tuned


@dataclass(frozen=True)
class Request:
    """The options of one export."""

    format: str
    out: Path
    split: str  # or "all"
    trainer: Trainer | None
    style: PromptStyle
    with_instruction: bool
    sources: Input | None
    sample_rate: int | None
    ranks: int | None

    @property
    def names_a_file(self) -> bool:
        return self.out.suffix.lower() == ".jsonl"


def format_and_trainer(format: str | None, name: str | None) -> tuple[str, Trainer | None]:
    trainers, formats = ", ".join(TRAINERS), ", ".join(get_args(Format))
    if name is None:
        if format is None or format not in get_args(Format):
            raise UsageError(f"Say what to write, with --for ({trainers}) or with --format ({formats}).")
        return format, None
    if name not in TRAINERS:
        raise UsageError(f"--for is {name!r}; use one of {trainers}.")
    if format not in (None, TRAINERS[name].format):
        raise UsageError(f"--for {name} chooses the format itself. Leave --format out.")
    return TRAINERS[name].format, TRAINERS[name]


def check_options(request: Request) -> None:
    trainer, format = request.trainer, request.format
    target = trainer.title if trainer else format
    takes_audio = format not in ("moss-jsonl", "humanness")
    if takes_audio and not request.sources and (trainer or format != "parquet"):
        raise UsageError(
            f"{target} needs audio, and a release holds only codes. Name the build's input with --sources."
        )
    if request.sources and not takes_audio:
        raise UsageError(f"{target} takes codes, which the release has. Leave --sources out.")
    for path in filter(None, (*request.sources.paths, request.sources.audio) if request.sources else ()):
        if path.resolve().is_relative_to(request.out.resolve()):
            raise UsageError(f"--out {request.out} holds the input {path}. Choose another folder.")
    if (rate := request.sample_rate) is not None:
        if not request.sources:
            raise UsageError("--rate is for exports of audio, which need --sources.")
        if rate not in _RATES:
            raise UsageError(f"--rate is {rate}; give it in Hz, from {_RATES[0]} to {_RATES[-1]}.")
        if trainer and rate != trainer.sample_rate and not trainer.takes_any_rate:
            raise UsageError(f"{target} takes audio at {trainer.sample_rate:,} Hz only. Leave --rate out.")
    if format != "moss-jsonl":
        if request.names_a_file:
            raise UsageError(f"--out {request.out} names a file, but an export for {target} is a folder.")
        if request.style != PromptStyle() or request.with_instruction or request.ranks is not None:
            raise UsageError(
                "--dialect, --text, --reference-share, --seed and --ranks are for MOSS's JSON Lines only."
            )
    if request.ranks is not None:
        if not 1 <= request.ranks <= moss.MAX_RANKS:
            raise UsageError(f"--ranks is {request.ranks}; use 1 to {moss.MAX_RANKS}.")
        if trainer and not trainer.takes_ranks:
            raise UsageError(f"{target}'s trainer loads every file on every rank. Leave --ranks out.")
        if request.names_a_file:
            raise UsageError(f"--ranks writes several files, so --out {request.out} must name a folder.")


def check_trainer(release: Release, name: str) -> None:
    trainer, codec = TRAINERS[name], release.manifest.codec
    if not suits(codec, trainer):
        raise _mismatch(release, trainer, f"{trainer.title} needs", f"--for {name}")
    if column := trainer.only_one:
        index = release.index([column, "split", "samples"])
        if (count := count_values(column, index)) > 1:
            value = coverage_by(column, index, codec.sample_rate, limit=1)[0].value
            literal = "is null" if value is None else "= '{}'".format(value.replace("'", "''"))
            condition = f"{column} {literal}"
            if release.subset:
                condition = f"({release.subset.condition}) and {condition}"
            raise UsageError(
                f"{trainer.title} learns one {column} at a time, but these clips have {count:,}. "
                f"For the one with the most audio, add --where {_quoted(condition)}"
            )


def check_format(release: Release, format: str) -> list[str]:
    """For an export of MOSS codes that names no trainer. Returns notes for the user."""
    codec = release.manifest.codec
    if format == "humanness":
        if not suits(codec, _LAIONS_BASE) or codec.codebooks != _LAIONS_BASE.codebooks:
            raise _mismatch(release, _LAIONS_BASE, "LAION's loader reads exactly", "--format humanness")
        return []
    if codec.family != "moss":
        raise UsageError(
            f"This release was made with the {codec.name} codec, whose codes mean nothing to a MOSS model. "
            "Build with --codec moss-v2, or export with --format parquet."
        )
    if codec.name == "custom":
        return []
    return [
        f"These are {codec.codebooks} codebooks of {codec.name}. Some of MOSS's trainers take any codes "
        "without complaint, and learn noise from the wrong ones. --for TRAINER checks that they fit."
    ]


def suits(codec: CodecSpec, trainer: Trainer) -> bool:
    """Further codebooks of the right codec are dropped on export.

    A custom checkpoint is known only by its shape, and Nano's differs from v2's only in the number of
    codebooks. So of a custom one, that number must be exact.
    """
    if trainer.codec is None or trainer.codebooks is None:
        return True
    if codec.name == "custom":
        return PINNED_CODECS[trainer.codec].admits(codec) and codec.codebooks == trainer.codebooks
    return codec.name == trainer.codec and codec.codebooks >= trainer.codebooks


def _mismatch(release: Release, trainer: Trainer, needs: str, option: str) -> UsageError:
    codec = release.manifest.codec
    same = codec.name == trainer.codec
    out = release.path if same else release.path.with_name(f"{release.path.name}-{trainer.codec}")
    build = f"packer build INPUT --codec {trainer.codec} --codebooks {trainer.codebooks}"
    return UsageError(
        f"{needs} {trainer.codebooks} codebooks of {trainer.codec}, but this release was made with the "
        f"{codec.name} codec and has {codec.codebooks}. Run this, with the first build's other options"
        f"{' (it encodes nothing again)' * same}:\n  {build} --out {shlex.quote(str(out))}\n"
        f"Then export that release with {option}."
    )


def _quoted(condition: str) -> str:
    """For a shell. Double quotes are easier to read around SQL, but are safe only for plain text."""
    return shlex.quote(condition) if set(condition) & set('"$`\\!') else f'"{condition}"'
