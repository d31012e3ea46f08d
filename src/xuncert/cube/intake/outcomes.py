"""What happened, in the forecast's terms: `observed` in its units, or the `event`."""

from typing import Any

import numpy as np
import xarray as xr

from xuncert.cube.hints import Hints
from xuncert.cube.intake.observations import matched
from xuncert.cube.units import converted, same_units, units_of
from xuncert.errors import InputError, UnitsError
from xuncert.stats.jit import Array


def with_outcomes(ds: xr.Dataset, main: str, observed: Any, hints: Hints) -> xr.Dataset:
    """With `observed`, given or the Dataset's own, on the cases of `main` and in its units."""
    cases = [dim for dim in ds.variables[main].dims if dim not in ("quantile", "threshold")]
    if observed is None and "observed" in ds and set(ds.variables["observed"].dims) != set(cases):
        observed = _own_series(ds, cases)
    if observed is not None:
        like = ds[main].isel({d: 0 for d in ds[main].dims if d not in cases}, drop=True)
        variable = matched(observed, like, hints).variable
        ds = ds.drop_vars(["observed", "event"], errors="ignore").assign(observed=variable)
    if hints.observed_units and "observed" in ds:
        ds = ds.assign(observed=_labelled(ds["observed"], hints.observed_units).variable)
    return _in_one_unit(ds, hints) if main == "forecast" else _with_event(ds, hints)


def _own_series(ds: xr.Dataset, cases: list[Any]) -> xr.DataArray:
    """Observations in the forecast's file, but along dims of their own."""
    observed = ds["observed"]
    foreign = any(dim not in cases for dim in observed.dims)
    return observed.drop_vars(["init", "step"] if foreign else [], errors="ignore")


def _labelled(observed: xr.DataArray, units: str) -> xr.DataArray:
    if not same_units(units_of(observed), units):
        raise UnitsError(
            f"observed_units= says {units!r}, but the observations state {units_of(observed)!r}. "
            "Leave it out, or correct their `units` attribute."
        )
    return observed.assign_attrs(units=units)


def _in_one_unit(ds: xr.Dataset, hints: Hints) -> xr.Dataset:
    own = units_of(ds.variables["forecast"])
    units = hints.units or own
    for name in ("forecast", "forecast_raw", "observed"):
        if units and name in ds.variables and units_of(ds.variables[name]) != units:
            if hints.units is None and units_of(ds.variables[name]) is None:
                continue
            array = ds[name].assign_attrs(units=units_of(ds[name]) or own or units)
            ds = ds.assign({name: converted(array, units, name).variable})
    return ds


def _with_event(ds: xr.Dataset, hints: Hints) -> xr.Dataset:
    units = units_of(ds.variables["probability"])
    if hints.units and same_units(hints.units, "%"):
        units = units or "%"
    if units not in (None, "1") and same_units(units, "%"):
        probability = converted(ds["probability"].assign_attrs(units="%"), "1", "probability")
        ds = ds.assign(probability=probability.variable)
    if "event" in ds or "observed" not in ds:
        return ds
    observed = ds["observed"].variable
    if hints.threshold is None:
        event = xr.apply_ufunc(
            _checked, observed, dask="parallelized", output_dtypes=[observed.dtype]
        )
        return ds.drop_vars("observed").assign(event=event)
    happened = observed < hints.threshold if hints.below else observed > hints.threshold
    event = happened.astype(observed.dtype).where(np.isfinite(observed))
    side = "below" if hints.below else "above"
    event.attrs = {"long_name": f"observed {side} {hints.threshold:g}"}
    return ds.assign(event=event)


def _checked(event: Array) -> Array:
    if (odd := (event != 0) & (event != 1) & np.isfinite(event)).any():
        raise InputError(
            f"The observations hold {event[odd][0]:.6g}, so they are not events (0 or 1). Pass "
            "threshold= to say above which value the event happened, or event= to name the events."
        )
    return event
