"""The scores of a quantile forecast, all from one reduction over the same cases."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import Reduction, reduce_cases
from xuncert.cube.dims import quantiles_of
from xuncert.cube.distribution import CORE, distribution_of
from xuncert.cube.levels import Interval, central_pairs, interval_of, levels_of
from xuncert.products.labels import units_attr
from xuncert.stats import moments
from xuncert.stats.crps import areas_of, crps
from xuncert.stats.distribution import Shape, between, position_of
from xuncert.stats.jit import Array, kernel
from xuncert.stats.rows import tidy
from xuncert.verification.weights import refuse_bad_weights

SCORES = {
    "coverage": "share of outcomes within the interval",
    "sharpness": "mean width of the interval",
    "pinball": "pinball loss, mean over levels",
    "crps": "continuous ranked probability score",
    "interval_score": "interval score",
    "wis": "weighted interval score",
    "mae": "mean absolute error of the median",
    "bias": "mean of median minus observed",
    "rmse": "root mean square error of the median",
    "r2": "share of the observed variance that the median explains",
    "n_cases": "number of cases",
}
_UNITLESS = ("coverage", "r2", "n_cases")
# A state is the observations' moments, the weighted sums for coverage..rmse, and two counts.
_SUMS, _SQUARED_ERROR, _COUNT, _BAD_WEIGHTS = 3, 11, 12, 13


class _Rules(NamedTuple):
    """What the kernel needs to know of the levels."""

    levels: Array
    paired: Array
    areas: Array
    low: int
    high: int
    median_index: int
    median_share: float


def quantile_scores(
    ds: xr.Dataset, kept: Sequence[str], interval: Sequence[float] | None, weights: xr.DataArray
) -> xr.Dataset:
    forecast = quantiles_of(ds, "Scoring")
    levels = levels_of(forecast)
    chosen = interval_of(levels, interval)
    shape, tails = distribution_of(forecast)
    chunk = partial(_score, shape, _rules(levels, shape, chosen))
    reduction = Reduction(chunk, moments.combine, _finish, len(SCORES))
    table = reduce_cases(reduction, forecast, ds["observed"], weights, tails, by=kept, core=CORE)
    variables = {}
    for index, (name, long_name) in enumerate(SCORES.items()):
        units = {"units": "1"} if name in _UNITLESS else units_attr(forecast)
        values = table.data[..., index].astype(np.int64 if name == "n_cases" else np.float64)
        variables[name] = xr.Variable(kept, values, {"long_name": long_name} | units)
    named = {"interval": list(chosen.levels), "nominal_coverage": chosen.nominal}
    variables["coverage"].attrs |= named
    return xr.Dataset(variables, table.coords, named)


def _rules(levels: Array, shape: Shape, interval: Interval) -> _Rules:
    paired = np.zeros(len(levels))
    for pair in central_pairs(levels):
        paired[[pair.low, pair.high]] = 1
    median = position_of(0.5, levels)
    return _Rules(levels.copy(), paired, areas_of(shape), interval.low, interval.high, *median)


def _score(
    shape: Shape, rules: _Rules, q: Array, observed: Array, weights: Array, tails: Array
) -> Array:
    state = _sums(tidy(q), observed, weights, tails, shape, rules)
    refuse_bad_weights(state[:, _BAD_WEIGHTS])
    return state


@kernel
def _sums(
    quantiles: Array, observed: Array, weights: Array, tails: Array, shape: Shape, rules: _Rules
) -> Array:
    """The weighted interval score is the pinball loss of the paired levels and the median."""
    levels, low, high = rules.levels, rules.low, rules.high
    per_pair = 2 / (rules.paired.sum() + 1)
    under, over = 1 / levels[low], 1 / (1 - levels[high])
    state = np.zeros((len(quantiles), _BAD_WEIGHTS + 1))
    for group in range(len(quantiles)):
        q, tail, sums = quantiles[group], tails[group], state[group, _SUMS:]
        weight = shift = total = squares = 0.0
        for i in range(len(q)):
            y, w = np.float64(observed[group, i]), weights[group, i]
            if np.isnan(q[i, 0]) or not np.isfinite(y) or w == 0:
                continue
            if not 0 < w < np.inf:
                state[group, _BAD_WEIGHTS] += 1
                continue
            pinball = paired = 0.0
            for j in range(q.shape[1]):
                error = y - q[i, j]
                loss = levels[j] * error - min(error, 0.0)
                pinball += loss
                paired += loss * rules.paired[j]
            width = np.float64(q[i, high]) - q[i, low]
            error = between(q, i, rules.median_index, rules.median_share) - y
            sums[0] += w * ((q[i, low] <= y) & (y <= q[i, high]))
            sums[1] += w * width
            sums[2] += w * pinball / len(levels)
            sums[3] += w * crps(q, i, shape, rules.areas, tail, y)
            sums[4] += w * (width + under * max(q[i, low] - y, 0) + over * max(y - q[i, high], 0))
            sums[5] += w * (paired + abs(error) / 2) * per_pair
            sums[6] += w * abs(error)
            sums[7] += w * error
            sums[8] += w * error * error
            sums[9] += 1
            shift = shift if weight else y
            weight += w
            total += w * (y - shift)
            squares += w * (y - shift) ** 2
        moments.store(state, group, weight, shift, total, squares)
    return state


def _finish(state: Array) -> Array:
    weight, variation = (
        np.where(state[:, k] > 0, state[:, k], np.nan) for k in (moments.WEIGHT, moments.SQUARES)
    )
    means = state[:, _SUMS:_SQUARED_ERROR] / weight[:, None]
    squared = state[:, _SQUARED_ERROR]
    rmse, r2 = np.sqrt(squared / weight), 1 - squared / variation
    return np.column_stack([means, rmse, r2, state[:, _COUNT]])
