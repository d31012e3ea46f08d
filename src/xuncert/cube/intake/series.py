"""Read a series of observations: its times, its spacing, and the span of each value."""

from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube import periods, times
from xuncert.cube.align import take_along
from xuncert.cube.hints import Hints, Period, parse_period
from xuncert.cube.periods import EDGES, UNKNOWN, Spans, method_of
from xuncert.cube.times import DAY, date_keys, label_type, labels_text
from xuncert.errors import GridMismatchError, InputError
from xuncert.typing import Array

LOST_BOUNDS = "lost_bounds"
"""An attribute of the observations' time: it names bounds, which a DataArray cannot hold."""

TIME = "time "
"""The dim of the series. The space keeps it apart from any dim of the user's."""
_ADJECTIVES = {3600: "hourly", DAY: "daily", 7 * DAY: "weekly"}


class Series(NamedTuple):
    """Observations along `TIME`, in the order of their stamps."""

    array: xr.DataArray
    stamps: Array
    method: str
    spans: Spans | None
    """None unless the file or the hint gives them."""
    months: int
    """The least number of months between stamps; 0 if they are closer."""
    seconds: float
    """The usual time between stamps; infinite if there is only one."""

    def text(self) -> str:
        """Describe the values, as in `daily values` or `monthly means`."""
        months, seconds = self.months, self.seconds
        if self.spans is not None:
            months, seconds = int(self.spans.months()[0]), self.spans.seconds()[0]
        noun = {UNKNOWN: "values", "maximum": "maxima", "minimum": "minima"}.get(self.method)
        noun = noun or f"{self.method}s"
        if months:
            return {1: "monthly", 12: "yearly"}.get(months, f"{months}-month") + f" {noun}"
        if not np.isfinite(seconds):
            return noun
        length = times.duration_text(seconds)
        return f"{_ADJECTIVES.get(int(seconds), length)} {noun}"

    def month_parts(self, position: str | None = None) -> Spans | None:
        """The spans, if the stamps are those of pentads, dekads or half months."""
        if not 4 * DAY < self.seconds < 17 * DAY or (days := self.seconds / DAY) in (7, 14):
            return None
        return periods.month_parts(self.stamps, 5 * round(days / 5), position)


def along_time(array: xr.DataArray) -> xr.DataArray:
    dims = array["valid_time"].dims
    series = array.drop_vars(["init", "step", "valid_time", *EDGES], errors="ignore")
    series = series.rename({dims[0]: TIME}) if dims else series.expand_dims(TIME)
    return series.drop_vars([name for name, c in series.coords.items() if TIME in c.dims])


def read_series(array: xr.DataArray, hints: Hints) -> Series:
    time, stated = array["valid_time"].variable, parse_period(hints.observed_period)
    stamps = np.ravel(np.asarray(times.as_dates(np.asarray(time.values))))
    order = np.argsort(date_keys(stamps), kind="stable")
    stamps = stamps[order]
    check_distinct_times(np.ravel(time.values))
    gaps = times.seconds_between(stamps[:-1], stamps[1:])
    seconds = float(pd.Series(gaps).mode().iloc[0]) if len(gaps) else np.inf
    is_monthly = len(gaps) and (abs(gaps / DAY - np.round(gaps / DAY / 30.4) * 30.4) < 7).all()
    months = 0
    if is_monthly and seconds > 27 * DAY:
        months = int(np.diff(times.month_numbers(stamps)).min())
    method = stated.method if stated else method_of(array)
    if method == "instant" and not stated and "cell_methods" not in array.attrs:
        method = UNKNOWN  # GRIB's default, which stays on the means that people make of it
    spans = periods.stated_spans(array, time)
    if spans is not None and method != "instant":
        spans = Spans(np.ravel(spans.start)[order], np.ravel(spans.end)[order])
    else:
        spans = None
    values = take_along(along_time(array), TIME, order)
    series = Series(values, stamps, method, spans, months, seconds)
    if stated and stated.method != "instant" and (stated.unit or stated.position or not spans):
        return series._replace(spans=_hinted_spans(series, stated))
    if label_type(time.values) != "dates":
        return series._replace(spans=periods.spans_at(stamps, 1, "years", "start"))
    if not stated and months and LOST_BOUNDS in time.attrs and times.starts_month(stamps).all():
        refuse(
            "The observations' time has bounds, but they are not with it, so a stamp on the 1st "
            "may start its month or end the one before. Pass the whole Dataset, or "
            "observed_period='mean:1month:start' or 'mean:1month:end'."
        )
    return series


def _hinted_spans(series: Series, period: Period) -> Spans:
    length, unit = period.length, period.unit
    if unit == "since-init" or (unit is None and not np.isfinite(series.seconds)):
        refuse("observed_period= needs the length of an observation's span, as in 'sum:24h'.")
    parts = series.month_parts(period.position)
    if parts and (unit is None or (unit == "days" and length * DAY in parts.seconds())):
        return parts
    is_daily = series.spans is not None and (series.spans.seconds() == DAY).all()
    if series.spans and is_daily and (length, unit, period.position) == (1, "days", None):
        middles = times.seconds_later(series.spans.start, DAY / 2 - 1)
        return periods.spans_at(times.floored(middles, DAY), 1, "days", "start")
    if unit is None and series.months == 12:
        length, unit = 1, "years"
    elif unit is None:
        length, unit = (series.months, "months") if series.months else (series.seconds, "seconds")
    if period.position:
        return periods.spans_at(series.stamps, length, unit, period.position)
    return periods.dated_spans(series.stamps, length, unit)


def refuse(message: str) -> NoReturn:
    raise GridMismatchError(message)


def check_distinct_times(labels: Array) -> None:
    if (repeated := pd.Index(labels).duplicated()).any():
        found = labels_text(labels[repeated])
        raise InputError(f"observed has the time {found} more than once. Keep one of each.")
