"""Timed words from another tool: their ordinary faults are mended, and their own times kept as raw ones."""

from collections.abc import Sequence
from itertools import groupby, pairwise

from msgspec.structs import replace

from packer.core.records import Event, Word
from packer.core.text import UNSPACED, Token, joined_text
from packer.core.timebase import PAUSE_S, STEP_BACK_S
from packer.models.activity import Activity
from packer.models.asr import markup
from packer.models.asr.pairing import pair
from packer.models.asr.transcript import TimedText, by_character, longest_s, spellings, time_tokens, unpaired
from packer.models.sound import Span, gaps_between, parts_within

_OVERRUN_S = 2.0  # a last word that ends further past the clip is of other audio
_MISPLACED_S = 0.1  # less of a word's voice outside its times is no fault
_DISPLACED_S = 0.3  # more of it, and not beside the word, shows that the times are of no use
_OVERLONG_S = 0.3


def moved(word: Word, start: float, end: float) -> Word:
    if word.raw_start is None:
        word = replace(word, raw_start=word.start, raw_end=word.end)
    return replace(word, start=start, end=end)


def without_markup(words: Sequence[Word], transcript: str | None) -> tuple[list[Word], list[Event]]:
    """The spoken words without brackets and spaced as in the transcript, and the timed tags as events."""
    spoken: list[Word] = []
    events = []
    for word in words:
        if (tag := markup.tag_of(word.text)) is not None:
            if markup.names_a_burst(tag) and word.end - word.start >= 0.01:
                events.append(Event(word.start, word.end, tag))
        elif mark := markup.punctuation_of(word.text):
            spoken[-1:] = [replace(last, text=last.text + mark) for last in spoken[-1:]]
        elif text := " ".join(markup.without_brackets(word.text).split()):
            spoken.append(word if text == word.text else replace(word, text=text))
    return _spaced(spoken, transcript or ""), events


def _spaced(words: list[Word], transcript: str) -> list[Word]:
    """Tools that time single characters drop the spaces, or put one between all of them."""
    if not UNSPACED.search(joined_text(words)) or any(word.joined for word in words):
        return words
    spaced = words[:1]
    reached = transcript.find(words[0].text) + len(words[0].text)
    is_written = "".join(transcript.split()) == "".join(joined_text(words).split())
    for previous, word in pairwise(words):
        if is_written:
            start = transcript.find(word.text[0], reached)
            joined, reached = start == reached, start + len(word.text)
        else:
            joined = bool(UNSPACED.search(previous.text) or UNSPACED.search(word.text))
        spaced.append(replace(word, joined=joined))
    return spaced


def mend(words: Sequence[Word], activity: Activity, duration_s: float, language: str | None) -> list[Word]:
    """Graver faults than these are left for `fit_to_duration` to refuse."""
    mended = list(words)
    for index, word in enumerate(words[1:], 1):
        previous = mended[index - 1]
        if 0 < previous.start - word.start <= STEP_BACK_S:
            start = previous.end if previous.end < word.end else previous.start
            mended[index] = moved(word, start, max(start, word.end))
    if mended and (last := mended[-1]).start < duration_s < last.end <= duration_s + _OVERRUN_S:
        voices = parts_within(activity.voices, Span(last.start, duration_s))
        mended[-1] = moved(last, last.start, min(voices[-1].end, duration_s) if voices else duration_s)
    gaps = gaps_between(mended, duration_s)
    for is_untimed, group in groupby(
        range(len(mended)), lambda index: mended[index].start == mended[index].end
    ):
        run = list(group)
        if is_untimed and any(word.key for word in spellings(mended[run[0] : run[-1] + 1], language)):
            untimed = mended[run[0] : run[-1] + 1]
            mended[run[0] : run[-1] + 1] = _timed(
                untimed, gaps[run[0]], gaps[run[-1] + 1], activity, language
            )
    return mended


def _timed(
    run: list[Word], before: Span, after: Span, activity: Activity, language: str | None
) -> list[Word]:
    """Words of no length take the voice after them, or else the voice before them."""
    reach_s = longest_s(run, language)
    voices = parts_within(activity.voices, Span(after.start, min(after.end, after.start + reach_s)))
    if activity.voice_s(voices) < _MISPLACED_S:
        voices = parts_within(activity.voices, Span(max(before.start, before.end - reach_s), before.end))
    if activity.voice_s(voices) < _MISPLACED_S:
        return run
    start, each_s = voices[0].start, (voices[-1].end - voices[0].start) / len(run)
    return [
        moved(word, start + index * each_s, start + (index + 1) * each_s) for index, word in enumerate(run)
    ]


def has_overlong_word(words: Sequence[Word], activity: Activity, language: str | None) -> bool:
    """An aligner stretches a word over speech that its text lacks."""
    return any(
        activity.voice_s([Span(word.start, word.end)]) > longest_s([word], language) + _OVERLONG_S
        for word in words
    )


def compare(
    words: Sequence[Word], heard: Sequence[Word], activity: Activity, duration_s: float, language: str | None
) -> TimedText:
    """The words, moved where the recogniser heard them in what would be a pause, and what they lack."""
    words, heard = list(words), by_character(heard, language)
    pairs = list(pair(spellings(words, language), spellings(heard, language)))
    pauses = [gap for gap in gaps_between(words, duration_s) if gap.seconds >= PAUSE_S]
    for given, found, _ in pairs:
        first, last = given[0], given[-1]
        for part in parts_within(pauses, Span(heard[found[0]].start, heard[found[-1]].end)):
            if (voice_s := activity.voice_s([part])) < _MISPLACED_S:
                continue
            if (words[first - 1].end if first else 0) <= part.start and part.end <= words[first].start:
                words[first] = moved(words[first], part.start, words[first].end)
            elif words[last].end <= part.start and all(
                part.end <= word.start for word in words[last + 1 :][:1]
            ):
                words[last] = moved(words[last], words[last].start, part.end)
            elif voice_s >= _DISPLACED_S:
                return _timed_anew(words, heard, activity, duration_s, language)
    return TimedText(tuple(words), lacking=unpaired(heard, pairs))


def _timed_anew(
    words: Sequence[Word], heard: Sequence[Word], activity: Activity, duration_s: float, language: str | None
) -> TimedText:
    timed = time_tokens(
        [Token(word.text, word.joined) for word in words], heard, activity.voices, duration_s, language
    )
    anew = (moved(word, new.start, new.end) for word, new in zip(words, timed.words, strict=True))
    return timed._replace(words=tuple(anew))
