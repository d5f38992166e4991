"""Emotion and voice scores: their names and their percentiles."""

from packer.scores.names import canonical_scores, score_name

__all__ = ["canonical_scores", "score_name"]
