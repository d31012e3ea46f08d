"""Cross-validate: calibrate each case with a fit that did not see it, and save the scores."""

import dataclasses
import itertools
import warnings
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import Plan, is_lazy, together
from xuncert.calibration.fit_and_apply import (
    apply_calibration,
    evaluation_after,
    fit_history,
    observed_steps,
    raw_forecast,
    resolve_method,
)
from xuncert.calibration.history import History, locate_observations
from xuncert.calibration.interface import FitOptions
from xuncert.calibration.methods import GivenOptions, common_options
from xuncert.calibration.online import updating
from xuncert.calibration.online.clock import SLACK, parse_delay, spacing_of, times_of
from xuncert.calibration.quantile.regression.applying import OTHER_SEASON
from xuncert.cube import folds as splits
from xuncert.cube.dims import init_count, space_dims
from xuncert.cube.distribution import distribution_coords, neutral_value
from xuncert.cube.evaluation import HELD_OUT_IN_SPACE, HELD_OUT_IN_TIME, RAW, TRANSFERRED
from xuncert.cube.kinds import QUANTILES, kind_of
from xuncert.cube.times import labels_text
from xuncert.errors import OptionError, TooFewCasesError, XuncertWarning
from xuncert.products import residual_maps
from xuncert.verification.jackknife import Folds
from xuncert.verification.saved_scorecard import restore_scorecard, store_scorecard
from xuncert.verification.scorecard import Scorecard, compute_scorecard

FoldsOption = int | Literal["forward"]
DEFAULT_FOLDS = 5
_GROWTH = 1.19


class CrossValidation(NamedTuple):
    """The held-out forecast, and the fit on the whole history if that was made."""

    forecast: xr.DataArray
    calibration: xr.Dataset | None


class _InitFit(NamedTuple):
    """The fit that an init gets, and its `evaluation`. Without a fit the init stays raw."""

    calibration: xr.Dataset | None
    label: str


def hold_out(
    history: History, options: GivenOptions, folds: FoldsOption, fit_whole: bool = False
) -> Plan[CrossValidation]:
    """Fit every fold in shared passes over the data; with `fit_whole`, the whole history too."""
    if folds != "forward" and not (isinstance(folds, int | np.integer) and folds >= 2):
        raise OptionError(f'folds= is a number, 2 or more, or "forward", but got {folds!r}.')
    resolve_method(history, options)  # refuse bad options before any fold is fitted
    if folds == "forward":
        return (yield from _hold_out_future(history, options, fit_whole))
    if history.observed_inits > 1:
        return (yield from _hold_out_inits(history, options, int(folds), fit_whole))
    return (yield from _hold_out_blocks(history, options, int(folds), fit_whole))


def with_cross_validation_scores(
    calibration: xr.Dataset,
    pair: tuple[xr.Dataset, xr.Dataset],
    options: FitOptions,
    folds: Folds,
    interval: tuple[float, float] | None,
    window: int | None,
) -> xr.Dataset:
    """The calibration with the scorecard and error maps of its history; lazy if the history is.

    `pair` is the raw history, and the history as calibrated by cross-validation.
    """
    raw, held_out = pair
    models = {"raw": raw.drop_vars("evaluation", errors="ignore"), "calibrated": held_out}
    card = compute_scorecard(
        models, options.thresholds, options.below, interval, folds=folds, compare=False
    )
    steps = {"step": raw.indexes["step"].get_indexer(calibration.indexes["step"])}
    card = card.map(lambda ds: ds.isel(steps, missing_dims="ignore"))
    result = store_scorecard(card, calibration)
    if "pinball_gain" in result and card.scores is not None:  # the stricter test prevails
        before, after = card.scores["pinball"].transpose("model", "step").variable
        result["pinball_gain"] = result["pinball_gain"].copy(data=(1 - after / before).data)
    has_places = space_dims(raw) == ("y", "x") or ("site" in raw.dims and "x" in raw.coords)
    if kind_of(raw) is QUANTILES and (init_count(raw) > 1 or has_places):
        maps = residual_maps(held_out, window).isel(steps)
        maps = maps.drop_vars(["init", "valid_time", "evaluation"], errors="ignore")
        result = result.assign(maps.data_vars)
    return result


def cross_validation_scores(calibration: xr.Dataset) -> Scorecard:
    """The cross-validation scores of a calibration, in memory."""
    # Version 0.1 stored the side of the event only with the fit, so it is read from there.
    relation = calibration.get("stage_coefficients", calibration).attrs.get("relation")
    return restore_scorecard(calibration)._replace(below=relation == "<")


def _hold_out_inits(
    history: History, options: GivenOptions, count: int, fit_whole: bool
) -> Plan[CrossValidation]:
    folds = splits.contiguous_folds(history.known, count)
    histories = (dataclasses.replace(history, known=fold.usable) for fold in folds)
    fit_whole |= history.observed_inits < history.source.sizes["init"]
    options = _leaving_unseen_steps_raw(history, options)
    whole, fits = yield from _fit_folds(history, options, fit_whole, histories)
    if all(isinstance(fit, TooFewCasesError) for fit in fits):
        raise TooFewCasesError(f"With one fold held out: {fits[0]}")
    fitted = [set(fit.indexes["step"]) for fit in fits if isinstance(fit, xr.Dataset)]
    observed = history.source.indexes["step"][history.observed_steps]
    if lacking := [step for step in observed if any(step not in each for each in fitted)]:
        warnings.warn(
            f"Some folds have no outcomes to fit step {labels_text(lacking)} on. There it gets "
            "no fit of its own, so its score says little.",
            XuncertWarning,
            stacklevel=2,
        )
    parts = [_InitFit(whole, TRANSFERRED)] * history.source.sizes["init"]
    for fold, fit in zip(folds, fits, strict=True):
        part = _held_out_or_raw(fit)
        for position in fold.held_out:
            parts[position] = part
    return CrossValidation(_calibrate_inits(history.source, parts, options), whole)


def _hold_out_future(
    history: History, options: GivenOptions, fit_whole: bool
) -> Plan[CrossValidation]:
    if history.observed_inits < 2:
        raise OptionError(
            'folds="forward" needs several observed inits, and this history has one. '
            "Pass a number of folds, which are then blocks on the map."
        )
    options = _leaving_unseen_steps_raw(history, options)
    ds, folds = history.source, list(splits.forward_folds(history.known))
    times = times_of(ds, spacing_of(ds))
    if times is not None and (delay := parse_delay(common_options(options).delay)):
        known = times.valid + delay - SLACK
        folds = [f._replace(usable=f.usable & (known <= times.issued[f.held_out])) for f in folds]
    is_online = times is not None and resolve_method(history, options)[0] == "regression"
    is_online = is_online and updating.can_replay(ds)
    starts = _refits(folds) if is_online else list(range(len(folds)))
    histories = (dataclasses.replace(history, known=folds[k].usable) for k in starts)
    whole, fits = yield from _fit_folds(history, options, fit_whole, histories, not is_online)
    order, runs = np.concatenate([fold.held_out for fold in folds]), []
    parts: dict[int, _InitFit] = {}
    for (start, end), fit in zip(itertools.pairwise([*starts, len(folds)]), fits, strict=True):
        part = _held_out_or_raw(fit)
        parts |= dict.fromkeys(order[start:end].tolist(), part)
        runs.append(updating.Run(start, end, part.calibration, folds[start].usable.variable))
    if is_online:
        ds = updating.replay_runs(ds, order, runs)
    ordered = [parts[position] for position in sorted(parts)]
    return CrossValidation(_calibrate_inits(ds, ordered, options), whole)


def _refits(folds: list[splits.TimeFold]) -> list[int]:
    """The inits at which a replay fits again: when it has another step, or a fifth more cases."""
    starts, fitted = [0], folds[0].usable.values
    for k, usable in enumerate(fold.usable.values for fold in folds):
        if usable.sum() > _GROWTH * fitted.sum() or usable.any(0).sum() > fitted.any(0).sum():
            starts, fitted = [*starts, k], usable
    return starts


def _hold_out_blocks(
    history: History, options: GivenOptions, count: int, fit_whole: bool
) -> Plan[CrossValidation]:
    history = yield from locate_observations(history)
    assert history.located is not None
    ds, blocks = history.source, splits.spatial_folds(history.located, count)
    histories = (dataclasses.replace(history, places=blocks != k) for k in range(count))
    fit_whole |= init_count(ds) > 1
    unseen_steps = common_options(options).unseen_steps
    whole, fits = yield from _fit_folds(history, options, fit_whole, histories)
    for fit in fits:
        if isinstance(fit, TooFewCasesError):
            raise TooFewCasesError(f"With one fold held out: {fit}")
    parts = (apply_calibration(ds, fit, unseen_steps, HELD_OUT_IN_SPACE) for fit in fits)
    result = next(parts)
    for k, part in enumerate(parts, start=1):
        result = _overwrite(result, (blocks == k).variable, part)
    if init_count(ds) > 1:
        unobserved = ~history.known.any("step").variable
        rest = apply_calibration(ds, whole, unseen_steps, TRANSFERRED)
        labels = result["evaluation"].variable.where(~unobserved, TRANSFERRED)
        result = _overwrite(result, unobserved, rest).assign_coords(evaluation=labels)
    return CrossValidation(result, whole)


def _fit_folds(
    history: History,
    options: GivenOptions,
    fit_whole: bool,
    folds: Iterable[History],
    is_fold: bool = True,
) -> Plan[tuple[Any, list[Any]]]:
    """The whole fit, if wanted, and each fold's fit or error. `is_fold` is as in `History`."""
    whole = [fit_history(history, options)] if fit_whole else []
    parts = (_fit_if_enough(dataclasses.replace(fold, is_fold=is_fold), options) for fold in folds)
    fits = yield from together(*whole, *parts)
    if not fit_whole:
        return None, fits
    return updating.remember_history(fits[0], history.source), fits[1:]


def _fit_if_enough(history: History, options: GivenOptions) -> Plan[xr.Dataset | TooFewCasesError]:
    try:
        return (yield from fit_history(history, options))
    except TooFewCasesError as error:
        if not history.observed_inits:
            return TooFewCasesError("The other inits' forecasts all overlap its own in time.")
        return error


def _held_out_or_raw(fit: xr.Dataset | TooFewCasesError) -> _InitFit:
    return _InitFit(fit, HELD_OUT_IN_TIME) if isinstance(fit, xr.Dataset) else _InitFit(None, RAW)


def _leaving_unseen_steps_raw(history: History, options: GivenOptions) -> GivenOptions:
    """A step that only some folds lack, as a long lead may, stays raw in those folds."""
    unseen_steps = common_options(options).unseen_steps
    observed_steps(history, unseen_steps)  # refuse a step that the whole history lacks
    return {**options, "unseen_steps": "raw"} if unseen_steps == "error" else options


def _calibrate_inits(ds: xr.Dataset, parts: list[_InitFit], options: GivenOptions) -> xr.DataArray:
    """Each run of inits calibrated by its part, joined without a second copy of the cube."""
    raw = raw_forecast(ds)
    data: Any = [] if is_lazy(raw) else np.empty(raw.shape, raw.dtype)
    runs = []
    for inits, run in _calibrate_runs(ds, parts, options):
        if isinstance(data, list):
            data.append(run.variable)
        else:
            data[inits] = run.values
        runs.append(run.copy(data=np.broadcast_to(np.zeros((), raw.dtype), run.shape)))
    values = _join_lazily(data, raw) if isinstance(data, list) else data
    labels = xr.Variable.concat([run["evaluation"].variable for run in runs], "init")
    attrs = {key: value for run in runs for key, value in run.attrs.items()}
    result = xr.DataArray(values, raw.coords, raw.dims, raw.name, attrs)
    return result.assign_coords({"evaluation": labels, **_join_distribution_coords(runs)})


def _join_lazily(runs: list[xr.Variable], like: xr.DataArray) -> Any:
    """Concatenate, in the source's chunks again: a chunk per run would make many tiny tasks."""
    return xr.Variable.concat(runs, "init").chunk({"init": like.chunksizes["init"]}).data


def _join_distribution_coords(runs: list[xr.DataArray]) -> dict[Hashable, xr.Variable]:
    """Each run's own tails and corrections; neutral ones for a run that was left raw."""
    found = {name: run[name].variable for run in runs for name in distribution_coords(run)}
    joined = {}
    for name, like in found.items():
        rows = [
            run[name].values
            if name in run.coords
            else np.full_like(like.values, neutral_value(name))
            for run in runs
        ]
        repeated = np.repeat(rows, [run.sizes["init"] for run in runs], axis=0)
        joined[name] = xr.Variable(("init", "step"), repeated, like.attrs)
    return joined


def _calibrate_runs(
    ds: xr.Dataset, parts: list[_InitFit], options: GivenOptions
) -> Iterator[tuple[slice, xr.DataArray]]:
    unseen_steps = common_options(options).unseen_steps
    for _, group in itertools.groupby(range(len(parts)), lambda position: id(parts[position])):
        positions = list(group)
        inits = slice(positions[0], positions[-1] + 1)
        calibration, label = parts[positions[0]]
        if calibration is None:
            raw = raw_forecast(ds).isel(init=inits)
            labels = evaluation_after(raw, xr.Variable((), label))
            yield inits, raw.assign_coords(evaluation=labels)
        else:
            part = ds.isel(init=inits)
            if label == TRANSFERRED:  # as for any new forecast
                part = updating.with_adjustment(part, calibration)
            with warnings.catch_warnings():
                if label == HELD_OUT_IN_TIME:  # the user did not choose the fold's season
                    warnings.filterwarnings("ignore", OTHER_SEASON)
                run = apply_calibration(part, calibration, unseen_steps, label)
            yield inits, run


def _overwrite(base: xr.DataArray, where: xr.Variable, new: xr.DataArray) -> xr.DataArray:
    """`base` with the values of `new` at `where`. A `base` in memory is changed in place."""
    if is_lazy(base):
        where = where.chunk({dim: base.chunksizes[dim] for dim in where.dims})
    for name in distribution_coords(base):
        merged = base[name].variable.where(~where, new[name].variable)
        merged = merged.transpose(*base.dims, missing_dims="ignore")
        base = base.assign_coords({name: (merged.dims, merged.data, new[name].attrs)})
    if is_lazy(base):
        return base.copy(data=base.variable.where(~where, new.variable).data)
    np.copyto(base.values, new.values, where=where.set_dims(base.dims).values)
    return base
