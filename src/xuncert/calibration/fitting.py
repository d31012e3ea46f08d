"""Fit a method on a history, and describe the result so that it can be saved."""

import hashlib

import xarray as xr

from xuncert.blocks import Plan, together
from xuncert.calibration import seen, stored
from xuncert.calibration.census import Census, take_census
from xuncert.calibration.history import History
from xuncert.calibration.methods import METHODS, automatic
from xuncert.calibration.options import FitOptions, check_choice
from xuncert.cube.bounds import Bounds, checked_bounds, likely_bounds
from xuncert.cube.dims import quantiles_of
from xuncert.errors import OptionError, TooFewCasesError


def fit_history(history: History, options: FitOptions) -> Plan[xr.Dataset]:
    """The calibration: the method's parameters, and what they were fitted on."""
    forecast = quantiles_of(history.source, "This fit")
    name, reason = choose_method(history, options)
    history = _observed_part(history, options)
    guessing = isinstance(options.bounds, str) and options.bounds == "auto"
    bounds = likely_bounds(forecast) if guessing else checked_bounds(options.bounds)  # type: ignore[arg-type]
    census, fitted = yield from together(
        take_census(history), METHODS[name].fit(history, options, bounds)
    )
    if guessing and not census.respects(bounds):
        bounds = Bounds()
        fitted = yield from METHODS[name].fit(history, options, bounds)
    record = seen.record(history)
    calibration: xr.Dataset = fitted.parameters.assign(
        {**census.variables.variables, **record.variables}
    )
    return calibration.assign_coords(
        step=history.source["step"].variable, quantile=forecast["quantile"].variable
    ).assign_attrs(
        stored.header("quantiles", forecast),
        method=name,
        reason=reason,
        n_inits=history.observed_inits,
        calibration_id=_identity(name, options, bounds, census),
        **bounds.as_attrs(),
        **record.attrs,
    )


def choose_method(history: History, options: FitOptions) -> tuple[str, str]:
    """The method's name and why it is used. Options that it does not take are refused."""
    check_choice("For quantiles, method=", options.method, ["auto", *METHODS])
    name, reason = (
        automatic(history) if options.method == "auto" else (options.method, "it was asked for")
    )
    for other, method in METHODS.items():
        for option in set(method.options) - set(METHODS[name].options):
            if getattr(options, option) is not None:
                raise OptionError(
                    f'{option}= does not apply to the method "{name}". '
                    f'Leave it out, or pass method="{other}".'
                )
    if options.per is None and options.thresholds is None:
        raise OptionError("Quantiles are always calibrated per step. Leave out per=None.")
    return name, reason


def _observed_part(history: History, options: FitOptions) -> History:
    steps = history.observed_steps
    if not steps.any() or (not steps.all() and options.unseen_steps == "error"):
        missing = ", ".join(map(str, history.source.indexes["step"][~steps]))
        raise TooFewCasesError(
            f"There are no observations to fit on at step {missing}. Pass "
            'unseen_steps="nearest" to borrow the fit of the nearest observed step, or "raw" to '
            "leave those steps as they are."
        )
    return history.at_steps(steps)


def _identity(method: str, options: FitOptions, bounds: Bounds, census: Census) -> str:
    """The same for two fits of one method on the same cases."""
    settings = (method, bounds, options.interval, options.coverage, options.tolerance)
    cases = census.variables["seen_fingerprint"].values.tobytes()
    return hashlib.sha256(repr(settings).encode() + cases).hexdigest()[:16]
