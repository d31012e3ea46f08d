"""Weighted means of each place's neighbours on a raster, at a cost that ignores the radius."""

from collections.abc import Iterator, Sequence

import numpy as np

from xuncert.stats.jit import Array, kernel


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
            self._cells = (rows.astype(np.int64) * self._shape[1] + columns).ravel()

    def sums(self, values: Array, radius: int) -> Array:
        """For `(..., places)` values, the neighbours' sum under a tent of height 1."""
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

        The next wider mean counts as one more neighbour of weight 1, and `beyond` does so for the
        widest. So a mean exists everywhere, and fades out smoothly where data ends.
        """
        weighted, mean = values * weights, beyond
        for radius in sorted(radii, reverse=True):
            mean = (self.sums(weighted, radius) + mean) / (self.sums(weights, radius) + 1)
            yield np.asarray(mean)


@kernel
def _neighbour_sums(
    planes: Array, cells: Array, height: int, width: int, radius: int, out: Array
) -> None:
    """A tent is the double running sum of three spikes: +1, -2 and +1, a half-width apart."""
    half = 2 * radius + 1
    raster, across = np.empty(height * width), np.empty((height, width))
    line, slope, level = np.zeros(width + 3 * half), np.empty(width), np.empty(width)
    for p in range(len(planes)):
        for k in range(len(raster)):
            raster[k] = 0.0
        for i in range(len(cells)):
            raster[cells[i]] += planes[p, i]
        for y in range(height):
            for x in range(width):
                line[2 * half + x] = raster[y * width + x]
            rise = total = 0.0
            for x in range(width + half - 1):
                rise += line[x + 2 * half] - 2 * line[x + half] + line[x]
                total += rise
                if x >= half - 1:
                    across[y, x - half + 1] = total
        for x in range(width):
            slope[x] = level[x] = 0.0
        for y in range(height + half - 1):
            for spike in range(3):
                row, weight = y - spike * half, -2.0 if spike == 1 else 1.0
                if 0 <= row < height:
                    for x in range(width):
                        slope[x] += weight * across[row, x]
            for x in range(width):
                level[x] += slope[x]
            if y >= half - 1:
                finished = raster[(y - half + 1) * width :]
                for x in range(width):
                    finished[x] = level[x]
        peak = 1 / half**2
        for i in range(len(cells)):
            out[p, i] = raster[cells[i]] * peak - planes[p, i]
