"""Maps of how wrong the forecast's median has been."""

from functools import partial

import numpy as np
import xarray as xr

from xuncert.blocks import Reduction, map_cases, reduce_cases
from xuncert.cube.dims import observed_of, quantiles_of, space_dims
from xuncert.cube.evaluation import evaluation_of
from xuncert.cube.grid import site_positions
from xuncert.cube.levels import levels_of
from xuncert.cube.windows import map_windows
from xuncert.errors import InputError, OptionError
from xuncert.products.labels import labelled, units_attr
from xuncert.stats import moments
from xuncert.stats.distribution import Position, between, position_of
from xuncert.stats.jit import Array, kernel, lean_kernel
from xuncert.stats.rows import tidy

DEFAULT_WINDOW = 5
_STATISTICS = {
    "residual_sd": "standard deviation",
    "residual_mean": "mean",
    "residual_rmse": "root mean square",
}


def residual_maps(ds: xr.Dataset, window: int | None = None) -> xr.Dataset:
    """The SD, mean and root mean square of observed minus median, per step and cell.

    They are taken over the inits. With one init, or with `window`, they are taken over that
    many cells square too, or over as many nearest sites.
    """
    forecast, observed = quantiles_of(ds, "A residual map"), observed_of(ds, "A residual map")
    fill = partial(_residuals, position_of(0.5, levels_of(forecast)))
    residuals = map_cases(fill, forecast, observed, dtype=forecast.dtype)
    if window is None and ds.sizes.get("init", 1) > 1:
        reduction = Reduction(_moments, moments.combine, _statistics, 3, forecast.dtype)
        maps = reduce_cases(reduction, residuals, by=("step", *space_dims(forecast)))
        over = f"{ds.sizes['init']} inits"
    else:
        maps, over = _over_neighbours(residuals, DEFAULT_WINDOW if window is None else window)
    maps = maps.assign_coords(evaluation=evaluation_of(ds, maps.dims))
    return xr.Dataset(
        {
            name: labelled(
                maps.isel(field=index),
                name,
                f"{statistic} of observed minus median, over {over}",
                **units_attr(forecast),
            )
            for index, (name, statistic) in enumerate(_STATISTICS.items())
        }
    )


def _over_neighbours(residuals: xr.DataArray, window: int) -> tuple[xr.DataArray, str]:
    if not isinstance(window, int | np.integer) or window < 3 or window % 2 == 0:
        raise OptionError(f"window= is an odd number of cells, 3 or more, but got {window!r}.")
    if "init" not in residuals.dims:
        residuals = residuals.drop_vars("init", errors="ignore").expand_dims("init")
    dtype = residuals.dtype
    if "site" not in residuals.dims:
        halo = min(window // 2, max(residuals.sizes["y"], residuals.sizes["x"]))
        function = partial(_window_statistics, 2 * halo + 1)
        maps = map_windows(function, residuals, halo=halo, core="init", size=3, dtype=dtype)
        return maps, f"{window} x {window} cells"
    nearest = _nearest_sites(residuals, window**2)
    maps = xr.apply_ufunc(
        partial(_site_statistics, nearest),
        residuals.chunk(site=-1, init=-1) if residuals.chunks else residuals,
        input_core_dims=[["site", "init"]],
        output_core_dims=[["site", "field"]],
        vectorize=True,
        dask="parallelized",
        output_dtypes=[dtype],
        dask_gufunc_kwargs={"output_sizes": {"field": 3}},
    )
    return maps, f"the {nearest.shape[1]} nearest sites"


def _nearest_sites(residuals: xr.DataArray, count: int) -> Array:
    from scipy.spatial import KDTree

    if not {"x", "y"} <= set(residuals.coords):
        raise InputError(
            "With one init, residuals are pooled over neighbouring sites, but these sites have no "
            "x and y. Add those coordinates, or use a history of several inits."
        )
    positions = site_positions(residuals)
    ranks = np.arange(1, min(count, len(positions)) + 1)
    return np.asarray(KDTree(positions).query(positions, ranks)[1])


def _residuals(median: Position, q: Array, observed: Array, out: Array) -> None:
    _subtract_median(tidy(q), observed, *median, out)


@lean_kernel
def _subtract_median(q: Array, observed: Array, index: int, share: float, out: Array) -> None:
    for i in range(len(q)):
        residual = observed[i] - between(q, i, index, share)
        out[i] = residual if np.isfinite(residual) else np.nan


def _moments(residuals: Array) -> Array:
    return _row_moments(residuals)


@kernel
def _row_moments(residuals: Array) -> Array:
    state = np.empty((len(residuals), 3))
    for row in range(len(residuals)):
        count = shift = total = squares = 0.0
        for value in residuals[row]:
            if not np.isnan(value):
                shift = shift if count else value
                count += 1
                total += value - shift
                squares += (value - shift) ** 2
        moments.store(state, row, count, shift, total, squares)
    return state


def _statistics(state: Array) -> Array:
    count, mean, squares = np.moveaxis(state, -1, 0)
    mean = np.where(count > 0, mean, np.nan)
    variance = squares / np.where(count > 1, count - 1, np.nan)
    return np.stack([np.sqrt(variance), mean, np.sqrt(mean**2 + squares / count.clip(1))], axis=-1)


def _site_statistics(nearest: Array, residuals: Array) -> Array:
    pooled = _statistics(_row_moments(residuals[nearest].reshape(len(nearest), -1)))
    return np.where(np.isnan(residuals).all(-1, keepdims=True), np.nan, pooled)


def _window_statistics(window: int, residuals: Array) -> Array:
    return _statistics(_window_moments(residuals, window))


@kernel
def _window_moments(padded: Array, window: int) -> Array:
    """Sums down each column of the window, then across; a cell with no residual gets none."""
    halo, width = window // 2, padded.shape[1] - window + 1
    state = np.zeros((padded.shape[0] - window + 1, width, 3))
    columns = np.empty((padded.shape[1], 3))
    for y in range(len(state)):
        shift, row = np.nan, state[y]
        for value in padded[y + halo].ravel():
            shift = value if np.isnan(shift) else shift
        columns[:] = 0
        for line in padded[y : y + window]:
            for x in range(len(line)):
                for k in range(line.shape[1]):
                    value = line[x, k] - shift
                    if not np.isnan(value):
                        columns[x, 0] += 1
                        columns[x, 1] += value
                        columns[x, 2] += value * value
        for x in range(width):
            count = total = squares = 0.0
            for near in range(x, x + window):
                count += columns[near, 0]
                total += columns[near, 1]
                squares += columns[near, 2]
            for k in range(padded.shape[2]):
                if not np.isnan(padded[y + halo, x + halo, k]):
                    moments.store(row, x, count, shift, total, squares)
                    break
    return state
