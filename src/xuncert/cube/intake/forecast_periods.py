"""Give a forecast the span of each value, from its bounds, GRIB keys, steps or `period=`."""

import numpy as np
import xarray as xr

from xuncert.cube import times
from xuncert.cube.hints import Hints, Period, parse_period
from xuncert.cube.intake.running_totals import falls_with_step
from xuncert.cube.periods import (
    EDGES,
    END,
    GRIB_MONTHLY,
    START,
    UNKNOWN,
    Spans,
    amount_in,
    broadcast,
    calendar_unit,
    dated_spans,
    has_edges,
    is_accumulated,
    methods_of,
    spans_at,
    stated_spans,
    with_cell_method,
)
from xuncert.cube.times import DAY, MONTHS, SECONDS, label_type, unit_of
from xuncert.cube.units import units_of
from xuncert.errors import OptionError


def with_period(ds: xr.Dataset, main: str, hints: Hints) -> xr.Dataset:
    """Give the forecast `main` its spans, where its file or `period=` determines them."""
    if hints.period is None and START in ds.variables and "method" in ds.variables[START].attrs:
        return ds
    variable, stated = ds.variables[main], parse_period(hints.period)
    if stated is None and START not in ds.variables and not methods_of(variable):
        return ds
    if stated is not None:
        variable = variable.copy(deep=False)
        variable.attrs = with_cell_method(variable.attrs, stated.method)
        ds = ds.assign({main: variable})
    method = (methods_of(variable) or [UNKNOWN])[-1]
    if method == "instant" and "cell_methods" not in variable.attrs and START in ds.variables:
        method = UNKNOWN  # GRIB's default, which monthly means have too
    valid = ds.variables.get("valid_time")
    if valid is None and times.are_years(ds.variables["step"].values):
        valid = ds.variables["step"].to_base_variable()
    if valid is None and has_edges(ds) and label_type(ds.variables[START].values) == "dates":
        valid = xr.Variable(ds.variables[END].dims, ds.variables[END].values)
        ds = ds.assign_coords(valid_time=valid)
    if method == "instant":
        return ds.drop_vars(EDGES) if has_edges(ds) else ds
    if valid is None or (stamps := times.as_dates(valid.values)) is None:
        return ds
    edges = [ds.variables[name] for name in EDGES] if has_edges(ds) else []
    dates = broadcast(xr.Variable(valid.dims, stamps), *edges)[0]
    spans = None if stated and stated.unit else stated_spans(ds, dates)
    if spans is None and method != UNKNOWN:
        spans = _implied_spans(ds, variable, dates, stated or Period(method), stated is not None)
    if spans is None:
        return ds
    attrs = {"method": method}
    if method == UNKNOWN and "usual_method" in ds.variables[START].attrs:
        units = units_of(variable) or hints.units
        attrs["method"] = UNKNOWN if amount_in(units) else ds.variables[START].attrs["usual_method"]
    return ds.assign_coords({START: (dates.dims, spans.start, attrs), END: (dates.dims, spans.end)})


def _implied_spans(
    ds: xr.Dataset, variable: xr.Variable, dates: xr.Variable, period: Period, is_hint: bool
) -> Spans | None:
    """The spans of a forecast that has no bounds. None if they could be several."""
    step, init = ds.variables["step"], ds.variables.get("init")
    stamps = dates.values
    starts = None if init is None else times.as_dates(init.values)
    if period.unit == "since-init" and starts is None:
        raise OptionError("period= says since-init, but the forecast has no init with a date.")
    monthly = variable.attrs.get("GRIB_dataType") in GRIB_MONTHLY
    if period.unit is None and monthly and step.dtype.kind == "m":
        return spans_at(stamps, 1, "months", "end") if times.starts_month(stamps).all() else None
    # NCEP empties its buckets every few hours, which only the step ranges show.
    is_running_total = is_accumulated(variable) and ds.attrs.get("GRIB_centre") != "kwbc"
    is_running_total = is_running_total and period.method == "sum" and unit_of(step) not in MONTHS
    if period.unit is None and is_running_total and falls_with_step(variable):
        return None  # differences of totals, which have kept the totals' attributes
    if period.unit == "since-init" or (period.unit is None and is_running_total):
        if init is None or starts is None:
            return None
        return Spans(xr.Variable(init.dims, starts).set_dims(dates.sizes).values.copy(), stamps)
    if period.unit is not None:
        if period.position or (starts is not None and period.unit in SECONDS):
            return spans_at(stamps, period.length, period.unit, period.position or "end")
        return dated_spans(stamps, period.length, period.unit)
    if unit := calendar_unit(step, ds.variables.get("valid_time", step)):
        return spans_at(stamps, 1, unit, period.position or "start")
    is_grib = "GRIB_stepType" in variable.attrs
    if unit_of(step) == "days" and not is_grib and not period.position and step.size == 1:
        return dated_spans(stamps, 1, "days")
    if "step" not in dates.dims or is_accumulated(variable):
        return None
    along = np.moveaxis(stamps, dates.get_axis_num("step"), 0)
    gaps = np.unique(abs(times.seconds_between(along[:-1], along[1:])))
    if len(gaps := gaps[gaps > 0]) != 1:
        return None
    if period.position:
        return spans_at(stamps, gaps[0], "seconds", period.position)
    if unit_of(step) == "days" and not is_grib:
        return dated_spans(stamps, 1, "days") if gaps[0] == DAY else None
    if starts is None:
        return dated_spans(stamps, gaps[0], "seconds") if is_hint or gaps[0] == DAY else None
    leads = times.durations_of(step)
    from_zero = leads is not None and not leads.all() and period.method != "sum"
    if from_zero and gaps[0] >= DAY:
        return spans_at(stamps, gaps[0], "seconds", "start")
    return spans_at(stamps, gaps[0], "seconds", "end") if is_hint else None
