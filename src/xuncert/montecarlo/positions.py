"""Map without covariates: the coordinates take their place, on a grid around the points."""

import math

import numpy as np
import xarray as xr

from xuncert.cube.grid import EARTH_RADIUS, is_geographic, map_axis, wrap_longitude
from xuncert.errors import LimitError
from xuncert.montecarlo.geometry import make_sites

MAX_GRID_CELLS = 100_000_000
_CELLS_ACROSS = 150


def position_layers(places: xr.Dataset, samples: xr.Dataset) -> xr.Dataset:
    """The layers `easting` and `northing` of sites or of a grid. NaN where a layer has no value.

    Longitudes run on without a jump around the `samples`, which may straddle the date line.
    """
    east, north = places["x"].astype(np.float64), places["y"].astype(np.float64)
    if is_geographic(samples):
        known = samples.isel(site=np.isfinite(samples["x"].values))
        middle = map_axis(known, "x").centres[[0, -1]].mean()
        east = wrap_longitude(east - middle) + middle
    zero = 0 * north + 0 * east  # at every place, and NaN where a layer has a gap
    for layer in places.values():
        zero = zero.where(layer.notnull())
    layers = {"easting": (zero + east).variable, "northing": (zero + north).variable}
    return xr.Dataset(layers, places.coords).transpose(..., *(d for d in "yx" if d in places.dims))


def grid_around(sites: xr.Dataset, cell_size: float | None) -> xr.Dataset:
    """An empty north-up grid that covers the sites. `cell_size` is in metres for degrees."""
    x, y = (map_axis(sites, name).centres[[0, -1]] for name in "xy")
    if cell_size is None:
        rough = (max(np.ptp(x), np.ptp(y)) or 1.0) / _CELLS_ACROSS
        power = 10.0 ** math.floor(math.log10(rough))
        side = power * max(step for step in (1, 2, 5) if step <= rough / power + 1e-9)
    else:
        side = math.degrees(cell_size / EARTH_RADIUS) if is_geographic(sites) else cell_size
    columns, rows = (np.floor(ends / side) + np.array([-1, 2]) for ends in (x, y))
    if (count := np.ptp(columns) * np.ptp(rows)) > MAX_GRID_CELLS:
        raise LimitError(
            f"cell_size={cell_size:g} gives {count:,.0f} cells, past the limit of "
            f"{MAX_GRID_CELLS:,}. Give it in the units of the CRS, or in metres for degrees."
        )
    x, y = side * (np.arange(*columns) + 0.5), side * (np.arange(*rows)[::-1] + 0.5)
    y = y[np.abs(y) < 90] if is_geographic(sites) else y
    like = make_sites(sites, x[:0], x[:0])
    axes = {"y": ("y", y, like["y"].attrs), "x": ("x", x, like["x"].attrs)}
    return like.drop_dims("site").assign_coords(axes)
