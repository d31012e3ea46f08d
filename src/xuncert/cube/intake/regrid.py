"""Move values to other places: stations to cells, cells to sites, or grid to grid."""

import warnings
from typing import Any

import numpy as np
import xarray as xr

from xuncert.cube.align import align_to, extent_text, take_along
from xuncert.cube.crs import crs_of, parse_crs, transform_points
from xuncert.cube.dims import ORDER, space_dims
from xuncert.cube.distribution import CALIBRATION_IDS
from xuncert.cube.grid import MapAxis, is_geographic, locate_on_axis, map_axis
from xuncert.cube.kinds import forecast_of
from xuncert.errors import GridMismatchError, InputError, OptionError, XuncertWarning
from xuncert.typing import Array

STATIONS_OFF_GRID = "stations_off_grid"
"""The attribute of `observed` that counts the stations that were left out."""
REGRIDDED = "regridded_by"
"""The attribute of a forecast that was brought to its observations' places, and of a fit on it."""


def move_forecast(
    ds: xr.Dataset, places: xr.Dataset | xr.DataArray, method: str | None
) -> xr.Dataset:
    """Bring a forecast, with its other fields, to the grid or the sites of `places`."""
    like, forecast = _places_of(places), forecast_of(ds)
    method = method or ("nearest" if "site" in like.dims else "bilinear")
    try:
        # Every fourth cell is a coarser grid, unless it was selected from a moved forecast.
        align_to(like, forecast, "observed", subset=REGRIDDED in forecast.attrs)
        is_there = space_dims(like) == space_dims(forecast)
    except GridMismatchError:
        is_there = False
    if not is_there:
        if space_dims(forecast) != ("y", "x") or not space_dims(like):
            raise GridMismatchError(
                'grid="observed" needs a gridded forecast, and observations on a grid or at sites.'
            )
        if CALIBRATION_IDS in forecast.attrs:
            raise InputError('grid="observed" takes a raw forecast, and this one is calibrated.')
        moved = {n: _move(a, like, method) for n, a in ds.items() if {"y", "x"} <= set(a.dims)}
        rest = ds.drop_dims(["y", "x"]).drop_vars("spatial_ref", errors="ignore")
        crs = {name: ds.variables[name] for name in ["spatial_ref"] if name in ds.coords}
        ds = rest.assign(moved).assign_coords(crs | dict(like.coords.variables))
    return ds.assign({forecast.name: forecast_of(ds).assign_attrs({REGRIDDED: method}).variable})


def record_regridding(calibration: xr.Dataset, forecast: xr.DataArray) -> xr.Dataset:
    """Keep the places that a history was brought to, so that later forecasts can follow."""
    if REGRIDDED not in forecast.attrs:
        return calibration
    coords = _places_of(forecast).coords.variables
    return calibration.assign_coords(coords).assign_attrs({REGRIDDED: forecast.attrs[REGRIDDED]})


def onto_fitted_grid(ds: xr.Dataset, fitted: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """Bring a forecast to the places that the history, or the calibration's, was brought to."""
    return move_forecast(ds, fitted, fitted.attrs[REGRIDDED]) if REGRIDDED in fitted.attrs else ds


def _places_of(obj: xr.Dataset | xr.DataArray) -> xr.DataArray:
    """An array with only the dims and the coordinates of the map."""
    space = space_dims(obj)
    coords = {
        name: variable
        for name, variable in obj.coords.variables.items()
        if (variable.dims and set(space) >= set(variable.dims)) or name == "spatial_ref"
    }
    return xr.DataArray(np.broadcast_to(False, [obj.sizes[dim] for dim in space]), coords, space)


def _move(array: xr.DataArray, like: xr.DataArray, method: str) -> xr.Variable:
    array = array if array.dtype.kind == "f" else array.astype(np.float32)
    if "site" in like.dims:
        moved = at_nearest_cells(array, like, method)
    else:  # the finer grid is larger, so a chunk takes one map
        single = {dim: 1 for dim in ("init", "step") if dim in array.dims}
        moved = warp_to_grid(array.chunk(single) if array.chunks else array, like, method)
    return moved.variable.transpose(*ORDER, ..., missing_dims="ignore")


def stations_in_cells(stations: xr.DataArray, like: xr.DataArray) -> xr.DataArray:
    """Average the stations in each cell of `like`. A cell with no station is NaN."""
    rows, columns, inside = _cells_of(stations, like)
    if off_grid := int((~inside).sum()):
        note = f"{off_grid} of {len(inside)} stations lie off the forecast's grid"
        warnings.warn(f"{note}, and are left out.", XuncertWarning, stacklevel=2)
    cell_of_station = (rows * like.sizes["x"] + columns)[inside]
    cells, slot_of_station = np.unique(cell_of_station, return_inverse=True)
    values = stations.variable.transpose("site", ...)[inside]
    means = _means(values.values, slot_of_station, len(cells) + 1)
    slots = np.full((like.sizes["y"], like.sizes["x"]), len(cells), np.int32)
    slots.flat[cells] = np.arange(len(cells))
    inputs = [xr.Variable(values.dims, means), xr.Variable(("y", "x"), slots)]
    if like.chunks:
        inputs = [v.chunk({d: like.chunksizes.get(d, -1) for d in v.dims}) for v in inputs]
    result = xr.apply_ufunc(
        _in_slots,
        *inputs,
        input_core_dims=[["site"], []],
        dask="parallelized",
        output_dtypes=[means.dtype],
    )
    return xr.DataArray(result, attrs=stations.attrs | {STATIONS_OFF_GRID: off_grid})


def at_nearest_cells(grid: xr.DataArray, sites: xr.DataArray, method: str) -> xr.DataArray:
    """Sample the grid at the cell that each site lies in; NaN off the grid."""
    if method != "nearest":
        raise OptionError(f"A site takes its cell's value: pass regrid='nearest', not {method!r}.")
    rows, columns, inside = _cells_of(sites, grid)
    cells = {"y": xr.Variable("site", rows), "x": xr.Variable("site", columns)}
    return grid.isel(cells).where(xr.Variable("site", inside))


def warp_to_grid(source: xr.DataArray, like: xr.DataArray, method: str) -> xr.DataArray:
    """Warp `source` to the grid of `like` with GDAL, as `rio.reproject_match` does, but lazily."""
    theirs, ours = _north_up_axes(source), _north_up_axes(like)
    crs = crs_of(source) or crs_of(like) or parse_crs("EPSG:3857")  # no CRS: any plane will do
    target_crs = crs_of(like) or crs
    if is_geographic(source) and is_geographic(like):
        theirs["x"] = _shift_longitudes(theirs["x"], float(ours["x"].centres.mean()))
    _cells_of(_some_centres(like), source, "cell")
    for dim, axis in theirs.items():
        source = take_along(source, dim, axis.order)
    result: xr.DataArray = xr.apply_ufunc(
        _warp,
        (source.chunk(y=-1, x=-1) if source.chunks else source).drop_vars(["y", "x"]),
        kwargs={
            "source": (_affine_transform(theirs), crs.to_wkt()),
            "target": (_affine_transform(ours), target_crs.to_wkt()),
            "shape": (like.sizes["y"], like.sizes["x"]),
            "method": method,
        },
        input_core_dims=[["y", "x"]],
        output_core_dims=[["y", "x"]],
        exclude_dims={"y", "x"},
        keep_attrs=True,
        dask="parallelized",
        output_dtypes=[source.dtype],
        dask_gufunc_kwargs={"output_sizes": {dim: like.sizes[dim] for dim in "yx"}},
    )
    for dim, axis in ours.items():
        result = take_along(result, dim, np.argsort(axis.order))
    return result


def _cells_of(
    points: xr.DataArray, grid: xr.DataArray, what: str = "site"
) -> tuple[Array, Array, Array]:
    """The row and the column of each point, and whether it is on the grid at all."""
    if not all(name in obj.coords for name in "xy" for obj in (points, grid)):
        raise GridMismatchError(
            "To put sites in cells, both need the coordinates x and y. Name the columns with "
            "dims='x=east,y=north'; a curvilinear grid must be regridded first."
        )
    x, y = (np.asarray(points[name].values, np.float64) for name in "xy")
    source, target = crs_of(points), crs_of(grid)
    if source and target and source != target:
        x, y = transform_points(x, y, source, target)
    rows, columns = locate_on_axis(grid, "y", y), locate_on_axis(grid, "x", x)
    inside = (rows >= 0) & (columns >= 0)
    if not inside.any():
        raise GridMismatchError(
            f"No {what} lies on the grid: their x is {x.min():.9g} to {x.max():.9g} and y "
            f"{y.min():.9g} to {y.max():.9g}, but the grid's x is {extent_text(grid, 'x')} and y "
            f"{extent_text(grid, 'y')}. If their CRS differs, pass crs= and observed_crs=."
        )
    return rows.clip(0), columns.clip(0), inside


def _means(values: Array, slots: Array, count: int) -> Array:
    known = np.isfinite(values)
    sums, counts = np.zeros((2, count, *values.shape[1:]))
    np.add.at(sums, slots, np.where(known, values, 0))
    np.add.at(counts, slots, known)
    return np.asarray(sums / np.where(counts, counts, np.nan), values.dtype)


def _in_slots(means: Array, slots: Array) -> Array:
    return means[..., 0, 0, slots] if means.ndim > 1 else means[slots]


def _some_centres(grid: xr.DataArray) -> xr.DataArray:
    """Sample at most 300 x 300 of the cell centres, as sites."""
    x, y = np.meshgrid(*(grid[dim].values[:: grid.sizes[dim] // 300 + 1] for dim in "xy"))
    coords = {"x": ("site", x.ravel()), "y": ("site", y.ravel())}
    crs = {name: grid[name].variable for name in ["spatial_ref"] if name in grid.coords}
    return xr.DataArray(np.zeros(x.size), coords | crs, "site")


def _north_up_axes(grid: xr.DataArray) -> dict[str, MapAxis]:
    """Return the regular axes of a grid, with rows from north to south as GDAL expects."""
    axes = {dim: map_axis(grid, dim) for dim in "yx" if dim in grid.coords and dim in grid.dims}
    if len(axes) < 2 or not all(len(a.centres) > 1 and a.is_regular for a in axes.values()):
        raise GridMismatchError(
            "regrid= and grid= need evenly spaced x and y of two cells or more, in both the "
            "forecast and the observations. Regrid one of them first, for example with xESMF."
        )
    return axes | {"y": MapAxis(axes["y"].order[::-1], axes["y"].centres[::-1])}


def _shift_longitudes(axis: MapAxis, longitude: float) -> MapAxis:
    """Shift an axis by whole turns to near `longitude`. A global axis is cut opposite it."""
    centres = axis.centres if axis.wraps else axis.centres.mean()
    moved = axis.centres + 360 * np.floor((longitude + 180 - centres) / 360)
    order = np.argsort(moved)
    return MapAxis(axis.order[order], moved[order])


def _affine_transform(axes: dict[str, MapAxis]) -> tuple[float, ...]:
    x, y = axes["x"], axes["y"]
    return x.spacing, 0, x.centres[0] - x.spacing / 2, 0, y.spacing, y.centres[0] - y.spacing / 2


def _warp(values: Array, source: Any, target: Any, shape: tuple[int, int], method: str) -> Array:
    from rasterio import Affine
    from rasterio.warp import Resampling, reproject

    layers = np.where(np.isfinite(values), values, np.nan).reshape(-1, *values.shape[-2:])
    out = np.full((len(layers), *shape), np.nan, values.dtype)
    for layer, result in zip(layers, out, strict=True):  # in one call, they would share a mask
        reproject(
            layer,
            result,
            src_transform=Affine(*source[0]),
            src_crs=source[1],
            src_nodata=np.nan,
            dst_transform=Affine(*target[0]),
            dst_crs=target[1],
            dst_nodata=np.nan,
            resampling=Resampling[method],
        )
    return out.reshape(*values.shape[:-2], *shape)
