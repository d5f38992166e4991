"""Turns emotion and voice scores into cues and captions.

The default cues are those of `humanness-general-script-v1`. Models were tuned on their bytes, so none may
change. The plain cues and the caption say the same in grammatical English.
"""

import math
import random
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from packer.core.errors import UsageError
from packer.core.files import sha256_file
from packer.core.records import Delivery, Scores
from packer.scores.names import EMOTIONS, KNOWN_SCORES, KNOWN_SCORES_FILE, NOISE
from packer.scores.ranks import load_ranks, ranks_sha256


class Reference:
    """The statistics that scores are judged by: a table from `packer rank`, or LAION's for Ears Medium.

    Statistics hold for one scoring model only, so a score that a saved table lacks is not described.
    """

    def __init__(self, ranks: Path | None) -> None:
        if ranks is None:
            self.identity = f"reference:{sha256_file(KNOWN_SCORES_FILE)}"
            self._moments = {name: (score.mean, score.std) for name, score in KNOWN_SCORES.items()}
            self._emotions = None
            return
        saved = load_ranks(ranks)
        if not saved.keys() & KNOWN_SCORES.keys():
            raise UsageError(f"{ranks}: ranks no emotion or voice score. Rank a table that has some.")
        self.identity = f"ranks:{ranks_sha256(saved)}"
        self._moments = {name: (axis.mean, axis.std) for name, axis in saved.items() if axis.std}
        self._emotions = {name: saved[name] for name in EMOTIONS if name in self._moments}

    def z(self, scores: Scores, names: Iterable[str]) -> dict[str, float]:
        """The z-score for each of `names` that the clip has a score for, in the order of `names`."""
        moments = self._moments
        return {
            name: (scores[name] - moments[name][0]) / moments[name][1]
            for name in names
            if name in scores and name in moments
        }

    def emotions(self, scores: Scores) -> list[tuple[str, float]]:
        """The clip's emotions with their percentiles, highest first."""
        z = self.z(scores, EMOTIONS)
        if self._emotions is None:  # only means and deviations are published: assume a normal curve
            ranked = {name: math.erfc(-value / math.sqrt(2)) / 2 for name, value in z.items()}
        else:
            ranked = {name: self._emotions[name].percentile(scores[name]) for name in z}
        return sorted(ranked.items(), key=lambda item: (-item[1], -z[item[0]]))


NOTABLE_Z = 0.5

_AXES = tuple(
    name
    for name, score in KNOWN_SCORES.items()
    if score.group == "voice" and name not in ("AGEV", "GEND", "REGS", "ESTH")
)


def graded(word: str, z: float) -> str:
    return f"very {word}" if abs(z) >= 1.5 else word if abs(z) >= 1.0 else f"slightly {word}"


def most_notable(z: dict[str, float], count: int) -> list[tuple[str, float]]:
    """Up to `count` z-scores, largest in size first. Those under `NOTABLE_Z` are left out."""
    furthest = sorted(z.items(), key=lambda item: -abs(item[1]))[:count]
    return [(name, value) for name, value in furthest if abs(value) >= NOTABLE_Z]


def pick(words: tuple[str, ...], clip_id: str, sentence_index: int, emotion: str) -> str:
    """Picks one of several wordings at random, but always the same one for a given sentence."""
    seed = (zlib.crc32(clip_id.encode()) % 2**30 + sentence_index + 1) ^ zlib.crc32(emotion.encode())
    return random.Random(seed).choice(words)


def frozen_cue(reference: Reference, scores: Scores, clip_id: str, sentence_index: int) -> str:
    tags = [
        graded(KNOWN_SCORES[name].words[z > 0], z) for name, z in most_notable(reference.z(scores, _AXES), 2)
    ]
    emotion, z = max(reference.z(scores, EMOTIONS).items(), key=lambda item: item[1], default=("", 0.0))
    if z >= NOTABLE_Z:
        tags.append(graded(pick(KNOWN_SCORES[emotion].words, clip_id, sentence_index, emotion), z))
    for name, z in most_notable(reference.z(scores, ["content_enjoyment"]), 1):
        tags.append(KNOWN_SCORES[name].words[z > 0])
    return ", ".join(tags) or "unremarkable"


DOMINANT = 0.90  # a caption names an emotion from this percentile up

# The adverbs and phrases that LAION's voice-acting models were tuned on. Bands start at these percentiles.
_FAINT, _MODERATE = 0.40, 0.70
_BANDS = {
    0.98: ("overwhelmingly", "extremely", "utterly", "completely"),
    0.90: ("strongly", "intensely", "very", "deeply"),
    _MODERATE: ("clearly", "plainly", "noticeably", "unmistakably"),
    _FAINT: ("barely", "faintly", "only slightly", "just a little"),
}
_CONTAINMENT = {
    "free": ("letting it out", "not hiding it", "unguarded"),
    "contained": ("fought down rather than shown", "only leaking at the edges of phrases"),
}

# The low and the high end of what a performer can be asked for. Each word takes "slightly" and "very",
# and none serves two axes.
_DELIVERY = {
    "TEMP": ("slow", "fast"),
    "AROU": ("calm", "energetic"),
    "TENS": ("relaxed", "tense"),
    "RANG": ("monotone", "melodic"),
    "EMPH": ("flat", "emphatic"),
    "CHNK": ("choppy", "flowing"),
    "SMTH": ("jerky", "even"),
    "DFLU": ("fluent", "halting"),
    "STNC": ("meek", "commanding"),
    "VULN": ("guarded", "vulnerable"),
    "VOLT": ("steady", "volatile"),
    "RESP": (None, "breathy"),
    "S_WHIS": (None, "whispery"),
    "S_DRAM": ("understated", "dramatic"),
    "S_PLAY": ("serious", "playful"),
    "S_CASU": ("formal", "casual"),
}
_TIMBRE = {
    "WARM": ("cold", "warm"),
    "BRGT": ("dark", "bright"),
    "ROUG": ("smooth", "raspy"),
    "FULL": ("thin", "full"),
    "R_NASL": (None, "nasal"),
    "METL": (None, "metallic"),
}

# These scales are absolute, so their words do not depend on the corpus: a woman is no less feminine among
# other women. Each has the raw scores at which the word changes, and the words from low to high.
_LADDERS = {
    "AGEV": (
        (1.5, 2.5, 3.5, 4.5, 5.5),
        ("childlike", "adolescent", "young adult", "mature", "older", "elderly"),
    ),
    "GEND": ((2.5, 3.5), ("feminine", "androgynous", "masculine")),
    "CLRT": ((1.5, 2.5, 3.5), ("mumbled", "soft", "clear", "crisp")),
    "RCQL": ((2.5, 3.5, 4.5), ("poor", "fair", "good", "excellent")),
    "BKGN": ((1.5, 2.5, 3.5), ("very noisy", "noisy", "fairly quiet", "clean")),
}


def plain_cue(
    reference: Reference, scores: Scores, clip_id: str, sentence_index: int, delivery: Delivery | None
) -> str:
    """A cue such as `deeply sad, fought down rather than shown, very slow and breathy`."""
    parts = []
    for emotion, percentile in reference.emotions(scores):
        # If most clips score zero, zero ranks near the middle. That must not read as a faint emotion.
        if percentile >= _MODERATE or (percentile >= _FAINT and scores[emotion] >= NOISE):
            adverbs = next(words for floor, words in _BANDS.items() if percentile >= floor)
            parts.append(f"{pick(adverbs, clip_id, sentence_index, emotion)} {KNOWN_SCORES[emotion].label}")
            if delivery:
                parts.append(pick(_CONTAINMENT[delivery], clip_id, sentence_index, emotion))
            break
    if manner := _manner(reference, scores, _DELIVERY | _TIMBRE, 2):
        parts.append(manner)
    return ", ".join(parts) or "neutral"


def procedural_caption(reference: Reference, scores: Scores, delivery: Delivery | None) -> str | None:
    """Describes the speaker, delivery, timbre, clarity, recording and emotion, where they have scores."""
    rungs = {
        name: words[bisect_right(cuts, scores[name])]
        for name, (cuts, words) in _LADDERS.items()
        if name in scores
    }
    speaker = " ".join(rungs[name] for name in ("AGEV", "GEND") if name in rungs)
    clauses = [
        template.format(words)
        for template, words in (
            ("an {} voice" if speaker[:1] in "aeo" else "a {} voice", speaker),
            ("{} delivery", _manner(reference, scores, _DELIVERY, 3)),
            ("{} timbre", _manner(reference, scores, _TIMBRE, 2)),
            ("{} articulation", rungs.get("CLRT")),
            ("{} recording quality", rungs.get("RCQL")),
            ("{} background", rungs.get("BKGN")),
            ("{}", _feeling(reference, scores, delivery)),
        )
        if words
    ]
    caption = "; ".join(clauses)
    return f"{caption[0].upper()}{caption[1:]}." if caption else None


def _feeling(reference: Reference, scores: Scores, delivery: Delivery | None) -> str | None:
    emotions = reference.emotions(scores)
    dominant = [name.lower() for name, percentile in emotions[:3] if percentile >= DOMINANT]
    if not dominant:
        return "no dominant emotion" if emotions else None
    return "reads as " + ", ".join([*dominant, *_CONTAINMENT[delivery][:1]] if delivery else dominant)


def _manner(
    reference: Reference, scores: Scores, axes: Mapping[str, tuple[str | None, str]], count: int
) -> str:
    worded = {name: z for name, z in reference.z(scores, axes).items() if axes[name][z > 0]}
    words = [graded(str(axes[name][z > 0]), z) for name, z in most_notable(worded, count)]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


Cues = Literal["default", "plain"]

FORMAT_IDS: dict[Cues, str] = {"default": "humanness-general-script-v1", "plain": "packer-plain-cues-v1"}


class Wording:
    """Cues and captions from canonical scores. A score that is missing is not mentioned."""

    def __init__(self, ranks: Path | None = None, cues: Cues = "default") -> None:
        self._reference = Reference(ranks)
        self._plain = cues == "plain"
        self.format_id = FORMAT_IDS[cues]
        self.identity = self._reference.identity  # "reference:SHA256" or "ranks:SHA256"

    def cue(self, scores: Scores, clip_id: str, sentence_index: int, delivery: Delivery | None = None) -> str:
        """A sentence's cue. The default format has no words for `delivery`."""
        if self._plain:
            return plain_cue(self._reference, scores, clip_id, sentence_index, delivery)
        return frozen_cue(self._reference, scores, clip_id, sentence_index)

    def caption(self, scores: Scores, delivery: Delivery | None = None) -> str | None:
        """A GENERAL caption; None if the scores say nothing."""
        return procedural_caption(self._reference, scores, delivery)
