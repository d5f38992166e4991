"""Gzip files joined from pieces that were compressed apart.

An annotation record can be most of a megabyte. It is compressed once, when it is first read, and spliced
into a sidecar as it is. The result is one ordinary gzip member.
"""

import struct
from collections.abc import Iterable

from isal import isal_zlib

Deflated = bytes  # CRC-32 and length of the text, then deflate blocks that end on a byte and are not final

_SUMS = struct.Struct("<II")
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # no time, name or system: repeatable bytes
_FINAL_BLOCK = b"\x03\x00"
_RAW = -15


def piece(text: bytes) -> Deflated:
    compressor = isal_zlib.compressobj(1, wbits=_RAW)
    blocks = compressor.compress(text) + compressor.flush(isal_zlib.Z_FULL_FLUSH)
    return _SUMS.pack(isal_zlib.crc32(text), len(text)) + blocks


def text_of(compressed: Deflated) -> bytes:
    return isal_zlib.decompress(compressed[_SUMS.size :] + _FINAL_BLOCK, _RAW)


def gzip_of(pieces: Iterable[Deflated]) -> bytes:
    parts: list[bytes | memoryview] = [_GZIP_HEADER]
    crc = length = 0
    for compressed in pieces:
        piece_crc, piece_length = _SUMS.unpack_from(compressed)
        crc = isal_zlib.crc32_combine(crc, piece_crc, piece_length)
        length += piece_length
        parts.append(memoryview(compressed)[_SUMS.size :])
    return b"".join([*parts, _FINAL_BLOCK, _SUMS.pack(crc, length)])
