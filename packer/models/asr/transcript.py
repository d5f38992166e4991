"""Timing the user's own words by pairing them with those that the recogniser heard."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from packer.core.records import Word
from packer.core.text import UNSPACED, Token, joined_text, tokens
from packer.models.asr import markup
from packer.models.asr.chunks import confidence_of
from packer.models.asr.pairing import Pair, pair
from packer.models.asr.spelling import Spelling, spelling
from packer.models.asr.timing import in_order
from packer.models.sound import Span, parts_within

# Letters, because a compound or a name is a whole word error but few wrong letters. Unrelated text has 70 %.
_MAX_LETTER_ERROR_RATE = 0.4
_FORGIVEN_LETTERS = 4  # so that a clip of one word can be misheard
_LETTER_S = 0.08  # unhurried speech
_SLOWEST = 2.5  # times as long as that
_SILENT_TOKEN_S = 0.02  # for a dash
_LENT_SHARE = 0.4  # of its own time, a word gives at most this much to a neighbour that was not heard
_UNSAID_LETTERS = 10  # more than this in a row, neither heard nor with any sound, were not said
_PASSAGE_WORDS, _PASSAGE_WRONG, _PASSAGE_CONFIDENCE = 5, 0.6, 0.85
_ANGLES = re.compile("[<>]")


class Tag(NamedTuple):
    text: str
    position: int  # of the word that follows it


class Agreement(NamedTuple):
    """How a text compares with what was heard. Numbers and short forms equal their spoken words."""

    word_error_rate: float
    mismatch: str | None  # why the text is not of this speech


class TimedText(NamedTuple):
    words: tuple[Word, ...]
    tags: Sequence[Tag] = ()  # those that may name a burst
    lacking: Sequence[Sequence[Word]] = ()  # runs of words that were heard, but are not in the text
    unsaid: Sequence[Sequence[Word]] = ()  # runs of its words that the audio lacks


def usual_s(word: str, language: str | None) -> float:
    """How long a word takes in unhurried speech."""
    letters = spelling(word, language).letters + 2 * len(UNSPACED.findall(word))  # such a sign is a syllable
    return letters * _LETTER_S or _SILENT_TOKEN_S


def longest_s(words: Sequence[Word | Token], language: str | None) -> float:
    """How long the words take when they are drawn out."""
    return _SLOWEST * (sum(usual_s(word.text, language) for word in words) + _LETTER_S)


def spellings(words: Sequence[Word | Token], language: str | None) -> list[Spelling]:
    return [spelling(word.text, language) for word in words]


def by_character(words: Sequence[Word], language: str | None) -> list[Word]:
    """Words of a script without spaces, divided as `tokens` divides a text."""
    divided: list[Word] = []
    for word in words:
        first, *others = tokens(word.text)
        parts = [first._replace(joined=word.joined), *others]
        divided += _share(parts, Span(word.start, word.end), language) if others else [word]
    return divided


def agreement(text: Sequence[Word], heard: Sequence[Word], language: str | None) -> Agreement:
    heard = by_character(heard, language)
    ours = [word for word in spellings(by_character(text, language), language) if word.key]
    theirs = spellings(heard, language)
    letters = max(sum(min(map(len, word.forms)) for word in ours), sum(word.letters for word in theirs), 1)
    unpaired_ours = dict(enumerate(ours))
    unpaired_theirs = {
        index: word
        for index, word in enumerate(theirs)
        if word.key and not markup.is_filler(word.key, language) and not markup.is_laughter(word.key)
    }
    wrong_words = wrong_letters = 0
    for given, found, errors in pair(ours, theirs):
        wrong_words += max(len(given), len(found)) if errors else 0
        wrong_letters += errors
        for indices, left in ((given, unpaired_ours), (found, unpaired_theirs)):
            for index in indices:
                left.pop(index, None)
    wrong_words += len(unpaired_ours) + len(unpaired_theirs)
    wrong_letters += sum(word.letters for word in (*unpaired_ours.values(), *unpaired_theirs.values()))
    mismatch = None
    if ours and not heard:
        mismatch = f"the transcript has {len(ours)} words, but none were recognised in the audio"
    elif wrong_letters > max(_FORGIVEN_LETTERS, _MAX_LETTER_ERROR_RATE * letters):
        mismatch = (
            f"the transcript does not match the audio: it has {len(ours)} words, {len(heard)} were heard, "
            f"and {min(wrong_letters / letters, 1):.0%} of the letters differ (the limit is "
            f"{_MAX_LETTER_ERROR_RATE:.0%}). What was heard begins {joined_text(heard)[:80]!r}. "
            "Correct the transcript, or remove it to use the recognised words"
        )
    return Agreement(round(wrong_words / max(len(ours), 1), 4), mismatch)


def time_transcript(
    transcript: str, heard: Sequence[Word], voices: Sequence[Span], duration_s: float, language: str | None
) -> TimedText:
    """Its spoken words, as they are spelled, with their times."""
    heard = by_character(heard, language)
    spoken, tags = _spoken(list(markup.parts(transcript)), heard, language)
    return time_tokens(spoken, heard, voices, duration_s, language)._replace(tags=tags)


def time_tokens(
    spoken: Sequence[Token],
    heard: Sequence[Word],
    voices: Sequence[Span],
    duration_s: float,
    language: str | None,
) -> TimedText:
    """Tokens take the times of the words that they pair with, and the others are fitted in between."""
    pairs = list(pair(spellings(spoken, language), spellings(heard, language)))
    timed = dict(_paired_words(spoken, heard, pairs, language))

    unsaid = {index for passage in _other_passages(spoken, heard, pairs) for index in passage}
    for run in _runs(len(spoken), lambda index: index not in timed):
        unheard = spoken[run[0] : run[-1] + 1]
        before, after = timed.get(run[0] - 1), timed.get(run[-1] + 1)
        gap = Span(before.end if before else 0.0, after.start if after else duration_s)
        needed_s = sum(usual_s(token.text, language) for token in unheard)
        sounds = parts_within(voices, gap)
        sound_s = sum(sound.seconds for sound in sounds)
        is_spoken = needed_s > len(run) * _SILENT_TOKEN_S
        if is_spoken and needed_s / _SLOWEST <= sound_s <= longest_s(unheard, language):
            span = Span(sounds[0].start, sounds[-1].end)  # they are the sound that the recogniser passed over
        else:
            span = _make_room(needed_s, is_spoken, gap, timed, run)
            if sound_s < needed_s / _SLOWEST and needed_s > _UNSAID_LETTERS * _LETTER_S:
                unsaid.update(run)
        timed.update(zip(run, _share(unheard, span, language), strict=True))
    # A millisecond is enough: a passage that nobody read must not push the words after it aside.
    words = in_order([timed[index] for index in range(len(spoken))], duration_s, shortest_ms=1)
    passages = [words[run[0] : run[-1] + 1] for run in _runs(len(words), unsaid.__contains__)]
    return TimedText(words, (), unpaired(heard, pairs), passages)


def _runs(count: int, is_wanted: Callable[[int], bool]) -> list[list[int]]:
    return [list(run) for wanted, run in groupby(range(count), is_wanted) if wanted]


def _other_passages(spoken: Sequence[Token], heard: Sequence[Word], pairs: Sequence[Pair]) -> Iterator[range]:
    """Passages in whose place other words were plainly heard. A long text's error rate hides them."""
    # A short word is equal to another by chance.
    firm = [one for one in pairs if not one.errors and len(spoken[one.given[0]].text) > _FORGIVEN_LETTERS]
    edges = [Pair(range(0), range(0)), *firm, Pair(range(len(spoken), 0), range(len(heard), 0))]
    starts = [one.given.start for one in pairs]
    for before, after in pairwise(edges):
        ours, theirs = (
            range(before.given.stop, after.given.start),
            heard[before.heard.stop : after.heard.start],
        )
        between = pairs[bisect_left(starts, ours.start) : bisect_left(starts, ours.stop)]
        wrong = len(ours) - sum(len(one.given) for one in between if one.errors <= 1)
        is_long = min(wrong, len(theirs)) >= _PASSAGE_WORDS and wrong >= _PASSAGE_WRONG * len(ours)
        if is_long and fmean(map(confidence_of, theirs)) >= _PASSAGE_CONFIDENCE:
            yield ours


def unpaired(heard: Sequence[Word], pairs: Sequence[Pair]) -> list[Sequence[Word]]:
    starts, stops = (
        [0, *(found.heard.stop for found in pairs)],
        [*(found.heard.start for found in pairs), len(heard)],
    )
    return [heard[start:stop] for start, stop in zip(starts, stops, strict=True) if start < stop]


def _spoken(
    parts: Sequence[markup.Part], heard: Sequence[Word], language: str | None
) -> tuple[list[Token], list[Tag]]:
    """What stands in brackets is spoken if any of it was heard. Otherwise it is a tag."""
    owners = [number for number, part in enumerate(parts) for _ in part.tokens]
    optional = {index for index, number in enumerate(owners) if parts[number].bracketed is not None}
    said: set[int] = set()
    if optional:
        # Without their angle brackets, which would be read as "less than" and "greater than".
        texts = [token.text for part in parts for token in part.tokens]
        texts = [_ANGLES.sub("", text) if index in optional else text for index, text in enumerate(texts)]
        given = [spelling(text, language) for text in texts]
        for found in pair(given, spellings(heard, language), optional):
            said.update(owners[index] for index in found.given)
    spoken: list[Token] = []
    tags = []
    for number, part in enumerate(parts):
        if part.bracketed is None or number in said:
            first = part.tokens[:1]
            if first and number - 1 not in said and part.bracketed is None and number:
                # It follows a tag, so only its script can say whether a space belongs before it.
                first = [first[0]._replace(joined=first[0].joined and bool(UNSPACED.match(first[0].text)))]
            spoken += [*first, *part.tokens[1:]]
            continue
        if spoken and spoken[-1].text[-1].isalnum():
            spoken[-1] = spoken[-1]._replace(text=spoken[-1].text + markup.without_brackets(part.after))
        if markup.names_a_burst(part.bracketed):
            tags.append(Tag(part.bracketed, len(spoken)))
    return spoken, tags


def _paired_words(
    spoken: Sequence[Token], heard: Sequence[Word], pairs: Sequence[Pair], language: str | None
) -> Iterator[tuple[int, Word]]:
    for given, found, _ in pairs:
        first, last = heard[found[0]], heard[found[-1]]
        words = list(_share(spoken[given.start : given.stop], Span(first.start, last.end), language))
        if len(words) == 1:
            words = [replace(words[0], raw_start=first.raw_start, raw_end=last.raw_end)]
        yield from zip(given, words, strict=True)


def _make_room(needed_s: float, is_spoken: bool, gap: Span, timed: dict[int, Word], run: list[int]) -> Span:
    """The span for words that were not heard. If the gap is too short, the words beside it are shortened."""
    before, after = run[0] - 1, run[-1] + 1
    previous, following = timed.get(before), timed.get(after)
    start, end = gap
    if gap.seconds >= needed_s:  # the rest of the gap stays a pause, on the side where punctuation is
        leads = not previous or (not previous.text[-1].isalnum() and is_spoken)
        return Span(end - needed_s, end) if following and leads else Span(start, start + needed_s)
    lenders_s = sum(word.end - word.start for word in (previous, following) if word)
    share = min(_LENT_SHARE, (needed_s - gap.seconds) / (lenders_s + needed_s))
    if previous:
        start -= share * (previous.end - previous.start)
        timed[before] = replace(previous, end=start)
    if following:
        end += share * (following.end - following.start)
        timed[after] = replace(following, start=end)
    return Span(start, end)


def _share(run: Sequence[Token], span: Span, language: str | None) -> Iterator[Word]:
    edges = list(accumulate((usual_s(token.text, language) for token in run), initial=0.0))
    scale = span.seconds / edges[-1]
    for token, (start, end) in zip(run, pairwise(edges), strict=True):
        yield Word(token.text, span.start + start * scale, span.start + end * scale, joined=token.joined)
