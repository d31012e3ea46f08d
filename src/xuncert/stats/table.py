"""The value table: each distinct probability, with the weight of its cases and of its events.

Every probability score and fit needs only this, and two tables merge, so one pass serves data of
any size. A table is exact up to a limit of distinct values. Past it, values share fixed bins that
get narrower towards 0 and 1. Which of the two it is depends on all the values together, never on
how they were cut up.
"""

from typing import NamedTuple

import numpy as np

from xuncert.errors import InputError
from xuncert.stats.jit import Array, inline, kernel, lean_kernel

MOST_EXACT = 1 << 20
_MOST_CASES = 1 << 23
_BITS = 12
_ONE = 0x3FF0000000000000
_MIDDLE = 10 << _BITS
_BINS = 16 << _BITS


class Table(NamedTuple):
    """Entries in ascending order. Each spans `low` to `high`, which are equal unless binned."""

    low: Array
    high: Array
    weight: Array
    events: Array
    n_cases: int
    binned: bool = False

    @property
    def value(self) -> Array:
        return (self.low + self.high) / 2 if self.binned else self.low


def exact_limit(cases: int) -> int:
    """The distinct values that a table may keep, in a call on so many cases.

    Exact tables take more memory than the cases themselves, so a large call bins from the start.
    """
    return MOST_EXACT if cases <= _MOST_CASES else 0


def tabulate(limit: int, probability: Array, event: Array, weights: Array | None = None) -> Table:
    """The table of the cases that have a probability, an outcome and a weight above 0."""
    check_cases(probability, event)
    if weights is None and limit:
        keys = _keys(probability.view(f"u{probability.itemsize}"), probability, event)
        keys.sort()
        bits, weight, events = _runs(keys)
        value = bits.view(probability.dtype).astype(np.float64, copy=False)
        return _within(limit, Table(value, value, weight, events, len(keys)))
    if not limit:
        bins = _no_bins()
        count = _bin_cases(probability, event, weights, bins)
        return _from_bins(bins, count)
    assert weights is not None
    used = np.flatnonzero(~np.isnan(probability + event) & (weights > 0))
    used = used[np.argsort(probability[used])]
    value, weight = probability[used].astype(np.float64), weights[used]
    events = weight * event[used]
    size = pool_ties(value, weight, events)
    value = value[:size]
    return _within(limit, Table(value, value, weight[:size], events[:size], len(used)))


def merge(limit: int, *tables: Table) -> Table:
    """The table of all their cases."""
    result, *others = [table for table in tables if table.n_cases] or tables[:1]
    for position, other in enumerate(others):
        if result.binned or other.binned:
            return binned(result, *others[position:])
        value, weight, events = _interleave(*result[1:4], *other[1:4])
        result = Table(value, value, weight, events, result.n_cases + other.n_cases)
        result = _within(limit, result)
    return result


def binned(*tables: Table) -> Table:
    """The table of all their cases, in the fixed bins."""
    bins = _no_bins()
    for table in tables:
        _bin_entries(*table[:4], bins)
    return _from_bins(bins, sum(table.n_cases for table in tables))


def check_cases(probability: Array, event: Array | None = None) -> None:
    """Refuse what is neither missing nor a probability, or an outcome of 0 or 1."""
    if _count_outside(probability.ravel()):
        found = probability[(probability < 0) | (probability > 1)]
        raise InputError(
            f"Probabilities must lie between 0 and 1, but one is {found[0]:.9g}. If they are in "
            'per cent, open them with units="%"; if that value marks missing data, with nodata=.'
        )
    if event is not None and _count_undecided(event.ravel()):
        found = event[(event != 0) & (event != 1) & ~np.isnan(event)]
        raise InputError(
            f"Events must be 0 or 1, but one is {found[0]:.9g}. To make events from measured "
            "values, open them as the observations, with threshold=."
        )


def _within(limit: int, table: Table) -> Table:
    return table if len(table.low) <= limit else binned(table)


def _no_bins() -> Array:
    """A row per bin, with the first four fields of a table."""
    return np.zeros((_BINS, 4))


def _from_bins(bins: Array, n_cases: int) -> Table:
    low, high, weight, events = np.ascontiguousarray(bins[bins[:, 2] > 0].T)
    return Table(low, high, weight, events, n_cases, binned=True)


@kernel
def _count_outside(probability: Array) -> int:
    count = 0
    for i in range(len(probability)):
        count += (probability[i] < 0) | (probability[i] > 1)
    return count


@kernel
def _count_undecided(event: Array) -> int:
    count = 0
    for i in range(len(event)):
        count += (event[i] != 0) & (event[i] != 1) & (event[i] == event[i])
    return count


@kernel
def _keys(bits: Array, probability: Array, event: Array) -> Array:
    """Integers that sort as the probabilities do, with the outcome in the last bit."""
    keys = np.empty(len(bits), bits.dtype)
    count = 0
    for i in range(len(bits)):
        keys[count] = np.uint64(bits[i]) << np.uint64(1) | np.uint64(event[i] == 1)
        count += (probability[i] == probability[i]) & (event[i] == event[i])
    return keys[:count]


@kernel
def _runs(keys: Array) -> tuple[Array, Array, Array]:
    one, size = np.uint64(1), min(len(keys), 1)
    for i in range(1, len(keys)):
        size += keys[i] >> one != keys[i - 1] >> one
    bits, weight, events = np.empty(size, keys.dtype), np.zeros(size), np.zeros(size)
    k = 0
    for i in range(len(keys)):
        k += i > 0 and keys[i] >> one != keys[i - 1] >> one
        bits[k] = keys[i] >> one
        weight[k] += 1
        events[k] += keys[i] & one
    return bits, weight, events


@kernel
def pool_ties(value: Array, weight: Array, events: Array) -> int:
    """Sum the entries of equal ascending values in place, and return how many are left."""
    size = 0
    for i in range(len(value)):
        if size and value[i] == value[size - 1]:
            weight[size - 1] += weight[i]
            events[size - 1] += events[i]
        else:
            value[size], weight[size], events[size] = value[i], weight[i], events[i]
            size += 1
    return size


@kernel
def _interleave(
    a: Array, a_weight: Array, a_events: Array, b: Array, b_weight: Array, b_events: Array
) -> tuple[Array, Array, Array]:
    """Without branches, since which table comes next is as good as random. Neither is empty."""
    room = len(a) + len(b)
    value, weight, events = np.empty(room), np.empty(room), np.empty(room)
    i = j = size = 0
    while i < len(a) or j < len(b):
        m, n = min(i, len(a) - 1), min(j, len(b) - 1)
        first, second = a[m] + 2 * (i - m), b[n] + 2 * (j - n)
        from_a, from_b = first <= second, second <= first
        value[size] = min(first, second)
        weight[size] = from_a * a_weight[m] + from_b * b_weight[n]
        events[size] = from_a * a_events[m] + from_b * b_events[n]
        i, j, size = i + from_a, j + from_b, size + 1
    return value[:size], weight[:size], events[:size]


@inline
def _bin_of(value: float) -> int:
    """Even in log(-log(p)) on each side of a half, by the floats' own bits; 0 and 1 stand apart."""
    near = np.float64(min(value, 1 - value))
    octaves = np.float64(_ONE - np.float64(abs(near)).view(np.int64)) * 2.0**-52
    outwards = int((np.float64(octaves).view(np.int64) - _ONE) >> (52 - _BITS))
    return _MIDDLE - 1 - outwards if value <= 0.5 else min(_MIDDLE + outwards, _BINS - 1)


@inline
def _add(bins: Array, low: float, high: float, weight: float, events: float) -> None:
    k = np.uint64(_bin_of(low))
    bins[k, 0] = min(bins[k, 0], low) if bins[k, 2] > 0 else low
    bins[k, 1] = max(bins[k, 1], high)
    bins[k, 2] += weight
    bins[k, 3] += events


@lean_kernel
def _bin_cases(probability: Array, event: Array, weights: Array | None, bins: Array) -> int:
    count = 0
    for i in range(len(probability)):
        value, weight = np.float64(probability[i]), 1.0 if weights is None else weights[i]
        if not np.isnan(value + event[i]) and weight > 0:
            _add(bins, value, value, weight, weight * event[i])
            count += 1
    return count


@lean_kernel
def _bin_entries(low: Array, high: Array, weight: Array, events: Array, bins: Array) -> None:
    for i in range(len(low)):
        _add(bins, low[i], high[i], weight[i], events[i])
