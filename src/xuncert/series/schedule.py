"""When a hindcast's forecasts are issued, what they are for, and which samples verify them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert.cube.hints import StepUnit
from xuncert.cube.limits import check_limit
from xuncert.cube.times import (
    DAY,
    MONTHS,
    SECONDS,
    are_years,
    label_type,
    labels_text,
    seconds_between,
    seconds_later,
    valid_times,
)
from xuncert.errors import InputError, OptionError
from xuncert.typing import Array

LEAST_VALUES = 4
"""Three values make the first forecast, and the fourth gives its error."""
MAX_STEPS = 10_000
_INITS = 40
"""By default there are about so many."""
_YEAR_DAYS = {"360_day": 360.0, "noleap": 365.0, "all_leap": 366.0}
_NOMINAL_DAYS = {u: s / DAY for u, s in SECONDS.items()} | {"months": 365.25 / 12, "years": 365.25}


class Schedule(NamedTuple):
    """Times are days since the first sample; for a series without dates, in its own units.

    Attributes:
        times: Of the samples.
        first_spacing: The usual time between the first few samples.
        periods: Of the harmonics that such a spacing resolves. The first is the main cycle.
        inits: The positions of the inits among the samples.
        step, valid_time: The coordinates of the hindcast.
        targets: The times that are forecast, along (init, step).
        outcomes: The position of the sample at each target, or -1 if there is none.
    """

    times: Array
    first_spacing: float
    periods: tuple[float, ...]
    inits: Array
    step: xr.Variable
    valid_time: Array
    targets: Array
    outcomes: Array

    @property
    def tested(self) -> Array:
        """Whether each step has two verified forecasts, one issued after the other's outcome."""
        known = self.outcomes >= 0
        first_outcome = np.where(known, self.outcomes, len(self.times)).min(axis=0)
        return np.asarray((known & (self.inits[:, None] >= first_outcome)).any(axis=0))


def schedule_of(
    labels: Array, steps: float | Sequence[float], unit: StepUnit | None, every: float | None
) -> Schedule:
    """The schedule for a series whose ascending dates, years or numbers are `labels`."""
    if len(labels) < LEAST_VALUES:
        raise InputError(
            f"A forecast needs a series of at least {LEAST_VALUES} dates, and this has only "
            f"{labels_text(labels)}."
        )
    step = _parse_steps(steps, unit)
    times = _elapsed(labels, labels)
    is_dated = label_type(labels) == "dates"
    if unit and not is_dated and not (unit == "years" and are_years(np.floor(labels))):
        raise OptionError(
            f"step_unit= is {unit}, but the series has numbers for its times, not dates. Leave it "
            "out, and steps count the samples."
        )
    inits = _inits(times, every, unit, is_dated)
    if unit is None:
        outcomes = inits[:, None] + step.values
        valid = _continued(labels, outcomes)
        outcomes = np.where(outcomes < len(labels), outcomes, -1)
    else:
        valid = _later(labels[inits], step) if is_dated else labels[inits, None] + step.values
        outcomes = _nearest(times, _elapsed(valid, labels), inits)
    spacing = float(np.median(np.diff(times[:13])))
    periods = _periods(labels, spacing)
    return Schedule(times, spacing, periods, inits, step, valid, _elapsed(valid, labels), outcomes)


def _parse_steps(steps: Any, unit: StepUnit | None) -> xr.Variable:
    values = np.atleast_1d(np.asarray(steps))
    is_number = values.dtype.kind in "iuf" and values.ndim == 1 and values.size
    if not is_number or not ((values > 0) & (values < 1e6)).all():
        raise OptionError(
            f"steps= takes leads above 0 and below a million, as in [1, 2, 3], but got {steps!r}. "
            "step_unit= says what they count."
        )
    check_limit(len(values), MAX_STEPS, "steps", "Ask for fewer.")
    if len(np.unique(values)) < len(values):
        raise OptionError(f"A step is repeated in {values.tolist()}. Give each once.")
    if (values * MONTHS.get(unit or "months", 0) % 1).any():
        found = f"{values.tolist()} {unit or ''}".strip()
        raise OptionError(
            f"Steps are whole {'months' if unit else 'samples'}, but got {found}. For others, "
            "pass a finer step_unit=, such as days."
        )
    values = np.sort(values if (values % 1).any() else values.astype(np.int64))
    attrs = {"long_name": f"{unit or 'samples'} ahead"} | ({"step_unit": unit} if unit else {})
    return xr.Variable("step", values, attrs)


def _elapsed(moments: Array, labels: Array) -> Array:
    if label_type(labels) == "dates":
        return seconds_between(labels[:1], moments) / DAY
    return np.asarray(moments - labels[0], np.float64)


def _inits(times: Array, every: float | None, unit: StepUnit | None, is_dated: bool) -> Array:
    """Back from the last sample. The first quarter of the series only serves to learn from."""
    last = len(times) - 1
    first = max(len(times) // 4, LEAST_VALUES - 1)
    if every is None:
        every, unit = max(1, math.ceil((last - first) / _INITS)), None
        months = (times[last] - times[first]) / _INITS / _NOMINAL_DAYS["months"]
        if is_dated and every > 1 and months > 0.7:  # the same seasons each year, for a climatology
            choices = np.array([1, 2, 3, 4, 6, 12 * max(1, round(months / 12))])
            every, unit = choices[np.abs(np.log(choices / months)).argmin()], "months"
    is_number = isinstance(every, int | float | np.number) and not isinstance(every, bool)
    if not is_number or not 0 < every < np.inf or (unit is None and every % 1):
        raise OptionError(
            f"every= is the time between inits, in {unit or 'whole samples'}, but got {every!r}."
        )
    if unit is None:
        return np.arange(last, first - 1, -int(every))[::-1].copy()
    interval = every * (_NOMINAL_DAYS[unit] if is_dated else 1)
    counts = (times[last] - times[first:]) / interval
    misses = np.abs(counts - np.round(counts))
    order = np.argsort(misses, kind="stable")  # of the samples near each wanted time, the nearest
    chosen = order[np.unique(np.round(counts[order]), return_index=True)[1]]
    return np.asarray(first + np.sort(chosen[np.round(counts[chosen]) <= counts[0] + 0.01]))


def _later(dates: Array, step: xr.Variable) -> Array:
    try:
        later = valid_times(xr.Variable("init", dates), step)
    except (OverflowError, ValueError):
        later = None
    if later is None or not (later.values > dates[:, None]).all():
        raise OptionError(
            f"The steps {step.values.tolist()} reach past the dates that can be held. They are "
            "leads, as in steps=[1, 2, 3], and no dates."
        )
    return later.values


def _continued(labels: Array, positions: Array) -> Array:
    """The labels at `positions`. Past the end, they go on at the usual spacing."""
    beyond = positions >= len(labels)
    result = labels[positions.clip(max=len(labels) - 1)]
    counts, which = np.unique(positions[beyond] - len(labels) + 1, return_inverse=True)
    gaps = np.diff(_elapsed(labels, labels))
    spacing = np.sort(gaps)[(len(gaps) - 1) // 2]
    months = round(spacing / _NOMINAL_DAYS["months"])
    if label_type(labels) != "dates":
        future = labels[-1] + counts * spacing
    elif months and abs(spacing - months * _NOMINAL_DAYS["months"]) < 2.5 and np.ptp(gaps):
        future = _later(labels[-1:], xr.Variable("step", counts * months, {"units": "months"}))[0]
    else:
        future = seconds_later(labels[-1:], counts * spacing * DAY)
    result[beyond] = future[which]
    return np.asarray(result)


def _nearest(times: Array, targets: Array, inits: Array) -> Array:
    """The sample within half the usual spacing, and a quarter of the lead, of each target."""
    after = np.searchsorted(times, targets).clip(1, len(times) - 1)
    nearest = after - (targets - times[after - 1] < times[after] - targets)
    reach = np.minimum(np.median(np.diff(times)) / 2, (targets - times[inits, None]) / 4)
    return np.where(np.abs(times[nearest] - targets) <= reach, nearest, -1)


def _periods(labels: Array, spacing: float) -> tuple[float, ...]:
    """Harmonics of the year, and of the day where samples are hours apart."""
    periods: tuple[float, ...]
    if label_type(labels) == "dates":
        year = _YEAR_DAYS.get(getattr(labels[0], "calendar", ""), 365.2425)
        periods = (1.0, 0.5, year) if spacing < 0.6 else (year, year / 2)
    else:
        periods = (1.0, 0.5) if are_years(np.floor(labels)) else ()
    return tuple(period for period in periods if period > 1.9 * spacing)
