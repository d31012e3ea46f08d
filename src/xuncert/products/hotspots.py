"""Connected areas at risk, measured and ranked.

Each map of probabilities is reduced to a row per hotspot and a bit per cell. Once every step is
done, those bits give the first step at which each hotspot is at risk.
"""

from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import Plan, compute, map_cases
from xuncert.cube.align import align_to
from xuncert.cube.dims import space_dims
from xuncert.cube.kinds import QUANTILES, kind_of
from xuncert.cube.missing import without_missing
from xuncert.cube.units import units_attr
from xuncert.errors import InputError, OptionError
from xuncert.products.exceedance import exceedance
from xuncert.products.neighbours import Cells, Sites, places_of
from xuncert.products.thresholds import Threshold
from xuncert.stats.table import check_cases
from xuncert.typing import Array

_COLUMNS = {
    "rank": "rank within its step, from 1",
    "n_cells": "number of cells or sites",
    "area": "area",
    "peak_probability": "highest probability",
    "mean_probability": "mean probability, by area",
    "x": "x of the centre",
    "y": "y of the centre",
    "exposure": "sum of the exposure",
    "expected_exposure": "sum of the exposure times the probability",
    "first_step": "first step at which any of its cells is at risk",
    "geometry": "outline as GeoJSON text, in the coordinates of the forecast",
}


class _MapHotspots(NamedTuple):
    """One map's hotspots. Its places are numbered in map order.

    Attributes:
        columns: With a row per hotspot, in the order of rank.
        at_risk: A packed bit per place.
        runs: For each run of consecutive places in a hotspot: its start, its stop, and that row.
    """

    columns: dict[str, Array]
    at_risk: Array
    runs: Array


def hotspots_plan(
    ds: xr.Dataset,
    threshold: Threshold | None = None,
    probability: float = 0.5,
    below: bool = False,
    exposure: xr.DataArray | None = None,
    top: int | None = None,
) -> Plan[xr.Dataset]:
    """See `Dataset.uncert.hotspots`. It takes one pass."""
    if not isinstance(probability, int | float | np.floating) or not 0 < probability <= 1:
        raise OptionError(
            f"probability= lies above 0 and up to 1, as in 0.5, but got {probability!r}."
        )
    if top is not None and not (isinstance(top, int | np.integer) and top > 0):
        raise OptionError(f"top= is how many hotspots to keep of each step, but got {top!r}.")
    chances = _chances(ds, threshold, below)
    space, places = space_dims(chances), places_of(chances)
    extra = [] if exposure is None else [_exposure_on(chances, exposure)]
    fill = partial(_find, places, float(probability), top)
    found = yield from compute(map_cases(fill, chances, *extra, dtype=object, core=space))
    found = found.transpose(..., "step")
    rows = []
    for series in np.ndindex(found.shape[:-1]):
        for step, columns in enumerate(_with_first_steps(found.values[series])):
            positions = zip(found.dims, (*series, step), strict=True)
            rows.append(columns | {d: np.full(len(columns["rank"]), k) for d, k in positions})
    table = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
    units = {"area": {"units": places.area_units}}
    units |= {name: units_attr(a) for a in extra for name in ("exposure", "expected_exposure")}
    units |= {n: {k: v for k, v in chances[n].attrs.items() if k != "axis"} for n in "xy"}
    attrs = {"probability": float(probability), "relation": chances.attrs.get("relation", ">")}
    return _as_dataset(table, found, units).assign_attrs(attrs)


def _chances(ds: xr.Dataset, threshold: Threshold | None, below: bool) -> xr.DataArray:
    if kind_of(ds) is QUANTILES:
        if threshold is None:
            raise OptionError("hotspots() of quantiles needs a threshold, as in hotspots(5.5).")
        return exceedance(ds, threshold, below)
    if threshold is not None or below:
        raise OptionError(
            "This is a probability forecast, so its event is settled. Leave out the threshold and "
            "below=, as in hotspots(probability=0.5)."
        )
    return ds["probability"]


def _exposure_on(chances: xr.DataArray, exposure: xr.DataArray) -> xr.DataArray:
    if not isinstance(exposure, xr.DataArray):
        raise OptionError(
            "exposure= takes a DataArray on the forecast's grid, such as people per cell, but got "
            f"a {type(exposure).__name__}."
        )
    aligned = align_to(without_missing(exposure, "exposure"), chances, "exposure")
    aligned = aligned.squeeze(
        [d for d, n in aligned.sizes.items() if d not in chances.dims and n == 1]
    )
    if not set(space_dims(chances)) <= set(aligned.dims) <= set(chances.dims):
        raise InputError(
            f"exposure= has the dims {list(aligned.dims)}, but must have "
            f"{list(space_dims(chances))}, and none that the forecast lacks."
        )
    return aligned.reset_coords(drop=True)


def _find(places: Cells | Sites, least: float, top: int | None, maps: Array, *rest: Array) -> None:
    *exposures, out = rest
    for index, chances in enumerate(maps):
        check_cases(chances)
        ordered = [
            _in_map_order(places, each) for each in (chances, *(e[index] for e in exposures))
        ]
        at_risk = np.ascontiguousarray(ordered[0] >= chances.dtype.type(least))
        labels, cells = places.label(at_risk), np.flatnonzero(at_risk)
        own = labels.ravel()[cells].astype(np.intp) - 1
        columns, order = _rank(_measure(places, cells, own, *(a[at_risk] for a in ordered)), top)
        columns["geometry"] = np.array(places.outlines(labels, order + 1), object)
        out[index] = _MapHotspots(columns, np.packbits(at_risk), _runs(cells, own, order))


def _in_map_order(places: Cells | Sites, values: Array) -> Array:
    """A view, unless an axis is neither ascending nor descending."""
    for axis, order in enumerate(places.order):
        ascending = np.arange(values.shape[axis])
        if np.array_equal(order[::-1], ascending):
            values = np.flip(values, axis)
        elif not np.array_equal(order, ascending):
            values = values.take(order, axis)
    return values


def _runs(cells: Array, labels: Array, order: Array) -> Array:
    """`_MapHotspots.runs`, from each place at risk with its label, and the label of each row."""
    row_of = np.full(labels.max(initial=-1) + 1, -1)
    row_of[order] = np.arange(len(order))
    is_new = (np.diff(cells, prepend=-2) != 1) | (np.diff(labels, prepend=-1) != 0)
    firsts = np.flatnonzero(is_new)
    starts, rows = cells[firsts], row_of[labels[firsts]]
    return np.column_stack([starts, starts + np.diff(firsts, append=len(cells)), rows])[rows >= 0]


def _measure(
    places: Cells | Sites,
    cells: Array,
    labels: Array,
    chances: Array,
    exposure: Array | None = None,
) -> dict[str, Array]:
    def total(values: Array) -> Array:
        return np.bincount(labels, values).astype(np.float64, copy=False)

    x, y, area = places.measure(cells)
    weight = np.where(np.isnan(area), 1.0, area)
    weight /= total(weight)[labels]
    peak = np.zeros(labels.max(initial=-1) + 1)
    np.maximum.at(peak, labels, chances.astype(np.float64))
    columns = {
        "n_cells": np.bincount(labels),
        "area": total(area),
        "peak_probability": peak,
        "mean_probability": total(weight * chances),
        "x": total(weight * x),
        "y": total(weight * y),
    }
    if places.geographic:  # a circular mean, which is right across the date line
        angle = np.radians(x)
        centre = np.arctan2(total(weight * np.sin(angle)), total(weight * np.cos(angle)))
        columns["x"] = np.degrees(centre)
    if exposure is not None:
        exposure = np.where(np.isfinite(exposure), exposure, 0)
        columns |= {"exposure": total(exposure), "expected_exposure": total(exposure * chances)}
    return columns


def _with_first_steps(steps: Array) -> Iterator[dict[str, Array]]:
    """Each step's columns, with the position of the first step at which a hotspot was at risk."""
    never = np.full_like(steps[0].at_risk, 255)
    # How many steps each place was safe for. There is one more place, for a run to stop at.
    safe_for = np.zeros(8 * len(never) + 1, np.min_scalar_type(len(steps)))
    for step, (columns, at_risk, runs) in enumerate(steps):
        never &= ~at_risk
        safe_for[:-1] += np.unpackbits(never)
        first = np.full(len(columns["rank"]), step, safe_for.dtype)
        np.minimum.at(first, runs[:, 2], np.minimum.reduceat(safe_for, runs[:, :2].ravel())[::2])
        yield columns | {"first_step": first}


def _rank(columns: dict[str, Array], top: int | None) -> tuple[dict[str, Array], Array]:
    """The `top` rows in the order of rank, and their old positions."""
    keys = ["peak_probability", "n_cells", "area", "exposure"]
    order = np.lexsort([-np.nan_to_num(columns[key]) for key in keys if key in columns])[:top]
    ranked = {name: values[order] for name, values in columns.items()}
    return ranked | {"rank": np.arange(1, len(order) + 1)}, order


def _as_dataset(
    table: dict[Hashable, Array], maps: xr.DataArray, attrs: dict[str, dict[str, Any]]
) -> xr.Dataset:
    """The table as a Dataset, with the labels of `maps` in place of positions along its dims."""
    positions = {dim: xr.Variable("hotspot", table[dim]) for dim in maps.dims}
    coords = {
        name: coordinate.to_base_variable().isel(positions, missing_dims="ignore").compute()
        for name, coordinate in maps.coords.variables.items()
    }
    table["first_step"] = maps["step"].values[table["first_step"]]
    variables = {
        name: ("hotspot", table[name], attrs.get(name, {}) | {"long_name": long_name})
        for name, long_name in _COLUMNS.items()
        if name in table
    }
    return xr.Dataset(variables, coords).set_coords(["x", "y"])
