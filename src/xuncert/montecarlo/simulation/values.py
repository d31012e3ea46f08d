"""Turn normal scores into values with each cell's quantiles, and its estimate as their mean."""

from typing import NamedTuple

import numpy as np

from xuncert.montecarlo.error_prediction.distribution import NODE_WEIGHTS, NODES
from xuncert.montecarlo.variables import Transform
from xuncert.stats.distribution import Shape, shape_of
from xuncert.totals.simulation import values_of
from xuncert.typing import Array

_SHORTEST_TAIL, _MOST_SKEW = 0.2, 5.0


class Distributions(NamedTuple):
    """The cells' distributions, interpolated on the scale that the model was fitted on."""

    shape: Shape
    transform: Transform

    @classmethod
    def of(cls, levels: Array, transform: Transform) -> "Distributions":
        return cls(shape_of(levels), transform)

    def values(self, scores: Array, quantiles: Array, estimate: Array) -> Array:
        """From `(place, member)` scores, `(place, level)` quantiles and the places' means."""
        quantiles = self.transform.forward_within_bounds(quantiles)
        return self._at(scores, quantiles, self._skew(quantiles, estimate))

    def _at(self, scores: Array, quantiles: Array, skew: Array) -> Array:
        """A `skew` above 0 stretches the upper tail and shrinks the lower; below 0, the reverse."""
        inner = scores.clip(*self.shape.z[[0, -1]])
        beyond = scores - inner
        scores = inner + beyond * np.maximum(1 + np.sign(beyond) * skew[:, None], _SHORTEST_TAIL)
        tails = np.zeros((len(scores), 1, 2))
        values = values_of(scores[:, None], quantiles[:, None], self.shape, tails)
        return self.transform.inverse(values[:, 0])

    def _skew(self, quantiles: Array, estimate: Array) -> Array:
        """Find the skew that makes the mean the estimate, by the secant method.

        Deciles miss a skewed error's far tail. That hardly shows in one cell, but over a field the
        bias would stay while the errors cancel.
        """
        nodes = np.broadcast_to(NODES, (len(estimate), len(NODES)))
        plain = self._at(nodes, quantiles, 0 * estimate) @ NODE_WEIGHTS
        skew = np.where(estimate < plain, -0.5, 0.5)
        for _ in range(2):
            change = self._at(nodes, quantiles, skew) @ NODE_WEIGHTS - plain
            needed = skew * (estimate - plain) / np.where(change, change, np.inf)
            skew = needed.clip(-_MOST_SKEW, _MOST_SKEW)
        return np.asarray(skew)
