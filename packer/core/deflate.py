"""Gzip files joined from texts that were compressed separately.

An annotation record can be most of a megabyte. It is compressed once, when it is first read, and spliced
into a sidecar as it is. The result is one ordinary gzip member.
"""

import struct
from collections.abc import Iterable

from isal import isal_zlib

Deflated = bytes  # the text's CRC-32 and length, then deflate blocks that more blocks can follow

_SUMS = struct.Struct("<II")
_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff"  # with no time or name, so that bytes repeat
_FINAL_BLOCK = b"\x03\x00"
_RAW = -15


def compress(text: bytes) -> Deflated:
    compressor = isal_zlib.compressobj(1, wbits=_RAW)
    blocks = compressor.compress(text) + compressor.flush(isal_zlib.Z_FULL_FLUSH)
    return _SUMS.pack(isal_zlib.crc32(text), len(text)) + blocks


def text_of(compressed: Deflated) -> bytes:
    return isal_zlib.decompress(compressed[_SUMS.size :] + _FINAL_BLOCK, _RAW)


def gzip_of(texts: Iterable[Deflated]) -> bytes:
    parts: list[bytes | memoryview] = [_GZIP_HEADER]
    crc = length = 0
    for compressed in texts:
        text_crc, text_length = _SUMS.unpack_from(compressed)
        crc = isal_zlib.crc32_combine(crc, text_crc, text_length)
        length += text_length
        parts.append(memoryview(compressed)[_SUMS.size :])
    return b"".join([*parts, _FINAL_BLOCK, _SUMS.pack(crc, length)])
