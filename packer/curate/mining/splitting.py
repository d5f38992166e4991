"""Finds the split of each clip that is rendered, so that no training chain holds a release's test clip."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from packer.audit.leakage import split_rule
from packer.core.errors import UsageError
from packer.core.progress import note
from packer.core.records import Split
from packer.core.splits import SplitRule, group_of
from packer.corpus import Clip
from packer.release import open_release
from packer.release.folder import is_release


class Splitting(NamedTuple):
    rule: SplitRule = SplitRule()  # for when no release holds the clips
    insist: bool = False  # the user typed the rule, so a release must agree with it
    releases: Sequence[Path] = ()  # that may have been built from the clips
    required: bool = False  # the user named the release, so it must hold some of them


def releases_near(places: Iterable[Path]) -> list[Path]:
    """The releases that share a folder with any of these paths, or are in the working folder."""
    found: dict[Path, Path] = {}
    for folder in (Path(), *(place.parent for place in places)):
        for entry in sorted(folder.glob("[!.]*/manifest.json")):
            if is_release(entry.parent):
                found.setdefault(entry.parent.resolve(), entry.parent)
    return list(found.values())


def splits_of(clips: Sequence[Clip], splitting: Splitting) -> dict[str, Split]:
    """Each clip's split, by id. A release with the same recordings decides, whatever today's flags are."""
    rule = splitting.rule
    ruled = {clip.id: clip.split or rule.split_of(clip.group) for clip in clips}
    held = dict(_held(clips, splitting.releases))
    if not held:
        if splitting.required and clips:
            raise UsageError(f"--release {splitting.releases[0]} holds none of the chains' recordings.")
        if not all(clip.split for clip in clips):
            ratios = ",".join(f"{share:g}" for share in rule.ratios)
            note(
                f"Note: no release of these clips was found, so chains are split by --seed {rule.seed} "
                f"--ratios {ratios}{' and the holdout' * bool(rule.holdout)}. Build the clips with the same, "
                "or name their release with --release."
            )
        return ruled

    stated = {clip.id: ruled[clip.id] for clip in clips if clip.split or splitting.insist}
    agreeing = [path for path, splits in held.items() if stated.items() <= splits.items()]
    if not agreeing:
        path, splits = next(iter(held.items()))
        clip = _first_difference(stated, splits)
        raise UsageError(
            f"{path} has {clip!r} in {splits[clip]}, but --seed, --ratios, --holdout or the "
            f"input's `split` put it in {stated[clip]}, so its chain would leak. Leave those flags out, or "
            "build the release again first."
        )
    first, *others = agreeing
    for other in others:
        if held[other] != held[first]:
            raise UsageError(
                f"The releases {first} and {other} have {_first_difference(held[first], held[other])!r} in "
                "different splits. Name the one that the chains are trained beside with --release."
            )
    note(f"Chains keep the splits that their clips have in {first}.")
    return held[first]


def _held(clips: Sequence[Clip], releases: Sequence[Path]) -> Iterator[tuple[Path, dict[str, Split]]]:
    """Yields each release that has any of the recordings, with the split that it gives every clip."""
    for path in releases:
        release = open_release(path)
        index = release.index(["audio_sha256", "subset", "scenario", "split", "start", "end"]).to_pydict()
        by_audio = dict(zip(index["audio_sha256"], index["split"], strict=True))
        if not any(clip.sha256 in by_audio for clip in clips):
            continue
        by_group = dict(zip(map(group_of, index["subset"], index["scenario"]), index["split"], strict=True))
        # The spans of one recording may be in different splits.
        spans = zip(index["audio_sha256"], index["start"], index["end"], strict=True)
        by_span = dict(zip(spans, index["split"], strict=True))
        rule = split_rule(release.lock)
        splits = {
            c.id: by_span.get((c.sha256, *c.bounds))
            or by_audio.get(c.sha256)
            or by_group.get(c.group)
            or c.split
            or rule.split_of(c.group)
            for c in clips
        }
        yield path, splits


def _first_difference(one: dict[str, Split], other: dict[str, Split]) -> str:
    return min(clip for clip in one if one[clip] != other[clip])
