"""What Ears says of a stretch of audio."""

from collections.abc import Sequence

from msgspec import Struct

from packer.core.records import Scores
from packer.scores.names import KNOWN_SCORES, score_name
from packer.scores.proposals import Proposal

_TRAITS = (
    *("Age", "Arousal", "Authenticity", "Background_Noise", "Confident_vs._Hesitant", "Gender"),
    *("High-Pitched_vs._Low-Pitched", "Monotone_vs._Expressive", "Recording_Quality", "Serious_vs._Humorous"),
    *("Soft_vs._Harsh", "Submissive_vs._Dominant", "Valence", "Vulnerable_vs._Emotionally_Detached"),
    *("Warm_vs._Cold", "score_background_quality", "score_content_enjoyment", "score_overall_quality"),
    "score_speech_quality",
)
_EMOTIONS = [score for score in KNOWN_SCORES.values() if score.group == "emotion"]


class Family(Struct, frozen=True):
    """Scores that one teacher model taught, and that share a correction in the network."""

    mixture_width: int
    scores: list[str]


FAMILIES = {
    "emotion": Family(64, sorted(score.ears for score in _EMOTIONS)),
    "voicenet": Family(32, sorted(score.ears for score in KNOWN_SCORES.values() if score.group == "voice")),
    "genuineness_blend_quality": Family(32, ["genuineness_0_6", "blend_0_10", "R_quality"]),
    "empathic_plus": Family(64, [f"eiv_extra:{name}" for name in _TRAITS]),
    "audiobox": Family(32, [f"audiobox:{name}" for name in ("CE", "CU", "PC", "PQ")]),
    "dnsmos": Family(
        32,
        [f"dnsmos:{name}" for name in ("SIG_raw", "BAK_raw", "OVRL_raw", "SIG", "BAK", "OVRL", "P808_MOS")],
    ),
    "burst_count": Family(32, ["burst_count_log1p"]),
    "voiceclap_attributes": Family(
        64,
        sorted(
            f"voiceclap_attribute:{name}"
            for name in (*(score.vector for score in _EMOTIONS), *_TRAITS, "duration", "talking_speed")
        ),
    ),
}
EARS_NAMES = [name for family in FAMILIES.values() for name in family.scores]  # in the network's order
SCORE_NAMES = tuple(score_name(name) or name for name in EARS_NAMES)  # packer's own, where it has one

IDENTITY_SIZE = 250


class Rating(Struct, frozen=True):
    values: list[float]  # in the order of SCORE_NAMES
    identity: list[float]  # of unit length
    proposals: list[Proposal]  # in order


def named(values: Sequence[float]) -> Scores:
    return dict(zip(SCORE_NAMES, values, strict=True))
