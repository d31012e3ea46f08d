"""Total or average observations over the forecast's spans, and convert between rates and amounts.

A *run* is a pair `first, stop`: the consecutive observations that fill one span. `ours` is the
forecast's method, such as `mean`, and `target` its units. `theirs` is the observations' method.
"""

import re
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from xuncert.cube import times
from xuncert.cube.hints import Hints
from xuncert.cube.intake.series import TIME, Series, refuse
from xuncert.cube.periods import UNKNOWN, Spans, amount_in, method_of, methods_of
from xuncert.cube.units import convert_units, units_of
from xuncert.typing import Array

_PER_CALENDAR = {
    size: re.compile(rf"\s*(/\s*({name})|per ({name})|\b({name})(\^|\*\*)?-1)$")
    for size, name in ((1, "mon|month"), (12, "yr|year"))
}
_ERA5_AMOUNTS = ("m", "m of water equivalent", "J m**-2")


class Reduction(NamedTuple):
    """How to make a value: `method` of the observations; for a mean or sum, with these weights."""

    array: xr.DataArray
    method: str
    weights: Array | None = None
    divisors: Array | float = 1


class _CalendarRate(NamedTuple):
    """Units such as mm/year, split into the `amount` (mm) and the number of `months` (12)."""

    amount: str
    months: int


def _per_calendar(units: str | None, months: Array) -> _CalendarRate | None:
    """Split an amount per month or year into its units and months, if spans hold whole ones."""
    for size, pattern in _PER_CALENDAR.items():
        amount, found = pattern.subn("", units or "")
        if found and amount_in(amount) and months.all() and not (months % size).any():
            return _CalendarRate(amount, size)
    return None


def _observed_units(
    series: Series, months: Array, ours: str, target: str | None, hints: Hints
) -> str | None:
    """The observations' units, per day if each is a month's mean of daily totals, as in ERA5."""
    units, to_rate = units_of(series.array), amount_in(target, "s")
    if not amount_in(units) or not (months == 1).all():
        return units
    is_marked = series.array.attrs.get("GRIB_stepType") == "avgad"
    if hints.observed_period:
        is_wanted = to_rate or ours == "sum" or (is_marked and ours != "mean")
        return f"({units}) day-1" if series.method == "mean" and is_wanted else units
    if is_marked and series.method == "mean" and units in _ERA5_AMOUNTS:
        return f"({units}) day-1"
    # Arithmetic keeps GRIB's attributes, so in other units they may no longer be true.
    if (is_marked and target and series.method == "mean") or (to_rate and series.method == UNKNOWN):
        refuse(
            f"observed has monthly amounts in {units}, which may be totals or means of daily "
            "totals. Pass observed_period='sum' if each is its month's total, or "
            "observed_period='mean' if it is an amount per day, as in ERA5's monthly means."
        )
    return units


def rate_reduction(
    series: Series, own: Spans, runs: Array, ours: str, target: str | None, hints: Hints
) -> tuple[Series, Reduction | None]:
    """Return the series in its true units, and a reduction if only one side is a rate."""
    array, theirs, seconds = series.array, series.method, own.seconds()
    months = own.months()[runs[:, 0]]
    whole = Spans(own.start[runs[:, 0]], own.end[runs[:, 1] - 1])
    units = _observed_units(series, months, ours, target, hints)
    if ours not in ("mean", "sum", UNKNOWN) or theirs not in ("mean", "sum", "instant", UNKNOWN):
        return series, None
    # A rate per month is the month's total: UDUNITS would take every month as 30.44 days.
    if per := _per_calendar(units, months):
        counts = xr.Variable(TIME, (own.months() / per.months).astype(array.dtype))
        array = array.copy(data=(array.variable * counts).data)
        units, theirs = per.amount, "sum"
    array = array.assign_attrs(units=units) if units else array
    series = series._replace(array=array, method=theirs)
    per = _per_calendar(target, whole.months())
    rate, amount = amount_in(units, "s"), amount_in(units)
    wants_rate = amount_in(target, "s") and not per
    wants_amount = amount_in(target) or per or (ours == "sum" and not wants_rate)
    suffix = {1: " month-1", 12: " year-1"}[per.months] if per else ""
    divisors = whole.months() / per.months if per else np.ones(len(runs))
    if rate and wants_amount and (ours != "mean" or per):
        if not target:
            refuse(f"observed is a rate in {units}. Pass units= for the forecast's totals.")
        array = convert_units(array, f"{rate} s-1", "observed")
        return series, Reduction(array.assign_attrs(units=rate + suffix), "sum", seconds, divisors)
    if amount and (wants_rate or per) and theirs in ("sum", UNKNOWN):
        suffix, divisors = (" s-1", whole.seconds()) if wants_rate else (suffix, divisors)
        array = convert_units(array, amount, "observed").assign_attrs(units=amount + suffix)
        return series, Reduction(array, "sum", np.ones(len(seconds)), divisors)
    return series, None


def choose_reduction(
    series: Series, own: Spans, runs: Array, like: xr.DataArray, hints: Hints, is_one: bool
) -> Reduction:
    """Choose how each run of observations becomes a value like the forecast's."""
    ours, target = method_of(like), units_of(like) or hints.units
    converted, reduction = rate_reduction(series, own, runs, ours, target, hints)
    if reduction:
        return reduction
    array, theirs, seconds = converted.array, converted.method, own.seconds()
    covered = times.seconds_between(own.start[runs[:, 0]], own.end[runs[:, 1] - 1])
    are_rates = amount_in(units_of(array), "s") and amount_in(target, "s")
    if are_rates and {ours, theirs.replace("instant", "mean")} <= {"mean", "sum", UNKNOWN}:
        ours = theirs = "mean"
    if ours == UNKNOWN:
        ours = theirs if is_one or theirs in ("mean", "sum") else ours
        if ours == UNKNOWN and not is_one:
            refuse(
                f"The forecast does not say what it is over its span, so it cannot be built from "
                f"{series.text()}. Pass period='mean', 'sum', 'max' or 'min'."
            )
    fitting = {ours, UNKNOWN, *methods_of(like), *(["instant"] if ours != "sum" else [])}
    if theirs not in fitting or not (is_one or ours in ("mean", "sum", "maximum", "minimum")):
        refuse(
            f"The forecast is a {ours}, which cannot be made of the observed {series.text()}. If "
            f"either is misread, pass period= or observed_period=, as in observed_period='{ours}'."
        )
    if is_one or ours not in ("mean", "sum"):
        return Reduction(array, ours)
    if ours == "sum":
        return Reduction(array, ours, np.ones(len(seconds)))
    return Reduction(array, ours, seconds, covered)


def reduce_runs(reduction: Reduction, runs: Array) -> xr.DataArray:
    """Reduce each of the sorted runs, lazily. Runs that start in one chunk are reduced together."""
    array, method, weights, divisors = reduction
    edges = np.cumsum(array.chunksizes[TIME]) if array.chunks else [array.sizes[TIME]]
    chunk_of_run = np.searchsorted(edges, runs[:, 0], "right")
    divisors = np.broadcast_to(divisors, len(runs))
    parts = []
    for chunk in np.unique(chunk_of_run):
        chosen = chunk_of_run == chunk
        first, stop = runs[chosen].min(), runs[chosen].max()
        block = array.variable.isel({TIME: slice(first, stop)})
        if len(block.chunksizes.get(TIME, ())) > 1:
            block = block.chunk({dim: -1 if dim == TIME else "auto" for dim in block.dims})
        own = None if weights is None else weights[first:stop]
        part = xr.apply_ufunc(
            partial(_reduce_block, runs[chosen] - first, method, own, divisors[chosen]),
            block,
            input_core_dims=[[TIME]],
            output_core_dims=[[TIME]],
            exclude_dims={TIME},
            dask="parallelized",
            output_dtypes=[array.dtype],
            dask_gufunc_kwargs={"output_sizes": {TIME: int(chosen.sum())}},
        )
        parts.append(part.transpose(*array.dims))
    return xr.DataArray(xr.Variable.concat(parts, TIME), array.coords, name=array.name)


def _reduce_block(
    runs: Array, method: str, weights: Array | None, divisors: Array, values: Array
) -> Array:
    """A missing value makes its run missing."""
    result = np.empty((*values.shape[:-1], len(runs)), values.dtype)
    for k, (first, stop) in enumerate(runs):
        run = values[..., first:stop]
        if weights is None:
            result[..., k] = run.max(axis=-1) if method == "maximum" else run.min(axis=-1)
        else:
            result[..., k] = np.einsum("...t,t", run, weights[first:stop]) / divisors[k]
    return result
