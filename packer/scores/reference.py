"""The corpus that a clip's scores are judged against."""

import math
from collections.abc import Iterable
from pathlib import Path

from packer.errors import UsageError
from packer.files import sha256_file
from packer.records import Scores
from packer.scores.names import EMOTIONS, HEADS, HEADS_FILE
from packer.scores.ranks import load_ranks, ranks_sha256


class Reference:
    """A table saved by `packer rank`, or else LAION's statistics for Ears Medium.

    Statistics belong to one scorer, so a score that a saved table lacks is left undescribed.
    """

    def __init__(self, ranks: Path | None) -> None:
        if ranks is None:
            self.identity = f"reference:{sha256_file(HEADS_FILE)}"
            self._moments = {name: (head.mean, head.std) for name, head in HEADS.items()}
            self._emotions = None
            return
        saved = load_ranks(ranks)
        if not saved.keys() & HEADS.keys():
            raise UsageError(f"{ranks}: ranks no emotion or voice score. Rank a table that has some.")
        self.identity = f"ranks:{ranks_sha256(saved)}"
        self._moments = {name: (axis.mean, axis.std) for name, axis in saved.items() if axis.std}
        self._emotions = {name: saved[name] for name in EMOTIONS if name in self._moments}

    def z(self, scores: Scores, names: Iterable[str]) -> dict[str, float]:
        """Standard scores of those of `names` that the clip has, in that order."""
        moments = self._moments
        return {
            name: (scores[name] - moments[name][0]) / moments[name][1]
            for name in names
            if name in scores and name in moments
        }

    def emotions(self, scores: Scores) -> list[tuple[str, float]]:
        """The clip's emotions with their percentiles, highest first."""
        z = self.z(scores, EMOTIONS)
        if self._emotions is None:  # only means and deviations are published: assume a normal curve
            ranked = {name: math.erfc(-value / math.sqrt(2)) / 2 for name, value in z.items()}
        else:
            ranked = {name: self._emotions[name].percentile(scores[name]) for name in z}
        return sorted(ranked.items(), key=lambda item: (-item[1], -z[item[0]]))
