"""Trace the outlines of sets of cells, as the corners of their rings.

This gives the rings of GDAL's polygonizer. It looks only at the cells along each outline, and
releases the GIL, so it is many times as fast on a large map.
"""

from typing import NamedTuple

import numpy as np

from xuncert.stats.jit import kernel
from xuncert.typing import Array

_EAST, _DOWN, _WEST, _UP = range(4)


class Rings(NamedTuple):
    """Closed rings. That around a set comes before those around its holes.

    If rows run from south to north, the first is anticlockwise, and the others are clockwise.

    Attributes:
        rows, columns: The positions of all the corners, among the edges of the cells.
        ends: Where each ring's corners end.
        sets: The number of each ring's set, from 1.
        cells: The row and the column of one cell of that set.
    """

    rows: Array
    columns: Array
    ends: Array
    sets: Array
    cells: tuple[Array, Array]


def rings_of(inside: Array) -> Rings:
    """The rings of each set of cells that are `inside` and share edges."""
    from scipy import ndimage

    padded = np.pad(inside, 1)
    flat, width = padded.ravel(), padded.shape[1]
    sets = ndimage.label(padded)[0].astype(np.int32, copy=False).ravel()
    sides = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    corners = np.empty(3 * len(sides), np.int64)
    ends, cells = np.empty((2, len(sides) // 2), np.int64)
    count = _trace(sets, width, sides, np.zeros(len(flat), bool), corners, ends, cells)
    ends, cells = ends[:count], cells[:count]
    rows, columns = np.divmod(corners[: ends.max(initial=0)] - width - 1, width)
    return Rings(rows, columns, ends, sets[cells], np.divmod(cells - width - 1, width))


@kernel
def _trace(
    sets: Array, width: int, sides: Array, seen: Array, corners: Array, ends: Array, cells: Array
) -> int:
    """Walk around each ring with its set on the right, as seen with the first row on top.

    A corner has the flat position of the cell below it on its right. `sides` are the cells whose
    left side lies on a ring. Returns the number of rings.
    """
    moves = (1, width, -1, -width)
    ahead_on_left = (-width, 0, -1, -width - 1)
    count = total = 0
    for start in sides:
        if seen[start]:
            continue
        is_hole = sets[start] == 0
        cells[count] = start - is_hole
        own, at, heading = sets[cells[count]], start, _DOWN if is_hole else _EAST
        corners[total] = start
        total += 1
        while True:
            if heading in (_DOWN, _UP):
                seen[min(at, at + moves[heading])] = True
            at += moves[heading]
            if sets[at + ahead_on_left[heading]] == own:
                heading = (heading + 3) % 4
            elif sets[at + ahead_on_left[(heading + 1) % 4]] != own:
                heading = (heading + 1) % 4
            else:
                continue
            corners[total] = at
            total += 1
            if at == start:
                break
        ends[count] = total
        count += 1
    return count
