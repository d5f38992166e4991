"""Emotion and voice scores: their names, their percentiles, and the words that describe them."""

from packer.scores.names import canonical_scores, score_name
from packer.scores.wording import Cues, Wording

__all__ = ["Cues", "Wording", "canonical_scores", "score_name"]
