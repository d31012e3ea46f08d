"""Scores, curves and comparison. The `*_plan` forms can share their passes with other work."""

from xuncert.verification.comparison import compare
from xuncert.verification.decisions import cost_loss_plan, precision_recall_plan, roc_plan
from xuncert.verification.diagrams import pit_plan, reliability_plan
from xuncert.verification.scores import lazy_scores, scores

__all__ = [
    "compare",
    "cost_loss_plan",
    "lazy_scores",
    "pit_plan",
    "precision_recall_plan",
    "reliability_plan",
    "roc_plan",
    "scores",
]
