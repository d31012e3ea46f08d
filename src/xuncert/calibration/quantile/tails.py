"""Fit how heavy each tail is, on a sample of calibrated cases.

Normal tails understate rare events several times over. A tail's weight is the one with the least
pinball loss at a few levels far beyond the outer quantile. Those quantiles are linear in the
weight, so the best weight is a weighted order statistic, and needs no search.

A method with many parameters supplies held-out cases. For a method with only a few per step, the
cases that it saw serve as well, and a lattice of them is drawn in the fit's first pass.
"""

from collections.abc import Callable, Hashable, Sequence

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from xuncert.blocks import Plan, Summary, summaries
from xuncert.calibration.history import History
from xuncert.calibration.interface import HeldOutSample
from xuncert.cube.dims import space_dims
from xuncert.cube.distribution import LEAVING, TAILS
from xuncert.stats.distribution import Shape
from xuncert.stats.rows import tidy
from xuncert.typing import Array

_DEPTHS = np.array([0.3, 0.1, 0.03, 0.01])
"""The levels to fit at, each as the share of the tail that lies beyond it."""
_HEAVIEST = 3.0
_NORMAL_CASES, _POOLED_CASES = 10, 1000
"""Shrinkage: with this many cases in a tail, its weight goes halfway to 0, or to the pooled one."""
_LEAST_ON_BOUND = 100
_LEAVING_NAMES = "probit at which a forecast leaves", "scale of the distance from"


def fit_tails(samples: Sequence[HeldOutSample], shape: Shape) -> dict[Hashable, xr.Variable]:
    """The weights of the lower and the upper tail, along `step`."""
    lower = [(-s.forecast[:, 0], -s.forecast[:, 1], -s.observed) for s in samples]
    upper = [(s.forecast[:, -1].copy(), s.forecast[:, -2], s.observed) for s in samples]
    weights = (
        _fit_weights(lower, -shape.z[0], -shape.z[1], -shape.lower),
        _fit_weights(upper, shape.z[-1], shape.z[-2], shape.upper),
    )
    return {
        name: xr.Variable("step", values, {"long_name": f"weight of the {name.replace('_', ' ')}"})
        for name, values in zip(TAILS, weights, strict=True)
    }


def fit_leaving(samples: Sequence[HeldOutSample], shape: Shape) -> dict[Hashable, xr.Variable]:
    """How often, and how far, outcomes leave a bound that all their quantiles lie on, per step."""
    parts = np.zeros((2, 2, len(samples)), np.float32)
    for side, (bound, outer) in enumerate(((shape.lower, -1), (shape.upper, 0))):
        if np.isfinite(bound):
            pairs = [(abs(s.forecast[:, outer] - bound), abs(s.observed - bound)) for s in samples]
            parts[side] = _fit_leaving(pairs, ndtr(-abs(shape.z[outer])))
    names = [f"{what} the {end} bound" for end in ("lower", "upper") for what in _LEAVING_NAMES]
    return {
        name: xr.Variable("step", values, {"long_name": long_name})
        for name, long_name, values in zip(LEAVING, names, parts.reshape(4, -1), strict=True)
        if parts.any()
    }


def _fit_leaving(steps: Sequence[tuple[Array, Array]], most: float) -> tuple[Array, Array]:
    """`z0` and `a`, from each step's distances of the outer quantile and the outcome from a bound.

    The cases are those on the bound, or else the nearest. Each step is drawn towards them all.
    """
    outer, observed = map(np.concatenate, zip(*steps, strict=True))
    nearest = np.sort(outer)[min(_LEAST_ON_BOUND, len(outer)) - 1]
    chosen = [(each - own).clip(0)[own <= nearest] for own, each in steps]
    cases, left, total = np.array([(len(c), np.count_nonzero(c), c.sum()) for c in chosen]).T
    pooled = (left.sum() + 0.5) / (cases.sum() + 1 / most)
    chance = np.minimum(
        (left + _LEAST_ON_BOUND * pooled) / (cases + _LEAST_ON_BOUND), min(most, 0.49)
    )
    usual = np.median(observed[observed > 0]) if observed.any() else 1.0  # in the data's units
    pooled = (total.sum() + usual) / (left.sum() + 1)
    distance, z0 = (total + _NORMAL_CASES * pooled) / (left + _NORMAL_CASES), -ndtri(chance)
    mean_square = 1 + z0**2 - z0 * np.exp(-(z0**2) / 2) / np.sqrt(2 * np.pi) / chance
    return z0, distance / mean_square


def _fit_weights(
    steps: Sequence[tuple[Array, Array, Array]], z: float, inner_z: float, bound: float
) -> Array:
    """Each step's weight of an upper tail, from its two highest quantiles and its outcomes."""
    beyond = ndtr(-z) * _DEPTHS
    reach = -ndtri(beyond) - z
    gradients = [
        _loss_gradient(outer, (outer - inner) / float(z - inner_z), observed, bound, beyond, reach)
        for outer, inner, observed in steps
    ]
    own = np.array([_best_weight(*each) for each in gradients])
    needed, gain, cost = zip(*gradients, strict=True)
    pooled = _best_weight(np.concatenate(needed), np.concatenate(gain), sum(cost))
    counts = np.array([len(observed) for *_, observed in steps]) * ndtr(-z)
    weights = pooled + (own - pooled) * counts / (counts + _POOLED_CASES)
    return np.asarray(weights * counts.sum() / (counts.sum() + _NORMAL_CASES), np.float32)


def _loss_gradient(
    outer: Array, slope: Array, observed: Array, bound: float, beyond: Array, reach: Array
) -> tuple[Array, Array, float]:
    """The terms of the pinball loss's derivative with respect to the weight.

    Each outcome beyond a normal tail lowers the loss until the weight reaches it: the first two
    results are that weight and the rate. The third is the rate at which all cases raise the loss.
    A case whose normal tail meets the bound already does not depend on the weight.
    """
    slope = slope.astype(np.float64)
    total = slope.sum()
    slope_of_all = total / len(slope) if total else 1.0
    if bound < np.inf:
        free = np.array([slope @ (outer + slope * u < bound) for u in reach])
    else:
        free = np.full(len(reach), total)
    far = np.flatnonzero(observed - outer > slope * reach[0])
    far = far[slope[far] > 0]
    needed = (((observed[far] - outer[far]) / slope[far])[:, None] - reach) / reach**2
    gain = slope[far, None] / slope_of_all * reach**2
    return needed[needed > 0], gain[needed > 0], free / slope_of_all @ (beyond * reach**2)


def _best_weight(needed: Array, gain: Array, cost: float) -> float:
    order = np.argsort(-needed)
    place = np.searchsorted(gain[order].cumsum(), cost, "right")
    return min(float(needed[order[place]]), _HEAVIEST) if place < len(order) else 0.0


_FOR_TAILS, _FOR_THRESHOLDS, _IN_ALL, _LEAST_PER_STEP = 8_000, 20_000, 300_000, 2_000


def draw_sample(history: History, folds: xr.DataArray | None) -> Plan[list[HeldOutSample]]:
    """Draw raw, observed cases of each step from a lattice on the map.

    `folds` is given only to fit threshold corrections, which need more cases than tails do.
    """
    forecast, observed = history.source["forecast"], history.observed
    steps, space = forecast.sizes["step"], space_dims(forecast)
    most = _FOR_TAILS if folds is None else _FOR_THRESHOLDS
    folds = xr.DataArray(np.int8(0)) if folds is None else folds
    wanted = min(most, max(_LEAST_PER_STEP, _IN_ALL // steps))
    excess = history.counts.values[history.known.values].sum() / (steps * wanted)
    lattice = {}
    for left, dim in enumerate(sorted(space, key=forecast.sizes.__getitem__)):
        stride = min(max(round(excess ** (1 / (len(space) - left))), 1), forecast.sizes[dim])
        lattice[dim], excess = slice(stride // 2, None, stride), excess / stride
    inputs = (a.variable.isel(lattice, missing_dims="ignore") for a in (forecast, observed, folds))
    summary = Summary(_complete_cases, list.__add__)
    parts = yield from summaries(summary, *map(xr.DataArray, inputs), by=["step"])
    return [HeldOutSample(*map(np.concatenate, zip(*step, strict=True))) for step in parts]


def calibrate_sample(
    raw: list[HeldOutSample], like: xr.DataArray, apply: Callable[[xr.Dataset], xr.DataArray]
) -> list[HeldOutSample]:
    longest = max(1, *(len(step.observed) for step in raw))
    rows = np.full((len(raw), longest, like.sizes["quantile"]), np.nan, like.dtype)
    for padded, step in zip(rows, raw, strict=True):
        padded[: len(step.observed)] = step.forecast
    coords = {name: like[name].variable for name in ("step", "quantile")}
    ds = xr.Dataset({"forecast": (("step", "site", "quantile"), rows, like.attrs)}, coords)
    values = apply(ds).variable.transpose("step", ...).values
    return [s._replace(forecast=v[: len(s.observed)]) for s, v in zip(raw, values, strict=True)]


def _complete_cases(q: Array, observed: Array, folds: Array) -> list[HeldOutSample]:
    known = np.isfinite(observed + tidy(q)[:, 0])
    return [HeldOutSample(*(np.compress(known, each, axis=0) for each in (q, observed, folds)))]
