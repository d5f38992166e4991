"""A clip's codes, and the arithmetic that ties them to its length."""

import io
import warnings

import numpy as np

from packer.audit.findings import Fault, Findings
from packer.audit.grammar import Instruction
from packer.audit.instructions import spans
from packer.core.limits import MAX_CLIP_S
from packer.core.records import CodecSpec, Codes
from packer.release import format as fmt
from packer.release.members import CODES_DTYPE, npy_header

_ROUNDING_S = 0.002  # of a span's ends to samples of the recording
_OVERRUN_S = 0.502  # past the recording's end, since a spreadsheet may round a duration to whole seconds
_STUCK_FRAMES = 25  # two seconds. Digital silence repeats a frame; speech never does for this long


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
