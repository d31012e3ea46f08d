"""What a fit learns about its cases beside the method's own statistics, in the same pass."""

import functools
from typing import NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import Plan, Reduction, computed, is_lazy, reduce_cases
from xuncert.calibration.history import History
from xuncert.calibration.seen import BUCKETS, fingerprint, marked_cases
from xuncert.cube.bounds import Bounds
from xuncert.cube.dims import observed_of
from xuncert.errors import TooFewCasesError
from xuncert.stats.jit import Array, lean_kernel
from xuncert.stats.rows import is_tidy, tidy_in_place

# A state is two counts, then values that merge by their minimum.
_CASES, _CROSSED, _LEAST, _MINUS_GREATEST, _FINGERPRINTS = range(5)
_WIDTH = _FINGERPRINTS + BUCKETS
_PACKING_ERROR = 1e-4
_MOST_STATES = 10_000


class Census(NamedTuple):
    """The counts and fingerprints that a calibration keeps, and the range of all values."""

    variables: xr.Dataset
    least: float
    greatest: float

    def respects(self, bounds: Bounds) -> bool:
        """Whether no value is beyond the bounds by more than packing into 16 bits would put it."""
        slack = _PACKING_ERROR * (self.greatest - self.least)
        return bounds.lower - slack <= self.least and self.greatest <= bounds.upper + slack


def take_census(history: History) -> Plan[Census]:
    state = yield from _by_step(history)
    if len(empty := history.source.indexes["step"][state[:, _CASES] == 0]):
        raise TooFewCasesError(
            f"Step {empty[0]} has no case with both a forecast and an observation. "
            "Leave that step out, as with ds.drop_sel(step=...)."
        )
    counts = state[:, :_LEAST].T.astype(np.int64)
    variables = {
        "n_cases": ("step", counts[_CASES], {"long_name": "number of cases fitted on"}),
        "n_crossed": ("step", counts[_CROSSED], {"long_name": "cases whose quantiles crossed"}),
        "seen_fingerprint": (
            ("step", "bucket"),
            state[:, _FINGERPRINTS:],
            {"long_name": "smallest fingerprint of the cases fitted on"},
        ),
    }
    return Census(xr.Dataset(variables), state[:, _LEAST].min(), -state[:, _MINUS_GREATEST].min())


def _by_step(history: History) -> Plan[Array]:
    """Where it can, it counts each init apart, so that all folds in time share one count."""
    reduction, ds = Reduction(_census, _combine, np.asarray, _WIDTH), history.source
    if not (is_lazy(ds) and history.places is None and history.known.size <= _MOST_STATES):
        lazy = reduce_cases(reduction, *marked_cases(ds, history.observed), by=["step"])
        return (yield from computed(lazy)).values
    lazy = reduce_cases(
        reduction, *marked_cases(ds, observed_of(ds, "A fit")), by=history.known.dims
    )
    nothing = np.where(np.arange(_WIDTH) < _LEAST, 0, np.inf)
    states = np.where(history.known.values[..., None], (yield from computed(lazy)).values, nothing)
    return functools.reduce(_combine, states.reshape(-1, *states.shape[-2:]))


def _census(quantiles: Array, observed: Array) -> Array:
    state = np.full((len(quantiles), _WIDTH), np.inf)
    for q, y, row in zip(quantiles, observed, state, strict=True):
        row[_CROSSED] = 0
        _tally(q, y, row)  # before the check, as in `on_tidy_rows`
        if not is_tidy(q):
            q, y, row[:] = q[np.isfinite(y)], y[np.isfinite(y)], np.inf
            row[_CROSSED] = tidy_in_place(q)
            q.flags.writeable = y.flags.writeable = False
            _tally(q, y, row)
    return state


@lean_kernel
def _tally(q: Array, observed: Array, state: Array) -> None:
    count, least, greatest = 0, np.inf, -np.inf
    smallest = state[_FINGERPRINTS:]
    for i in range(len(q)):
        first, last, y = q[i, 0], q[i, q.shape[1] - 1], observed[i]
        if np.isfinite(first) and np.isfinite(y):
            count += 1
            least, greatest = min(least, min(first, y)), max(greatest, max(last, y))
            bucket, value = fingerprint(q, i, y)
            if value < smallest[bucket]:
                smallest[bucket] = value
    state[_CASES], state[_LEAST], state[_MINUS_GREATEST] = count, least, -greatest


def _combine(first: Array, second: Array) -> Array:
    return np.where(np.arange(_WIDTH) < _LEAST, first + second, np.minimum(first, second))
