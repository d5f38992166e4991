"""The words, sentences and events of many sidecars, without the input records that make up most of them."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from isal import isal_zlib

from packer.core.errors import ClipError
from packer.core.limits import MAX_SIDECAR_BYTES
from packer.release.format import SidecarHead
from packer.release.members import END_OF_HEAD, GZIP_WBITS

_FIRST_READ = 4096  # bytes of gzip: enough for about 200 words

_decode = msgspec.json.Decoder(SidecarHead).decode


def read_head(shard: Path, offset: int, size: int) -> SidecarHead:
    """Only the start of the member is read, so its checksum is not checked. That is the audit's work."""
    unpacker = isal_zlib.decompressobj(GZIP_WBITS)
    text = b""
    try:
        for piece in _growing_pieces(shard, offset, size):
            text += unpacker.decompress(piece, MAX_SIDECAR_BYTES - len(text))
            if (end := text.find(END_OF_HEAD)) >= 0:
                return _decode(text[:end] + b"}")
            if len(text) == MAX_SIDECAR_BYTES:
                break
    except OSError as error:
        raise ClipError(f"its sidecar shard cannot be read ({error.strerror})") from error
    except (isal_zlib.error, msgspec.DecodeError, UnicodeDecodeError) as error:  # type: ignore[misc]
        raise ClipError(f"its sidecar is damaged ({error})") from error
    raise ClipError("its sidecar is cut short, or holds no input record")


def _growing_pieces(shard: Path, offset: int, size: int) -> Iterator[bytes]:
    with shard.open("rb", buffering=0) as file:
        file.seek(offset)
        done = 0
        while piece := file.read(min(max(done, _FIRST_READ), size - done)):
            done += len(piece)
            yield piece
