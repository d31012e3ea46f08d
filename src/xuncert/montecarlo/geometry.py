"""Geometry of points and cells: positions, distances and spatial blocks.

A site is a point with the coordinates `x` and `y`. Its position is a row of Cartesian coordinates,
between which distances are Euclidean: see `metric_positions`.
"""

import math

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from xuncert.cube.grid import EARTH_RADIUS, is_geographic, map_axis, site_positions
from xuncert.typing import Array


def make_sites(like: xr.Dataset, x: Array, y: Array) -> xr.Dataset:
    """Make a Dataset of sites at `x`, `y`, in the CRS of `like`."""
    coords = {name: ("site", v, like[name].attrs) for name, v in (("x", x), ("y", y))}
    crs = {"spatial_ref": like["spatial_ref"].variable} if "spatial_ref" in like.coords else {}
    return xr.Dataset(coords=coords | crs)


def metric_positions(sites: xr.Dataset) -> Array:
    """A row per site: `(x, y)` in the CRS's units, or for degrees `(x, y, z)` in metres."""
    return site_positions(sites) * (EARTH_RADIUS if is_geographic(sites) else 1)


def shift_sites(sites: xr.Dataset, east: Array, north: Array) -> xr.Dataset:
    """Move the sites by distances in the units of `metric_positions`."""
    x, y = sites["x"].values, sites["y"].values
    if is_geographic(sites):
        north = np.degrees(north / EARTH_RADIUS)
        east = np.degrees(east / EARTH_RADIUS) / np.cos(np.radians(y))
    return make_sites(sites, x + east, y + north)


def cell_size(grid: xr.Dataset) -> float:
    """The shorter side of a cell, in the units of `metric_positions`."""
    side = np.fmin(map_axis(grid, "x").spacing, map_axis(grid, "y").spacing)
    return float(math.radians(side) * EARTH_RADIUS if is_geographic(grid) else side)


def block_ids(positions: Array, size: float, offset: Array | float = 0.0) -> Array:
    """Number the square blocks of side `size` from 0, and give each position's block.

    `offset` shifts the blocks' origin, as a fraction of a block.
    """
    return distinct_row_ids(np.floor((positions - positions.min(axis=0)) / size + offset))


def distinct_row_ids(rows: Array) -> Array:
    """Number the distinct rows from 0 in sorted order, and give each row's number."""
    order = np.lexsort(rows.T)
    numbers = np.zeros(len(rows), np.intp)
    numbers[order[1:]] = np.cumsum((rows[order[1:]] != rows[order[:-1]]).any(axis=1))
    return numbers


def project_to_plane(positions: Array) -> Array:
    """Project positions on the globe onto the tangent plane at their centre.

    Positions that are planar already, or that cover much of the globe, are returned unchanged.
    """
    centre = positions.mean(axis=0)
    if positions.shape[1] == 2 or (positions @ centre).min() < 0.5 * centre @ centre:
        return positions
    east = np.cross([0, 0, 1], centre) if centre[:2].any() else np.array([1.0, 0, 0])
    axes = np.array([east, np.cross(centre, east)])
    axes /= np.linalg.norm(axes, axis=1)[:, None]
    return np.asarray(np.einsum("ij,kj->ik", positions, axes))


def held_out_distances(positions: Array, fold_of: Array, tested: Array) -> Array:
    """The distance from each `tested` sample to the nearest one in another fold, fold by fold."""
    found = []
    for fold in np.unique(fold_of):
        tree = KDTree(positions[fold_of != fold], balanced_tree=False)
        found.append(tree.query(positions[tested[fold_of[tested] == fold]])[0])
    return np.concatenate(found)
