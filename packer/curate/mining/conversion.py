"""`mine --render --convert`: each chain's clips in the voice of its first, and what is left of its move."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from packer import audio
from packer.audio.recordings import read_spans
from packer.core.cache import Cache, Key, PackReader, key_of, write_pack
from packer.core.errors import ClipError, DataError
from packer.core.limits import MAX_RECORDING_S
from packer.core.output import write_jsonl
from packer.core.progress import progress
from packer.core.records import Notes, Sentence
from packer.corpus import Clip, Input, read_corpus
from packer.corpus.rows import spoken_text
from packer.curate.mining.chains import Chain
from packer.curate.mining.converter import Converter
from packer.curate.mining.survival import ConvertedChain, outcome
from packer.curate.players import by_recording
from packer.instruction import fit_to_duration
from packer.models.ears.outputs import named
from packer.pipeline.runners import open_runner
from packer.pipeline.settings import Settings
from packer.pipeline.stages import Stage
from packer.pipeline.stages.ears import RatingClips, RatingSentences, with_scores
from packer.pipeline.work import Work, results_of, with_cache
from packer.scores.ranks import Distribution

_SAME_LENGTH_S = 0.05  # converters work in frames of up to 40 ms, and round the end to one
_HOPELESS_FAILURES = 3  # so many before any success: the command is at fault, and not the clips

Noted = tuple[Clip, Notes]
TakesOrFault = list[tuple[Notes, Path]] | str


class Take(NamedTuple):
    """One clip's audio in a temporary file, as it was or converted."""

    file: Path
    key: Key  # decides the audio
    duration_s: float
    notes: Notes
    is_retimed: bool = False


class _Takes(NamedTuple):
    before: list[Take]
    after: list[Take]  # of every clip but the first
    anchor: list[Take]  # the first, converted to its own voice, if there is Ears to judge by it


@dataclass
class Conversion:
    converter: Converter
    settings: Settings
    stages: Sequence[Stage]  # those of Ears, or none
    report: list[ConvertedChain] = field(default_factory=list)

    @classmethod
    def of(cls, command: str, settings: Settings) -> "Conversion":
        stages = [stage for kind in (RatingClips, RatingSentences) if (stage := kind.of(settings))]
        return cls(Converter.of(command), settings, stages)

    def run(
        self,
        scales: Mapping[str, Distribution],
        chains: Sequence[tuple[Chain, Sequence[Noted]]],
        scratch: Path,
    ) -> dict[str, TakesOrFault]:
        """By chain id, the notes and the file of each clip, or why there are none. It also fills `report`."""
        originals = _originals((noted for _, own in chains for noted in own), scratch)
        return with_cache(
            self.settings, partial(self._attempt, [chain for chain, _ in chains], originals, scales, scratch)
        )

    def _attempt(
        self,
        chains: Sequence[Chain],
        originals: Mapping[str, Take | ClipError],
        scales: Mapping[str, Distribution],
        scratch: Path,
        cache: Cache,
    ) -> dict[str, TakesOrFault]:
        outcomes: dict[str, TakesOrFault] = {}
        converted: dict[str, _Takes] = {}
        converting = _Converting(self.converter, cache, scratch)
        with progress("Converting", len(chains), "chains") as advance:
            for chain in chains:
                try:
                    before = [_required(clip, originals[clip]) for clip in chain.clips]
                    after = [converting.take(take, before[0]) for take in before[1:]]
                    anchor = [converting.take(before[0], before[0])] if self.stages else []
                    converted[chain.id] = _Takes(before, after, anchor)
                except ClipError as error:
                    outcomes[chain.id] = str(error)
                advance(1)
        converting.stop_if_hopeless(1)
        results = self._rate(converted.values(), scratch, cache) if self.stages and converted else {}
        self.report = []
        for chain in (chain for chain in chains if chain.id in converted):
            try:
                takes = self._judge(chain, converted[chain.id], results, scales)
                outcomes[chain.id] = [(take.notes, take.file) for take in takes]
            except ClipError as error:
                outcomes[chain.id] = str(error)
        return outcomes

    def _rate(self, chains: Iterable[_Takes], scratch: Path, cache: Cache) -> dict[Key, dict[str, Any]]:
        """The originals are rated too, so that both sides of a comparison come from one scorer."""
        rows: dict[Key, dict[str, object]] = {}
        for takes in chains:
            for take in (*takes.before, *takes.anchor):
                rows.setdefault(take.key, {"id": take.key.hex(), "audio": take.file.name})
            for take in takes.after:
                sentences = [Sentence(one.start, one.end) for one in take.notes.sentences or ()]
                rows[take.key] = {"id": take.key.hex(), "audio": take.file.name, "sentences": sentences}
        write_jsonl(scratch / "takes.jsonl", rows.values())
        results = {}
        with closing(open_runner(self.settings, [scratch])) as runner, PackReader() as reader:
            corpus = read_corpus(Input(scratch / "takes.jsonl"), cache, runner.map)
            work = Work(corpus, self.stages, self.settings, cache, runner)
            work.choose_stack()
            work.run()
            readable = work.readable()
            for name, stored in zip(
                corpus["id"].take(readable).to_pylist(), work.stored(readable), strict=True
            ):
                with suppress(ClipError):  # its chain is left out
                    results[bytes.fromhex(name)] = results_of(self.stages, stored, reader)
        return results

    def _judge(
        self,
        chain: Chain,
        takes: _Takes,
        results: Mapping[Key, Mapping[str, Any]],
        scales: Mapping[str, Distribution],
    ) -> list[Take]:
        first = takes.before[0]
        retimed = [clip for clip, take in zip(chain.clips[1:], takes.after, strict=True) if take.is_retimed]
        if not self.stages:
            self.report.append(ConvertedChain(chain.id, chain.clips, retimed))
            return [first, *takes.after]
        if not all(results.get(take.key, {}).get("ears") for own in takes for take in own):
            raise ClipError("Ears cannot score one of its clips, before or after conversion")
        before, after, anchor = ([results[take.key]["ears"] for take in own] for own in takes)
        judged = (outcome(chain, before, [against, *after], scales) for against in (before[0], anchor[0]))
        self.report.append(ConvertedChain(chain.id, chain.clips, retimed, *judged))
        first = first._replace(
            notes=replace(first.notes, scores=named(before[0].values) | (first.notes.scores or {}))
        )
        return [first, *(_rescored(take, results[take.key]) for take in takes.after)]


class _Converting:
    """Converts clips one at a time, as the converter may need a whole GPU, and caches each at once."""

    def __init__(self, converter: Converter, cache: Cache, scratch: Path) -> None:
        self._converter, self._cache, self._scratch = converter, cache, scratch
        self._durations_s: dict[Key, float] = {}  # of those that are in the scratch folder
        self._failures: list[str] = []

    def take(self, source: Take, target: Take) -> Take:
        key = key_of("converted", self._converter.words, self._converter.file_hashes, source.key, target.key)
        out = self._scratch / f"{key.hex()}.wav"
        if key not in self._durations_s:
            try:
                self._durations_s[key] = self._write(key, source.file, target.file, out)
            except ClipError as error:
                self._failures.append(str(error))
                self.stop_if_hopeless(_HOPELESS_FAILURES)
                raise
        duration_s = self._durations_s[key]
        if abs(duration_s - source.duration_s) <= _SAME_LENGTH_S:
            return Take(out, key, duration_s, source.notes)
        return Take(out, key, duration_s, _untimed(source, duration_s), is_retimed=True)

    def stop_if_hopeless(self, failures: int) -> None:
        if len(self._failures) >= failures and not self._durations_s:
            raise DataError(f"--convert has failed on every clip that it was given: {self._failures[0]}")

    def _write(self, key: Key, source: Path, target: Path, out: Path) -> float:
        if cached := next(self._cache.read([key])):
            out.write_bytes(cached)
        else:
            out.unlink(missing_ok=True)
            self._converter.convert(source, target, out)
        try:
            sound = audio.decode(out)
        except ClipError as error:
            raise ClipError(f"what the converter wrote cannot be used: {error}") from error
        if not sound.samples.any():
            raise ClipError("the converter wrote silence")
        if not cached:
            with write_pack(self._cache.folder) as pack:
                pack.add(key, out.read_bytes())
        return sound.duration_s


def _originals(noted: Iterable[Noted], scratch: Path) -> dict[str, Take | ClipError]:
    """Each clip as a WAV file of its own. A recording is decoded once for all of its spans."""
    notes = dict(noted)
    clips = [clip for group in by_recording(notes) for clip in group]
    sounds = read_spans(((clip.recording, clip.sha256, clip.bounds) for clip in clips), MAX_RECORDING_S)
    takes: dict[str, Take | ClipError] = {}
    with progress("Decoding", len(clips)) as advance:
        for clip, sound in zip(clips, sounds, strict=True):
            if isinstance(sound, ClipError):
                takes[clip.id] = sound
            else:
                key = key_of("take", clip.sha256, clip.bounds, audio.AUDIO_VERSION)
                audio.write(file := scratch / f"{key.hex()}.wav", sound)
                takes[clip.id] = Take(file, key, sound.duration_s, notes[clip])
            advance(1)
    return takes


def _required(clip_id: str, take: Take | ClipError) -> Take:
    if isinstance(take, ClipError):
        raise ClipError(f"clip {clip_id!r}: {take}")
    return take


def _untimed(source: Take, duration_s: float) -> Notes:
    """The text without its times, so that `build` times it, and finds the bursts, in the new audio."""
    stretch, notes = duration_s / source.duration_s, source.notes
    sentences = tuple(
        replace(one, start=one.start * stretch, end=one.end * stretch)
        for one in fit_to_duration(notes.sentences or (), source.duration_s)
    )
    return replace(notes, words=None, transcript=spoken_text(notes), events=None, sentences=sentences)


def _rescored(take: Take, results: Mapping[str, Any]) -> Take:
    """The scores that came with the clip were those of other audio."""
    sentences = [replace(one, scores=None) for one in take.notes.sentences or ()]
    return take._replace(notes=with_scores(replace(take.notes, scores=None), sentences, results))
