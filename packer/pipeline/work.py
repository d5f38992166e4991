"""Finding what the cache lacks, having it made, and reading back how each clip fared."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

import msgspec

from packer.core.cache import Cache, Key, PackReader
from packer.core.processes import batched
from packer.core.progress import progress
from packer.core.records import Rejection
from packer.pipeline.products import Keys, Outcome, text_key
from packer.pipeline.runner import Runner
from packer.pipeline.unit import ClipTask, Job, Product, Recording, Unit, UnitResult, run_unit_without_models
from packer.sources import Clip
from packer.sources.locating import hash_key
from packer.sources.model import mismatch
from packer.sources.scanning import notes_key

# A unit is what a killed build loses, and what one pack holds. A GPU needs far more to stay busy.
_UNIT_CLIPS = 256
_UNIT_AUDIO_S = {"cpu": 120, "cuda": 1800}
_BYTES_PER_S = {"wav": 64_000, "flac": 32_000}  # rough: they only size the units
_COMPRESSED_BYTES_PER_S = 16_000
_LOOKUP_CLIPS = 4096

_decode_outcome = msgspec.msgpack.Decoder(Outcome).decode


def check_hashes(clips: list[Clip], cache: Cache) -> tuple[list[Clip], set[str], list[Rejection]]:
    """Clips not known to differ from their declared hash, the ids of those never read, and the others."""
    kept, unchecked, rejections = [], set(), []
    for clip, digest in zip(clips, cache.read([hash_key(clip.audio) for clip in clips]), strict=True):
        if digest is None:
            unchecked.add(clip.id)
        if digest and (fault := mismatch(clip.sha256, digest)):
            rejections.append(Rejection(clip.id, fault))
        else:
            kept.append(clip)
    return kept, unchecked, rejections


def pending_work(
    clips: list[Clip], unchecked: set[str], keys: Keys, cache: Cache
) -> tuple[list[list[Clip]], list[list[Clip]]]:
    """Clips by recording: those that need a model, and those that need only reading or composing."""
    for_models: dict[str, list[Clip]] = {}
    others: dict[str, list[Clip]] = {}
    for batch in batched(clips, _LOOKUP_CLIPS):
        inferred, outcomes = keys.inferred(batch, cache), [keys.outcome(clip) for clip in batch]
        cache.holds([key for clip in batch if (key := keys.track(clip))])  # in use, though not read
        composed = cache.holds(outcomes) & cache.holds([text_key(key) for key in outcomes])
        for clip, has_inferred, has_composed in zip(batch, inferred, composed, strict=True):
            if not has_inferred:
                for_models.setdefault(clip.sha256, []).append(clip)
            elif not has_composed or clip.id in unchecked:
                others.setdefault(clip.sha256, []).append(clip)
    return list(for_models.values()), list(others.values())


def do_work(
    job: Job, clips: list[Clip], unchecked: set[str], keys: Keys, cache: Cache, runner: Runner
) -> list[UnitResult]:
    for_models, others = pending_work(clips, unchecked, keys, cache)

    def units(recordings: list[list[Clip]], audio_s: float) -> Iterator[Unit]:
        for batch in batched(recordings, _UNIT_CLIPS, lambda copies: _rough_seconds(copies[0]), audio_s):
            yield _describe_unit(batch, unchecked, keys, cache)

    results: list[UnitResult] = []
    if for_models:
        workers = runner.workers()
        total_s = sum(_rough_seconds(copies[0]) for copies in for_models)
        audio_s = min(_UNIT_AUDIO_S[workers[0].stack.device.split()[0]], total_s / len(workers) + 1)
        results += _counted("Encoding", for_models, runner.run(job, units(for_models, audio_s)))
    if others:
        finished = runner.map(partial(run_unit_without_models, job), units(others, _UNIT_AUDIO_S["cuda"]))
        results += _counted("Composing", others, finished)
    cache.refresh()
    return results


def read_outcomes(clips: list[Clip], keys: Keys, cache: Cache) -> Iterator[Outcome]:
    with PackReader() as reader:
        for batch in batched(clips, _LOOKUP_CLIPS):
            for location in cache.require([keys.outcome(clip) for clip in batch]):
                yield _decode_outcome(reader.read(location))


def _counted(label: str, recordings: list[list[Clip]], results: Iterator[UnitResult]) -> Iterator[UnitResult]:
    with progress(label, sum(map(len, recordings))) as advance:
        for result in results:
            advance(result.clips)
            yield result


def _rough_seconds(clip: Clip) -> float:
    suffix = (clip.audio.member or clip.audio.path).rpartition(".")[2].lower()
    return max((clip.audio.size / _BYTES_PER_S.get(suffix, _COMPRESSED_BYTES_PER_S), *clip.durations_s))


def _describe_unit(recordings: list[list[Clip]], unchecked: set[str], keys: Keys, cache: Cache) -> Unit:
    def products(key_of_clip: Callable[[Clip], Key | None]) -> Sequence[Product | None]:
        wanted = [next(filter(None, map(key_of_clip, copies)), None) for copies in recordings]
        locations = iter(cache.locate([key for key in wanted if key]))
        return [Product(key, next(locations)) if key else None for key in wanted]

    digests = [digest for copies in recordings for clip in copies for digest in clip.records]
    notes = iter(cache.require([notes_key(digest) for digest in digests]))

    def task(clip: Clip) -> ClipTask:
        locations = list(islice(notes, len(clip.records)))
        return ClipTask(clip, locations, keys.outcome(clip), clip.id not in unchecked, bool(keys.track(clip)))

    columns = zip(recordings, products(keys.codes), products(keys.words), products(keys.track), strict=True)
    return [
        Recording([task(clip) for clip in copies], codes, words, track)
        for copies, codes, words, track in columns
        if codes
    ]
