"""Decodes a clip's codes to an audio file."""

from pathlib import Path

from packer import audio
from packer.audio.writing import check_suffix
from packer.core.errors import DataError, UsageError
from packer.core.hardware import DeviceChoice, place
from packer.export.exporting import check_out_file
from packer.models.codec import decoder_for
from packer.release import Release


def decode_clip(
    release: Release,
    clip_id: str,
    out: Path,
    codec: str | None = None,
    device: DeviceChoice = "auto",
    overwrite: bool = False,
) -> audio.Audio:
    """Writes the clip at its true length. `codec` is the folder of a custom checkpoint."""
    example, spec = release[clip_id], release.manifest.codec
    check_suffix(out)
    check_out_file(release, out)
    if out.exists() and not (overwrite and out.is_file()):
        raise UsageError(f"--out {out} exists. Name a new file{', or pass --overwrite' * out.is_file()}.")
    if example.codes.min() < 0 or example.codes.max() >= spec.codebook_size:
        raise DataError(f"The clip {clip_id!r} has codes that the codec lacks. Run `packer verify`.")
    (samples,) = decoder_for(spec, codec, place(device)).decode([example.codes])
    decoded = audio.Audio(samples[: example.samples], spec.sample_rate)
    audio.write(out, decoded)
    return decoded
