"""What a release will hold, from metadata alone. The plan covers the whole input, whatever is built."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec

from packer.core.cache import Cache
from packer.core.errors import DataError, UsageError
from packer.core.languages import language_name
from packer.core.processes import Mapper
from packer.core.progress import note
from packer.core.records import SPLITS, Rejection, Split
from packer.core.splits import SplitRule
from packer.models import asr
from packer.pipeline.settings import Settings
from packer.release.format import EXCLUDED, SplitSource
from packer.sources import Clip, Input, read_corpus
from packer.sources.lists import read_exclusions, read_names

_NO_LANGUAGE = "no language is given; add a language column, or pass --language"
_SHOWN_LEAKS = 20


@dataclass(frozen=True)
class Plan:
    clips: list[Clip]  # in the order of the input, so that TARs are read front to back
    rule: SplitRule
    faults: list[Rejection]
    duplicate_ids: list[Rejection]
    excluded: list[Rejection]
    origins: dict[str, str]  # of the faults

    @cached_property
    def splits(self) -> list[Split]:
        return [self.split_of(clip) for clip in self.clips]

    def split_of(self, clip: Clip) -> Split:
        return clip.split or self.rule.split_of(clip.group)

    def split_source(self, clip: Clip) -> SplitSource:
        if clip.split:
            return "given"
        return "holdout" if clip.group in self.rule.holdout else "seeded"

    def sha256(self) -> str:
        """Of the clips and their records, but not of their order or of where their files are."""
        digest = hashlib.sha256(msgspec.msgpack.encode(sorted([*self.faults, *self.excluded])))
        for position in sorted(range(len(self.clips)), key=lambda position: self.clips[position].id):
            clip = self.clips[position]
            digest.update(msgspec.msgpack.encode((clip.id, clip.sha256, clip.records, self.splits[position])))
        return digest.hexdigest()


def input_of(settings: Settings) -> Input:
    path = settings.input or settings.audio
    if path is None:
        raise UsageError(
            "Say what to build from: `packer build INPUT`, where INPUT is a manifest or a folder of "
            "recordings or TARs. `packer init` writes a manifest and settings to fill in."
        )
    return Input(
        path, settings.audio, settings.annotations, settings.language, settings.voice, settings.limit
    )


def make_plan(settings: Settings, cache: Cache, mapper: Mapper) -> Plan:
    holdout = read_names(settings.holdout) if settings.holdout else frozenset[str]()
    unwanted = read_exclusions(settings.exclude) if settings.exclude else frozenset[str]()
    corpus = read_corpus(input_of(settings), cache, mapper)
    if corpus.clips and not corpus.rejections and not any(clip.language for clip in corpus.clips):
        raise UsageError(
            "No clip has a language. Pass --language, such as --language en, or add that column."
        )

    ids = {clip.id for clip in corpus.clips} | {rejection.id for rejection in corpus.rejections}
    faults = [rejection for rejection in corpus.rejections if rejection.id not in unwanted]
    clips = []
    for clip in corpus.clips:
        if clip.id in unwanted:
            continue
        if fault := _language_fault(clip):
            faults.append(Rejection(clip.id, fault))
            corpus.origins[clip.id] = clip.origin
        else:
            clips.append(clip)

    rule = SplitRule(settings.seed, settings.ratios, holdout)
    unknown = holdout and holdout.difference(clip.group for clip in clips)
    for clip in clips if unknown else ():
        if clip.scenario in unknown and clip.group not in holdout:
            raise UsageError(
                f"{settings.holdout} names {clip.scenario!r} without its subset. Write {clip.group!r}."
            )
    if settings.limit is None:
        _note_unknown(unwanted - ids, f"ids in {settings.exclude} are not in the input")
        _note_unknown(unknown, f"groups in {settings.holdout} are not in the input")
    excluded = [Rejection(clip_id, EXCLUDED, "exclude") for clip_id in unwanted & ids]
    return Plan(clips, rule, faults, corpus.duplicate_ids, excluded, corpus.origins)


def check_no_leak(plan: Plan) -> None:
    leaks = [
        *_crossings(plan, "scenario", lambda clip: clip.group),
        *_crossings(plan, "identical audio", lambda clip: clip.sha256),
        *(
            f"{clip.id!r} is given the split {clip.split}, but its scenario is held out"
            for clip in plan.clips
            if clip.split not in (None, "test") and clip.group in plan.rule.holdout
        ),
    ]
    if leaks:
        more = [f"... and {len(leaks) - _SHOWN_LEAKS} more"] if len(leaks) > _SHOWN_LEAKS else []
        raise DataError(
            "\n  ".join(["Clips would leak across splits:", *leaks[:_SHOWN_LEAKS], *more])
            + "\nGive copies of a recording one scenario, and all clips of a scenario one split."
        )


def _crossings(plan: Plan, kind: str, name_of: Callable[[Clip], str]) -> Iterator[str]:
    first: dict[str, Split] = {}
    pairs = zip(plan.clips, plan.splits, strict=True)
    crossing = {name for clip, split in pairs if first.setdefault(name := name_of(clip), split) != split}
    members: dict[str, dict[Split, list[str]]] = defaultdict(lambda: defaultdict(list))
    for clip, split in zip(plan.clips, plan.splits, strict=True) if crossing else ():
        if (name := name_of(clip)) in crossing:
            members[name][split].append(clip.id)
    for name, ids in sorted(members.items()):
        sides = (f"{split} ({', '.join(map(repr, ids[split][:5]))})" for split in SPLITS if split in ids)
        yield f"{kind} {name!r} is in {' and '.join(sides)}"


def _language_fault(clip: Clip) -> str | None:
    if clip.language is None:
        return _NO_LANGUAGE
    if not clip.has_words and clip.language not in asr.LANGUAGES:
        return f"Parakeet does not know {language_name(clip.language)}; give timed words for this clip"
    return None


def _note_unknown(names: frozenset[str], what: str) -> None:
    if names:
        note(f"Note: {len(names)} {what}, such as {min(names)!r}.")
