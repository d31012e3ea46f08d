"""Fit the covariance of the residuals by restricted maximum likelihood.

Each sample is conditioned on its nearest among those before it in a random order (Vecchia's
approximation). That serves ten samples and a million, and sees both short and long distances.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.spatial import KDTree
from scipy.special import expit, logit

from xuncert.montecarlo.kriging.covariance import Covariance, kriging_weights
from xuncert.montecarlo.kriging.neighbourhoods import earlier_samples
from xuncert.montecarlo.seeds import make_rng, subsample
from xuncert.typing import Array

CLEAR_GAIN = 2.0
"""The gain in log likelihood from which residuals count as correlated in space."""
_NEIGHBOURS = 16
_MOST_SAMPLES = 100_000
_MOST_IN_MEAN = 10_000
"""The most samples that enter the generalised least-squares mean."""
_MOST_CONDITIONED = 1200
"""The most samples that each add a term to the likelihood."""
_FIRST = 400
"""So many of the first samples always count: they lie far apart, and show the long distances."""
_LEAST_NUGGET = 1e-4
"""As a share of the variance. It keeps the kriging system solvable when samples coincide."""
_FIRST_SHARES = (0.05, 0.25, 0.7)
_FIRST_RANGES = 4
_WORTH_REFINING = 1.0


class CovarianceFit(NamedTuple):
    """A fitted covariance.

    Attributes:
        gain: Its log likelihood, minus that of residuals with no spatial correlation.
        mean_weights: The samples' weights in their generalised least-squares mean, which counts a
            cluster for little more than one sample.
        mean_variance: The variance of that mean.
    """

    covariance: Covariance
    gain: float
    mean_weights: Array
    mean_variance: float


def fit_covariance(positions: Array, residuals: Array, drift: Array) -> CovarianceFit | None:
    """Fit one covariance to the columns of `residuals`, beside a mean and the columns of `drift`.

    Returns None if the residuals do not vary, or the samples lie at fewer than three positions.
    """
    if len(positions) > _MOST_SAMPLES:
        used = subsample(len(positions), _MOST_SAMPLES, 0, "covariance")
        if (fit := fit_covariance(positions[used], residuals[used], drift[used])) is None:
            return None
        weights = np.zeros(len(positions))
        weights[used] = fit.mean_weights
        return fit._replace(mean_weights=weights)
    distinct = np.unique(positions, axis=0)
    if len(distinct) < 3 or not np.ptp(residuals, axis=0).any():
        return None
    thinned = distinct[:: len(distinct) // _MOST_CONDITIONED + 1]
    spacing = np.median(KDTree(distinct).query(thinned, [2])[0])
    extent = max(float(np.linalg.norm(np.ptp(distinct, axis=0))), 4 * spacing)
    likelihood = _Likelihood(positions, residuals, drift)
    ranges = np.log(np.geomspace(spacing, extent / 4, _FIRST_RANGES))
    trials = [
        np.array([logit(share), 0, length - 0.5, length + 0.5, 0.2])
        for share, length in itertools.product(_FIRST_SHARES, ranges)
    ]
    costs = [likelihood.cost(_from_parameters(each)) for each in trials]
    best, cost = trials[np.argmin(costs)], min(costs)
    pure_nugget_cost = likelihood.cost(Covariance(1.0))
    if pure_nugget_cost - cost > _WORTH_REFINING:
        lengths = np.log(spacing / 3), np.log(extent / 2)
        limits = [(-6, -logit(_LEAST_NUGGET)), (-6, 6), lengths, lengths, (0, 1)]
        found = minimize(
            lambda each: likelihood.cost(_from_parameters(each)) / len(likelihood.wanted) ** 0.5,
            best,
            method="L-BFGS-B",
            bounds=limits,
            options={"maxiter": 30, "eps": 1e-5, "ftol": 1e-5},
        )
        # Rounding keeps the last digits of the residuals from steering the result.
        best = found.x.round(3)
        cost = likelihood.cost(_from_parameters(best))
    gain = max(pure_nugget_cost - cost, 0.0)
    # A correlation that may be chance is faded out. In full, it would widen every zone's interval.
    faded = _from_parameters(best).times(min(gain / CLEAR_GAIN, 1.0) ** 0.5)
    return likelihood.finish(faded._replace(nugget=1 - faded.short_sill - faded.long_sill), gain)


def _from_parameters(parameters: Array) -> Covariance:
    """From the logits of the spatial share and of its first part, two log ranges, a smoothness."""
    spatial, first = expit(parameters[:2])
    parts = zip(np.exp(parameters[2:4]), (spatial * first, spatial * (1 - first)), strict=True)
    (short_range, short_sill), (long_range, long_sill) = sorted(parts)
    return Covariance(1 - spatial, short_sill, short_range, long_sill, long_range, parameters[4])


class _Likelihood:
    """The likelihood of a covariance's shape, with its variance and the drift at their best."""

    def __init__(self, positions: Array, residuals: Array, drift: Array) -> None:
        count = len(positions)
        self.order = make_rng(0, "conditioning").permutation(count)
        later = subsample(count - _FIRST, _MOST_CONDITIONED - _FIRST, 0, "conditioned")
        self.wanted = np.append(np.arange(min(count, _FIRST)), _FIRST + later)
        self.positions = positions[self.order]
        self.neighbours = earlier_samples(self.positions, self.wanted, _NEIGHBOURS)
        self.terms = 1 + drift.shape[1]
        columns = np.column_stack([drift, residuals])[self.order]
        self.columns = np.column_stack([np.ones(count), columns - columns.mean(axis=0)])
        self.noise_floor = 1e-12 * float(np.mean(self.columns[:, self.terms :] ** 2))

    def cost(self, shape: Covariance) -> float:
        """Minus the log likelihood, but for a constant."""
        _, variance, whitened = self._whiten(shape)
        profile = (len(variance) - 1) * np.log(self._variance(whitened))
        return float(profile + np.log(variance).sum() + np.log(np.sum(whitened[:, 0] ** 2))) / 2

    def finish(self, shape: Covariance, gain: float) -> CovarianceFit:
        size = self._variance(self._whiten(shape)[2])
        if len(self.wanted) < len(self.order):
            self.wanted = np.arange(min(len(self.order), _MOST_IN_MEAN))
            self.neighbours = earlier_samples(self.positions, self.wanted, _NEIGHBOURS)
        weights, variance, whitened = self._whiten(shape)
        ones = whitened[:, 0]
        shares = np.empty(len(self.order))
        shares[self.order] = -(weights.T @ (ones / variance**0.5))
        shares[self.order[self.wanted]] += ones / variance**0.5
        return CovarianceFit(shape.times(size), gain, shares / shares.sum(), size / (ones @ ones))

    def _whiten(self, shape: Covariance) -> tuple[Array, Array, Array]:
        """The kriging weights and variances, and each column's standardised kriging errors."""
        places = self.positions[self.wanted]
        weights, variance = kriging_weights(shape, self.positions, places, self.neighbours)
        errors = self.columns[self.wanted] - weights @ self.columns
        return weights, variance, errors / np.sqrt(variance)[:, None]

    def _variance(self, whitened: Array) -> float:
        drift, residuals = whitened[:, : self.terms], whitened[:, self.terms :]
        left = residuals - drift @ np.linalg.lstsq(drift, residuals, rcond=1e-8)[0]
        freedom = max(len(left) - self.terms, 1) * left.shape[1]
        return max(float(np.sum(left**2)) / freedom, self.noise_floor)
