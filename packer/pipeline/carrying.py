"""Releases as inputs of a build. Their clips run no stage: codes, text and sidecar are carried over.

They are copied into the cache, in the places of the stages' results, so the release that they come from
may be the one that is being replaced.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from packer.core.arrays import Rows, chunks, keys_of, to_numpy
from packer.core.cache import Cache, Key, Keys, write_pack
from packer.core.errors import CheckFailed, UsageError
from packer.core.package import code_digest
from packer.core.processes import Mapper
from packer.core.progress import note, progress
from packer.core.records import CodecSpec
from packer.corpus import Corpus
from packer.corpus.formats.release import opened_release
from packer.instruction.scored import FORMAT_IDS
from packer.models import codec
from packer.models.fingerprint import SILENCE
from packer.pipeline.compose import Composed, check_script_wer
from packer.pipeline.settings import Settings
from packer.pipeline.unit import RESULT
from packer.release import format as fmt
from packer.release.folder import is_release
from packer.release.members import CODES_DTYPE, unpack_sidecar
from packer.release.reader import read_document, read_manifest

CARRIED_STAGES = ("codes", "fingerprint")

_TASK_CLIPS = 2048

_Task = list[tuple[str, int, int, Key, Key, Key, Key]]  # release, stamp, position, and the keys to write


def has_only_releases(settings: Settings) -> bool:
    return bool(settings.input) and all(map(is_release, settings.input))


def codec_of(settings: Settings) -> CodecSpec:
    """The build's codec, once it is clear that every release among the inputs fits it and its wording."""
    manifests = {path: read_manifest(path) for path in settings.input if is_release(path)}
    if manifests and settings.codec == "custom":
        if not has_only_releases(settings):
            raise UsageError(
                f"{next(iter(manifests))} was made with a checkpoint of your own. To add recordings to it, "
                "name that folder with --codec."
            )
        spec = replace(next(iter(manifests.values())).codec, codebooks=settings.codebooks)
    else:
        spec = codec.describe(settings.codec, settings.codebooks)
    for path, manifest in manifests.items():
        theirs = manifest.codec
        if theirs.sha256 != spec.sha256:
            names = [f"{each.name} ({each.sha256[:8]})" for each in (theirs, spec)]
            raise UsageError(
                f"{path} holds codes of {names[0]}, and this build is for {names[1]}. Codes of two codecs "
                "cannot be mixed or converted: build from its recordings instead."
            )
        if theirs.codebooks < spec.codebooks:
            raise UsageError(
                f"{path} has only {theirs.codebooks} codebooks. Pass --codebooks {theirs.codebooks}, "
                "or build from its recordings."
            )
        if manifest.instruction_format != FORMAT_IDS[settings.cues]:
            raise UsageError(
                f"The instructions of {path} are in the format {manifest.instruction_format}, and this "
                f"build's in {FORMAT_IDS[settings.cues]}. Choose its --cues, or build from its recordings."
            )
    return spec


def with_releases(lock: fmt.Lock, settings: Settings) -> fmt.Lock:
    """The lock, with what made the carried clips."""
    theirs = locks_of(settings)
    if settings.ears and not all(each.settings.ears for each in theirs):
        note("--ears scores recordings. The clips of a release are copied as they are, with no new scores.")
    models = {name: model for each in theirs for name, model in each.models.items()} | lock.models
    kept = {check for each in (lock, *theirs) for check in each.settings.keep}
    releases = [fmt.Carried(each.packer, each.plan_sha256, each.stack, each.settings) for each in theirs]
    return replace(
        lock, models=models, settings=replace(lock.settings, keep=tuple(sorted(kept))), releases=releases
    )


def locks_of(settings: Settings) -> list[fmt.Lock]:
    return [read_document(path, fmt.LOCK, fmt.Lock) for path in settings.input if is_release(path)]


def carried_keys(corpus: Corpus, rows: Rows, name: object) -> Keys:
    """For one of the values of these carried clips. A release's stamp changes with any of its clips."""
    places = (corpus[column].take(rows) for column in ("stamp", "offset"))
    return keys_of(("carried", code_digest(__name__), name), *places)


def carry(corpus: Corpus, settings: Settings, cache: Cache, mapper: Mapper) -> None:
    """Stores what the cache lacks of the corpus's carried clips."""
    rows = np.flatnonzero(corpus.is_carried)
    keys = [carried_keys(corpus, rows, name) for name in CARRIED_STAGES]
    keys += [texts := text_keys(corpus, rows, settings), keys_of("outcome", texts)]
    missing = np.flatnonzero(~np.logical_and.reduce([cache.holds(own) for own in keys]))
    if not len(missing):
        return
    missing = missing[np.argsort(to_numpy(corpus["offset"].take(rows[missing])), kind="stable")]

    def tasks() -> Iterator[_Task]:
        for part in (missing[part] for part in chunks(len(missing), _TASK_CLIPS)):
            places = (corpus[name].take(rows[part]).to_pylist() for name in ("container", "stamp", "offset"))
            yield list(zip(*places, *(own[part].tolist() for own in keys), strict=True))

    with progress("Copying from the release", len(missing)) as advance:
        for count in mapper(partial(_carry_batch, settings.max_wer, cache.folder), tasks()):
            advance(count)
    cache.refresh()


def text_keys(corpus: Corpus, rows: Rows, settings: Settings) -> Keys:
    return carried_keys(corpus, rows, ("text", settings.max_wer))


def _carry_batch(max_wer: float | None, cache: Path, task: _Task) -> int:
    with write_pack(cache) as pack:
        for path, stamp, position, codes_key, fingerprint_key, text_key, outcome_key in task:
            release = opened_release(path, stamp)
            example, sidecar = release[position], release.packed_sidecar(position)
            summary = msgspec.json.decode(unpack_sidecar(sidecar), type=fmt.SidecarSummary)
            composed = Composed(
                samples=example.samples,
                language=example.language,
                instruction=example.instruction,
                script=example.text,
                transcript=example.transcript,
                caption_source=example.caption_source,
                words_source=example.words_source,
                flags=example.flags,
                words=len(summary.words),
                events=len(summary.events),
                measurements=summary.all_measurements(),
                sidecar_opening=b"",
                carried_sidecar=sidecar,
            )
            outcome: int | tuple[str, str] = example.samples
            try:
                check_script_wer(summary.script_wer, max_wer)
            except CheckFailed as failure:
                outcome = failure.check, str(failure)
            pack.add(codes_key, example.codes.astype(CODES_DTYPE).tobytes())
            pack.add(fingerprint_key, RESULT + (summary.fingerprint or SILENCE))
            pack.add(text_key, msgspec.msgpack.encode(composed))
            pack.add(outcome_key, msgspec.msgpack.encode(outcome))
    return len(task)
