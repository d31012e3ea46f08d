"""Add the outcomes to a forecast: observations in its units, or the events made from them."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from xuncert.cube.hints import Hints
from xuncert.cube.intake import events
from xuncert.cube.intake.axes import apply_select
from xuncert.cube.intake.choice import choose_observed_values, is_probability
from xuncert.cube.intake.observations import (
    match_observations,
    on_observed_places,
    with_stated_units,
)
from xuncert.cube.intake.variables import BAND_UNITS, band_units, fields_of, values_of
from xuncert.cube.kinds import PROBABILITIES, QUANTILES, Kind
from xuncert.cube.units import convert_units, same_units, units_of, with_telling_name
from xuncert.errors import InputError


def with_outcomes(ds: xr.Dataset, kind: Kind, observed: Any, hints: Hints) -> xr.Dataset:
    """Add `observed` or `event` on the forecast's cases, from the argument or from `ds` itself."""
    cases = [d for d in ds.variables[kind.variable].dims if d not in ("quantile", "threshold")]
    if observed is None and "observed" in ds and set(ds.variables["observed"].dims) != set(cases):
        observed = _own_series(ds, cases)
    if observed is not None:
        ds = ds.drop_vars(["observed", "event"], errors="ignore")
        ds = on_observed_places(ds, observed, hints) if hints.grid else ds
    return {QUANTILES: _in_one_unit, PROBABILITIES: _with_event}[kind](ds, observed, hints)


def _with_observed(ds: xr.Dataset, main: str, observed: Any, hints: Hints) -> xr.Dataset:
    if observed is not None:
        ds = ds.assign(observed=_on_cases(_in_one_band_unit(observed, hints), ds[main], hints))
    elif hints.observed_units and "observed" in ds:
        ds = ds.assign(observed=with_stated_units(ds["observed"], hints.observed_units).variable)
    return ds


def _on_cases(observed: Any, forecast: xr.DataArray, hints: Hints) -> xr.Variable:
    like = forecast.isel(quantile=0, threshold=0, drop=True, missing_dims="ignore")
    matched = match_observations(observed, like, hints)
    name = observed.name if isinstance(observed, xr.DataArray) else matched.name
    return with_telling_name(matched.variable, name)


def _in_one_band_unit(observed: Any, hints: Hints) -> Any:
    """Bring observations whose bands each state their units to the first band's."""
    ds = observed.to_dataset(name="observed") if isinstance(observed, xr.DataArray) else observed
    if not isinstance(ds, xr.Dataset) or all(band_units(ds, name) is None for name in ds):
        return observed
    ds = apply_select(ds, {k: v for k, v in (hints.select or {}).items() if k.lower() == "band"})
    name = choose_observed_values(fields_of(ds, hints), hints)
    return ds.assign({name: values_of(ds, name, hints.nodata)}).drop_vars(
        BAND_UNITS, errors="ignore"
    )


def _own_series(ds: xr.Dataset, cases: list[Any]) -> xr.DataArray:
    """Return observations that are in the forecast's Dataset, but along dims of their own."""
    observed = ds["observed"]
    foreign = any(dim not in cases for dim in observed.dims)
    return observed.drop_vars(["init", "step"] if foreign else [], errors="ignore")


def _in_one_unit(ds: xr.Dataset, observed: Any, hints: Hints) -> xr.Dataset:
    ds = _with_observed(ds, "forecast", observed, hints)
    own = units_of(ds.variables["forecast"])
    units = hints.units or own
    for name in ("forecast", "forecast_raw", "observed"):
        if units and name in ds.variables and units_of(ds.variables[name]) != units:
            if hints.units is None and units_of(ds.variables[name]) is None:
                continue
            array = ds[name].assign_attrs(units=units_of(ds[name]) or own or units)
            ds = ds.assign({name: convert_units(array, units, name, ds["forecast"]).variable})
    return ds


def _with_event(ds: xr.Dataset, observed: Any, hints: Hints) -> xr.Dataset:
    ds = _as_fractions(ds, hints)
    if hints.threshold is not None:
        ds = events.at_threshold(ds, hints.threshold)
    relation = events.asked_relation(ds, hints)
    if observed is not None or "event" not in ds or _states_relation(ds["probability"]):
        ds = events.with_relation(ds, "probability", relation)
    if (truth := _thresholded(observed, hints)) is not None:
        return ds.assign(event=_events_in_truth(*truth, ds["probability"], relation, hints))
    ds = _with_observed(ds, "probability", observed, hints)
    if "event" in ds or "observed" not in ds:
        return ds
    thresholds = events.thresholds_of(ds)
    if hints.threshold is not None:
        if thresholds is None:
            ds = _named_for(ds, relation or events.Relation(">"), hints.threshold)
        thresholds = xr.DataArray(
            hints.threshold, attrs={} if thresholds is None else thresholds.attrs
        )
    elif thresholds is None or hints.event or getattr(observed, "dtype", None) == np.dtype(bool):
        event = events.checked_events(ds.variables["observed"])
        return ds.drop_vars("observed").assign(event=event)
    event = events.events_of(ds["observed"], thresholds, relation or events.Relation(">"))
    if hints.threshold is None and "threshold" not in event.dims:
        event = events.events_or_values(ds["observed"], event)
    return ds.assign(event=event.transpose(*ds["probability"].dims))


def _named_for(ds: xr.Dataset, relation: events.Relation, threshold: float) -> xr.Dataset:
    """Name a probability that has no name, or the name and units that xarray kept of the values."""
    probability = ds["probability"]
    if "long_name" in probability.attrs and units_of(probability) in (None, "1"):
        return ds
    name = f"P(value {events.event_text(relation.as_attrs())} {threshold:g})"
    return ds.assign(probability=probability.assign_attrs(long_name=name, units="1").variable)


def _as_fractions(ds: xr.Dataset, hints: Hints) -> xr.Dataset:
    units = units_of(ds.variables["probability"])
    if hints.units and same_units(hints.units, "%"):
        units = units or "%"
    if units in (None, "1") or not same_units(units, "%"):
        return ds
    probability = convert_units(ds["probability"].assign_attrs(units="%"), "1", "probability")
    return ds.assign(probability=probability.variable)


def _states_relation(array: xr.DataArray) -> bool:
    own = array["threshold"].attrs if "threshold" in array.coords else {}
    return "relation" in array.attrs or events.IMPROVER_KEY in own


def _thresholded(observed: Any, hints: Hints) -> tuple[xr.Dataset, Hashable] | None:
    """Observations that are 1 or 0 at thresholds of their own, and their name. Else None."""
    if isinstance(observed, xr.DataArray):
        observed = observed.to_dataset(name=observed.name or "observed")
    if not isinstance(observed, xr.Dataset):
        return None
    ds = events.with_threshold_named(observed)
    if events.thresholds_of(ds) is None or ds["threshold"].dims not in ((), ("threshold",)):
        return None
    name = choose_observed_values(fields_of(ds, hints), hints)
    is_named = is_probability(name) or name == "event"
    return (ds, name) if is_named or "threshold" in ds[name].dims else None


def _events_in_truth(
    truth: xr.Dataset,
    name: Hashable,
    probability: xr.DataArray,
    relation: events.Relation | None,
    hints: Hints,
) -> xr.Variable:
    """Pair each threshold of the probabilities with the truth at the same threshold and side."""
    wanted, available = events.thresholds_of(probability), events.thresholds_of(truth)
    assert available is not None
    if wanted is None and hints.threshold is None and available.size > 1:
        raise InputError(
            "The truth has several thresholds, and the probabilities state none. Pass threshold= "
            "with the one that they are for."
        )
    if wanted is None:
        wanted = available if hints.threshold is None else xr.DataArray(hints.threshold)
    layers = [
        _on_cases(
            truth.isel(threshold=position, missing_dims="ignore").drop_vars("threshold"),
            probability,
            hints,
        )
        for position in events.positions_in_truth(wanted, available)
    ]
    several = "threshold" in probability.dims
    event = events.checked_events(xr.Variable.concat(layers, "threshold") if several else layers[0])
    if events.is_opposite(relation, events.relation_of(truth[name], name)):
        event = 1 - event
    if event.chunks and probability.chunks:
        event = event.chunk(probability.chunksizes)
    return xr.Variable(event.dims, event.data).transpose(*probability.dims)
