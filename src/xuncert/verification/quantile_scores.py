"""The scores of a quantile forecast, all from one reduction over the same cases."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import Reduction, reduce_cases
from xuncert.cube.distribution import CORE
from xuncert.cube.levels import Interval, central_pairs, interval_of, levels_of
from xuncert.products.labels import units_attr
from xuncert.stats import moments
from xuncert.stats.crps import costs_of, crps
from xuncert.stats.distribution import Shape, between, position_of
from xuncert.stats.jit import Array, lean_kernel
from xuncert.stats.rows import tidy
from xuncert.verification.cases import Cases, named_scores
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
_TILE = 256
_UNITLESS = ("coverage", "r2", "n_cases")
# A state is the observations' moments, the weighted sums for coverage..rmse, and two counts.
_SUMS, _SQUARED_ERROR, _COUNT, _BAD_WEIGHTS = 3, 11, 12, 13


class _Rules(NamedTuple):
    """What the kernel needs to know of the levels."""

    levels: Array
    paired: Array
    per_pair: float
    costs: Array
    low: int
    high: int
    median_index: int
    median_share: float


def quantile_scores(cases: Cases, interval: Sequence[float] | None) -> xr.Dataset:
    reduction, inputs = scoring(cases, interval)
    return as_scores(reduce_cases(reduction, *inputs, by=cases.kept, core=CORE), cases, interval)


def scoring(cases: Cases, interval: Sequence[float] | None) -> tuple[Reduction, list[xr.DataArray]]:
    """The reduction to the values of `SCORES`, and its inputs."""
    levels = levels_of(cases.forecast)
    shape, inputs = cases.distribution()
    chunk = partial(_score, shape, _rules(levels, shape, interval_of(levels, interval)))
    return Reduction(chunk, moments.combine, _finish, len(SCORES)), inputs


def as_scores(table: xr.DataArray, cases: Cases, interval: Sequence[float] | None) -> xr.Dataset:
    """The scores by name, from their values along the last dim."""
    chosen = interval_of(levels_of(cases.forecast), interval)
    result = named_scores(table, SCORES)
    for name in SCORES.keys() - _UNITLESS:
        result.variables[name].attrs = {"long_name": SCORES[name]} | units_attr(cases.forecast)
    named = {"interval": list(chosen.levels), "nominal_coverage": chosen.nominal}
    result.variables["coverage"].attrs |= named
    return result.assign_attrs(named)


def _rules(levels: Array, shape: Shape, interval: Interval) -> _Rules:
    paired = np.zeros(len(levels))
    for pair in central_pairs(levels):
        paired[[pair.low, pair.high]] = 1
    median = position_of(0.5, levels)
    return _Rules(
        levels.copy(),
        paired,
        2 / (paired.sum() + 1),
        costs_of(shape),
        interval.low,
        interval.high,
        *median,
    )


def _score(
    shape: Shape, rules: _Rules, q: Array, observed: Array, weights: Array, tails: Array
) -> Array:
    losses = np.empty((3, *observed.shape))
    rows = tidy(q).reshape(observed.size, q.shape[-1])
    scratch = np.empty((rows.shape[1], _TILE)), np.empty((3, _TILE))
    _losses(
        rows, observed.ravel(), tails.reshape(-1, 2), shape, rules, *scratch, losses.reshape(3, -1)
    )
    state = np.zeros((len(q), _BAD_WEIGHTS + 1))
    _sums(rows.reshape(q.shape), observed, weights, losses, rules, state)
    refuse_bad_weights(state[:, _BAD_WEIGHTS])
    return state


@lean_kernel
def _losses(
    quantiles: Array, observed: Array, tails: Array, shape: Shape, rules: _Rules,
    columns: Array, work: Array, out: Array,
) -> None:  # fmt: skip
    """Each case's CRPS, and its pinball loss summed over all levels and over the paired ones.

    A tile of rows is transposed first, so that each level's loop vectorises across the cases.
    """
    for start in range(0, len(quantiles), _TILE):
        tile = slice(start, start + _TILE)
        q, y, pinball, paired = quantiles[tile], observed[tile], out[1, tile], out[2, tile]
        for i in range(len(q)):
            pinball[i] = paired[i] = 0
        for j in range(q.shape[1]):
            column, level, is_paired = columns[j], rules.levels[j], rules.paired[j]
            for i in range(len(q)):
                column[i] = q[i, j]
            for i in range(len(q)):
                error = y[i] - column[i]
                loss = error * (level if error > 0 else level - 1)
                pinball[i] += loss
                paired[i] += loss * is_paired
        crps(q, columns, y, shape, rules.costs, tails[tile], work)
        for i in range(len(q)):
            out[0, start + i] = work[0, i]


@lean_kernel
def _sums(
    quantiles: Array, observed: Array, weights: Array, losses: Array, rules: _Rules, state: Array
) -> None:
    """The weighted interval score is the pinball loss of the paired levels and the median."""
    under, over = 0.5 / rules.levels[rules.low], 0.5 / (1 - rules.levels[rules.high])
    for group in range(len(quantiles)):
        q, sums = quantiles[group], state[group, _SUMS:]
        weight = shift = total = squares = 0.0
        for i in range(len(q)):
            y, w = np.float64(observed[group, i]), weights[group, i]
            if not np.isfinite(q[i, 0] + y) or w == 0:
                continue
            if not 0 < w < np.inf:
                state[group, _BAD_WEIGHTS] += 1
                continue
            short, beyond = q[i, rules.low] - y, y - q[i, rules.high]
            missed = under * (short + abs(short)) + over * (beyond + abs(beyond))
            width = np.float64(q[i, rules.high]) - q[i, rules.low]
            error = between(q, i, rules.median_index, rules.median_share) - y
            sums[0] += w if missed == 0 else 0.0
            sums[1] += w * width
            sums[2] += w * losses[1, group, i] * (1 / q.shape[1])
            sums[3] += w * losses[0, group, i]
            sums[4] += w * (width + missed)
            sums[5] += w * (losses[2, group, i] + abs(error) / 2) * rules.per_pair
            sums[6] += w * abs(error)
            sums[7] += w * error
            sums[8] += w * error * error
            sums[9] += 1
            shift = shift if weight else y
            weight += w
            total += w * (y - shift)
            squares += w * (y - shift) ** 2
        moments.store(state, group, weight, shift, total, squares)


def _finish(state: Array) -> Array:
    weight, variation = (
        np.where(state[:, k] > 0, state[:, k], np.nan) for k in (moments.WEIGHT, moments.SQUARES)
    )
    means = state[:, _SUMS:_SQUARED_ERROR] / weight[:, None]
    squared = state[:, _SQUARED_ERROR]
    rmse, r2 = np.sqrt(squared / weight), 1 - squared / variation
    return np.column_stack([means, rmse, r2, state[:, _COUNT]])
