"""What SRT or WebVTT subtitles say is spoken. Their times are too rough to cut by, and are not used."""

import glob
import html
import io
import re
from pathlib import Path

import av
from av.subtitles.subtitle import AssSubtitle

from packer.core.errors import ClipError
from packer.core.languages import language_code
from packer.core.limits import MAX_RECORD_BYTES

_FORMATS = {".srt": "srt", ".vtt": "webvtt"}
_SOUND = re.compile(r"\[[^\[\]]*\]|^\([^()]*\)|[♪♫]", re.MULTILINE)  # [door slams], (laughs)
_SPEAKER = re.compile(r"^\s*(?:>>+|[-–—](?!\d))?\s*(?:[A-ZÄÖÜ][A-ZÄÖÜ .]+\d*:\s)?")  # "- ", ">> ANNA: "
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
    lines: list[str] = []
    try:
        # FFmpeg would stop without a word at a NUL, and skip cues whose lines end in CR alone.
        content = path.read_text(encoding="utf-8-sig").replace("\0", "").encode()
        # Automatic captions, known by their word times, scroll: each cue repeats the line before it.
        scrolls = _WORD_TIME.search(content) is not None
        with av.open(io.BytesIO(content), "r", format=_FORMATS[path.suffix.lower()]) as container:
            for cue in (cue for packet in container.demux() for cue in packet.decode()):
                if isinstance(cue, AssSubtitle):
                    text = _SOUND.sub("", html.unescape(cue.dialogue.decode()))
                    for line in filter(str.strip, text.splitlines()):
                        if not (scrolls and lines[-1:] == [line]):
                            lines.append(line)
    except (av.FFmpegError, UnicodeDecodeError) as error:
        raise ClipError(f"{path.name} cannot be read as subtitles; check it, and save it as UTF-8") from error
    if spoken := " ".join(word for line in lines for word in _SPEAKER.sub("", line).split()):
        return spoken
    raise ClipError(f"{path.name} holds no spoken text; correct it, or remove it to use the recognised words")
