"""Where an emotion's raw score should lie in a moderate take, and in an intense one."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from packer.core.errors import UsageError
from packer.curate.axes import known_score, nearest_emotion
from packer.curate.takes import Intensity
from packer.scores.names import EMOTIONS

BandFlag = Literal["in band", "weak", "leaking", "above floor", "below floor"]


class Band(NamedTuple):
    low: float  # of a moderate take
    high: float
    floor: float  # of an intense one

    def flag(self, score: float, intensity: Intensity) -> BandFlag:
        score = round(score, 9)  # a mean of equal scores may be off in the last place
        if intensity == "intense":
            return "above floor" if score >= self.floor else "below floor"
        return "weak" if score < self.low else "leaking" if score > self.high else "in band"


# LAION published these five for its older scoring heads. Which emotions go with which is our own guess.
_FAMILIES = {
    "anger": Band(1.0, 1.9, 2.4),
    "fear": Band(0.9, 1.6, 2.0),
    "sadness": Band(1.0, 1.8, 2.3),
    "joy": Band(0.6, 1.1, 1.5),
    "cognitive": Band(0.5, 1.0, 1.2),
}
_MEMBERS = {
    "anger": "anger bitterness contempt disgust impatience jealousy malice sourness",
    "fear": "fear distress embarrassment",
    "sadness": "sadness disappointment fatigue helplessness longing pain shame",
    "joy": "elation affection amusement contentment gratitude hope infatuation lust pleasure pride relief "
    "teasing triumph",
}
_FAMILY_OF = dict.fromkeys(EMOTIONS, "cognitive") | {
    str(known_score(name)): family for family, names in _MEMBERS.items() for name in names.split()
}


def bands_with(settings: Sequence[str]) -> dict[str, Band]:
    """A band for each emotion. A setting, `NAME=LOW,HIGH,FLOOR`, names a family or else one emotion."""
    families, emotions = dict(_FAMILIES), {}
    for setting in settings:
        name, _, numbers = (part.strip() for part in setting.partition("="))
        try:
            band = Band(*map(float, numbers.split(",")))
        except (TypeError, ValueError):
            band = None
        if band is None or not (all(map(math.isfinite, band)) and band.low <= band.high):
            raise UsageError(f"--band {setting}: write NAME=LOW,HIGH,FLOOR, such as anger=1.0,1.9,2.4.")
        if name in families:
            families[name] = band
        elif (emotion := known_score(name)) in EMOTIONS:
            emotions[str(emotion)] = band
        else:
            raise UsageError(
                f"--band {setting}: {name!r} is neither an emotion nor one of {', '.join(families)}"
                f"{nearest_emotion(name)}."
            )
    return {emotion: families[family] for emotion, family in _FAMILY_OF.items()} | emotions
