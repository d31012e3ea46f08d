"""Maps of how wrong the forecast's median has been."""

from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike

from xuncert.blocks import Reduction, map_cases, reduce_cases
from xuncert.cube.dims import init_count, space_dims
from xuncert.cube.distribution import drop_distribution_coords
from xuncert.cube.evaluation import evaluation_of
from xuncert.cube.grid import site_positions
from xuncert.cube.interpolation import with_levels_to_score
from xuncert.cube.kinds import outcomes_of, quantiles_of
from xuncert.cube.levels import levels_of
from xuncert.cube.units import units_attr
from xuncert.cube.windows import map_windows
from xuncert.errors import InputError, OptionError
from xuncert.stats import moments
from xuncert.stats.distribution import Position, between, position_of
from xuncert.stats.jit import kernel
from xuncert.stats.rows import TILE, is_value, load_tile, tile_for
from xuncert.typing import Array

DEFAULT_WINDOW = 5
_LEAST_INITS = 3
_STATISTICS = {
    "residual_sd": "standard deviation",
    "residual_mean": "mean",
    "residual_rmse": "root mean square",
}


ERROR_MAPS = list(_STATISTICS)


def residual_maps(ds: xr.Dataset, window: int | None = None) -> xr.Dataset:
    """The SD, mean and root mean square of observed minus median, per step and cell.

    They are taken over the inits. With one init, or with `window`, they are taken over that
    many cells square too, or over as many nearest sites.
    """
    ds = with_levels_to_score(ds)
    forecast, observed = quantiles_of(ds, "A residual map"), outcomes_of(ds, "A residual map")
    fill = partial(fill_residuals, position_of(0.5, levels_of(forecast)))
    residuals = map_cases(fill, forecast, observed, dtype=forecast.dtype)
    if window is None and init_count(ds) > 1:
        finish = partial(_statistics, forecast.dtype)
        reduction = Reduction(_moments, moments.combine, finish, 3, forecast.dtype)
        if residuals.chunks and max(residuals.chunksizes["init"]) < _LEAST_INITS:
            # A chunk's moments would be larger than its residuals, and slower to merge.
            residuals = residuals.chunk(init=max(_LEAST_INITS, 2 * forecast.sizes["quantile"]))
        maps = reduce_cases(reduction, residuals, by=("step", *space_dims(forecast)))
        over = f"{ds.sizes['init']} inits"
    else:
        maps, over = _over_neighbours(residuals, DEFAULT_WINDOW if window is None else window)
    variables = {
        name: xr.Variable(
            maps.dims[:-1],
            maps.data[..., index],
            {"long_name": f"{statistic} of observed minus median, over {over}"}
            | units_attr(forecast),
        )
        for index, (name, statistic) in enumerate(_STATISTICS.items())
    }
    label = {"evaluation": evaluation_of(ds, maps.dims)}
    return xr.Dataset(variables, drop_distribution_coords(maps).coords).assign_coords(label)


def _over_neighbours(residuals: xr.DataArray, window: int) -> tuple[xr.DataArray, str]:
    if not isinstance(window, int | np.integer) or window < 3 or window % 2 == 0:
        raise OptionError(f"window= is an odd number of cells, 3 or more, but got {window!r}.")
    if "init" not in residuals.dims:
        residuals = residuals.drop_vars("init", errors="ignore").expand_dims("init")
    dtype = residuals.dtype
    if space_dims(residuals) not in (("y", "x"), ("site",)):
        raise InputError(
            "With one init, or with window=, residuals are pooled over neighbouring places, but "
            "this forecast has no map. Use a history of several inits, and leave out window=."
        )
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


def fill_residuals(median: Position, q: Array, observed: Array, out: Array) -> None:
    """Observed minus the median of each row; NaN where that is not finite."""
    _subtract_median(q, observed, *median, tile_for(q), out)


@kernel
def _subtract_median(
    q: Array, observed: Array, index: int, share: float, tile: Array, out: Array
) -> None:
    rows = tile.T
    for start in range(0, len(q), TILE):
        outcomes, residuals = observed[start : start + TILE], out[start:]
        load_tile(q[start : start + TILE], tile)
        for i in range(len(outcomes)):
            residual = outcomes[i] - between(rows, i, index, share)
            residuals[i] = residual if is_value(outcomes[i]) else np.nan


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


def _statistics(dtype: DTypeLike, state: Array) -> Array:
    out = np.empty((len(state), 3), dtype)
    _describe(state, out)
    return out


@kernel
def _describe(state: Array, out: Array) -> None:
    for i in range(len(state)):
        count, squares = state[i, moments.WEIGHT], state[i, moments.SQUARES]
        mean = state[i, moments.MEAN] if count > 0 else np.nan
        out[i, 0] = np.sqrt(squares / (count - 1)) if count > 1 else np.nan
        out[i, 1], out[i, 2] = mean, np.sqrt(mean * mean + squares / count)


def _site_statistics(nearest: Array, residuals: Array) -> Array:
    state = _row_moments(residuals[nearest].reshape(len(nearest), -1))
    pooled = _statistics(residuals.dtype, state)
    return np.where(np.isnan(residuals).all(-1, keepdims=True), np.nan, pooled)


def _window_statistics(window: int, padded: Array) -> Array:
    height, width = (size - window + 1 for size in padded.shape[:2])
    out = np.empty((height, width, 3), padded.dtype)
    _windows(np.ascontiguousarray(padded.transpose(0, 2, 1)), window, out)
    return out


@kernel
def _windows(padded: Array, window: int, out: Array) -> None:
    """Each window's statistics, from sums down its columns and then across. NaN cells stay NaN.

    `padded` is `(y, init, x)`, so that the loops along x vectorise.
    """
    halo, width = window // 2, out.shape[1]
    columns, sums = np.empty((3, padded.shape[2])), np.empty((3, width))
    state, known = np.empty((width, 3)), np.empty(width, np.bool_)
    for y in range(len(out)):
        shift, known[:], columns[:], sums[:] = np.nan, False, 0, 0
        for line in padded[y + halo]:
            own = line[halo:]
            for x in range(width):
                known[x] |= not np.isnan(own[x])
            for x in range(width):
                if not np.isnan(shift):
                    break
                shift = own[x]
        counts, totals, squares = columns[0], columns[1], columns[2]
        for lines in padded[y : y + window]:
            for line in lines:
                for x in range(len(line)):
                    value = line[x] - shift
                    counts[x] += 0.0 if np.isnan(value) else 1.0
                    totals[x] += 0.0 if np.isnan(value) else value
                    squares[x] += 0.0 if np.isnan(value) else value * value
        for k in range(3):
            for offset in range(window):
                across, column = sums[k], columns[k, offset:]
                for x in range(width):
                    across[x] += column[x]
        for x in range(width):
            moments.store(state, x, sums[0, x] * known[x], shift, sums[1, x], sums[2, x])
        _describe(state, out[y])


def unobserved_places(maps: xr.Dataset) -> xr.DataArray | None:
    """Where a forecast has no past errors at any step. None unless `maps` holds both."""
    if not {"forecast", "residual_mean"} <= maps.keys():
        return None
    errors, space = maps["residual_mean"], space_dims(maps)
    has_errors = errors.notnull().any([dim for dim in errors.dims if dim not in space])
    one_map = maps["forecast"].isel({d: 0 for d in maps["forecast"].dims if d not in space})
    return one_map.notnull() & ~has_errors
