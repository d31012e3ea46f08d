"""Correct kriging for preferential sampling: samples that favour high values, or low ones.

Say a place is sampled in proportion to `exp(strength * value)`. Then a gap between samples hints at
low values. And a sample lies above its kriged value by `strength` times the kriging variance, which
a cell does not. The strength is found by a logistic regression of samples against cells. It counts
only as far as the samples follow the residuals: a choice by the covariates alone does no harm.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.special import softmax
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from xuncert.montecarlo.kriging.covariance import kriging_weights
from xuncert.montecarlo.kriging.residuals import NEIGHBOURS, Kriged, Kriging
from xuncert.montecarlo.seeds import subsample
from xuncert.typing import Array

_MOST_SAMPLES, _FEWEST_CELLS = 2000, 200
_NEAREST = 8
_PRIORS = (0.6, 0.25, 0.15)
"""The prior chances that sampling ignored the residuals, followed the target, or followed the
residuals in some other way."""
_LEAST_CHANCE = 0.45
_SLOPE_SD, _COVARIATE_SD = 3.0, 0.15
_SE_INFLATION = 1.5
"""The regression takes samples as independent, so its standard errors are this much too small."""


class Preference(NamedTuple):
    """The correction of a cell's kriged value.

    Attributes:
        strength: Per unit of the target, on the model's scale.
        line: The samples' kriging error as a line in their sparsity: its slope and intercept.
        limits: The range of the sparsity at the samples.
        variance: That of the correction's error, which all cells share.
    """

    tree: KDTree
    strength: float
    line: Array
    limits: tuple[float, float]
    variance: float

    def correct(self, kriged: Kriged, positions: Array) -> Kriged:
        sparsity = _sparsity(self.tree.query(np.nan_to_num(positions), _NEAREST)[0])
        shift = np.polyval(self.line, sparsity.clip(*self.limits)) - self.strength * kriged.sd**2
        return kriged._replace(shift=kriged.shift + shift[:, None])


class _Places(NamedTuple):
    """The kriged residual and its variance, and the distances to the nearest samples."""

    kriged: Array
    variance: Array
    distances: Array


def fit_preference(
    kriging: Kriging, target: Array, design: Array, cells: Array, cell_design: Array
) -> Preference | None:
    """Fit the correction; None if the samples hardly follow their residuals.

    Args:
        target, design: The samples' values and standardised covariates.
        cells, cell_design: The positions and covariates of a random part of the map.
    """
    positions, residuals = kriging.layout.tree.data, kriging.residuals[:, 0]
    distinct = np.unique(positions, axis=0, return_index=True)[1]
    if len(distinct) <= NEIGHBOURS + 1 or len(cells) < _FEWEST_CELLS:
        return None
    tree = KDTree(positions[distinct])
    used = distinct[subsample(len(distinct), _MOST_SAMPLES, 0, "preference")]
    own, others = (_leave_out(kriging, tree, distinct, each) for each in (positions[used], cells))
    trend = np.linalg.lstsq(design - design.mean(axis=0), target - residuals, rcond=1e-6)[0]
    unit = target.std()
    both = np.vstack([design[used], cell_design])
    strength, strength_sd, chance = _posterior(*_slopes(own, others, both, trend, unit))
    if chance < _LEAST_CHANCE:
        return None
    strength, strength_sd = strength / unit, strength_sd / unit
    # Whether the choice also saw the nugget cannot be known. So half counts, give or take half.
    half = kriging.layout.covariance.nugget / 2
    sparsity = _sparsity(own.distances)
    errors = residuals[used] - own.kriged + strength * half
    line = np.polyfit(sparsity, errors, 1, w=own.variance**-0.5)
    variance = (strength_sd * (others.variance.mean() - half)) ** 2 + (strength * half) ** 2
    return Preference(tree, strength, line, (sparsity.min(), sparsity.max()), variance)


def _leave_out(kriging: Kriging, tree: KDTree, distinct: Array, places: Array) -> _Places:
    """Krige each place from the distinct samples, without any that lies right there."""
    distances, found = tree.query(places, NEIGHBOURS + 1)
    columns = np.arange(NEIGHBOURS) + (distances[:, :1] == 0)
    distances, found = (np.take_along_axis(each, columns, axis=1) for each in (distances, found))
    layout = kriging.layout
    weights, variance = kriging_weights(
        layout.covariance, tree.data, places, found.astype(np.int32)
    )
    kriged = kriging.mean + weights @ (kriging.residuals[distinct, 0] - kriging.mean)
    return _Places(kriged, variance, distances[:, :_NEAREST])


def _sparsity(distances: Array) -> Array:
    return np.asarray(np.log(distances.mean(axis=1)))


def _slopes(
    own: _Places, others: _Places, design: Array, trend: Array, unit: float
) -> tuple[Array, Array]:
    """How the log odds of a sample grow with the kriged residual, and with the covariates' trend.

    The slopes are per `unit`, and come with their covariance. The other terms take up a choice by
    the covariates, and clusters.
    """
    kriged, _, distances = (np.concatenate(pair) for pair in zip(own, others, strict=True))
    crowding = _sparsity(distances), _sparsity(distances[:, :2])
    terms = np.column_stack([kriged / unit, design @ trend / unit, *crowding, design])
    sds = np.where(np.arange(terms.shape[1]) < 4, _SLOPE_SD, _COVARIATE_SD)
    terms = sds * (terms - terms.mean(axis=0))  # so that a ridge penalty of 1 is the prior
    fit = LogisticRegression(solver="newton-cholesky")
    fit.fit(terms, np.arange(len(terms)) < len(own.kriged))
    spread = fit.predict_proba(terms).prod(axis=1)
    terms = terms - np.average(terms, axis=0, weights=spread)
    covariance = np.linalg.inv(terms.T * spread @ terms + np.eye(len(sds)))[:2, :2]
    return _SLOPE_SD * fit.coef_[0, :2], (_SLOPE_SD * _SE_INFLATION) ** 2 * covariance


def _posterior(slopes: Array, covariance: Array) -> tuple[float, float, float]:
    """The strength's mean and SD over the cases of `_PRIORS`, and the chance that it is not 0.

    In the second case, the trend's slope is a second measure of it. In the third, it is standard
    normal beforehand.
    """
    slope, gap = slopes[0], slopes[0] - slopes[1]
    (own, shared), (_, of_trend) = covariance
    of_gap = own + of_trend - 2 * shared
    pull = (own - shared) / of_gap
    means = np.array([0, slope - pull * gap, slope / (1 + own)])
    variances = np.array([0, own - pull**2 * of_gap, own / (1 + own)])
    fits = norm.logpdf([slope, gap, slope], scale=np.sqrt([own, of_gap, 1 + own]))
    chances = softmax(np.log(_PRIORS) + fits)
    mean = chances @ means
    return mean, np.sqrt(chances @ (variances + (means - mean) ** 2)), 1 - chances[0]
