"""Apply a fitted regression to a forecast, computing only the terms that it uses."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import ndtri

from xuncert.blocks import map_cases
from xuncert.calibration.online.following import Adjustment
from xuncert.calibration.online.memory import Errors
from xuncert.calibration.predictors import find_predictor
from xuncert.calibration.quantile.regression import saved_format, terms
from xuncert.calibration.quantile.regression.location_scale import errors_of
from xuncert.calibration.quantile.regression.neighbourhoods import (
    index_raster,
    map_neighbourhoods,
    unshare_reads,
    with_map,
)
from xuncert.calibration.quantile.regression.summary import Summary
from xuncert.cube.bounds import Bounds, bounds_from_attrs
from xuncert.cube.dims import init_sizes, step_positions
from xuncert.cube.levels import levels_of
from xuncert.errors import CalibrationError, XuncertWarning
from xuncert.stats.jit import kernel
from xuncert.stats.rows import tidy_in_place
from xuncert.stats.smoothing import Neighbourhoods, reach_of
from xuncert.typing import Array

ADJUSTMENT = "recent_adjustment"
"""The variable in which a forecast brings an `Adjustment` for recent errors, along `part`."""
_STRAY = 20
"""A value that is this many usual errors from those around it is not lent to its neighbours."""
_TO_WARN = 0.01
"""The share of cases that may lie far outside the history's range, without a warning."""
_MEAN = f"mean_{terms.CENTRE}"
OTHER_SEASON = (
    "This forecast is for another time of year than the history, so it gets the history's bias and "
    "width, but no correction that follows the forecast's value. Fit on its own season if you can."
)
_OTHER_VALUES = (
    "Part of this forecast lies far outside the range of the history. It gets the correction of "
    "the nearest values seen, which is less certain. Check its units, or fit on a like history."
)


def apply(ds: xr.Dataset, calibration: xr.Dataset, bounds: Bounds) -> xr.DataArray:
    """Calibrate `ds["forecast"]`, whose steps match the calibration's. Lazy if the forecast is."""
    own_dims, ds = ds["forecast"].dims, with_map(ds)
    extra = {ADJUSTMENT: ds[ADJUSTMENT].variable} if ADJUSTMENT in ds else {}
    result = _map(_calibrate, ds, calibration, bounds, extra, {"quantile": ds.sizes["quantile"]})
    return result.squeeze([dim for dim in result.dims if dim not in own_dims])


def measure_errors(ds: xr.Dataset, calibration: xr.Dataset) -> xr.DataArray:
    """The `Errors` of a raw forecast once it is calibrated, along `part`. `ds` has a map."""
    extra, bounds = {"observed": ds["observed"].variable}, bounds_from_attrs(calibration.attrs)
    return _map(_measure, ds, calibration, bounds, extra, {"part": len(Errors._fields)})


def _map(
    fill: Callable[..., None],
    ds: xr.Dataset,
    calibration: xr.Dataset,
    bounds: Bounds,
    extra: dict[str, xr.Variable],
    out_core: dict[str, int],
) -> xr.DataArray:
    """Run `fill` on the forecast's cases, with all the inputs that the model has, and `extra`."""
    forecast = ds["forecast"]
    fit = saved_format.read_coefficients(calibration, bounds, forecast.dtype)
    time = saved_format.read_time_features(calibration)
    fields = [terms.OFFSET, terms.SIZE, *time.names, *(f"mean_{name}" for name in fit.centre)]
    inputs, maps = saved_format.read_maps(calibration, fields, forecast)
    inputs["step"] = step_positions(fit.steps).variable
    by_date = {
        f"time_{name}": each for name, each in zip(time.names, time.compute(ds), strict=True)
    }
    if ((familiarity := time.familiarity(ds)) < 1).any():
        warnings.warn(OTHER_SEASON, XuncertWarning, stacklevel=2)
        by_date["familiarity"] = familiarity
    for name, values in by_date.items():
        feature = xr.Variable(("init", "step"), values.astype(forecast.dtype))
        inputs[name] = feature if init_sizes(forecast) else feature[0]
    for name in list(fit.centre)[1:]:
        inputs[f"value_{name}"] = find_predictor(name, ds, maps).variable
    if any(term in fit.ranges for term in terms.NEIGHBOUR_TERMS):
        inputs["neighbours"] = _map_neighbour_terms(
            forecast, inputs[_MEAN], _usual_error(fit, inputs[terms.SIZE]), fit.summary, maps
        )
    inputs |= extra
    return map_cases(
        partial(fill, _Model(fit, time.names, levels_of(ds), tuple(inputs))),
        forecast,
        *map(xr.DataArray, inputs.values()),
        dtype=forecast.dtype,
        core=("quantile", "field", "part"),
        out_core=out_core,
    )


def _map_neighbour_terms(
    forecast: xr.DataArray,
    local_mean: xr.Variable,
    usual: xr.Variable,
    summary: Summary,
    maps: xr.Dataset,
) -> xr.Variable:
    """Compute `NEIGHBOUR_TERMS` for every case, along the dim `field`."""
    fill, dtype = partial(_fill_summary, summary), forecast.dtype
    pairs = unshare_reads(map_cases(fill, forecast, dtype=dtype, out_core={"field": 2}))
    inputs = pairs, xr.DataArray(local_mean), xr.DataArray(usual)
    stack = map_cases(_fill_fields, *inputs, dtype=dtype, core=["field"], out_core={"field": 3})
    if "site" in forecast.dims:
        raster = saved_format.read_site_raster(maps)
    else:
        raster = index_raster(forecast.to_dataset())
    halo, count = terms.FORECAST_HALO + reach_of(1), len(terms.NEIGHBOUR_TERMS)
    return map_neighbourhoods(_terms_without_strays, stack, raster, halo, count)


def _fill_summary(summary: Summary, q: Array, out: Array) -> None:
    out[:] = summary.measure(summary.rescale(q)).T


def _fill_fields(pairs: Array, local_mean: Array, usual: Array, out: Array) -> None:
    out[:, 0], out[:, 1], out[:, 2] = pairs[:, 0] - local_mean, pairs[:, 1], usual


def _usual_error(fit: saved_format.RegressionCoefficients, size: xr.Variable) -> xr.Variable:
    """The scale against which a value is stray: a place's error size plus the mean raw spread."""
    return abs(size) + xr.Variable("step", fit.mean_spread[: fit.steps])


def _terms_without_strays(fields: Array, neighbours: Neighbourhoods) -> Array:
    """Compute the neighbour terms, leaving out any place that holds a stray value such as -999.

    Such a place stands far out from those around it, in its centre or its spread. The centre of a
    local storm does not, since its own spread is large too.
    """
    anomaly, spread, usual = fields
    suspect = (np.abs(anomaly) > _STRAY * (usual + spread)) | (spread > _STRAY * usual)
    if suspect.any():
        known = np.isfinite(anomaly)
        values = np.where(known, fields[:2], 0).astype(np.float64)
        weights = np.broadcast_to(known.astype(np.float64), values.shape)
        (around,) = neighbours.means(values, weights, [1], 0)
        scale = np.abs(around) + np.stack([usual + spread, usual])
        is_stray = suspect & (np.abs(values - around) > _STRAY / 2 * scale).any(0)
        fields = np.where(is_stray, np.nan, fields)
    return terms.compute_neighbour_terms(fields[:2], neighbours)


class _Model(NamedTuple):
    """The coefficients, and the names of the inputs that follow the quantiles."""

    fit: saved_format.RegressionCoefficients
    time_features: tuple[str, ...]
    levels: Array
    names: tuple[str, ...]


def _calibrate(model: _Model, q: Array, *arrays: Array) -> None:
    """Calibrate some cases. `arrays` are their other inputs, and then the output."""
    inputs, out = dict(zip(model.names, arrays, strict=False)), arrays[-1]
    summary = model.fit.summary
    _check_bounds_hold(q, model.fit.plausible, summary.scale.bounds)
    is_final = model.fit.forest is None and ADJUSTMENT not in inputs
    ends = summary.scale.ends()
    raw_centre, rows = _evaluate(model, q, inputs, ends if is_final else Bounds(), out)
    if ADJUSTMENT in inputs:
        (centre, sd), recent = summary.measure(out), Adjustment(*inputs[ADJUSTMENT].T)
        sd = np.maximum(sd, model.fit.size_floor[rows])
        shift = recent.shift + recent.per_sd * sd + recent.per_correction * (centre - raw_centre)
        stretch = recent.stretch * (rows < model.fit.steps)  # it was learnt at gauged places
        out += shift[:, None] + stretch[:, None] * (out - centre[:, None])
        tidy_in_place(out)
    if not is_final and ends != Bounds():
        snap = model.fit.snap[rows, None]
        out[out < ends.lower + snap], out[out > ends.upper - snap] = ends
    if summary.scale.name != "plain":
        out[:] = summary.scale.inverse(out)


def _check_bounds_hold(q: Array, plausible: Bounds, bounds: Bounds) -> None:
    """A history may stop at a value that is no limit, as the ground's heat does under snow."""
    for bound, limit, inner, side in zip(bounds, plausible, (-1, 0), (-1, 1), strict=True):
        if np.isfinite(limit) and (side * q[:, inner] > side * limit).any():
            raise CalibrationError(
                f"The history's outcomes stop at {bound:g}, so the fit took that for a bound, but "
                f"this forecast goes beyond it, past {limit:.3g}. Check its units and its code "
                "for missing values. If it is right, fit again with the true bounds=, or with "
                "bounds=None (--bounds none)."
            )


def _measure(model: _Model, q: Array, *arrays: Array) -> None:
    inputs, fit = dict(zip(model.names, arrays, strict=False)), model.fit
    calibrated = np.empty_like(q)
    raw_centre, rows = _evaluate(model, q, inputs, Bounds(), calibrated)
    observed = fit.summary.scale.forward(inputs["observed"].astype(q.dtype))
    errors = errors_of(fit.summary, calibrated, raw_centre, observed, fit.size_floor[rows])
    is_known = np.abs(errors.error) < _STRAY * (errors.sd + fit.unit[rows])
    arrays[-1][:] = np.where(is_known, errors, np.nan).T


def _evaluate(
    model: _Model, q: Array, inputs: dict[str, Array], ends: Bounds, out: Array
) -> tuple[Array, Array]:
    """Put sorted quantiles on the fitting scale in `out`. Return the raw centres, and the rows."""
    fit, q = model.fit, model.fit.summary.rescale(q)
    centre, spread = fit.summary.measure(q)
    rows = inputs["step"].copy()
    if len(fit.size_floor) > fit.steps:  # ungauged places take the rows of the second model
        rows += np.isnan(inputs[_MEAN]) * np.int32(fit.steps)
    row = rows[0] if rows.min() == rows.max() else rows  # scalar coefficients are faster
    forecast, unit = _forecast_inputs(model, q, centre, spread, inputs, row), fit.unit[row]
    if any(map(terms.is_model, fit.centre)):
        gap = forecast.missing_models() * unit
        q, centre = q + gap[:, None], centre + gap
    shift, size, withheld, seen = _shift_and_size(fit, forecast, inputs, spread, row)
    # Half of a correction that was withheld is added, as an SD, to that of a normal of this size.
    sd, added = np.sqrt(np.pi / 2, dtype=q.dtype) * size, withheld**2 / 4
    added += _variance_of_gaps(fit, forecast, row)
    for name, of_absence in fit.absence_sd.items():
        added += forecast.compute(f"absence {name}") * of_absence[row % fit.steps] ** 2
    doubt = np.sqrt(sd**2 + added) - sd if added.any() else added
    doubt += _untested_spread(fit, forecast.spread, sd, row)
    z = ndtri(model.levels).astype(q.dtype)
    shape = fit.level_offsets, fit.stretch, fit.snap, z
    _adjust_quantiles(
        q, centre, spread, shift * unit, size * unit, doubt * unit, rows, *shape, *ends, out
    )
    tidy_in_place(out)
    if fit.forest is not None:
        columns = shift, size, fit.positions[rows % fit.steps], *(seen[t] for t in fit.forest.terms)
        errors = (out - centre[:, None]) / fit.unit[rows, None]
        errors -= doubt[:, None] * z  # the trees know no more of the unseen, so the doubt stays
        change = fit.forest.correct(np.column_stack(columns), errors, model.levels)
        trust = (rows < fit.steps) * inputs.get("familiarity", 1)
        out += (trust * unit)[:, None] * change
        tidy_in_place(out)
    return centre, rows


def _untested_spread(
    fit: saved_format.RegressionCoefficients, spread: Array, sd: Array, row: Array
) -> Array | float:
    """What to add to the SD where the raw spread passes the history's widest.

    The SD grows in proportion, and at most as the spread does. So a storm keeps its own doubt after
    a history of dry days.
    """
    if not np.fmax.reduce(spread) > fit.widest:
        return 0.0
    widest = np.maximum(fit.widest + fit.mean_spread[row] / fit.unit[row], sd)
    factor = np.fmax(spread - fit.widest, 0) / widest
    if np.mean(factor > 2) > _TO_WARN:
        warnings.warn(_OTHER_VALUES, XuncertWarning, stacklevel=1)
    return np.asarray(factor * sd)


def _variance_of_gaps(
    fit: saved_format.RegressionCoefficients, forecast: terms.ForecastInputs, row: Array
) -> Array | float:
    """Of the shift that missing predictors would have made. Those that err alike may cancel."""
    parts = [
        np.outer(is_gap * fit.shift[term][row], fit.stand_ins[term.name][1:])
        for term in fit.shift
        if term.name in fit.stand_ins
        and (is_gap := np.isnan(forecast.covariates[term.covariates().pop()])).any()
    ]
    return np.square(sum(parts)).sum(1) if parts else 0.0


def _forecast_inputs(
    model: _Model, q: Array, centre: Array, spread: Array, inputs: dict[str, Array], row: Array
) -> terms.ForecastInputs:
    fit, inputs = model.fit, inputs | {f"value_{terms.CENTRE}": centre}
    for name in filter(terms.is_model, fit.centre):
        inputs[f"value_{name}"] = fit.summary.scale.forward(inputs[f"value_{name}"]) - centre

    def standardise(prefix: str) -> dict[str, Array]:
        return {
            name: (inputs[prefix + name] - middle[row]) * fit.factor[name][row]
            for name, middle in fit.centre.items()
        }

    return terms.ForecastInputs(
        standardise("value_"),
        standardise("mean_"),
        (spread - fit.mean_spread[row]) / fit.unit[row],
        fit.summary.share_on_bound(q),
        inputs["neighbours"].T / fit.unit[row] if "neighbours" in inputs else np.empty(0),
        {name: inputs[f"time_{name}"] for name in model.time_features},
        fit.stand_ins,
    )


def _shift_and_size(
    fit: saved_format.RegressionCoefficients,
    forecast: terms.ForecastInputs,
    inputs: dict[str, Array],
    spread: Array,
    row: Array,
) -> tuple[Array, Array, Array, dict[terms.Term, Array]]:
    """In each step's unit: the shift, the size, and the shift that the history could not vouch for.

    Also return the terms' values.
    """
    shift, size = (inputs[name].astype(spread.dtype) for name in (terms.OFFSET, terms.SIZE))
    for name in (name for name in forecast.time if name in inputs):
        shift += inputs[name] * forecast.time[name]
    unit, withheld, seen = fit.unit[row], np.zeros_like(shift), {}
    shift, size = shift / -unit, size / unit
    for term, limits in fit.ranges.items():
        values = forecast.compute(term.name)
        seen[term] = _level_off(term, values, limits, inputs.get("familiarity"))
        if term in fit.shift:
            shift += fit.shift[term][row] * seen[term]
            if seen[term] is not values:
                withheld += fit.shift[term][row] * (values - seen[term])
        if term in fit.size:
            size += fit.size[term][row] * seen[term]
    floor = fit.size_floor[row] / unit * terms.relative_spread(spread, fit.mean_spread[row])
    return shift, np.maximum(size, floor), withheld, seen


def _level_off(term: terms.Term, values: Array, limits: Array, familiarity: Array | None) -> Array:
    """Keep a term within the history's range, and fade a covariate out in another season."""
    least, mean, most = limits
    if np.fmin.reduce(values) < least or np.fmax.reduce(values) > most:
        if term.is_basic and term.covariates():
            far = np.abs(values - (most + least) / 2) > most - least
            if familiarity is None and far.mean() > _TO_WARN:
                warnings.warn(_OTHER_VALUES, XuncertWarning, stacklevel=1)
        values = values.clip(least, most)
    if familiarity is not None and term.covariates() and term.only == terms.GAUGED:
        values = mean + familiarity * (values - mean)
    return values


@kernel
def _adjust_quantiles(
    q: Array,
    centres: Array,
    spreads: Array,
    shifts: Array,
    sizes: Array,
    doubts: Array,
    rows: Array,
    offsets: Array,
    stretch: Array,
    snap: Array,
    z: Array,
    lower: float,
    upper: float,
    out: Array,
) -> None:
    """Evaluate the model's last equation, and move values near or beyond a bound onto it."""
    for i in range(len(q)):
        row, centre, spread, shift, size = rows[i], centres[i], spreads[i], shifts[i], sizes[i]
        factor = stretch[row]
        floor, ceiling = q.dtype.type(lower + snap[row]), q.dtype.type(upper - snap[row])
        for j in range(q.shape[1]):
            change = offsets[row, 0, j] + offsets[row, 1, j] * size + offsets[row, 2, j] * spread
            value = q[i, j] + (shift + change + doubts[i] * z[j] + factor * (q[i, j] - centre))
            value = q.dtype.type(lower) if value < floor else value
            out[i, j] = q.dtype.type(upper) if value > ceiling else value
