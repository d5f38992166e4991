"""A release made with `--cut` against its input, where each clip is a part of one of the recordings."""

import math
from collections.abc import Iterator
from typing import Any

from packer.audit.findings import shown
from packer.corpus import Clip

_ROUNDING_S = 1e-5


def recording_id(clip_id: str) -> str:
    """Of a clip, or of a stretch that was left out."""
    return clip_id.rpartition("-")[0]


def cut_differences(recording: Clip, row: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Findings, each with its check. Words and found voices are the build's own, and cannot be compared."""
    start, end = row["start"] or 0, row["end"] or math.inf
    if start < (recording.start or 0) - _ROUNDING_S or end > (recording.end or math.inf) + _ROUNDING_S:
        yield "source-span", f"It reaches outside the span that the input gives for {shown(recording.id)}."
    stated = {name: getattr(recording, name) for name in ("scenario", "subset", "language", "split")}
    for name, value in stated.items():
        if row[name] != value and (value or name == "subset"):
            yield (
                "source-metadata",
                f"Its {name} is {shown(row[name])} in the release, but {shown(value)} in the input.",
            )
