"""The lengths that files promise. FFmpeg decodes part of a file without a word."""

import io
import re
from typing import BinaryIO

from packer.core.errors import ClipError

_ID3_HEADER_BYTES = 10
_SEARCH_BYTES = 4096  # for the first frame, past padding that a tag's size leaves out
_FRAME_COUNT_FLAG = 1

_UNKNOWN_WAV_BYTES = 0x7FFF0000  # writers to a pipe put this or more, or zero, as the size
_WAV_SLACK_BYTES = 44  # some writers count the header too
_WAV_TAIL_BYTES = 1024  # after the samples: less than this is no recording
_WAV_CHUNKS = 100  # before the samples, at most
_CHUNK_OR_TAG = re.compile(rb"\0?(ID3|TAG|APETAGEX|[A-Za-z_][A-Za-z0-9 _]{3}...[\0-\x03])", re.DOTALL)
_OGG_PAGE_BYTES = 65_307  # at most


def promised_frames(file: BinaryIO) -> int | None:
    """MPEG frames according to the Xing, Info or VBRI header, if the first frame is one."""
    start = 0
    file.seek(0)
    while (tag := file.read(_ID3_HEADER_BYTES)).startswith(b"ID3") and len(tag) == _ID3_HEADER_BYTES:
        size = sum((byte & 0x7F) << shift for byte, shift in zip(tag[6:], (21, 14, 7, 0), strict=True))
        has_footer = bool(tag[5] & 0x10)
        start += size + _ID3_HEADER_BYTES * (1 + has_footer)
        file.seek(start)
    file.seek(start)
    frame = file.read(_SEARCH_BYTES).lstrip(b"\0")
    if len(frame) < 54 or frame[0] != 0xFF or frame[1] & 0xE0 != 0xE0:
        return None

    mpeg1, mono = frame[1] & 0x18 == 0x18, frame[3] >> 6 == 3
    side_information_bytes = (17 if mono else 32) if mpeg1 else (9 if mono else 17)
    xing = frame[4 + side_information_bytes :]
    if xing[:4] in (b"Xing", b"Info") and xing[7] & _FRAME_COUNT_FLAG:
        return int.from_bytes(xing[8:12])
    if frame[36:40] == b"VBRI":
        return int.from_bytes(frame[50:54])
    return None


def check_wav(file: BinaryIO) -> None:
    """Refuse a WAV with fewer samples than its header says, or with more, as a crashed recorder leaves it."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    header = file.read(36)
    if header[:4] not in (b"RIFF", b"RF64") or header[8:12] != b"WAVE":
        return
    start = 12
    for _ in range(_WAV_CHUNKS):
        file.seek(start)
        name, promised = file.read(4), int.from_bytes(file.read(4), "little")
        start += 8
        if name == b"data":
            break
        start += promised + promised % 2
    else:
        return
    if header[:4] == b"RF64":
        promised = int.from_bytes(header[28:36], "little")
    elif promised >= _UNKNOWN_WAV_BYTES:
        return
    if not promised:
        return
    sizes = f"its header promises {promised:,} bytes of samples, and it has {size - start:,}"
    if start + promised > size + _WAV_SLACK_BYTES:
        raise ClipError(f"the WAV file is cut short: {sizes}")
    file.seek(start + promised)
    tail = file.read(1 << 20)
    if len(tail) >= _WAV_TAIL_BYTES and any(tail) and not _CHUNK_OR_TAG.match(tail):
        raise ClipError(f"the WAV file was not closed: {sizes}. `ffmpeg -ignore_length 1 -i IN OUT` mends it")


def check_ogg(file: BinaryIO) -> None:
    """Refuse an Ogg file that ends inside a page."""
    file.seek(0)
    if file.read(4) != b"OggS":
        return
    file.seek(max(file.seek(0, io.SEEK_END) - _OGG_PAGE_BYTES, 0))
    _, found, page = file.read().rpartition(b"OggS\0")
    segments = page[21] if len(page) > 21 else 0
    if found and len(page) < 22 + segments + sum(page[22 : 22 + segments]):
        raise ClipError("the Ogg file is cut short: its last page is not whole")
