"""Where outcomes fall within a quantile forecast: by interval, by level, and as a PIT histogram.

An outcome on a point mass, such as a dry day that was forecast dry, has no one place in the
distribution. It is spread evenly over the range of probability that the mass takes up.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import xarray as xr
from scipy.special import ndtri

from xuncert.cube.levels import central_pairs, levels_of
from xuncert.stats.distribution import Shape, normal_cdf, probit
from xuncert.stats.jit import Array, inline, lean_kernel
from xuncert.stats.rows import clamp, tidy
from xuncert.verification.cases import Cases
from xuncert.verification.jackknife import MOST_FOLDS, Folds
from xuncert.verification.shares import (
    COUNT,
    HITS,
    WEIGHT,
    bin_edges,
    counted,
    lazy_shares,
    with_band,
    with_bins,
)
from xuncert.verification.weights import check_weights


def coverage_shares(cases: Cases, folds: Folds, confidence: float) -> xr.Dataset:
    """The reliability of quantiles: see `Dataset.uncert.reliability`."""
    levels = levels_of(cases.forecast)
    pairs = central_pairs(levels)[::-1]
    ends = np.array([pair[:2] for pair in pairs], np.int64).reshape(-1, 2)
    shape, inputs = cases.distribution()
    chunk = partial(_count_covered, shape, np.array(levels), ends)
    parts = lazy_shares(chunk, inputs, cases, folds, len(levels) + len(pairs), confidence)
    of_levels = [part.isel(field=slice(len(levels))) for part in parts]
    of_pairs = [part.isel(field=slice(len(levels), None)) for part in parts]
    below = with_band("share_below", "share of outcomes below the quantile", "quantile", *of_levels)
    inside = with_band("coverage", "share of outcomes within the interval", "nominal", *of_pairs)
    return (
        inside.assign(below.data_vars)
        .assign(n_cases=counted(parts[-1].isel(field=0)))
        .assign_coords(quantile=levels, nominal=[pair.nominal for pair in pairs])
    )


def pit_shares(
    cases: Cases, folds: Folds, bins: int | Sequence[float], confidence: float
) -> xr.Dataset:
    """See `Dataset.uncert.pit`."""
    edges = bin_edges(bins)
    shape, inputs = cases.distribution()
    parts = lazy_shares(
        partial(_count_pit, shape, edges), inputs, cases, folds, len(edges) - 1, confidence
    )
    shares = with_band("share", "share of outcomes whose PIT is in the bin", "bin", *parts)
    return with_bins(shares.assign(n_cases=counted(parts[-1].isel(field=0))), edges)


def _count_covered(shape: Shape, levels: Array, ends: Array, *rows: Array) -> Array:
    return _state(_covered, len(levels) + len(ends), rows, shape, levels, ends)


def _count_pit(shape: Shape, edges: Array, *rows: Array) -> Array:
    return _state(_pit, len(edges) - 1, rows, shape, edges, ndtri(edges))


def _state(count: Callable[..., None], points: int, rows: Sequence[Array], *rules: object) -> Array:
    """Every point is a share of the same cases, which the kernels count at the first."""
    state, q = np.zeros((MOST_FOLDS, 4, points)), tidy(rows[0])
    check_weights(rows[2], q[:, 0], rows[1])
    count(q, *rows[1:], *rules, state)
    state[:, [WEIGHT, COUNT]] = state[:, [WEIGHT, COUNT], :1]
    return state


@inline
def _count_in(state: Array, fold: int, weight: float, value: float) -> bool:
    """Count a case, unless it has no value or no weight."""
    counts = bool(np.isfinite(value) and weight > 0)
    if counts:
        state[fold, WEIGHT, 0] += weight
        state[fold, COUNT, 0] += 1
    return counts


@inline
def _mass_at(q: Array, i: int, shape: Shape, tails: Array, y: float) -> tuple[float, float]:
    """P(X < y) and P(X <= y)."""
    return (
        normal_cdf(probit(q, i, shape, tails, y, False)),
        normal_cdf(probit(q, i, shape, tails, y, True)),
    )


@lean_kernel
def _covered(
    q: Array, observed: Array, weights: Array, tails: Array, folds: Array,
    shape: Shape, levels: Array, ends: Array, state: Array,
) -> None:  # fmt: skip
    for i in range(len(q)):
        y, weight, fold = observed[i], weights[i], folds[i]
        if not _count_in(state, fold, weight, q[i, 0] + y):
            continue
        tied = False
        for j in range(len(levels)):
            state[fold, HITS, j] += weight * (y < q[i, j])
            tied |= y == q[i, j]
        for k in range(len(ends)):
            inside = (q[i, ends[k, 0]] <= y) & (y <= q[i, ends[k, 1]])
            state[fold, HITS, len(levels) + k] += weight * inside
        if tied:
            start, end = _mass_at(q, i, shape, tails, y)
            for j in range(len(levels)):
                share = (levels[j] - start) / (end - start) if end - start > 1e-9 else 0.5
                state[fold, HITS, j] += weight * clamp(share, 0.0, 1.0) * (y == q[i, j])


@lean_kernel
def _pit(
    q: Array, observed: Array, weights: Array, tails: Array, folds: Array,
    shape: Shape, edges: Array, probits: Array, state: Array,
) -> None:  # fmt: skip
    for i in range(len(q)):
        y, weight, fold = observed[i], weights[i], folds[i]
        if not _count_in(state, fold, weight, q[i, 0] + y):
            continue
        tied = (y == shape.lower) | (y == shape.upper)
        for j in range(q.shape[1]):
            tied |= y == q[i, j]
        start, end = _mass_at(q, i, shape, tails, y) if tied else (0.0, 0.0)
        if end - start > 1e-9:
            for k in range(len(edges) - 1):
                overlap = min(end, edges[k + 1]) - max(start, edges[k])
                state[fold, HITS, k] += weight * max(overlap, 0.0) / (end - start)
        else:
            z, k = probit(q, i, shape, tails, y, True), 0
            for edge in range(1, len(probits) - 1):
                k += probits[edge] < z
            state[fold, HITS, k] += weight
