"""`packer cut`: recordings in; audio files, a manifest and an account of what was left out, out."""

import hashlib
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from packer.core.errors import ClipError, DataError
from packer.core.hardware import DeviceChoice, PrecisionChoice, place
from packer.core.output import output_folder, write_jsonl
from packer.core.processes import batched, process_map
from packer.core.progress import progress
from packer.core.records import Notes, Rejection
from packer.core.timebase import to_seconds
from packer.cut.dividing import Division, divide
from packer.cut.pieces import LeftOut, notes_of
from packer.cut.plan import Lengths
from packer.cut.recording import Recording, write_lossless
from packer.models.asr import Recogniser, load_recogniser
from packer.sources import Clip, Input, open_corpus
from packer.sources.columns import is_known

_LISTED_REJECTIONS = 20
_BATCH_CLIPS, _BATCH_BYTES = 64, 4 << 20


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


class _Task(NamedTuple):
    clip: Clip
    notes: Notes
    columns: dict[str, Any]  # the user's own, which each piece keeps


_Result = tuple[Account, list[bytes]] | Rejection  # with the lines of the manifest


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
    load = partial(_load_recogniser, device, precision)
    cuts = Cuts(out / "clips.jsonl")
    with (
        output_folder(out, "cut", [source.path, source.audio, source.annotations]) as folder,
        process_map() as mapper,
        open_corpus(source, mapper) as corpus,
        (folder / cuts.manifest.name).open("wb") as manifest,
        progress("Cutting", len(corpus.clips), "recordings") as advance,
    ):
        cuts.rejections.extend([*corpus.rejections, *corpus.duplicate_ids])

        def tasks(with_words: bool) -> Iterator[_Task]:
            for clip in sorted(corpus.clips, key=lambda clip: clip.id):
                try:
                    if clip.has_words == with_words:
                        yield _Task(clip, corpus.notes(clip), _users_columns(corpus.columns(clip)))
                except ClipError as error:
                    cuts.rejections.append(Rejection(clip.id, str(error)))

        # Recordings that have words need no model, and go to all cores. The model uses them all by itself.
        batches = batched(tasks(True), _BATCH_CLIPS, lambda task: task.clip.audio.size, _BATCH_BYTES)
        given = chain.from_iterable(mapper(partial(_cut_batch, folder, lengths, load), batches))
        for result in chain(given, map(partial(_cut_one, folder, lengths, cache(load)), tasks(False))):
            if isinstance(result, Rejection):
                cuts.rejections.append(result)
            else:
                cuts.accounts.append(result[0])
                manifest.writelines(result[1])
            advance(1)
        if not cuts.accounts:
            raise DataError(f"No recording could be cut, so nothing was written.\n{cuts.first_rejections()}")
        write_jsonl(folder / "left-out.jsonl", (line for one in cuts.accounts for line in one.left_out))
        write_jsonl(folder / "rejected.jsonl", cuts.rejections)
    return cuts


def _load_recogniser(device: DeviceChoice, precision: PrecisionChoice) -> Recogniser:
    return load_recogniser(place(device, precision))


def _users_columns(columns: dict[str, Any]) -> dict[str, Any]:
    """Nested columns that we do not know may hold times, which would be wrong in a clip."""
    return {name: v for name, v in columns.items() if not is_known(name) and not isinstance(v, dict | list)}


def _cut_batch(
    folder: Path, lengths: Lengths, recogniser: Callable[[], Recogniser], batch: list[_Task]
) -> list[_Result]:
    return [_cut_one(folder, lengths, recogniser, task) for task in batch]


def _cut_one(folder: Path, lengths: Lengths, recogniser: Callable[[], Recogniser], task: _Task) -> _Result:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:  # the system's may be in memory
        try:
            recording = Recording(task.clip, scratch)
            division = divide(task.clip, task.notes, recording, lengths, recogniser)
        except ClipError as error:
            return Rejection(task.clip.id, str(error))
        rows = _write_clips(task.clip, task.columns, recording, division, folder)
        return _account(task.clip, recording, division), [msgspec.json.encode(row) + b"\n" for row in rows]


def _write_clips(
    clip: Clip, users: dict[str, Any], recording: Recording, division: Division, folder: Path
) -> Iterator[dict[str, Any]]:
    """Writes each clip's audio, and yields its row of the manifest."""
    # An id is any text, and two may differ only in case: the hash keeps their folders apart.
    readable = re.sub(r"\W+", "-", clip.id).strip("-")[-40:]
    home = folder / "audio" / f"{readable}-{hashlib.sha256(clip.id.encode()).hexdigest()[:8]}".lstrip("-")
    home.mkdir(parents=True, exist_ok=True)  # a batch whose process died is run again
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
