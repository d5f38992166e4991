"""What SRT or WebVTT subtitles say is spoken. Their times are too rough to cut by, and are not used."""

import glob
import html
import io
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import av
from av.subtitles.subtitle import AssSubtitle

from packer.core.errors import ClipError
from packer.core.languages import language_code
from packer.core.limits import MAX_RECORD_BYTES
from packer.core.text import UNSPACED

_FORMATS = {".srt": "srt", ".vtt": "webvtt"}
_SOUND = re.compile(r"\[[^\[\]]*\]|^\([^()]*\)|[♪♫]", re.MULTILINE)  # [door slams], (laughs)
_SPEAKER = re.compile(r"^\s*(?:>>+|[-–—](?!\d))?\s*(?:[A-ZÄÖÜ][A-ZÄÖÜ .]+\d*:\s)?")  # "- ", ">> ANNA: "
_ROLLED_LINES = 4  # at most, on the screen
_WORD_TIME = re.compile(rb"<[\d:.]+>")


def find_subtitles(recording: Path, language: str | None) -> Path | None:
    """`take.srt` or `take.vtt`; else `take.de.srt`, if it is in the language or the only one."""
    beside = recording.parent.glob(f"{glob.escape(recording.stem)}.*")
    files = sorted(file for file in beside if file.suffix.lower() in _FORMATS and file.is_file())
    if plain := [file for file in files if file.stem == recording.stem]:
        return plain[0]
    codes = {file: language_code(file.stem.removeprefix(f"{recording.stem}.")) for file in files}
    tagged = {file: code for file, code in codes.items() if code and language in (code, None)}
    if len(set(tagged.values())) > 1:
        names = ", ".join(file.name for file in tagged)
        raise ClipError(f"there are subtitles in several languages ({names}); choose with --language")
    return next(iter(tagged), None)


def read_subtitles(path: Path) -> str:
    """The spoken text, without markup, speaker labels or descriptions of sounds."""
    if path.stat().st_size > MAX_RECORD_BYTES:
        raise ClipError(f"{path.name} is over the limit of {MAX_RECORD_BYTES:,} bytes for subtitles")
    cues: list[list[str]] = []
    try:
        # FFmpeg would stop without a word at a NUL, and skip cues whose lines end in CR alone.
        content = path.read_text(encoding="utf-8-sig").replace("\0", "").encode()
        with av.open(io.BytesIO(content), "r", format=_FORMATS[path.suffix.lower()]) as container:
            for cue in (cue for packet in container.demux() for cue in packet.decode()):
                if isinstance(cue, AssSubtitle):
                    text = _SOUND.sub("", html.unescape(cue.dialogue.decode()))
                    cues.append([" ".join(line.split()) for line in text.splitlines() if line.strip()])
    except (av.FFmpegError, UnicodeDecodeError) as error:
        raise ClipError(f"{path.name} cannot be read as subtitles; check it, and save it as UTF-8") from error
    parts: list[str] = []
    for line in _new_lines([cue for cue in cues if cue], _WORD_TIME.search(content) is not None):
        if words := " ".join(_SPEAKER.sub("", line).split()):
            is_unspaced = not parts or (UNSPACED.match(words) and UNSPACED.search(parts[-1][-2:]))
            parts.append(words if is_unspaced else f" {words}")
    if parts:
        return "".join(parts)
    raise ClipError(f"{path.name} holds no spoken text; correct it, or remove it to use the recognised words")


def _new_lines(cues: list[list[str]], has_word_times: bool) -> Iterator[str]:
    """Automatic captions roll: a cue opens with the lines that the one before it ended with."""
    repeated = [0, *map(_repeated, cues, cues[1:])]
    # A line that is said twice fills two cues alike. Rolling ones also keep a line while others change.
    rolled = [
        count and one != other for count, (one, other) in zip(repeated[1:], pairwise(cues), strict=True)
    ]
    rolls = has_word_times or 2 * sum(map(bool, rolled)) > len(rolled)
    for cue, count in zip(cues, repeated, strict=False):
        yield from cue[count if rolls else 0 :]


def _repeated(before: list[str], cue: list[str]) -> int:
    return max(
        count
        for count in range(min(len(before), len(cue), _ROLLED_LINES) + 1)
        if before[len(before) - count :] == cue[:count]
    )
