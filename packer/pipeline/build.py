"""One build, from settings to a published release."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path

from packer import audio
from packer.core.cache import Cache, DamagedPack
from packer.core.errors import DataError, UsageError
from packer.core.hardware import usable_cores
from packer.core.limits import LONG_CLIP_S
from packer.core.package import VERSION, versions
from packer.core.progress import note
from packer.core.records import CodecSpec, Rejection, Split
from packer.instruction.scored import Wording
from packer.models import codec, pitch
from packer.models.pinned import pinned_models
from packer.pipeline import work
from packer.pipeline.assembly import Accepted, shard_tasks
from packer.pipeline.planning import Plan, check_no_leak, make_plan
from packer.pipeline.products import Keys, stack_label
from packer.pipeline.publishing import publish, published_stack, splits_to_keep
from packer.pipeline.runner import Runner
from packer.pipeline.settings import Settings
from packer.pipeline.stacks import choose_stack
from packer.pipeline.unit import Job, UnitResult
from packer.release import format as fmt
from packer.release.folder import check_replaceable
from packer.release.shards import WrittenShards
from packer.sources import Clip


@dataclass(frozen=True)
class BuildResult:
    path: Path
    planned: dict[Split, int]  # clips of each split asked for, before any was decoded
    rejections: list[Rejection]
    manifest: fmt.Manifest | None = None  # None after a dry run or a part, which publish nothing
    run: fmt.Run | None = None
    advice: tuple[str, ...] = ()


class ClipsRejected(DataError):
    """Clips were rejected, and nothing was published."""

    def __init__(self, rejections: list[Rejection], origins: dict[str, str], advice: str) -> None:
        self.rejections = sorted(rejections)
        lines = (
            f"  {r.id}{f' ({origins[r.id]})' if origins.get(r.id, r.id) != r.id else ''}: {r.reason}"
            for r in self.rejections
        )
        count = f"{len(rejections):,} clip{' is' if len(rejections) == 1 else 's are'}"
        super().__init__("\n".join([f"{count} rejected:", *lines, advice]))


def run_build(settings: Settings, runner: Runner) -> BuildResult:
    started = time.monotonic()
    if not settings.part:
        check_replaceable(settings.out)
    _prepare_cache(settings)
    results: list[UnitResult] = []
    repaired: set[str] = set()
    while True:
        cache = Cache(settings.cache)
        try:
            return _Build(settings, cache, runner, results, started).run()
        except DamagedPack as damage:
            if (pack := damage.args[0]) in repaired:
                raise
            note("Part of the cache is damaged; that work is being done again.")
            repaired.add(pack)
            cache.repair(pack)
        finally:
            cache.mark_used()


def _prepare_cache(settings: Settings) -> None:
    if settings.cache.resolve().is_relative_to(settings.out.resolve()):
        raise UsageError(f"The cache, {settings.cache}, must not be inside --out: it would be published.")
    with suppress(FileExistsError):
        settings.cache.mkdir(parents=True)
        (settings.cache / ".gitignore").write_text("*\n")
    if not settings.cache.is_dir():
        raise UsageError(f"--cache {settings.cache} is a file. Name a folder.")


class _Build:
    def __init__(
        self, settings: Settings, cache: Cache, runner: Runner, results: list[UnitResult], started: float
    ) -> None:
        self.settings, self.cache, self.runner = settings, cache, runner
        self.results, self.started = results, started  # of all attempts
        self.spec = codec.describe(settings.codec)
        self.wording = Wording(settings.ranks, settings.cues)
        self.plan = make_plan(settings, cache, runner.map)

    def run(self) -> BuildResult:
        settings, plan, cache = self.settings, self.plan, self.cache
        if plan.duplicate_ids or (plan.faults and not settings.skip_bad):
            skipping = "" if plan.duplicate_ids else ", or pass --skip-bad to leave them out"
            advice = f"No audio was decoded yet. Fix these{skipping}."
            raise ClipsRejected([*plan.duplicate_ids, *plan.faults], plan.origins, advice)
        check_no_leak(plan)
        planned = {split: plan.splits.count(split) for split in settings.splits}
        if settings.dry_run:
            return BuildResult(settings.out, planned, sorted([*plan.faults, *plan.excluded]))

        wanted = self._wanted_clips()
        clips, unchecked, faults = work.check_hashes(wanted, cache)
        published = published_stack(settings.out)
        keys_for = partial(Keys, self.spec, wording=self.wording, measure=settings.measure)
        stack = choose_stack(clips, keys_for, published, settings, cache, self.runner)
        keys = keys_for(stack)
        lock = _lock(settings, plan, self.spec, stack, self.wording)
        if not settings.part:
            splits_to_keep(settings, lock)  # better to hear of a mismatch before the work

        job = Job(cache.folder, settings.codec, self.spec, stack_label(stack), self.wording)
        results = work.do_work(job, clips, unchecked, keys, cache, self.runner)
        self.results += results
        faults += [rejection for result in results for rejection in result.unreadable]
        accepted, left_out = self._sort_out(clips, faults, keys)
        if faults and not settings.skip_bad:
            advice = "Nothing was published; finished work is kept. Fix these, or pass --skip-bad."
            raise ClipsRejected(faults, {clip.id: clip.origin for clip in wanted}, advice)
        rejections = sorted([*plan.faults, *plan.excluded, *faults, *left_out])
        if settings.part:
            return BuildResult(settings.out, planned, rejections)
        count = sum(map(len, accepted.values()))
        if rejections and not count and (settings.split == "all" or not plan.clips):
            raise ClipsRejected(rejections, plan.origins, "No clip is left, so nothing was published.")

        tasks = chain.from_iterable(
            shard_tasks(split, items, settings.shards, self.spec, plan, keys, cache)
            for split, items in accepted.items()
        )
        describe_run = partial(self._describe_run, count, stack)
        manifest, run = publish(tasks, count, rejections, plan, lock, settings, self.runner.map, describe_run)
        return BuildResult(settings.out, planned, rejections, manifest, run, tuple(self._advice(accepted)))

    def _advice(self, accepted: dict[Split, list[Accepted]]) -> Iterator[str]:
        most = LONG_CLIP_S * self.spec.sample_rate
        if long := [item.clip.id for items in accepted.values() for item in items if item.samples > most]:
            yield (
                f"Clips over {LONG_CLIP_S} s are too long to train on, and there are {len(long):,}, such as "
                f"{long[0]!r}. `packer cut` divides them at pauses."
            )
        if set("[]*?") & set(str(self.settings.out.resolve())):
            yield "`datasets` reads [ ] * and ? in a folder's path as a pattern: rename it before loading it."

    def _wanted_clips(self) -> list[Clip]:
        wanted = self.settings.splits
        clips = [
            clip for clip, split in zip(self.plan.clips, self.plan.splits, strict=True) if split in wanted
        ]
        part, parts = self.settings.part or (0, 1)
        # Runs of neighbours, so that each part reads its own few TARs.
        return clips[len(clips) * part // parts : len(clips) * (part + 1) // parts]

    def _sort_out(
        self, clips: list[Clip], faults: list[Rejection], keys: Keys
    ) -> tuple[dict[Split, list[Accepted]], list[Rejection]]:
        """Clips to pack, and those over `max_wer`. Clips that could not be composed join `faults`."""
        unreadable = {rejection.id for rejection in faults}
        clips = [clip for clip in clips if clip.id not in unreadable]
        accepted: dict[Split, list[Accepted]] = {split: [] for split in self.settings.splits}
        left_out = []
        limit = self.settings.max_wer
        for clip, outcome in zip(clips, work.read_outcomes(clips, keys, self.cache), strict=True):
            if outcome.fault:
                faults.append(Rejection(clip.id, outcome.fault))
            elif limit is not None and (wer := outcome.script_wer or 0) > limit:
                reason = f"the word error rate against the script is {wer:.3f}, over --max-wer {limit:g}"
                left_out.append(Rejection(clip.id, reason, "max-wer"))
            else:
                accepted[self.plan.split_of(clip)].append(Accepted(clip, outcome.samples))
        return accepted, left_out

    def _describe_run(self, clips: int, stack: fmt.Stack, written: list[WrittenShards]) -> fmt.Run:
        wall_s = time.monotonic() - self.started
        ran_models = any(result.encoded_clips or result.recognised_clips for result in self.results)
        kept = sum(result.kept for result in written)
        return fmt.Run(
            finished_at=datetime.now(UTC).isoformat(timespec="seconds"),
            wall_s=round(wall_s, 3),
            hardware=[stack.device] * len(self.runner.workers()) if ran_models else [],
            cores=usable_cores(),
            clips=clips,
            clips_per_s=round(clips / wall_s, 3),
            encoded_clips=sum(result.encoded_clips for result in self.results),
            encode_audio_s=round(sum(result.encode_audio_s for result in self.results), 6),
            encode_wall_s=round(sum(result.encode_wall_s for result in self.results), 6),
            recognised_clips=sum(result.recognised_clips for result in self.results),
            shards_written=sum(len(result.shards) for result in written) - kept,
            shards_kept=kept,
        )


def _lock(settings: Settings, plan: Plan, spec: CodecSpec, stack: fmt.Stack, wording: Wording) -> fmt.Lock:
    used = {spec.name, *(() if all(clip.has_words for clip in plan.clips) else ("parakeet",))}
    return fmt.Lock(
        packer=VERSION,
        plan_sha256=plan.sha256(),
        instruction_format=wording.format_id,
        codec=spec,
        models={name: model for name, model in pinned_models().items() if name in used},
        stack=stack,
        libraries=versions("isal", "msgspec", "numpy", "pyarrow", *audio.LIBRARIES, *pitch.LIBRARIES),
        settings=fmt.LockedSettings(
            seed=settings.seed,
            ratios=settings.ratios,
            holdout=sorted(plan.rule.holdout),
            shards=settings.shards,
            limit=settings.limit,
            score_statistics=wording.identity,
            measure=settings.measure,
            max_wer=settings.max_wer,
            language=settings.language,
            voice=settings.voice,
        ),
    )
