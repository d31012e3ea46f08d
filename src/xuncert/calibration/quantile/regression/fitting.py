"""Run the parts of the fit in order, from a history to a calibration."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr
from dask.delayed import delayed
from scipy.special import ndtri

from xuncert.blocks import Plan, compute, is_lazy
from xuncert.calibration.history import History
from xuncert.calibration.interface import FitOptions, Fitted, HeldOutSample
from xuncert.calibration.online import learning
from xuncert.calibration.online.clock import Times, parse_delay, spacing_of, times_of
from xuncert.calibration.online.memory import Errors
from xuncert.calibration.online.saved import fitted_part
from xuncert.calibration.predictors import predictors_of
from xuncert.calibration.quantile.regression.design_matrix import (
    LONG_HISTORY,
    Design,
    build_design,
    count_cases,
)
from xuncert.calibration.quantile.regression.local_fields import compute_local_fields
from xuncert.calibration.quantile.regression.model import (
    RegressionModel,
    fit_model,
    fit_regressions,
)
from xuncert.calibration.quantile.regression.neighbourhoods import with_map
from xuncert.calibration.quantile.regression.saved_format import to_dataset
from xuncert.calibration.quantile.regression.scales import Scale, candidate_scales
from xuncert.calibration.quantile.regression.subsample import (
    Series,
    Subsample,
    TrainingPlaces,
    build_subsample,
    choose_places,
    choose_series,
    take_places,
)
from xuncert.calibration.quantile.regression.summary import Summary, decile_weights, weights_at
from xuncert.calibration.quantile.regression.terms import GAUGED, SIZE, UNGAUGED
from xuncert.cube.bounds import Bounds
from xuncert.cube.dims import space_dims
from xuncert.cube.distribution import likely_bounds
from xuncert.cube.levels import DECILES, interval_of, levels_of
from xuncert.cube.matching import positions_of
from xuncert.errors import TooFewCasesError, XuncertWarning
from xuncert.stats.losses import pinball_loss
from xuncert.typing import Array

MOST_IN_MEMORY = 250_000
"""Local fields of more cell-steps than this stay lazy, if the history is lazy."""

_CLEARLY_WORSE = 1.15
_TRIAL_PLACES, _TRIAL_CASES = 200, 10_000
"""The fitting scale is chosen on this small part of the subsample."""

_Trained = tuple[Design, list[RegressionModel], Array, xr.Dataset, Bounds]
"""The design, the models, the subsample's `error_limit`, how to follow recent errors, and the
result of `_plausible_range`."""


def fit(history: History, options: FitOptions, bounds: Bounds) -> Plan[Fitted]:
    """Fit the coefficients on a subsample, then compute the local fields from the whole history."""
    if (ds := with_map(history.source)) is not history.source:
        history = replace(history, source=ds, located=None)
    delay = parse_delay(options.delay)
    places, raster = yield from choose_places(history)
    trained = yield from _read_and_train(history, places, bounds, delay)
    design, models, error_limit, recent, plausible = trained
    fields = compute_local_fields(history, design, models, raster, error_limit)
    parameters = to_dataset(ds, design, models, fields, raster)
    parameters = parameters.assign(recent.data_vars).assign_attrs(recent.attrs)
    if not history.is_fold:
        _warn_of_new_models(design)
    if options.bounds == "auto":  # the bounds of a CF name are certain
        named = np.equal(bounds, likely_bounds(ds["forecast"]))
        parameters.attrs["plausible_range"] = np.where(named, Bounds(), plausible).tolist()
    held_out = _held_out_by_step(design, models[0])
    del trained, places, design, models  # free their memory before the pass over the history
    if fields[SIZE].size <= MOST_IN_MEMORY:
        parameters = yield from compute(parameters)
    return Fitted(parameters, held_out)


def _held_out_by_step(design: Design, model: RegressionModel) -> list[HeldOutSample]:
    cases = design.cases
    order = np.argsort(cases.step, kind="stable")
    edges = np.searchsorted(cases.step[order], np.arange(1, len(design.runs)))
    columns = model.held_out, design.summary.scale.inverse(cases.observed), cases.fold
    return list(map(HeldOutSample, *(np.split(column[order], edges) for column in columns)))


def _read_and_train(
    history: History, places: TrainingPlaces, bounds: Bounds, delay: float
) -> Plan[_Trained]:
    """Read the subsample and train on it.

    On a lazy history, training is a dask task, so the folds of a cross-validation train in
    parallel. That task gets the history's `init`, `step` and `quantile` labels, but not its data.
    """
    ds, predictors = history.source, predictors_of(history.source)
    arrays = ds["forecast"], ds["observed"], *predictors.values()
    labels = ds.coords.to_dataset().drop_dims(space_dims(ds["forecast"]), errors="ignore")
    without_data = replace(history, source=labels, places=None, located=None)
    train = partial(_train, without_data, places, tuple(predictors), bounds, delay)
    task = delayed(train, "train", traverse=False) if is_lazy(*arrays) else train
    result = yield from compute(task(*(take_places(array, ds, places.flat) for array in arrays)))
    if isinstance(result, TooFewCasesError):
        raise result
    return result


def _train(
    history: History,
    places: TrainingPlaces,
    names: Sequence[str],
    bounds: Bounds,
    delay: float,
    *arrays: Array,
) -> _Trained | TooFewCasesError:
    """Fit the gauged model, the ungauged model or both. `names` are those of the predictors.

    The error is returned, because raising it in one fold's task would stop all the other folds.
    """
    try:
        subsample = build_subsample(history, places, names, bounds, *arrays)
        all_gauged = places.all_gauged and np.isfinite(subsample.observed).any(0).all()
        kinds = [GAUGED] if all_gauged else [GAUGED, UNGAUGED]
        if history.observed_inits == 1:  # a held-out place has no other observation
            kinds = [UNGAUGED]
        levels = levels_of(history.source)
        scale = _choose_scale(history, subsample, bounds, kinds[0])
        summary = Summary(scale, decile_weights(levels))
        series, cases = None, count_cases(history.source.sizes["step"])
        if history.observed_inits >= LONG_HISTORY and not history.is_fold:
            series = choose_series(history, places, cases)
        design = build_design(history, subsample, summary, cases, series)
        models = [fit_model(design, kind, levels) for kind in kinds]
    except TooFewCasesError as error:
        return error
    recent, plausible = xr.Dataset(), Bounds()
    if not history.is_fold:
        recent = _learn_recent(history, design, models[0], series, delay)
        plausible = _plausible_range(subsample.forecast, arrays[1], bounds)
    return design.drop_terms(), models, subsample.error_limit, recent, plausible


def _plausible_range(forecast: Array, observed: Array, bounds: Bounds) -> Bounds:
    """How far a new raw forecast may pass bounds that are only a guess from the outcomes.

    It is twice as far as any past forecast did, plus a margin: a small outcome's distance from the
    bound, or two SDs if outcomes pile up on it. A pile on a lower bound of 0 is never doubted.
    """
    if bounds == Bounds():
        return bounds
    known = np.isfinite(observed[..., 0]) & np.isfinite(forecast[..., 0])
    limits = []
    for bound, side, inner in zip(bounds, (-1, 1), (-1, 0), strict=True):
        inside = side * (bound - np.broadcast_to(observed[..., 0], known.shape)[known])
        if np.isinf(bound) or ((is_piled := inside.min() <= 0) and side < 0 and bound == 0):
            limits.append(side * np.inf)
            continue
        margin = 2 * inside.std(dtype=float) if is_piled else np.quantile(inside, 0.1)
        overshoot = max((side * (forecast[..., inner][known] - bound)).max(), 0)
        limits.append(float(bound + side * (2 * overshoot + margin)))
    return Bounds(*limits)


def _warn_of_new_models(design: Design) -> None:
    for term, (least, *_) in design.ranges.items():
        if term.name.startswith("absence") and least == 1:
            warnings.warn(
                f"The {term.covariates().pop()} has no forecast with an outcome in the history. It "
                "gets an equal share, with any bias that it has. Leave it out until it has some.",
                XuncertWarning,
                stacklevel=2,
            )


def _learn_recent(
    history: History, design: Design, model: RegressionModel, series: Series | None, delay: float
) -> xr.Dataset:
    """From the held-out errors: what is usual, and what the latest say about the next."""
    ds, cases, steps = history.source, design.cases, len(design.runs)
    spacing, lessons, closed = spacing_of(ds), learning.no_lessons(steps), np.full(steps, -np.inf)
    if history.observed_inits > 1 and (times := times_of(ds, spacing)) is not None:
        closed = np.where(history.known.values, times.issued[:, None], -np.inf).max(0)
        if series is not None:
            rank = history.init_ranks[series.inits]
            rows, columns = positions_of(cases.init, rank), positions_of(cases.place, series.places)
            kept = (rows >= 0) & (columns >= 0)
            shape = len(Errors._fields), len(rank), steps, len(series.places)
            errors = np.full(shape, np.nan, np.float32)
            errors[:, rows[kept], cases.step[kept], columns[kept]] = np.array(model.errors)[:, kept]
            times = Times(*(each[series.inits] for each in times))
            lessons = learning.learn(
                Errors(*errors), times, spacing, delay, series.neighbours, design.runs
            )
    else:
        spacing = np.nan
    usual = learning.summarise(model.errors, cases.init, cases.step, steps)
    low, high, _ = interval_of(levels := levels_of(ds))
    observed, held_out = design.summary.scale.inverse(cases.observed), model.held_out
    bias = design.mean_by_run(held_out @ weights_at((0.5,), levels)[0] - observed)
    coverage = design.mean_by_run((held_out[:, low] <= observed) & (observed <= held_out[:, high]))
    return fitted_part(lessons, usual, closed, spacing, delay, bias, coverage)


def _choose_scale(history: History, subsample: Subsample, bounds: Bounds, kind: int) -> Scale:
    """Choose the scale on which held-out outcomes are most likely, as Box and Cox (1964) do.

    The likelihood dwells on small values. So a scale is passed over if it clearly raises the
    pinball loss, which dwells on large ones.
    """
    scales = candidate_scales(bounds, subsample.observed)
    if len(scales) == 1:
        return scales[0]
    trial, weights = subsample.thin(_TRIAL_PLACES), decile_weights(levels_of(history.source))

    def try_scale(scale: Scale) -> tuple[float, float]:
        design = build_design(history, trial, Summary(scale, weights), _TRIAL_CASES)
        outcomes, fit = fit_regressions(design, kind)
        cases = design.cases
        jacobian = scale.log_slope(scale.inverse(cases.observed))
        jacobian -= np.log(design.scaling.unit[cases.step])
        total = outcomes.log_likelihood(fit.shift, fit.size) + jacobian * (outcomes.side == 0)
        errors = fit.shift[:, None] + np.outer(fit.size * np.sqrt(np.pi / 2), ndtri(DECILES))
        rescaled = cases.centre[:, None] + errors * design.scaling.unit[cases.step, None]
        quantiles = scale.in_data_units(rescaled)
        loss = pinball_loss(quantiles, scale.inverse(cases.observed), np.array(DECILES))
        return total.mean(), loss.mean()

    likelihood, loss = np.array([try_scale(scale) for scale in scales]).T
    return scales[np.where(loss <= _CLEARLY_WORSE * loss.min(), likelihood, -np.inf).argmax()]
