"""What is totalled, checked against a forecast; and the labels and units of the totals."""

import math
import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import xarray as xr

from xuncert.cube.align import align_to
from xuncert.cube.bounds import Bounds
from xuncert.cube.dims import space_dims
from xuncert.cube.distribution import CALIBRATION_IDS, drop_distribution_coords
from xuncert.cube.missing import without_missing
from xuncert.cube.periods import END, START
from xuncert.cube.units import units_of
from xuncert.errors import InputError, OptionError, XuncertWarning
from xuncert.io.read.zones import ZoneCells, ZoneSource, zone_cells
from xuncert.products.labels import subject_of
from xuncert.products.thresholds import thresholds_for
from xuncert.typing import Array, How

_WORDS = {"sum": "sum", "mean": "mean", "max": "maximum", "min": "minimum"}


@dataclass(frozen=True)
class Total:
    """How to total: over the steps first, then past a threshold, then over each zone.

    Attributes:
        time: What is taken over each `window` of steps; None keeps the steps.
        window: The number of steps in a total.
        space: What is taken over each zone; None keeps the cells.
        cells: The places of each zone.
        weights: Sparse, like `cells.shares`: what each place counts for in its zone.
        weight_units: Those of a sum of the weights.
        threshold: A number, or one per place. A cell then counts as 1 where it is past that.
        below: Whether past means below.
    """

    time: How | None
    window: int
    space: How | None
    cells: ZoneCells | None = None
    weights: Any = None
    weight_units: str = "1"
    threshold: Array | None = None
    below: bool = False

    def bounds(self, of_cells: Bounds) -> Bounds:
        """The bounds that the totals of all zones share."""
        lower, upper = (bound * (self.window if self.time == "sum" else 1) for bound in of_cells)
        if self.threshold is not None:
            lower, upper = 0.0, 1.0
        if self.space == "sum":
            return Bounds(0.0 if lower >= 0 else -math.inf, 0.0 if upper <= 0 else math.inf)
        return Bounds(lower, upper)

    def attrs(self, values: xr.DataArray) -> dict[str, Any]:
        """The name and units of the totals of `values`."""
        name, units = subject_of(values), units_of(values)
        if self.time:
            name = f"{_WORDS[self.time]} over {self.window} steps of {name}"
        if self.threshold is not None:
            level = "the threshold" if self.threshold.ndim else f"{self.threshold:g} {units or ''}"
            what = {"sum": "exposure", "mean": "share", "max": "any cell", "min": "every cell"}
            side = "below" if self.below else "above"
            name, units = f"{what[self.space or 'sum']} with {name} {side} {level.strip()}", "1"
        elif self.space:
            name = f"zone {_WORDS[self.space]} of {name}"
        if self.space == "sum" and self.weight_units != "1":
            units = self.weight_units if units == "1" else units and f"{units} {self.weight_units}"
        kept = {key: values.attrs[key] for key in (CALIBRATION_IDS,) if key in values.attrs}
        return {"long_name": name} | ({"units": units} if units else {}) | kept

    def coords(self, values: xr.DataArray) -> dict[Hashable, xr.Variable]:
        """The coordinates of the totals. Each has the labels of its last step."""
        gone = {"quantile", "member", *(space_dims(values) if self.cells else ())}
        coords = {
            name: variable
            for name, variable in drop_distribution_coords(values).coords.variables.items()
            if gone.isdisjoint(variable.dims) and not (self.cells and name == "spatial_ref")
        }
        if self.time:
            stop = values.sizes["step"] // self.window * self.window
            for name, variable in coords.items():
                steps = slice(0 if name == START else self.window - 1, stop, self.window)
                coords[name] = variable.isel(step=steps, missing_dims="ignore")
            if START in coords:
                coords[START] = coords[START].copy()
                coords[START].attrs["method"] = _WORDS[self.time]
        return {**coords, **(self.cells.coords if self.cells else {})}


def define_total(
    values: xr.DataArray,
    *,
    zones: ZoneSource | None = None,
    space: str | None = None,
    time: str | None = None,
    window: int | None = None,
    weights: xr.DataArray | str | None = None,
    threshold: float | xr.DataArray | None = None,
    below: bool = False,
) -> Total:
    """Check the arguments of `aggregate` against `values`, and lay the zones over its map."""
    over_steps, over_zones = _checked_how("time", time), _checked_how("space", space)
    if over_zones is None and not (zones is None and weights is None and threshold is None):
        over_zones = "mean" if threshold is None else "sum"
    if over_steps is None and over_zones is None:
        raise OptionError('Say what to total: pass zones=, space= or time=, as in time="sum".')
    if below and threshold is None:
        raise OptionError("below= says on which side of threshold= a cell counts. Pass that too.")
    length = _checked_window(values, over_steps, window)
    if over_zones is None:
        return Total(over_steps, length, None)
    cells = zone_cells(zones, values)
    by_area = weights is None and (over_zones == "mean" or threshold is not None)
    matrix, units = _weights(cells, values, "area" if by_area else weights)
    levels = None if threshold is None else _per_place(threshold, values, cells)
    return Total(over_steps, length, over_zones, cells, matrix, units, levels, bool(below))


def _checked_how(name: str, how: Any) -> How | None:
    if how is not None and how not in get_args(How):
        raise OptionError(f'{name}= is "sum", "mean", "max" or "min", but got {how!r}.')
    return how  # type: ignore[no-any-return]


def _checked_window(values: xr.DataArray, time: How | None, window: Any) -> int:
    if time is None:
        if window is not None:
            raise OptionError('window= counts the steps of a total. Pass time=, as in time="sum".')
        return 1
    if "step" not in values.dims:
        raise OptionError("time= totals over steps, and this has none. Leave it out.")
    steps, labels = values.sizes["step"], values["step"].to_index()
    window = steps if window is None else window
    if not isinstance(window, int | np.integer) or not 1 <= window <= steps:
        raise OptionError(f"window= is a number of steps, from 1 to {steps}, but got {window!r}.")
    if labels.dtype.kind in "iufmM" and not labels.is_monotonic_increasing:
        raise InputError('The steps are not in order. Sort them first, with sortby("step").')
    if time == "sum" and window > 1 and _periods_overlap(values):
        raise InputError(
            "The periods of the steps overlap, as running totals do, so their sum would count the "
            "same time twice. Select the last step in place of time=, or take differences first."
        )
    if left := steps % window:
        message = f"The last {left} step(s) fill no window of {window}, and are left out."
        warnings.warn(message, XuncertWarning, stacklevel=4)
    return int(window)


def _periods_overlap(values: xr.DataArray) -> bool:
    if START not in values.coords or "step" not in values[END].dims:
        return False
    start, end = (values[name].variable.set_dims(values[END].sizes) for name in (START, END))
    return bool((start.isel(step=slice(1, None)) < end.isel(step=slice(-1))).any())


def _weights(cells: ZoneCells, values: xr.DataArray, weights: Any) -> tuple[Any, str]:
    if weights is None:
        return cells.shares, "1"
    if isinstance(weights, str) and weights == "area":
        return cells.areas, cells.area_units
    if not isinstance(weights, xr.DataArray):
        raise OptionError(
            "weights= takes a DataArray on the forecast's cells, such as people per cell, or "
            f'"area", but got {weights!r:.60}.'
        )
    aligned = align_to(without_missing(weights, "weights"), values, "weights")
    each = np.nan_to_num(_flat(aligned.variable, cells, "weights"), posinf=-1)
    if (each < 0).any():
        raise InputError("weights= holds negative or infinite values. Mask them as NaN.")
    matrix = cells.shares.astype(np.float64)
    matrix.data *= each[matrix.indices]
    return matrix, units_of(weights) or "1"


def _per_place(threshold: Any, values: xr.DataArray, cells: ZoneCells) -> Array:
    levels = thresholds_for(values, threshold).variable
    if "threshold" in levels.dims:
        raise OptionError("threshold= takes one number, or a map. Call once for each threshold.")
    return _flat(levels, cells, "threshold") if levels.ndim else levels.values


def _flat(variable: xr.Variable, cells: ZoneCells, name: str) -> Array:
    variable = variable.squeeze([dim for dim, size in variable.sizes.items() if size == 1])
    if extra := [dim for dim in variable.dims if dim not in cells.sizes]:
        raise OptionError(
            f"{name}= is one map for all steps, but has the dims {extra}. Select one."
        )
    return np.ravel(variable.set_dims(cells.sizes).values).astype(np.float64)
