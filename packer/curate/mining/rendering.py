"""Chains as recordings, with a manifest that makes training examples of them."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from packer import audio
from packer.core.errors import ClipError, DataError
from packer.core.output import write_jsonl
from packer.core.processes import process_map
from packer.core.progress import progress
from packer.core.records import Event, Notes, Scores, Sentence, Split, Word
from packer.core.timebase import to_seconds
from packer.curate.entries import read_entries
from packer.curate.mining.joining import join
from packer.curate.mining.results import Chain, Rendering
from packer.curate.mining.splitting import Splitting, splits_of
from packer.instruction import fit_to_duration
from packer.release.folder import is_release
from packer.release.recordings import with_recordings
from packer.sources import Clip, Input, open_corpus

Timed = TypeVar("Timed", Word, Event, Sentence)

MIXED_SPLITS = "its clips are in different splits"

_DIGITS = 6  # of a second: finer than a sample


class _Piece(NamedTuple):
    clip: Clip
    notes: Notes


class _Task(NamedTuple):
    chain: Chain
    pieces: list[_Piece]
    split: Split


def render(
    chains: Sequence[Chain], source: Input, splitting: Splitting, folder: Path
) -> tuple[dict[str, Rendering], dict[str, str]]:
    """Writes `audio/` and `clips.jsonl`. By chain id: those rendered, and why the others were not."""
    pieces = _pieces(source, {clip for chain in chains for clip in chain.clips})
    split_of = splits_of([piece.clip for piece in pieces.values()], splitting)
    tasks, left_out = [], {}
    for chain in chains:
        own = [pieces[clip] for clip in chain.clips]
        splits = {split_of[clip] for clip in chain.clips}
        if len(splits) > 1:
            left_out[chain.id] = MIXED_SPLITS
        elif len({piece.clip.language for piece in own}) > 1:
            left_out[chain.id] = "its clips are in different languages"
        else:
            tasks.append(_Task(chain, own, splits.pop()))
    renderings = {}

    def rows() -> Iterator[dict[str, object]]:
        with process_map() as mapper, progress("Rendering", len(tasks), "chains") as advance:
            for task, result in zip(tasks, mapper(partial(_render, folder), tasks), strict=True):
                if isinstance(result, str):
                    left_out[task.chain.id] = result
                else:
                    renderings[task.chain.id], row = result
                    yield row
                advance(1)

    write_jsonl(folder / "clips.jsonl", rows())
    write_jsonl(folder / "not-rendered.jsonl", ({"id": key, "reason": why} for key, why in left_out.items()))
    return renderings, left_out


def _pieces(source: Input, wanted: set[str]) -> dict[str, _Piece]:
    located = _located(with_recordings(source, wanted), wanted)
    if not is_release(source.path):
        return located
    entries = (entry for entry in read_entries(source) if entry.id in wanted)  # the notes are in its sidecars
    return {entry.id: _Piece(located[entry.id].clip, entry.notes) for entry in entries}


def _located(source: Input, wanted: set[str]) -> dict[str, _Piece]:
    if not wanted:
        return {}
    faults = dict.fromkeys(wanted, "it is not among the input's recordings")
    with open_corpus(source, keep_sources=False) as corpus:
        faults |= {rejection.id: rejection.reason for rejection in corpus.rejections}
        pieces = {clip.id: _Piece(clip, corpus.notes(clip)) for clip in corpus.clips if clip.id in wanted}
    if missing := sorted(wanted - pieces.keys()):
        raise DataError(
            f"--render lacks the audio of {len(missing):,} of the chains' {len(wanted):,} clips, "
            f"such as {missing[0]!r}: {faults[missing[0]]}."
        )
    return pieces


def _render(folder: Path, task: _Task) -> tuple[Rendering, dict[str, object]] | str:
    """The rendering and its row of the manifest, or why there are none."""
    try:
        joined = join([_decoded(piece.clip) for piece in task.pieces])
        bounds_s = [to_seconds(bound, joined.audio.rate) for bound in joined.bounds]
        notes = _joined_notes([piece.notes for piece in task.pieces], bounds_s)
    except ClipError as error:
        return str(error)
    name = f"audio/{task.chain.id}.flac"
    audio.write(folder / name, joined.audio)
    gains_db, lufs = ([round(value, 2) for value in own] for own in (joined.gains_db, joined.lufs))
    rendering = Rendering(name, task.split, bounds_s[:-1], bounds_s[-1], gains_db, lufs)
    first = task.pieces[0].clip
    row = {
        "id": task.chain.id,
        "audio": name,
        "language": first.language,
        "voice": first.voice,
        "scenario": first.scenario,
        "subset": first.subset,
        "split": task.split,
        **notes,
        "clips": task.chain.clips,
        "starts_s": rendering.starts_s,
        "gains_db": gains_db,
        "lufs": lufs,
        "chain": task.chain,
    }
    return rendering, {column: value for column, value in row.items() if value is not None}


def _decoded(clip: Clip) -> audio.Audio:
    try:
        return audio.decode(clip.audio.read(clip.sha256))
    except ClipError as error:
        raise ClipError(f"clip {clip.id!r}: {error}") from error


def _joined_notes(notes: list[Notes], bounds_s: list[float]) -> dict[str, object]:
    """No clip's caption is true of the whole, so `build` writes one from the mean scores."""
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
    said = [own.transcript if own.words is None else " ".join(w.text for w in own.words) for own in notes]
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
