"""Scores, curves and comparison."""

from xuncert.verification.scores import lazy_scores, scores

__all__ = ["lazy_scores", "scores"]
