"""How a build words scores."""

from pathlib import Path
from typing import Literal

from packer.records import Delivery, Scores
from packer.scores.frozen import frozen_cue
from packer.scores.plain import plain_cue, procedural_caption
from packer.scores.reference import Reference

Cues = Literal["default", "plain"]

FORMAT_IDS: dict[Cues, str] = {"default": "humanness-general-script-v1", "plain": "packer-plain-cues-v1"}


class Wording:
    """Cues and captions from canonical scores. A score that is missing is not mentioned."""

    def __init__(self, ranks: Path | None = None, cues: Cues = "default") -> None:
        self._reference = Reference(ranks)
        self._plain = cues == "plain"
        self.format_id = FORMAT_IDS[cues]
        self.identity = self._reference.identity  # "reference:SHA256" or "ranks:SHA256"

    def cue(self, scores: Scores, clip_id: str, sentence_index: int, delivery: Delivery | None = None) -> str:
        """A sentence's cue. The default format has no words for `delivery`."""
        if self._plain:
            return plain_cue(self._reference, scores, clip_id, sentence_index, delivery)
        return frozen_cue(self._reference, scores, clip_id, sentence_index)

    def caption(self, scores: Scores, delivery: Delivery | None = None) -> str | None:
        """A GENERAL caption; None if the scores say nothing."""
        return procedural_caption(self._reference, scores, delivery)
