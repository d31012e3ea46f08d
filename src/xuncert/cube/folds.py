"""Which cases are held out together: runs of inits, blocks on the map, or all that came later.

Neighbours in time and space err together, so a random split would test a fit on near copies of
the cases that it saw.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.dims import space_dims
from xuncert.cube.grid import map_axis
from xuncert.cube.periods import END, START
from xuncert.errors import TooFewCasesError
from xuncert.typing import Array

_MOST_BINS = 256


class TimeFold(NamedTuple):
    """The positions of some inits, and the `(init, step)` cases that a fit for them may see."""

    held_out: Array
    usable: xr.DataArray


def time_order(known: xr.DataArray) -> Array:
    """The positions along `init`, earliest first."""
    return np.argsort(known["init"].values, kind="stable")


def marked_in_time_order(mask: xr.DataArray) -> Array:
    """The positions of the inits that a mask along `init` marks, earliest first."""
    order = time_order(mask)
    return np.asarray(order[mask.values[order]])


def contiguous_folds(known: xr.DataArray, folds: int) -> list[TimeFold]:
    """Runs of observed inits; one init each if there are fewer than `folds`.

    `known` says which `(init, step)` have observations. A fit may not see a case whose span, from
    its init to its outcome, overlaps the held-out run's. Such cases share part of their error, as
    "the change over the next three years" does from one quarter to the next; and a forecast in real
    use never has them in its history.
    """
    observed, spans = marked_in_time_order(known.any("step")), _spans(known)
    result = []
    for run in np.array_split(observed, min(folds, len(observed))):
        usable = known & ~_mask_of(known, run)
        if spans is not None and spans.dated[run].any():
            start, end, dated = spans
            first, last = start[run][dated[run]], end[run][dated[run]]
            apart = (end <= first.min()) | (start >= last.max())
            usable = usable & (apart & ((end < last.min()) | (end > last.max())))
        result.append(TimeFold(run, usable))
    return result


def count_repeats(known: xr.DataArray) -> Array:
    """Per step, how many overlapping cases are worth one: their span over the inits' spacing."""
    repeats = np.ones(known.sizes["step"])
    if "init" not in known.dims or (spans := _spans(known)) is None:
        return repeats
    for step, used in enumerate(spans.dated.T):
        start, end = np.sort(spans.start[used, step]), np.sort(spans.end[used, step])
        if len(start) < 2:
            continue
        lengths = end - start
        beyond_previous = end[1:] - np.maximum(start[1:], end[:-1])
        covered = lengths[0] + beyond_previous.sum()
        if covered > 0 * covered:  # a zero of its own type, which may be a duration
            repeats[step] = lengths.sum() / covered
    return repeats


class _Spans(NamedTuple):
    """Per `(init, step)`: its first and last time, and whether it has those and observations."""

    start: Array
    end: Array
    dated: Array


def _spans(known: xr.DataArray) -> _Spans | None:
    """Each case's span, from its init to its outcome, if the cases have times."""
    when = known.coords.get(END, known.coords.get("valid_time"))
    if when is None or "init" not in when.dims:
        return None
    start = known.coords.get(START, when).variable.set_dims(known.sizes).values
    end = when.variable.set_dims(known.sizes).values
    if _comparable(when, known["init"]):
        start = np.minimum(start, known["init"].values[:, None])
    return _Spans(start, end, known.values & pd.notna(start) & pd.notna(end))


def forward_folds(known: xr.DataArray) -> Iterator[TimeFold]:
    """Each init alone, with only the outcomes that were known when it was issued."""
    order = time_order(known)
    when = known.coords.get(END, known.coords.get("valid_time"))
    for count, position in enumerate(order):
        usable = known & _mask_of(known, order[:count])
        if when is not None and _comparable(when, known["init"]):
            usable = usable & (when.variable <= known["init"].variable[position])
        yield TimeFold(order[count : count + 1], usable)


def spatial_folds(has_data: xr.DataArray, folds: int) -> xr.DataArray:
    """Each cell's or site's fold: rectangles on the map with about equal shares of the data."""
    has_data = has_data.transpose(*space_dims(has_data))
    rows, columns = (_bins(has_data, name) for name in ("y", "x"))
    cells = (rows * _MOST_BINS + columns).set_dims(has_data.sizes).values
    counts = np.bincount(cells[has_data.values], minlength=_MOST_BINS**2).reshape(_MOST_BINS, -1)
    if (blocks := np.count_nonzero(counts)) < folds:
        raise TooFewCasesError(
            f"{folds} folds need {folds} spatial blocks with data, but there are {blocks}. "
            "Pass fewer with folds=, or use a history of several inits."
        )
    labels = np.zeros(counts.shape, np.int16)
    _bisect(counts, labels, folds)
    return has_data.copy(data=labels.ravel()[cells])


def _mask_of(known: xr.DataArray, positions: Array) -> xr.Variable:
    return xr.Variable("init", np.isin(np.arange(known.sizes["init"]), positions))


def _comparable(when: xr.DataArray, init: xr.DataArray) -> bool:
    """Whether both are dates, or both are numbers such as years."""
    kinds = {when.dtype.kind, init.dtype.kind}
    return "init" in when.dims and (len(kinds) == 1 or kinds <= set("iuf"))


def _bins(cells: xr.DataArray, name: str) -> xr.Variable:
    """Positions along one axis of the map as ranks, thinned so that a huge grid stays cheap."""
    if name in cells.dims or (name in cells.coords and cells[name].dims == ("site",)):
        axis = map_axis(cells, name)
        ranks = np.unique(axis.centres, return_inverse=True)[1][np.argsort(axis.order)]
        dims = cells[name].dims
    elif name == "x" and "site" in cells.dims:
        ranks, dims = np.arange(cells.sizes["site"]), ("site",)
    else:
        return xr.Variable((), 0)
    return xr.Variable(dims, (ranks * min(1, _MOST_BINS / (ranks.max() + 1))).astype(np.int32))


def _bisect(counts: Array, labels: Array, folds: int) -> None:
    """Add 0..folds - 1 to `labels`, cutting across the longer side so that each part has data."""
    if folds == 1:
        return
    if np.count_nonzero(counts.any(0)) > np.count_nonzero(counts.any(1)):
        counts, labels = counts.T, labels.T
    blocks, data = np.count_nonzero(counts, axis=1).cumsum(), counts.sum(1).cumsum()
    miss = np.abs(data / data[-1] - folds // 2 / folds)
    cut = int(np.where((blocks > 0) & (blocks < blocks[-1]), miss, np.inf).argmin())
    first = int(np.clip(folds // 2, folds - (blocks[-1] - blocks[cut]), blocks[cut]))
    labels[cut + 1 :] += first
    _bisect(counts[: cut + 1], labels[: cut + 1], first)
    _bisect(counts[cut + 1 :], labels[cut + 1 :], folds - first)
