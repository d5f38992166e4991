"""Reading a sidecar. Its raw records can be most of a megabyte: they are checked as JSON, but never built."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa
from msgspec import Raw
from xxhash import xxh3_64_digest, xxh3_128_digest

from packer.audit.findings import Fault
from packer.audit.opening import JSON_FAULTS, conform
from packer.core.errors import ClipError
from packer.core.limits import MAX_RECORD_BYTES
from packer.core.records import Event, Word
from packer.release import format as fmt
from packer.release.members import unpack_sidecar


def _as_raw(field: msgspec.structs.FieldInfo) -> tuple[str, Any, Any]:
    kind = list[Raw] if field.name == "annotations" else Raw
    return field.name, kind, msgspec.NODEFAULT if field.required else Raw()


# A sidecar with each field left as JSON text.
_Parts = msgspec.defstruct("_Parts", map(_as_raw, msgspec.structs.fields(fmt.Sidecar)), kw_only=True)


class ReadSidecar(NamedTuple):
    head: fmt.SidecarSummary
    records: bytes  # the digest of each raw record, end to end, as `Clip.records` has them


_decode_parts = msgspec.json.Decoder(_Parts).decode


def read_sidecar(member: bytes, version: int) -> ReadSidecar:
    try:
        text = unpack_sidecar(member)
    except ClipError as error:
        raise Fault("sidecar-gzip", f"Unreadable: {error}.") from error
    try:
        # Skipping over JSON does not check its UTF-8, and `bytes.decode` takes several times as long.
        pa.array([text], pa.binary()).cast(pa.string())
        parts: Any = _decode_parts(text)
        derived = {name: getattr(parts, name) for name in fmt.SidecarSummary.__struct_fields__}
        if sum(map(len, derived.values())) > MAX_RECORD_BYTES:
            raise Fault("schema", f"The sidecar's timed items are over {MAX_RECORD_BYTES:,} bytes.")
        outline = {name: msgspec.json.decode(raw) for name, raw in derived.items() if raw}
    except (*JSON_FAULTS, pa.ArrowInvalid) as error:
        raise Fault("schema", f"The sidecar is not the JSON of a sidecar: {error}.") from error
    outline.update(source=_outline(parts.source), annotations=list(map(_outline, parts.annotations)))
    head = conform(outline, "sidecar", version, fmt.SidecarSummary, "The sidecar")
    return ReadSidecar(
        head, b"".join(xxh3_128_digest(memoryview(r)) for r in (parts.source, *parts.annotations))
    )


def timed_digest(items: Iterable[Word | Event], duration_s: float) -> bytes:
    """The same for a source's words or events and for the sidecar's, where an overrun is clamped."""
    clamped = [
        (i.text, i.start, i.end) if i.end <= duration_s else (i.text, min(i.start, duration_s), duration_s)
        for i in items
    ]
    return xxh3_64_digest(msgspec.msgpack.encode(clamped))


def measurements_digest(measurements: Iterable[tuple[str, float]]) -> bytes:
    return xxh3_64_digest(msgspec.msgpack.encode(sorted(measurements)))


def _outline(record: Raw) -> Any:
    """The schema asks only that a raw record is an object."""
    return {} if memoryview(record)[0] == ord("{") else "not an object"
