"""`scale`: stretch the quantiles about the median, by one factor per step.

This is GeoPrior's rule, solved exactly: the factor is the k-th smallest of those that the cases
would need to be covered, with k = ceil((n + 1) * coverage).
"""

import math
from fractions import Fraction
from functools import partial

import numpy as np
import xarray as xr

from xuncert.blocks import Plan, Reduction, computed, map_cases, reduce_cases, together
from xuncert.calibration.history import History
from xuncert.calibration.method import Fitted
from xuncert.calibration.options import FitOptions
from xuncert.cube.bounds import Bounds
from xuncert.cube.levels import Interval, exactly, interval_of, levels_of, listed
from xuncert.errors import CalibrationError, OptionError, TooFewCasesError
from xuncert.stats.distribution import Position, between, position_of
from xuncert.stats.jit import Array, kernel, lean_kernel
from xuncert.stats.order import order_statistics
from xuncert.stats.rows import clamp, on_tidy_rows, tidy

_TILE = 512


def fit(history: History, options: FitOptions, bounds: Bounds) -> Plan[Fitted]:
    cases = history.source["forecast"], history.observed
    levels = levels_of(history.source)
    interval = interval_of(levels, options.interval)
    coverage = _target(interval, options)
    fill = partial(_needed, position_of(0.5, levels), interval)
    search = order_statistics(
        np.atleast_2d,
        map_cases(fill, *cases, dtype=cases[0].dtype),
        columns=1,
        rank=lambda _, count: math.ceil((count + 1) * coverage),
        by=["step"],
    )
    if options.tolerance is None:
        found = (yield from search).isel(column=0)
        factor = found["value"]
    else:
        reduction = Reduction(partial(_count_covered, interval), np.add, np.asarray, 1)
        found, covered = yield from together(
            search, computed(reduce_cases(reduction, *cases, by=["step"]))
        )
        found = found.isel(column=0)
        miss = abs(covered.isel(field=0) / found["count"] - float(coverage))
        factor = xr.where(miss <= options.tolerance + 1e-12, 1.0, found["value"])
    _check(factor, found["count"], coverage)
    attrs = {"interval": list(interval.levels), "coverage": float(coverage)}
    named = {"long_name": "factor on each quantile's distance from the median", "units": "1"}
    return Fitted(xr.Dataset({"factor": ("step", factor.values, named)}, attrs=attrs))


def apply(ds: xr.Dataset, calibration: xr.Dataset, bounds: Bounds) -> xr.DataArray:
    forecast = ds["forecast"]
    fill = partial(_scale, position_of(0.5, levels_of(ds)), bounds)
    width = {"quantile": ds.sizes["quantile"]}
    return map_cases(fill, forecast, calibration["factor"], dtype=forecast.dtype, out_core=width)


def _target(interval: Interval, options: FitOptions) -> Fraction:
    if not interval.levels[0] < 0.5 < interval.levels[1]:
        raise OptionError(
            f"scale needs an interval around the median, but has {listed(interval.levels)}. "
            'Pass another with interval=, or use method="conformal".'
        )
    coverage = interval.nominal if options.coverage is None else options.coverage
    if not 0 < coverage < 1:
        raise OptionError(f"coverage= lies between 0 and 1, as in 0.8, but got {coverage}.")
    if not 0 <= (options.tolerance or 0) < 1:
        raise OptionError(f"tolerance= is a share, as in 0.02, but got {options.tolerance}.")
    return exactly(float(coverage))


def _check(factors: xr.DataArray, counts: xr.DataArray, coverage: Fraction) -> None:
    for step, factor, count in zip(
        counts.indexes["step"], factors.values, counts.values, strict=True
    ):
        if np.isnan(factor):
            raise TooFewCasesError(
                f"Step {step} has {count} cases, but {math.ceil(coverage / (1 - coverage))} cases "
                f"are needed for a coverage of {float(coverage):g}. Use a longer history, or a "
                "lower coverage=."
            )
        if np.isinf(factor):
            raise CalibrationError(
                f"At step {step}, so many outcomes lie beside an interval of no width that no "
                f'factor gives a coverage of {float(coverage):g}. Use method="conformal", which '
                "can widen them."
            )


def _count_covered(interval: Interval, q: Array, observed: Array) -> Array:
    q = tidy(q)
    covered = (q[..., interval.low] <= observed) & (observed <= q[..., interval.high])
    return np.asarray(covered.sum(1, keepdims=True))


def _needed(median: Position, interval: Interval, q: Array, observed: Array, out: Array) -> None:
    epsilon = float(np.finfo(q.dtype).eps)
    on_tidy_rows(_needed_factors, q, observed, *median, interval.low, interval.high, epsilon, out)


@kernel
def _needed_factors(
    q: Array, y: Array, index: int, share: float, low: int, high: int, epsilon: float, out: Array
) -> None:
    """The factor that just covers each case, raised a hair where rounding would miss it."""
    rounded = q.dtype.type
    medians, lows, highs = np.empty(_TILE), np.empty(_TILE, q.dtype), np.empty(_TILE, q.dtype)
    for start in range(0, len(q), _TILE):
        rows, outcomes, needed = q[start : start + _TILE], y[start:], out[start:]
        for i in range(len(rows)):
            medians[i] = between(rows, i, index, share)
            lows[i], highs[i] = rows[i, np.uint64(low)], rows[i, np.uint64(high)]
        for i in range(len(rows)):  # on its own, over adjacent values, this loop vectorises
            median, outcome = medians[i], outcomes[i]
            error, up, down = outcome - median, highs[i] - median, median - lows[i]
            factor: float = np.float64(rounded(abs(error) / (up if error > 0 else down)))
            top, bottom = rounded(median + factor * up), rounded(median - factor * down)
            raised = factor * (1 + 2 * epsilon * (1 + abs(outcome / error)))
            factor = raised if (top < outcome) | (bottom > outcome) else factor
            factor = factor if abs(error) < np.inf else np.nan
            needed[i] = 0.0 if error == 0 else factor


def _scale(median: Position, bounds: Bounds, q: Array, factors: Array, out: Array) -> None:
    on_tidy_rows(_stretch, q, factors, *median, *bounds, out)


@lean_kernel
def _stretch(
    q: Array, factors: Array, index: int, share: float, lower: float, upper: float, out: Array
) -> None:
    for i in range(len(q)):
        factor = factors[i]
        median = 0.0 if factor == 1 else between(q, i, index, share)  # 1 changes no digit
        for j in range(q.shape[1]):
            out[i, j] = clamp(median + factor * (q[i, j] - median), lower, upper)
