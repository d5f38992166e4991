"""Composing the text of every clip, on all cores and only once, and reading back how each clip fared."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from packer.core.arrays import Rows, keys_of
from packer.core.cache import Cache, Key, Keys, PackReader, write_pack
from packer.core.errors import CheckFailed, ClipError
from packer.core.package import code_digest, versions
from packer.core.processes import batched
from packer.core.progress import progress
from packer.core.records import Rejection
from packer.corpus import Clip
from packer.corpus.table import merged
from packer.pipeline.carrying import text_keys
from packer.pipeline.compose import Composed, Composer, compose
from packer.pipeline.work import Stored, Work, results_of

_LIBRARIES = ("babel", "isal", "msgspec", "numpy", "rapidfuzz", "unicode-rbnf")  # they shape the text
_TASK_CLIPS, _TASK_BYTES = 2048, 2 << 20  # bytes of notes and results, which the time follows

# A clip's outcome is small, so that all can be read at every build: its samples, or its check and reason.
_decode_outcome = msgspec.msgpack.Decoder(int | tuple[str, str]).decode
decode_composed = msgspec.msgpack.Decoder(Composed).decode


class _Task(msgspec.Struct, array_like=True):
    clip: Clip
    stored: Stored
    text_key: Key
    outcome_key: Key

    def size(self) -> int:
        notes = sum(record.notes.size for record in self.clip.records)
        return notes + sum(location.size for location in self.stored.values())


@dataclass(frozen=True)
class Texts:
    """Each array has a value for each clip of the corpus that the stages ran on."""

    keys: Keys  # of the `Composed` in the cache
    samples: NDArray[np.int64]  # 0 for a clip that is rejected or left out
    rejections: list[Rejection]


def compose_all(work: Work, composer: Composer) -> Texts:
    corpus, cache, rows = work.corpus, work.cache, work.readable()
    code = code_digest(__name__), versions(*_LIBRARIES), composer.identity()
    keys = keys_of(
        ("text", code), corpus["id"], corpus["language"], corpus.content_keys(), *work.keys.values()
    )
    carried = np.flatnonzero(corpus.is_carried)
    keys[carried] = text_keys(corpus, carried, work.settings)
    outcome_keys = keys_of("outcome", keys)
    if len(missing := rows[~(cache.holds(keys) & cache.holds(outcome_keys))[rows]]):
        cells = zip(
            corpus.clips(missing),
            work.stored(missing),
            _each(keys, missing),
            _each(outcome_keys, missing),
            strict=True,
        )
        batches = batched((_Task(*task) for task in cells), _TASK_CLIPS, _Task.size, _TASK_BYTES)
        tasks = map(msgspec.msgpack.encode, batches)  # much quicker to send than a pickle
        with progress("Composing", len(missing)) as advance:
            for count in work.runner.map(partial(_compose_batch, composer, cache.folder), tasks):
                advance(count)
        cache.refresh()

    samples, ids = np.zeros(len(corpus), np.int64), corpus["id"]
    rejections = [Rejection(ids[row].as_py(), reason) for row, reason in work.unreadable.items()]

    def lengths() -> Iterator[int]:
        for position, stored in enumerate(_required(cache, outcome_keys[rows])):
            if isinstance(outcome := _decode_outcome(stored), tuple):
                rejections.append(Rejection(ids[rows[position]].as_py(), outcome[1], outcome[0]))
            yield 0 if isinstance(outcome, tuple) else outcome

    samples[rows] = np.fromiter(lengths(), np.int64, len(rows))
    return Texts(keys, samples, rejections)


def read_composed(texts: Texts, rows: Rows, cache: Cache) -> Iterator[Composed]:
    return map(decode_composed, _required(cache, texts.keys[rows]))


def _required(cache: Cache, keys: Keys) -> Iterator[bytes]:
    if not cache.holds(keys).all():
        cache.locate(keys).required()
    return filter(None, cache.read(keys))


def _each(keys: Keys, rows: Rows) -> Iterator[Key]:
    return (keys[row].tobytes() for row in rows)


def _compose_batch(composer: Composer, cache: Path, encoded: bytes) -> int:
    tasks = msgspec.msgpack.decode(encoded, type=list[_Task])
    outcomes: list[int | tuple[str, str]] = []
    with PackReader() as reader, write_pack(cache) as pack:
        for task in tasks:
            try:
                results = results_of(composer.stages, task.stored, reader)
                stored = [record.read_notes(reader) for record in task.clip.records]
                declared_s = [notes.duration_s for notes in stored if notes.duration_s is not None]
                composed = compose(composer, task.clip, merged(stored), declared_s, results)
            except ClipError as error:
                outcomes.append((error.check if isinstance(error, CheckFailed) else "input", str(error)))
                pack.add(task.text_key, b"")
            else:
                outcomes.append(composed.samples)
                pack.add(task.text_key, msgspec.msgpack.encode(composed))
        for task, outcome in zip(tasks, outcomes, strict=True):  # together, since they are read together
            pack.add(task.outcome_key, msgspec.msgpack.encode(outcome))
    return len(tasks)
