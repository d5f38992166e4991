"""Words, sentences and events, however the common tools spell them."""

from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from packer.core.errors import ClipError
from packer.core.records import Event, Sentence, Turn, Word
from packer.corpus import values

Item = Mapping[str, Any]


def words(value: object) -> tuple[Word, ...]:
    """Ours, NeMo's, transformers' (pipeline chunks or sub-word tokens), WhisperX's and LAION's."""
    items = _listed(value)
    if items and "words" in items[0]:
        items = [word for segment in items for word in values.objects(segment.get("words") or [], "words")]
    if items and "token" in items[0]:
        return _joined_tokens(items)
    return tuple(word for item in _with_numerals_timed(items) if (word := _word(item)).text)


def turns(value: object) -> tuple[Turn, ...] | None:
    """From the `speaker` of each timed word, or else of its segment, as WhisperX writes them."""
    items = _listed(value)
    if items and "words" in items[0]:
        inner = ((segment, values.objects(segment.get("words") or [], "words")) for segment in items)
        items = [{"speaker": segment.get("speaker"), **word} for segment, own in inner for word in own]
    named = (
        Turn(*span(item, "word"), values.label(item["speaker"], "a word's speaker"))
        for item in items
        if item.get("speaker") is not None
        and _first(item, "start", "start_s", "timestamp") is not None
        and not _lacks_end(item)
    )
    return tuple(turn for turn in named if turn.speaker) or None


def _listed(value: object) -> list[Item]:
    if isinstance(value, Mapping):
        lists = ("words", "word_segments", "word", "chunks", "segments", "timestamp")
        inner = next((value[name] for name in lists if name in value), None)
        if inner is not None:
            return _listed(inner)
    return values.objects(value, "words")


def sentences(value: object) -> tuple[Sentence, ...]:
    return tuple(
        Sentence(
            *span(item, "sentence"),
            cue=values.text(_first(item, "cue", "caption"), "a sentence's cue"),
            scores=values.scores(item.get("scores")),
        )
        for item in values.objects(value, "sentences")
    )


def events(value: object) -> tuple[Event, ...]:
    return tuple(event(item, _first(item, "text", "label")) for item in values.objects(value, "events"))


def event(item: Item, description: object) -> Event:
    text = values.text(description, "an event's text")
    if text is None:
        raise ClipError(f"an event has no text: {values.shown(item)}")
    return Event(*span(item, "event"), text)


def span(item: Item, kind: str) -> tuple[float, float]:
    start, end = item.get("start"), item.get("end")
    if type(start) is not float or type(end) is not float:
        start, end = _first(item, "start", "start_s"), _first(item, "end", "end_s")
        if isinstance(pair := item.get("timestamp"), list) and len(pair) == 2:
            start, end = pair
        start, end = values.seconds(start, f"a {kind}'s start"), values.seconds(end, f"a {kind}'s end")
        if start is None or end is None:
            raise ClipError(f"each {kind} needs a start and an end in seconds; found {values.shown(item)}")
    return start, end


def _word(item: Item) -> Word:
    typed = _first(item, "text", "w", "word")
    if typed is None:
        raise ClipError(f"a word has no text: {values.shown(item)}")
    text = " ".join((values.text(typed, "a word") or "").split())
    if _lacks_end(item):  # Whisper's, at the end of a window. It has no length until the audio gives it one.
        start, _ = span({"start": (item.get("timestamp") or [item.get("start")])[0], "end": 0}, "word")
        return Word(text, start, start, raw_start=start)
    raw_start, raw_end = item.get("raw_start"), item.get("raw_end")
    return Word(
        text,
        *span(item, "word"),
        values.number(raw_start, "raw_start"),
        values.number(raw_end, "raw_end"),
        item.get("joined") is True,
    )


def _lacks_end(item: Item) -> bool:
    pair = item.get("timestamp")
    return (
        pair[1:] == [None] if isinstance(pair, list) else item.get("end", 0) is None and "end_s" not in item
    )


def _with_numerals_timed(items: list[Item]) -> Iterator[Item]:
    """WhisperX cannot time a word without letters, such as `2014`. It gets the gap between its neighbours."""

    def is_untimed_numeral(item: Item) -> bool:
        is_untimed = "word" in item and _first(item, "start", "start_s", "end", "end_s", "timestamp") is None
        return is_untimed and not any(map(str.isalpha, str(item["word"])))

    runs = [(untimed, list(run)) for untimed, run in groupby(items, is_untimed_numeral)]
    for position, (untimed, run) in enumerate(runs):
        if not untimed or len(runs) == 1:
            yield from run
            continue
        ends = [_word(runs[position - 1][1][-1]).end] if position else []
        ends += [_word(following[0]).start for _, following in runs[position + 1 : position + 2]]
        times = np.linspace(min(ends), ends[-1], len(run) + 1).tolist()
        for item, (start, end) in zip(run, pairwise(times), strict=True):
            yield {**item, "start": start, "end": end}


def _joined_tokens(tokens: list[Item]) -> tuple[Word, ...]:
    """A leading space opens a word; any other piece extends one."""
    joined: list[dict[str, Any]] = []
    for token in tokens:
        piece, (start, end) = str(token.get("token") or ""), span(token, "word")
        if not joined or piece[:1].isspace():
            joined.append({"text": "", "start": start})
        joined[-1].update(text=joined[-1]["text"] + piece, end=end)
    return words(joined)


def _first(item: Item, *names: str) -> object:
    for name in names:
        if (value := item.get(name)) is not None:
            return value
    return None
