"""The entry points, for both the accessor and the commands: fit, calibrate, cross-validate."""

import warnings
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import compute, run
from xuncert.calibration.cross_validation import (
    DEFAULT_FOLDS,
    FoldsOption,
    hold_out,
    with_cross_validation_scores,
)
from xuncert.calibration.fit_and_apply import (
    apply_calibration,
    check_compatible,
    fit_history,
    ready_to_apply,
    ready_to_fit,
    with_forecast,
)
from xuncert.calibration.history import (
    History,
    inner_folds,
    locate_observations,
    survey_observations,
)
from xuncert.calibration.methods import GivenOptions, common_options
from xuncert.calibration.online import updating
from xuncert.calibration.online.clock import parse_delay
from xuncert.calibration.online.drift import drift as check_drift
from xuncert.calibration.online.saved import check_can_follow
from xuncert.calibration.predictors import with_predictors
from xuncert.calibration.saved import migrate
from xuncert.cube.dims import init_count
from xuncert.cube.distribution import CALIBRATION_IDS
from xuncert.cube.evaluation import IN_SAMPLE
from xuncert.cube.kinds import (
    QUANTILES,
    forecast_of,
    has_outcomes,
    is_calibration,
    kind_of,
    outcomes_of,
)
from xuncert.cube.levels import interval_of, levels_of
from xuncert.cube.model import as_forecast
from xuncert.errors import (
    CalibrationError,
    InputError,
    OptionError,
    TooFewCasesError,
    XuncertWarning,
)
from xuncert.products.categories import refuse_categories

APPLY_OPTIONS = {"unseen_steps", "predictors", "delay"}
"""The options that still apply once a calibration is fitted."""
_MOST_BYTES_IN_MEMORY = 2**28
"""A larger calibration of a lazy history stays lazy, and reads the history whenever it is used."""


class Scoring(NamedTuple):
    """A request to save cross-validation scores and error maps in the calibration.

    Attributes:
        folds: As for `cross_validate`. With None, a history too short for folds gets no scores.
        interval: The two levels of the interval to score.
        window: The width of the error maps' window, with one init.
    """

    folds: FoldsOption | None = None
    interval: tuple[float, float] | None = None
    window: int | None = None


class Calibrated(NamedTuple):
    """A calibrated forecast, and the fit on the whole history, unless only folds were fitted."""

    forecast: xr.Dataset
    calibration: xr.Dataset | None


def fit(ds: xr.Dataset, options: GivenOptions, scoring: Scoring | None = None) -> xr.Dataset:
    """The calibration that the forecast's own observations give."""
    ds = ready_to_fit(ds, options)
    calibration = _fit_whole(ds, _survey(ds, options), options, scoring)
    is_small = scoring is None and calibration.nbytes <= _MOST_BYTES_IN_MEMORY
    return run(compute(calibration)) if is_small else calibration


def cross_validate(
    ds: xr.Dataset, options: GivenOptions, folds: FoldsOption, keep_original: bool
) -> xr.Dataset:
    """The forecast, with each case calibrated by a fit that did not see it."""
    ds = ready_to_fit(ds, options)
    held_out = run(hold_out(_survey(ds, options), options, folds))
    return with_forecast(ds, held_out.forecast, keep_original)


def calibrate(
    ds: xr.Dataset,
    using: xr.Dataset | None,
    options: GivenOptions,
    keep_original: bool = False,
    scoring: Scoring | None = None,
    online: bool = False,
) -> Calibrated:
    """Calibrate with a calibration, with a fit on a history, or on the forecast's own outcomes."""
    common = common_options(options)
    refuse_categories(ds)
    if using is None and online:
        return Calibrated(cross_validate(ds, options, "forward", keep_original), None)
    if using is None:
        return _calibrate_on_itself(ready_to_fit(ds, options), options, keep_original, scoring)
    if isinstance(using, str | PurePath):
        raise OptionError(
            f"calibrate() takes a Dataset, not the path {str(using)!r}. Open a history with "
            "xuncert.open_forecast(), or a saved calibration with xarray.open_dataset()."
        )
    if not is_calibration(using):
        history = ready_to_fit(as_forecast(using), options)
        ds = ready_to_apply(ds if common.levels is None else ready_to_fit(ds, options), history)
        check_compatible(ds, history, common.unseen_steps)
        using = _fit_whole(history, _survey(history, options), options, scoring)
    elif unused := sorted(options.keys() - APPLY_OPTIONS):
        raise OptionError(
            f"{unused[0]}= is an option of the fit, and this calibration is fitted already. "
            "Pass it to fit(), or pass a history in place of the calibration."
        )
    calibration = migrate(using)
    if common.delay is not None:
        calibration = calibration.assign_attrs(delay=parse_delay(common.delay))
    ds = ready_to_apply(ds, calibration)
    inputs = with_predictors(ds, common.predictors)
    check_compatible(inputs, calibration, common.unseen_steps)
    if online:
        check_can_follow(calibration, "online=True")
    follow = updating.replay if online and has_outcomes(ds) else updating.with_adjustment
    forecast = apply_calibration(follow(inputs, calibration), calibration, common.unseen_steps)
    return Calibrated(with_forecast(ds, forecast, keep_original), calibration)


def update(calibration: Any, recent: xr.Dataset, predictors: Any = None) -> xr.Dataset:
    """The calibration, with the outcomes of a raw forecast in its memory of recent errors."""
    calibration = migrate(calibration)
    return updating.update(calibration, _with_outcomes(recent, calibration, predictors, "update()"))


def drift(calibration: Any, recent: xr.Dataset, predictors: Any = None) -> xr.Dataset:
    """Whether the fit, without any adjustment for recent errors, still holds for a raw forecast."""
    calibration = migrate(calibration)
    recent = _with_outcomes(recent, calibration, predictors, "drift()")
    calibrated = with_forecast(recent, apply_calibration(recent, calibration, "raw"), False)
    return check_drift(calibration, recent, calibrated)


def _with_outcomes(
    ds: xr.Dataset, calibration: xr.Dataset, predictors: Any, purpose: str
) -> xr.Dataset:
    check_can_follow(calibration, purpose)
    outcomes_of(ds, purpose)
    if CALIBRATION_IDS in forecast_of(ds).attrs and not calibration.attrs["history_calibrated"]:
        raise CalibrationError(
            f"{purpose} takes the raw forecast with its observations, and this one is calibrated."
        )
    ds = with_predictors(ready_to_apply(ds, calibration), predictors)
    check_compatible(ds, calibration, "raw")
    return ds


def _survey(ds: xr.Dataset, options: GivenOptions) -> History:
    refuse_categories(ds)
    return run(survey_observations(with_predictors(ds, common_options(options).predictors)))


def _fit_whole(
    ds: xr.Dataset, history: History, options: GivenOptions, scoring: Scoring | None
) -> xr.Dataset:
    """The fit on the whole history, with its cross-validation scores if `scoring` asks for them."""
    if scoring is None:
        return updating.remember_history(run(fit_history(history, options)), history.source)
    calibration = _try_folds(ds, history, options, scoring, keep_original=False)[1]
    assert calibration is not None
    return calibration


def _calibrate_on_itself(
    ds: xr.Dataset, options: GivenOptions, keep_original: bool, scoring: Scoring | None
) -> Calibrated:
    """Held out if there are several observed inits with enough cases, and otherwise in-sample."""
    if not has_outcomes(ds):
        raise InputError(
            "This forecast has no observations to fit on. Pass a past forecast that has them, or a "
            "calibration, as in calibrate(history); or open this one with observed=."
        )
    history = _survey(ds, options)
    if history.observed_inits > 1:
        held_out, calibration = _try_folds(ds, history, options, scoring, keep_original)
        if held_out is not None:
            return Calibrated(held_out, calibration)
        warnings.warn(
            "There are too few cases to hold any out, so the forecast is calibrated in-sample.",
            XuncertWarning,
            stacklevel=4,
        )
    else:
        calibration = _fit_whole(ds, history, options, scoring)
    assert calibration is not None
    label = IN_SAMPLE if init_count(ds) == 1 else None
    unseen_steps = common_options(options).unseen_steps
    forecast = apply_calibration(history.source, calibration, unseen_steps, label)
    return Calibrated(with_forecast(ds, forecast, keep_original), calibration)


def _try_folds(
    ds: xr.Dataset,
    history: History,
    options: GivenOptions,
    scoring: Scoring | None,
    keep_original: bool,
) -> tuple[xr.Dataset | None, xr.Dataset | None]:
    """The held-out forecast, and with `scoring` the whole history's fit with its scores.

    If a fold has too few cases and the user chose no folds, there is only the whole history's fit.
    """
    folds, interval, window = scoring or Scoring()
    if kind_of(ds) is QUANTILES:
        interval_of(levels_of(ds), interval)  # refuse a bad interval before the fit, not after
    history = run(locate_observations(history))
    try:
        forecast, calibration = run(
            hold_out(history, options, folds or DEFAULT_FOLDS, fit_whole=scoring is not None)
        )
    except TooFewCasesError as error:
        if folds is not None:
            raise
        return None, run(fit_history(history, options)).assign_attrs(heldout_missing=str(error))
    held_out = with_forecast(ds, forecast, keep_original)
    if scoring is None or calibration is None:
        return held_out, calibration
    pair = ds, held_out
    if history.observed_inits == 1 and init_count(ds) > 1:
        observed = np.flatnonzero(history.known.any("step"))
        pair = ds.isel(init=observed), held_out.isel(init=observed)
    common, resampling = common_options(options), run(inner_folds(history))
    return held_out, with_cross_validation_scores(
        calibration, pair, common, resampling, interval, window
    )
