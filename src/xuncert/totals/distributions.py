"""From members of totals to a forecast: quantiles, tails and bounds, in the data model."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from xuncert.cube.bounds import Bounds
from xuncert.cube.dims import space_dims
from xuncert.cube.distribution import TAILS, with_distribution
from xuncert.totals.definition import Total
from xuncert.totals.totalling import ZoneTotals
from xuncert.typing import Array

_LEAST_BEYOND = 4
"""The members are trusted out to where this many lie beyond. From there a straight line goes on."""
_HEAVIEST_TAIL = 3.0
_LEAST_OBSERVED = {"sum": 0.999, "mean": 0.9, "max": 0.9, "min": 0.9}
"""How much of what the forecast covers must be observed, for the two totals to be comparable."""


def values_at(ordered: Array, z: Array) -> Array:
    """The quantiles `(..., k)` at the probits `z`, of members that are sorted along the last axis.

    The k-th smallest of n members is at the level k / (n + 1). Missing members come last.
    """
    count = np.maximum(np.isfinite(ordered).sum(axis=-1, keepdims=True), 1)
    z = np.broadcast_to(z, (*ordered.shape[:-1], np.shape(z)[-1]))

    def within(probit: Array) -> Array:
        position = (ndtr(probit) * (count + 1) - 1).clip(0, count - 1)
        below = position.astype(int)
        low, high = (
            np.take_along_axis(ordered, i, -1) for i in (below, (below + 1).clip(max=count - 1))
        )
        return np.asarray(low + (position - below) * (high.astype(np.float64) - low))

    edge = trusted_probit(count)
    inner = z.clip(-edge, edge)
    values, side = within(inner), np.sign(z) * edge
    return np.asarray(values + (values - within(side / 2)) / (edge / 2) * np.abs(z - inner))


def trusted_probit(count: Any) -> Array:
    beyond = np.minimum(_LEAST_BEYOND, count / 20).clip(1)
    return np.asarray(-ndtri(np.minimum(beyond / (count + 1), 0.3)))


def quantiles_and_tails(members: Array, levels: Array, shift: Any = 0.0, scale: Any = 1.0) -> Array:
    """The quantiles at `levels`, then the weights of the two tails, along the last axis.

    A level's probit z is first moved to `shift + scale * z`.
    """
    z = ndtri(levels)
    far = ndtri([levels[0] / 10, 1 - (1 - levels[-1]) / 10])
    moved = np.expand_dims(shift, -1) + np.expand_dims(scale, -1) * np.append(z, far)
    values = values_at(np.sort(members, axis=-1), moved)
    quantiles, beyond = values[..., :-2], values[..., -2:]
    outer, inner = [0, len(z) - 1], [min(1, len(z) - 1), max(len(z) - 2, 0)]
    with np.errstate(invalid="ignore", divide="ignore"):
        slope = (quantiles[..., outer] - quantiles[..., inner]) / (z[outer] - z[inner])
        reach = np.abs(far - z[outer])
        weights = (np.abs(beyond - quantiles[..., outer]) / slope - reach) / reach**2
    weights = np.nan_to_num(weights, posinf=0).clip(0, _HEAVIEST_TAIL)
    return np.concatenate([quantiles, weights], axis=-1)


def within_bounds(packed: Array, total: Total, of_cells: Bounds, weight: Any = None) -> Array:
    """Clip the result of `quantiles_and_tails`. A zone's sum has bounds of its own, by `weight`."""
    lower, upper = total.bounds(of_cells)
    if total.space == "sum":
        one = Total(total.time, total.window, None, threshold=total.threshold).bounds(of_cells)
        lower, upper = (b * weight[..., None] if np.isfinite(b) else b for b in one)
    packed[..., :-2] = packed[..., :-2].clip(lower, upper)
    return packed


def comparable_outcome(total: Total, forecast: ZoneTotals, observed: ZoneTotals) -> Array:
    """The observed totals `(step, zone)`, and NaN where they lack too much of the zone."""
    enough = observed.share >= _LEAST_OBSERVED[str(total.space)] * forecast.share
    return np.where(enough, observed.values[..., 0], np.nan)


def as_totals(
    total: Total,
    like: xr.DataArray,
    packed: Array,
    levels: Array,
    bounds: Bounds,
    observed: Array | None = None,
    share: Array | None = None,
) -> xr.Dataset:
    """Label the totals of `like`. Arrays are `(init, step, *map)`; `packed` has one more dim.

    Args:
        total: How `like` was totalled.
        like: The forecast of the cells, whose bounds are `bounds`.
        packed: From `quantiles_and_tails`.
        levels: Of its quantiles.
        bounds: Of a cell's values.
        observed: The observed totals.
        share: How much of each zone had data.
    """
    dims = ("init", "step", *(("site",) if total.cells else space_dims(like)))
    dtype, attrs = np.result_type(like.dtype, np.float32), total.attrs(like)

    def variable(data: Any, attrs: dict[str, Any], *last: str) -> xr.Variable:
        whole = xr.Variable((*dims, *last), data, attrs)
        return whole if "init" in like.dims else whole.isel(init=0)

    coords: dict[Hashable, Any] = {"step": [1], **total.coords(like), "quantile": levels}
    if share is not None:
        named = {"long_name": "share of the zone that had data", "units": "1"}
        coords["data_share"] = variable(share.astype(np.float32), named)
    tails: dict[Hashable, xr.Variable] = {
        name: variable(packed[..., k].astype(np.float32), {"long_name": name.replace("_", " ")})
        for name, k in zip(TAILS, (-2, -1), strict=True)
    }
    quantiles = xr.DataArray(variable(packed[..., :-2].astype(dtype), attrs, "quantile"), coords)
    result = with_distribution(quantiles, total.bounds(bounds), tails).to_dataset(name="forecast")
    if observed is not None:
        named = {key: attrs[key] for key in ("long_name", "units") if key in attrs}
        result["observed"] = variable(observed.astype(dtype), named)
    return result
