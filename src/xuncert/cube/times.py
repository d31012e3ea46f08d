"""Parse, format and compare steps and dates: counts, durations, years, and any calendar."""

import datetime
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.hints import STEP_UNITS, StepUnit
from xuncert.errors import InputError
from xuncert.messages import shortlist
from xuncert.typing import Array

LabelType = Literal["numbers", "durations", "dates", "names"]

SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
DAY = SECONDS["days"]
MONTHS = {"months": 1, "years": 12}
_MONTH = np.timedelta64(1, "M")


def label_type(labels: Array) -> LabelType:
    """What the labels of an axis are. Dates may be of any calendar."""
    if labels.dtype.kind in "iufb":
        return "numbers"
    if labels.dtype.kind == "m":
        return "durations"
    is_cftime = labels.dtype.kind == "O" and labels.size and hasattr(labels.flat[0], "calendar")
    return "dates" if labels.dtype.kind == "M" or is_cftime else "names"


def are_years(labels: Array) -> bool:
    whole = label_type(labels) == "numbers" and bool((labels == np.round(labels)).all())
    return whole and bool(((labels >= 1600) & (labels <= 2500)).all())


def unit_of(step: xr.Variable) -> StepUnit | None:
    """Return the time unit that numbered steps count, if they state one."""
    stated = str(step.attrs.get("step_unit") or step.attrs.get("units", ""))
    return STEP_UNITS.get(stated.lower()) if step.dtype.kind in "iuf" else None


def durations_of(step: xr.Variable) -> Array | None:
    """Steps as durations, where they have a fixed length."""
    if step.dtype.kind == "m":
        return np.asarray(step.values, "m8[ns]")
    if (unit := unit_of(step)) not in SECONDS:
        return None
    seconds = np.round(np.asarray(step.values, np.float64) * SECONDS[unit])
    return np.asarray(seconds.astype("m8[s]"), "m8[ns]")


def valid_times(init: xr.Variable, step: xr.Variable) -> xr.Variable | None:
    """Compute init + step. None unless the inits are dates or years and the steps have a unit."""
    durations, unit = durations_of(step), unit_of(step)
    if (durations is None and unit is None) or (unit == "years" and are_years(step.values)):
        return None
    if label_type(init.values) != "dates":
        in_years = unit == "years" and are_years(init.values)
        return init.to_base_variable() + step.to_base_variable() if in_years else None
    starts = np.ravel(init.values)
    if durations is None:
        months = step.values * MONTHS[str(unit)]
        if (months != np.round(months)).any():
            return None
        values = np.stack([_months_later(starts, int(count)) for count in months], axis=-1)
    else:
        lengths = durations if starts.dtype.kind == "M" else durations.astype("m8[us]").astype("O")
        values = starts[:, None] + lengths
    return xr.Variable((*init.dims, "step"), values.reshape(*init.shape, -1))


def date_keys(dates: Array) -> Array:
    """Convert dates to numbers YYYYMMDDhhmmss, which compare across calendars; NaN if missing."""
    fields = xr.DataArray(np.ravel(dates)).dt
    keys = np.zeros(dates.size)
    for name in ("year", "month", "day", "hour", "minute", "second"):
        keys = keys * 100 + getattr(fields, name).values
    return keys.reshape(dates.shape)


def as_dates(labels: Array) -> Array | None:
    """Dates as they are, and years as their first days. None for other labels."""
    if label_type(labels) == "dates":
        return labels
    if not are_years(labels):
        return None
    return np.asarray(np.datetime64("0000") + labels.astype(np.int64), "M8[s]")


def dates_in_digits(labels: Array) -> Array | None:
    """Read numbers such as 202001, 20200131 or 2020013112 as dates. None unless all are dates."""
    if labels.dtype.kind not in "iuf" or not labels.size or not 1e5 < labels.min() < 1e14:
        return None
    width = len(str(int(labels.min())))
    first, last = (1600, 2500) if width < 10 else (1900, 2200)  # Unix times start with 16 to 18
    years = labels // 10.0 ** (width - 4)
    if width % 2 or not ((labels % 1 == 0) & (years >= first) & (years <= last)).all():
        return None
    texts = np.ravel(labels).astype(np.int64).astype(str)
    dates = pd.to_datetime(texts, format="%Y%m%d%H%M%S"[: width - 2], errors="coerce")
    return None if dates.hasnans else np.asarray(dates).reshape(labels.shape)


def month_numbers(dates: Array) -> Array:
    """Count the months since January of the year 0; NaN if missing."""
    if dates.dtype.kind == "M":
        return np.asarray((dates.astype("M8[M]") - np.datetime64("0000-01")) / _MONTH)
    return np.asarray(np.vectorize(lambda d: 12 * d.year + d.month - 1, [float])(dates))


def month_starts(dates: Array, later: Array | int = 0) -> Array:
    """The first moment of each date's month, or of the month that is `later` by so many."""
    if dates.dtype.kind == "M":
        return np.asarray(dates.astype("M8[M]") + np.asarray(later).astype("m8[M]"), dates.dtype)

    def first(date: Any, number: float) -> Any:
        year, month = divmod(int(number), 12)
        return date.replace(
            year=year, month=month + 1, day=1, hour=0, minute=0, second=0, microsecond=0
        )

    return np.asarray(np.vectorize(first, [object])(dates, month_numbers(dates) + later))


def starts_month(dates: Array) -> Array:
    return np.asarray(dates == month_starts(dates))


def seconds_later(dates: Array, seconds: Array | float) -> Array:
    lengths = np.asarray(np.round(seconds)).astype("m8[s]")
    return np.asarray(dates + (lengths if dates.dtype.kind == "M" else lengths.astype(object)))


def seconds_between(first: Array, second: Array) -> Array:
    return np.asarray(np.asarray(second - first, "m8[us]") / np.timedelta64(1, "s"))


def floored(dates: Array, seconds: float) -> Array:
    """Round down to a multiple of `seconds`, which is a day or a part of one."""
    firsts = month_starts(dates)
    return seconds_later(firsts, seconds_between(firsts, dates) // seconds * seconds)


def to_minutes(dates: Array) -> Array:
    """Move dates within a second of a full minute onto it: 23:59:59 is meant as midnight."""
    near = floored(seconds_later(dates, 2), 60)
    return np.where(abs(seconds_between(dates, near)) <= 1, near, dates)


def with_decoded_months(ds: xr.Dataset) -> xr.Dataset:
    """Decode `months since` and `years since`, which xarray refuses, to the start of the month.

    The IRI library's `pointwidth` around such a time becomes its bounds.
    """
    for name in list(ds.coords):
        counts = ds.variables[name]
        units = str(counts.attrs.get("units"))
        if not units.startswith(("months since", "years since")) or counts.dtype.kind not in "iuf":
            continue
        attrs = {k: v for k, v in counts.attrs.items() if k not in ("units", "calendar")}
        bounds, width = attrs.get("bounds"), attrs.pop("pointwidth", 0)
        if bounds in ds.variables:
            edges = ds.variables[bounds]
            ds = ds.assign({bounds: (edges.dims, _from_months(edges.values, units))})
        elif isinstance(width, int | float | np.number) and width > 0:
            sides = np.add.outer(counts.values, [-width / 2, width / 2])
            if not (sides % 1).any():
                attrs["bounds"] = bounds = f"{name}_bnds"
                ds = ds.assign({bounds: ((*counts.dims, "bnds"), _from_months(sides, units))})
        ds = ds.assign_coords({name: (counts.dims, _from_months(counts.values, units), attrs)})
    return ds


def _from_months(counts: Array, units: str) -> Array:
    unit, _, origin = units.partition(" since ")
    year, month = (int(part) for part in [*origin.split()[0].split("-"), "1"][:2])
    months = np.floor(np.asarray(counts, np.float64) * MONTHS[unit] + 1e-3).astype("m8[M]")
    return np.asarray(np.datetime64(f"{year:04}-{month:02}") + months, "M8[s]")


def parse_labels(labels: tuple[Any, ...]) -> Array:
    """Parse the labels that a user typed: numbers, durations such as `12h`, or names."""
    if all(isinstance(label, int | float) for label in labels):
        return np.array(labels)
    if not any(isinstance(label, int | float) for label in labels):
        try:
            return np.asarray(pd.to_timedelta(list(labels)), "m8[ns]")
        except (TypeError, ValueError):
            pass
    return np.array([str(label) for label in labels])


def label_text(label: Any, days: bool = True) -> str:
    """Format a label as a user would type it. Without `days`, two days are `48h`."""
    if isinstance(label, np.timedelta64 | datetime.timedelta):
        seconds = pd.Timedelta(label).total_seconds()
        sizes = ({"D": 86_400} if days else {}) | {"h": 3600, "min": 60}
        name = next((name for name, size in sizes.items() if seconds % size == 0), "s")
        return f"{seconds / sizes.get(name, 1):.10g}{name}"
    if is_date(label):
        text = str(label).replace("T", " ")[:19]
        return "unknown" if pd.isna(label) else text.removesuffix(":00").removesuffix(" 00:00")
    if isinstance(label, float | np.floating):
        return f"{float(str(label)):.12g}"  # by way of text, so that a float32 0.1 is 0.1
    return str(label)


def duration_text(seconds: float, days: bool = True) -> str:
    return label_text(np.timedelta64(int(seconds), "s"), days)


def is_date(label: Any) -> bool:
    return isinstance(label, np.datetime64) or hasattr(label, "year")


def labels_text(labels: Any, limit: int = 8) -> str:
    return shortlist(map(label_text, np.ravel(labels)), limit)


def check_distinct(labels: xr.Variable, name: str) -> None:
    index = labels.to_index()
    if not index.is_unique:
        repeated = labels_text(index[index.duplicated()].unique())
        raise InputError(f"The {name} {repeated} occurs more than once. Keep one of each.")


def _months_later(dates: Array, months: int) -> Array:
    if dates.dtype.kind == "M":
        return np.asarray(pd.DatetimeIndex(dates) + pd.DateOffset(months=months))

    def later(date: Any) -> Any:
        years, month = divmod(date.month - 1 + months, 12)
        first = date.replace(year=date.year + years, month=month + 1, day=1)
        return first.replace(day=min(date.day, first.daysinmonth))

    return np.array([later(date) for date in dates])
