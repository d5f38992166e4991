"""Scores in grammatical English: the plain cues, and the procedural GENERAL caption."""

from bisect import bisect_right
from collections.abc import Mapping

from packer.records import Delivery, Scores
from packer.scores.frozen import graded, most_notable, pick
from packer.scores.names import HEADS, NOISE
from packer.scores.reference import Reference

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

# These scales have fixed meanings: a woman among women is no less feminine. (Raw cuts, words from low up.)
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
    """Such as `deeply sad, fought down rather than shown, very slow and breathy`."""
    parts = []
    for emotion, percentile in reference.emotions(scores):
        # A zero that most clips share ranks near the middle, and is no faint emotion.
        if percentile >= _MODERATE or (percentile >= _FAINT and scores[emotion] >= NOISE):
            adverbs = next(words for floor, words in _BANDS.items() if percentile >= floor)
            parts.append(f"{pick(adverbs, clip_id, sentence_index, emotion)} {HEADS[emotion].label}")
            if delivery:
                parts.append(pick(_CONTAINMENT[delivery], clip_id, sentence_index, emotion))
            break
    if manner := _manner(reference, scores, _DELIVERY | _TIMBRE, 2):
        parts.append(manner)
    return ", ".join(parts) or "neutral"


def procedural_caption(reference: Reference, scores: Scores, delivery: Delivery | None) -> str | None:
    """Speaker, delivery, timbre, clarity, recording and emotion, as far as they were scored."""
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
