"""The length that an MP3 promises. FFmpeg decodes a file that was cut short without a word."""

from typing import BinaryIO

_ID3_HEADER_BYTES = 10
_SEARCH_BYTES = 4096  # for the first frame, past padding that a tag's size leaves out
_FRAME_COUNT_FLAG = 1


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
