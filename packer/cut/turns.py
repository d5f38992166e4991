"""Who speaks when, as the user gave it: in the record, or in a file beside the recording."""

import html
import io
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import av
from msgspec.structs import replace
from rapidfuzz.distance import Levenshtein

from packer.audio.recordings import WHOLE
from packer.core.errors import ClipError
from packer.core.limits import MAX_RECORD_BYTES
from packer.core.records import Notes, Turn, Word
from packer.core.text import comparable_words, tokens
from packer.corpus import Clip
from packer.corpus.formats.praat import grid_cells

_VOICE_TAG = re.compile(r"<v(?:\.[^\s>]*)?\s+([^>]*)>")
_TAG = re.compile(r"<[^>]*>")
_RTTM_LINE = "SPEAKER take 1 0.50 2.25 <NA> <NA> anna <NA> <NA>"
_MIN_OVERLAP_S = 0.1  # turns that share less only touch, as rounded times do


def given_turns(clip: Clip, notes: Notes) -> tuple[str, list[Turn]]:
    """Where the turns come from, and any turns, which may overlap. The notes must have timed words."""
    recording = None if clip.recording.member else Path(clip.recording.path)
    if recording and (rttm := _beside(recording, ".rttm")):
        return rttm.name, _in_clip(read_rttm(rttm, recording.stem), clip)
    if notes.turns:
        return "given", list(notes.turns)
    if recording and clip.bounds == WHOLE:
        vtt = _beside(recording, ".vtt") or _beside(recording, f".{clip.language}.vtt")
        if vtt and (turns := vtt_turns(vtt, notes.words or ())):
            return vtt.name, turns
    if recording and clip.voice and clip.bounds != WHOLE and (grid := _beside(recording, ".TextGrid")):
        # Each utterance is a clip already, but the other tiers may overlap it.
        utterances = (cells for cells in grid_cells(grid, recording.stem, "") if "start" in cells)
        return grid.name, _in_clip([Turn(u["start"], u["end"], u.get("voice")) for u in utterances], clip)
    return "", []


def main_speaker(turns: Sequence[Turn]) -> str | None:
    seconds: defaultdict[str | None, float] = defaultdict(float)
    for turn in turns:
        seconds[turn.speaker] += turn.end - turn.start
    return max(seconds, key=seconds.__getitem__)


def _in_clip(turns: Sequence[Turn], clip: Clip) -> list[Turn]:
    """From the file's time to the clip's."""
    start, end = clip.start or 0, clip.end or math.inf
    inside = (turn for turn in turns if turn.start < end and turn.end > start)
    return [Turn(max(turn.start - start, 0), min(turn.end, end) - start, turn.speaker) for turn in inside]


def without_overlap(turns: Sequence[Turn]) -> list[Turn]:
    """In order. A speaker's consecutive turns are joined, and shared time is a turn of its own."""
    edges = sorted(
        ((time, step, turn.speaker) for turn in turns for time, step in ((turn.start, 1), (turn.end, -1))),
        key=lambda edge: edge[:2],
    )
    talking: Counter[str | None] = Counter()
    stretches = []
    for (start, step, speaker), (end, _, _) in pairwise(edges):
        talking[speaker] += step
        now = list(+talking)
        if len(now) > 1:
            stretches.append(Turn(start, end, None, "overlap"))
        elif now and end > start:
            stretches.append(Turn(start, end, now[0], None if now[0] else "doubtful_speaker"))
    joined = _joined(stretches, across_silence=False)
    return _joined([turn for turn in joined if turn.speaker or turn.end - turn.start >= _MIN_OVERLAP_S], True)


def _joined(turns: Sequence[Turn], across_silence: bool) -> list[Turn]:
    joined: list[Turn] = []
    for turn in turns:
        is_same = joined and (joined[-1].speaker, joined[-1].doubt) == (turn.speaker, turn.doubt)
        joins = is_same and (joined[-1].end >= turn.start or (across_silence and turn.speaker))
        joined.append(replace(joined.pop(), end=turn.end) if joins else turn)
    return joined


def read_rttm(path: Path, recording: str) -> list[Turn]:
    """Of a file that lists several recordings, only the lines that name this one."""
    by_recording: dict[str, list[Turn]] = {}
    for number, line in enumerate(_read(path).splitlines(), 1):
        if not (cells := line.split()) or cells[0].upper() != "SPEAKER":
            continue
        try:
            # A recording's name may have spaces, so where all ten cells are there, they count from the end.
            name, start, duration, speaker = (
                (" ".join(cells[1:-8]), cells[-7], cells[-6], cells[-3])
                if len(cells) > 10 and cells[-4] == "<NA>"
                else (cells[1], cells[3], cells[4], " ".join(cells[7 : max(len(cells) - 2, 8)]))
            )
            turn = Turn(float(start), float(start) + float(duration), speaker)
            if speaker in ("", "<NA>") or not 0 <= turn.start <= turn.end < math.inf:
                raise ValueError
        except (IndexError, ValueError) as error:
            raise ClipError(f"line {number} of {path.name} is not like `{_RTTM_LINE}`") from error
        by_recording.setdefault(name, []).append(turn)
    turns = next(iter(by_recording.values())) if len(by_recording) == 1 else by_recording.get(recording)
    if not turns:
        raise ClipError(f"{path.name} has no SPEAKER line for {recording!r}; correct it, or remove it")
    return turns


def vtt_turns(path: Path, words: Sequence[Word]) -> list[Turn]:
    """A turn for each word, by the `<v Name>` that its text is under: the cues' own times are too rough."""
    written = [(part, voice) for voice, text in _voiced_cues(path) for part in _parts(text)]
    if not written:
        return []
    spoken = [(part, word) for word in words for part in _parts(word.text)]
    turns = []
    for block in Levenshtein.opcodes([part for part, _ in spoken], [part for part, _ in written]):
        if block.tag in ("equal", "replace"):
            pairs = zip(
                spoken[block.src_start : block.src_end],
                written[block.dest_start : block.dest_end],
                strict=True,
            )
            turns += [Turn(word.start, word.end, speaker) for (_, word), (_, speaker) in pairs]
    return turns


def _parts(text: str) -> list[str]:
    return [part for token in tokens(text) for part in comparable_words(token.text)]


def _voiced_cues(path: Path) -> Iterator[tuple[str | None, str]]:
    """Each stretch of text, with its voice if it has one."""
    content = _read(path).replace("\0", "")
    if not _VOICE_TAG.search(content):
        return
    try:
        with av.open(io.BytesIO(content.encode()), "r", format="webvtt") as container:
            for packet in container.demux():
                parts = [None, *_VOICE_TAG.split(bytes(packet).decode())]
                for voice, text in zip(parts[::2], parts[1::2], strict=True):
                    yield voice and html.unescape(voice).strip(), html.unescape(_TAG.sub("", text or ""))
    except av.FFmpegError as error:
        raise ClipError(f"{path.name} cannot be read as subtitles; check it") from error


def _beside(recording: Path, suffix: str) -> Path | None:
    files = (
        recording.with_name(recording.stem + spelling)
        for spelling in (suffix, suffix.lower(), suffix.upper())
    )
    return next(filter(os.path.isfile, files), None)


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_RECORD_BYTES:
            raise ClipError(f"{path.name} is over the limit of {MAX_RECORD_BYTES:,} bytes")
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ClipError(f"{path.name} cannot be read; check it, and save it as UTF-8") from error
