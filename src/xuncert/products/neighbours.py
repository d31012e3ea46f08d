"""Which places touch, how large they are, and the outline of a set of them.

Places are numbered in map order, and sets of them are labelled from 1.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from scipy import sparse

from xuncert.cube.grid import (
    CellAreas,
    cell_areas,
    cell_edges,
    is_geographic,
    map_axis,
    site_positions,
    wrap_longitude,
)
from xuncert.errors import InputError
from xuncert.products.rings import rings_of
from xuncert.typing import Array

_NEAREST = 8
_REACH = 1.25
_ROUNDING = 1e-4
"""How far single precision may put an edge from the date line, in degrees."""


@dataclass(frozen=True)
class Cells:
    """A grid, whose cells touch where they share an edge."""

    order: tuple[Array, ...]
    y: Array
    x: Array
    edges: tuple[Array, Array]
    areas: CellAreas
    geographic: bool
    wraps: bool

    @property
    def area_units(self) -> str:
        return self.areas.units

    def label(self, at_risk: Array) -> Array:
        from scipy import ndimage

        labels, count = ndimage.label(at_risk)
        if self.wraps:
            seam = labels[(labels[:, 0] > 0) & (labels[:, -1] > 0)][:, [0, -1]]
            labels = _connected_components(count + 1, seam).astype(labels.dtype)[labels]
        return np.asarray(labels)

    def measure(self, places: Array) -> tuple[Array, Array, Array]:
        """The x, y and area of each place."""
        rows, columns = np.divmod(places, len(self.x))
        return self.x[columns], self.y[rows], self.areas.at(rows, columns)

    def outlines(self, labels: Array, chosen: Array) -> list[str]:
        """The GeoJSON geometry of each of the `chosen` labels."""
        polygons: dict[int, list[str]] = {label: [] for label in chosen.tolist()}
        is_chosen = np.isin(np.arange(labels.max() + 1), chosen)
        inside = labels > 0 if is_chosen[1:].all() else is_chosen[labels]
        for columns, x_texts in self._sides_of_date_line:
            for label, polygon in self._polygons(labels[:, columns], inside[:, columns], x_texts):
                polygons[label].append(polygon)
        return [_geometry("Polygon", each) for each in polygons.values()]

    def _polygons(self, labels: Array, inside: Array, x_texts: Array) -> Iterator[tuple[int, str]]:
        """Each polygon with its label. A corner's text is made of the texts of its two edges."""
        rings = rings_of(inside)
        texts = (
            np.column_stack([x_texts[rings.columns], self._y_texts[rings.rows]]).ravel().tolist()
        )
        spans = itertools.pairwise([0, *(2 * rings.ends).tolist()])
        polygons: dict[tuple[int, int], list[str]] = {}
        keys = zip(labels[rings.cells].tolist(), rings.sets.tolist(), strict=True)
        for key, (start, stop) in zip(keys, spans, strict=True):
            polygons.setdefault(key, []).append(f"[{''.join(texts[start:stop])[:-2]}]")
        return ((label, f"[{', '.join(own)}]") for (label, _), own in polygons.items())

    @cached_property
    def _y_texts(self) -> Array:
        y = self.edges[0].clip(-90, 90) if self.geographic else self.edges[0]
        return np.array([f"{each}], " for each in y.tolist()], object)

    @cached_property
    def _sides_of_date_line(self) -> list[tuple[slice | Array, Array]]:
        """The columns on each side that the grid reaches, and the texts of their edges."""
        x = self.edges[1]
        sides = _cut_at_date_line(x, self.wraps) if self.geographic else [(slice(None), x)]
        return [
            (columns, np.array([f"[{each}, " for each in edges.tolist()], object))
            for columns, edges in sides
        ]


@dataclass(frozen=True)
class Sites:
    """Sites. Two touch if each is about as near to the other as to its four nearest neighbours."""

    order: tuple[Array, ...]
    y: Array
    x: Array
    pairs: Array
    geographic: bool
    area_units: str = "km2"

    def label(self, at_risk: Array) -> Array:
        sets = _connected_components(len(at_risk), self.pairs[at_risk[self.pairs].all(axis=1)])
        labels = np.zeros(len(at_risk), np.int32)
        labels[at_risk] = np.unique(sets[at_risk], return_inverse=True)[1] + 1
        return labels

    def measure(self, places: Array) -> tuple[Array, Array, Array]:
        return self.x[places], self.y[places], np.full(len(places), np.nan)

    def outlines(self, labels: Array, chosen: Array) -> list[str]:
        points: dict[int, list[str]] = {label: [] for label in chosen.tolist()}
        x = wrap_longitude(self.x) if self.geographic else self.x
        sites = np.flatnonzero(np.isin(labels, chosen))
        columns = (each[sites].tolist() for each in (labels, x, self.y))
        for label, east, north in zip(*columns, strict=True):
            points[label].append(f"[{east}, {north}]")
        return [_geometry("Point", each) for each in points.values()]


def has_places(field: xr.DataArray) -> bool:
    located = all(name in field.coords and field[name].ndim == 1 for name in "xy")
    return located and ("site" in field.dims or field.sizes["y"] * field.sizes["x"] > 1)


def places_of(field: xr.DataArray) -> Cells | Sites:
    if not has_places(field):
        raise InputError(
            "hotspots() needs to know which places touch, and this forecast has one cell, or no "
            "1-D coordinates x and y. Add those, or regrid it to a regular grid."
        )
    geographic = is_geographic(field)
    if "site" in field.dims:
        y, x = (np.asarray(field[name].values, np.float64) for name in "yx")
        return Sites(
            (np.arange(len(x)),), y, x, _neighbour_pairs(site_positions(field)), geographic
        )
    north, east = map_axis(field, "y"), map_axis(field, "x")
    edges = cell_edges(north.centres, east.centres)
    if east.wraps:  # the two ends meet midway, however the columns are spaced
        seam = (east.centres[0] + east.centres[-1] - 360) / 2
        edges[1][[0, -1]] = seam, seam + 360
    areas = cell_areas(field, *edges)
    order = north.order, east.order
    return Cells(order, north.centres, east.centres, edges, areas, geographic, east.wraps)


def _cut_at_date_line(edges: Array, wraps: bool) -> list[tuple[slice | Array, Array]]:
    """Runs of columns with their edges, within -180 to 180. A column on the line has two parts."""
    count, sliver = len(edges) - 1, min(_ROUNDING, 0.01 * np.diff(edges).max())
    turns = [edges, edges - 360, edges + 360]
    if wraps:  # one run, so that no outline is cut where the grid's ends meet
        turns = [np.concatenate([edges[:-1] - 360, edges[:-1], edges + 360])]
    runs: list[tuple[slice | Array, Array]] = []
    for x in turns:
        if (on_map := np.flatnonzero((x[1:] > sliver - 180) & (x[:-1] < 180 - sliver))).size:
            columns = (
                slice(None) if np.array_equal(on_map % count, range(count)) else on_map % count
            )
            runs.append((columns, x[on_map[0] : on_map[-1] + 2].clip(-180, 180)))
    return runs


def _neighbour_pairs(positions: Array) -> Array:
    from scipy.spatial import KDTree

    ranks = np.arange(1, min(_NEAREST + 1, len(positions)) + 1)
    distances, nearest = KDTree(positions).query(positions, ranks)
    reach = _REACH * distances[:, min(4, len(ranks) - 1)]
    sites, rank = np.nonzero(distances <= np.minimum(reach[:, None], reach[nearest]))
    return np.column_stack([sites, nearest[sites, rank]])


def _connected_components(count: int, pairs: Array) -> Array:
    """Each node's connected set, numbered in the order of their first nodes."""
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1])


def _geometry(kind: str, parts: list[str]) -> str:
    if len(parts) == 1:
        return f'{{"type": "{kind}", "coordinates": {parts[0]}}}'
    return f'{{"type": "Multi{kind}", "coordinates": [{", ".join(parts)}]}}'
