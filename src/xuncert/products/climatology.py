"""Each place's climatology: what was observed there at the same time of year, in other years.

The year that a case is for is always left out, so a climatology never sees the outcome that it is
scored on. A few years make a noisy climatology, and a noisy reference flatters every forecast. So
what is least sure at one place is drawn towards the whole map's, by as much as the map is alike.
"""

import math
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np
import xarray as xr
from scipy.special import ndtri

from xuncert.blocks import Reduction, is_lazy, map_cases, reduce_cases
from xuncert.cube.dims import space_dims
from xuncert.cube.folds import time_order
from xuncert.cube.periods import END, START
from xuncert.cube.times import DAY, label_type, seconds_between
from xuncert.errors import InputError
from xuncert.stats.jit import add_int32, inline, kernel
from xuncert.typing import Array

Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)

LEAST_SAMPLES = 3
MOST_SAMPLES = 120
"""Of more samples, those nearest in the time of year are used, and then in years."""
_WINDOW = 15.5 / 365.25
"""How far, in years, a sample's time of year may be from the case's."""
_SAMPLES_PER_YEAR = 3
"""The days within one year's window count as at most so many independent samples."""
_SHAPE_SAMPLES = 30
"""With so many samples, a place's own shape and that of the map weigh the same."""
_SIZE, _MEAN, _SD, _TIED, _QUANTILES = range(5)
"""Where the fields of `Summary` lie in a kernel's row."""
_CHUNK_VALUES = 1 << 23


class Samples(NamedTuple):
    """Which inits of a history make up the climatology of each case, from the same step.

    Attributes:
        positions: Along (init, step, sample): positions among the history's inits, then -1.
        independent: About how many independent samples a typical case has.
    """

    positions: Array
    independent: float


def samples_for(cases: xr.DataArray, history: xr.DataArray) -> Samples:
    """Choose by the labels alone. Both arrays have the dims `init` and the same `step`."""
    dated = (
        n for n in ("init", "valid_time") if all(_dates(a, n) is not None for a in (cases, history))
    )
    name = next(dated, None)
    pairs = _by_season(cases, history, name) if name else _by_label(cases, history)
    width = max(1, max(len(chosen) for chosen, _ in pairs))
    positions = np.full((len(pairs), width), -1, np.int32)
    for row, (chosen, _) in zip(positions, pairs, strict=True):
        row[: len(chosen)] = chosen
    counts = [count for chosen, count in pairs if len(chosen) >= LEAST_SAMPLES]
    if not counts:
        raise InputError(
            f"A climatology needs at least {LEAST_SAMPLES} observations from the same time of year "
            f"in other years, and the {history.sizes['init']} init(s) here do not hold that many. "
            "Use a history of more years."
        )
    return Samples(
        positions.reshape(cases.sizes["init"], -1, width), 1 / float(np.mean(1 / np.array(counts)))
    )


def _dates(array: xr.DataArray, name: str) -> Array | None:
    """The coordinate along (init, step), if it holds dates that change with the init."""
    if name not in array.coords or "init" not in array[name].dims:
        return None
    labels = along_cases(array, name)
    return labels if label_type(labels) == "dates" else None


def along_cases(array: xr.DataArray, name: str) -> Array:
    """The values of a coordinate, along (init, step). It is small, even if `chunk` made it lazy."""
    sizes = {dim: array.sizes[dim] for dim in ("init", "step")}
    label = array[name].variable.to_base_variable().compute(scheduler="synchronous")
    return np.asarray(label.set_dims(sizes).values)


def _in_years(dates: Array | None) -> tuple[Array, Array]:
    """The first step's dates, of any calendar, as decimal years; and their hours."""
    assert dates is not None
    fields = xr.DataArray(dates[:, 0]).dt
    hours = fields.hour.values + fields.minute.values / 60
    days = fields.dayofyear.values - 1 + hours / 24
    years = fields.year.values + days / fields.days_in_year.values
    return years, hours


def _by_season(cases: xr.DataArray, history: xr.DataArray, name: str) -> list[tuple[Array, int]]:
    """At one step, the inits are as far apart as the valid times. So the steps share a choice."""
    (ours, our_hours), (theirs, hours) = (_in_years(_dates(a, name)) for a in (cases, history))
    apart = np.full((len(ours), cases.sizes["step"]), 0.5)
    if (start := _dates(cases, START)) is not None and (end := _dates(cases, END)) is not None:
        apart = np.maximum(apart, seconds_between(start, end) / (365.25 * DAY) - 0.01)
    has_daily_cycle = len(theirs) > 1 and np.median(np.diff(np.sort(theirs))) * 365.25 < 0.9
    order = np.argsort(theirs % 1)
    seasons = theirs[order] % 1

    @cache
    def choose(init: int, least_gap: float) -> tuple[Array, int]:
        ends = ours[init] % 1 + np.add.outer([-1, 0, 1], [-_WINDOW, _WINDOW])  # round the new year
        near = np.concatenate([order[first:stop] for first, stop in np.searchsorted(seasons, ends)])
        near = near[np.abs(theirs[near] - ours[init]) > least_gap]
        if has_daily_cycle:
            near = near[np.abs((hours[near] - our_hours[init] + 12) % 24 - 12) < 0.75]
        years = theirs[near] - ours[init]
        distance = np.round(np.abs(years - np.round(years)) * 365.25 / 3) + np.abs(years) / 1e4
        kept = np.argsort(distance, kind="stable")[:MOST_SAMPLES]
        return near[kept], min(len(kept), _SAMPLES_PER_YEAR * len(np.unique(np.round(years[kept]))))

    return [choose(init, gap) for (init, _), gap in np.ndenumerate(apart)]


def _by_label(cases: xr.DataArray, history: xr.DataArray) -> list[tuple[Array, int]]:
    """Without dates there is no time of year, and every other init is a sample."""
    dates = _dates(history, "init")
    if dates is not None:
        years = _in_years(dates)[0]
        if (np.abs((years - years[0] + 0.5) % 1 - 0.5) > 2 * _WINDOW).any():
            raise InputError(
                "The history covers several times of year, and the forecast has no date to say "
                "which is its own. Give it an `init`."
            )
    if "init" in cases.coords and (dates is None) != (_dates(cases, "init") is None):
        raise InputError(
            "Of the forecast and its history, only one has dates for its inits, so the forecast's "
            "own year cannot be left out. Label the inits of both alike."
        )
    order, labels, pairs = time_order(history), history["init"].values, []
    may_be_among_them = "init" in cases.coords or cases.sizes["init"] > 1
    for label in cases["init"].values:
        others = order[labels[order] != label] if may_be_among_them else order
        others = others[:: max(1, math.ceil(len(others) / MOST_SAMPLES))]
        pairs += [(others, len(others))] * cases.sizes["step"]
    return pairs


def with_whole_dim(obj: Labelled, dim: str, values_per_place: int) -> Labelled:
    """Lazy data with `dim` in one chunk, and few enough places for a result of that size."""
    if not is_lazy(obj):
        return obj
    room, chunks = max(1, _CHUNK_VALUES // max(values_per_place, obj.sizes[dim])), {dim: -1}
    own = (obj.unify_chunks() if isinstance(obj, xr.Dataset) else obj).chunksizes
    for name in reversed(space_dims(obj)):
        chunks[name] = min(max(own[name]), room)
        room = max(1, room // chunks[name])
    return obj.chunk(chunks)


class Summary(NamedTuple):
    """Statistics of each case's samples, along (init, step, ...). NaN with too few samples.

    Attributes:
        size: How many samples have a value.
        mean, sd: Theirs.
        tied: The largest share of them that equals one of the quantiles, if several do.
        quantiles: Along `quantile`, at the positions that are unbiased for a new outcome.
    """

    size: xr.Variable
    mean: xr.Variable
    sd: xr.Variable
    tied: xr.Variable
    quantiles: xr.Variable


def summarise(values: xr.DataArray, positions: Array, levels: Array) -> Summary:
    """`values` are along a history's `init`, and `positions` is that of `Samples`."""
    rows = _summary_rows(values, positions, levels)
    size, mean, sd, tied = (rows[..., k] for k in range(_QUANTILES))
    return Summary(size, mean, sd, tied, rows[..., _QUANTILES:])


def _summary_rows(values: xr.DataArray, positions: Array, levels: Array) -> xr.Variable:
    """The fields of `Summary`, side by side along `quantile`."""
    inits, steps, width = len(positions), values.sizes["step"], _QUANTILES + len(levels)
    values = with_whole_dim(xr.DataArray(values.variable), "init", inits * steps * width)
    rows = map_cases(
        partial(_fill_summary, positions, np.asarray(levels, np.float64)),
        values.transpose("step", ...),
        xr.DataArray(np.arange(steps), dims="step"),
        dtype=values.dtype,
        core=("init",),
        out_core={"field": inits * width},
    )
    data = rows.data.reshape(*rows.shape[:-1], inits, width)
    return xr.Variable((*rows.dims[:-1], "init", "quantile"), data).transpose("init", ...)


def _fill_summary(positions: Array, levels: Array, values: Array, steps: Array, out: Array) -> None:
    shaped = out.reshape(len(out), len(positions), -1)
    ends = ndtri(1 / (np.arange(1, positions.shape[-1] + 3)))
    _summaries(values, steps, positions, levels, ndtri(levels), ends, shaped)


@kernel
def _summaries(
    values: Array, steps: Array, positions: Array, levels: Array, probits: Array, ends: Array,
    out: Array,
) -> None:  # fmt: skip
    """`ends[n]` is the probit at which the least of n samples stands."""
    drawn = np.empty(positions.shape[-1], values.dtype)
    sample, taken = np.empty(len(drawn)), np.empty(len(drawn), np.int32)
    for place in range(len(values)):
        for init in range(len(positions)):
            n, total, squares, row = 0, 0.0, 0.0, out[place, init]
            for position in positions[init, steps[place]]:
                value = values[place, position]
                if position >= 0 and math.isfinite(value):
                    drawn[n], sample[n], taken[n] = value, value, 0
                    total, n = total + value, n + 1
            for i in range(n if len(levels) else 0):  # sorts, by counts that vectorise
                smaller = np.int32(0)
                for k in range(n):
                    smaller = add_int32(smaller, drawn[k] < drawn[i])
                sample[smaller + taken[smaller]] = drawn[i]
                taken[smaller] += 1
            if n < LEAST_SAMPLES:
                row[:] = np.nan
                continue
            for k in range(n):
                squares += (sample[k] - total / n) ** 2
            row[_SIZE], row[_MEAN], row[_SD] = n, total / n, math.sqrt(squares / (n - 1))
            row[_TIED] = _quantiles(sample[:n], levels, probits, ends[n], row[_QUANTILES:])


@inline
def _quantiles(sample: Array, levels: Array, probits: Array, end: float, out: Array) -> float:
    """The quantiles at Weibull's positions. Returns the largest tied share.

    Past the sample they follow a normal tail only part of the way, since that rests on one value.
    """
    n, most = len(sample), 0
    median = (sample[(n - 1) // 2] + sample[n // 2]) / 2
    for k in range(len(levels)):
        rank = levels[k] * (n + 1) - 1
        if 0 <= rank < n - 1:
            below = int(rank + 1e-9) if rank + 1e-9 < n - 1 else n - 2
            value = sample[below] + max(rank - below, 0) * (sample[below + 1] - sample[below])
        else:
            last, inner = (sample[0], sample[1]) if rank < 0 else (sample[-1], sample[-2])
            stretch = math.sqrt(abs(probits[k] / end))
            value = last if last == inner else median + (last - median) * stretch
            value = max(value, 0.0) if sample[0] >= 0 else value
        out[k], equal = value, 0
        for i in range(n):
            equal += sample[i] == value
        most = max(most, equal)
    return most / n if most > 1 else 0.0


def quantiles(observed: xr.DataArray, samples: Samples, levels: Array) -> xr.Variable:
    """The smoothed quantiles of the climatology.

    A place keeps its mean. Its spread and shape move towards the map's, unless it has ties, as a
    dry place does.
    """
    own = xr.DataArray(_summary_rows(observed, samples.positions, levels))
    means = Reduction(_sum_shapes, np.add, _finish_shapes, own.sizes["quantile"])
    usual = reduce_cases(means, own, by=("init", "step")).rename(field="quantile")
    width = {"quantile": len(levels)}
    smoothed = map_cases(_fill_smoothed, own, usual, dtype=observed.dtype, out_core=width)
    return smoothed.variable


def _sum_shapes(rows: Array) -> Array:
    return _shape_sums(rows)


@inline
def _is_smooth(row: Array) -> bool:
    return bool(row[_TIED] == 0 and row[_SD] > 0)


@kernel
def _shape_sums(rows: Array) -> Array:
    """Over each map's places: 1, log SD, its square, its noise, and the standardised quantiles."""
    sums = np.zeros((len(rows), rows.shape[-1]))
    for case in range(len(rows)):
        for row in rows[case]:
            if _is_smooth(row):
                log_sd = math.log(np.float64(row[_SD]))
                for k, term in enumerate((1.0, log_sd, log_sd**2, 0.5 / (row[_SIZE] - 1))):
                    sums[case, k] += term
                for k in range(_QUANTILES, len(row)):
                    sums[case, k] += (row[k] - row[_MEAN]) / row[_SD]
    return sums


def _finish_shapes(sums: Array) -> Array:
    """The mean and the variance of the places' true log SD, at `_MEAN` and `_SD`; and the shape."""
    usual: Array = sums / sums[:, :1].clip(1)
    _, mean, squares, noise = usual[:, :_QUANTILES].T.copy()
    usual[:, _MEAN] = mean + noise  # the logarithm is concave, so that of a noisy SD is too low
    usual[:, _SD] = (squares - mean**2 - noise).clip(0)
    return usual


def _fill_smoothed(own: Array, usual: Array, out: Array) -> None:
    _smooth(own, usual, out)


@kernel
def _smooth(own: Array, usual: Array, out: Array) -> None:
    for case in range(len(own)):
        row, of_map = own[case], usual[case]
        if not _is_smooth(row):
            for k in range(_QUANTILES, len(row)):  # assigning a slice takes seconds to compile
                out[case, k - _QUANTILES] = row[k]
            continue
        noise, weight = 0.5 / (row[_SIZE] - 1), row[_SIZE] / (row[_SIZE] + _SHAPE_SAMPLES)
        pull, log_sd = noise / (noise + of_map[_SD]), math.log(row[_SD])
        sd = math.exp(log_sd + pull * (of_map[_MEAN] - log_sd))
        floor = 0.0 if row[_QUANTILES] >= 0 else -np.inf
        for k in range(_QUANTILES, len(row)):
            shape = weight * (row[k] - row[_MEAN]) / row[_SD] + (1 - weight) * of_map[k]
            out[case, k - _QUANTILES] = max(row[_MEAN] + sd * shape, floor)


def event_rate(event: xr.DataArray, positions: Array) -> xr.Variable:
    """The smoothed share of each case's samples that had the event.

    This is the posterior mean for a beta prior with the mean and the variance that the places'
    true rates have over the map. So a rate of 0 in five years stays near 0 on a map of deserts and
    rainforests, and not on one that is alike everywhere.
    """
    if extra := [dim for dim in event.dims if dim not in ("init", "step", *space_dims(event))]:
        parts = [event_rate(each, positions) for each in event.transpose(extra[0], ...)]
        joined: xr.Variable = xr.Variable.concat(parts, str(extra[0])).transpose(*event.dims)
        return joined
    own, places = summarise(event, positions, np.empty(0)), space_dims(event)
    count, rate = own.size.astype(np.float64), own.mean.astype(np.float64)
    total = count.sum(places) if places else count
    usual = (_mean(count * rate, places) / _mean(count, places) * total + 0.5) / (total + 1)
    # Two years at one place differ less than two at random places, the more the climates differ.
    within = _mean(rate * (1 - rate) * count / (count - 1), places)
    alike = ((within * total + 0.25) / (total + 1) / (usual * (1 - usual))).clip(max=0.999)
    prior = alike / (1 - alike)
    return ((count * rate + prior * usual) / (count + prior)).astype(event.dtype)  # type: ignore[no-any-return]


def _mean(values: xr.Variable, places: tuple[str, ...]) -> xr.Variable:
    """Over the map; NaN, with no warning, where it is empty."""
    if not places:
        return values
    count = values.notnull().sum(places)
    return values.astype(np.float64).sum(places) / count.where(count > 0)  # type: ignore[no-any-return]
