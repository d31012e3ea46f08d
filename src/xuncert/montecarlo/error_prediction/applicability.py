"""The area of applicability: where the covariates resemble those of the samples.

After Meyer and Pebesma (2021), Methods in Ecology and Evolution 12, 1620-1633. A cell's
dissimilarity is its distance to the nearest sample among the standardised, weighted covariates,
over the mean distance between samples. The cell is applicable if its dissimilarity is within the
upper box-plot whisker of the held-out samples' dissimilarities.

A covariate's weight is how far it moves the model's prediction. So a distance is on the model's
scale: about the error that the lack of a nearer sample could cause.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xuncert.montecarlo.error_prediction.nearest import Neighbours
from xuncert.montecarlo.runs.fit import SampleArrays
from xuncert.montecarlo.seeds import make_rng
from xuncert.montecarlo.splits import Resampling
from xuncert.montecarlo.variables import Covariate
from xuncert.typing import Array

_PAIRS = 50_000


@dataclass(frozen=True)
class ApplicabilityArea:
    """The training samples in covariate space.

    Attributes:
        mean_distance: The mean distance between samples, which is a dissimilarity of 1.
        threshold: The largest distance at which a cell is applicable.
    """

    layers: Sequence[Covariate]
    weights: Array
    samples: Neighbours
    mean_distance: float
    threshold: float

    def distance(self, features: Array) -> Array:
        return self.samples.distance(_weight_features(self.layers, self.weights, features))

    def is_unseen(self, features: Array) -> Array:
        """Whether each row has a class that no sample has."""
        pairs = zip(self.layers, features.T, strict=True)
        return np.asarray(np.any([layer.is_unseen(values) for layer, values in pairs], axis=0))


def fit_applicability(
    layers: Sequence[Covariate], sensitivity: Array, arrays: SampleArrays, resampling: Resampling
) -> tuple[ApplicabilityArea, Array]:
    """Find the area of applicability from the distances of held-out samples.

    Each layer is weighted to add its `sensitivity` to the mean squared distance between samples.

    Returns:
        The area, and each sample's distance to the training samples in the first run that holds it
        out.
    """
    if not sensitivity.any():
        sensitivity = np.full(len(layers), (arrays.target.var() or 1.0) / len(layers))
    spreads = np.array(list(map(_mean_square_difference, layers, arrays.features.T)))
    squares = np.divide(sensitivity, spreads, out=np.zeros(len(layers)), where=spreads > 0)
    weights = np.sqrt(squares)
    # The cap of a categorical layer is the squared distance between any two of its classes.
    caps = np.where([c.categorical for c in layers], squares, np.inf)
    points = _weight_features(layers, weights, arrays.features)
    distances = np.full(len(points), np.nan)
    for split in resampling.splits():
        if len(new := split.test[np.isnan(distances[split.test])]):
            train = np.unique(split.train[arrays.trainable[split.train]])
            distances[new] = Neighbours.build(points[train], caps).distance(points[new])
        if not np.isnan(distances).any():
            break
    low, high, most = np.nanquantile(distances, [0.25, 0.75, 1])
    threshold = min(high + 1.5 * (high - low), most)
    first, second = make_rng(0, "pairs").integers(len(points), size=(2, _PAIRS))
    gaps = (points[first] - points[second])[first != second]
    mean_distance = np.sqrt(np.minimum(gaps**2, caps).sum(axis=1)).mean() or 1.0
    index = Neighbours.build(points[arrays.trainable], caps)
    return ApplicabilityArea(layers, weights, index, mean_distance, threshold), distances


def _weight_features(layers: Sequence[Covariate], weights: Array, features: Array) -> Array:
    """A class is replaced by its rank, so that any two classes lie at least the cap apart."""
    result = features * weights
    for j, layer in enumerate(layers):
        if layer.categorical:
            result[:, j] = layer.ranks(features[:, j]) * weights[j]
    return result


def _mean_square_difference(layer: Covariate, values: Array) -> float:
    """Between two random samples. For classes, the probability that the two differ."""
    if not layer.categorical:
        return float(2 * values.var()) if np.ptp(values) else 0.0
    return float(1 - np.sum((np.unique(values, return_counts=True)[1] / len(values)) ** 2))
