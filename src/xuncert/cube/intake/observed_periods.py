"""Infer the span of each observation where its file states none, or refuse if that is in doubt."""

from typing import NoReturn

import numpy as np

from xuncert.cube import periods, times
from xuncert.cube.hints import Hints
from xuncert.cube.intake.running_totals import adds_up_daily
from xuncert.cube.intake.series import TIME, Series, refuse
from xuncert.cube.matching import positions_of
from xuncert.cube.periods import UNKNOWN, Spans, amount_in
from xuncert.cube.times import DAY, date_keys, duration_text
from xuncert.cube.units import units_of
from xuncert.typing import Array


def observed_spans(series: Series, spans: Spans, stamps: Array, method: str, hints: Hints) -> Spans:
    """The span of each observation: as stated, or else as its stamp and the forecast leave it."""
    array, own, seconds = series.array, series.stamps, series.seconds
    accumulated = periods.is_accumulated(array) and not hints.observed_period and not series.months
    # ERA5-Land adds up through each day, and its metadata does not say so.
    is_era5_land = accumulated and array.attrs.get("GRIB_iDirectionIncrementInDegrees") == 0.1
    is_total = accumulated or ("sum" in (method, series.method) and amount_in(units_of(array)))
    is_ambiguous = is_total and series.spans is None and not hints.observed_period and seconds < DAY
    if is_era5_land or (is_ambiguous and adds_up_daily(array.variable, TIME, own)):
        refuse(
            "observed looks like ERA5-Land, whose totals run from 00 UTC. Keep those at 00 UTC and "
            "pass observed_period='sum:24h:end'; or, if each is one hour's, 'sum:1h:end'."
        )
    if series.spans is not None:
        return series.spans
    lengths = spans.seconds()
    lengths = lengths[lengths > 0] if (lengths > 0).any() else lengths
    if accumulated:
        if seconds > 3600 and "cell_methods" not in array.attrs:
            caution = (
                "If they are some of ERA5's hours, each holds one hour's amount and the rest is "
                "missing: pass every hour. Only if each is the total of all its hours"
            )
            refuse_position(series, "sum", caution=caution)
        if seconds <= 3600:
            return periods.spans_at(own, seconds, "seconds", "end")
    if series.method == "instant" and lengths.min() < 2 * seconds:
        refuse(
            "The forecast is for spans of time, and observed has too few instants in each to stand "
            "for it. If they are not instants, pass observed_period=, as in 'mean:1day'."
        )
    if series.months == 1:
        return periods.spans_at(own, 1, "months", "start")
    if seconds == DAY and periods.are_whole_dates(own):
        return periods.dated_spans(own, 1, "days")
    example = "sum" if method == "sum" else "mean"
    if series.months or (seconds >= 0.99 * lengths.max() and seconds != DAY):
        return _spans_from_forecast(series, spans, stamps, example)
    if series.method != "instant" and (seconds >= DAY or "sum" in (method, series.method)):
        refuse_position(series, example)
    # Each sample stands for the time until the next.
    start = times.floored(own, min(seconds, DAY))
    return periods.spans_at(start, seconds, "seconds", "start")


def refuse_position(
    series: Series, method: str, like: Spans | None = None, caution: str = ""
) -> NoReturn:
    """The example has the length of the spans `like`, or else that between the stamps."""
    if series.month_parts():
        refuse(
            f"observed has {series.text()} that divide each month, but does not say which span "
            "each is for. Pass observed_period='sum' if each is the total of its part of the "
            "month, or 'mean' if it is the mean; add ':end' if a time stamp ends its part."
        )
    months, seconds = series.months, series.seconds
    if like is not None:
        months, seconds = int(like.months()[0]), like.seconds()[0]
    length = duration_text(seconds if np.isfinite(seconds) else DAY)
    length = f"{months}months" if months else length
    if 1.2 * seconds < series.seconds < np.inf:
        caution = (
            "If each covers the time from one stamp to the next, they are coarser than the "
            f"forecast: pass finer ones. Only if each covers just {length}"
        )
    method = method if series.method in (UNKNOWN, "instant") else series.method
    advice = f"{caution}, pass" if caution else "Pass"
    refuse(
        f"observed has {series.text()}, but does not say which span each is for. {advice} "
        f"observed_period='{method}:{length}:end' if a time stamp ends its span, "
        f"'{method}:{length}:start' if it starts it, or '{method}:{length}:middle'."
    )


def _spans_from_forecast(series: Series, spans: Spans, stamps: Array, method: str) -> Spans:
    """Give each observation the forecast's span that its stamp names, if that is beyond doubt.

    This is for observations no denser than the forecast's spans, such as one season a year.
    """
    keys = np.stack([date_keys(spans.start), date_keys(spans.end)], axis=1)
    known = np.flatnonzero(keys[:, 1] > keys[:, 0])
    if not len(known):
        refuse_position(series, method)
    distinct = known[np.unique(keys[known], axis=0, return_index=True)[1]]
    each = Spans(spans.start[distinct], spans.end[distinct])
    starts, ends = keys[distinct].T
    theirs, lengths = date_keys(series.stamps), each.seconds()
    if lengths.max() < DAY and not DAY <= series.seconds < np.inf:
        which = positions_of(theirs, date_keys(stamps[distinct]))  # stamped alike
        is_sure = np.ptp(lengths) == 0 and not 1.01 * lengths[0] < series.seconds < np.inf
    else:
        which = np.searchsorted(starts, theirs, "right") - 1
        which = np.where((which >= 0) & (theirs < ends[which]), which, -1)
        gap = times.seconds_between(each.start[:-1], each.start[1:]).min(initial=np.inf)
        are_apart = (starts[1:] >= ends[:-1]).all() and not gap < 0.9 * series.seconds < np.inf
        may_end = np.isin(theirs, np.intersect1d(ends, date_keys(stamps))) & ~each.months().all()
        is_sure = are_apart and not may_end.any() and _stamps_name_spans(series, each, which)
    if not is_sure:
        refuse_position(series, method, each)
    # The others get an empty span, which fills nothing.
    start = np.where(which >= 0, each.start[which], each.start[0])
    return Spans(start, np.where(which >= 0, each.end[which], start))


def _stamps_name_spans(series: Series, spans: Spans, which: Array) -> bool:
    """Whether the stamps name the spans that they lie in, and not others that overlap those."""
    stamps = series.stamps[which >= 0]
    own = Spans(spans.start[which[which >= 0]], spans.end[which[which >= 0]])
    days = _month_and_day(stamps)
    if series.months >= 12 and (own.months() > 0).all() and (own.months() < 12).all():
        return not np.isin(days, (101, 1231)).any()  # those may name the year
    if series.months and (own.months() > series.months).any():
        return False
    if (own.months() == 1).all() and len(series.stamps) == 1:
        return True
    middle = times.seconds_later(own.start, own.seconds() / 2)
    on_first_day = days == _month_and_day(own.start)
    in_middle = abs(days - _month_and_day(middle)) <= 1
    on_last_day = days == _month_and_day(times.seconds_later(own.end, -1))
    return bool((on_first_day | in_middle | on_last_day).all())


def _month_and_day(dates: Array) -> Array:
    """As the number MMDD: 1231 is 31 December."""
    return date_keys(dates) // 1e6 % 1e4
