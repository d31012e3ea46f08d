"""The cells or sites of a map and their values, reduced to as many as a figure can show."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xuncert.blocks import Plan, compute
from xuncert.cube.block_means import block_means
from xuncert.cube.grid import cell_edges, map_axis, site_positions
from xuncert.errors import InputError
from xuncert.io.write.place import Place, place_of
from xuncert.plot.choropleth import span_of, zone_shapes
from xuncert.typing import Array

MAX_CELLS = 600
"""Along each side of a map. A panel in print has about as many pixels."""
MAX_SITES = 50_000


@dataclass(frozen=True)
class Geometry:
    """The places that a map draws. Longitudes are continuous across the date line.

    Attributes:
        dims: Those of the data that lie on the map.
        x, y: The edges of the cells, or the sites, in the CRS's units.
        strides: Along each of `dims`, how many cells or sites one drawn place stands for.
        ranks: For 1-D coordinates, where each row and each column lies from the south-west.
        nearest: For 2-D ones, from `nearest_cells`.
        shapes: For zones, the shape of each. `x` and `y` then only span them.
    """

    place: Place
    dims: tuple[Hashable, ...]
    x: Array
    y: Array
    strides: tuple[int, ...]
    ranks: tuple[Array, ...] = ()
    nearest: Array | None = None
    shapes: Array | None = None

    @property
    def are_sites(self) -> bool:
        return len(self.dims) == 1

    @property
    def remark(self) -> str:
        """What was done to a map that is too large to draw whole."""
        if max(self.strides) == 1:
            return ""
        if self.ranks:
            return "means of {} by {} cells".format(*self.strides)
        return f"one in {math.prod(self.strides)} {'sites' if self.are_sites else 'cells'}"

    def values(self, array: xr.DataArray) -> Plan[xr.DataArray]:
        """`array` in memory, with the map's dims last and matching `x` and `y`."""
        maps = array.variable.transpose(..., *self.dims)
        if self.ranks and "flag_values" in array.attrs:  # a mean of classes is no class
            cells = (
                np.argsort(rank)[::n] for rank, n in zip(self.ranks, self.strides, strict=True)
            )
            data = (yield from compute(maps[..., *cells])).values
        elif self.ranks and max(self.strides) > 1:
            data = yield from block_means(maps, *map(np.floor_divide, self.ranks, self.strides))
        else:
            thinned = maps[..., *(slice(None, None, stride) for stride in self.strides)]
            order = dict(zip(self.dims, map(np.argsort, self.ranks), strict=False))
            data = (yield from compute(thinned)).load().isel(order).values
        if self.nearest is not None:
            flat = data.reshape(*data.shape[:-2], -1)
            data = np.where(self.nearest < 0, np.nan, flat[..., self.nearest])
        coords = {n: c for n, c in array.coords.variables.items() if not {*c.dims} & {*self.dims}}
        data = np.where(np.isfinite(data), data, np.nan)
        return xr.DataArray(data, coords, maps.dims, array.name, array.attrs)


def find_place(array: xr.DataArray) -> Place | None:
    """Where the array lies; None if it is no map. A grid with no coordinates has its indices."""
    coords = array.coords.to_dataset()
    if (place := place_of(coords)) is None and {"y", "x"} <= {*array.dims}:
        place = place_of(xr.Dataset(coords={d: np.arange(array.sizes[d]) for d in "yx"}))
    return place if place is not None and place.axes["x"].ndim and place.axes["y"].ndim else None


def geometry_of(array: xr.DataArray) -> Geometry:
    place = find_place(array)
    if place is None or not place.axes["x"].size or not place.axes["y"].size:
        raise InputError(
            f"A map needs the coordinates x and y, and {array.name or 'this'} has the dims "
            f"{dict(array.sizes)} without them. For scores, keep them with by=['y', 'x']."
        )
    if place.is_grid:
        return _grid(place)
    if (shapes := zone_shapes(array, place)) is not None:
        return Geometry(place, ("site",), *span_of(shapes), (1,), shapes=shapes)
    dims = array[place.x].dims
    most = MAX_SITES if place.is_sites else MAX_CELLS
    strides = tuple(math.ceil(array.sizes[dim] / most) for dim in dims)
    thinned = place.axes.thin(dict(zip(place.axes["x"].dims, strides, strict=True)))
    if not np.isfinite(thinned["x"] + thinned["y"]).any():
        raise InputError("A map needs the coordinates x and y, and here all of them are missing.")
    nearest = None
    x, y = thinned["x"].values, thinned["y"].values
    if not place.is_sites:
        x, y, nearest = nearest_cells(thinned.transpose(*thinned["x"].dims), MAX_CELLS)
    elif np.isfinite(x).all():
        east = map_axis(thinned, "x")
        x = east.centres[np.argsort(east.order)]
    return Geometry(place, dims, x * place.scale("x"), y * place.scale("y"), strides, (), nearest)


def _grid(place: Place) -> Geometry:
    north, east = map_axis(place.axes, "y"), map_axis(place.axes, "x")
    centres = north.centres * place.scale("y"), east.centres * place.scale("x")
    lone = len(north.order) == len(east.order) == 1
    edges = [c + np.array([-0.5, 0.5]) for c in centres] if lone else cell_edges(*centres)
    strides = tuple(math.ceil(len(each) / MAX_CELLS) for each in centres)
    y, x = (np.append(e[:-1:n], e[-1]) for e, n in zip(edges, strides, strict=True))
    ranks = np.argsort(north.order), np.argsort(east.order)
    return Geometry(place, (place.y, place.x), x, y, strides, ranks)


def nearest_cells(axes: xr.Dataset, most: int) -> tuple[Array, Array, Array]:
    """Resample a curvilinear grid to a regular one, by nearest neighbour.

    Drawn as quadrilaterals, cells that straddle a seam or a pole would streak across the map.

    Args:
        axes: `x` and `y`, on the same two dims.
        most: The number of new cells along each side.

    Returns:
        The edges along x and y, and each new cell's flat position in the original, or -1.
    """
    from scipy.spatial import KDTree

    positions = site_positions(_as_sites(axes, axes["x"].values, axes["y"].values))
    known = np.flatnonzero(np.isfinite(positions).all(axis=1))
    own = _as_sites(axes, *(axes[name].values.ravel()[known] for name in "xy"))
    spans = (map_axis(own, name).centres for name in "xy")
    x, y = (np.linspace(span[0], span[-1], most + 1) for span in spans)
    centres = np.meshgrid((x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2)
    distance, nearest = KDTree(positions[known]).query(site_positions(_as_sites(axes, *centres)))
    reach = _reach(positions.reshape(*axes["x"].shape, -1)).ravel()[known]
    return x, y, np.where(distance <= reach[nearest], known[nearest], -1).reshape(most, most)


def _as_sites(axes: xr.Dataset, x: Array, y: Array) -> xr.Dataset:
    pairs = zip("xy", (x, y), strict=True)
    return xr.Dataset(coords={n: ("site", np.ravel(v), axes[n].attrs) for n, v in pairs})


def _reach(positions: Array) -> Array:
    """How far each cell reaches from its centre: a little over half of its diagonal."""
    axes = [axis for axis in (0, 1) if positions.shape[axis] > 1]
    return np.asarray(
        0.6 * np.sqrt(sum((np.gradient(positions, axis=a) ** 2).sum(-1) for a in axes))
    )
