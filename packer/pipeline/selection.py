"""`build --where`. A condition on the input alone is applied before any work, and any other after it."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import asdict

from packer.core.arrays import Mask, Rows, chunks
from packer.core.cache import Cache
from packer.core.errors import UsageError
from packer.core.records import SPLITS, CodecSpec, Rejection
from packer.core.where import Where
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

    def __init__(self, condition: str, plan: Plan, stages: Sequence[Stage]) -> None:
        self._where = Where(condition)
        later = [*_COMPOSED, *(name for stage in stages for name in stage.measures)]
        later = list(dict.fromkeys(later + ["language"] * bool(plan.corpus["language"].null_count)))
        given = [name for name in plan.corpus.columns.loaders if name.lower() not in later]
        self._available = [*later, *_PLANNED, *given]
        names = self._where.names(self._available)
        self._later = [name for name in names if name in later]
        self._known = [name for name in names if name not in later]
        if unmeasured := {n.lower() for n in self._where.names(fmt.MEASUREMENTS)} - {
            n.lower() for n in names
        }:
            raise UsageError(f"--where uses {min(unmeasured)}, which this build does not measure.")
        if self._later:
            self._mask(self._known_columns(plan)[:0], index_of([], []))

    def before_work(self, plan: Plan) -> Plan:
        if self._later:
            return plan
        kept = self._where.mask(self._known_columns(plan), self._available)
        return plan.take(np.flatnonzero(kept), self._rejections(plan, np.flatnonzero(~kept)))

    def after_work(
        self, plan: Plan, texts: Texts, spec: CodecSpec, cache: Cache
    ) -> tuple[Rows, list[Rejection]]:
        """The rows to pack, and the composed clips that the condition leaves out."""
        rows = np.flatnonzero(texts.samples)
        if not self._later:
            return rows, []
        known, kept = self._known_columns(plan), np.zeros(len(rows), bool)
        for part in chunks(len(rows)):
            facts, measurements = [], []
            for clip, text in zip(
                plan.corpus.clips(rows[part]), read_composed(texts, rows[part], cache), strict=True
            ):
                record = asdict(clip_record(clip, text, "train", None, spec))
                facts.append(record | {"words": text.words, "events": text.events})
                measurements.append(text.measurements)
            kept[part] = self._mask(known.take(rows[part]), index_of(facts, measurements))
        return rows[kept], self._rejections(plan, rows[~kept])

    def _mask(self, known: pa.Table, index: pa.Table) -> Mask:
        for name in self._later:
            measured = index[name] if name in index.column_names else pa.nulls(len(index), pa.float64())
            known = known.append_column(name, measured)
        return self._where.mask(known, self._available)

    def _known_columns(self, plan: Plan) -> pa.Table:
        corpus = plan.corpus
        table = corpus.columns.table(dict.fromkeys(["id", *(n for n in self._known if n not in _PLANNED)]))
        planned = {
            "split": lambda: pa.array(SPLITS).take(plan.splits),
            "split_source": lambda: pa.array(SPLIT_SOURCES).take(plan.sources),
            "scenario": lambda: corpus.scenarios(slice(None)),
            "audio_sha256": lambda: pa.array(
                [digest.hex() for digest in corpus["sha256"].to_pylist()], pa.string()
            ),
        }
        for name in filter(planned.__contains__, self._known):
            table = table.append_column(name, planned[name]())
        return table

    def _rejections(self, plan: Plan, rows: Rows) -> list[Rejection]:
        reason = f"it does not meet --where {self._where.condition}"
        return [Rejection(clip_id, reason, "where") for clip_id in plan.corpus["id"].take(rows).to_pylist()]
