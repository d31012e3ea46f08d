"""Fast neighbour search: the distance to the nearest sample, among the covariates.

The samples are split into compact leaves. A query measures its distance to every leaf's bounding
box, then searches only the leaves that could hold something nearer. Both loops run along contiguous
float32, which makes this several times as fast as a k-d tree on a handful of covariates.
"""

import math
from typing import NamedTuple

import numpy as np

from xuncert.stats.jit import kernel
from xuncert.typing import Array

_FAR = np.float32(np.inf)
_FAR_BITS = _FAR.view(np.int32)


class Neighbours(NamedTuple):
    """A search index over a set of points.

    Attributes:
        leaves: The points, as `(leaf, axis, point)`. They are relative to `centre` and in multiples
            of `unit`, so that float32 is precise enough.
        low: The lower corner of each leaf's bounding box, `(axis, leaf)`.
        high: The upper corner.
        caps: The most that each axis adds to a squared distance. A cap on an axis of class codes
            makes any two classes equally far apart.
    """

    leaves: Array
    low: Array
    high: Array
    caps: Array
    centre: Array
    unit: float

    @classmethod
    def build(cls, points: Array, caps: Array | None = None) -> "Neighbours":
        centre = points.mean(axis=0)
        unit = float(np.ptp(points, axis=0).max()) or 1.0
        limits = np.full(points.shape[1], _FAR) if caps is None else (caps / unit**2).astype("f4")
        centred = ((points - centre) / unit).astype(np.float32)
        size = 32 * math.ceil(math.sqrt(len(points)) / 32)
        order = np.concatenate(_split(centred, np.arange(len(points)), size, limits))
        members = np.append(order, np.full(-len(order) % size, -1)).reshape(-1, size)
        leaves = centred[np.where(members < 0, order[-1], members)].transpose(0, 2, 1).copy()
        low, high = leaves.min(axis=2).T.copy(), leaves.max(axis=2).T.copy()
        return cls(leaves, low, high, limits, centre, unit)

    def distance(self, queries: Array) -> Array:
        """The distance from each row of `queries` to the nearest point."""
        out = np.empty(len(queries))
        queries = self._normalise(queries)
        _nearest_distances(self.leaves, self.low, self.high, self.caps, queries, out)
        return out * self.unit

    def _normalise(self, queries: Array) -> Array:
        return np.ascontiguousarray(((queries - self.centre) / self.unit).T, np.float32)


def _split(points: Array, members: Array, size: int, caps: Array) -> list[Array]:
    """Halve the points recursively along the widest axis. All leaves but the last are full."""
    if len(members) <= size:
        return [members]
    own = points[members]
    widest = np.minimum(own.var(axis=0), caps).argmax()
    cut = size * math.ceil(len(members) / size / 2)
    members = members[np.argpartition(own[:, widest], cut)]
    return _split(points, members[:cut], size, caps) + _split(points, members[cut:], size, caps)


@kernel
def _nearest_distances(
    leaves: Array, low: Array, high: Array, caps: Array, queries: Array, out: Array
) -> None:
    # Non-negative floats sort like their bits read as integers, and an integer minimum vectorises.
    count, axes, size = leaves.shape
    boxes, squares = np.empty(count, np.float32), np.empty(size, np.float32)
    box_bits, square_bits = boxes.view(np.int32), squares.view(np.int32)
    found = np.empty(len(out), np.int32)
    for i in range(len(out)):
        for leaf in range(count):
            boxes[leaf] = 0
        for axis in range(axes):
            value, cap = queries[axis, i], caps[axis]
            for leaf in range(count):
                gap = value - min(max(value, low[axis, leaf]), high[axis, leaf])
                boxes[leaf] += min(gap * gap, cap)
        nearest_box, first, best = _FAR_BITS, 0, _FAR_BITS
        for leaf in range(count):
            if box_bits[leaf] < nearest_box:
                nearest_box, first = box_bits[leaf], leaf
        for turn in range(count):
            leaf = first + turn - (count if first + turn >= count else 0)
            if box_bits[leaf] >= best:
                continue
            for k in range(size):
                squares[k] = 0
            for axis in range(axes):
                value, cap = queries[axis, i], caps[axis]
                for k in range(size):
                    gap = value - leaves[leaf, axis, k]
                    squares[k] += min(gap * gap, cap)
            for k in range(size):
                best = min(best, square_bits[k])
        found[i] = best
    for i, square in enumerate(found.view(np.float32)):
        out[i] = math.sqrt(square)
