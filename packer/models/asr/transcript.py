"""Timing the user's own words by pairing them with those that the recogniser heard."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from msgspec.structs import replace
from rapidfuzz.distance import Levenshtein

from packer.core.errors import ClipError
from packer.core.records import Recognition, Word
from packer.core.text import comparable_words, word_errors
from packer.models.asr.timing import in_order, spoken_length

# Words on either side that may go together: a compound with its parts, a number with its spelling.
_GROUPS = ((1, 1), *((1, count) for count in range(2, 7)), *((count, 1) for count in range(2, 7)))
_SKIP_COST = 0.7  # a letter without a counterpart, against 1 for a wrong one
_NUMBER_COST = 0.5  # a letter of difference in length, which is all that can be compared with digits
_MAX_CELLS = 5000  # two longer stretches without a word in common are not the same text


class Pair(NamedTuple):
    given: range
    heard: range


def pair(given: Sequence[str], heard: Sequence[str]) -> Iterator[Pair]:
    """Pairs of folded words, in order. Equal words anchor the two lists; the rest is compared by letter."""
    given_from = heard_from = 0
    for given_at, heard_at in [*_anchors(given, heard).items(), (len(given), len(heard))]:
        yield from _by_letters(given, heard, Pair(range(given_from, given_at), range(heard_from, heard_at)))
        given_from, heard_from = given_at + 1, heard_at + 1
        if given_at < len(given):
            yield Pair(range(given_at, given_from), range(heard_at, heard_from))


def _anchors(given: Sequence[str], heard: Sequence[str]) -> dict[int, int]:
    blocks = Levenshtein.editops(given, heard).as_matching_blocks()
    anchors = {block.a + step: block.b + step for block in blocks for step in range(block.size)}
    # Where the transcript skips a passage, a "the" beside the gap matches any "the" in the passage at the
    # same cost. Draw such words back to their neighbours.
    for step in (1, -1):
        for index in list(anchors)[::step]:
            beside = anchors.get(index - step)
            if beside is not None and heard[beside + step] == given[index]:
                anchors[index] = beside + step
    return anchors


def _by_letters(given: Sequence[str], heard: Sequence[str], region: Pair) -> list[Pair]:
    """The cheapest pairing of a region, by dynamic programming over words."""
    if not 0 < len(region.given) * len(region.heard) <= _MAX_CELLS:
        return []
    origin = region.given.start, region.heard.start
    best = {origin: (0.0, origin)}  # the cost of reaching a cell, and the cell before it
    for row in range(region.given.start, region.given.stop + 1):
        for column in range(region.heard.start, region.heard.stop + 1):
            if (row, column) != origin:
                cells = ((row - ours, column - theirs) for ours, theirs in (*_GROUPS, (1, 0), (0, 1)))
                best[row, column] = min(
                    (best[cell][0] + _cost(given[cell[0] : row], heard[cell[1] : column]), cell)
                    for cell in cells
                    if cell in best
                )
    pairs = []
    cell = region.given.stop, region.heard.stop
    while cell != origin:
        before = best[cell][1]
        pairs.append(Pair(range(before[0], cell[0]), range(before[1], cell[1])))
        cell = before
    return [found for found in reversed(pairs) if found.given and found.heard]


def _cost(given: Sequence[str], heard: Sequence[str]) -> float:
    ours, theirs = "".join(given), "".join(heard)
    if not ours or not theirs:
        return _SKIP_COST * spoken_length(ours + theirs)
    return letter_errors(ours, theirs)


def letter_errors(given: str, heard: str) -> float:
    if any(map(str.isdigit, given)) != any(map(str.isdigit, heard)):
        return _NUMBER_COST * abs(spoken_length(given) - spoken_length(heard))
    return Levenshtein.distance(given, heard)


# Letters, because a compound or a name is a whole word error but few wrong letters. Unrelated text has 70 %.
_MAX_LETTER_ERROR_RATE = 0.4
_FORGIVEN_LETTERS = 4  # so that a clip of one word can be misheard
_LETTER_S = 0.08  # unhurried speech
_SILENT_TOKEN_S = 0.02  # for a dash or a stage direction
_LENT_SHARE = 0.4  # of its own time, a word gives at most this much to a neighbour that was not heard


def time_transcript(transcript: str, heard: Recognition, duration_s: float) -> tuple[Word, ...]:
    """Every whitespace-separated token, as spelled, with its times. Raises ClipError if it was not said."""
    check_agreement(transcript, heard.words)
    return time_tokens(transcript.split(), heard.words, duration_s)


def check_agreement(transcript: str, heard: Sequence[Word]) -> None:
    """Raises ClipError, with the numbers, if the transcript is not of this speech."""
    heard_text = " ".join(word.text for word in heard)
    ours, theirs = comparable_words(transcript), comparable_words(heard_text)
    if ours and not theirs:
        raise ClipError(f"the transcript has {len(ours)} words, but none were recognised in the audio")
    lengths = spoken_length("".join(ours)), spoken_length("".join(theirs))
    errors: float = sum(lengths)
    for given, found in pair(ours, theirs):
        one, other = "".join(ours[given.start : given.stop]), "".join(theirs[found.start : found.stop])
        errors += letter_errors(one, other) - spoken_length(one + other)
    if errors > max(_FORGIVEN_LETTERS, _MAX_LETTER_ERROR_RATE * max(lengths)):
        differing, share = word_errors(transcript, heard_text)[0], min(errors / max(lengths), 1)
        raise ClipError(
            f"the transcript does not match the audio: it has {len(ours)} words, {len(theirs)} were heard, "
            f"and {differing} differ ({share:.0%} of the letters; the limit is "
            f"{_MAX_LETTER_ERROR_RATE:.0%}). What was heard begins {heard_text[:80]!r}. "
            "Correct the transcript, or remove it to use the recognised words"
        )


def time_tokens(tokens: Sequence[str], heard: Sequence[Word], duration_s: float) -> tuple[Word, ...]:
    """Tokens take the times of the words that they pair with, and the others are fitted in between."""
    keys = [_folded(token) for token in tokens]
    spoken = [index for index, key in enumerate(keys) if key]
    timed: dict[int, Word] = {}
    for given, found in pair([keys[index] for index in spoken], [_folded(word.text) for word in heard]):
        first, last = heard[found[0]], heard[found[-1]]
        indices = range(spoken[given[0]], spoken[given[-1]] + 1)
        if len(indices) == 1:
            words = [Word(tokens[indices[0]], first.start, last.end, first.raw_start, last.raw_end)]
        else:
            words = list(_share(tokens[indices.start : indices.stop], first.start, last.end))
        timed.update(zip(indices, words, strict=True))
    unheard = [list(run) for known, run in groupby(range(len(tokens)), timed.__contains__) if not known]
    for run in unheard:
        span = _make_room(tokens[run[0] : run[-1] + 1], timed, run[0] - 1, run[-1] + 1, duration_s)
        timed.update(zip(run, _share(tokens[run[0] : run[-1] + 1], *span), strict=True))
    # A millisecond is enough: a passage that nobody read must not push the words after it aside.
    return in_order([timed[index] for index in range(len(tokens))], duration_s, shortest_ms=1)


def _make_room(
    tokens: Sequence[str], timed: dict[int, Word], before: int, after: int, duration_s: float
) -> tuple[float, float]:
    """The span for tokens that were not heard. If the gap is too short, the words beside it are shortened."""
    previous, following = timed.get(before), timed.get(after)
    start, end = previous.end if previous else 0.0, following.start if following else duration_s
    needed = sum(map(_usual_s, tokens))
    if end - start >= needed:  # the rest of the gap stays a pause, on the side where punctuation is
        leads = not previous or (not previous.text[-1].isalnum() and _folded(tokens[0]))
        return (end - needed, end) if following and leads else (start, start + needed)
    lenders_s = sum(word.end - word.start for word in (previous, following) if word)
    share = min(_LENT_SHARE, (needed - (end - start)) / (lenders_s + needed))
    if previous:
        start -= share * (previous.end - previous.start)
        timed[before] = replace(previous, end=start)
    if following:
        end += share * (following.end - following.start)
        timed[after] = replace(following, start=end)
    return start, end


def _share(tokens: Sequence[str], start: float, end: float) -> Iterator[Word]:
    edges = list(accumulate(map(_usual_s, tokens), initial=0.0))
    scale = (end - start) / edges[-1]
    for token, (begins, ends) in zip(tokens, pairwise(edges), strict=True):
        yield Word(token, start + begins * scale, start + ends * scale)


def _usual_s(token: str) -> float:
    return spoken_length(_folded(token)) * _LETTER_S or _SILENT_TOKEN_S


def _folded(text: str) -> str:
    return "".join(comparable_words(text))
