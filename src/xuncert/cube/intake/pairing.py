"""Pair each case with the observation of its period, or with several that fill it."""

import re
from collections.abc import Hashable, Mapping
from typing import NoReturn

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube import periods, times
from xuncert.cube.align import take_along
from xuncert.cube.hints import Hints
from xuncert.cube.intake.observed_periods import observed_spans, refuse_position
from xuncert.cube.intake.resampling import choose_reduction, rate_reduction, reduce_runs
from xuncert.cube.intake.series import (
    TIME,
    Series,
    along_time,
    check_distinct_times,
    read_series,
    refuse,
)
from xuncert.cube.matching import positions_of
from xuncert.cube.periods import START, UNKNOWN, Spans, amount_in, method_of
from xuncert.cube.times import DAY, MONTHS, date_keys, duration_text, label_text, labels_text
from xuncert.cube.units import may_be_water, names_of, units_of
from xuncert.errors import GridMismatchError
from xuncert.typing import Array

PAIRING = "pairing"
"""The attribute of `observed` that says, for the first case that has one, what it was made of."""

_RAIN = re.compile(r"precip|rain|\b(tp|pr)\b")


def pair_series(
    array: xr.DataArray, wanted: xr.Variable, like: xr.DataArray, hints: Hints
) -> xr.DataArray:
    """Put a series on the cases of `like`, whose valid times are `wanted`. NaN where unknown."""
    dims: list[str] = [dim for dim in ("init", "step") if dim in like.dims]
    cases = wanted.to_base_variable().set_dims({dim: like.sizes[dim] for dim in dims})
    labels = np.ravel(array["valid_time"].values)
    stamps = times.as_dates(cases.values)
    if stamps is None or times.as_dates(labels) is None:  # mere counts
        check_distinct_times(labels)
        positions = positions_of(np.ravel(cases.values), labels).reshape(cases.shape)
        _check_found(positions, labels, cases.values)
        return _on_cases(along_time(array), positions, dims)
    series, spans = read_series(array, hints), periods.stated_spans(like, cases)
    if spans is None:
        positions = _pair_times(series, np.ravel(stamps), like, cases)
        _check_found(positions, labels, cases.values)
        values = series.array
        if unit := periods.calendar_unit(like["step"].variable, cases):
            values, positions = _by_true_length(series, positions, unit, like, hints)
        return _on_cases(values, positions.reshape(cases.shape), dims)
    flat = Spans(np.ravel(spans.start), np.ravel(spans.end))
    values, positions, made_of = _pair_spans(series, flat, np.ravel(stamps), like, hints)
    first = np.unravel_index(np.argmax(positions >= 0), cases.shape)
    sentence = pairing_text(like, dict(zip(dims, map(int, first), strict=True)), made_of)
    return _on_cases(values, positions.reshape(cases.shape), dims).assign_attrs({PAIRING: sentence})


def pairing_text(like: xr.DataArray, case: Mapping[Hashable, int], made_of: str) -> str:
    """Say in words what one case is paired with."""
    one = like.isel(case)
    words = f"step {label_text(one['step'].values[()])}"
    words += f" of {label_text(one['init'].values[()])}" if "init" in one.coords else ""
    if period := periods.period_text(like, case):
        words += f", {period},"
    return f"{words} is paired with {made_of}"


def check_same_periods(array: xr.DataArray, like: xr.DataArray, hints: Hints) -> None:
    """Refuse observations that were matched by init and step, if their own spans are others."""
    if hints.observed_period or not all(START in each.coords for each in (array, like)):
        return
    cases = like[START].variable
    if not set(array[START].dims) <= set(cases.dims):
        return
    ours, theirs = (periods.stated_spans(each, cases) for each in (like, array))
    if ours is None or theirs is None:
        return
    # An init or a step that the observations lack holds the spans of its neighbour.
    same_end = date_keys(ours.end) == date_keys(theirs.end)
    other_start = date_keys(ours.start) != date_keys(theirs.start)
    differing = same_end & other_start if same_end.any() else ~same_end
    if differing.any():
        at = np.argmax(differing)
        one = periods.span_text(np.ravel(ours.start)[at], np.ravel(ours.end)[at])
        other = periods.span_text(np.ravel(theirs.start)[at], np.ravel(theirs.end)[at])
        raise GridMismatchError(
            f"The forecast is for {one}, where observed is for {other}. Pass the observations as "
            "a series along `time`, or correct the forecast's span with period=."
        )


def _check_found(positions: Array, labels: Array, wanted: Array) -> None:
    if positions.max() < 0:
        refuse(
            f"No case found an observation: observed has the times {labels_text(labels, 4)}, and "
            f"none is a valid time of the forecast: {labels_text(np.unique(wanted), 4)}. Check the "
            "dates, step_unit= and period=."
        )


def _pair_times(series: Series, stamps: Array, like: xr.DataArray, cases: xr.Variable) -> Array:
    """Pair a forecast that has no spans: an instant, or one whose file does not say."""
    step, method = like["step"].variable, method_of(like)
    unit = periods.calendar_unit(step, cases)
    if unit and method == "instant" and "cell_methods" not in like.attrs:
        method = UNKNOWN
    ours, theirs = date_keys(stamps), date_keys(series.stamps)
    exact = positions_of(ours, theirs)
    if method == "instant":
        if series.spans is not None or series.method not in ("instant", UNKNOWN):
            refuse(
                f"The forecast is for instants, but observed has {series.text()}. If it is not, "
                "pass period=, as in period='mean:24h'; to pair them by their times all the same, "
                "observed_period='instant'."
            )
        return exact
    spacing = _least_gap(stamps, cases)
    is_finer = series.seconds < 0.9 * spacing
    # A lead of one day may end the first day or start the second.
    is_ambiguous = is_finer or method == "sum" or (spacing >= DAY and "init" in like.coords)
    if method != UNKNOWN and is_ambiguous and not unit:
        refuse(
            f"The forecast is a {method}, but does not say over which span, so it cannot be paired "
            f"with {series.text()}. Pass period=, as in period='{method}:24h' for the 24 hours up "
            f"to each valid time, '{method}:24h:start' for those from it, or '{method}:since-init'."
        )
    if unit:
        return _pair_by_calendar(series, stamps, unit)
    are_spans = series.method not in ("instant", UNKNOWN)
    if are_spans and is_finer and spacing < np.inf and (series.method != "mean" or spacing >= DAY):
        refuse(
            f"observed has {series.text()}, several to a step, and the forecast does not say what "
            f"its values are. Pass period=, as in period='{series.method}:24h' or "
            f"'{series.method}:since-init'; or observed_period='instant' to pair equal times."
        )
    if series.spans is not None and series.spans.seconds().min() >= DAY:
        return _pair_within(series, series.spans, stamps, spacing, exact)
    is_every_month = series.months == 1 and len(theirs) > 2 and series.method == UNKNOWN
    is_coarser = spacing < 0.9 * series.seconds < np.inf and series.seconds >= DAY
    if is_coarser and (are_spans or is_every_month):
        _refuse_coarser(series)
    are_days = series.seconds == DAY and periods.are_whole_dates(series.stamps)
    is_rain = _is_rain(like) or _is_rain(series.array)
    if are_days and spacing < 0.9 * DAY and series.method != "instant" and is_rain:
        refuse(
            f"observed has {series.text()} of water, but the forecast has several steps a day. "
            "Pass finer observations, or total the forecast to days and pass period='sum:24h'. If "
            "it holds running totals, pass period='sum:since-init'; if both are levels at an "
            "instant, observed_period='instant'."
        )
    if times.unit_of(step) == "days" and pd.Index(theirs // 1e6).is_unique:
        return positions_of(ours // 1e6, theirs // 1e6)
    return exact


def _is_rain(array: xr.DataArray) -> bool:
    """Whether it is an amount or a flux of water. Metres alone may be any height or speed."""
    units = units_of(array) or ""
    is_water = amount_in(units) or amount_in(units, "s")
    is_plain = units.startswith(("mm", "kg", "in")) and may_be_water(array, array.name)
    return bool(is_water and (is_plain or _RAIN.search(names_of(array, array.name))))


def _least_gap(stamps: Array, cases: xr.Variable) -> float:
    """The least time between two steps, in seconds; infinite for a single step."""
    rows = stamps.reshape(-1, cases.sizes["step"])
    gaps = abs(times.seconds_between(rows[:, :-1], rows[:, 1:]))
    return float(gaps[gaps > 0].min(initial=np.inf))


def _refuse_coarser(series: Series) -> NoReturn:
    refuse(
        f"observed has {series.text()}, which are coarser than the forecast. Pass finer ones. If "
        "each is for a shorter span, say so with observed_period=, as in 'mean:1day' or 'instant'."
    )


def _pair_by_calendar(series: Series, stamps: Array, unit: str) -> Array:
    """Pair steps that count months or years with the one observation of each."""
    size, named = MONTHS[unit], series.stamps
    if series.spans is not None:
        named = times.seconds_later(series.spans.start, series.spans.seconds() / 2)
        if (series.spans.seconds() > 32 * DAY * size).any():
            refuse(
                f"The forecast's steps are {unit}, but observed has {series.text()}. Say what a "
                "forecast value is with period=, as in period='mean:3months'."
            )
    theirs = times.month_numbers(named) // size
    if not pd.Index(theirs).is_unique:
        each = unit.removesuffix("s")
        refuse(
            f"The forecast is for {unit}, but observed has {series.text()}, several times a "
            f"{each}. Pass period='mean' or 'sum' to build each {each} from them, or "
            "period='instant' for the one at the valid time."
        )
    return positions_of(times.month_numbers(stamps) // size, theirs)


def _by_true_length(
    series: Series, positions: Array, unit: str, like: xr.DataArray, hints: Hints
) -> tuple[xr.DataArray, Array]:
    """Convert between rates and amounts, for observations that were paired by month or year."""
    target = units_of(like) or hints.units
    is_instant = method_of(like) == "instant" and "cell_methods" in like.attrs
    is_alike = target == units_of(series.array) and amount_in(target, "s")
    if not target or is_instant or is_alike or series.method == "instant":
        return series.array, positions
    own = series.spans or periods.spans_at(series.stamps, 1, unit, "start")
    used, which = np.unique(positions[positions >= 0], return_inverse=True)
    runs = np.stack([used, used + 1], axis=1)
    converted, reduction = rate_reduction(series, own, runs, UNKNOWN, target, hints)
    if reduction is None:
        return converted.array, positions
    if series.spans is None and series.months > MONTHS[unit] and amount_in(units_of(series.array)):
        refuse_position(series, "sum", own)
    among_used = np.full(len(positions), -1)
    among_used[positions >= 0] = which
    values = reduce_runs(reduction, runs)
    return values.assign_attrs(reduction.array.attrs), among_used


def _pair_within(
    series: Series, spans: Spans, stamps: Array, spacing: float, exact: Array
) -> Array:
    """Pair each valid time with the day, or longer span, that it lies in."""
    if spacing < 0.9 * spans.seconds().min():
        _refuse_coarser(series)
    ours = date_keys(stamps)
    within = np.searchsorted(date_keys(spans.start), ours, "right") - 1
    within = np.where((within >= 0) & (ours < date_keys(spans.end)[within]), within, -1)
    if not spans.months().all() and ((exact >= 0) & (exact != within)).any():
        length = duration_text(spans.seconds()[0])
        method = "mean" if series.method == UNKNOWN else series.method
        refuse(
            f"observed has {series.text()} that end at the forecast's valid times, but the "
            "forecast does not say whether its own end or start there. Pass "
            f"period='{method}:{length}:end' or '{method}:{length}:start'."
        )
    return within


def _pair_spans(
    series: Series, spans: Spans, stamps: Array, like: xr.DataArray, hints: Hints
) -> tuple[xr.DataArray, Array, str]:
    """Return a value for each distinct span, each case's position among them, and a description."""
    own = observed_spans(series, spans, stamps, method_of(like), hints)
    first, stop = _runs_within(own, spans)
    if not (found := stop > first).any():
        _refuse_unfilled(series._replace(spans=own), own, spans)
    runs, which = np.unique(np.stack([first, stop], 1)[found], axis=0, return_inverse=True)
    positions = np.full(len(first), -1)
    positions[found] = np.ravel(which)
    is_one = bool((runs[:, 1] - runs[:, 0] == 1).all())
    reduction = choose_reduction(series, own, runs, like, hints, is_one)
    if is_one and reduction.weights is None:
        values = take_along(reduction.array, TIME, runs[:, 0])
    else:
        values = reduce_runs(reduction, runs)
        values.attrs = periods.with_cell_method(reduction.array.attrs, reduction.method)
    at, count = first[found][0], (stop - first)[found][0]
    made_of = f"the {reduction.method} of {count} {series._replace(spans=own).text()}"
    if count == 1:
        made_of = f"the observation of {periods.span_text(own.start[at], own.end[at])}"
    return values, positions, made_of


def _runs_within(own: Spans, spans: Spans) -> tuple[Array, Array]:
    """Find the observations `first:stop` that fill each span with no gap; else an empty run."""
    starts, ends = date_keys(own.start), date_keys(own.end)
    filled = ends > starts
    starts, ends = np.where(filled, starts, -1), np.where(filled, ends, -2)
    first = positions_of(date_keys(spans.start), starts)
    last = positions_of(date_keys(spans.end), ends)
    gaps = np.append(0, np.cumsum(starts[1:] != ends[:-1]))
    whole = (first >= 0) & (last >= first) & (gaps[first] == gaps[last])
    # Between calendars, a month is a month, but other spans must have the same length.
    seconds = times.seconds_between(own.start[first], own.end[last])
    whole &= (seconds == spans.seconds()) | (spans.months() > 0)
    return np.where(whole, first, 0), np.where(whole, last + 1, 0)


def _refuse_unfilled(series: Series, own: Spans, spans: Spans) -> NoReturn:
    longest = int(np.argmax(np.nan_to_num(spans.seconds())))
    wanted = periods.span_text(spans.start[longest], spans.end[longest])
    start = spans.start[[longest]]
    ours, theirs = (times.seconds_between(times.floored(s, DAY), s) for s in (start, own.start))
    if (own.seconds() == DAY).all() and not spans.seconds()[longest] % DAY and ours not in theirs:
        usual = "sum" if amount_in(units_of(series.array)) else "mean"
        method = usual if series.method == UNKNOWN else series.method
        by_date = (
            f", or observed_period='{method}:1day' to pair each with the date that most of it lies "
            "in. If they have no bounds, first set each time stamp to that date"
        )
        refuse(
            f"The observed days are offset from the forecast's: one is "
            f"{periods.span_text(own.start[0], own.end[0])}, and the forecast is for spans such as "
            f"{wanted}. Pass finer observations{'' if ours.any() else by_date}."
        )
    refuse(
        f"No case found an observation: the forecast is for spans such as {wanted}, and the "
        f"observed {series.text()} at {labels_text(series.stamps, 4)} fill none of them. Check the "
        "dates. If a span is misread, pass period= or observed_period=, as in 'sum:24h:end'."
    )


def _on_cases(series: xr.DataArray, positions: Array, dims: list[str]) -> xr.DataArray:
    if "init" not in dims:
        return take_along(series, TIME, positions).rename({TIME: "step"})
    steps = [take_along(series, TIME, column).rename({TIME: "init"}) for column in positions.T]
    return xr.concat(steps, "step", coords="minimal", compat="override", join="override")
