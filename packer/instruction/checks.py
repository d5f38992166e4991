"""A clip's timed words and bursts from whatever its input gives, and any reason why they would be false."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from packer.core.records import Doubt, Event, Notes, Recognition, Word, WordsSource
from packer.core.text import joined_text
from packer.instruction.pauses import account
from packer.instruction.timeline import fit_to_duration
from packer.models.activity import Activity
from packer.models.asr import given
from packer.models.asr.chunks import HeardWord
from packer.models.asr.language import looks_foreign, other_language, unclear_words
from packer.models.asr.transcript import TimedText, agreement, by_character, time_transcript
from packer.models.sound import Span

CHECKS_VERSION = 1  # raise it when `needs_listening` would choose other clips

MISSING_SPEECH = "missing_speech"
TEXT_MISMATCH = "text_mismatch"
OTHER_LANGUAGE = "language"
UNCLEAR_SPEECH = "unclear_speech"

_MAX_QUOTED = 80  # characters


class Speech(NamedTuple):
    source: WordsSource
    words: Sequence[Word]
    events: Sequence[Event]
    missing: Sequence[Span] = ()  # speech that the words lack
    unsaid: Sequence[Span] = ()  # words that the audio lacks
    doubts: Sequence[Doubt] = ()  # the gravest first
    text_wer: float | None = None


def needs_listening(notes: Notes, activity: Activity, duration_s: float, language: str | None) -> bool:
    """Whether given words raise a doubt that only a recogniser can settle."""
    words, events = _mended(notes, activity, duration_s, language)
    found = account(TimedText(words), events, activity, duration_s, language, listened=False)
    if found.bursts or found.missing or given.has_overlong_word(words, activity, language):
        return True
    return activity.voice_s(activity.voices) > 0 and (language is None or looks_foreign(words, language))


def checked_speech(
    notes: Notes, heard: Recognition | None, activity: Activity, duration_s: float, language: str | None
) -> Speech:
    """`heard` may be None only where the notes have words. Raises ClipError if their times are broken."""
    source: WordsSource
    text_wer, mismatch, listened, doubts = None, None, heard is not None, []
    if notes.words is not None or heard is None:
        source = "given"
        words, events = _mended(notes, activity, duration_s, language)
        text = TimedText(words)
        if heard:
            compared = given.compare(words, _with_confidences(heard), activity, duration_s, language)
            # A recogniser that does not even hear the given words cannot say what else there is.
            if listened := _is_part_of_heard(compared, heard, language):
                text = compared
    elif notes.transcript:
        source, events = "transcript", fit_to_duration(notes.events or (), duration_s)
        text = time_transcript(
            notes.transcript, _with_confidences(heard), activity.voices, duration_s, language
        )
        text_wer, mismatch = agreement(text.words, heard.words, language)
        if joined_text(heard.transcript) == joined_text(text.words):
            text = text._replace(words=heard.transcript)
    else:
        spoken, tags = given.without_markup(heard.words, None)
        source, text = "recognised", TimedText(tuple(spoken))
        events = fit_to_duration([*(notes.events or ()), *tags], duration_s)
        doubts = [Doubt(UNCLEAR_SPEECH, why) for why in [language and unclear_words(heard, language)] if why]

    found = account(text, events, activity, duration_s, language, listened)
    is_right = bool(heard and source != "recognised" and _is_part_of_heard(text, heard, language))
    # A long omission makes many letters differ, though the text is right as far as it goes.
    if reason := (None if is_right and found.missing else mismatch) or _unsaid(text):
        doubts.append(Doubt(TEXT_MISMATCH, reason))
    if found.missing:
        doubts.append(Doubt(MISSING_SPEECH, _lacks(found.missing, heard)))
    if heard and language:
        other = other_language(heard, language, activity.voice_s(activity.voices), is_right)
        doubts[:0] = [Doubt(OTHER_LANGUAGE, other)] if other else []
    all_events = sorted([*events, *found.bursts], key=lambda event: event.start)
    unsaid = [Span(run[0].start, run[-1].end) for run in text.unsaid]
    return Speech(source, found.words, all_events, found.missing, unsaid, doubts, text_wer)


def roughly_checked_speech(
    notes: Notes, activity: Activity, duration_s: float, language: str | None
) -> Speech:
    """Given words that no recogniser listens to: only what is plainly speech counts as missing."""
    words, events = _mended(notes, activity, duration_s, language)
    found = account(TimedText(words), events, activity, duration_s, language, listened=True)
    return Speech("given", words, events, found.missing)


def _is_part_of_heard(text: TimedText, heard: Recognition, language: str | None) -> bool:
    """Whether the text is right as far as it goes."""
    lacking = {word.start for run in text.lacking for word in run}
    rest = [word for word in by_character(heard.words, language) if word.start not in lacking]
    return not agreement(text.words, rest, language).mismatch


def _with_confidences(heard: Recognition) -> Sequence[Word]:
    both = zip(heard.words, heard.confidences, strict=False)
    return [HeardWord(**asdict(word), confidence=confidence) for word, confidence in both] or heard.words


def _mended(
    notes: Notes, activity: Activity, duration_s: float, language: str | None
) -> tuple[tuple[Word, ...], tuple[Event, ...]]:
    words, tags = given.without_markup(notes.words or (), notes.transcript)
    words = given.mend(words, activity, duration_s, language)
    return fit_to_duration(words, duration_s), fit_to_duration([*(notes.events or ()), *tags], duration_s)


def _lacks(missing: Sequence[Span], heard: Recognition | None) -> str:
    longest = max(missing, key=lambda span: span.seconds)
    words = [w for w in (heard.words if heard else ()) if longest.start < (w.start + w.end) / 2 < longest.end]
    what = f": {joined_text(words)[:_MAX_QUOTED]!r}" if words else ", in which no words were recognised"
    others = f" (and in {len(missing) - 1} more)" if len(missing) > 1 else ""
    return f"the text lacks the speech from {longest.start:.2f} s to {longest.end:.2f} s{others}{what}"


def _unsaid(text: TimedText) -> str | None:
    for run in text.unsaid:
        quoted = joined_text(run)[:_MAX_QUOTED]
        return f"the transcript has {quoted!r} at {run[0].start:.2f} s, where it is not said"
    return None
