"""What a TextGrid says of a recording: an aligner's words, or the utterances of each speaker."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

from packer.core.errors import ClipError
from packer.core.text import comparable_words
from packer.corpus.textgrids import Interval, read_tiers

# MFA calls a tier `words`, or `anna - words` where there are several speakers. WebMAUS calls it ORT-MAU.
_TIER = r"(?:(.+?)\s*[-_]\s*)?(?:{})"
_WORDS = re.compile(_TIER.format("words?|ort-mau"), re.IGNORECASE)
_TEXT = re.compile(_TIER.format("utterances?|sentences?|phrases?|text|transcript(?:ion)?|ort"), re.IGNORECASE)
_NOT_TEXT = re.compile(
    _TIER.format("phones?|phonemes?|syllables?|segments?|mau|kan|mas|notes?|comments?"), re.IGNORECASE
)
_LOCAL_SPEAKER = re.compile(
    r"(?:speaker|spk|s|sp)?[-_ ]?(?:\d{1,2}|[a-z])|interviewe[re]|host|guest", re.IGNORECASE
)
_SILENCES = {"sil", "sp", "<eps>", "<sil>", "<p:>"}
_UNKNOWN_WORDS = {"<unk>", "spn", "[bracketed]"}


def grid_cells(path: Path, recording: str, transcript: str) -> list[dict[str, Any]]:
    """The cells of each clip, or no clips where the `transcript` beside the recording says more."""
    tiers = {
        name: spoken
        for name, intervals in read_tiers(path).items()
        if (spoken := [interval for interval in intervals if interval.text.lower() not in _SILENCES])
    }
    if words := _by_speaker(tiers, _WORDS):
        return _timed(path, words, recording, transcript)
    others = {name: tier for name, tier in tiers.items() if not _NOT_TEXT.fullmatch(name)}
    utterances = _by_speaker(tiers, _TEXT) or others
    if transcript and (len(utterances) < 2 or not _take_turns(utterances)):
        return []
    if tiers and not utterances:
        raise ClipError(f"{path.name} has no tier of words or utterances, only {', '.join(tiers)}")
    if not _take_turns(utterances):
        raise ClipError(
            f"the tiers of {path.name} ({', '.join(utterances)}) cover the same time, so they are not "
            "speakers; call the one with the spoken text `text`"
        )
    clips = [
        {"start": start, "end": end, "transcript": text} | _voice("voice", speaker, recording)
        for speaker, intervals in utterances.items()
        for start, end, text in intervals
    ]
    return sorted(clips, key=lambda clip: clip["start"])


def _by_speaker(tiers: dict[str, list[Interval]], kind: re.Pattern[str]) -> dict[str, list[Interval]]:
    return {match[1] or "": tier for name, tier in tiers.items() if (match := kind.fullmatch(name))}


def _voice(column: str, speaker: str, recording: str) -> dict[str, str]:
    """`A` or `speaker 1` is someone else in each recording."""
    if not speaker:
        return {}
    return {column: f"{recording}/{speaker}" if _LOCAL_SPEAKER.fullmatch(speaker) else speaker}


def _timed(
    path: Path, tiers: dict[str, list[Interval]], recording: str, transcript: str
) -> list[dict[str, Any]]:
    timed = sorted((interval, speaker) for speaker, intervals in tiers.items() for interval in intervals)
    texts = [interval.text for interval, _ in timed]
    if transcript:
        # An aligner drops capitals and punctuation. The transcript has them, if it has the same words.
        if list(map(comparable_words, transcript.split())) != list(map(comparable_words, texts)):
            return []
        texts = transcript.split()
    elif unknown := next((interval for interval, _ in timed if interval.text in _UNKNOWN_WORDS), None):
        raise ClipError(
            f"{path.name} has {unknown.text} for the word at {unknown.start:g} s; put its .lab file beside it"
        )
    words = [
        {"text": text, "start": interval.start, "end": interval.end}
        | ({"speaker": speaker} if len(tiers) > 1 else {})
        for text, (interval, speaker) in zip(texts, timed, strict=True)
    ]
    return [{"words": words} | (_voice("voice", next(iter(tiers)), recording) if len(tiers) == 1 else {})]


def _take_turns(tiers: dict[str, list[Interval]]) -> bool:
    """Speakers take turns. Tiers that cover the same time are layers, such as a text and its translation."""
    intervals = sorted(interval for tier in tiers.values() for interval in tier)
    shared_s = sum(max(min(one.end, other.end) - other.start, 0) for one, other in pairwise(intervals))
    return shared_s * 3 <= sum(interval.end - interval.start for interval in intervals)
