"""Describe the period of a value: an instant, or a mean, sum, maximum or minimum over a span.

A span is held by the coordinates `period_start` and `period_end`, which have the dims of
`valid_time`. It includes its start and not its end. The attribute `method` of `period_start` says
what was taken over it, and marks the two as dates that need no more reading.
"""

import calendar
import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from xuncert.cube import times
from xuncert.cube.intake.names import axis_named
from xuncert.cube.times import DAY, MONTHS, SECONDS, label_text, label_type, unit_of
from xuncert.cube.units import factor_between
from xuncert.typing import Array

START, END = EDGES = ("period_start", "period_end")
UNKNOWN = "unknown"
"""The method of a span whose file does not say what was taken over it."""

_CF_METHODS = {"point": "instant", **{m: m for m in ("mean", "sum", "maximum", "minimum")}}
_GRIB_METHODS = {"acc": "sum", "avg": "mean", "max": "maximum", "min": "minimum", "ins": "instant"}
GRIB_MONTHLY = {"fcmean": "mean", "hcmean": "mean", "fcmax": "maximum", "fcmin": "minimum"}
_ACCUMULATED = {142, 143, 144, 146, 147, 169, *range(175, 183), 205, 228, 228228}
"""ECMWF's parameters that add up from the start, which GRIB 1 may mark as instants."""
_CELL_METHOD = re.compile(r"((?:\w+:\s*)+)(\w+)")
_CELL_METHOD_ENTRY = re.compile(r"((?:\w+:\s*)+)([^:(]*(?:\([^)]*\))?)(?=\s+\w+:|\s*$)")
"""The names of one entry of `cell_methods`, and its method with any comment."""


class Spans(NamedTuple):
    """Dates of the same shape: where each period starts, and where it ends."""

    start: Array
    end: Array

    def seconds(self) -> Array:
        return times.seconds_between(self.start, self.end)

    def months(self) -> Array:
        """The number of calendar months in each period; 0 if it is not made of whole ones."""
        whole = times.starts_month(self.start) & times.starts_month(self.end)
        return np.where(whole, times.month_numbers(self.end) - times.month_numbers(self.start), 0)


def methods_of(array: xr.DataArray | xr.Variable) -> list[str]:
    """What the attributes say was taken over time, in the order of taking.

    A monthly mean of daily maxima gives `["maximum", "mean"]`.
    """
    attrs = array.attrs
    found = [
        _CF_METHODS.get(method, method)
        for names, method in _CELL_METHOD.findall(_without_comments(attrs.get("cell_methods", "")))
        if any(map(_is_time, names.replace(":", " ").split()))
    ]
    if found:
        return found
    step_type = "accum" if is_accumulated(array) else str(attrs.get("GRIB_stepType"))
    stated = _GRIB_METHODS.get(step_type[:3]), GRIB_MONTHLY.get(str(attrs.get("GRIB_dataType")))
    return [method for method in stated if method]


def method_of(array: xr.DataArray) -> str:
    """What each value is: `instant`, a method such as `mean`, or `UNKNOWN`."""
    if START in array.coords and "method" in array[START].attrs:
        return str(array[START].attrs["method"])
    return (methods_of(array) or [UNKNOWN])[-1]


def is_accumulated(array: xr.DataArray | xr.Variable) -> bool:
    """Whether GRIB says that the values are totals up to their time."""
    step_type = array.attrs.get("GRIB_stepType")
    by_parameter = step_type == "instant" and array.attrs.get("GRIB_paramId") in _ACCUMULATED
    return step_type == "accum" or by_parameter


def _without_comments(cell_methods: object) -> str:
    return re.sub(r"\([^)]*\)", "", str(cell_methods))


def _is_time(name: str) -> bool:
    return name == "L" or axis_named(name) in ("valid_time", "step")


def with_cell_method(attrs: Mapping[Hashable, object], method: str) -> dict[Hashable, object]:
    """Return attributes whose `cell_methods` ends with `method` over time, under CF's name."""
    text = str(attrs.get("cell_methods", ""))
    stated = methods_of(xr.Variable((), 0, {"cell_methods": text}))
    kept = []
    for names, rest in _CELL_METHOD_ENTRY.findall(text):
        named = names.replace(":", " ").split()
        named = ["time" if _is_time(name) else name for name in named]
        if stated[-1:] == [method] or "time" not in named:
            kept.append(f"{': '.join(named)}: {rest.strip()}")
    if stated[-1:] != [method]:
        kept.append(f"time: {'point' if method == 'instant' else method}")
    return {**attrs, "cell_methods": " ".join(kept)}


def has_edges(ds: xr.Dataset | xr.DataArray) -> bool:
    along = {"init", "step", "valid_time"}
    return all(name in ds.coords and set(ds.coords[name].dims) <= along for name in EDGES)


def broadcast(*variables: xr.Variable) -> list[xr.Variable]:
    sizes = {dim: size for variable in variables for dim, size in variable.sizes.items()}
    return [v.to_base_variable().set_dims(dict(sorted(sizes.items(), key=str))) for v in variables]


def stated_spans(array: xr.DataArray | xr.Dataset, like: xr.Variable) -> Spans | None:
    """The spans in the coordinates, in the shape of `like`. None unless they are dates."""
    if not has_edges(array) or label_type(array[START].values) != "dates":
        return None
    start, end = (array[name].variable.set_dims(like.sizes).values for name in EDGES)
    start, end = times.to_minutes(start), times.to_minutes(end)
    # Some tools give a month's last day, or its last hour, as its end.
    following = times.month_starts(end, 1)
    inclusive = times.starts_month(start) & (times.seconds_between(end, following) <= DAY)
    if inclusive.all() and (times.seconds_between(start, end) >= 27 * DAY).all():
        end = following
    return Spans(start, end)


def spans_at(stamps: Array, count: float, unit: str, position: str) -> Spans:
    """The spans of one length that have `stamps` at their `start`, `middle` or `end`.

    Months are calendar months, so any stamp within a month names that month. Only an end may also
    be the first moment of the next.
    """
    share = {"start": 0, "middle": 0.5, "end": 1}[position]
    if unit in SECONDS:
        start = times.seconds_later(stamps, -share * count * SECONDS[unit])
        return Spans(start, times.seconds_later(start, count * SECONDS[unit]))
    months = int(count * MONTHS[unit])
    named = times.seconds_later(stamps, -1) if position == "end" else stamps
    shift = {"start": 0, "middle": months // 2, "end": months - 1}[position]
    if unit == "years":
        shift = times.month_numbers(named) % 12 + shift // 12 * 12
    return Spans(times.month_starts(named, -shift), times.month_starts(named, months - shift))


def dated_spans(stamps: Array, count: float, unit: str) -> Spans:
    """The spans that stamps name by custom: a date starts its period, and a time of day ends it."""
    if unit in MONTHS:
        return spans_at(stamps, count, unit, "start")
    if count * SECONDS[unit] >= DAY and are_whole_dates(stamps):
        return spans_at(times.floored(stamps, DAY), count, unit, "start")
    return spans_at(stamps, count, unit, "end")


def month_parts(stamps: Array, days: int, position: str | None = None) -> Spans | None:
    """The pentads, dekads or half months that stamps name by their first or last days, if they do.

    The last part of a month runs to the month's end, so their lengths are uneven by design.
    """
    if days not in (5, 10, 15):
        return None
    dates = times.floored(times.seconds_later(stamps, -1) if position == "end" else stamps, DAY)
    month = times.month_starts(dates)
    length = days * DAY
    last = 30 // days - 1
    part = np.minimum(times.seconds_between(month, dates) // length, last)
    start = times.seconds_later(month, part * length)
    end = np.where(part == last, times.month_starts(dates, 1), times.seconds_later(start, length))
    are_first = position in (None, "start") and (dates == start).all()
    are_last = position in (None, "end") and (times.seconds_between(dates, end) == DAY).all()
    return Spans(start, end) if are_first or are_last else None


def are_whole_dates(stamps: Array) -> bool:
    """Whether the stamps name days: at the start, the middle or the last minute of each."""
    hour = times.seconds_between(times.floored(stamps, DAY), stamps) / 3600
    return not ((hour > 0) & (abs(hour - 11.75) > 0.75) & (hour < 23.98)).any()


def calendar_unit(step: xr.Variable, valid: xr.Variable) -> str | None:
    """`months` or `years`, if the steps count those or are the first or last days of such."""
    if unit_of(step) in MONTHS:
        return unit_of(step)
    if label_type(valid.values) != "dates":
        return "years" if times.are_years(valid.values) else None
    dates = np.ravel(valid.values)[np.ravel(valid.notnull().values)]
    on_edge = times.starts_month(dates) | times.starts_month(times.seconds_later(dates, DAY))
    if valid.sizes.get("step", 1) < 2 or not on_edge.all():
        return None
    gaps = abs(np.diff(times.month_numbers(valid.values), axis=valid.get_axis_num("step")))
    days = abs(np.diff(times.seconds_between(dates[:1], dates))) / DAY
    return {1: "months", 12: "years"}.get(np.nanmin(gaps)) if days.max() >= 28 else None


def span_text(start: Array, end: Array) -> str:
    """Describe one span, as in `November 2001` or `the 48h from 2020-01-01`."""
    span = Spans(np.atleast_1d(start), np.atleast_1d(end))
    if count := int(span.months()[0]):
        first = int(times.month_numbers(span.start)[0])
        if count == 12 and not first % 12:
            return str(first // 12)
        ends = dict.fromkeys((first, first + count - 1))
        return " to ".join(f"{calendar.month_name[n % 12 + 1]} {n // 12}" for n in ends)
    first_text = label_text(span.start[0])
    if span.seconds()[0] == DAY and " " not in first_text:
        return first_text
    return f"the {times.duration_text(span.seconds()[0], days=False)} from {first_text}"


def period_text(array: xr.DataArray, case: Mapping[Hashable, int]) -> str:
    """Describe the period of one case, as in `the mean over November 2001`. Empty if unknown."""
    one, method = array.isel(case, missing_dims="ignore"), method_of(array)
    if START in one.coords and "method" in one[START].attrs:
        over = span_text(one[START].values, one[END].values)
        return f"the {'value' if method == UNKNOWN else method} over {over}"
    when = label_text(one["valid_time"].values[()]) if "valid_time" in one.coords else ""
    if method == "instant":
        return f"the instant {when}" if when else "an instant"
    if method == UNKNOWN:
        return f"valid at {when}" if when else ""
    return f"a {method} over a span that is not stated"


_AMOUNTS = ("mm", "kg m-2", "J m-2")


def amount_in(units: str | None, per: str = "") -> str | None:
    """The plain unit of an amount that adds up over time, if `units` is one, or one `per` time."""
    targets = {amount: f"{amount} {per}-1" if per else amount for amount in _AMOUNTS}
    return next((a for a, target in targets.items() if factor_between(units, target)), None)
