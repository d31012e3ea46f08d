"""Find the nearest samples of each place: the neighbourhood that it is kriged from.

Places that lie close together have nearly the same neighbours. So a k-d tree is asked once for a
whole tile of them, and each place then chooses among its tile's few candidates.
"""

import itertools

import numpy as np
from scipy.spatial import KDTree

from xuncert.stats.jit import inline, kernel
from xuncert.typing import Array

_TILE_SHARE = 0.15
"""The side of a tile, as a share of the usual distance to the farthest neighbour."""
_MOST_MEASURED = 64
_MOST_TILES_ACROSS = 2**20


def nearest_samples(tree: KDTree, places: Array, count: int) -> tuple[Array, Array]:
    """Find the `count` samples nearest to each place. Of two equally near, the first counts.

    Returns:
        An order of the places, and their `(place, neighbour)` indices in that order. Successive
        places mostly start with the same neighbours, which saves work in `kriging_weights`.
    """
    count = min(count, tree.n)
    thinned = places[:: len(places) // _MOST_MEASURED + 1]
    side = _TILE_SHARE * np.median(tree.query(thinned, [count])[0])
    axes = np.ascontiguousarray(places.T)
    side = max(side, np.ptp(axes, axis=1).max() / (_MOST_TILES_ACROSS - 1)) or 1.0
    cells = ((axes - axes.min(axis=1, keepdims=True)) / side).astype(np.int64)
    tiles = np.ravel_multi_index(tuple(cells), cells.max(axis=1) + 1)
    order = np.argsort(tiles, kind="stable")
    starts = np.flatnonzero(np.diff(tiles[order], prepend=-1))
    places = places[order]
    low, high = np.minimum.reduceat(places, starts), np.maximum.reduceat(places, starts)
    centres = (low + high) / 2
    reach = tree.query(centres, [count])[0][:, 0] + np.linalg.norm(high - low, axis=1)
    found = tree.query_ball_point(centres, reach * (1 + 1e-9), return_sorted=False)
    candidates = np.fromiter(itertools.chain.from_iterable(found), np.int64)
    firsts = np.cumsum([0, *map(len, found)])
    out = np.empty((len(places), count), np.int32)
    _choose(tree.data, places, np.append(starts, len(places)), centres, candidates, firsts, out)
    return order, out


def earlier_samples(positions: Array, wanted: Array, count: int) -> Array:
    """For each `wanted` sample, find the nearest of those before it. -1 fills a short row."""
    out = np.full((len(wanted), count), -1, np.int32)
    start, end = 0, 4 * count
    while start <= wanted.max():
        own = np.flatnonzero((wanted >= start) & (wanted < end))
        tree = KDTree(positions[:end])
        found = tree.query(positions[wanted[own]], range(1, min(4 * count, tree.n) + 1))[1]
        found = np.where(found < wanted[own, None], found, -1)
        first = np.argsort(found < 0, axis=1, kind="stable")[:, :count]
        out[own, : first.shape[1]] = np.take_along_axis(found, first, axis=1)
        start, end = end, 2 * end
    return out


@inline
def _squared_distance(first: Array, i: int, second: Array, j: int) -> float:
    total = 0.0
    for axis in range(first.shape[1]):
        total += (first[i, axis] - second[j, axis]) ** 2
    return total


@kernel
def _choose(
    samples: Array, places: Array, starts: Array, centres: Array, candidates: Array,
    firsts: Array, out: Array,
) -> None:  # fmt: skip
    """Each place takes over the previous one's choice, and swaps its farthest for nearer ones."""
    count = out.shape[1]
    for tile in range(len(centres)):
        own = candidates[firsts[tile] : firsts[tile + 1]]
        squares, chosen = np.empty(len(own)), np.zeros(len(own), np.bool_)
        for j in range(len(own)):
            squares[j] = _squared_distance(centres, tile, samples, own[j])
        own = own[np.argsort(squares)]  # those that every place chooses come first
        chosen[:count] = True
        for i in range(starts[tile], starts[tile + 1]):
            for j in range(len(own)):
                squares[j] = _squared_distance(places, i, samples, own[j])
            while len(own) > count:
                worst, best, far, near = 0, 0, -1.0, np.inf
                for j in range(len(own)):
                    square = squares[j]
                    if chosen[j]:
                        if square > far or (square == far and own[j] > own[worst]):
                            worst, far = j, square
                    elif square < near or (square == near and own[j] < own[best]):
                        best, near = j, square
                if near > far or (near == far and own[best] > own[worst]):
                    break
                chosen[worst], chosen[best] = False, True
            filled = 0
            for j in range(len(own)):
                if chosen[j]:
                    out[i, filled] = own[j]
                    filled += 1
