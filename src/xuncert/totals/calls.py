"""The entry points, for both the accessor and the commands: `scenarios` and `aggregate`."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xuncert.calibration import pipeline
from xuncert.cube.align import take_along
from xuncert.cube.bounds import Bounds, bounds_from_attrs
from xuncert.cube.dims import init_count, space_dims
from xuncert.cube.distribution import bounds_of, drop_distribution_coords, mark_plain
from xuncert.cube.kinds import QUANTILES, is_calibration, kind_of, quantiles_of
from xuncert.cube.levels import DECILES, levels_of
from xuncert.cube.model import as_forecast
from xuncert.errors import InputError, OptionError, XuncertWarning
from xuncert.totals import saved
from xuncert.totals.definition import Total, define_total
from xuncert.totals.dependence import MAX_STEPS, evenly, learn_dependence
from xuncert.totals.ensembles import SCENARIOS, as_ensemble
from xuncert.totals.history import (
    IN_MEMORY_BYTES,
    HeldOut,
    calibrated,
    held_out,
    history_for,
    lazy_if_large,
    with_init,
    with_map,
)
from xuncert.totals.learning import learn_totals, usable_patterns
from xuncert.totals.members import (
    BATCH,
    Members,
    checked_count,
    checked_seed,
    on_map,
    stored_members,
)
from xuncert.totals.simulation import simulated_members
from xuncert.totals.stored import totals_of
from xuncert.totals.template import aligned_template, coupled_members
from xuncert.typing import Array

Options = Mapping[str, Any]
DEFAULT_SCENARIOS = 100
_VALUES, _MEMBERS = 200_000_000, (400, 2000)
"""`aggregate` draws about this many values for an init, within these numbers of members."""
_TOTALS = 20_000_000
_QUICK_CASES = 500_000


def scenarios(
    obj: Any, history: Any, n: int | None, template: Any, seed: int, options: Options
) -> xr.Dataset:
    """Members with the forecast's distribution in each cell. See the accessor for the arguments."""
    count, seed = checked_count(DEFAULT_SCENARIOS if n is None else n), checked_seed(seed)
    ds = calibrated(_quantile_forecast(obj, "scenarios()"), history, options)
    forecast = with_map(quantiles_of(ds, "scenarios()"))
    if template is None:
        members, labels = _simulate(ds, history, options, count, seed, True)[0], np.arange(count)
    else:
        if (ensemble := as_ensemble(template)) is None:
            raise InputError("template= is the raw ensemble, and this has no dim of members.")
        raw = aligned_template(with_map(ensemble["forecast"]), forecast)
        if n not in (None, raw.sizes["member"]):
            raise OptionError(
                f"n= is {n}, but the template has {raw.sizes['member']} members, and each gives "
                "one scenario. Leave out n=."
            )
        members, labels = coupled_members(forecast, raw, seed), raw["member"].values
    size = math.prod(members.sizes.values()) * members.count * forecast.dtype.itemsize
    lazy = members.is_lazy or size > IN_MEMORY_BYTES
    data = on_map(members, np.asarray, (members.sizes["step"], None), forecast.dtype, lazy)
    attrs = mark_plain(forecast).attrs | bounds_of(forecast).as_attrs()
    values = xr.Variable((*members.sizes, "member"), data, attrs | {SCENARIOS: levels_of(ds)})
    values = values.squeeze([dim for dim in members.sizes if dim not in ds.dims])
    rest = drop_distribution_coords(ds[[name for name in ("forecast", "observed") if name in ds]])
    member = xr.Variable("member", labels, {"standard_name": "realization"})
    return rest.drop_dims("quantile").assign(forecast=values).assign_coords(member=member)


def aggregate(
    obj: Any, history: Any, what: Options, n: int | None, seed: int, options: Options
) -> xr.Dataset:
    """A forecast of totals. `what` holds the arguments of `define_total`."""
    seed, ensemble = checked_seed(seed), as_ensemble(obj)
    if ensemble is not None and (history is None or SCENARIOS in ensemble["forecast"].attrs):
        return _of_ensemble(ensemble, history, what, n)
    ds = _quantile_forecast(obj, "aggregate()")
    total = define_total(with_map(ds["forecast"]), **what)  # refuse bad zones before the fit
    ds = calibrated(ds, history, options)
    forecast = with_map(quantiles_of(ds, "aggregate()"))
    count = _default_count(forecast, total) if n is None else checked_count(n)
    members, past, dependence = _simulate(ds, history, options, count, seed)
    if past is not None:
        learnt = learn_totals(past, dependence, total, forecast, seed)
    elif (learnt := saved.restore_learnt(history, total, forecast)) is None:
        warnings.warn(
            "The calibration was not fitted for these totals, so they are not calibrated against "
            "the history's own, and have no scores. Give the same zones and options to "
            "`xuncert fit`, or pass the history.",
            XuncertWarning,
            stacklevel=3,
        )
    corrections = learnt and [learnt.correction] * init_count(ds)
    if learnt and corrections and past is not None and history is None:
        for position, fold in zip(past.positions, past.fold, strict=True):
            corrections[position] = learnt.by_fold[fold]
    observed = with_map(ds["observed"]) if "observed" in ds else None
    bounds = bounds_of(forecast)
    result = totals_of(members, forecast, total, levels_of(ds), bounds, observed, corrections)
    return _finished(result.assign(learnt.scores if learnt else {}), ds, total, count)


def fit_for_totals(
    calibration: xr.Dataset, history: xr.Dataset, what: Options | None, seed: int, options: Options
) -> xr.Dataset:
    """The calibration of `history`, with all that the history itself would give those totals."""
    past = held_out(calibrated(lazy_if_large(history), None, options))
    dependence = learn_dependence(past.ds)
    calibration = saved.store_dependence(calibration, dependence)
    if what is None:
        return calibration
    like = past.ds["forecast"]
    total = define_total(like, **what)
    learnt = learn_totals(past, dependence.on(like), total, like, seed)
    return calibration if learnt is None else saved.store_learnt(calibration, learnt, total, like)


def fit_for_scenarios(calibration: xr.Dataset, history: xr.Dataset, options: Options) -> xr.Dataset:
    """The calibration with a stationary dependence: quickly, from a few inits, and in-sample."""
    if history.sizes["step"] > MAX_STEPS:
        return calibration
    if "init" in history.dims:
        history = take_along(history, "init", evenly(history.sizes["init"], _quick_inits(history)))
    applying = {key: options[key] for key in options.keys() & pipeline.APPLY_OPTIONS}
    ds = with_init(pipeline.calibrate(history, calibration, applying).forecast)
    return saved.store_dependence(calibration, learn_dependence(ds, with_patterns=False))


def _quick_inits(history: xr.Dataset) -> int:
    cases = history["observed"].size // init_count(history)
    return max(_QUICK_CASES // cases, 4)


def _quantile_forecast(obj: Any, purpose: str) -> xr.Dataset:
    """Without the threshold of any `exceedance` beside it, which would label the results."""
    ds = as_forecast(obj)
    if kind_of(ds) is not QUANTILES:
        quantiles_of(ds, purpose)
    return ds.drop_vars("threshold", errors="ignore")


def _simulate(
    ds: xr.Dataset, history: Any, options: Options, count: int, seed: int, spread: bool = False
) -> tuple[Members, HeldOut | None, Any]:
    """The scenarios, the held-out history unless a calibration was given, and the dependence."""
    forecast, past, usable = with_map(ds["forecast"]), None, None
    if is_calibration(history):
        dependence = saved.restore_dependence(history).on(forecast)
    else:
        past = history_for(ds, history, options)
        dependence = learn_dependence(past.ds).on(forecast)
        if history is None and (own := usable_patterns(past, dependence)) is not None:
            usable = np.ones((init_count(ds), own.shape[1]), bool)
            usable[past.positions] = own
    return simulated_members(forecast, dependence, count, seed, usable, spread), past, dependence


def _of_ensemble(ds: xr.Dataset, history: Any, what: Options, n: int | None) -> xr.Dataset:
    if history is not None or n is not None:
        raise OptionError(
            "These are members already, and are totalled as they are: leave out the history and "
            "n=. For totals that are calibrated against a history's, aggregate the quantiles."
        )
    values = with_map(ds["forecast"])
    total, members = define_total(values, **what), stored_members(values)
    levels: Array = np.ravel(values.attrs.get(SCENARIOS, DECILES))
    bounds = bounds_from_attrs(values.attrs) if SCENARIOS in values.attrs else Bounds()
    observed = with_map(ds["observed"]) if "observed" in ds else None
    result = totals_of(members, values, total, levels, bounds, observed)
    return _finished(result, ds, total, members.count)


def _finished(result: xr.Dataset, source: xr.Dataset, total: Total, count: int) -> xr.Dataset:
    if total.cells is None:
        result = result.squeeze([dim for dim in space_dims(result) if dim not in source.dims])
    result["forecast"].attrs["n_members"] = count
    result.attrs = {key: source.attrs[key] for key in ("title", "source") if key in source.attrs}
    result.encoding = {k: v for k, v in source.encoding.items() if k in ("source", "sources")}
    return result


def _default_count(forecast: xr.DataArray, total: Total) -> int:
    """As many members as take a second or two, if their totals fit in memory."""
    cases = forecast.size // (forecast.sizes["quantile"] * init_count(forecast))
    if total.cells is None:  # a block holds all members of its cells
        return _MEMBERS[0]
    totals = len(total.cells.ids) * (forecast.sizes["step"] // total.window)
    count = min(int(np.clip(_VALUES // cases, *_MEMBERS)), _TOTALS // totals)
    return max(count // BATCH, 1) * BATCH
