"""Define `hindcast`, which makes forecasts from each of many past dates of a series."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from xuncert.blocks import is_lazy, map_cases
from xuncert.cube.dims import space_dims
from xuncert.cube.hints import SERIES_HINTS, Hints
from xuncert.cube.levels import DECILES, parse_levels
from xuncert.cube.model import as_forecast
from xuncert.cube.periods import END, START
from xuncert.cube.times import label_type
from xuncert.cube.units import units_attr
from xuncert.errors import OptionError
from xuncert.io.read.series import open_series
from xuncert.io.urls import StorageOptions, with_storage_options
from xuncert.messages import suggestion
from xuncert.products.climatology import with_whole_dim
from xuncert.products.labels import subject_of
from xuncert.products.persistence import LAST_KNOWN, PERSISTENCE
from xuncert.series.models import MODELS, mean_and_sd
from xuncert.series.schedule import Schedule, schedule_of
from xuncert.series.user_model import UserModel, run_user_model
from xuncert.typing import Array


def hindcast(
    series: Any,
    steps: float | Sequence[float],
    *,
    step_unit: str | None = None,
    model: str | UserModel = "auto",
    change: bool = False,
    every: float | None = None,
    levels: Iterable[float] | None = None,
    storage_options: StorageOptions = None,
    **hints: Any,
) -> xr.Dataset:
    """Forecast a series from each of many past dates, with only what was known on that date.

    The last init is the series' last date, so it is the forecast of the future. The others are its
    history: follow this call with `.uncert.calibrate()`.

    Args:
        series: Observations along a time, on a grid or at sites: a DataArray, a Dataset, a table
            or paths. They may have gaps and uneven dates.
        steps: The leads, as in `[1, 2, 3]`.
        step_unit: What steps count, such as `"days"` or `"years"`. By default, the samples.
        model: `"auto"` weighs level, trend, season and persistence by how they did on each place's
            past. `"climatology"`, `"persistence"` and `"trend"` are one of those alone. Or your
            function `model(past, times)`: it gets the series up to an init, with `time` first, and
            the valid times along `step`. It returns the values along `step` and the places, with
            `quantile` last if it has its own spread. With dask, it gets the places in chunks.
        change: Forecast the change from the init's value, such as further subsidence.
        every: The time between inits, in the steps' unit. By default there are about 40 inits, over
            the last three quarters of the series.
        levels: The quantile levels. By default the deciles.
        storage_options: fsspec's options, if the series is at a URL.
        **hints: How to read the series, as for `open_forecast`: `variable=`, `dims=`, `crs=`,
            `units=`, `nodata=` and so on.

    Returns:
        A Dataset with `forecast` and `observed`, lazy if the series is. `persistence` is the last
        value known at each init. The coordinate `tested` is False for a step that the series is too
        short to test; its width is extrapolated from shorter leads.

    Example:
        >>> dates = xr.date_range("2018", periods=72, freq="MS")
        >>> sinking = np.outer(np.arange(72), [-0.5, -1])
        >>> height = xr.DataArray(sinking, {"time": dates, "site": ["a", "b"]})
        >>> ds = xuncert.hindcast(height, [1, 3], step_unit="years", change=True)
        >>> ds["forecast"].sel(quantile=0.5, step=1).isel(init=-1).round().values
        array([ -6., -12.])
        >>> ds["tested"].values
        array([ True, False])
    """
    if not callable(model) and model not in MODELS:
        raise OptionError(f"There is no model {model!r}. {suggestion(str(model), MODELS)}")
    for name in hints.keys() - SERIES_HINTS:
        raise OptionError(f"hindcast() takes no {name}=. {suggestion(name, sorted(SERIES_HINTS))}")
    quantiles = parse_levels(DECILES if levels is None else levels)
    given = Hints(step_unit=step_unit, **hints)
    values = open_series(with_storage_options(series, storage_options), given)
    schedule = schedule_of(values["time"].values, steps, given.step_unit, every)
    values = with_whole_dim(values, "time", schedule.targets.size * len(quantiles))
    ds = _variables(values, schedule, model, bool(change), quantiles)
    ds = _with_labels(ds, values, schedule, bool(change)).assign_coords(quantile=quantiles)
    ds.attrs["model"] = model if isinstance(model, str) else getattr(model, "__name__", "function")
    ds.encoding = values.encoding
    return as_forecast(ds)


def _variables(
    series: xr.DataArray, schedule: Schedule, model: str | UserModel, change: bool, levels: Array
) -> xr.Dataset:
    bare = series.variable
    dims = ("init", "step", *space_dims(series))
    targets = schedule.targets
    if change:  # a first step of no lead gives the level at an init that falls in a gap
        targets = np.column_stack([schedule.times[schedule.inits], targets])
    built_in = model if isinstance(model, str) else "auto"
    mean, sd = (v.transpose(*dims) for v in mean_and_sd(series, schedule, targets, built_in))
    observed = xr.Variable.concat([_at(bare, each) for each in schedule.outcomes.T], "step")
    latest = _running(bare, _last_known, schedule.inits)
    floor = _running(bare, _floor, schedule.inits)
    origin = xr.Variable((), series.dtype.type(0))
    if change:
        at_init = _at(bare, schedule.inits)
        origin = at_init.fillna(mean[:, 0])
        mean, sd = mean[:, 1:], sd[:, 1:]
        observed = observed - at_init
        latest = latest * 0
    if callable(model):
        mean = run_user_model(model, series, schedule, levels)
    if "quantile" in mean.dims:
        forecast = mean - origin
    else:
        inputs = map(xr.DataArray, (mean, sd, floor, origin))
        fill = partial(_fill_quantiles, ndtri(levels))
        width = {"quantile": len(levels)}
        forecast = map_cases(fill, *inputs, dtype=series.dtype, out_core=width).variable
    observed = observed.transpose(*dims)
    if is_lazy(series):
        observed = observed.chunk({dim: forecast.chunksizes[dim] for dim in dims})
    return xr.Dataset({"forecast": forecast, "observed": observed, PERSISTENCE: latest})


def _at(series: xr.Variable, positions: Array) -> xr.Variable:
    """The samples at `positions`, along `init`; NaN at -1."""
    taken = series.isel(time=xr.Variable("init", positions))
    return taken.where(xr.Variable("init", positions >= 0))  # type: ignore[no-any-return]


def _running(series: xr.Variable, state: Callable[[Array], Array], inits: Array) -> xr.Variable:
    """What `state` makes of the samples up to each init."""
    fill = partial(_fill_running, state, inits)
    width = {"init": len(inits)}
    rows = map_cases(fill, xr.DataArray(series), dtype=series.dtype, core=["time"], out_core=width)
    return rows.variable.transpose("init", ...)


def _fill_running(state: Callable[[Array], Array], inits: Array, values: Array, out: Array) -> None:
    out[:] = state(values)[:, inits]


def _last_known(values: Array) -> Array:
    positions = np.where(np.isfinite(values), np.arange(values.shape[1]), 0)
    return np.take_along_axis(values, np.maximum.accumulate(positions, axis=1), 1)


def _floor(values: Array) -> Array:
    """0 for a place that has come down to 0 more than once and never below it, as rain does."""
    is_dry = (values[:, 1:] == 0) & (np.fmax.accumulate(values, axis=1)[:, :-1] > 0)
    often = np.pad(is_dry.cumsum(axis=1) > 1, ((0, 0), (1, 0)))
    return np.where(often & (np.fmin.accumulate(values, axis=1) == 0), 0.0, -np.inf)


def _fill_quantiles(
    probits: Array, mean: Array, sd: Array, floor: Array, origin: Array, out: Array
) -> None:
    np.multiply(sd[:, None], probits.astype(out.dtype), out=out)
    out += (mean - origin)[:, None]
    np.maximum(out, (floor - origin)[:, None], out=out)


def _with_labels(
    ds: xr.Dataset, series: xr.DataArray, schedule: Schedule, change: bool
) -> xr.Dataset:
    inits = series["time"].values[schedule.inits]
    cases = ("init", "step")
    tested = {"long_name": "whether the series is long enough to test this lead"}
    coords: dict[Any, Any] = {
        **series.isel(time=0, drop=True).coords.variables,
        "init": inits,
        "step": schedule.step,
        "valid_time": (cases, schedule.valid_time),
        "tested": ("step", schedule.tested, tested),
    }
    attrs = {key: series.attrs[key] for key in ("standard_name",) if key in series.attrs}
    attrs |= {"long_name": subject_of(series)}
    if change:
        attrs = {"long_name": f"change in {subject_of(series)}"}
    if change and label_type(inits) == "dates":  # so that folds keep overlapping changes together
        starts = np.repeat(inits[:, None], schedule.step.size, axis=1)
        coords |= {START: (cases, starts, {"method": "sum"}), END: (cases, schedule.valid_time)}
    for variable in ds.data_vars.variables.values():
        variable.attrs = attrs | units_attr(series)
    ds[PERSISTENCE].attrs = {"long_name": LAST_KNOWN} | units_attr(series)
    return ds.assign_coords(coords)
