"""`packer cut`: recordings in; audio files, a manifest and an account of what was left out, out."""

import hashlib
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from packer.align import load_aligner
from packer.cut.dividing import Division, divide
from packer.cut.pieces import LeftOut, notes_of
from packer.cut.plan import Lengths
from packer.cut.recording import Recording, write_lossless
from packer.errors import ClipError, DataError
from packer.hardware import DeviceChoice, PrecisionChoice, place
from packer.output import output_folder, write_jsonl
from packer.progress import progress
from packer.records import Rejection
from packer.sources import Clip, Input, open_corpus
from packer.sources.columns import is_known
from packer.timebase import to_seconds

_LISTED_REJECTIONS = 20


@dataclass(frozen=True)
class Account:
    """What became of one recording: `kept_s` and the stretches left out add up to `duration_s`."""

    track: str
    language: str | None
    words_from: str  # "given", "recognised", "transcript", or the name of the subtitle file
    duration_s: float
    clips: int
    kept_s: float
    left_out: list[LeftOut]


@dataclass(frozen=True)
class Cuts:
    manifest: Path
    accounts: list[Account] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)

    def first_rejections(self) -> str:
        return "\n".join(f"  {one.id!r}: {one.reason}" for one in self.rejections[:_LISTED_REJECTIONS])


def cut(
    source: Input,
    out: Path,
    lengths: Lengths = Lengths(),  # noqa: B008 (frozen)
    device: DeviceChoice = "auto",
    precision: PrecisionChoice = "auto",
) -> Cuts:
    """Cut every recording of the input. One that cannot be cut is listed, and costs the others nothing."""
    aligner = cache(lambda: load_aligner(place(device, precision)))
    cuts = Cuts(out / "clips.jsonl")
    with (
        output_folder(out, "cut", [source.path, source.audio, source.annotations]) as folder,
        open_corpus(source) as corpus,
        (folder / cuts.manifest.name).open("wb") as manifest,
        progress("Cutting", len(corpus.clips), "recordings") as advance,
    ):
        cuts.rejections.extend([*corpus.rejections, *corpus.duplicate_ids])
        for clip in sorted(corpus.clips, key=lambda clip: clip.id):
            with tempfile.TemporaryDirectory(dir=folder) as scratch:  # the system's may be in memory
                try:
                    recording = Recording(clip, scratch)
                    division = divide(clip, corpus.notes(clip), recording, lengths, aligner)
                except ClipError as error:
                    cuts.rejections.append(Rejection(clip.id, str(error)))
                else:
                    rows = _write_clips(clip, corpus.columns(clip), recording, division, folder)
                    with progress("Writing", len(division.pieces)) as wrote:
                        for row in rows:
                            manifest.write(msgspec.json.encode(row) + b"\n")
                            wrote(1)
                    cuts.accounts.append(_account(clip, recording, division))
            advance(1)
        if not cuts.accounts:
            raise DataError(f"No recording could be cut, so nothing was written.\n{cuts.first_rejections()}")
        write_jsonl(folder / "left-out.jsonl", (line for one in cuts.accounts for line in one.left_out))
        write_jsonl(folder / "rejected.jsonl", cuts.rejections)
    return cuts


def _write_clips(
    clip: Clip, columns: dict[str, Any], recording: Recording, division: Division, folder: Path
) -> Iterator[dict[str, Any]]:
    """Writes each clip's audio, and yields its row of the manifest."""
    # An id is any text, and two may differ only in case: the hash keeps their folders apart.
    readable = re.sub(r"\W+", "-", clip.id).strip("-")[-40:]
    home = folder / "audio" / f"{readable}-{hashlib.sha256(clip.id.encode()).hexdigest()[:8]}".lstrip("-")
    home.mkdir(parents=True)
    # Nested columns that we do not know may hold times, which would be wrong in a clip.
    users = {name: v for name, v in columns.items() if not is_known(name) and not isinstance(v, dict | list)}
    excerpts = recording.excerpts(piece.samples for piece in division.pieces)
    for position, (piece, excerpt) in enumerate(zip(division.pieces, excerpts, strict=True)):
        row = {
            "id": f"{clip.id}-{position:04d}",
            "audio": write_lossless(home / f"{position:04d}", excerpt).relative_to(folder).as_posix(),
            "duration": excerpt.duration_s,
            "language": clip.language,
            "voice": clip.voice,
            "scenario": clip.scenario,
            "subset": clip.subset,
            "split": clip.split,
            "track": clip.id,
            "position": position,
            "track_start": to_seconds(piece.samples.start, recording.rate),
            "track_end": to_seconds(piece.samples.stop, recording.rate),
            **msgspec.to_builtins(notes_of(piece, division.notes, recording.rate)),
        }
        ours = {name: value for name, value in row.items() if value is not None}
        yield ours | {name: value for name, value in users.items() if name not in ours}


def _account(clip: Clip, recording: Recording, division: Division) -> Account:
    kept_s = to_seconds(sum(len(piece.samples) for piece in division.pieces), recording.rate)
    clips = len(division.pieces)
    return Account(
        clip.id, clip.language, division.words_from, recording.duration_s, clips, kept_s, division.left_out
    )
