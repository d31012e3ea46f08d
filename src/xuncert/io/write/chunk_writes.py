"""Write an array's chunks directly to their byte positions in a file, from any worker.

Chunks do not overlap, so writers need no lock. A task that runs twice, or is killed and run again,
leaves the same file.
"""

import math
import mmap
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xuncert.blocks import on_threads, thread_count
from xuncert.blocks.pieces import cut
from xuncert.typing import Array

Corner = tuple[int, ...]


class DiskArray(NamedTuple):
    """A C-ordered array that starts at byte `offset` of an existing file."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def put(self, values: Array, corner: Corner, threads: int = 1) -> None:
        """Write `values` with their first element at `corner`, a cache-sized piece at a time."""
        # Pieces follow the order in memory, so that a transposed array is still read just once.
        axes = np.argsort([-abs(stride) for stride in values.strides], kind="stable")
        pieces = [
            tuple(piece[i] for i in np.argsort(axes))
            for piece in cut([values.shape[axis] for axis in axes], 1)
        ]

        def put_piece(piece: tuple[slice, ...]) -> None:
            start = tuple(first + part.start for first, part in zip(corner, piece, strict=True))
            self._put_runs(np.ascontiguousarray(values[piece], self.dtype), start)

        on_threads(put_piece, pieces, threads)

    def memory_map(self) -> Array:
        """Map the array read-only. Pages that are read stay in memory until the map is dropped."""
        with self.path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray(self.shape, self.dtype, memory, self.offset)

    def _put_runs(self, values: Array, corner: Corner) -> None:
        """Write `values` as runs of bytes that are contiguous in the file."""
        partial_axes = [axis for axis, size in enumerate(self.shape) if values.shape[axis] < size]
        outer = values.shape[: max(partial_axes, default=0)]
        steps = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        starts = np.array(np.dot(corner, steps))
        for size, step in zip(outer, steps, strict=False):
            starts = np.add.outer(starts, step * np.arange(size))
        positions = self.offset + np.ravel(starts) * self.dtype.itemsize
        runs = values.reshape(len(positions), -1)
        with self.path.open("r+b") as file:
            for position, run in zip(positions.tolist(), runs, strict=True):
                file.seek(position)
                file.write(run.data)


def write_chunks(data: Any, put: Callable[..., None]) -> Any:
    """Call `put(chunk, corner)` on each chunk: lazily for dask, and at once for NumPy."""
    if isinstance(data, np.ndarray):
        return put(data, (0,) * data.ndim, threads=thread_count())
    edges = tuple(np.cumsum((0, *sizes)).tolist() for sizes in data.chunks)
    one_per_chunk = tuple((1,) * count for count in data.numblocks)
    meta = np.empty((0,) * data.ndim, bool)
    return data.map_blocks(
        partial(_store, put, edges), chunks=one_per_chunk, meta=meta, token="write"
    )


def _store(
    put: Callable[..., None], edges: tuple[list[int], ...], chunk: Array, block_id: Corner = ()
) -> Array:
    if chunk.size:
        put(np.asarray(chunk), tuple(e[i] for e, i in zip(edges, block_id, strict=True)))
    return np.ones((1,) * chunk.ndim, bool)
