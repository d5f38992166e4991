"""The cues of `humanness-general-script-v1`. Models were tuned on these bytes, so none may change."""

import random
import zlib

from packer.records import Scores
from packer.scores.names import EMOTIONS, HEADS
from packer.scores.reference import Reference

NOTABLE_Z = 0.5

_AXES = tuple(
    name
    for name, head in HEADS.items()
    if head.group == "voice" and name not in ("AGEV", "GEND", "REGS", "ESTH")
)


def graded(word: str, z: float) -> str:
    return f"very {word}" if abs(z) >= 1.5 else word if abs(z) >= 1.0 else f"slightly {word}"


def most_notable(z: dict[str, float], count: int) -> list[tuple[str, float]]:
    """The scores furthest from their means, unless they are ordinary."""
    furthest = sorted(z.items(), key=lambda item: -abs(item[1]))[:count]
    return [(name, value) for name, value in furthest if abs(value) >= NOTABLE_Z]


def pick(words: tuple[str, ...], clip_id: str, sentence_index: int, emotion: str) -> str:
    """One of several wordings, always the same for a sentence."""
    seed = (zlib.crc32(clip_id.encode()) % 2**30 + sentence_index + 1) ^ zlib.crc32(emotion.encode())
    return random.Random(seed).choice(words)


def frozen_cue(reference: Reference, scores: Scores, clip_id: str, sentence_index: int) -> str:
    tags = [graded(HEADS[name].words[z > 0], z) for name, z in most_notable(reference.z(scores, _AXES), 2)]
    emotion, z = max(reference.z(scores, EMOTIONS).items(), key=lambda item: item[1], default=("", 0.0))
    if z >= NOTABLE_Z:
        tags.append(graded(pick(HEADS[emotion].words, clip_id, sentence_index, emotion), z))
    for name, z in most_notable(reference.z(scores, ["content_enjoyment"]), 1):
        tags.append(HEADS[name].words[z > 0])
    return ", ".join(tags) or "unremarkable"
