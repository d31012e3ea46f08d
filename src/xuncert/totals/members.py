"""Members that are made or read a block at a time, so that they are never in memory together.

The blocks depend only on the size of the map and the number of steps, never on the input's chunks.
So sums are taken in one order, and any chunks give the same result to the last bit.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import map_cases, on_threads, thread_count
from xuncert.cube.dims import space_dims
from xuncert.cube.limits import check_limit
from xuncert.errors import OptionError
from xuncert.stats.rows import tidy
from xuncert.totals.views import chunked_view
from xuncert.typing import Array

MAX_MEMBERS = 10_000
BATCH = 100
"""The most members in a block."""
_BLOCK_CASES = 1 << 15
_LEAST_ROWS = 32
"""Rows of a block share the work of drawing a field. Beyond that, wide blocks suit files best."""


class Block(NamedTuple):
    """Some members of one init, at all steps, in a rectangle of cells or a run of sites."""

    init: int
    region: tuple[slice, ...]
    members: slice


@dataclass(frozen=True)
class Members:
    """A source of members.

    Attributes:
        sizes: Of `init`, `step`, and the map's dims, in that order.
        batches: The members that are made together.
        inputs: Each has the map's dims, and may have `init`, `member` and dims of its own.
        make: From a `Block` and each input's part of it, to values `(place, step, member)`. A part
            has the places along its first axis, and then its other dims but `init`.
    """

    sizes: dict[str, int]
    batches: list[slice]
    inputs: Sequence[xr.Variable]
    make: Callable[..., Array]

    @property
    def count(self) -> int:
        return int(self.batches[-1].stop)

    @property
    def space(self) -> dict[str, int]:
        return {dim: size for dim, size in self.sizes.items() if dim not in ("init", "step")}

    @property
    def is_lazy(self) -> bool:
        return any(variable.chunks is not None for variable in self.inputs)

    @property
    def has_members(self) -> list[bool]:
        return ["member" in variable.dims for variable in self.inputs]

    def cuts(self) -> dict[str, list[slice]]:
        """The extents of the blocks along each dim of the map."""
        room, sizes = max(_BLOCK_CASES // self.sizes["step"], 1), self.space
        if len(sizes) == 1:
            return {dim: even_slices(size, room) for dim, size in sizes.items()}
        rows = min(sizes["y"], max(room // sizes["x"], min(_LEAST_ROWS, math.isqrt(room))))
        return {"y": even_slices(sizes["y"], rows), "x": even_slices(sizes["x"], room // rows)}

    def regions(self) -> list[tuple[slice, ...]]:
        return list(itertools.product(*self.cuts().values()))

    def each(self, jobs: Sequence[tuple[Block, Callable[[Array], Any]]]) -> list[Any]:
        """Call each function on its block's values: through dask if an input is lazy."""
        if self.is_lazy:
            from dask.base import compute

            return list(compute(*self.delayed(jobs)))

        def work(job: tuple[Block, Callable[[Array], Any]]) -> Any:
            block, then = job
            where = dict(zip(self.space, block.region, strict=True))
            where |= {"init": slice(block.init, block.init + 1), "member": block.members}
            parts = (self._arranged(v.isel(where, missing_dims="ignore")) for v in self.inputs)
            return _make_block(self.make, block, then, *(part.values for part in parts))

        return on_threads(work, jobs, thread_count())

    def delayed(self, jobs: Sequence[tuple[Block, Callable[[Array], Any]]]) -> list[Any]:
        """`each`, as dask's delayed results."""
        from dask.delayed import delayed

        cuts = self.cuts() | {"member": self.batches}
        chunks: dict[Any, Any] = {
            dim: tuple(s.stop - s.start for s in each) for dim, each in cuts.items()
        }
        numbers = {dim: {s.start: i for i, s in enumerate(each)} for dim, each in cuts.items()}
        grids = []
        for variable in map(self._arranged, self.inputs):
            data = chunked_view(variable, {"init": 1, **chunks}).data
            grids.append((variable, data.to_delayed(optimize_graph=False)))
        results = []
        for block, then in jobs:
            starts = zip(cuts, (*block.region, block.members), strict=True)
            at: dict[Any, int] = {dim: numbers[dim][part.start] for dim, part in starts}
            parts = (
                grid[min(block.init, len(grid) - 1), *(at.get(dim, 0) for dim in variable.dims[1:])]
                for variable, grid in grids
            )
            task = partial(_make_block, self.make, block, then)
            results.append(delayed(task, name="members", pure=False, traverse=False)(*parts))
        return results

    def _arranged(self, variable: xr.Variable) -> xr.Variable:
        others = (dim for dim in variable.dims if dim not in ("init", *self.space))
        arranged: xr.Variable = variable.set_dims(("init", *self.space, *others))
        return arranged


def _make_block(
    make: Callable[..., Array], block: Block, then: Callable[[Array], Any], *parts: Array
) -> Any:
    places = math.prod(part.stop - part.start for part in block.region)
    flat = (np.reshape(p, (places, *p.shape[1 + len(block.region) :])) for p in parts)
    return then(make(block, *map(read_only, flat)))


def read_only(array: Array) -> Array:
    """Contiguous and read-only, so that numba compiles one version of a kernel per dtype."""
    array = np.ascontiguousarray(array).view()
    array.flags.writeable = False
    return array


def even_slices(size: int, most: int) -> list[slice]:
    """The fewest slices of at most `most`. All but the last are equally long, as Zarr requires."""
    length = math.ceil(size / math.ceil(size / most))
    return [slice(start, min(start + length, size)) for start in range(0, size, length)]


def sizes_of_cases(array: xr.DataArray) -> dict[str, int]:
    """`Members.sizes` for an array. A missing `init` or `step` counts as one."""
    return {dim: array.sizes.get(dim, 1) for dim in ("init", "step", *space_dims(array))}


def checked_count(count: object) -> int:
    """The number of members that a user asks for."""
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
        raise OptionError(f"n= is a number of members, 1 or more, but got {count!r}.")
    check_limit(int(count), MAX_MEMBERS, "members", "Ask for fewer, or draw more with other seeds.")
    return int(count)


def checked_seed(seed: object) -> int:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise OptionError(f"seed= is a whole number, 0 or more, but got {seed!r}.")
    return int(seed)


def stored_members(array: xr.DataArray) -> Members:
    """The members of an array with `member`, the map's dims, and perhaps `init` and `step`."""
    variable = array.variable
    variable = variable.set_dims(
        (*(d for d in ("step", "member") if d not in array.dims), *array.dims)
    )
    variable = variable.transpose(..., "step", "member")
    count = checked_count(variable.sizes["member"])
    ends = np.cumsum((0, *variable.chunksizes.get("member", (count,)))).tolist()
    batches = [
        slice(start + part.start, start + part.stop)
        for start, end in itertools.pairwise(ends)
        for part in even_slices(end - start, BATCH)
    ]
    return Members(sizes_of_cases(array), batches, [variable], _as_stored)


def _as_stored(block: Block, values: Array) -> Array:
    return values


def observed_members(observed: xr.DataArray, forecast: xr.DataArray) -> Members:
    """The observations as one member, with NaN where the quantiles or all members are missing."""
    last = "member" if "member" in forecast.dims else "quantile"
    fill, values = partial(_fill_paired, last == "member"), xr.DataArray(forecast.variable)
    outcome, dtype = xr.DataArray(observed.variable), np.result_type(observed.dtype, np.float32)
    return stored_members(map_cases(fill, values, outcome, dtype=dtype, core=(last,)))


def _fill_paired(are_members: bool, forecast: Array, observed: Array, out: Array) -> None:
    known = np.isfinite(forecast).any(axis=1) if are_members else np.isfinite(tidy(forecast)[:, 0])
    out[:] = np.where(known, observed, np.nan)


def on_map(
    members: Members,
    then: Callable[[Array], Array],
    shape: tuple[int, int | None],
    dtype: Any,
    lazy: bool,
) -> Array:
    """`then` of every block, laid out as `(init, step, *map, last)`.

    `then` gives `(place, step, last)`, and `shape` is those two sizes. None keeps the members.
    The result must be `lazy` if an input is.
    """
    steps, last = shape
    cuts = [*members.cuts().values(), members.batches]
    blocks = [
        Block(init, tuple(parts[:-1]), parts[-1])
        for init in range(members.sizes["init"])
        for parts in itertools.product(*cuts)
    ]

    def extent(block: Block) -> tuple[int, ...]:
        *region, own = (part.stop - part.start for part in (*block.region, block.members))
        return (1, steps, *region, last or own)

    if lazy:
        import dask.array as da

        jobs = [(block, partial(_laid_out, then, extent(block))) for block in blocks]
        grid = np.empty(len(blocks), object)
        for k, result in enumerate(members.delayed(jobs)):
            grid[k] = da.from_delayed(result, extent(blocks[k]), dtype)
        return da.block(grid.reshape(-1, 1, *map(len, cuts)).tolist())  # type: ignore[no-any-return]
    out = np.empty(
        (members.sizes["init"], steps, *members.space.values(), last or members.count), dtype
    )

    def put(block: Block, values: Array) -> None:
        own = slice(None) if last else block.members
        out[block.init][:, *block.region, own] = _laid_out(then, extent(block), values)[0]

    members.each([(block, partial(put, block)) for block in blocks])
    return out


def _laid_out(then: Callable[[Array], Array], shape: tuple[int, ...], values: Array) -> Array:
    return np.swapaxes(then(values), 0, 1).reshape(shape)
