"""What every export checks, and where it is written."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, NamedTuple

from packer.core.errors import UsageError
from packer.core.files import atomic_write
from packer.core.output import check_parents, output_folder
from packer.core.records import CodecSpec, Split
from packer.export import humanness, moss
from packer.release import Release
from packer.training import PromptStyle
from packer.training.prompts import check_choice

Format = Literal["moss-jsonl", "humanness"]

_MOSS_V2 = ("moss", 48_000, 3840, 1024)  # family, sample rate, samples a frame, codes a codebook
_LOCAL_MODEL_CODEBOOKS = 12  # of MOSS-TTS Local v1.5, which LAION tuned


class Exported(NamedTuple):
    clips: dict[Split, int]
    notes: list[str]  # what the user should know before training on it


def export(
    release: Release,
    format: Format,
    out: str | os.PathLike[str],
    split: str = "all",
    style: PromptStyle = PromptStyle(),  # noqa: B008 (it is frozen)
) -> Exported:
    """`out` is a folder. For moss-jsonl it gets a file for each split, or may name the first such file."""
    check_choice("--format", format, Format)
    out = Path(out)
    notes = _check_codec(release.manifest.codec, format)
    clips = _clips_by_split(release, split)
    if format == "humanness":
        if out.suffix.lower() == ".jsonl":
            raise UsageError(f"--out {out} names a file, but a humanness export is a folder.")
        if style != PromptStyle():
            raise UsageError(
                "--dialect, --text, --reference-share and --seed are for moss-jsonl. "
                "With humanness, LAION's packing code chooses the prompt."
            )
        with output_folder(out, "export --format humanness", [release.path]) as folder:
            notes += humanness.write_tuning_release(folder, release, list(clips))
    else:
        notes += _export_moss(release, out, list(clips), style)
    return Exported(clips, notes)


def check_out_file(release: Release, out: Path) -> None:
    check_parents(out)
    if out.resolve().is_relative_to(release.path.resolve()):
        raise UsageError(f"--out {out} is inside the release. Choose a place outside it.")


def _export_moss(release: Release, out: Path, splits: Sequence[Split], style: PromptStyle) -> list[str]:
    """Each split has a file of its own, because the trainer learns from every line that it is given."""

    def write(paths: list[Path]) -> None:
        with ExitStack() as files:  # none appears before all are whole
            for split, path in zip(splits, paths, strict=True):
                moss.write_jsonl(files.enter_context(atomic_write(path.resolve())), release, split, style)

    if out.suffix.lower() != ".jsonl":
        with output_folder(out, "export --format moss-jsonl", [release.path]) as folder:
            write([folder / f"{split}.jsonl" for split in splits])
        return [moss.TRAINER_NOTE]
    check_out_file(release, out)
    paths = [out, *(out.with_suffix(f".{split}{out.suffix}") for split in splits[1:])]
    for path in paths:
        if path.exists() and not (path.is_file() and (not path.stat().st_size or moss.is_export(path))):
            raise UsageError(f"{path} exists and was not written by `packer export`. Name another --out.")
    write(paths)
    places = "; ".join(f"{split} in {path}" for split, path in zip(splits, paths, strict=True))
    return [moss.TRAINER_NOTE, f"Splits are kept apart: {places}."] if paths[1:] else [moss.TRAINER_NOTE]


def _check_codec(codec: CodecSpec, format: Format) -> list[str]:
    if (codec.family, codec.sample_rate, codec.frame_samples, codec.codebook_size) != _MOSS_V2:
        raise UsageError(
            f"This release was made with the {codec.name} codec, but {format} is for models built on MOSS "
            "Audio Tokenizer v2, to which its codes mean nothing. Build with --codec moss-v2, or train with "
            "packer.Collator."
        )
    notes = []
    if codec.codebooks != _LOCAL_MODEL_CODEBOOKS:
        rebuild = f"Run `packer build --codebooks {_LOCAL_MODEL_CODEBOOKS}`, which encodes nothing again."
        if format == "humanness":
            raise UsageError(
                f"This release has {codec.codebooks} codebooks, but LAION's loader reads exactly "
                f"{_LOCAL_MODEL_CODEBOOKS}. {rebuild}"
            )
        notes.append(f"These codes have {codec.codebooks} codebooks, so the model must have as many.")
    if codec.name == "custom":
        notes.append(
            f"These codes are from a custom checkpoint ({codec.sha256}); they suit only a model built on it."
        )
    return notes


def _clips_by_split(release: Release, split: str) -> dict[Split, int]:
    if split != "all":
        release.split(split)  # refuses one that is unknown, or was not built
    clips = {name: of.clips for name, of in release.manifest.splits.items() if split in ("all", name)}
    if not any(clips.values()):
        which = f"in {' or '.join(clips)}{' that meet --where' if release.subset else ''}"
        raise UsageError(f"There is nothing to export: {release.path} has no clips {which}.")
    return {name: count for name, count in clips.items() if count}
