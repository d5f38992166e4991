"""`packer cut`: from long recordings to audio files, a manifest, and an account of what was left out."""

import hashlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow.compute as pc

from packer import audio
from packer.audio.recordings import split_spans
from packer.audio.spool import UNCHANGED, Spooled, SpoolWriter, spool_blocks
from packer.core.arrays import group_rows, keys_of, to_numpy
from packer.core.cache import Cache, PackReader
from packer.core.errors import CheckFailed, ClipError, DataError
from packer.core.limits import MAX_RECORDING_S
from packer.core.output import output_folder, write_jsonl
from packer.core.processes import batched
from packer.core.progress import progress
from packer.core.records import Rejection
from packer.core.timebase import to_seconds
from packer.corpus import Clip, Corpus, Input, read_corpus
from packer.corpus.headers import is_known
from packer.corpus.tables import members_of
from packer.cut.division import Division, Remainder, divide, notes_of
from packer.cut.plan import Lengths
from packer.pipeline.plan import refusals
from packer.pipeline.runners.runner import Runner
from packer.pipeline.settings import Settings
from packer.pipeline.stages import Stage
from packer.pipeline.stages.activity import FindingVoices
from packer.pipeline.stages.words import ForcingWords, Recognising, recognition_in
from packer.pipeline.work import Stored, Work, results_of, share_of, with_cache

_LISTED_REJECTIONS = 20
_BATCH_RECORDINGS, _BATCH_BYTES = 64, 4 << 20
_FLAC_STEPS = 1 << 23  # either side of zero, at 24 bits
_FLAC_MAX_RATE = 192_000


@dataclass(frozen=True)
class Account:
    """What became of one recording: `kept_s` and the stretches left out add up to `duration_s`."""

    track: str
    language: str | None
    words_from: str  # "given", "recognised", "transcript", or the name of the subtitle file
    duration_s: float
    clips: int
    kept_s: float
    left_out: list[Remainder]


_Recording = list[tuple[Clip, Stored]]  # the clips that are spans of one file, which is usually one
_Result = tuple[Account, list[bytes]] | Rejection  # with the lines of the manifest


@dataclass(frozen=True)
class Cuts:
    manifest: Path
    accounts: list[Account] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)

    def first_rejections(self) -> str:
        return "\n".join(f"  {one.id!r}: {one.reason}" for one in self.rejections[:_LISTED_REJECTIONS])


def cut(source: Input, out: Path, lengths: Lengths, settings: Settings, runner: Runner) -> Cuts:
    """Cut every recording of the input. One that cannot be cut is listed, and costs the others nothing."""

    def attempt(cache: Cache) -> Cuts:
        with output_folder(out, "cut", [*source.paths, source.audio, source.annotations]) as folder:
            work, rejections = _listen(source, settings, cache, runner)
            cuts = Cuts(out / "clips.jsonl", [], rejections)
            _write_all(work, lengths, cuts, folder)
        return cuts

    return with_cache(settings, attempt)


def listen_to_part(source: Input, settings: Settings, runner: Runner) -> int:
    """Run the models on the share that `--part` names, into the cache. Returns how many clips that has."""
    return with_cache(settings, lambda cache: len(_listen(source, settings, cache, runner)[0].corpus))


def _listen(source: Input, settings: Settings, cache: Cache, runner: Runner) -> tuple[Work, list[Rejection]]:
    corpus = read_corpus(source, cache, runner.map)
    stages: list[Stage] = [FindingVoices(), Recognising.of(settings), ForcingWords.of(settings)]
    refused = refusals(corpus, stages)
    rejections = [*corpus.rejections, *corpus.duplicate_ids, *_rejections(corpus, refused)]
    corpus = corpus.take(np.setdiff1d(np.arange(len(corpus)), list(refused)))
    corpus = corpus.take(share_of(corpus, settings.part))
    needed = [stage for stage in stages if stage.wanted(corpus).any()]  # else no worker need start
    work = Work(corpus, needed, settings, cache, runner, MAX_RECORDING_S)
    work.choose_stack()
    work.run()
    return work, rejections + _rejections(corpus, work.unreadable)


def _rejections(corpus: Corpus, reasons: dict[int, str]) -> list[Rejection]:
    return [Rejection(corpus["id"][row].as_py(), reason) for row, reason in reasons.items()]


def _write_all(work: Work, lengths: Lengths, cuts: Cuts, folder: Path) -> None:
    corpus, rows = work.corpus, work.readable()
    rows = rows[to_numpy(pc.sort_indices(corpus["id"].take(rows)))]
    rows = rows[np.argsort(group_rows(keys_of("recording", corpus["sha256"].take(rows)))[0], kind="stable")]
    clips = zip(corpus.clips(rows), work.stored(rows), strict=True)
    recordings = (list(spans) for _, spans in groupby(clips, lambda clip: clip[0].sha256))
    batches = batched(recordings, _BATCH_RECORDINGS, lambda spans: spans[0][0].recording.size, _BATCH_BYTES)
    with (
        (folder / cuts.manifest.name).open("wb") as manifest,
        progress("Cutting", len(rows), "recordings") as advance,
    ):
        for results in work.runner.map(partial(_cut_batch, work.stages, lengths, folder.resolve()), batches):
            for result in results:
                if isinstance(result, Rejection):
                    cuts.rejections.append(result)
                else:
                    cuts.accounts.append(result[0])
                    manifest.writelines(result[1])
            advance(len(results))
    if not cuts.accounts:
        raise DataError(f"No recording could be cut, so nothing was written.\n{cuts.first_rejections()}")
    write_jsonl(folder / "left-out.jsonl", (line for one in cuts.accounts for line in one.left_out))
    write_jsonl(folder / "rejected.jsonl", cuts.rejections)


def _cut_batch(
    stages: Sequence[Stage], lengths: Lengths, folder: Path, batch: list[_Recording]
) -> list[_Result]:
    results: list[_Result] = []
    # The samples wait beside the output, since the system's temporary folder may be in memory.
    with (
        tempfile.TemporaryDirectory(dir=folder) as scratch,
        closing(SpoolWriter(scratch)) as unchanged,
        PackReader() as reader,
    ):
        for recording in batch:
            first = recording[0][0]
            spans = split_spans(first.recording.blocks(first.sha256), [clip.bounds for clip, _ in recording])
            for blocks, (clip, stored) in zip(spans, recording, strict=True):
                try:
                    found = results_of(stages, stored, reader)
                    samples = spool_blocks(blocks, {UNCHANGED: unchanged}, MAX_RECORDING_S)[UNCHANGED]
                    heard = found.get("activity"), recognition_in(found)
                    division = divide(
                        clip, clip.notes(reader), samples.duration_s, samples.rate, *heard, lengths
                    )
                except ClipError as error:
                    check = error.check if isinstance(error, CheckFailed) else "input"
                    results.append(Rejection(clip.id, str(error), check))
                    continue
                users = _users_columns(clip.records[0].json(reader))
                rows = _write_clips(clip, users, samples, division, folder)
                lines = [msgspec.json.encode(row) + b"\n" for row in rows]
                results.append((_account(clip, samples, division), lines))
    return results


def _users_columns(record: bytes) -> dict[str, Any]:
    """Nested columns that we do not know may hold times, which would be wrong in a clip."""
    members = members_of(record).items()
    return {name: raw for name, raw in members if not is_known(name) and memoryview(raw)[0] not in b"[{"}


def _write_clips(
    clip: Clip, users: dict[str, Any], samples: Spooled, division: Division, folder: Path
) -> Iterator[dict[str, Any]]:
    """Writes each clip's audio, and yields its row of the manifest."""
    # An id is any text, and two may differ only in case: the hash keeps their folders apart.
    readable = re.sub(r"\W+", "-", clip.id).strip("-")[-40:]
    home = folder / "audio" / f"{readable}-{hashlib.sha256(clip.id.encode()).hexdigest()[:8]}".lstrip("-")
    home.mkdir(parents=True, exist_ok=True)  # a batch whose process died is run again
    for position, excerpt in enumerate(division.excerpts):
        sound = audio.Audio(samples[excerpt.samples.start : excerpt.samples.stop], samples.rate)
        row = {
            "id": f"{clip.id}-{position:04d}",
            "audio": _write_lossless(home / f"{position:04d}", sound).relative_to(folder).as_posix(),
            "duration": sound.duration_s,
            "language": division.language,
            "voice": clip.voice,
            "scenario": clip.scenario,
            "subset": clip.subset,
            "split": clip.split,
            "track": clip.id,
            "position": position,
            "track_start": to_seconds(excerpt.samples.start, samples.rate),
            "track_end": to_seconds(excerpt.samples.stop, samples.rate),
            **msgspec.to_builtins(notes_of(excerpt, division.notes, samples.rate)),
        }
        ours = {name: value for name, value in row.items() if value is not None}
        yield ours | {name: value for name, value in users.items() if name not in ours}


def _write_lossless(stem: Path, sound: audio.Audio) -> Path:
    """FLAC where 24 bits hold the samples exactly, else a WAV of floats, as a decoded MP3 needs."""
    scaled = sound.samples * _FLAC_STEPS
    whole = np.array_equal(scaled, np.clip(np.rint(scaled), -_FLAC_STEPS, _FLAC_STEPS - 1))
    if whole and sound.rate <= _FLAC_MAX_RATE:
        audio.write(path := stem.with_suffix(".flac"), sound)
    else:  # not soundfile, which stamps such a file with the time, and so changes its hash at every run
        from scipy.io import wavfile  # slow to import

        wavfile.write(path := stem.with_suffix(".wav"), sound.rate, sound.samples)
    return path


def _account(clip: Clip, samples: Spooled, division: Division) -> Account:
    kept_s = to_seconds(sum(len(excerpt.samples) for excerpt in division.excerpts), samples.rate)
    clips = len(division.excerpts)
    return Account(
        clip.id, division.language, division.words_from, samples.duration_s, clips, kept_s, division.left_out
    )
