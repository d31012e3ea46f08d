"""What all fits and applications of a calibration share: checks, lead times, labels and ids.

What differs between the kinds of forecast is in each kind's `calibrator.py`.
"""

import hashlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import Plan
from xuncert.calibration import provenance, saved
from xuncert.calibration.blending import models_of, pool_models, with_models_of, without_models
from xuncert.calibration.history import History
from xuncert.calibration.interface import FitOptions, UnseenSteps
from xuncert.calibration.methods import GivenOptions, choose_method, common_options, options_for
from xuncert.calibration.probability import calibrator as probability
from xuncert.calibration.quantile import calibrator as quantile
from xuncert.calibration.quantile.untested import widen_untested
from xuncert.cube.bounds import bounds_from_attrs
from xuncert.cube.dims import init_sizes
from xuncert.cube.distribution import (
    CALIBRATION_IDS,
    distribution_coords,
    drop_distribution_coords,
    mark_plain,
    neutral_value,
    with_distribution,
)
from xuncert.cube.evaluation import IN_SAMPLE
from xuncert.cube.intake.regrid import onto_fitted_grid, record_regridding
from xuncert.cube.interpolation import ONE_VALUE, at_levels
from xuncert.cube.kinds import (
    PROBABILITIES,
    QUANTILES,
    forecast_of,
    is_calibration,
    is_one_value,
    kind_of,
)
from xuncert.cube.levels import DECILES, levels_of, parse_levels
from xuncert.errors import CalibrationError, TooFewCasesError
from xuncert.typing import Array

_MAPS_OF_OLD_QUANTILES = (
    "exceedance", "threshold", "extrapolated", "predictive_sd",
    "residual_sd", "residual_mean", "residual_rmse",
)  # fmt: skip
_ATTRS_OF_OLD_VALUES = (
    "actual_range",
    "valid_range",
    "valid_min",
    "valid_max",
    "unseen_steps",
    ONE_VALUE,
)


class _Calibrator(NamedTuple):
    """The steps that differ between the kinds of forecast.

    Attributes:
        check_options: Refuses options that do not suit the kind, before any data is read.
        fit: From a history, a method's name and its options, to the calibration's variables.
        check_compatible: Refuses a forecast that a calibration, or a past forecast, does not suit.
        apply: The new values, from a calibration whose steps match the forecast's one to one.
    """

    check_options: Callable[[xr.Dataset, FitOptions], None]
    fit: Callable[[History, str, FitOptions], Plan[xr.Dataset]]
    check_compatible: Callable[[xr.DataArray, xr.DataArray | xr.Dataset], None]
    apply: Callable[[xr.Dataset, xr.Dataset], xr.DataArray]


_CALIBRATORS = {
    kind: _Calibrator(module.check_options, module.fit, module.check_compatible, module.apply)
    for kind, module in {QUANTILES: quantile, PROBABILITIES: probability}.items()
}


def resolve_method(history: History, given: GivenOptions) -> tuple[str, str, FitOptions]:
    """The method to fit on this history, the reason for it, and its options, checked."""
    kind = kind_of(history.source)
    name, reason = choose_method(kind, common_options(given).method, history.observed_inits)
    options = options_for(kind, name, given)
    _CALIBRATORS[kind].check_options(history.source, options)
    return name, reason, options


def fit_history(history: History, given: GivenOptions) -> Plan[xr.Dataset]:
    """The calibration: the method's parameters, and a record of what they were fitted on."""
    kind, (name, reason, options) = kind_of(history.source), resolve_method(history, given)
    history = observed_steps(history, options.unseen_steps)
    fitted = yield from _CALIBRATORS[kind].fit(history, name, options)
    fitted.attrs = {"method": name, "reason": reason} | fitted.attrs  # `auto` may say more
    dates, extent = provenance.record_history(history)
    attrs = {
        "n_inits": history.observed_inits,
        "history_calibrated": int(CALIBRATION_IDS in forecast_of(history.source).attrs),
        "calibration_id": _calibration_id(fitted, options),
    }
    fitted = fitted.assign(dates | {"step": history.source.variables["step"]})
    fitted = record_regridding(fitted, forecast_of(history.source))
    return fitted.assign_attrs(saved.header(kind) | attrs | extent)


def ready_to_fit(ds: xr.Dataset, options: GivenOptions) -> xr.Dataset:
    """The history at the levels asked for. A forecast of one value gets the deciles unless told."""
    levels = common_options(options).levels
    if "model" in forecast_of(ds).dims:
        own = DECILES if is_one_value(ds) else levels_of(ds)
        return pool_models(ds, parse_levels(own if levels is None else levels))
    if levels is None and not is_one_value(ds):
        return ds
    return at_levels(ds, DECILES if levels is None else levels)


def ready_to_apply(ds: xr.Dataset, source: xr.Dataset) -> xr.Dataset:
    """The forecast, treated as the history of `source` was: a calibration, or that history."""
    ds = onto_fitted_grid(ds, source if is_calibration(source) else forecast_of(source))
    if "quantile" not in source.coords or kind_of(ds) is not QUANTILES:
        return ds
    if "model" in ds["forecast"].dims or ("model" in ds.coords and models_of(source)):
        ds = ds if "model" in ds.dims else ds.assign(forecast=ds["forecast"].expand_dims("model"))
        ds = pool_models(ds, levels_of(source))
    return with_models_of(at_levels(ds, levels_of(source)) if is_one_value(ds) else ds, source)


def check_compatible(ds: xr.Dataset, source: xr.Dataset, unseen_steps: UnseenSteps) -> None:
    """Refuse a forecast that `source` does not suit: a calibration, or a history to be fitted."""
    kind = kind_of(ds)
    fitted = source.attrs["kind"] if is_calibration(source) else kind_of(source).name
    if fitted != kind.name:
        raise CalibrationError(
            f"The forecast has {kind.name}, but the fit is for {fitted}. Give both in one form: "
            "events(threshold) turns quantiles into probabilities."
        )
    described = source if is_calibration(source) else forecast_of(source)
    _CALIBRATORS[kind].check_compatible(forecast_of(ds), described)
    saved.match_steps(ds.variables["step"], source.variables["step"], unseen_steps)


def apply_calibration(
    ds: xr.Dataset, calibration: xr.Dataset, unseen_steps: UnseenSteps, label: str | None = None
) -> xr.DataArray:
    """The calibrated values. Their `evaluation` is `label`, or what the fit's record says."""
    check_compatible(ds, calibration, unseen_steps)
    raw = raw_forecast(ds)
    attrs = _attrs_after(calibration, raw)
    steps, fitted = ds.variables["step"], calibration.variables["step"]
    positions = saved.match_steps(steps, fitted, unseen_steps)
    if not steps.equals(fitted):
        calibration = calibration.isel(step=_as_slice(positions.clip(0))).assign_coords(step=steps)
        if (unseen := saved.match_steps(steps, fitted, "raw") < 0).any():
            listed = ", ".join(map(str, ds.indexes["step"][unseen]))
            attrs["unseen_steps"] = f"{unseen_steps}: {listed}"
    new = _CALIBRATORS[kind_of(ds)].apply(ds, calibration)
    values, coords = new.variable, distribution_coords(new)
    if (positions < 0).any():
        has_fit = xr.Variable("step", positions >= 0)
        values = values.where(has_fit, raw.variable)
        if "tested" in raw.coords and "quantile" in raw.dims:
            values = widen_untested(values, raw["tested"].values, positions >= 0)
            values = values.clip(*bounds_from_attrs(new.attrs))
        coords = {
            name: own.copy(data=own.where(has_fit, neutral_value(name)).data)
            for name, own in coords.items()
        }
    result = raw.copy(deep=False, data=values.transpose(*raw.dims).data)
    result.attrs, result.encoding = attrs | new.attrs, {}
    labels = xr.Variable((), label) if label else provenance.evaluation_labels(ds, calibration)
    return result.assign_coords({"evaluation": evaluation_after(raw, labels), **coords})


def raw_forecast(ds: xr.Dataset) -> xr.DataArray:
    """The values to calibrate, without the tails and corrections of any earlier calibration."""
    return drop_distribution_coords(forecast_of(ds))


def evaluation_after(raw: xr.DataArray, labels: xr.Variable) -> xr.Variable:
    """The new `evaluation` of each init, from a fit's `labels`. What was in-sample stays so."""
    labels = labels.set_dims(init_sizes(raw))
    if "evaluation" in raw.coords:
        labels = labels.where(raw["evaluation"].variable != IN_SAMPLE, IN_SAMPLE)
    return labels


def with_forecast(ds: xr.Dataset, forecast: xr.DataArray, keep_original: bool) -> xr.Dataset:
    """`ds` with its forecast replaced, and without what was derived from the old one."""
    name, original = kind_of(ds).variable, raw_forecast(ds)
    stale = [f"{name}_raw", "evaluation", *distribution_coords(ds)]
    if kind_of(ds) is QUANTILES:
        bounds, coords = bounds_from_attrs(forecast.attrs), distribution_coords(forecast)
        forecast, original = with_distribution(forecast, bounds, coords), mark_plain(original)
        stale += _MAPS_OF_OLD_QUANTILES
    variables = {name: forecast.variable}
    if keep_original:
        variables[f"{name}_raw"] = original.variable
    coords = {"evaluation": forecast["evaluation"].variable, **distribution_coords(forecast)}
    return (
        without_models(ds).drop_vars(stale, errors="ignore").assign(variables).assign_coords(coords)
    )


def observed_steps(history: History, unseen_steps: UnseenSteps) -> History:
    """The history at the steps that have observations."""
    steps = history.observed_steps
    if not steps.any() or (not steps.all() and unseen_steps == "error"):
        missing = ", ".join(map(str, history.source.indexes["step"][~steps]))
        raise TooFewCasesError(
            f"There are no observations to fit on at step {missing}. Pass "
            'unseen_steps="nearest" to borrow the fit of the nearest observed step, or "raw" to '
            "leave those steps as they are."
        )
    return history.at_steps(steps)


def _calibration_id(fitted: xr.Dataset, options: FitOptions) -> str:
    """A hash that is the same for two fits of one method, with like options, on the same cases.

    The method, bounds, thresholds and predictors count as the fit resolved them, not as spelt.
    """
    resolved = {"levels", "method", "bounds", "thresholds", "predictors"}
    settings = (
        fitted.attrs["method"],
        bounds_from_attrs(fitted.attrs),
        np.ravel(fitted.coords.get("threshold", [])).tolist(),
        sorted(map(str, fitted)),
        options.weights is None,
        options.model_dump(exclude={*resolved, "delay", "weights", "unseen_steps"}),
    )
    cases = b"".join(fitted.variables[k].values.tobytes() for k in ("seen_fingerprint", "n_cases"))
    return hashlib.sha256(repr(settings).encode() + cases).hexdigest()[:16]


def _attrs_after(calibration: xr.Dataset, raw: xr.DataArray) -> dict[str, object]:
    """The forecast's attributes once it is calibrated. Calibrating it twice over is refused."""
    identity = calibration.attrs["calibration_id"]
    earlier = str(raw.attrs.get(CALIBRATION_IDS, "")).split()
    if identity in earlier or (earlier and not calibration.attrs["history_calibrated"]):
        raise CalibrationError(
            "This forecast is calibrated already, and this fit would correct the same faults a "
            "second time. Use it as it is, or start from the raw forecast."
        )
    return {key: value for key, value in raw.attrs.items() if key not in _ATTRS_OF_OLD_VALUES} | {
        "calibration_method": calibration.attrs["method"],
        CALIBRATION_IDS: " ".join([*earlier, identity]),
    }


def _as_slice(positions: Array) -> slice | Array:
    """A slice if the positions are consecutive, since a slice copies nothing."""
    run = np.arange(len(positions)) + positions[0]
    return slice(run[0], run[-1] + 1) if np.array_equal(positions, run) else positions
