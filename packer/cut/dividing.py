"""One recording: its words found, its clips chosen, and the rest accounted for."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from packer.core.errors import ClipError
from packer.core.languages import language_name
from packer.core.progress import progress
from packer.core.records import Notes, Word
from packer.cut.pieces import LeftOut, Piece, Reason, left_out, to_piece, within
from packer.cut.plan import Lengths, plan
from packer.cut.recording import Recording
from packer.cut.subtitles import find_subtitles, read_subtitles
from packer.instruction import fit_to_duration
from packer.models.asr import LANGUAGES, Recogniser
from packer.models.asr.chunks import wordless_sound
from packer.models.asr.transcript import check_agreement, time_tokens
from packer.models.sound import Span, find_sound
from packer.sources import Clip


class Division(NamedTuple):
    words_from: str
    notes: Notes  # of the whole recording, with words
    pieces: list[Piece]
    left_out: list[LeftOut]


def divide(
    clip: Clip, notes: Notes, recording: Recording, lengths: Lengths, recogniser: Callable[[], Recogniser]
) -> Division:
    """The recogniser is asked for only if the notes have no words. Raises ClipError if there is no clip."""
    duration_s = recording.duration_s
    if duration_s < lengths.min_s:
        raise ClipError(f"it lasts {duration_s:.2f} s, which is less than --min-seconds {lengths.min_s:g}")
    words = fit_to_duration(notes.words or (), duration_s)
    events = fit_to_duration(sorted(notes.events or (), key=lambda event: event.start), duration_s)
    words_from, text = "given", None
    heard: Sequence[Word] = ()
    avoid: list[Span] = []
    if notes.words is None:
        words_from, text = _text_of(clip, notes)
        heard = _recognise(clip, recording, recogniser)
        words = heard if text is None else time_tokens(text.split(), heard, duration_s)
        # `build` will trust these words, and would print speech that they miss as a pause.
        avoid = wordless_sound([*words, *events], find_sound(recording.speech), duration_s)
    notes = replace(notes, words=words, events=None if notes.events is None else events)

    refused: dict[Span, Reason] = dict.fromkeys(avoid, "unrecognised_speech")
    pieces = []
    for span in plan(notes, duration_s, avoid, lengths):
        if text is not None and not _agree(within(words, span), within(heard, span)):
            refused[span] = "transcript_mismatch"
        else:
            pieces.append(to_piece(span, recording.rate))
    if not pieces:
        if text is not None:
            check_agreement(text, heard)
        raise ClipError(
            f"no stretch of its {len(words)} words makes a clip of {lengths.min_s:g} to {lengths.max_s:g} s"
            if words
            else "it holds no words"
        )
    kept = [piece.span for piece in pieces]
    return Division(
        words_from, notes, pieces, list(left_out(clip.id, notes, kept, refused, duration_s, recording.rate))
    )


def _text_of(clip: Clip, notes: Notes) -> tuple[str, str | None]:
    """Where the words come from, and the user's text if there is one."""
    if notes.transcript:
        return "transcript", notes.transcript
    if not clip.audio.member and (subtitles := find_subtitles(Path(clip.audio.path), clip.language)):
        return subtitles.name, read_subtitles(subtitles)
    return "recognised", None


def _recognise(clip: Clip, recording: Recording, recogniser: Callable[[], Recogniser]) -> tuple[Word, ...]:
    if clip.language and clip.language not in LANGUAGES:
        raise ClipError(f"Parakeet does not know {language_name(clip.language)}; give timed `words` for it")
    loaded = recogniser()
    with progress("Recognising", round(recording.duration_s), "s of audio") as advance:
        return loaded.recognise([recording.speech], advance)[0].words


def _agree(given: Sequence[Word], heard: Sequence[Word]) -> bool:
    try:
        check_agreement(" ".join(word.text for word in given), heard)
    except ClipError:
        return False
    return True
