"""Run a method for quantiles, and add the tails and any threshold corrections to its fit."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xuncert.blocks import Plan, together
from xuncert.calibration.history import History, inner_folds
from xuncert.calibration.interface import FitOptions, HeldOutSample
from xuncert.calibration.methods import METHODS
from xuncert.calibration.provenance import summarise_training
from xuncert.calibration.quantile.tails import calibrate_sample, draw_sample, fit_leaving, fit_tails
from xuncert.calibration.quantile.thresholds import fit_corrections, parse_thresholds
from xuncert.cube.bounds import Bounds, bounds_from_attrs, parse_bounds, plain_bounds
from xuncert.cube.distribution import coords_from_calibration, likely_bounds
from xuncert.cube.interpolation import ONE_VALUE
from xuncert.cube.kinds import QUANTILES, quantiles_of
from xuncert.cube.levels import format_levels, levels_of, same_levels
from xuncert.cube.units import same_units
from xuncert.errors import LevelError, OptionError, UnitsError
from xuncert.stats.distribution import shape_of

_TRUST_IN_ONE_INIT = 0.5
"""One date's weather cannot be told from a lasting fault, so thresholds are corrected by half."""


def check_options(ds: xr.Dataset, options: FitOptions) -> None:
    forecast, methods = quantiles_of(ds, "This fit"), METHODS[QUANTILES]
    takers = ["auto", *(name for name, method in methods.items() if method.uses_predictors)]
    if options.predictors is not None and options.method not in takers:
        raise OptionError(
            f'predictors= does not apply to the method "{options.method}". '
            f'Leave it out, or pass method="{takers[1]}".'
        )
    if options.weights is not None:
        raise OptionError("weights= does not apply to a forecast of quantiles. Leave it out.")
    if options.thresholds is not None:
        parse_thresholds(forecast, options)
    elif options.per is None:
        raise OptionError("Quantiles are always calibrated per step. Leave out per=None.")
    elif options.below:
        raise OptionError("below= says on which side of thresholds= the event is. Pass those too.")


def fit(history: History, name: str, options: FitOptions) -> Plan[xr.Dataset]:
    forecast, method = history.source["forecast"], METHODS[QUANTILES][name]
    is_guess = options.bounds == "auto"
    bounds = _guess_bounds(history) if options.bounds == "auto" else parse_bounds(options.bounds)
    plans: list[Plan[Any]] = [summarise_training(history), method.fit(history, options, bounds)]
    if not method.holds_out:
        folds = None if options.thresholds is None else (yield from inner_folds(history)).labels
        plans.append(draw_sample(history, folds))
    summary, fitted, *raw = yield from together(*plans)
    if is_guess and (borne_out := bounds.that_hold(summary.least, summary.greatest)) != bounds:
        bounds = borne_out
        fitted = yield from method.fit(history, options, bounds)
    samples = fitted.held_out or calibrate_sample(
        raw[0], forecast, lambda ds: method.apply(ds, fitted.parameters, bounds)
    )
    learnt = {**summary.variables, **_fit_tails_and_corrections(samples, history, options, bounds)}
    units = {"forecast_units": forecast.attrs["units"]} if "units" in forecast.attrs else {}
    attrs = units | bounds.as_attrs() | ({ONE_VALUE: 1} if ONE_VALUE in forecast.attrs else {})
    variables = {**learnt, "quantile": history.source.variables["quantile"]}
    calibration: xr.Dataset = fitted.parameters.assign(variables)
    return calibration.assign_attrs(attrs)


def _guess_bounds(history: History) -> Bounds:
    """Those of the forecast's quantity, or at which a sample of its outcomes plainly stops."""
    forecast, sample = history.source["forecast"], history.sample[np.isfinite(history.sample)]
    named = likely_bounds(forecast).that_hold(
        sample.min(initial=np.inf), sample.max(initial=-np.inf)
    )
    plain = plain_bounds(sample, history.observed_inits)
    return Bounds(
        *(own if np.isfinite(own) else seen for own, seen in zip(named, plain, strict=True))
    )


def check_compatible(forecast: xr.DataArray, fitted: xr.DataArray | xr.Dataset) -> None:
    """Refuse a forecast with other levels or units than those of the fit."""
    if (ONE_VALUE in forecast.attrs) != (ONE_VALUE in fitted.attrs):
        has, wants = (
            "one value a case" if ONE_VALUE in each.attrs else "quantiles"
            for each in (forecast, fitted)
        )
        raise LevelError(
            f"The forecast has {has}, but the fit is for {wants}. Give both in one form: "
            "at_levels(0.5) keeps only the median."
        )
    levels = levels_of(fitted)
    if not same_levels(levels_of(forecast), levels):
        raise LevelError(
            f"The forecast has the levels {format_levels(levels_of(forecast))}, but the fit is for "
            f"{format_levels(levels)}. Interpolate the forecast with "
            f"at_levels({format_levels(levels)}), or open it with levels= "
            f"(--levels {format_levels(levels)[1:-1].replace(' ', '')})."
        )
    own = forecast.attrs.get("units")
    units = fitted.attrs.get("forecast_units" if isinstance(fitted, xr.Dataset) else "units")
    if own and units and not same_units(own, units):
        raise UnitsError(
            f"The forecast is in {own!r}, but the fit is for {units!r}. Open the forecast with "
            f"units={units!r} to convert it, or fit again on a history in {own!r}."
        )


def apply(ds: xr.Dataset, calibration: xr.Dataset) -> xr.DataArray:
    """The new values, with the attributes and coordinates that complete their distribution."""
    bounds = bounds_from_attrs(calibration.attrs)
    values = METHODS[QUANTILES][calibration.attrs["method"]].apply(ds, calibration, bounds).variable
    return xr.DataArray(
        values.data, coords_from_calibration(calibration), values.dims, attrs=bounds.as_attrs()
    )


def _fit_tails_and_corrections(
    samples: Sequence[HeldOutSample], history: History, options: FitOptions, bounds: Bounds
) -> dict[Hashable, xr.Variable]:
    shape = shape_of(levels_of(history.source), *bounds)
    tails = fit_tails(samples, shape) | fit_leaving(samples, shape)
    if options.thresholds is None:
        return tails
    thresholds = parse_thresholds(history.source["forecast"], options)
    trust = 1.0 if history.observed_inits > 1 else _TRUST_IN_ONE_INIT
    weights = np.column_stack([each.values for each in tails.values()])
    return {
        **tails,
        **fit_corrections(samples, shape, weights, thresholds, options, trust).variables,
    }
