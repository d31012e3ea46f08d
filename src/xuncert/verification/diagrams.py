"""Reliability diagrams and the PIT histogram: shares of cases, each with a confidence band.

An outcome on a point mass, such as a dry day that was forecast dry, has no one place in the
distribution. It is spread evenly over the range of probability that the mass takes up.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

import numpy as np
import xarray as xr
from scipy.special import ndtri

from xuncert.blocks import Plan, Summary, compute
from xuncert.cube.levels import central_pairs, levels_of
from xuncert.errors import LimitError, OptionError
from xuncert.stats.distribution import Places, Shape, count_below, new_places, normal_cdf, probits
from xuncert.stats.jit import add_int32, inline, kernel
from xuncert.stats.rows import TILE, clamp, is_value, load_tile, tidy, tile_for
from xuncert.stats.table import Parts, check_cases, fit_isotonic, merge_into_bins, tabulate
from xuncert.typing import Array
from xuncert.verification.cases import (
    Cases,
    are_valid_weights,
    as_curves,
    check_weights,
    per_group,
    stack_rows,
    table_summary,
)
from xuncert.verification.jackknife import MAX_FOLDS, Folds, check_confidence, per_fold, share_band

Bins = int | Sequence[float]
"""A number of even bins, or their edges."""
DEFAULT_BINS, MAX_BINS = 10, 10_000
HITS, WEIGHT, EXTRA, COUNT = range(4)
"""A state has the shape `(fold, 4, point)`. These index its second axis: the weight of the hits,
the weight of all cases, the weighted sum of one more quantity, and the number of cases."""
_BELOW, _UP_TO = cast(bool, np.False_), cast(bool, np.True_)
"""Values of `inclusive`. For a plain False and True, numba would compile a function twice more."""

_RATE, _MEAN = "share of cases with the event", "mean probability"
_POOLS = {
    "event_rate": _RATE,
    "event_rate_low": f"{_RATE}, lower end of its band",
    "event_rate_high": f"{_RATE}, upper end of its band",
    "mean_probability": _MEAN,
    "n_cases": "number of cases",
    "bin_low": "lowest probability of the pool",
    "bin_high": "highest probability of the pool",
}


def coverage_plan(
    cases: Cases, folds: Folds, confidence: float, bins: Bins | None
) -> Plan[xr.Dataset]:
    """The reliability diagram of quantiles."""
    if bins is not None:
        raise OptionError(
            "bins= is for a probability forecast, and this one has quantiles. Leave it out, or "
            "name the event first, as in ds.uncert.events(5.5)."
        )
    return compute(coverage_shares(cases, folds, confidence))


def coverage_shares(cases: Cases, folds: Folds, confidence: float) -> xr.Dataset:
    """The share of outcomes within each central interval, and below each quantile."""
    levels = levels_of(cases.forecast)
    pairs = central_pairs(levels)[::-1]
    ends = np.array([pair[:2] for pair in pairs], np.int64).reshape(-1, 2)
    shape, inputs = cases.distribution()
    chunk = partial(_count_covered, shape, np.array(levels), ends)
    parts = _lazy_shares(chunk, inputs, cases, folds, len(levels) + len(pairs), confidence)
    of_levels = [part.isel(field=slice(len(levels))) for part in parts]
    of_pairs = [part.isel(field=slice(len(levels), None)) for part in parts]
    below = _with_band(
        "share_below", "share of outcomes below the quantile", "quantile", *of_levels
    )
    inside = _with_band("coverage", "share of outcomes within the interval", "nominal", *of_pairs)
    diagram = inside.assign(below.data_vars).assign(n_cases=_as_counts(parts[-1].isel(field=0)))
    diagram = diagram.assign_coords(quantile=levels, nominal=[pair.nominal for pair in pairs])
    return _label_diagram(diagram, "quantiles", cases, folds, confidence)


def pit_shares(
    cases: Cases, folds: Folds, confidence: float, bins: Bins = DEFAULT_BINS
) -> xr.Dataset:
    """The share of outcomes in each bin of the probability integral transform (PIT)."""
    edges = _bin_edges(bins)
    shape, inputs = cases.distribution()
    chunk = partial(_count_pit, shape, edges)
    parts = _lazy_shares(chunk, inputs, cases, folds, len(edges) - 1, confidence)
    shares = _with_band("share", "share of outcomes whose PIT is in the bin", "bin", *parts)
    diagram = _with_bins(shares.assign(n_cases=_as_counts(parts[-1].isel(field=0))), edges)
    return _label_diagram(diagram, "pit", cases, folds, confidence)


def event_rate_plan(
    cases: Cases, folds: Folds, confidence: float, bins: Bins | None
) -> Plan[xr.Dataset]:
    """The reliability diagram of probabilities: in `bins`, or else in isotonic pools (CORP)."""
    if bins is None:
        return _corp_plan(cases, folds, confidence)
    return compute(binned_rates(cases, folds, confidence, bins))


def binned_rates(cases: Cases, folds: Folds, confidence: float, bins: Bins) -> xr.Dataset:
    edges = _bin_edges(bins)
    inputs = [cases.forecast, cases.outcome, cases.every_weight]
    chunk = partial(_count_in_bins, edges)
    *rates, mean, counts = _lazy_shares(chunk, inputs, cases, folds, len(edges) - 1, confidence)
    diagram = _with_band("event_rate", _RATE, "bin", *rates).assign(
        mean_probability=mean.rename(field="bin").assign_attrs(long_name=_MEAN),
        n_cases=_as_counts(counts.rename(field="bin")),
    )
    return _label_diagram(_with_bins(diagram, edges), "binned", cases, folds, confidence)


def _lazy_shares(
    chunk: Callable[..., Array],
    inputs: list[xr.DataArray],
    cases: Cases,
    folds: Folds,
    points: int,
    confidence: float,
) -> list[xr.DataArray]:
    """Five arrays along `field`: share, lower end, upper end, mean of `EXTRA`, and count.

    `chunk` gets the rows of the inputs and then the folds' labels, and returns a state.
    """
    summary: Summary[Array] = Summary(chunk, np.add, partial(_finish, check_confidence(confidence)))
    rows = stack_rows(per_group(summary, [*inputs, folds.labels], cases.kept), 5 * points)
    return [rows.isel(field=slice(k * points, (k + 1) * points)) for k in range(5)]


def _with_band(name: str, long_name: str, dim: str, *arrays: xr.DataArray) -> xr.Dataset:
    """`name`, `name_low` and `name_high`, from the first three arrays."""
    ends = {"": "", "_low": ", lower end of its band", "_high": ", upper end of its band"}
    return xr.Dataset(
        {
            name + suffix: array.rename(field=dim).assign_attrs(long_name=long_name + words)
            for (suffix, words), array in zip(ends.items(), arrays, strict=False)
        }
    )


def _label_diagram(
    diagram: xr.Dataset, name: str, cases: Cases, folds: Folds, confidence: float
) -> xr.Dataset:
    attrs = {"kind": name, "confidence": confidence, "resampled": folds.description}
    return cases.label(diagram).assign_attrs(attrs)


def _as_counts(counts: xr.DataArray) -> xr.DataArray:
    return counts.astype(np.int64).assign_attrs(long_name="number of cases")


def _bin_edges(bins: object) -> Array:
    """The edges from 0 to 1 that the option `bins=` asks for."""
    if isinstance(bins, int | np.integer) and bins > MAX_BINS:
        raise LimitError(f"{bins} bins are past the limit of {MAX_BINS}. Use fewer.")
    if isinstance(bins, int | np.integer) and bins >= 1:
        return np.arange(bins + 1) / int(bins)
    edges = np.asarray(bins)
    if (
        edges.ndim != 1
        or edges.dtype.kind not in "iuf"
        or not (len(edges) > 1 and edges[0] == 0 and edges[-1] == 1 and (np.diff(edges) > 0).all())
    ):
        raise OptionError(
            f"bins= is a number of bins, or their edges ascending from 0 to 1, but got {bins!r}."
        )
    return edges.astype(np.float64)


def _with_bins(diagram: xr.Dataset, edges: Array) -> xr.Dataset:
    return diagram.assign_coords(
        bin=np.arange(1, len(edges)), bin_low=("bin", edges[:-1]), bin_high=("bin", edges[1:])
    )


def _finish(confidence: float, state: Array) -> Array:
    state = state[state[:, COUNT].any(axis=1)]
    total = state.sum(axis=0)
    others = np.tensordot(1 - np.eye(len(state)), state, 1)
    with np.errstate(invalid="ignore"):
        share, extra = total[[HITS, EXTRA]] / total[WEIGHT]
        estimates = others[:, HITS] / others[:, WEIGHT]
    band = share_band(share, total[COUNT], estimates, confidence)
    return np.array([share, *band, extra, total[COUNT]])


def _count_covered(shape: Shape, levels: Array, ends: Array, *rows: Array) -> Array:
    ranks = np.zeros((2, MAX_FOLDS, len(levels) + 1))
    state = _state(_ranks, len(levels) + len(ends), rows, shape, levels, ranks)
    at_most, under = ranks.cumsum(axis=-1)[..., :-1]
    state[:, HITS, : len(levels)] += under
    state[:, HITS, len(levels) :] = at_most[:, ends[:, 1]] - under[:, ends[:, 0]]
    return state


def _count_pit(shape: Shape, edges: Array, *rows: Array) -> Array:
    return _state(_pit, len(edges) - 1, rows, shape, edges, ndtri(edges[1:-1]))


def _state(count: Callable[..., None], points: int, rows: Sequence[Array], *rules: object) -> Array:
    """Run a counting kernel. All points have the same cases, so it counts them at point 0 only."""
    state, (q, observed, weights, *_) = np.zeros((MAX_FOLDS, 4, points)), rows
    if not are_valid_weights(weights):
        check_weights(weights, tidy(q)[:, 0], observed)
    count(*rows, *rules, tile_for(q), new_places(), new_places(), state)
    state[:, [WEIGHT, COUNT]] = state[:, [WEIGHT, COUNT], :1]
    return state


@inline
def _count_in(state: Array, fold: np.uint64, weight: float, value: float) -> bool:
    """Count a case, unless it has no value or no weight."""
    counts = bool(is_value(value) and weight > 0)
    if counts:
        state[fold, WEIGHT, 0] += weight
        state[fold, COUNT, 0] += 1
    return counts


@inline
def _rank(tile: Array, y: Array, shape: Shape, under: Places, at_most: Places) -> bool:
    """Count the quantiles below each outcome, and those up to it. Return whether any is tied."""
    count_below(tile, y, _BELOW, under.below)
    count_below(tile, y, _UP_TO, at_most.below)
    ties = np.int32(0)
    for i in range(len(y)):
        at_bound = (y[i] == shape.lower) | (y[i] == shape.upper)
        ties = add_int32(ties, at_bound | (under.below[i] != at_most.below[i]))
    return bool(ties > 0)


@kernel
def _ranks(
    q: Array, observed: Array, weights: Array, tails: Array, folds: Array, shape: Shape,
    levels: Array, ranks: Array, tile: Array, under: Places, at_most: Places, state: Array,
) -> None:  # fmt: skip
    """Tally the outcomes' ranks. One that ties with a quantile counts partly as below it."""
    for first in range(0, len(q), TILE):
        cases = slice(first, first + TILE)
        load_tile(q[cases], tile)
        y, own_weights, own_folds = observed[cases], weights[cases], folds[cases]
        if _rank(tile, y, shape, under, at_most):
            probits(tile, shape, tails[cases], y, _BELOW, under)
            probits(tile, shape, tails[cases], y, _UP_TO, at_most)
        for i in range(len(y)):
            weight, fold = own_weights[i], np.uint64(own_folds[i])
            if not _count_in(state, fold, weight, tile[0, i] + y[i]):
                continue
            ranks[0, fold, under.below[i]] += weight
            ranks[1, fold, at_most.below[i]] += weight
            if under.below[i] < at_most.below[i]:
                start, end = normal_cdf(under.at[i]), normal_cdf(at_most.at[i])
                for j in range(under.below[i], at_most.below[i]):
                    share = (levels[j] - start) / (end - start) if end - start > 1e-9 else 0.5
                    state[fold, HITS, j] += weight * clamp(share, 0.0, 1.0)


@kernel
def _pit(
    q: Array, observed: Array, weights: Array, tails: Array, folds: Array, shape: Shape,
    edges: Array, inner: Array, tile: Array, under: Places, at_most: Places, state: Array,
) -> None:  # fmt: skip
    """`inner` holds the probits of the edges between bins."""
    at, bins = at_most.at, at_most.below
    for first in range(0, len(q), TILE):
        cases = slice(first, first + TILE)
        load_tile(q[cases], tile)
        y, own_weights, own_folds = observed[cases], weights[cases], folds[cases]
        tied = _rank(tile, y, shape, under, at_most)
        if tied:
            probits(tile, shape, tails[cases], y, _BELOW, under)
        probits(tile, shape, tails[cases], y, _UP_TO, at_most)
        for i in range(len(y)):
            bins[i] = 0
        for edge in inner:
            for i in range(len(y)):
                bins[i] += edge < at[i]
        for i in range(len(y)):
            weight, fold = own_weights[i], np.uint64(own_folds[i])
            if not _count_in(state, fold, weight, tile[0, i] + y[i]):
                continue
            start = end = 0.0
            if tied and under.at[i] < at[i]:
                start, end = normal_cdf(under.at[i]), normal_cdf(at[i])
            if end - start > 1e-9:
                for k in range(len(edges) - 1):
                    overlap = min(end, edges[k + 1]) - max(start, edges[k])
                    state[fold, HITS, k] += weight * max(overlap, 0.0) / (end - start)
            else:
                state[fold, HITS, bins[i]] += weight


def _corp_plan(cases: Cases, folds: Folds, confidence: float) -> Plan[xr.Dataset]:
    summary = per_fold(table_summary(cases), partial(_pools, check_confidence(confidence)))
    found = yield from compute(per_group(summary, [*cases.inputs, folds.labels], cases.kept))
    diagram = as_curves(list(found.values.flat), found, "bin", _POOLS)
    diagram["n_cases"] = _as_counts(diagram["n_cases"].fillna(0).round())
    diagram["bin"] = np.arange(1, diagram.sizes["bin"] + 1)
    diagram = diagram.set_coords(["bin_low", "bin_high"])
    return _label_diagram(diagram, "corp", cases, folds, confidence)


def _pools(confidence: float, folds: list[Parts]) -> list[Array]:
    """The columns of `_POOLS`. The band is that of the isotonic curve, at each pool's mean."""
    whole = tabulate([part for parts in folds for part in parts])
    if not whole.n_cases:
        return [np.empty(0)] * len(_POOLS)
    pools = fit_isotonic(whole)
    mean = np.add.reduceat(whole.value * whole.weight, pools.start) / pools.weight
    counts = pools.weight * (whole.n_cases / pools.weight.sum())
    tables = [table for table in map(merge_into_bins, folds) if table.n_cases]
    others = (
        merge_into_bins(tables[:k] + tables[k + 1 :]) for k in range(len(tables)) if len(tables) > 1
    )
    curves = np.array([np.interp(mean, *fit_isotonic(table).knots()) for table in others])
    # A pool's rate must lie between those of its neighbours, so their cases count for it too.
    nearby = np.convolve(counts, np.ones(3))[1:-1]
    band = share_band(pools.rate, nearby, curves.reshape(-1, len(mean)), confidence)
    return [pools.rate, *band, mean, counts, pools.low, pools.high]


def _count_in_bins(
    edges: Array, probability: Array, event: Array, weights: Array, folds: Array
) -> Array:
    check_cases(probability, event)
    check_weights(weights, probability, event)
    state = np.zeros((MAX_FOLDS, 4, len(edges) - 1))
    # In the probabilities' own precision, so that a float32 0.1 lies on the edge 0.1.
    _tally(probability, event, weights, folds, edges[1:-1].astype(probability.dtype), state)
    return state


@kernel
def _tally(
    probability: Array, event: Array, weights: Array, folds: Array, inner: Array, state: Array
) -> None:
    for i in range(len(probability)):
        p, weight, fold = probability[i], weights[i], folds[i]
        if np.isnan(p + event[i]) or weight == 0:
            continue
        k = min(int(p * (len(inner) + 1)), len(inner))  # a first guess, exact for even bins
        while k > 0 and p <= inner[k - 1]:
            k -= 1
        while k < len(inner) and p > inner[k]:
            k += 1
        state[fold, HITS, k] += weight * event[i]
        state[fold, WEIGHT, k] += weight
        state[fold, EXTRA, k] += weight * p
        state[fold, COUNT, k] += 1
