"""Predict part of a cell's error from the held-out residuals of the samples around it.

This is simple kriging about the residuals' generalised least-squares mean, from the nearest
samples. It is used only where the residuals are clearly correlated in space.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from xuncert.montecarlo.kriging.covariance import MOST_NEIGHBOURS, Covariance, kriging_weights
from xuncert.montecarlo.kriging.likelihood import CovarianceFit
from xuncert.montecarlo.kriging.neighbourhoods import nearest_samples
from xuncert.typing import Array

NEIGHBOURS = MOST_NEIGHBOURS
_PIECE = 32_768
_OVERALL_SPREAD = 0.1
"""The weight of the spread of all residuals in a place's own, beside its kriging weights."""


class Weights(NamedTuple):
    """The kriging weights of some places.

    Attributes:
        places: Their indices.
        of_samples: `(place, sample)`.
        of_mean: What is left of each place's weights, for the mean.
        variance: Each place's kriging variance, with the nugget and the variance of the mean.
    """

    places: Array
    of_samples: csr_array
    of_mean: Array
    variance: Array

    def apply(self, values: Array, mean: Array) -> Array:
        """Krige the `(sample, column)` values."""
        return np.asarray(self.of_samples @ values + self.of_mean[:, None] * mean)

    def spread(self, values: Array, kriged: Array, overall: float) -> Array:
        """How far the `(sample,)` values around each place lie from its kriged value."""
        own = self.of_samples
        sizes = np.abs(own.data).reshape(len(kriged), -1)
        gaps = values[own.indices].reshape(sizes.shape) - kriged[:, None]
        squares = np.einsum("ij,ij,ij->i", sizes, gaps, gaps) + _OVERALL_SPREAD * overall
        return np.asarray(np.sqrt(squares / (sizes.sum(axis=1) + _OVERALL_SPREAD)))


class Layout(NamedTuple):
    """All that kriging weights depend on: the covariance, and where the samples are."""

    covariance: Covariance
    mean_variance: float
    tree: KDTree

    @classmethod
    def of(cls, fit: CovarianceFit, positions: Array) -> "Layout":
        return cls(fit.covariance, fit.mean_variance, KDTree(positions))

    def weights(self, positions: Array) -> Iterator[Weights]:
        """Yield the weights piece by piece. Places with no position are left out."""
        known = np.flatnonzero(np.isfinite(positions).all(axis=1))
        for start in range(0, len(known), _PIECE):
            places = known[start : start + _PIECE]
            order, neighbours = nearest_samples(self.tree, positions[places], NEIGHBOURS)
            places = places[order]
            own, variance = kriging_weights(
                self.covariance, self.tree.data, positions[places], neighbours
            )
            rest = 1 - own.data.reshape(neighbours.shape).sum(axis=1)
            yield Weights(places, own, rest, variance + rest**2 * self.mean_variance)


class Kriged(NamedTuple):
    """What kriging says of some places.

    Attributes:
        shift: The expected residual, `(place, output)`.
        sd: The kriging SD.
        spread: How much the residuals around the place differ; 0 if there are several outputs.
    """

    shift: Array
    sd: Array
    spread: Array

    @classmethod
    def nothing(cls, count: int, outputs: int) -> "Kriged":
        return cls(np.zeros((count, outputs)), np.ones(count), np.zeros(count))

    def fill(self, weights: Weights, residuals: Array, mean: Array, variance: float) -> None:
        """Set the places of `weights`. `variance` is that of the residuals."""
        self.shift[weights.places] = shift = weights.apply(residuals, mean)
        self.sd[weights.places] = np.sqrt(weights.variance)
        if residuals.shape[1] == 1:
            self.spread[weights.places] = weights.spread(residuals[:, 0], shift[:, 0], variance)


class Kriging(NamedTuple):
    """The fitted kriging of what is left of the target after `slope` times the prediction.

    Attributes:
        residuals: `(sample, output)`.
        mean: Their mean, by output.
        slope: Under 1 where nearby samples tell much of what the covariates do.
    """

    layout: Layout
    residuals: Array
    mean: Array
    slope: float

    def predict(self, positions: Array, prediction: Array) -> Kriged:
        """Krige the places, whose `prediction` is `(place, output)`."""
        count, variance = len(positions), self.layout.covariance.variance
        sd = np.full(count, np.sqrt(variance + self.layout.mean_variance))
        kriged = Kriged(np.tile(self.mean, (count, 1)), sd, np.full(count, np.sqrt(variance)))
        for weights in self.layout.weights(positions):
            kriged.fill(weights, self.residuals, self.mean, variance)
        return kriged._replace(shift=kriged.shift + (self.slope - 1) * prediction)
