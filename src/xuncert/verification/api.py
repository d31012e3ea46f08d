"""Define `scores` and `compare`: for any groups of cases, and against any reference."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import xarray as xr

from xuncert.blocks import Plan, compute, run, together
from xuncert.cube.dims import space_dims
from xuncert.cube.evaluation import evaluation_of
from xuncert.cube.kinds import has_outcomes
from xuncert.errors import OptionError
from xuncert.products.thresholds import Threshold
from xuncert.verification import skill
from xuncert.verification.cases import IntervalLevels
from xuncert.verification.comparison import (
    as_events,
    comparison_plan,
    in_same_units,
    on_shared_cases,
    require_cases,
)
from xuncert.verification.groups import Models, by_groups
from xuncert.verification.jackknife import check_confidence
from xuncert.verification.references import ALLOWANCE, CLIMATOLOGY, allowance_of, reference_for
from xuncert.verification.score_table import RPS
from xuncert.verification.scoring import lazy_scores, scoring_of

_GIVEN = "reference"
"""The name of a reference that is a forecast."""


def scores(
    ds: xr.Dataset,
    by: Any = "step",
    interval: IntervalLevels = None,
    weights: xr.DataArray | None = None,
    reference: Any = None,
    confidence: float = 0.9,
) -> xr.Dataset:
    """Every score. Maps of a dask cube stay lazy; a table is computed at once."""
    ds = scoring_of(ds).prepare(ds, "Scoring")
    if reference is None and "category" not in ds.dims:
        return run(by_groups(partial(_scores_plan, interval), {"": ds}, by, weights))
    against = CLIMATOLOGY if reference is None else reference
    result = compare({"forecast": ds}, by, interval, weights, confidence, reference=against)
    ends = [name for name in map(str, result) if name.endswith(("_low", "_high"))]
    result = result.drop_vars([name for name in ends if not name.startswith("skill_")])
    return result.isel(model=-1).drop_vars("model")


def compare(
    models: Mapping[str, Any],
    by: Any = None,
    interval: Sequence[float] | None = None,
    weights: xr.DataArray | None = None,
    confidence: float = 0.9,
    threshold: Threshold | None = None,
    below: bool = False,
    *,
    reference: Any = None,
) -> xr.Dataset:
    """Every score of each model, on shared cases. `xuncert.compare` explains the arguments."""
    if not isinstance(models, Mapping) or isinstance(models, xr.Dataset) or not models:
        raise OptionError('compare() takes forecasts by name, as in {"raw": a, "calibrated": b}.')
    if below and threshold is None:
        raise OptionError("below= says on which side of threshold= the event is. Pass that too.")
    confidence = check_confidence(confidence)
    name = reference if isinstance(reference, str) else _GIVEN
    if reference is not None and name in models:
        raise OptionError(f"A model is named {name!r}, as the reference is. Rename it.")
    is_given = reference is not None and not isinstance(reference, str)
    given = {**models, name: reference} if is_given else models
    forecasts = dict(as_events(in_same_units(given), threshold, below))
    if isinstance(reference, str):
        observed = next(filter(has_outcomes, forecasts.values()), next(iter(forecasts.values())))
        prepared = scoring_of(observed).prepare(observed, "Scoring")
        forecasts[name] = reference_for(prepared, name)
    shared = on_shared_cases(forecasts)  # on the labels of the first model, not the reference's
    if reference is not None:
        shared = {name: shared.pop(name), **shared}
    plan = partial(_comparison_plan, interval, confidence)
    result = run(by_groups(plan, shared, by, weights))
    if reference is not None:
        result.attrs |= {"reference": name}
    return result if space_dims(result) else require_cases(result)


def _scores_plan(
    interval: IntervalLevels, models: Models, kept: tuple[str, ...], weights: xr.DataArray | None
) -> Plan[xr.Dataset]:
    result = lazy_scores(next(iter(models.values())), kept, interval, weights)
    return result if space_dims(result) else (yield from compute(result))


def _comparison_plan(
    interval: IntervalLevels,
    confidence: float,
    shared: Models,
    kept: tuple[str, ...],
    weights: xr.DataArray | None,
) -> Plan[xr.Dataset]:
    """A table comes from `comparison_plan`. Maps and the RPS come from `skill`."""
    first = next(iter(shared.values()))
    is_map = bool(set(kept) & set(space_dims(first)))
    losses = [loss for loss in skill.losses_of(first) if is_map or loss is RPS]
    table = comparison_plan(shared, kept, interval, weights, confidence)
    allowance = allowance_of(first, kept)
    extra = {ALLOWANCE: allowance} if ALLOWANCE in first.coords else {}
    for each in extra.values():
        each.attrs = {"long_name": "skill that the true climate could have, from so few years"}
    if not losses:
        scored, found = yield from together(table, compute(xr.Dataset(extra)))
        return scored.assign_coords(found.data_vars)  # type: ignore[no-any-return]
    sums = {n: skill.sums_by_fold(ds, kept, losses, interval, weights) for n, ds in shared.items()}
    against, rows = next(iter(shared)), []
    for name, ds in shared.items():
        own = lazy_scores(ds, kept, interval, weights) if is_map else xr.Dataset()
        row = {str(key): each for key, each in own.data_vars.variables.items()}
        if RPS in losses:
            row[RPS.name] = skill.ranked_probability_score(ds, kept, weights)
        for loss in losses:
            pair = sums[name][loss.name], sums[against][loss.name]
            found = skill.skill_of(*pair, loss, confidence, allowance)
            if is_map and "init" in ds.dims and ds.sizes["init"] > 1:
                found = skill.where_outcomes_vary(found, ds)
            row |= skill.skill_variables(found, loss.name, against)
            if is_map and loss is skill.main_loss(ds):
                row[skill.SIGNIFICANT] = skill.significant(found, confidence, allowance)
        rows.append(row)
    result = xr.Dataset({n: xr.Variable.concat([row[n] for row in rows], "model") for n in rows[0]})
    if not is_map:
        scored, ranked = yield from together(table, compute(result.assign_coords(extra)))
        return scored.assign(ranked.data_vars)  # type: ignore[no-any-return]
    inits = {dim: first.sizes[dim] for dim in kept if dim == "init"}
    labels = [evaluation_of(ds, kept).set_dims(inits) for ds in shared.values()]
    coords: dict[Any, Any] = {**own.coords.variables, "model": list(shared)}
    coords |= extra
    coords["evaluation"] = xr.Variable.concat(labels, "model")
    return result.assign_coords(coords).assign_attrs(own.attrs, confidence=confidence)
