"""Checks of a clip's codes and length, and the reading of its sidecar."""

import io
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Raw
from xxhash import xxh3_64_digest, xxh3_128_digest

from packer.audit.files import JSON_FAULTS, conform
from packer.audit.findings import Fault, Findings
from packer.audit.grammar import Instruction
from packer.audit.instructions import spans
from packer.core.errors import ClipError
from packer.core.limits import MAX_CLIP_S, MAX_RECORD_BYTES
from packer.core.records import CodecSpec, Codes, Event, Word
from packer.release import format as fmt
from packer.release.members import CODES_DTYPE, npy_header, unpack_sidecar

_ROUNDING_S = 0.002  # of a span's ends to samples of the recording
_OVERRUN_S = 0.502  # past the recording's end, since a spreadsheet may round a duration to whole seconds
_STUCK_FRAMES = 25  # two seconds: digital silence repeats one frame, but speech never does for so long


def check_length(record: fmt.ClipRecord, spec: CodecSpec, findings: Findings) -> None:
    """Raises Fault for a length that no clip can have."""
    if max(record.samples, record.frames) > 2 * MAX_CLIP_S * spec.sample_rate:
        raise Fault("frames", f"The record gives a length far over the limit of {MAX_CLIP_S:,} s.")
    # Not the writer's `frame_count`: a fault in that must show here.
    if not (record.frames - 1) * spec.frame_samples < record.samples <= record.frames * spec.frame_samples:
        message = (
            f"{record.samples:,} samples do not make {record.frames:,} frames of {spec.frame_samples:,}."
        )
        findings.add("frames", message, record.id, samples=record.samples, frames=record.frames)
    if abs(record.duration_s * spec.sample_rate - record.samples) > 0.5:
        message = f"{record.samples:,} samples at {spec.sample_rate:,} Hz do not last {record.duration_s} s."
        findings.add("frames", message, record.id, samples=record.samples, duration_s=record.duration_s)
    if record.end is not None:
        if record.start is None or record.start >= record.end:
            findings.add("record", f"Its span runs from {record.start} to {record.end} s.", record.id)
        elif not -_ROUNDING_S <= record.end - record.start - record.duration_s <= _OVERRUN_S:
            message = f"Its span, {record.start} to {record.end} s, does not last {record.duration_s:.3f} s."
            findings.add(
                "frames", message, record.id, span_s=record.end - record.start, duration_s=record.duration_s
            )


def read_codes(npy: bytes, frames: int, spec: CodecSpec) -> Codes:
    header = npy_header(frames, spec.codebooks)
    if not npy.startswith(header):
        raise _header_fault(npy, frames, spec.codebooks)
    if (found := len(npy) - len(header)) != (expected := frames * spec.codebooks * CODES_DTYPE.itemsize):
        message = f"The codes have {found:,} bytes; {frames:,} frames take {expected:,}."
        raise Fault("codes-shape", message, found=found, expected=expected)
    codes: Codes = np.frombuffer(npy, CODES_DTYPE, offset=len(header)).reshape(frames, spec.codebooks)
    if codes.view("<u2").max() >= spec.codebook_size:  # unsigned, a negative code is large too
        low, high = int(codes.min()), int(codes.max())
        message = f"The codes run from {low} to {high}; the codec's run from 0 to {spec.codebook_size - 1}."
        raise Fault("codes-range", message, lowest=low, highest=high)
    return codes


def check_not_stuck(
    codes: Codes, printed: Instruction, spec: CodecSpec, clip: str, findings: Findings
) -> None:
    frames = codes.view(f"S{codes[0].nbytes}")[:, 0]
    changes = frames[1:] != frames[:-1]
    if len(frames) - np.count_nonzero(changes) < _STUCK_FRAMES:
        return
    rate = spec.sample_rate / spec.frame_samples
    for line, start, end in spans(printed):
        if line.words:
            edges = np.flatnonzero(np.r_[True, changes[round(start * rate) : round(end * rate)], True])
            if (longest := int(np.diff(edges).max())) >= _STUCK_FRAMES:
                message = f"One frame repeats {longest:,} times in the speech that starts at {start:.2f} s."
                findings.add("stuck-codes", message, clip, frames=longest, start_s=start)
                return


def _header_fault(npy: bytes, frames: int, codebooks: int) -> Fault:
    file = io.BytesIO(npy[: 1 << 16])
    try:
        with warnings.catch_warnings(action="ignore"):
            np.lib.format.read_magic(file)
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    except Exception:  # NumPy evaluates the header as Python, and lets through whatever that raises
        return Fault("codes-format", "The codes are not an NPY file of version 1.")
    if dtype != CODES_DTYPE or fortran_order:
        order = "Fortran" if fortran_order else "C"
        return Fault(
            "codes-format", f"The codes are {dtype.str} in {order} order; they must be <i2 in C order."
        )
    if shape != (frames, codebooks):
        message = f"The codes have the shape {list(shape)}, not [{frames}, {codebooks}]."
        return Fault("codes-shape", message, expected=frames)
    return Fault("codes-format", "The NPY header is not laid out as NumPy writes it, which readers rely on.")


def _as_raw(field: msgspec.structs.FieldInfo) -> tuple[str, Any, Any]:
    kind = list[Raw] if field.name == "annotations" else Raw
    return field.name, kind, msgspec.NODEFAULT if field.required else Raw()


# A sidecar with each field left as JSON text.
_Parts = msgspec.defstruct("_Parts", map(_as_raw, msgspec.structs.fields(fmt.Sidecar)), kw_only=True)


class ReadSidecar(NamedTuple):
    summary: fmt.SidecarSummary
    records: bytes  # the digest of each raw record, end to end, as `StoredRecord.digest`


_decode_parts = msgspec.json.Decoder(_Parts).decode


def read_sidecar(member: bytes, version: int) -> ReadSidecar:
    """The input records can be most of a megabyte, so they are checked as JSON but never decoded."""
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
    summary = conform(outline, "sidecar", version, fmt.SidecarSummary, "The sidecar")
    return ReadSidecar(
        summary, b"".join(xxh3_128_digest(memoryview(r)) for r in (parts.source, *parts.annotations))
    )


def timed_digest(items: Iterable[Word | Event], duration_s: float) -> bytes:
    """Times are clamped as the build clamps them, so the input's items and the sidecar's give one digest."""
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
