"""The scores of a quantile forecast: their formulas, and the one pass that sums them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numba.extending import overload

from xuncert.blocks import Reduction, Summary, reduce_cases
from xuncert.cube.distribution import CORE
from xuncert.cube.kinds import QUANTILES
from xuncert.cube.levels import central_pairs, interval_of, levels_of
from xuncert.cube.units import units_attr
from xuncert.stats import moments
from xuncert.stats.distribution import Places, Shape, between, new_places, position_of
from xuncert.stats.integrals import crps, crps_costs
from xuncert.stats.jit import inline, kernel, summing_kernel
from xuncert.stats.rows import TILE, is_value, load_tile, tile_for
from xuncert.typing import Array
from xuncert.verification.cases import Cases, IntervalLevels, refuse_bad_weights
from xuncert.verification.score_table import scores_for, split_scores, tuple_of_scores

SCORES = scores_for(QUANTILES)
_Terms = tuple_of_scores("_Terms", QUANTILES, __name__)
"""What one case adds to each score. `n_cases` is counted apart."""
_NO_SUMS = (0.0,) * len(_Terms._fields)

_SHIFTED_SUM, _BAD_WEIGHTS, _FIRST_TERM = range(moments.SQUARES + 1, moments.SQUARES + 4)
_COUNT = _FIRST_TERM + len(_NO_SUMS)
"""The columns of a state: the outcomes' moments, two more sums, the terms' sums and the count."""


class _Levels(NamedTuple):
    """What the kernels need to know about the quantile levels.

    Attributes:
        is_paired: 1 for each level that is an end of a central interval, and 0 for the others.
        per_pair: 1 / (number of central intervals + 0.5).
        costs: For `stats.integrals.crps`.
        low, high: The positions of the scored interval's levels.
        median_index, median_share: The level before the median, and how far past it that lies.
    """

    levels: Array
    is_paired: Array
    per_pair: float
    costs: Array
    low: int
    high: int
    median_index: int
    median_share: float


class _Case(NamedTuple):
    """One case, as the formulas see it.

    Attributes:
        y: The outcome.
        low, high: The ends of the interval.
        error: The median minus the outcome.
        miss: How far the outcome is outside the interval, over the share that should lie there.
        pinball: The pinball loss, as a mean over the levels.
        paired_pinball: The pinball loss, summed over the ends of all central intervals.
    """

    y: float
    low: float
    high: float
    error: float
    miss: float
    crps: float
    pinball: float
    paired_pinball: float


@inline
def _formulas(case: _Case, levels: _Levels) -> Any:
    """Each score is the weighted mean of its term, except for those that `_finish` transforms."""
    return _Terms(
        coverage=1.0 if case.miss == 0 else 0.0,
        sharpness=case.high - case.low,
        pinball=case.pinball,
        crps=case.crps,
        interval_score=case.high - case.low + case.miss,
        wis=(case.paired_pinball + abs(case.error) / 2) * levels.per_pair,
        mae=abs(case.error),
        bias=case.error,
        rmse=case.error * case.error,
        r2=case.error * case.error,
    )


def _finish(state: Array) -> Array:
    """From the state of each group to its scores."""
    weight, squares = (
        np.where(state[:, k] > 0, state[:, k], np.nan) for k in (moments.WEIGHT, moments.SQUARES)
    )
    values: Array = state[:, _FIRST_TERM:] / weight[:, None]
    *means, n_cases = values.T
    score = _Terms(*means)
    score.rmse[:] = np.sqrt(score.rmse)
    score.r2[:] = 1 - score.r2 * weight / squares
    n_cases[:] = state[:, _COUNT]
    return values


def scores(cases: Cases, interval: IntervalLevels) -> xr.Dataset:
    reduction, inputs = _reduction(cases, interval)
    return label_scores(reduce_cases(reduction, *inputs, by=cases.kept, core=CORE), cases, interval)


def summary(cases: Cases, interval: IntervalLevels) -> tuple[Summary[Any], list[xr.DataArray]]:
    reduction, inputs = _reduction(cases, interval)
    return Summary(partial(_as_one_group, reduction.chunk), moments.combine, _finish), inputs


def label_scores(table: xr.DataArray, cases: Cases, interval: IntervalLevels) -> xr.Dataset:
    chosen = interval_of(levels_of(cases.forecast), interval)
    result = split_scores(table, QUANTILES, units_attr(cases.forecast))
    attrs = {"interval": list(chosen.levels), "nominal_coverage": chosen.nominal}
    result.variables["coverage"].attrs |= attrs
    return result.assign_attrs(attrs)


def _reduction(cases: Cases, interval: IntervalLevels) -> tuple[Reduction, list[xr.DataArray]]:
    values = levels_of(cases.forecast)
    shape, inputs = cases.distribution()
    chosen, is_paired = interval_of(values, interval), np.zeros(len(values))
    for pair in central_pairs(values):
        is_paired[[pair.low, pair.high]] = 1
    per_pair, median = 2 / (is_paired.sum() + 1), position_of(0.5, values)
    levels = _Levels(
        values.copy(), is_paired, per_pair, crps_costs(shape), chosen.low, chosen.high, *median
    )
    return Reduction(partial(_score, shape, levels), moments.combine, _finish, len(SCORES)), inputs


def _as_one_group(chunk: Callable[..., Array], *rows: Array) -> Array:
    return chunk(*(each[None] for each in rows))


def _score(
    shape: Shape, levels: _Levels, q: Array, observed: Array, weights: Array, tails: Array
) -> Array:
    state = np.zeros((len(q), _COUNT + 1))
    rows = q.reshape(observed.size, q.shape[-1]), observed.ravel(), weights.ravel()
    scratch = tile_for(q), new_places(), np.empty((3, TILE))
    _score_tiles(*rows, tails.reshape(-1, 2), shape, levels, *scratch, state)
    refuse_bad_weights(state[:, _BAD_WEIGHTS])
    return state


@kernel
def _score_tiles(
    q: Array, observed: Array, weights: Array, tails: Array, shape: Shape, levels: _Levels,
    tile: Array, places: Places, losses: Array, state: Array,
) -> None:  # fmt: skip
    """The groups' cases follow one another, so a tile may hold many groups, or part of one."""
    size = len(q) // max(len(state), 1)
    for start in range(0, len(q), TILE):
        cases = slice(start, start + TILE)
        load_tile(q[cases], tile)
        y = observed[cases]
        crps(tile, y, shape, levels.costs, tails[cases], places, losses)
        _pinball(tile, y, levels, losses[1], losses[2])
        for group in range(start // size, (start + len(y) - 1) // size + 1):
            first, stop = max(group * size - start, 0), min((group + 1) * size - start, len(y))
            _add_cases(tile, y, weights[cases], losses, levels, first, stop, state[group])
    for group in range(len(state)):
        weight, shift, squares = state[group, :_SHIFTED_SUM]
        moments.store(state, group, weight, shift, state[group, _SHIFTED_SUM], squares)


@inline
def _pinball(tile: Array, y: Array, levels: _Levels, every: Array, paired: Array) -> None:
    """Each case's pinball loss, summed over all levels and over the paired ones."""
    for i in range(len(y)):
        every[i] = paired[i] = 0
    for j in range(len(tile)):
        column, level, is_paired = tile[j], levels.levels[j], levels.is_paired[j]
        for i in range(len(y)):
            error = np.float64(y[i]) - column[i]
            loss = error * (level if error > 0 else level - 1)
            every[i] += loss
            paired[i] += loss * is_paired


@summing_kernel
def _add_cases(
    tile: Array, observed: Array, weights: Array, losses: Array, levels: _Levels,
    first: int, stop: int, state: Array,
) -> None:  # fmt: skip
    """Add some cases of a tile to a state.

    While summing, the MEAN column holds the first outcome, which is subtracted for precision.
    """
    under, over = 1 / levels.levels[levels.low], 1 / (1 - levels.levels[levels.high])
    cases = range(np.uint64(first), np.uint64(stop))
    lows, highs = tile[levels.low], tile[levels.high]
    if not state[_COUNT]:
        for i in cases:
            if is_value(lows[i]) and is_value(observed[i]) and weights[i] > 0:
                state[moments.MEAN] = observed[i]
                break
    shift, q, per_level, sums = state[moments.MEAN], tile.T, 1 / len(tile), _NO_SUMS
    weight = total = squares = count = bad = 0.0
    for i in cases:
        y, w = np.float64(observed[i]), weights[i]
        low, high = np.float64(lows[i]), np.float64(highs[i])
        is_valid = (low == low) & is_value(y) & (w != 0)
        error = between(q, i, levels.median_index, levels.median_share) - y
        miss = under * max(low - y, 0.0) + over * max(y - high, 0.0)
        pinball = losses[1, i] * per_level
        case = _Case(y, low, high, error, miss, losses[0, i], pinball, losses[2, i])
        sums = _add_terms(sums, _formulas(case, levels), w, is_valid)
        count += 1.0 if is_valid else 0.0
        bad += 1.0 if is_valid & (not (w > 0) & (w < np.inf)) else 0.0
        weight += w if is_valid else 0.0
        total += w * (y - shift) if is_valid else 0.0
        squares += w * (y - shift) ** 2 if is_valid else 0.0
    columns = (weight, 0.0, squares, total, bad, *sums, count)
    for k in range(len(columns)):
        state[k] += columns[k]


def _add_terms(sums: Any, terms: Any, weight: float, is_valid: bool) -> Any:
    """For kernels only: `sums` plus `weight` times `terms`, if the case counts."""
    raise NotImplementedError


@overload(_add_terms, jit_options={"forceinline": True, "fastmath": {"reassoc", "contract"}})
def _compile_add_terms(sums: Any, terms: Any, weight: float, is_valid: bool) -> Any:
    """Unrolled by recursion. A tuple stays in registers, so the loop over cases vectorises."""

    def add_none(sums: Any, terms: Any, weight: float, is_valid: bool) -> Any:
        return ()

    def add_all(sums: Any, terms: Any, weight: float, is_valid: bool) -> Any:
        first = sums[0] + (weight * terms[0] if is_valid else 0.0)
        return (first, *_add_terms(sums[1:], terms[1:], weight, is_valid))

    return add_all if len(sums) else add_none
