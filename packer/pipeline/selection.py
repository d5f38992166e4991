"""`build --where`. A condition on the input alone is applied before any work, and any other after it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import asdict

from packer.core.arrays import Mask, Rows, chunks, to_hex, to_numpy
from packer.core.cache import Cache
from packer.core.errors import UsageError
from packer.core.records import SPLITS, CodecSpec, Rejection
from packer.core.where import Where
from packer.corpus import Corpus
from packer.pipeline.assembly import clip_record
from packer.pipeline.plan import Plan
from packer.pipeline.splitting import SPLIT_SOURCES
from packer.pipeline.stages import Stage
from packer.pipeline.texts import Texts, read_composed
from packer.release import format as fmt
from packer.release.index import index_of

_PLANNED = ("split", "split_source", "scenario", "audio_sha256")  # the index's, but known before the work
_COMPOSED = (
    *("frames", "samples", "duration_s", "caption_source", "words_source", "asr_empty", "flags"),
    *("words", "events", "script_wer"),
)


class Selection:
    """Mistakes in the condition are found when this is made."""

    def __init__(self, condition: str, corpus: Corpus, plan: Plan, stages: Sequence[Stage]) -> None:
        self._where = Where(condition)
        measured = [name for stage in stages for name in stage.measures]
        later = [*_COMPOSED, *measured, *["language"] * bool(plan.corpus["language"].null_count)]
        # The types of the user's columns come from all rows, so that --split and --part cannot change them.
        rows = (
            pa.concat_tables([corpus.table, corpus.broken]).sort_by("row")
            if len(corpus.broken)
            else corpus.table
        )
        columns = replace(corpus, table=rows).columns
        own = (name for name in columns.loaders if name.lower() not in (*later, *_PLANNED))
        self._available = list(dict.fromkeys([*later, *_PLANNED, *own]))
        names = self._where.names(self._available)
        self._later = [name for name in names if name in later]
        self._planned = [name for name in names if name in _PLANNED]
        if unmeasured := set(self._where.names(fmt.MEASUREMENTS)) - {name.lower() for name in names}:
            raise UsageError(f"--where uses {min(unmeasured)}, which this build does not measure.")
        self._rows = to_numpy(rows["row"])
        self._given = columns.table(
            dict.fromkeys(["id", *(n for n in names if n not in (*later, *_PLANNED))])
        )
        # Where a clip was not measured, the user's own column of that name stands in.
        self._stand_ins = {n: columns.numbers(n) for n in self._later if n in measured and columns.find(n)}
        if self._later:
            self._mask(plan, np.empty(0, np.intp), index_of([], []))

    def before_work(self, plan: Plan) -> Plan:
        """Also excuses the faults of clips that the condition leaves out anyway."""
        if self._later:
            return plan
        kept = self._mask(plan, np.arange(len(plan.corpus)), None)
        ids = plan.corpus["id"].filter(~kept).to_pylist()
        if plan.faults and not self._planned:
            faulty = pa.array([fault.id for fault in plan.faults])
            known = self._given.filter(pc.is_in(self._given["id"], faulty)).drop_null()  # null may be unread
            excused = set(known["id"].filter(~self._where.mask(known, self._available)).to_pylist())
            faults = [fault for fault in plan.faults if fault.id not in excused]
            plan, ids = replace(plan, faults=faults), [*ids, *excused]
        return replace(plan.take(np.flatnonzero(kept)), left_out=[*plan.left_out, *self._rejections(ids)])

    def after_work(
        self, plan: Plan, texts: Texts, spec: CodecSpec, cache: Cache
    ) -> tuple[Rows, list[Rejection]]:
        """The rows to pack, and the composed clips that the condition leaves out."""
        rows = np.flatnonzero(texts.samples)
        if not self._later:
            return rows, []
        kept = np.zeros(len(rows), bool)
        for part in chunks(len(rows)):
            facts, measurements = [], []
            for clip, text in zip(
                plan.corpus.clips(rows[part]), read_composed(texts, rows[part], cache), strict=True
            ):
                record = asdict(clip_record(clip, text, "train", None, spec))
                facts.append(record | {"words": text.words, "events": text.events})
                measurements.append(text.measurements)
            kept[part] = self._mask(plan, rows[part], index_of(facts, measurements))
        return rows[kept], self._rejections(plan.corpus["id"].take(rows[~kept]).to_pylist())

    def _mask(self, plan: Plan, rows: Rows, index: pa.Table | None) -> Mask:
        """Which of these rows of the plan meet the condition. `index` has what composing found for them."""
        corpus = plan.corpus
        positions = self._rows.searchsorted(to_numpy(corpus["row"])[rows])
        table = self._given.take(positions)
        planned = {
            "split": lambda: pa.array(SPLITS).take(plan.splits[rows]),
            "split_source": lambda: pa.array(SPLIT_SOURCES).take(plan.sources[rows]),
            "scenario": lambda: corpus.scenarios(rows),
            "audio_sha256": lambda: to_hex(corpus["sha256"].take(rows)),
        }
        for name in self._planned:
            table = table.append_column(name, planned[name]())
        for name in self._later:
            found = (
                index[name]
                if index is not None and name in index.column_names
                else pa.nulls(len(rows), pa.float64())
            )
            if name in self._stand_ins:
                own = self._stand_ins[name][positions]
                found = pc.coalesce(found, pa.array(own, mask=np.isnan(own)))
            table = table.append_column(name, found)
        return self._where.mask(table, self._available)

    def _rejections(self, ids: list[str]) -> list[Rejection]:
        reason = f"it does not meet --where {self._where.condition}"
        return [Rejection(clip_id, reason, "where") for clip_id in ids]
