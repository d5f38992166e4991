"""The bytes of a clip's members."""

import io
from collections.abc import Sequence
from functools import lru_cache

import msgspec
import numpy as np
from isal import isal_zlib

from packer.core import deflate
from packer.core.errors import ClipError
from packer.core.limits import MAX_SIDECAR_BYTES
from packer.release.format import SidecarHead

CODES_DTYPE = np.dtype("<i2")
END_OF_HEAD = b',"source":'  # of a sidecar; inside a JSON string the quotes would be escaped
GZIP_WBITS = 31

_ANNOTATIONS, _COMMA, _END = map(deflate.piece, (b',"annotations":[', b",", b"]}"))


@lru_cache(4096)
def npy_header(frames: int, codebooks: int) -> bytes:
    """What comes before the codes in `codes.npy`."""
    header = io.BytesIO()
    fields = {"descr": CODES_DTYPE.str, "fortran_order": False, "shape": (frames, codebooks)}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def sidecar_opening(head: SidecarHead) -> deflate.Deflated:
    return deflate.piece(msgspec.json.encode(head).removesuffix(b"}") + END_OF_HEAD)


def sidecar_member(opening: deflate.Deflated, records: Sequence[deflate.Deflated]) -> bytes:
    """`records` are the clip's own record, then its annotation records."""
    source, *annotations = records
    separated = [piece for annotation in annotations for piece in (_COMMA, annotation)][1:]
    return deflate.gzip_of([opening, source, _ANNOTATIONS, *separated, _END])


def unpack_sidecar(member: bytes) -> bytes:
    """The sidecar's JSON, in bounded memory."""
    unpacker = isal_zlib.decompressobj(GZIP_WBITS)
    try:
        text = unpacker.decompress(member, MAX_SIDECAR_BYTES + 1)
    except isal_zlib.error as error:  # type: ignore[misc]
        raise ClipError(f"the sidecar is not valid gzip ({error})") from error
    if len(text) > MAX_SIDECAR_BYTES:
        raise ClipError(f"the sidecar unpacks to over the limit of {MAX_SIDECAR_BYTES:,} bytes")
    if not unpacker.eof or unpacker.unused_data:
        raise ClipError("the sidecar's gzip stream is cut short, or has bytes after its end")
    return text
