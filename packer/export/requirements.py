"""Checks that a release suits a trainer or a format. Each refusal names the command that mends it."""

import shlex

from packer.core.errors import UsageError
from packer.core.records import CodecSpec
from packer.export.trainers import TRAINERS, Trainer
from packer.models.codec import PINNED_CODECS
from packer.release import Release
from packer.release.index import count_values, coverage_by

_LAIONS_BASE = TRAINERS["moss-local"]  # the model that LAION tuned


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
