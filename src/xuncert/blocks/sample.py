"""A seeded sample of cases that does not depend on the chunks or the order of the dims."""

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np
import xarray as xr

from xuncert.blocks.pieces import Array
from xuncert.blocks.summary import Summary, summarise

_Drawn = tuple[Array, ...]
"""The cases' random keys in ascending order, then their rows of each input."""


def sample_cases(
    *inputs: xr.DataArray,
    size: int,
    seed: int = 0,
    by: Sequence[Hashable] = (),
    core: Sequence[str] = ("quantile",),
) -> xr.DataArray:
    """Draw up to `size` complete cases per group, in one pass and without replacement.

    Each position along each dim has a seeded random number, and a case's key mixes those of its
    positions; the smallest keys are kept. Each entry of the result is a tuple of arrays, one per
    input.
    """
    sizes = {str(d): n for a in inputs for d, n in a.sizes.items() if d not in core}
    salts = [
        xr.DataArray(np.random.PCG64([seed, *dim.encode()]).random_raw(n), dims=dim)
        for dim, n in sizes.items()
    ]
    summary = Summary(partial(_draw, size, len(inputs)), partial(_merge, size), _without_keys)
    return summarise(summary, *inputs, *salts, by=by, core=core)


def _draw(size: int, n_inputs: int, *arrays: Array) -> _Drawn:
    values, salts = arrays[:n_inputs], arrays[n_inputs:]
    keys = sum(salts, np.zeros(len(values[0]), np.uint64))
    keys = (keys ^ (keys >> 32)) * np.uint64(0x9E3779B97F4A7C15)
    finite = [np.isfinite(v).all(axis=tuple(range(1, v.ndim))) for v in values]
    complete = np.flatnonzero(np.logical_and.reduce(finite))
    chosen = complete[_smallest(keys[complete], size)]
    return tuple(array[chosen] for array in (keys, *values))


def _merge(size: int, first: _Drawn, second: _Drawn) -> _Drawn:
    both = [np.concatenate(pair) for pair in zip(first, second, strict=True)]
    chosen = _smallest(both[0], size)
    return tuple(array[chosen] for array in both)


def _smallest(keys: Array, size: int) -> Array:
    kept = np.argpartition(keys, size)[:size] if len(keys) > size else np.arange(len(keys))
    return kept[np.argsort(keys[kept])]


def _without_keys(drawn: _Drawn) -> _Drawn:
    return drawn[1:]
