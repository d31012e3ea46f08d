"""Weighted means of each place's neighbours on a grid, in a time independent of the radius."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from xuncert.stats.jit import inline, kernel
from xuncert.typing import Array


def reach_of(radius: int) -> int:
    """How many cells away the farthest neighbour lies."""
    return 2 * radius


class Neighbourhoods:
    """Places on a raster. A cell may hold any number of them, and a place is not its own neighbour.

    Args:
        rows, columns: Each place's cell, from 0. Without them, no place has neighbours.
    """

    def __init__(self, rows: Array | None = None, columns: Array | None = None) -> None:
        self._cells = None
        if rows is not None and columns is not None:
            self._shape = int(rows.max()) + 1, int(columns.max()) + 1
            cells = (rows.astype(np.int64) * self._shape[1] + columns).ravel()
            is_full = np.array_equal(cells, np.arange(math.prod(self._shape)))
            self._cells = cells[: 0 if is_full else None].astype(np.uint64)

    def around(self, seeds: Array, count: int) -> tuple[Array, "Neighbourhoods"]:
        """The `count` places nearest to each seed, and their neighbourhoods on a small raster."""
        assert self._cells is not None
        cells = self._cells if len(self._cells) else np.arange(math.prod(self._shape))
        rows, columns = np.divmod(cells.astype(np.int64), self._shape[1])
        taken, parts, left = np.zeros(len(cells), bool), [], 0
        for seed in seeds:
            distance = np.maximum(abs(rows - rows[seed]), abs(columns - columns[seed]))
            near = np.argsort(distance, kind="stable")[:count]
            if len(near := near[~taken[near]]):
                taken[near] = True
                row, column = rows[near] - rows[near].min(), columns[near] - columns[near].min()
                parts.append([near, row, column + left])
                left = parts[-1][2].max() + 1 + reach_of(1)
        places, rows, columns = np.concatenate(parts, axis=1)
        return places, Neighbourhoods(rows, columns)

    @property
    def exist(self) -> bool:
        return self._cells is not None

    def sums(self, values: Array, radius: int) -> Array:
        """For `(..., places)` values, the neighbours' sum under a triangular window of height 1."""
        if self._cells is None:
            return np.zeros_like(values)
        planes = np.require(values, requirements=["C", "W"]).reshape(-1, values.shape[-1])
        out = np.empty_like(planes)
        _neighbour_sums(planes, self._cells, *self._shape, radius, out)
        return out.reshape(values.shape)

    def means(
        self, values: Array, weights: Array, radii: Sequence[int], beyond: Array | float
    ) -> Iterator[Array]:
        """The neighbours' weighted mean at each radius, the widest first.

        The next wider mean counts as one more neighbour of weight 1. At the widest radius, `beyond`
        does. So a mean exists everywhere, and fades out smoothly where data ends.
        """
        weighted, mean = values * weights, beyond
        if (weights == (first := weights[(slice(1),) * (weights.ndim - 1)])).all():
            weights = first
        for radius in sorted(radii, reverse=True):
            mean = (self.sums(weighted, radius) + mean) / (self.sums(weights, radius) + 1)
            yield np.asarray(mean)


@kernel
def _neighbour_sums(
    planes: Array, cells: Array, height: int, width: int, radius: int, out: Array
) -> None:
    """Empty `cells` means that there is one place per cell, in the raster's order."""
    half = 2 * radius + 1
    size = height * width if len(cells) else 0
    raster, sums, lines = np.empty(size), np.empty(size), np.empty((3, width + 3 * half))
    for p in range(len(planes)):
        plane, result = planes[p], out[p]
        if not len(cells):
            _triangular_filter(plane, width, half, lines, result)
            continue
        for k in range(size):
            raster[k] = 0.0
        for i in range(len(cells)):
            raster[cells[i]] += plane[i]
        _triangular_filter(raster, width, half, lines, sums)
        for i in range(len(cells)):
            result[i] = sums[cells[i]] + (raster[cells[i]] - plane[i])


@inline
def _triangular_filter(raster: Array, width: int, half: int, lines: Array, out: Array) -> None:
    """Sum under a triangular window, down the columns and then along each finished row.

    A triangle is the double cumulative sum of three spikes, +1, -2 and +1, a half-width apart.
    A cell's own value is left out.
    """
    height, peak = len(raster) // width, 1 / half**2
    lines[:] = 0.0
    slope, line = lines[0], lines[1]
    middle, level = line[half:], line[2 * half :]
    for y in range(height + half - 1):
        for spike in range(3):
            row, weight = y - spike * half, -2.0 if spike == 1 else 1.0
            if 0 <= row < height:
                values = raster[row * width :]
                for x in range(width):
                    slope[x] += weight * values[x]
        for x in range(width):
            level[x] += slope[x]
        if y < half - 1:
            continue
        across, rise, total = lines[2], 0.0, 0.0
        for x in range(width + half - 1):
            rise += level[x] - 2 * middle[x] + line[x]
            total += rise
            across[x] = total
        start = (y - half + 1) * width
        across, own, finished = across[half - 1 :], raster[start:], out[start:]
        for x in range(width):
            finished[x] = across[x] * peak - own[x]
