"""Draw each cell's error as a normal score, correlated with its neighbours' as kriging errors are.

A stationary field is drawn at the cells and at the samples. What kriging from the samples misses of
it is a draw of the map's error (conditioning by kriging). The error of the residuals' mean, which
cells far from the samples all share, is added.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from xuncert.cube.grid import EARTH_RADIUS, is_geographic
from xuncert.errors import InputError
from xuncert.montecarlo.findings import Findings
from xuncert.montecarlo.geometry import make_sites, metric_positions
from xuncert.montecarlo.kriging.covariance import Covariance
from xuncert.montecarlo.kriging.residuals import Layout
from xuncert.montecarlo.seeds import make_rng
from xuncert.totals.field import Correlation, field_at_points
from xuncert.totals.lattices import positions_of
from xuncert.totals.members import Block
from xuncert.totals.simulation import Fields
from xuncert.typing import Array

_SHORTEST, _LONGEST = 0.02, 6.0
"""The distances at which the drawn field follows the covariance, in its ranges."""


@dataclass(frozen=True)
class ErrorScores:
    """Draws the scores of a block of places.

    Attributes:
        fields: Of variance 1.
        covariance: That of the residuals.
        fit_variance: The variance of the fit's own smooth error, which is a part of the field.
        samples: Their `x` and `y`, in the result's CRS; with no sites if they were not kriged.
    """

    fields: Fields
    covariance: Covariance
    mean_variance: float
    fit_variance: float
    bias_variance: float
    samples: xr.Dataset
    layout: Layout | None

    @classmethod
    def of(cls, result: xr.Dataset, seed: int) -> Self:
        found = Findings.from_attrs(result.attrs)
        positions = positions_of(result["forecast"])
        covariance, mean_variance, of_fit = found.covariance, found.mean_variance, found.fit_error
        if covariance is None or mean_variance is None or of_fit is None:
            covariance, of_fit = Covariance(1.0), Covariance(0.0)
            mean_variance = 1 / result.attrs["n_points"]
        samples, layout = xr.Dataset(), None
        if found.is_kriged:
            samples = _samples_of(result)
            layout = Layout(covariance, mean_variance, KDTree(metric_positions(samples)))
        correlation = _correlation(covariance, of_fit, is_geographic(result))
        if positions.kind in ("none", "cells"):
            correlation = correlation._replace(weights=0 * correlation.weights)
        fields = Fields(correlation, positions, 1, seed)
        return cls(
            fields, covariance, mean_variance, of_fit.variance, found.bias_variance, samples, layout
        )

    def __call__(self, block: Block, wanted: Array) -> Array:
        """Draw `(place, member)` scores. Only the `wanted` places are conditioned."""
        size = np.float32(np.sqrt(self.covariance.variance + self.fit_variance))
        errors = size * self.fields(block)[:, 0]
        rest = np.ones(len(errors))
        variance = np.full(len(errors), self.covariance.variance + self.mean_variance)
        for weights in self.layout.weights(self._positions(block, wanted)) if self.layout else ():
            used = np.unique(weights.of_samples.indices)
            at_samples = size * self._at_samples(used, block)
            errors[weights.places] -= weights.of_samples[:, used].astype(np.float32) @ at_samples
            rest[weights.places] = weights.of_mean
            variance[weights.places] = weights.variance
        rng = make_rng(self.fields.seed, "mean", block.members.start)
        of_mean, of_bias = rng.standard_normal((errors.shape[1], 2)).T
        errors += (
            np.outer(rest, self.mean_variance**0.5 * of_mean) + self.bias_variance**0.5 * of_bias
        )
        errors /= np.sqrt(variance + rest**2 * self.fit_variance + self.bias_variance)[:, None]
        return np.asarray(errors)

    def _positions(self, block: Block, wanted: Array) -> Array:
        y, x = self.fields.positions.y[block.region[0]], self.fields.positions.x[block.region[-1]]
        if len(block.region) == 2:
            y, x = np.repeat(y, len(x)), np.tile(x, len(y))
        return metric_positions(make_sites(self.samples, np.where(wanted, x, np.nan), y))

    def _at_samples(self, used: Array, block: Block) -> Array:
        # The nugget is drawn by exact position. A sample shares it with no cell or other sample,
        # so each is moved by its own tiny amount.
        y, x = self.samples["y"].values[used], self.samples["x"].values[used]
        y = y + (used + 1) * np.spacing(np.abs(y) + self.fields.correlation.lengths.min())
        stream = block.members.start
        count = block.members.stop - block.members.start
        return field_at_points(self.fields.correlation, y, x, count, self.fields.seed, stream)


def _samples_of(result: xr.Dataset) -> xr.Dataset:
    if not {"site_x", "site_y", "site_runs"} <= result.variables.keys():
        raise InputError(
            "These maps have lost their samples, on which scenarios are conditioned. Use the whole "
            "result of monte_carlo(), or its maps.nc. A part of its area will do."
        )
    tested = result["site_runs"].values > 0
    return make_sites(result, result["site_x"].values[tested], result["site_y"].values[tested])


def _correlation(residuals: Covariance, of_fit: Covariance, on_sphere: bool) -> Correlation:
    """The correlation of the sum of two fields. On the sphere, its distances are degrees of arc."""
    unit = np.radians(EARTH_RADIUS) if on_sphere else 1.0
    ranges = [length for each in (residuals, of_fit) for _, length in each.structures] or [unit]

    def curve(distances: Array) -> Array:
        both = residuals.at(unit * distances) + of_fit.at(unit * distances)
        return np.asarray(both / (residuals.variance + of_fit.variance))

    ends = _SHORTEST * min(ranges) / unit, _LONGEST * max(ranges) / unit
    correlation = Correlation.like(curve, *ends, on_sphere)
    if len(correlation.lengths):
        return correlation
    return Correlation(np.ones(1), np.zeros(1), on_sphere=on_sphere)
