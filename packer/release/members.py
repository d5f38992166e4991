"""The bytes of a clip's TAR members: the header of its codes, and its gzipped sidecar."""

import io
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np
from isal import isal_zlib

from packer.core import deflate
from packer.core.errors import ClipError
from packer.core.limits import MAX_SIDECAR_BYTES
from packer.release.format import SidecarSummary

CODES_DTYPE = np.dtype("<i2")

_SOURCE = b',"source":'  # follows a sidecar's summary; inside a JSON string the quotes would be escaped
_GZIP_WBITS = 31
_FIRST_READ = 4096  # bytes of gzip: enough for about 200 words
_ANNOTATIONS, _COMMA, _END = map(deflate.compress, (b',"annotations":[', b",", b"]}"))
_decode_summary = msgspec.json.Decoder(SidecarSummary).decode


@lru_cache(4096)
def npy_header(frames: int, codebooks: int) -> bytes:
    """What comes before the codes in `codes.npy`."""
    header = io.BytesIO()
    fields = {"descr": CODES_DTYPE.str, "fortran_order": False, "shape": (frames, codebooks)}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def sidecar_opening(summary: SidecarSummary) -> deflate.Deflated:
    """The compressed start of a sidecar, up to where its input record goes."""
    return deflate.compress(msgspec.json.encode(summary).removesuffix(b"}") + _SOURCE)


def sidecar_member(opening: deflate.Deflated, records: Sequence[deflate.Deflated]) -> bytes:
    """`records` are the clip's own record, then its annotation records."""
    source, *annotations = records
    separated = [part for annotation in annotations for part in (_COMMA, annotation)][1:]
    return deflate.gzip_of([opening, source, _ANNOTATIONS, *separated, _END])


def unpack_sidecar(member: bytes) -> bytes:
    """The sidecar's JSON, in bounded memory."""
    unpacker = isal_zlib.decompressobj(_GZIP_WBITS)
    try:
        text = unpacker.decompress(member, MAX_SIDECAR_BYTES + 1)
    except isal_zlib.error as error:  # type: ignore[misc]
        raise ClipError(f"the sidecar is not valid gzip ({error})") from error
    if len(text) > MAX_SIDECAR_BYTES:
        raise ClipError(f"the sidecar unpacks to over the limit of {MAX_SIDECAR_BYTES:,} bytes")
    if not unpacker.eof or unpacker.unused_data:
        raise ClipError("the sidecar's gzip stream is cut short, or has bytes after its end")
    return text


def read_summary(shard: Path, offset: int, size: int) -> SidecarSummary:
    """Reads only the start of a sidecar, not its large input records. So its checksum is not checked."""
    unpacker = isal_zlib.decompressobj(_GZIP_WBITS)
    text = b""
    try:
        for chunk in _growing_reads(shard, offset, size):
            text += unpacker.decompress(chunk, MAX_SIDECAR_BYTES - len(text))
            if (end := text.find(_SOURCE)) >= 0:
                return _decode_summary(text[:end] + b"}")
            if len(text) == MAX_SIDECAR_BYTES:
                break
    except OSError as error:
        raise ClipError(f"its sidecar shard cannot be read ({error.strerror})") from error
    except (isal_zlib.error, msgspec.DecodeError, UnicodeDecodeError) as error:  # type: ignore[misc]
        raise ClipError(f"its sidecar is damaged ({error})") from error
    raise ClipError("its sidecar is cut short, or holds no input record")


def _growing_reads(shard: Path, offset: int, size: int) -> Iterator[bytes]:
    with shard.open("rb", buffering=0) as file:
        file.seek(offset)
        done = 0
        while chunk := file.read(min(max(done, _FIRST_READ), size - done)):
            done += len(chunk)
            yield chunk
