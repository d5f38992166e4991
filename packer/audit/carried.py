"""Clips that a build carried over from a release, against that release."""

from collections.abc import Set
from pathlib import Path

import numpy as np

from packer.audit.findings import Findings
from packer.core.errors import DataError
from packer.corpus import Corpus
from packer.corpus.formats.release import opened_release
from packer.release import Release

_UNCHANGED = (
    *("audio_sha256", "samples", "instruction", "text", "transcript"),
    *("caption_source", "words_source", "flags"),
)


def check_carried(root: Path, corpus: Corpus, packed: Set[str], findings: Findings) -> None:
    carried = corpus.table.select(["id", "container", "stamp", "offset"]).filter(corpus.is_carried)
    release = None
    for batch in carried.to_batches(4096):
        for clip_id, path, stamp, position in zip(*batch.to_pydict().values(), strict=True):
            if clip_id not in packed:
                continue
            try:
                release, source = release or Release(root), opened_release(path, stamp)
                ours, theirs = release[clip_id], source[position]
                changed = [name for name in _UNCHANGED if getattr(ours, name) != getattr(theirs, name)]
                if not np.array_equal(ours.codes, theirs.codes[:, : ours.codes.shape[1]]):
                    changed.append("codes")
                if release.packed_sidecar(clip_id) != source.packed_sidecar(position):
                    changed.append("sidecar")
            except DataError:  # the checks of the release itself say what is damaged
                changed = ["bytes that cannot be read"]
            if changed:
                message = f"It differs from its clip in {Path(path).name} in {', '.join(changed)}."
                findings.add("source-metadata", message, clip_id)
