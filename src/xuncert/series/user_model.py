"""Call the user's own forecasting function at each init, and check what it returns."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xuncert.blocks import is_lazy
from xuncert.cube.dims import space_dims
from xuncert.errors import OptionError
from xuncert.series.schedule import Schedule
from xuncert.typing import Array

UserModel = Callable[[xr.DataArray, xr.DataArray], Any]


def run_user_model(
    model: UserModel, series: xr.DataArray, schedule: Schedule, levels: Array
) -> xr.Variable:
    """Its values along (init, step, ...). A lazy series asks it first whether it has quantiles."""
    call = partial(_call_at_inits, model, schedule, levels)
    if not is_lazy(series):
        return call(series).variable
    places = space_dims(series)
    stand_in = series.isel(dict.fromkeys(places, slice(2)))
    noise = np.random.default_rng(0).uniform(1, 2, stand_in.shape).astype(series.dtype)
    last = schedule._replace(inits=schedule.inits[-1:], valid_time=schedule.valid_time[-1:])
    trial = _call_at_inits(model, last, levels, stand_in.copy(data=noise))
    sizes = dict(trial.sizes) | {"init": len(schedule.inits)}
    template = series.isel(time=0, drop=True).expand_dims(
        {dim: size for dim, size in sizes.items() if dim not in places}
    )
    template = template.transpose(*trial.dims).rename(None)
    return xr.map_blocks(call, series, template=template).variable


def _call_at_inits(
    model: UserModel, schedule: Schedule, levels: Array, series: xr.DataArray
) -> xr.DataArray:
    dims = ("step", *series.dims[1:], "quantile")
    shape = (schedule.step.size, *series.shape[1:], len(levels))
    results = []
    for init, valid in zip(schedule.inits, schedule.valid_time, strict=True):
        times = xr.DataArray(valid, {"step": schedule.step}, name="valid_time")
        result = model(series.isel(time=slice(init + 1)).copy(), times)
        if isinstance(result, xr.DataArray) and set(result.dims) <= set(dims):
            result = _in_order(result, series, dims[:-1], shape[:-1], levels)
        if np.shape(result) not in (shape, shape[:-1]):
            raise OptionError(
                f"model= returned the shape {np.shape(result)}, but must return {shape[:-1]}, "
                f"along {dims[:-1]}; or {shape}, with the quantiles last."
            )
        results.append(np.asarray(result, series.dtype))
    values = np.stack(results)
    coords = series.isel(time=0, drop=True).coords
    return xr.DataArray(values, coords, ("init", *dims)[: values.ndim])


def _in_order(
    result: xr.DataArray,
    series: xr.DataArray,
    dims: Sequence[Any],
    shape: Sequence[int],
    levels: Array,
) -> xr.Variable:
    """A labelled result on the series' places, and repeated along the dims that it lacks."""
    if "quantile" in result.indexes and not np.array_equal(
        np.round(result["quantile"].values, 6), levels.round(6)
    ):
        raise OptionError(
            f"model= returned the levels {result['quantile'].values}. Pass them as levels= too."
        )
    moved = [d for d in dims[1:] if d in result.indexes and d in series.indexes]
    result = result.reindex({dim: series.indexes[dim] for dim in moved})
    sizes = dict(zip(dims, shape, strict=True)) | dict(result.sizes)
    return result.variable.set_dims(sizes)  # type: ignore[no-any-return]
