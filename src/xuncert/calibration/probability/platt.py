"""`platt`: a line in the logit, fitted without a penalty to smoothed targets (Platt 1999)."""

from xuncert.stats.jit import Array
from xuncert.stats.logistic import fit_logistic, log_terms, smoothed
from xuncert.stats.table import Table


def fit(table: Table) -> Array:
    """The a, b and c of the beta map that it is."""
    rising, falling = log_terms(table.value)
    targets = smoothed(table.weight, table.events)
    return fit_logistic([rising + falling], table.weight, targets)[[0, 0, 1]]
