"""Choose and read the training subsample: the whole map, or square windows of a large one.

The subsample limits the time and memory that fitting the coefficients takes. The windows are spread
evenly over the places with observations, in map order, so they depend neither on the chunks nor on
the direction of an axis.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import Plan, compute
from xuncert.calibration.history import History
from xuncert.calibration.quantile.regression.neighbourhoods import RasterIndex, index_raster
from xuncert.calibration.quantile.regression.scales import Scale
from xuncert.calibration.quantile.regression.terms import LOCAL_HALO
from xuncert.cube.bounds import Bounds
from xuncert.cube.dims import space_dims
from xuncert.cube.folds import marked_in_time_order, spatial_folds
from xuncert.errors import TooFewCasesError
from xuncert.stats.rows import tidy
from xuncert.stats.smoothing import Neighbourhoods
from xuncert.typing import Array

MOST_VALUES = 12_000_000
"""The subsample aims at this many forecast and observed values, within the limits on places."""
_MOST_PLACES, _LEAST_PLACES = 50_000, 64
_LEAST_WINDOWS, _WIDEST_WINDOW = 12, 64
_MOST_CELLS_PER_PLACE = 8
"""Limits the area of the windows where most cells have no observations."""
_STRIP_CELLS = 1 << 18
"""The places of a large map are listed this many at a time, to keep the memory flat."""
_BLOCKS_PER_SIDE = 3
BLOCKS = _BLOCKS_PER_SIDE**2
"""Standard errors come from the differences between folds, and between these blocks of the map."""
SPATIAL_FOLDS = 5
_SERIES_INITS = 200, 1500
"""A series has the first number of inits if the history has them, and more only on a small map."""

_GROSS_ERROR = 15
_NO_CASES = "No case has both a forecast and an observation to fit on."


class TrainingPlaces(NamedTuple):
    """The cells or sites of the training subsample.

    Attributes:
        flat: Each place's index in the flattened map.
        neighbours: The places' neighbourhoods within the subsample.
        block: Each place's block of the map, from 0 to `BLOCKS - 1`.
        fold: Each place's spatial fold, if the history has only one init.
        all_gauged: Whether every place of the whole map has observations.
    """

    flat: Array
    neighbours: Neighbourhoods
    block: Array
    fold: Array | None
    all_gauged: bool


class Subsample(NamedTuple):
    """The history at the training places, as `(init, step, place)` arrays.

    `forecast` also has `quantile`, last. `observed` is NaN wherever the fit may not use a case.
    `error_limit` is from `_find_error_limit`.
    """

    places: TrainingPlaces
    forecast: Array
    observed: Array
    predictors: dict[str, Array]
    error_limit: Array

    def rescale(self, scale: Scale) -> "Subsample":
        if scale.name == "plain":
            return self
        forecast, observed = scale.forward(self.forecast), scale.forward(self.observed)
        limit = _find_error_limit(_miss(forecast, observed), observed, scale.ends())
        return self._replace(forecast=forecast, observed=observed, error_limit=limit)

    def thin(self, most: int) -> "Subsample":
        """Keep at most this many places, with no neighbours."""
        places = self.places
        kept = _thin(np.flatnonzero(np.isfinite(self.observed).any((0, 1))), most)
        fold = None if places.fold is None else places.fold[kept]
        return Subsample(
            TrainingPlaces(places.flat[kept], Neighbourhoods(), places.block[kept], fold, False),
            self.forecast.take(kept, 2), self.observed.take(kept, 2), {}, self.error_limit,
        )  # fmt: skip


class Series(NamedTuple):
    """A part of the subsample with no case left out, to learn how errors follow each other.

    Attributes:
        inits: Their positions, in time order.
        places: Their indices in the subsample.
    """

    inits: Array
    places: Array
    neighbours: Neighbourhoods


def choose_series(history: History, places: TrainingPlaces, cases: float) -> Series:
    """About this many cases: the latest inits, at a few clusters of places."""
    inits, count = marked_in_time_order(history.known.any("step")), len(places.flat)
    per_step = cases / history.source.sizes["step"]
    inits = inits[-int(np.clip(per_step / count, *_SERIES_INITS)) :]
    if (wanted := max(int(per_step / len(inits)), 1)) >= count:
        return Series(inits, np.arange(count), places.neighbours)
    if not places.neighbours.exist:
        return Series(inits, _thin(np.arange(count), wanted), places.neighbours)
    clusters = int(np.clip(wanted // 25, 1, _LEAST_WINDOWS))
    seeds = (2 * np.arange(clusters) + 1) * count // (2 * clusters)
    return Series(inits, *places.neighbours.around(seeds, wanted // clusters))


def choose_places(history: History) -> Plan[tuple[TrainingPlaces, RasterIndex | None]]:
    """Choose the training places. This reads the observations, if they have gaps.

    Also return the raster of the whole map, or None if the fit is to use no neighbours.
    """
    ds = history.source
    gauged = (yield from _find_gauged(history)).transpose(*space_dims(ds["forecast"]))
    if not gauged.values.any():
        raise TooFewCasesError(_NO_CASES)
    values_per_place = history.known.size * (ds.sizes["quantile"] + 1)
    wanted = int(np.clip(MOST_VALUES // values_per_place, _LEAST_PLACES, _MOST_PLACES))
    flat, neighbours, block, raster = _select(gauged.values, index_raster(ds), wanted)
    fold = _assign_spatial_folds(gauged)[flat] if history.observed_inits == 1 else None
    return TrainingPlaces(flat, neighbours, block, fold, bool(gauged.values.all())), raster


def take_places(array: xr.DataArray, ds: xr.Dataset, flat: Array) -> Any:
    """Take `(init, step, place, quantile)` values at the `flat` indices of the map of `ds`.

    A dim that the array lacks gets the size 1. A lazy array gives a `Delayed`, with far less work
    than dask's `vindex` needs. Calls with the same array and places share their tasks.
    """
    space = space_dims(ds["forecast"])
    dims = ("init", "step", *space, "quantile")
    sizes = {dim: ds.sizes[dim] if dim in space else array.sizes.get(dim, 1) for dim in dims}
    data = array.variable.set_dims(sizes).data
    positions = np.unravel_index(flat, data.shape[2:-1])
    if array.chunks is None:
        return _take(data, positions)
    import dask.array as da

    indices = da.from_array(_group_by_chunk(positions, data.chunks[2:-1]), chunks=1)
    meta = np.empty((0,) * data.ndim, object)
    parts = da.blockwise(
        _take_from_chunk, dims, data, dims, indices, space,
        align_arrays=False, adjust_chunks=dict.fromkeys(dims, 1), meta=meta, token="take-places",
    )  # fmt: skip
    shape = (*data.shape[:2], len(flat), data.shape[-1])
    join = partial(_join_chunks, data.chunks, shape, data.dtype)
    whole = parts.rechunk(-1, method="tasks").map_blocks(join, meta=meta, token="subsample")
    return whole.to_delayed(optimize_graph=False).item()


def build_subsample(
    history: History,
    places: TrainingPlaces,
    predictors: Sequence[str],
    bounds: Bounds,
    *arrays: Array,
) -> Subsample:
    """Build it from the results of `take_places` for the forecast, observations and predictors."""
    forecast = tidy(arrays[0])
    observed, *fields = (np.broadcast_to(each[..., 0], forecast.shape[:3]) for each in arrays[1:])
    usable = np.isfinite(observed) & np.isfinite(forecast[..., 0])
    usable &= history.known.values.reshape(*observed.shape[:2], 1)
    if not usable.any():
        raise TooFewCasesError(_NO_CASES)
    miss = _miss(forecast, observed)
    limit = _find_error_limit(np.where(usable, miss, np.nan), observed, bounds)
    usable &= miss <= limit[:, None]
    named = dict(zip(predictors, fields, strict=True))
    return Subsample(places, forecast, np.where(usable, observed, np.nan), named, limit)


def _miss(forecast: Array, observed: Array) -> Array:
    """The distance from each observation to its farthest quantile."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.maximum(observed - forecast[..., 0], forecast[..., -1] - observed))


def _find_error_limit(miss: Array, observed: Array, bounds: Bounds) -> Array:
    """Find, for each step, the error beyond which a case holds a stray value such as -999.

    The limit is far above the large misses of the whole map, and far above the usual miss of any
    one place, so that it spares the storms among drizzle, and a great river among streams.
    """
    limits = np.full(miss.shape[1], np.inf)
    for step in range(len(limits)):
        misses = miss[:, step]
        if not (missed := np.flatnonzero(misses > 0)).size:
            continue
        at = np.unravel_index(missed[:: 1 + missed.size // 50_000], misses.shape)
        large = _large_miss(misses[at], observed[:, step][at], bounds)
        suspects = np.sort(misses[:, (misses > _GROSS_ERROR * large).any(0)], axis=0)
        counts = np.isfinite(suspects).sum(0)
        usual = suspects[(counts - 1).clip(0) // 2, np.arange(len(counts))][counts > 2]
        limits[step] = _GROSS_ERROR * float(usual.max(initial=large))
    return limits


def _large_miss(misses: Array, observed: Array, bounds: Bounds) -> float:
    """The 98th percentile, without the cases that hold a code for a missing value.

    A code may be in many cases. It is one value at an end of the range, and always a gross miss.
    A value on a bound, such as a full cover of snow, is real.
    """
    others = misses[(observed.min() < observed) & (observed < observed.max())]
    if len(others) > len(misses) / 2:
        gross = _GROSS_ERROR * np.quantile(others, 0.98, method="higher")
        inside = (bounds.lower < observed) & (observed < bounds.upper)
        ends = (inside & (observed == end) for end in (observed.min(), observed.max()))
        codes = [end for end in ends if end.sum() > 1 and misses[end].min() > gross]
        misses = misses[~np.any(codes, 0)] if codes else misses
    return float(np.quantile(misses, 0.98, method="lower"))


def _find_gauged(history: History) -> Plan[xr.DataArray]:
    """Mask the places that have observations. No data is read if one map is known to be full."""
    observed = history.observed
    others = [dim for dim in observed.dims if dim not in space_dims(observed)]
    like = observed.isel(dict.fromkeys(others, 0), drop=True)
    if history.places is None and (history.counts.values[history.known.values] == like.size).any():
        return like.copy(data=np.ones(like.shape, bool))
    return (yield from compute((abs(observed) < np.inf).any(others)))


def _assign_spatial_folds(gauged: xr.DataArray) -> Array:
    try:
        return spatial_folds(gauged, SPATIAL_FOLDS).values.ravel()
    except TooFewCasesError:
        raise TooFewCasesError(
            f"With one init, regression needs observations in {SPATIAL_FOLDS} places or more, to "
            'hold out in turn. Use method="damped".'
        ) from None


class _Places(NamedTuple):
    """Places with observations: their flat indices, and their rows and columns on the raster."""

    flat: Array
    rows: Array
    columns: Array

    def take(self, kept: Array) -> "_Places":
        return _Places(*(each[kept] for each in self))


class _GaugedMap:
    """The places with observations, on a raster that starts at their first row and column."""

    def __init__(self, gauged: Array, raster: RasterIndex) -> None:
        self._gauged, self.count = gauged, int(np.count_nonzero(gauged))
        used = (gauged.any(1), gauged.any(0)) if gauged.ndim == 2 else (gauged, gauged)
        self._rows, self._columns = (
            (axis - axis[has].min()).astype(np.int32)
            for axis, has in zip(raster, used, strict=True)
        )
        self.height = int(self._rows[used[0]].max()) + 1
        self.width = int(self._columns[used[1]].max()) + 1

    def strips(self) -> Iterator[_Places]:
        per_row = self._gauged[0].size
        length = max(_STRIP_CELLS // per_row, 1)
        for top in range(0, len(self._gauged), length):
            flat = np.flatnonzero(self._gauged[top : top + length]) + top * per_row
            at = np.unravel_index(flat, self._gauged.shape)
            yield _Places(flat, self._rows[at[0]], self._columns[at[-1]])

    def in_map_order(self) -> _Places:
        places = _join(list(self.strips()))
        return places.take(np.lexsort((places.columns, places.rows)))


def _join(parts: Sequence[_Places]) -> _Places:
    return _Places(*map(np.concatenate, zip(*parts, strict=True)))


def _select(
    gauged: Array, raster: RasterIndex | None, wanted: int
) -> tuple[Array, Neighbourhoods, Array, RasterIndex | None]:
    """Select about `wanted` places: their flat indices, neighbourhoods, blocks and the raster."""
    if raster is None or (gauged.size < BLOCKS and gauged.all()):  # too few to show neighbours' use
        flat = _thin(np.flatnonzero(gauged), wanted)
        return flat, Neighbourhoods(), np.arange(len(flat)) * BLOCKS // len(flat), None
    whole = _GaugedMap(gauged, raster)
    if whole.count <= wanted and whole.height * whole.width <= _MOST_CELLS_PER_PLACE * wanted:
        kept = whole.in_map_order()
        neighbours = Neighbourhoods(kept.rows, kept.columns)
    else:
        kept, neighbours = _sample_windows(whole, wanted)
        if len(kept.flat) < min(whole.count, wanted / 8):  # stations too far apart to be neighbours
            kept = whole.in_map_order().take(_thin(np.arange(whole.count), wanted))
            neighbours, raster = Neighbourhoods(), None
    block = _split_evenly(kept.rows) * _BLOCKS_PER_SIDE + _split_evenly(kept.columns)
    return kept.flat, neighbours, block, raster


def _sample_windows(whole: _GaugedMap, wanted: int) -> tuple[_Places, Neighbourhoods]:
    """Draw square windows by stratified sampling, with chances in proportion to their places.

    Return the places that they hold, and neighbourhoods on a small raster in which the windows lie
    side by side, with gaps too wide for any neighbourhood to cross.
    """
    side = int(np.clip(np.sqrt(wanted / _LEAST_WINDOWS), 4, _WIDEST_WINDOW))
    across = -(-whole.width // side)

    def window_of(places: _Places) -> Array:
        return np.asarray((places.rows // side).astype(np.int64) * across + places.columns // side)

    counts = np.zeros(-(-whole.height // side) * across, np.int64)
    for strip in whole.strips():
        np.add.at(counts, window_of(strip), 1)
    places_per_draw = (counts @ counts) / whole.count
    most_draws = _MOST_CELLS_PER_PLACE * wanted / side**2
    draws = int(np.clip(wanted / places_per_draw, _LEAST_WINDOWS, most_draws))
    ranks = (np.arange(draws) + np.random.default_rng(0).random(draws)) * whole.count / draws
    drawn = np.unique(np.searchsorted(counts.cumsum(out=counts), ranks.astype(np.int64), "right"))
    is_drawn = np.zeros(len(counts), bool)
    is_drawn[drawn] = True
    kept = _join([strip.take(is_drawn[window_of(strip)]) for strip in whole.strips()])
    kept = kept.take(_thin(np.lexsort((kept.columns, kept.rows, window_of(kept))), 2 * wanted))
    left_edge = np.searchsorted(drawn, window_of(kept)) * (side + LOCAL_HALO)
    return kept, Neighbourhoods(kept.rows % side, left_edge + kept.columns % side)


def _thin(items: Array, most: int) -> Array:
    return items[:: -(-len(items) // most)]


def _split_evenly(positions: Array) -> Array:
    """Number the positions along one axis by their block, with about as many in each block."""
    cuts = np.quantile(positions, np.arange(1, _BLOCKS_PER_SIDE) / _BLOCKS_PER_SIDE)
    return np.searchsorted(cuts, positions)


def _take(values: Array, positions: Sequence[Array]) -> Array:
    if not values.flags.c_contiguous:
        index: Any = (slice(None), slice(None), *positions)
        return np.ascontiguousarray(values[index])
    rows = values.reshape(*values.shape[:2], -1, values.shape[-1])
    return rows.take(np.ravel_multi_index(positions, values.shape[2:-1]), axis=2)  # far quicker


def _group_by_chunk(positions: tuple[Array, ...], chunks: tuple[tuple[int, ...], ...]) -> Array:
    """Make an object array with an index for each chunk of the map.

    An index has a column per place in that chunk: its number, then its position in the chunk.
    """
    edges = [np.cumsum((0, *sizes)) for sizes in chunks]
    blocks = [np.searchsorted(e, at, "right") - 1 for e, at in zip(edges, positions, strict=True)]
    within = (at - e[block] for at, e, block in zip(positions, edges, blocks, strict=True))
    index = np.array([np.arange(len(positions[0])), *within], np.int32)
    result = np.empty([len(sizes) for sizes in chunks], object)
    numbers = np.ravel_multi_index(blocks, result.shape)
    for number in range(result.size):
        result.flat[number] = index[:, numbers == number]
    return result


def _take_from_chunk(chunk: Array, index: Array) -> Array:
    """Return the places' numbers and values as one object, since their count varies by chunk."""
    places, *within = index.item()
    result = np.empty((1,) * chunk.ndim, object)
    result.flat[0] = places, _take(chunk, within)
    return result


def _join_chunks(chunks: Any, shape: tuple[int, ...], dtype: Any, parts: Array) -> Array:
    result = np.empty(shape, dtype)
    edges = [np.cumsum((0, *chunks[axis])) for axis in (0, 1, -1)]
    for (i, s, *_, q), (places, values) in np.ndenumerate(parts):
        inits, steps, levels = (slice(*e[k : k + 2]) for e, k in zip(edges, (i, s, q), strict=True))
        result[inits, steps, places, levels] = values
    return result
