"""The files of Humaneness Ears Medium, as LAION's repository lays them out."""

import hashlib
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from packer.core.errors import UsageError
from packer.models import pinned
from packer.models.asr.whisper.checkpoint import Config
from packer.models.ears.outputs import EARS_NAMES
from packer.models.pinned import EARS

SCALES = "training_normalization.json"
CLASSES = "classes.json"
CONFIG = "medium/config.json"
WEIGHTS = "medium/model.safetensors"
_FILES = SCALES, CLASSES, CONFIG, WEIGHTS

T = TypeVar("T")
_PerScore = Annotated[list[float], Meta(min_length=len(EARS_NAMES), max_length=len(EARS_NAMES))]


class Scales(Struct, frozen=True):
    """The network's outputs are standardised by these."""

    score_names: list[str]
    score_mean: _PerScore
    score_std: _PerScore


class _Classes(Struct, frozen=True):
    names: Annotated[list[str], Meta(min_length=1)]


class Description(Struct, frozen=True):
    config: Config
    scales: Scales
    classes: list[str]  # of bursts


def identify(choice: str) -> str:
    """The pinned revision, or a hash of a folder's files. It refuses what is plainly not to be had."""
    if choice == EARS:
        describe(pinned.fetch(EARS, [SCALES, CLASSES, CONFIG]))
        return f"revision:{pinned.pinned_models()[EARS].revision}"
    describe(folder := locate(choice))
    hashes = pinned.weight_hashes(folder / file for file in _FILES)
    return f"sha256:{hashlib.sha256(' '.join(hashes).encode()).hexdigest()}"


def locate(choice: str) -> Path:
    if choice == EARS:
        return pinned.fetch(EARS)
    if lacking := [file for file in _FILES if not Path(choice, file).is_file()]:
        raise UsageError(
            f"--ears {choice} is not a folder of Humaneness Ears: it lacks {', '.join(lacking)}. "
            "For the pinned weights, put --ears after INPUT, with no folder."
        )
    return Path(choice)


def describe(folder: Path) -> Description:
    scales = _read(folder / SCALES, Scales)
    if scales.score_names != EARS_NAMES:
        raise UsageError(f"{folder / SCALES} does not name the {len(EARS_NAMES)} scores of Ears in order.")
    return Description(_read(folder / CONFIG, Config), scales, _read(folder / CLASSES, _Classes).names)


def _read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is not that of Humaneness Ears: {error}.") from error
