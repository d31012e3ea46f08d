"""Define `as_forecast`, which converts a user's data to the data model."""

from collections.abc import Callable, Hashable
from typing import Any

import pandas as pd
import xarray as xr

from xuncert.cube.crs import with_crs
from xuncert.cube.dims import ORDER, as_dataset
from xuncert.cube.distribution import CALIBRATION_IDS, as_plain_quantiles, drop_distribution_coords
from xuncert.cube.hints import Hints, document_hints
from xuncert.cube.intake.axes import apply_select, name_axes, without_extra_dims, without_undated
from xuncert.cube.intake.choice import ForecastSource, choose_forecast
from xuncert.cube.intake.names import axis_named, hints_for, names_in
from xuncert.cube.intake.outcomes import with_outcomes
from xuncert.cube.intake.period_edges import with_counted_edges
from xuncert.cube.intake.quantiles import KNOWN_DIMS, with_levels, with_spread
from xuncert.cube.intake.regrid import onto_fitted_grid
from xuncert.cube.intake.sites import with_site_ids
from xuncert.cube.intake.steps import with_steps
from xuncert.cube.intake.table import TABLE_HINTS, from_table, is_wide
from xuncert.cube.intake.variables import fields_of, gather_variables
from xuncert.cube.kinds import PROBABILITIES, QUANTILES, Kind, is_calibration
from xuncert.errors import InputError

_NO_HINTS = Hints.model_construct()


@document_hints
def as_forecast(obj: Any, observed: Any = None, **hints: Any) -> xr.Dataset:
    """Convert a Dataset, DataArray or DataFrame to xuncert's data model.

    Args:
        obj: Quantiles, ensemble members, one value a case, or probabilities, under any of their
            usual names. It is not changed.
        observed: The observations: on the forecast's cases, as a time series, or at stations.
        **hints: Facts that `obj` does not state. They are listed below.

    Returns:
        A Dataset with `forecast([init,] step, y, x, quantile)` and an optional `observed`, or with
        `probability` and an optional `event`. Sites have `site` in place of `y, x`. Lazy data stays
        lazy, and a forecast that is already in the data model comes back as it is.

    Hints:
        {hints}

    Example:
        >>> table = pd.DataFrame({"rain_q10": [1, 2], "rain_q90": [4, 6], "rain_actual": [3, 7]})
        >>> dict(xuncert.as_forecast(table)["forecast"].sizes)
        {'step': 1, 'site': 2, 'quantile': 2}
    """
    given = Hints(**hints) if hints else _NO_HINTS
    if observed is None or not (given.dims or given.select):
        return to_data_model(obj, given, observed, given)
    ours, theirs = names_in(obj), names_in(observed)
    for_observed = hints_for(given, theirs, ours)
    return to_data_model(obj, hints_for(given, ours, theirs), observed, for_observed)


def to_data_model(obj: Any, given: Hints, observed: Any, for_observed: Hints) -> xr.Dataset:
    """Do the work of `as_forecast`, with separate hints for the forecast and the observations."""
    ds = obj
    if isinstance(obj, pd.DataFrame):
        ds = _with_counted_steps(from_table(obj, given), obj)
        given = given.without(*TABLE_HINTS, *(["steps"] if is_wide(ds) else []))
    elif isinstance(obj, xr.DataArray):
        ds = as_dataset(obj, "forecast")
    elif not isinstance(obj, xr.Dataset):
        raise InputError(
            "as_forecast() takes a Dataset, a DataArray or a DataFrame, but got a "
            f"{type(obj).__name__}. For a file, use open_forecast()."
        )
    ds, choice = recognise_forecast(ds, given)
    main = choice.kind.variable
    ds = _with_own_labels(gather_variables(ds, choice, given), choice)
    ds = with_steps(ds, main, given)
    ds = _DIMS_OF_KIND[choice.kind](ds, choice, given, observed is not None or "observed" in ds)
    outcome_hints = given if observed is None else for_observed
    if "model" in ds.variables[main].dims:
        return _in_order(_with_shared_outcomes(ds, choice.kind, observed, outcome_hints))
    ds = with_outcomes(ds, choice.kind, observed, outcome_hints)
    return _in_order(ds) if ds is obj else _main_first(_in_order(ds), main)


def _with_shared_outcomes(ds: xr.Dataset, kind: Kind, observed: Any, hints: Hints) -> xr.Dataset:
    """Several models have one set of observations, even where joining them repeated it."""
    if "observed" in ds and "model" in ds["observed"].dims:
        ds = ds.assign(observed=ds["observed"].max("model", keep_attrs=True))
    models = [with_outcomes(ds.isel(model=0), kind, observed, hints)]
    rest = ds.drop_vars("observed", errors="ignore")
    for k in range(1, ds.sizes["model"]):
        model = with_outcomes(rest.isel(model=k), kind, None, hints)
        models.append(onto_fitted_grid(model, models[0]["forecast"]))
    forecast = xr.Variable.concat([model.variables["forecast"] for model in models], "model")
    return (
        models[0]
        .drop_vars("model", errors="ignore")
        .assign(forecast=forecast)
        .assign_coords(model=ds["model"].values)
    )


def _with_counted_steps(ds: xr.Dataset, table: pd.DataFrame) -> xr.Dataset:
    """Read the periods that a table's step column counts, as `forecastMonth` does."""
    if not {"init", "step"} <= ds.coords.keys() or ds["step"].dtype.kind not in "iuf":
        return ds
    names = [*table.columns, *table.index.names]
    for name in (name for name in names if axis_named(name) == "step"):
        labels = table[name] if name in table.columns else table.index.get_level_values(name)
        if set(ds["step"].values) <= set(labels.unique()):
            ds = with_counted_edges(ds, ds.variables["step"], name)
    return ds


def _with_quantile_dims(
    ds: xr.Dataset, choice: ForecastSource, hints: Hints, has_observed: bool
) -> xr.Dataset:
    ds = with_spread(ds, choice.names[0], hints, has_observed)
    ds = without_extra_dims(ds, "forecast", KNOWN_DIMS)
    if hints.tails:
        ds = drop_distribution_coords(ds).assign(forecast=as_plain_quantiles(ds["forecast"]))
    return with_levels(ds, hints)


def _with_probability_dims(ds: xr.Dataset, *_: Any) -> xr.Dataset:
    return without_extra_dims(ds, "probability", (*ORDER[:-1], "threshold", "category"))


_DIMS_OF_KIND: dict[Kind, Callable[..., xr.Dataset]] = {
    QUANTILES: _with_quantile_dims,
    PROBABILITIES: _with_probability_dims,
}


def recognise_forecast(ds: xr.Dataset, hints: Hints) -> tuple[xr.Dataset, ForecastSource]:
    """Find the forecast's variables, and name their axes and CRS. Reads no data."""
    if is_calibration(ds):
        raise InputError(
            "This is a saved calibration, not a forecast. Apply it to one, with "
            "forecast.uncert.calibrate(xarray.open_dataset(path)) or "
            "`xuncert calibrate FORECAST --calibration FILE`."
        )
    choice = choose_forecast(fields_of(ds, hints), hints)
    main = choice.names[0]
    if empty := [dim for dim, size in ds.variables[main].sizes.items() if not size]:
        raise InputError(f"{main!r} holds no values: its dim {empty[0]!r} is empty.")
    return with_axes(ds, main, hints), choice


def with_axes(ds: xr.Dataset, main: Hashable, hints: Hints) -> xr.Dataset:
    """Name the axes and set the CRS. `select=` may use a dim's old name or its new one."""
    ds = apply_select(name_axes(apply_select(ds, hints.select), main, hints.dims), hints.select)
    return with_site_ids(with_crs(without_undated(ds), main, hints.crs))


def _with_own_labels(ds: xr.Dataset, choice: ForecastSource) -> xr.Dataset:
    """If `forecast_raw` was chosen, drop the coordinates that describe the calibrated forecast."""
    main = choice.kind.variable
    attrs = ds.variables[main].attrs
    is_original = f"{main}_raw" in (choice.names[0], choice.stem, attrs.get("long_name"))
    if not is_original or CALIBRATION_IDS in attrs:
        return ds
    return drop_distribution_coords(ds).drop_vars("evaluation", errors="ignore")


def _main_first(ds: xr.Dataset, main: str) -> xr.Dataset:
    """Put the variable `main` first, so that the Dataset lists its dims in that order."""
    variables = {name: ds.variables[name] for name in (main, *ds.data_vars)}
    result = xr.Dataset(variables, attrs=ds.attrs).assign_coords(ds.coords)
    result.encoding = ds.encoding
    return result


def _in_order(ds: xr.Dataset) -> xr.Dataset:
    rank = {dim: i for i, dim in enumerate(ORDER)}
    for variable in ds.variables.values():
        places = [rank.get(str(dim), len(ORDER)) for dim in variable.dims]
        if places != sorted(places):
            return ds.transpose(*ORDER, ..., missing_dims="ignore")
    return ds
