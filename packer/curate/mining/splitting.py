"""Finds the split of each clip that is mined, so that no training chain holds a held-out clip."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from packer.core.arrays import Rows, replaced, to_numpy
from packer.core.errors import UsageError
from packer.core.progress import note
from packer.core.records import SPLITS
from packer.core.splits import SplitRule, folded
from packer.corpus import Corpus, locate_audio
from packer.pipeline.splitting import assign_splits, group_names
from packer.release import open_release

_LABELS, _SPAN = ("id", "subset", "scenario", "voice"), ("audio_sha256", "start", "end")


class Splitting(NamedTuple):
    rule: SplitRule = SplitRule()
    insist: bool = False  # the user typed the rule, so a release must agree with it
    release: Path | None = None  # built from the clips, and named by the user

    @property
    def is_stated(self) -> bool:
        """Whether the user chose the splits. If not, a chain's split is left to `build`, as its clips' is."""
        return bool(self.insist or self.release or self.rule != SplitRule())


def splits_of(corpus: Corpus, rows: Rows, audio: Path | None, splitting: Splitting) -> Rows:
    """Each of these rows' split, as a position in SPLITS. A release decides, whatever the settings are."""
    corpus = _with_hashes(corpus, rows, audio, splitting)
    if not splitting.release:
        if not splitting.is_stated and corpus["split"].null_count:
            note(
                "Note: chains keep within the splits of the default seed and ratios. If the clips were built "
                "with others, name their release with --release."
            )
        return assign_splits(corpus, splitting.rule).splits[rows].astype(np.intp)

    release = open_release(splitting.release)
    rule, index = release.lock.settings.split_rule(), release.index([*_LABELS, *_SPAN, "split"]).to_pydict()
    spans = zip(*(index[name] for name in _SPAN), strict=True)
    groups = map(folded, map(rule.group, *(index[name] for name in _LABELS)))
    by_audio, by_group = (dict(zip(keys, index["split"], strict=True)) for keys in (spans, groups))
    names = group_names(corpus, rows, rule.by).to_pylist()
    found = [
        by_audio.get((clip.sha256, clip.start, clip.end)) or by_group.get(folded(name))
        for clip, name in zip(corpus.clips(rows), names, strict=True)
    ]
    if found and not any(found):
        raise UsageError(f"--release {splitting.release} holds none of the chains' recordings.")
    ruled = assign_splits(corpus, rule).splits[rows].tolist()
    splits = np.array(
        [SPLITS.index(held) if held else own for held, own in zip(found, ruled, strict=True)], np.intp
    )
    stated = assign_splits(corpus, splitting.rule if splitting.insist else rule).splits[rows]
    is_stated = splitting.insist | to_numpy(corpus["split"].is_valid())[rows]
    for row in np.flatnonzero(is_stated & (stated != splits))[:1]:
        raise UsageError(
            f"{splitting.release} has {corpus['id'][rows[row]].as_py()!r} in {SPLITS[splits[row]]}, but "
            f"--seed, --ratios, --holdout or the input's `split` put it in {SPLITS[stated[row]]}, "
            "so its chain would leak. Leave those flags out, or build the release again first."
        )
    return splits


def _with_hashes(corpus: Corpus, rows: Rows, audio: Path | None, splitting: Splitting) -> Corpus:
    """The corpus was read without its audio, but a recording's hash can decide its split."""
    needs_hash = to_numpy(corpus["scenario"].is_null()) | bool(splitting.release)
    if not len(rows := rows[(needs_hash & to_numpy(corpus["sha256"].is_null()))[rows]]):
        return corpus
    clips, _ = locate_audio(corpus, rows, audio)  # a missing file is reported if a chain needs it
    hashes = replaced(
        corpus["sha256"], corpus.rows_of(list(clips)), [bytes.fromhex(str(c.sha256)) for c in clips.values()]
    )
    position = corpus.table.column_names.index("sha256")
    return replace(corpus, table=corpus.table.set_column(position, "sha256", hashes))
