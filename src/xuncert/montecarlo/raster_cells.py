"""Number the cells of a raster, and read the covariates in given cells or at points."""

import numpy as np
import xarray as xr

from xuncert.cube.grid import locate_on_axis, map_axis
from xuncert.typing import Array


def cell_id_parts(domain: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """A row part and a column part, whose sum is a unique id for each cell or site.

    A cell has the same id whether the axes are stored in ascending or descending order.
    """
    if "site" in domain.dims:
        return xr.DataArray(np.arange(domain.sizes["site"]), dims="site"), xr.DataArray(0)
    row, column = (xr.DataArray(np.argsort(map_axis(domain, n).order), dims=n) for n in "yx")
    return row * domain.sizes["x"], column


def cell_ids(grid: xr.Dataset, rows: Array, columns: Array) -> Array:
    by_row, by_column = cell_id_parts(grid)
    return np.asarray(by_row.values[rows] + by_column.values[columns])


def read_cells(rasters: xr.Dataset, rows: Array, columns: Array) -> Array:
    """Read the layers in the given cells, as a float64 array of `(cell, layer)`."""
    cells = {"y": xr.Variable("site", rows), "x": xr.Variable("site", columns)}
    return as_matrix(rasters.drop_vars(list(rasters.coords)).isel(cells).compute())


def read_at_sites(rasters: xr.Dataset, sites: xr.Dataset) -> tuple[Array, Array, Array]:
    """Read the layers in each site's cell. Returns the values (NaN off the grid), rows, columns."""
    rows = locate_on_axis(rasters, "y", sites["y"].values, on_edge="lower")  # as in GDAL
    columns = locate_on_axis(rasters, "x", sites["x"].values)
    inside = (rows >= 0) & (columns >= 0)
    values = np.full((len(rows), len(rasters)), np.nan)
    if inside.any():
        values[inside] = read_cells(rasters, rows[inside], columns[inside])
    return values, rows, columns


def as_matrix(sites: xr.Dataset) -> Array:
    """Stack the variables as the columns of a float64 array."""
    return np.column_stack([array.values.astype(np.float64) for array in sites.values()])
