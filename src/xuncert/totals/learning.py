"""Total a history's own scenarios and outcomes, to correct and to score the totals."""

import math
import warnings
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert.cube.dims import space_dims
from xuncert.cube.distribution import bounds_of
from xuncert.cube.evaluation import IN_SAMPLE, evaluation_of
from xuncert.cube.levels import levels_of
from xuncert.errors import GridMismatchError, XuncertWarning
from xuncert.totals.correction import Evidence, evidence_of, fit_correction
from xuncert.totals.definition import Total, define_total
from xuncert.totals.dependence import Dependence, evenly, on_cases_of
from xuncert.totals.distributions import as_totals, quantiles_and_tails, within_bounds
from xuncert.totals.history import HeldOut
from xuncert.totals.members import Block, observed_members
from xuncert.totals.simulation import simulated_members
from xuncert.totals.totalling import ZoneTotaller
from xuncert.typing import Array
from xuncert.verification import scores

_VALUES = 200_000_000
"""About how many values are drawn for a history, within the limits on members and inits."""
_MEMBERS, _INITS = (50, 300), (10, 400)
_SAMPLED_CELLS = 900
SCORES = ("coverage", "sharpness", "pinball", "crps", "bias", "n_cases")


class Learnt(NamedTuple):
    """What a history says of its totals.

    Attributes:
        correction: The shift and the scale of each `(step, zone)`.
        by_fold: The same, without the outcomes of each fold.
        scores: Of the held-out totals, along `step`, named `heldout_*`. Empty if there are none.
    """

    correction: tuple[Array, Array]
    by_fold: list[tuple[Array, Array]]
    scores: dict[str, xr.Variable]


def usable_patterns(history: HeldOut, dependence: Dependence) -> Array | None:
    """`(init, pattern)`: the patterns that say nothing of each init's own outcome."""
    if dependence.patterns is None:
        return None
    return np.asarray(history.usable[history.fold][:, dependence.patterns["pattern"].values])


def learn_totals(
    history: HeldOut, dependence: Dependence, total: Total, like: xr.DataArray, seed: int
) -> Learnt | None:
    """Learn for the totals of the forecast `like`. None, with a warning, if none is observed."""
    try:
        ds = on_cases_of(history.ds, like)
    except GridMismatchError:
        _warn("The history lies on other cells")
        return None
    pooled, is_extreme = total.cells is None, bool({total.time, total.space} & {"max", "min"})
    if pooled:
        ds, dependence, total = _some_cells(ds, dependence, total)
    assert total.cells is not None
    cases = ds["observed"].size // ds.sizes["init"]
    inits = evenly(ds.sizes["init"], int(np.clip(_VALUES // (_MEMBERS[0] * cases), *_INITS)))
    count = int(np.clip(_VALUES // (len(inits) * cases) // 50 * 50, *_MEMBERS))
    totals = _past_totals(
        ds, dependence, usable_patterns(history, dependence), total, inits, count, seed
    )
    members, outcomes, weights = totals
    rng = np.random.default_rng([seed, 2])
    past = [evidence_of(*each, rng) for each in zip(members, outcomes, strict=True)]
    if not np.isfinite(outcomes).any():
        _warn("The history has observed none of these totals")
        return None

    def fit(chosen: list[Evidence]) -> tuple[Array, Array]:
        shift, scale = fit_correction(chosen, outcomes.shape[1:], is_extreme)
        if pooled:
            return shift.mean(1, keepdims=True), scale.mean(1, keepdims=True)
        return shift, scale

    by_fold = [fit([past[k] for k in np.flatnonzero(usable[inits])]) for usable in history.usable]
    learnt = Learnt(fit(past), by_fold, {})
    if (label := evaluation_of(ds, ()).values) == IN_SAMPLE or len(inits) < 2:
        return learnt
    forecast = ds["forecast"].isel(init=inits) if len(inits) < ds.sizes["init"] else ds["forecast"]
    levels, bounds = levels_of(like), bounds_of(like)
    packed = [
        within_bounds(quantiles_and_tails(own, levels, *by_fold[fold]), total, bounds, weight)
        for own, fold, weight in zip(members, history.fold[inits], weights, strict=True)
    ]
    found = scores(as_totals(total, forecast, np.stack(packed), levels, bounds, outcomes))
    named = {f"heldout_{name}": found[name].variable for name in SCORES if name in found}
    for variable in named.values():
        variable.attrs["evaluation"] = str(label)
    return learnt._replace(scores=named)


def _past_totals(
    ds: xr.Dataset, dependence: Dependence, usable: Array | None, total: Total, inits: Array,
    count: int, seed: int,
) -> tuple[list[Array], Array, list[Array]]:  # fmt: skip
    """Each init's members, outcomes and weights, over just the cases that have both."""
    members = simulated_members(ds["forecast"], dependence, count, seed, usable)
    observed = ds["observed"].variable.transpose(..., "step")
    members = replace(
        members, inputs=[observed, *members.inputs], make=partial(_where_observed, members.make)
    )
    totaller = ZoneTotaller(total, members)
    past = [(t.values.astype(ds["forecast"].dtype), t.weight) for t in totaller(members, [*inits])]
    outcomes = totaller(observed_members(ds["observed"], ds["forecast"]), [*inits])
    values, weights = map(list, zip(*past, strict=True))
    return values, np.stack([each.values[..., 0] for each in outcomes]), weights


def _where_observed(make: Any, block: Block, observed: Array, *parts: Array) -> Array:
    values = make(block, *parts)
    values[np.isnan(observed)] = np.nan
    return np.asarray(values)


def _some_cells(
    ds: xr.Dataset, dependence: Dependence, total: Total
) -> tuple[xr.Dataset, Dependence, Total]:
    """For totals over steps alone: an even sample of the cells, each as a zone."""
    dims = space_dims(ds)
    every = {dim: math.ceil(ds.sizes[dim] / _SAMPLED_CELLS ** (1 / len(dims))) for dim in dims}
    ds, patterns = ds.thin(every), dependence.patterns
    dependence = replace(dependence, patterns=None if patterns is None else patterns.thin(every))
    shape = [ds.sizes[dim] for dim in dims]
    labels = xr.DataArray(np.arange(math.prod(shape)).reshape(shape), dims=dims)
    bare = xr.DataArray(ds["observed"].variable)
    cells = define_total(bare, zones=labels, space="mean")
    return ds, dependence, replace(cells, time=total.time, window=total.window)


def _warn(cause: str) -> None:
    message = f"{cause}, so the totals are not calibrated against its own, and have no scores."
    warnings.warn(message, XuncertWarning, stacklevel=5)
