"""The pinball loss, and whether a cross-validated gain in a loss is larger than its noise.

A gain is the loss of a reference minus the loss of a candidate, on held-out cases. Cases that are
close in time or space have correlated errors, so standard errors come from the totals of whole
folds, not from single cases.
"""

import numpy as np

from xuncert.typing import Array


def pinball_loss(quantiles: Array, observed: Array, levels: Array) -> Array:
    """Compute each case's pinball loss, averaged over the levels.

    Args:
        quantiles: `(..., level)`.
        observed: `(...)`, without the axis of the levels.
        levels: `(level,)`, between 0 and 1.
    """
    error = observed[..., None] - quantiles
    return np.asarray(np.einsum("...j,...j->...", error, levels - (error < 0)) / len(levels))


def gain_lower_bound(gains: Array, standard_errors: float) -> Array:
    """Compute the total gain minus a number of its standard errors. Above 0, the gain is clear.

    Args:
        gains: `(..., fold)`, the summed gain in each of two or more folds.
        standard_errors: How many to subtract.
    """
    return np.asarray(gains.sum(-1) - standard_errors * gain_standard_error(gains))


def gain_standard_error(gains: Array) -> Array:
    """Compute the standard error of the total of `(..., fold)` gains."""
    deviations = gains - gains.mean(-1, keepdims=True)
    return np.asarray(np.sqrt((deviations**2).sum(-1) * gains.shape[-1] / (gains.shape[-1] - 1)))
