"""The exact share of each cell that outlines enclose, and the cells that lines touch.

Each segment is cut at the cell edges. A piece that rises or falls changes the enclosed share of its
own cell, and of all cells to the east of it in that row. So a running sum of those changes along
each row gives the shares. The work grows with the outlines, and with the cells that they enclose.
"""

from typing import NamedTuple

import numpy as np

from xuncert.cube.limits import check_limit
from xuncert.typing import Array

MAX_PAIRS = 1_000_000_000
"""Of a zone and one of its cells."""
_SLIVER = 1e-6
"""A share this small, beside its zone's largest, is rounding along an edge."""


class Segments(NamedTuple):
    """Straight pieces of outlines. Each end is a row of `x, y`.

    Attributes:
        sign: 1 if the zone lies to the left, -1 if to the right, and 0 for a line or a point.
    """

    start: Array
    end: Array
    zone: Array
    sign: Array

    def where(self, mask: Array) -> "Segments":
        return Segments(*(each[mask] for each in self))


class Cover(NamedTuple):
    """Runs of cells that a zone covers alike. Cells count along rows, from the south-west."""

    zone: Array
    first: Array
    length: Array
    share: Array


def enclosed_cells(segments: Segments, y: Array, x: Array) -> Cover:
    """The cells inside closed outlines. `y` and `x` are the ascending cell edges."""
    rows, columns = len(y) - 1, len(x) - 1
    start, end, zone, sign = _cut(segments, y, x)
    middle = (start + end) / 2
    row = np.searchsorted(y, middle[:, 1], "right") - 1
    inside = (row >= 0) & (row < rows)
    column = (np.searchsorted(x, middle[:, 0], "right") - 1).clip(0, columns - 1)
    west = ((middle[:, 0] - x[column]) / np.diff(x)[column]).clip(0, 1)[inside]
    fall = (sign * (start[:, 1] - end[:, 1]))[inside] / np.diff(y)[row[inside]]
    keys = ((zone * rows + row) * (columns + 1) + column)[inside]
    keys, which = np.unique(np.concatenate([keys, keys + 1]), return_inverse=True)
    share = np.bincount(which, np.concatenate([fall * (1 - west), fall * west])).cumsum()[:-1]
    line, column = np.divmod(keys, columns + 1)
    zone, row = np.divmod(line[:-1], rows)
    largest = np.zeros(segments.zone.max(initial=0) + 1)
    np.maximum.at(largest, zone, share)
    kept = (np.diff(line) == 0) & (share > np.maximum(_SLIVER * largest[zone], 1e-13))
    runs = zone, row * columns + column[:-1], np.diff(column), share.clip(max=1)
    return Cover(*(each[kept] for each in runs))


def touched_cells(segments: Segments, y: Array, x: Array) -> tuple[Cover, Segments]:
    """The cells that lines pass through or points lie in, and the pieces that are on the grid."""
    pieces = _cut(segments, y, x)
    east, north = ((pieces.start + pieces.end) / 2).T
    inside = (east >= x[0]) & (east <= x[-1]) & (north >= y[0]) & (north <= y[-1])
    row, column = (np.searchsorted(e[1:-1], v, "right") for e, v in ((y, north), (x, east)))
    size = (len(y) - 1) * (len(x) - 1)
    keys = np.unique((pieces.zone * size + row * (len(x) - 1) + column)[inside])
    cover = Cover(*np.divmod(keys, size), np.ones_like(keys), np.ones(len(keys)))
    return cover, pieces.where(inside)


def each_cell(cover: Cover) -> tuple[Array, Array, Array]:
    """The zone, the cell and the share of every cell in the runs."""
    check_limit(
        int(cover.length.sum()), MAX_PAIRS, "cells of zones", "Total the zones in several calls."
    )
    shares = np.repeat(cover.share.astype(np.float32), cover.length)
    zones = np.repeat(cover.zone.astype(np.int32), cover.length)
    return zones, _ranges(cover.first, cover.length), shares


def _ranges(first: Array, length: Array) -> Array:
    """`arange(f, f + n)` for each first and length, joined."""
    return np.asarray(np.repeat(first - length.cumsum() + length, length) + np.arange(length.sum()))


def _cut(segments: Segments, y: Array, x: Array) -> Segments:
    """The segments in pieces, none of which crosses a cell edge."""
    start, end = segments.start, segments.end
    everyone = np.arange(len(start))
    owners, along = [everyone, everyone], [np.zeros(len(start)), np.ones(len(start))]
    for a, b, edges in ((start[:, 0], end[:, 0], x), (start[:, 1], end[:, 1], y)):
        first = np.searchsorted(edges, np.minimum(a, b), "right")
        count = (np.searchsorted(edges, np.maximum(a, b), "left") - first).clip(0)
        owners.append(owner := np.repeat(everyone, count))
        along.append((edges[_ranges(first, count)] - a[owner]) / (b - a)[owner])
    owner, t = np.concatenate(owners), np.concatenate(along)
    order = np.lexsort((t, owner))
    owner, t = owner[order], t[order, None]
    points = np.where(t == 1, end[owner], start[owner] + t * (end - start)[owner])
    piece = np.flatnonzero((np.diff(owner) == 0) & (np.diff(t[:, 0]) > 0))
    owner = owner[piece]
    return Segments(points[piece], points[piece + 1], segments.zone[owner], segments.sign[owner])
