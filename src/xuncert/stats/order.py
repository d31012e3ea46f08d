"""Exact order statistics of more values than fit in memory.

Floats order as their bits do, once the sign is folded in. So a histogram over the leading 16
bits finds the bin that holds the k-th smallest, the next pass looks at the next 16 bits of that
bin alone, and so on. As soon as few values are left they are kept as they are, which ends the
search: a small history takes one pass, float32 at most two, and float64 at most four.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from xuncert.blocks import Plan, Summary, computed, summarise
from xuncert.stats.jit import Array, inline, kernel

_BITS = 16
_BINS = 1 << _BITS


@dataclass(frozen=True)
class _Search:
    """What is known of one statistic: its leading bits, and its rank among values with those."""

    known_bits: int = 0
    prefix: int = 0
    rank: int = 0
    value: float | None = None


@dataclass(frozen=True)
class _Candidates:
    """The values that may still be the statistic: their keys while few, else a histogram."""

    dtype: np.dtype[np.floating]
    shift: int
    keys: Array | None = None
    counts: Array | None = None

    def histogram(self) -> Array:
        return (
            _histogram(self.keys, self.shift) if self.keys is not None else np.asarray(self.counts)
        )

    def __len__(self) -> int:
        return len(self.keys) if self.keys is not None else int(self.histogram().sum())


def order_statistics(
    values: Callable[..., Array],
    *inputs: xr.DataArray,
    columns: int,
    rank: Callable[[int, int], int],
    by: Sequence[Hashable] = (),
) -> Plan[xr.Dataset]:
    """Per group, one order statistic of each of several quantities.

    Args:
        values: From the inputs' rows to a float array `(columns, cases)`. NaN is left out.
        inputs: As for `summarise`.
        columns: How many quantities there are.
        rank: From a column's index and its count of values to the rank wanted; 1 is the smallest.
        by: The dims to keep.

    Returns:
        `value` and `count`, with the dims `(*by, "column")`. `value` is NaN where the rank is
        not within 1..count.
    """
    sizes = {dim: size for array in inputs for dim, size in array.sizes.items()}
    shape = tuple(sizes[dim] for dim in by)
    searches = np.full((*shape, columns), _Search())
    counts = np.zeros(searches.shape, np.int64)
    summary = Summary(partial(_gather, values), _merge)
    while any(search.value is None for search in searches.flat):
        given = xr.DataArray(searches.copy(), dims=(*by, "column"))
        found = yield from computed(
            summarise(summary, *inputs, by=by, core=("quantile", "column"), given=[given])
        )
        for index, search in np.ndenumerate(given.values):
            if search.value is None:
                candidates = found.values[index[:-1]][index[-1]]
                if not search.known_bits:
                    counts[index] = len(candidates)
                    search = _Search(rank=rank(index[-1], len(candidates)))
                searches[index] = _narrow(search, candidates)
    result = np.reshape([search.value for search in searches.flat], searches.shape)
    return xr.Dataset({"value": (given.dims, result), "count": (given.dims, counts)}, found.coords)


def _gather(values: Callable[..., Array], *arrays: Array) -> list[_Candidates | None]:
    *rows, searches = arrays
    if all(search.value is not None for search in searches):
        return [None] * len(searches)
    pairs = zip(values(*rows), searches, strict=True)
    return [
        _candidates(column, search) if search.value is None else None for column, search in pairs
    ]


def _candidates(column: Array, search: _Search) -> _Candidates:
    bits = column.view(f"u{column.itemsize}")
    shift = 8 * column.itemsize - search.known_bits - _BITS
    if not search.known_bits and len(column) > _BINS:
        return _Candidates(column.dtype, shift, counts=_leading_histogram(column, bits))
    keys = _matching_keys(column, bits, search.known_bits, np.uint64(search.prefix))
    return _bounded(_Candidates(column.dtype, shift, keys.copy()))


def _bounded(found: _Candidates) -> _Candidates:
    few = len(found) <= _BINS
    return found if few else _Candidates(found.dtype, found.shift, counts=found.histogram())


def _merge(
    first: list[_Candidates | None], second: list[_Candidates | None]
) -> list[_Candidates | None]:
    def both(a: _Candidates, b: _Candidates) -> _Candidates:
        if a.keys is not None and b.keys is not None:
            return _bounded(_Candidates(a.dtype, a.shift, np.concatenate([a.keys, b.keys])))
        return _Candidates(a.dtype, a.shift, counts=a.histogram() + b.histogram())

    return [
        None if a is None or b is None else both(a, b) for a, b in zip(first, second, strict=True)
    ]


def _narrow(search: _Search, found: _Candidates) -> _Search:
    if not 1 <= search.rank <= len(found):
        return _Search(value=np.nan)
    if found.keys is not None:
        key = np.partition(found.keys, search.rank - 1)[search.rank - 1]
        return _Search(value=_from_key(int(key), found.dtype))
    up_to = np.cumsum(found.histogram())
    digit = int(np.searchsorted(up_to, search.rank))
    prefix = search.prefix << _BITS | digit
    if found.shift == 0:
        return _Search(value=_from_key(prefix, found.dtype))
    below = int(up_to[digit - 1]) if digit else 0
    return _Search(search.known_bits + _BITS, prefix, search.rank - below)


def _from_key(key: int, dtype: np.dtype[np.floating]) -> float:
    sign = 1 << (8 * dtype.itemsize - 1)
    bits = key ^ (sign if key & sign else 2 * sign - 1)
    return float(np.array(bits, f"u{dtype.itemsize}").view(dtype))


@inline
def _key(bits: Array, i: int) -> np.uint64:
    """An integer that orders as the float does."""
    top, word = np.uint64(8 * bits.itemsize - 1), np.uint64(bits[i])
    sign = np.uint64(1) << top
    return word ^ (sign | (word >> top) * (sign - np.uint64(1)))


@kernel
def _matching_keys(values: Array, bits: Array, known_bits: int, prefix: np.uint64) -> Array:
    """The keys of the values whose leading bits are `prefix`."""
    rest = np.uint64(8 * bits.itemsize - 1 - known_bits)
    keys = np.empty(len(bits), bits.dtype)
    count = 0
    for i in range(len(bits)):
        if _key(bits, i) >> rest >> np.uint64(1) == prefix and not np.isnan(values[i]):
            keys[count] = _key(bits, i)
            count += 1
    return keys[:count]


@kernel
def _leading_histogram(values: Array, bits: Array) -> Array:
    counts = np.zeros(_BINS, np.int64)
    for i in range(len(bits)):
        counts[_key(bits, i) >> np.uint64(8 * bits.itemsize - _BITS)] += values[i] == values[i]
    return counts


@kernel
def _histogram(keys: Array, shift: int) -> Array:
    counts = np.zeros(_BINS, np.int64)
    for key in keys:
        counts[np.uint64(key) >> np.uint64(shift) & np.uint64(_BINS - 1)] += 1
    return counts
