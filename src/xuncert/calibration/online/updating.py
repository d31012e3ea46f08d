"""Take outcomes into a calibration's memory, and adjust forecasts by it: once, or init by init."""

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import is_lazy
from xuncert.calibration.online import saved
from xuncert.calibration.online.clock import SLACK, Times, period_ends, times_of
from xuncert.calibration.online.following import OLDEST, Adjustment, adjust
from xuncert.calibration.online.memory import SLOTS, SQUARED, WEIGHT, Errors, Memory, outcomes_due
from xuncert.calibration.quantile.regression.applying import ADJUSTMENT, measure_errors
from xuncert.calibration.quantile.regression.neighbourhoods import neighbours_of, with_map
from xuncert.calibration.quantile.regression.saved_format import OTHER_GRID, read_site_raster
from xuncert.calibration.saved import match_steps
from xuncert.cube.align import align_to
from xuncert.cube.dims import init_count
from xuncert.cube.limits import check_limit
from xuncert.errors import InputError, XuncertWarning
from xuncert.typing import Array

MAX_CELL_STEPS = 30_000_000
"""Of a memory, which takes 88 bytes for each."""
MAX_REPLAYED = 500_000_000
"""Cases of one replay, which keeps 16 bytes for each."""
_MOST_AT_FIT, _INITS_AT_FIT = 2_000_000, 36
"""A fit on at most this many cell-steps fills the memory from the history's last inits."""
_CASES_AT_ONCE = 4_000_000


class ErrorsByInit:
    """The errors of a forecast's cases on a calibration's places, computed a few inits at a time.

    Attributes:
        times: Of the forecast's cases.
        steps: For each of its steps, the calibration's; -1 if that has none.
    """

    def __init__(self, ds: xr.Dataset, calibration: xr.Dataset, purpose: str) -> None:
        saved.check_can_follow(calibration, purpose)
        check_limit(
            _cell_steps(calibration),
            MAX_CELL_STEPS,
            "cell-steps to follow",
            "Fit the map in tiles.",
        )
        self.times = _required_times(ds, calibration, purpose)
        self.steps = match_steps(ds.variables["step"], calibration.variables["step"], "raw")
        self._ds = with_map(ds if "init" in ds.dims else _with_init_dim(ds))
        self._fit = calibration.drop_vars("recent_sums", errors="ignore").isel(
            step=self.steps.clip(0)
        )
        self._places = _places_in(calibration, ds)
        self._count = _cell_steps(calibration) // calibration.sizes["step"]
        self._order = np.argsort(self.times.issued, kind="stable")
        self._rank = np.argsort(self._order)
        self._batch = max(_CASES_AT_ONCE // _cell_steps(calibration), 1)
        self._kept: dict[int, Array] = {}

    def of(self, init: int, step: int) -> Errors:
        """At each of the calibration's places."""
        number, position = divmod(int(self._rank[init]), self._batch)
        if number not in self._kept:
            part = self._ds.isel(init=self._order[number * self._batch :][: self._batch])
            errors = measure_errors(part, self._fit.assign_coords(step=part["step"].variable))
            values = errors.transpose("init", "step", "part", *self._places.dims).values
            self._kept[number] = np.full((*values.shape[:3], self._count), np.nan, np.float32)
            self._kept[number][..., self._places.values] = values
        return Errors(*self._kept[number][position, step])

    def forget_before(self, init: int) -> None:
        first = self._rank[init] // self._batch
        self._kept = {number: each for number, each in self._kept.items() if number >= first}

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """Each `(init, step)` that the calibration has a step for, with the inits in time order.

        An init's last step comes first, so that a memory's sums age once for all its steps.
        """
        for init in self._order:
            self.forget_before(init)
            yield from ((int(init), int(step)) for step in np.flatnonzero(self.steps >= 0)[::-1])

    def give(self, memory: Memory, init: int, step: int) -> int:
        """Offer one map's outcomes to the memory, and return how many of them were new."""
        issued, own = self.times.issued[init], self.steps[step]
        if (
            own < 0
            or issued <= memory.closed[own] + SLACK
            or np.isnan(self.times.valid[init, step])
        ):
            return 0
        return memory.take_in(
            issued, self.times.valid[init, step], own, self.of(init, step).terms()
        )


def update(calibration: xr.Dataset, recent: xr.Dataset) -> xr.Dataset:
    """The calibration, with the outcomes of `recent` in its memory."""
    errors, memory = ErrorsByInit(recent, calibration, "update()"), saved.read_memory(calibration)
    is_late = errors.times.issued[:, None] <= memory.closed[errors.steps.clip(0)] + SLACK
    if (is_late & np.isfinite(memory.inits[errors.steps.clip(0)]).all(1)).any():
        warnings.warn(
            f"Outcomes that come over {SLOTS} inits late cannot be told from those that were seen, "
            "and are left out. To use them, fit again.",
            XuncertWarning,
            stacklevel=3,
        )
    added = sum(errors.give(memory, *case) for case in errors)
    if not added:
        return calibration
    total = int(calibration.attrs.get("n_updated", 0)) + added
    return saved.with_memory(calibration, memory).assign_attrs(n_updated=total)


def remember_history(calibration: xr.Dataset, history: xr.Dataset) -> xr.Dataset:
    """Fill a new calibration's memory from the end of its history, if it learnt to use one."""
    if not saved.can_follow(calibration) or _cell_steps(calibration) > _MOST_AT_FIT:
        return calibration
    if calibration.sizes["age"] == 1:
        return calibration
    issued = _required_times(history, calibration, "A fit").issued
    known = np.flatnonzero(issued <= float(calibration["recent_closed"].max()) + SLACK)
    last = known[np.argsort(issued[known], kind="stable")][-_INITS_AT_FIT:]
    closed = np.minimum(calibration["recent_closed"].variable, issued[last[0]] - 2 * SLACK)
    with warnings.catch_warnings(action="ignore", category=XuncertWarning):
        filled = update(calibration.assign(recent_closed=closed), history.isel(init=last))
    if not saved.has_memory(filled):
        return calibration
    # The fit saw these cases, so their errors are too small. Give them the size of held-out ones.
    memory = saved.read_memory(filled)
    weight, squared = (memory.sums[-1, k].sum(-1) + 1e-30 for k in (WEIGHT, SQUARED))
    factor = np.maximum(saved.read_usual(filled).mean[1] * weight / squared, 1)
    memory.sums[:, SQUARED] *= factor[:, None]
    return saved.with_memory(filled, memory).assign_attrs(n_updated=0)


def with_adjustment(ds: xr.Dataset, calibration: xr.Dataset) -> xr.Dataset:
    """`ds` with what the calibration's memory says about the inits that come soon after it."""
    if not saved.has_memory(calibration):
        return ds
    spacing = float(calibration.attrs["init_spacing"])
    if (times := times_of(ds, spacing)) is None:
        return ds
    ages = (times.issued - float(calibration["recent_latest"])) / spacing
    if not ((ages > -SLACK) & (ages < OLDEST)).any():
        return ds
    at_age, shape = _Adjuster(calibration), (len(Adjustment._fields), _cell_steps(calibration))
    compute = partial(at_age, saved.read_memory(calibration).sums)
    if not is_lazy(ds):
        return _assign(ds, calibration, np.array([compute(age) for age in ages]))
    import dask.array as da
    from dask.delayed import delayed

    task = delayed(compute, traverse=False)
    return _assign(
        ds, calibration, da.stack([da.from_delayed(task(age), shape, np.float32) for age in ages])
    )


def replay(ds: xr.Dataset, calibration: xr.Dataset, last: int | None = None) -> xr.Dataset:
    """`ds` with each init's adjustment, as if `update` had run just before it.

    With `last`, only that many of its last inits are adjusted and returned.
    """
    errors = ErrorsByInit(ds, calibration, "online=True")
    issued, valid = errors.times
    check_limit(
        len(issued) * _cell_steps(calibration), MAX_REPLAYED, "cases to replay", "Use update()."
    )
    if ds.sizes["step"] > 1 and period_ends(ds) is None:
        warnings.warn(
            "The steps have no valid times, so the outcome of step k counts as known k inits "
            "later. Pass step_unit= to say what the steps count.",
            XuncertWarning,
            stacklevel=4,
        )
    delay, memory = float(calibration.attrs["delay"]), saved.read_memory(calibration)
    if issued.max() < max(memory.latest + delay - SLACK, memory.closed.max() + SLACK):
        memory = saved.read_memory(saved.without_memory(calibration))  # it is of a later time
    adjuster, schedule = _Adjuster(calibration), outcomes_due(issued, valid + delay)
    first = len(issued) - (last or len(issued))
    parts = np.empty(
        (len(issued) - first, len(Adjustment._fields), _cell_steps(calibration)), np.float32
    )
    for init, due in schedule:
        for case in due:
            errors.give(memory, *case)
        if due:
            errors.forget_before(due[0][0])
        if init >= first:
            age = (issued[init] - memory.latest - delay) / memory.spacing
            parts[init - first] = adjuster(memory.sums, age, delay)
    return _assign(ds.isel(init=slice(first, None)) if first else ds, calibration, parts)


class Run(NamedTuple):
    """The inits from `start` to `end` in time order, their fit, and the cases that it saw."""

    start: int
    end: int
    calibration: xr.Dataset | None
    seen: xr.Variable


def replay_runs(ds: xr.Dataset, order: Array, runs: list[Run]) -> xr.Dataset:
    """`replay` with a new fit for each run of inits. `order` puts the inits in time order."""
    parts = []
    for start, end, fit, seen in runs:
        if fit is not None and saved.can_follow(fit):
            fit = remember_history(fit, ds.assign(observed=ds["observed"].where(seen)))
            parts.append(replay(ds.isel(init=order[:end]), fit, end - start)[ADJUSTMENT].variable)
        else:
            parts.append(xr.Variable("init", np.zeros(end - start, np.float32)))
    sizes = {dim: size for part in parts for dim, size in part.sizes.items() if dim != "init"}
    if not sizes:
        return ds
    parts = [part.set_dims({"init": part.sizes["init"]} | sizes) for part in parts]
    return ds.assign({ADJUSTMENT: xr.Variable.concat(parts, "init")[np.argsort(order)]})


def can_replay(ds: xr.Dataset) -> bool:
    cases = ds["observed"].size
    return cases <= MAX_REPLAYED and cases // init_count(ds) <= MAX_CELL_STEPS


class _Adjuster:
    """Turns a memory's sums into `(part, cell-step)` adjustments, by one calibration's lessons."""

    def __init__(self, calibration: xr.Dataset) -> None:
        self._fitted = saved.read_lessons(calibration), saved.read_usual(calibration)
        self._neighbours = neighbours_of(calibration, read_site_raster(calibration))
        self._spacing = float(calibration.attrs["init_spacing"])

    def __call__(self, sums: Array, age: float, delay: float = 0.0) -> Array:
        """`age` is in inits, since the latest outcome became known: `delay` after its time."""
        if not -SLACK < age < OLDEST - (delay := delay / self._spacing):
            return np.zeros((len(Adjustment._fields), sums[0, 0].size), np.float32)
        parts = adjust(sums, max(age + delay, 0), *self._fitted, self._neighbours)
        return np.array(parts).reshape(len(parts), -1)


def _assign(ds: xr.Dataset, calibration: xr.Dataset, parts: Any) -> xr.Dataset:
    """Put `(init, part, cell-step)` adjustments on the forecast's own steps and places."""
    places, count = _places_in(calibration, ds), calibration.sizes["step"]
    steps = match_steps(ds.variables["step"], calibration.variables["step"], "raw")
    parts = parts.reshape(*parts.shape[:2], count, -1)
    if not np.array_equal(steps, np.arange(count)):
        parts = parts[:, :, steps.clip(0)] * (steps >= 0)[:, None]
    if not np.array_equal(flat := places.values.ravel(), np.arange(parts.shape[-1])):
        parts = parts[..., flat]
    array = xr.Variable(
        ("init", "part", "step", *places.dims), parts.reshape(*parts.shape[:3], *places.shape)
    )
    array = array.squeeze([dim for dim in array.dims if dim not in ds.dims and dim != "part"])
    return ds.assign({ADJUSTMENT: array})


def _places_in(calibration: xr.Dataset, ds: xr.Dataset) -> xr.Variable:
    """For each place of the forecast, its index in the calibration's flattened map."""
    like = calibration["local_offset"].isel(step=0, drop=True)
    numbered = like.copy(data=np.arange(like.size).reshape(like.shape))
    found = align_to(
        numbered, with_map(ds)["forecast"], "The calibration", subset=True, fix=OTHER_GRID
    )
    return found.variable


def _cell_steps(calibration: xr.Dataset) -> int:
    return calibration["local_offset"].size


def _with_init_dim(ds: xr.Dataset) -> xr.Dataset:
    dated = {
        n: ds.variables[n].set_dims(("init", "step")) for n in ["valid_time"] if n in ds.coords
    }
    return ds.expand_dims("init").assign_coords(dated)


def _required_times(ds: xr.Dataset, calibration: xr.Dataset, purpose: str) -> Times:
    if (times := times_of(ds, float(calibration.attrs["init_spacing"]))) is None:
        raise InputError(
            f"{purpose} needs to know when each forecast was issued, and this one has no `init`. "
            "Give it its date, as with assign_coords(init=...)."
        )
    assert len(times.issued) == init_count(ds)
    return times
