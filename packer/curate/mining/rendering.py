"""Joins each chain's clips into one recording, and writes a manifest of these for `build`.

Every clip is brought to the same loudness, and then one limiter runs over the whole recording.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pyloudnorm  # type: ignore[import-untyped]
from msgspec.structs import replace
from scipy.ndimage import minimum_filter1d, uniform_filter1d

from packer import audio
from packer.audio import Audio, convert
from packer.audio.recordings import WHOLE, read_span, read_spans
from packer.core.arrays import Rows
from packer.core.cache import PackReader
from packer.core.errors import ClipError, DataError, UsageError
from packer.core.limits import MAX_RECORDING_S
from packer.core.output import write_jsonl
from packer.core.processes import Mapper, process_map
from packer.core.progress import progress
from packer.core.records import SPLITS, Event, Notes, Samples, Scores, Sentence, SourceClip, Split, Word
from packer.core.timebase import to_samples, to_seconds
from packer.corpus import Clip, Corpus, locate_audio
from packer.corpus.rows import spoken_text
from packer.curate.mining.chains import Chain, Rendering
from packer.curate.mining.splitting import Splitting, splits_of
from packer.curate.players import by_recording
from packer.instruction import fit_to_duration
from packer.release.folder import is_release
from packer.release.format import clip_key

Timed = TypeVar("Timed", Word, Event, Sentence)

# Given chains with their clips, and a temporary folder. By chain id: each clip's notes and file, or a fault.
Convert = Callable[
    [list[tuple[Chain, list[tuple[Clip, Notes]]]], Path], Mapping[str, list[tuple[Notes, Path]] | str]
]

MIXED_SPLITS = "its clips are in different splits"

_DIGITS = 6  # times are rounded to a microsecond, which is finer than a sample

TARGET_LUFS = -23.0  # EBU R 128
CEILING = 10 ** (-1 / 20)  # -1 dBFS

_TOLERANCE_LU = 0.25  # if the limiter takes more loudness from a clip, the whole chain is made quieter
_HEADROOM_DB = (0, 3, 6, 9, 12, 18, 24)
_GATE_S = 0.4  # one BS.1770 block
_LIMITER_S = 0.005  # look-ahead and release
_FADE_S = 0.002  # on each side of a seam, against clicks


class _NotedClip(NamedTuple):
    clip: Clip
    notes: Notes
    file: Path | None = None  # the audio to join in place of the clip's own


class _ChainToRender(NamedTuple):
    chain: Chain
    noted: list[_NotedClip]
    split: Split
    states_split: bool  # else `build` puts it where its own settings put the chain's clips


def render(
    chains: Sequence[Chain],
    corpus: Corpus,
    audio_folder: Path | None,
    splitting: Splitting,
    splits: Rows | None,
    folder: Path,
    convert: Convert | None = None,
) -> tuple[dict[str, Rendering], dict[str, str]]:
    """Writes `audio/` and `clips.jsonl`. Returns the renderings, and why the rest have none, by chain id.

    `splits` are those of all the corpus's clips, if they are known already.
    """
    noted = _noted_clips(corpus, {clip for chain in chains for clip in chain.clips}, audio_folder)
    rows_used = corpus.rows_of(list(noted))
    numbers = splits_of(corpus, rows_used, audio_folder, splitting) if splits is None else splits[rows_used]
    split_of = dict(
        zip(corpus["id"].take(rows_used).to_pylist(), map(SPLITS.__getitem__, numbers), strict=True)
    )
    tasks, left_out = [], {}
    for chain in chains:
        own = [noted[clip] for clip in chain.clips]
        if len({split_of[clip] for clip in chain.clips}) > 1:
            left_out[chain.id] = MIXED_SPLITS
        elif len({one.clip.language for one in own}) > 1:
            left_out[chain.id] = "its clips are in different languages"
        else:
            states_split = splitting.is_stated or any(one.clip.split for one in own)
            tasks.append(_ChainToRender(chain, own, split_of[chain.clips[0]], states_split))
    renderings = {}

    def rows(mapper: Mapper, scratch: Path) -> Iterator[dict[str, object]]:
        # Spans are cut out first, or a long recording would be decoded again for each of its spans.
        spans = {
            one.clip for task in tasks for one in task.noted if one.clip.bounds != WHOLE and not one.file
        }
        recordings, faults = by_recording(spans), dict[str, str]()
        with progress("Cutting out spans", len(recordings), "recordings") as advance:
            for found in mapper(partial(_save_spans, scratch), recordings):
                faults |= found
                advance(1)
        for task in tasks:
            if faulty := next(filter(faults.__contains__, task.chain.clips), None):
                left_out[task.chain.id] = f"clip {faulty!r}: {faults[faulty]}"
        sound = [task for task in tasks if task.chain.id not in left_out]
        with progress("Rendering", len(sound), "chains") as advance:
            for task, result in zip(sound, mapper(partial(_render, folder, scratch), sound), strict=True):
                if isinstance(result, str):
                    left_out[task.chain.id] = result
                else:
                    renderings[task.chain.id], row = result
                    yield row
                advance(1)

    with tempfile.TemporaryDirectory(dir=folder) as scratch, process_map() as mapper:
        if convert:
            tasks = list(_converted(tasks, convert, Path(scratch), left_out))
        write_jsonl(folder / "clips.jsonl", rows(mapper, Path(scratch)))
    write_jsonl(folder / "not-rendered.jsonl", ({"id": key, "reason": why} for key, why in left_out.items()))
    return renderings, left_out


def _converted(
    tasks: list[_ChainToRender], convert: Convert, scratch: Path, left_out: dict[str, str]
) -> Iterator[_ChainToRender]:
    takes = convert([(task.chain, [(one.clip, one.notes) for one in task.noted]) for task in tasks], scratch)
    for task in tasks:
        if isinstance(own := takes[task.chain.id], str):
            left_out[task.chain.id] = own
        else:
            noted = [_NotedClip(one.clip, *take) for one, take in zip(task.noted, own, strict=True)]
            yield task._replace(noted=noted)


def _noted_clips(corpus: Corpus, wanted: set[str], audio_folder: Path | None) -> dict[str, _NotedClip]:
    clips, faults = locate_audio(corpus, corpus.rows_of(list(wanted)), audio_folder)
    if faults and not audio_folder and is_release(corpus.path):
        raise UsageError(f"{corpus.path} is a release, which holds no audio. Say where that is with --audio.")
    if faults:
        raise DataError(
            f"--render lacks the audio of {len(faults):,} of the chains' {len(wanted):,} clips, "
            f"such as {min(faults)!r}: {faults[min(faults)]}."
        )
    with PackReader() as reader:
        return {clip.id: _NotedClip(clip, clip.notes(reader)) for clip in clips.values()}


def _save_spans(scratch: Path, clips: list[Clip]) -> dict[str, str]:
    """Decodes one recording, and saves the samples of each of these spans. Returns their faults by id."""
    faults = {}
    sounds = read_spans(((clip.recording, clip.sha256, clip.bounds) for clip in clips), MAX_RECORDING_S)
    for clip, sound in zip(clips, sounds, strict=True):
        if isinstance(sound, Audio):
            np.savez(scratch / f"{clip_key(clip.id)}.npz", samples=sound.samples, rate=sound.rate)
        else:
            faults[clip.id] = str(sound)
    return faults


def _render(folder: Path, scratch: Path, task: _ChainToRender) -> tuple[Rendering, dict[str, object]] | str:
    """Returns the rendering and its row of the manifest, or the reason why the chain cannot be rendered."""
    try:
        joined = join(
            [audio.decode(one.file) if one.file else _decoded(one.clip, scratch) for one in task.noted]
        )
        bounds_s = [to_seconds(bound, joined.audio.rate) for bound in joined.bounds]
        notes = _joined_notes([one.notes for one in task.noted], bounds_s)
    except ClipError as error:
        return str(error)
    name = f"audio/{task.chain.id}.flac"
    audio.write(folder / name, joined.audio)
    gains_db, lufs = ([round(value, 2) for value in own] for own in (joined.gains_db, joined.lufs))
    rendering = Rendering(name, task.split, bounds_s[:-1], bounds_s[-1], gains_db, lufs)
    first = task.noted[0].clip
    row = {
        "id": task.chain.id,
        "audio": name,
        "language": first.language,
        "voice": first.voice,
        "scenario": first.scenario,
        "subset": first.subset,
        "split": task.split if task.states_split else None,
        **notes,
        "clips": task.chain.clips,
        "made_from": [source for one in task.noted for source in _sources(one)],
        "starts_s": rendering.starts_s,
        "gains_db": gains_db,
        "lufs": lufs,
        "chain": task.chain,
    }
    return rendering, {column: value for column, value in row.items() if value is not None}


def _sources(noted: _NotedClip) -> list[SourceClip]:
    """The clip, and its own sources if it is a chain itself."""
    clip = noted.clip
    own = SourceClip(clip.id, str(clip.sha256), str(clip.scenario), clip.subset, clip.voice, *clip.bounds)
    return [own, *(noted.notes.made_from or ())]


def _decoded(clip: Clip, scratch: Path) -> Audio:
    if clip.bounds != WHOLE:
        with np.load(scratch / f"{clip_key(clip.id)}.npz") as saved:
            return Audio(saved["samples"], int(saved["rate"]))
    try:
        return read_span(clip.recording, clip.sha256)
    except ClipError as error:
        raise ClipError(f"clip {clip.id!r}: {error}") from error


def _joined_notes(notes: list[Notes], bounds_s: list[float]) -> dict[str, object]:
    """Joins the clips' words, events and scores. Captions are dropped: `build` writes one from the scores."""
    words: list[Word] = []
    events: list[Event] = []
    sentences: list[Sentence] = []
    for own, span in zip(notes, pairwise(bounds_s), strict=True):
        words += _shifted(own.words or (), *span)
        events += _shifted(own.events or (), *span)
        # Each clip's own scores cue its part of the chain, so the cues follow the arc.
        sentences += [
            sentence if sentence.cue or sentence.scores else replace(sentence, scores=own.scores)
            for sentence in _shifted(own.sentences or [Sentence(0, span[1] - span[0])], *span)
        ]
    said = list(map(spoken_text, notes))
    deliveries = {own.delivery for own in notes}
    return {
        "words": words if all(own.words is not None for own in notes) else None,
        "transcript": None if None in said else " ".join(filter(None, said)),
        "sentences": sentences,
        "events": events,
        "scores": _mean_scores([own.scores or {} for own in notes], np.diff(bounds_s).tolist()) or None,
        "delivery": deliveries.pop() if len(deliveries) == 1 else None,
    }


def _shifted(items: Sequence[Timed], start_s: float, end_s: float) -> list[Timed]:
    def moved(item: Timed) -> Timed:
        times = {name: getattr(item, name, None) for name in ("start", "end", "raw_start", "raw_end")}
        return replace(
            item, **{name: round(start_s + time, _DIGITS) for name, time in times.items() if time is not None}
        )

    return [moved(item) for item in fit_to_duration(items, end_s - start_s)]


def _mean_scores(scores: list[Scores], durations_s: list[float]) -> Scores:
    return {
        name: round(float(np.average([own[name] for own in scores], weights=durations_s)), 4)
        for name in scores[0]
        if all(name in own for own in scores)
    }


class Joined(NamedTuple):
    audio: Audio
    bounds: list[int]  # clip n runs from sample bounds[n] to bounds[n + 1]
    gains_db: list[float]
    lufs: list[float]  # of each clip, after the limiter


def loudness(samples: Samples, rate: int) -> float:
    """Integrated loudness (ITU-R BS.1770) in LUFS; -inf for silence. A very short clip is repeated."""
    repeats = math.ceil((_GATE_S * rate + 1) / len(samples))
    return float(
        pyloudnorm.Meter(rate).integrated_loudness(np.tile(samples.astype(np.float64), (repeats, 1)))
    )


def limit(samples: Samples, rate: int) -> Samples:
    """Holds every sample under `CEILING`. Samples that are far from a peak do not change."""
    needed = CEILING / np.maximum(np.abs(samples).max(axis=1), CEILING, dtype=np.float64)
    width = 2 * to_samples(_LIMITER_S, rate) + 1
    # Each minimum in the average covers the peak, so the smoothed gain never exceeds the needed gain.
    gain = uniform_filter1d(minimum_filter1d(needed, width), width)
    limited: Samples = (samples * gain[:, None]).astype(np.float32)
    return limited


def join(clips: Sequence[Audio]) -> Joined:
    """Joins at the clips' highest rate and channel count. Raises ClipError if they cannot be made as loud."""
    rate = max(clip.rate for clip in clips)
    channels = max(clip.samples.shape[1] for clip in clips)
    parts = [convert(clip, rate, channels) for clip in clips]
    parts = [np.repeat(part, channels // part.shape[1], axis=1) for part in parts]
    bounds = np.cumsum([0, *map(len, parts)]).tolist()
    for before, after in pairwise(parts):
        ramp = np.linspace(0, 1, min(to_samples(_FADE_S, rate), len(before), len(after)))[:, None]
        before[len(before) - len(ramp) :] *= ramp[::-1]
        after[: len(ramp)] *= ramp
    for headroom in _HEADROOM_DB:
        target = TARGET_LUFS - headroom
        gains = [_gain_db(part, rate, target) for part in parts]
        whole = limit(
            np.concatenate([part * 10 ** (g / 20) for part, g in zip(parts, gains, strict=True)]), rate
        )
        lufs = [loudness(part, rate) for part in np.split(whole, bounds[1:-1])]
        if max(abs(level - target) for level in lufs) <= _TOLERANCE_LU:
            return Joined(Audio(whole, rate), bounds, gains, lufs)
    raise ClipError("its clips cannot be brought to one loudness")


def _gain_db(samples: Samples, rate: int, target: float) -> float:
    gain = 0.0
    for _ in range(2):  # a gain moves quiet blocks across the absolute gate, so measure again after it
        gain += target - loudness(samples * 10 ** (gain / 20), rate)
        if math.isinf(gain):
            raise ClipError("one of its clips is silent")
    return gain
