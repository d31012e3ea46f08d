"""Exact order statistics of more values than fit in memory.

Each pass counts the values below a range, and keeps the values within the range. If those are few,
the search ends. If they are many, the pass keeps a histogram instead, and the bin that holds the
k-th smallest value is the next range. Floats sort as their bits do, so each pass settles 16 bits:
a small history takes one pass, float32 at most two, and float64 at most four.

A pass that only takes a sample is cheaper than one that fills a histogram. Unless the data is very
large, the first range is therefore a narrow one around a sample's statistic, and nearly always
holds the answer. If not, the search continues as above.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import Plan, Summary, is_lazy, summaries
from xuncert.stats.jit import add_int32, kernel
from xuncert.typing import Array

_BITS = 16
_BINS = 1 << _BITS
"""The size of a histogram, and the number of values that can always be kept."""
_STANDARD_ERRORS = 3.7
"""Half the width of the range that a sample suggests. The range misses once in 5,000 times."""
_GOLDEN = (math.sqrt(5) - 1) / 2
_BATCH = 2048
_MOST_TO_SAMPLE = 1 << 27
"""Of more lazy cases, even the values within a narrow range would take too much memory."""

Rank = Callable[[int, int], int]


class OrderStatistics(NamedTuple):
    """Both have the shape `(*by, columns)`. `value` is NaN where the rank is not in 1..`total`."""

    value: Array
    total: Array


class _Tally(NamedTuple):
    """What a pass finds in one column.

    Attributes:
        total, below, inside: The number of all values, of values below the range, and within it.
        ends: The range.
        kept: The values within the range that are not yet in `bins`.
        bins: A histogram of the range, once there are too many values to keep.
    """

    total: int
    below: int
    inside: int
    ends: Array
    kept: list[Array]
    bins: Array | None = None


def order_statistics(
    values: Callable[..., Array],
    *inputs: xr.DataArray,
    columns: int,
    rank: Rank,
    by: Sequence[Hashable] = (),
) -> Plan[OrderStatistics]:
    """Per group, one order statistic of each of several quantities.

    Args:
        values: Turns the inputs' rows into a new float array `(columns, cases)`. NaN is ignored.
        inputs: As for `summarise`.
        columns: How many quantities there are.
        rank: Given a column's index and number of values, returns the rank; 1 is the smallest.
        by: The dims to keep.
    """
    sizes = {dim: n for array in inputs for dim, n in array.sizes.items() if dim != "quantile"}
    shape = (*(sizes.pop(dim) for dim in by), columns)
    cases, most = math.prod(sizes.values()), _BINS
    ranges = np.tile([-np.inf, np.inf], (*shape, 1))
    if cases > _BINS and (cases * math.prod(shape[:-1]) <= _MOST_TO_SAMPLE or not is_lazy(*inputs)):
        most = max(_BINS, int(2 * _STANDARD_ERRORS * cases ** (2 / 3)))  # twice a range's values
        sampling = Summary(partial(_sample, values, cases ** (-1 / 3)), list.__add__)
        for group, parts in np.ndenumerate((yield from summaries(sampling, *inputs, by=by))):
            ranges[group] = _likely_ranges(np.concatenate(parts, axis=1), rank)
    result = OrderStatistics(np.full(shape, np.nan), np.zeros(shape, np.int64))
    tallying = Summary(partial(_tally_columns, values, most), partial(_merge_tallies, most))
    while not np.isnan(ranges).all():  # a search that has ended has no range
        given = [xr.DataArray(ranges.copy(), dims=(*by, "column", "end"))]
        tally = yield from summaries(
            tallying, *inputs, by=by, core=("quantile", "column", "end"), given=given
        )
        for index in map(tuple, np.argwhere(~np.isnan(ranges[..., 0])).tolist()):
            own = tally[index[:-1]][index[-1]]
            result.total[index] = own.total
            low, high = ranges[index] = _narrow_range(own, rank(index[-1], own.total))
            if low == high:
                result.value[index], ranges[index] = low, np.nan
    return result


def _sample(values: Callable[..., Array], share: float, *arrays: Array) -> list[Array]:
    rows = [array.take(_sample_indices(len(array), share), axis=0, mode="clip") for array in arrays]
    for each in rows:
        each.flags.writeable = False
    return [values(*rows)]


@lru_cache(maxsize=4)
def _sample_indices(cases: int, share: float) -> Array:
    """One case from each of equal stretches, at golden-ratio offsets that match no grid."""
    stretches = np.arange(math.ceil(share * cases))
    return np.asarray((stretches + stretches * _GOLDEN % 1) * (cases / len(stretches)), np.intp)


def _likely_ranges(sample: Array, rank: Rank) -> list[list[float]]:
    sample.sort()
    ranges = []
    for column, count in enumerate(np.count_nonzero(sample == sample, axis=1).tolist()):
        k = min(max(rank(column, count), 0), count)
        margin = math.ceil(_STANDARD_ERRORS * math.sqrt(k * (count - k) / max(count, 1))) + 2
        low, high = k - 1 - margin, k - 1 + margin
        ranges.append(
            [
                sample[column, low] if low >= 0 else -np.inf,
                sample[column, high] if high < count else np.inf,
            ]
        )
    return ranges


def _tally_columns(values: Callable[..., Array], most: int, *arrays: Array) -> list[_Tally]:
    *rows, ranges = arrays
    columns = np.empty((len(ranges), 0)) if np.isnan(ranges).all() else values(*rows)
    ranges = ranges.astype(columns.dtype)
    counts = _move_to_front(columns, ranges).tolist()
    return [
        _bin_if_many(_Tally(total, below, inside, ends, [column[:inside].copy()]), most)
        for column, ends, (total, below, inside) in zip(columns, ranges, counts, strict=True)
    ]


def _merge_tallies(most: int, first: list[_Tally], second: list[_Tally]) -> list[_Tally]:
    def both(a: _Tally, b: _Tally) -> _Tally:
        inside, bins = a.inside + b.inside, b.bins if a.bins is None else a.bins
        if a.bins is not None and b.bins is not None:
            bins = np.add(a.bins, b.bins, dtype=_count_dtype(inside))
        return _Tally(a.total + b.total, a.below + b.below, inside, a.ends, a.kept + b.kept, bins)

    return [_bin_if_many(both(a, b), most) for a, b in zip(first, second, strict=True)]


def _bin_if_many(tally: _Tally, most: int) -> _Tally:
    if tally.inside <= most or not tally.kept:
        return tally
    dtype = _count_dtype(tally.inside)
    bins = np.zeros(_BINS, dtype) if tally.bins is None else tally.bins.astype(dtype)
    low, _, shift = _binning(tally.ends)
    for part in tally.kept:
        _add_to_bins(part.view(f"i{part.itemsize}"), low, shift, bins)
    return tally._replace(kept=[], bins=bins)


def _count_dtype(most: int) -> np.dtype[np.unsignedinteger]:
    return np.promote_types(np.uint32, np.min_scalar_type(most))


def _narrow_range(tally: _Tally, rank: int) -> tuple[float, float]:
    """The next range to search: one value once the statistic is known, and NaN if none exists."""
    if not 1 <= rank <= tally.total:
        return np.nan, np.nan
    place, dtype = rank - 1 - tally.below, tally.ends.dtype
    if place < 0:
        return -np.inf, np.nextafter(tally.ends[0], -np.inf)
    if place >= tally.inside:
        return np.nextafter(tally.ends[1], np.inf), np.inf
    if tally.bins is None:
        (kept := np.concatenate(tally.kept)).partition(place)
        return kept[place], kept[place]
    low, high, shift = _binning(tally.ends)
    low += int(np.searchsorted(tally.bins.cumsum(dtype=np.int64), place, "right")) << shift
    return _from_key(low, dtype), _from_key(min(low + (1 << shift) - 1, high), dtype)


def _binning(ends: Array) -> tuple[int, int, int]:
    """The keys of a range's ends, and the bits that one bin spans.

    A key is an integer that sorts as the float does: the bits of its magnitude, with its sign.
    """
    sizes = np.abs(ends).view(f"i{ends.itemsize}")
    low, high = np.where(ends < 0, -sizes, sizes).tolist()
    return low, high, max((high - low).bit_length() - _BITS, 0)


def _from_key(key: int, dtype: np.dtype[np.floating]) -> float:
    return math.copysign(np.array(abs(key), f"i{dtype.itemsize}").view(dtype).item(), key)


@kernel
def _add_to_bins(bits: Array, low: int, shift: int, bins: Array) -> None:
    size = np.iinfo(bits.dtype).max
    for i in range(len(bits)):
        sign = bits[i] >> 63
        key = ((bits[i] & size) ^ sign) - sign
        bins[np.uint64(key - low) >> np.uint64(shift)] += 1


@kernel
def _move_to_front(columns: Array, ranges: Array) -> Array:
    """Move each column's values that are within its range to the front of the column.

    The processor cannot predict which values those are, so the code does not branch on them.
    They are few, so their flags are skipped eight at a time.

    Returns:
        Per column, the number of all values, of values below the range, and of values within it.
    """
    counts = np.zeros((len(columns), 3), np.int64)
    flags, occupied = np.zeros(_BATCH, np.uint8), np.empty(_BATCH // 8 + 1, np.uint64)
    eights = flags.view(np.uint64)
    for j in range(len(columns)):
        column, low, high, inside = columns[j], ranges[j, 0], ranges[j, 1], np.uint64(0)
        for start in range(0, len(column), _BATCH):
            batch = column[start : start + _BATCH]
            total = below = np.int32(0)
            for i in range(len(batch)):
                total = add_int32(total, batch[i] == batch[i])
                below = add_int32(below, batch[i] < low)
                flags[i] = (low <= batch[i]) & (batch[i] <= high)
            count = np.uint64(0)
            for k in range(len(batch) // 8):
                occupied[count] = 8 * k
                count += np.uint64(eights[k] != 0)
            for k in range(count):
                for step in range(8):
                    i = occupied[k] + np.uint64(step)
                    column[inside] = batch[i]
                    inside += np.uint64(flags[i])
            for i in range(len(batch) // 8 * 8, len(batch)):
                column[inside] = batch[i]
                inside += np.uint64(flags[i])
            counts[j, 0] += total
            counts[j, 1] += below
        counts[j, 2] = inside
    return counts
