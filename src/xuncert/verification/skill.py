"""Skill against a reference, lazily and for any dims: at each place, or over categories.

The losses are means, so their sums over each run of inits are all that the jackknife needs.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import stdtr

from xuncert.cube.dims import space_dims
from xuncert.cube.kinds import PROBABILITIES, kind_of, outcomes_of
from xuncert.errors import InputError
from xuncert.products.categories import USUAL
from xuncert.typing import Array
from xuncert.verification.cases import IntervalLevels, always_kept, weights_for
from xuncert.verification.jackknife import folds_in_time, interval_ends
from xuncert.verification.score_table import RPS, SCORES, Score, scores_for
from xuncert.verification.scoring import lazy_scores

SIGNIFICANT = "significant"


class Sums(NamedTuple):
    """A loss summed over each run of inits, along `fold`, and the weight of those cases."""

    loss: xr.Variable
    weight: xr.Variable

    def pooled(self, dims: Sequence[str]) -> "Sums":
        return Sums(*(each.sum(dims) for each in self)) if dims else self


class Skill(NamedTuple):
    """A skill with its confidence interval, and the one-sided p-value of having none."""

    value: xr.Variable
    low: xr.Variable
    high: xr.Variable
    p_value: xr.Variable


def main_loss(ds: xr.Dataset) -> Score:
    """The loss by which skill against climatology is stated."""
    if "category" in ds.dims:
        return RPS
    return SCORES["brier" if kind_of(ds) is PROBABILITIES else "crps"]


def losses_of(ds: xr.Dataset) -> list[Score]:
    own = [score for score in scores_for(kind_of(ds)).values() if score.direction == "loss"]
    return own + [RPS] * ("category" in ds.dims)


def ranked_probability_score(
    ds: xr.Dataset, kept: Sequence[str], weights: xr.DataArray | None
) -> xr.Variable:
    """The sum of the Brier scores of being at or below each edge (Epstein 1969)."""
    if USUAL in ds.coords and abs(ds[USUAL].values.sum() - 1) > 1e-6:
        raise InputError(
            f"The RPS needs all the categories, but this has {ds['category'].values.tolist()}. "
            "Keep them all, or select one, as in sel(category='above')."
        )
    up_to = ds[["probability", "event"]].isel(category=slice(-1))
    sums = {n: up_to[n].variable.cumsum("category", skipna=False).clip(0, 1) for n in up_to}
    brier = lazy_scores(up_to.assign(sums), kept, None, weights)["brier"].variable
    result = brier.sum("category", skipna=False)
    result.attrs = {"long_name": RPS.long_name, "units": "1"}
    return result


def sums_by_fold(
    ds: xr.Dataset,
    kept: Sequence[str],
    losses: Sequence[Score],
    interval: IntervalLevels = None,
    weights: xr.DataArray | None = None,
) -> dict[str, Sums]:
    """`ds` is from `on_shared_cases`. There is one fold, unless inits are pooled."""
    weights = None if weights is None else weights_for(outcomes_of(ds, "Scoring"), weights)
    runs: list[dict[str, Array]] = [{}]
    if "init" in ds.dims and "init" not in kept:
        labels = folds_in_time(xr.ones_like(ds["init"], bool)).labels.values
        runs = [{"init": np.flatnonzero(labels == fold)} for fold in np.unique(labels)]
    found: dict[str, list[Sums]] = {loss.name: [] for loss in losses}
    for run in runs:
        own = None if weights is None else weights.isel(run, missing_dims="ignore")
        scores = lazy_scores(part := ds.isel(run), kept, interval, own)
        weight = scores["n_cases"].variable
        if own is not None:
            known = outcomes_of(part, "Scoring").variable.notnull()
            weight = (known * own.variable).sum([d for d in known.dims if d not in weight.dims])
        for loss in losses:
            is_rps = loss is RPS
            mean = (
                ranked_probability_score(part, kept, own) if is_rps else scores[loss.name].variable
            )
            total = weight.isel(category=0) if is_rps else weight
            found[loss.name].append(Sums((mean ** _power(loss) * total).fillna(0), total))
    return {name: Sums(*map(_along_fold, zip(*each, strict=True))) for name, each in found.items()}


def skill_of(
    own: Sums, reference: Sums, loss: Score, confidence: float, allowance: xr.Variable
) -> Skill:
    """1 minus the ratio of the losses. A skill up to `allowance` counts as none for the p-value."""
    return Skill(
        *xr.apply_ufunc(
            partial(_jackknife, loss, confidence),
            allowance,
            own.loss,
            reference.loss,
            own.weight,
            input_core_dims=[[], *[["fold"]] * 3],
            output_core_dims=[[]] * len(Skill._fields),
            dask="parallelized",
            output_dtypes=[np.float64] * len(Skill._fields),
        )
    )


def skill_variables(skill: Skill, name: str, against: str) -> dict[str, xr.Variable]:
    titles = {
        "": f"1 minus the {name} over that of {against}",
        "_low": f"lower end of the interval of skill_{name}",
        "_high": f"upper end of the interval of skill_{name}",
    }
    return {
        f"skill_{name}{end}": xr.Variable(each.dims, each.data, {"long_name": text, "units": "1"})
        for (end, text), each in zip(titles.items(), skill, strict=False)
    }


def where_outcomes_vary(skill: Skill, ds: xr.Dataset) -> Skill:
    """NaN at a place whose outcomes are all alike, where any skill is a ratio of two near zeros."""
    outcome = outcomes_of(ds, "Scoring").variable
    pooled = [d for d in outcome.dims if d not in (*space_dims(ds), *always_kept(ds))]
    varies = outcome.fillna(-np.inf).max(pooled) > outcome.fillna(np.inf).min(pooled)
    varies = varies.any([dim for dim in varies.dims if dim not in skill.value.dims])
    return Skill(*(each.where(varies) for each in skill))


def significant(skill: Skill, confidence: float, allowance: xr.Variable) -> xr.Variable:
    """The places with significant skill.

    Of many places, some pass any test by chance. So each map's false discovery rate is also held
    to `1 - confidence` (Benjamini and Hochberg 1995; Wilks 2016).
    """
    places, p_value = [d for d in skill.value.dims if d in ("y", "x", "site")], skill.p_value
    passed = xr.apply_ufunc(
        partial(_discoveries, len(places), 1 - confidence),
        p_value.chunk(dict.fromkeys(places, -1)) if p_value.chunks else p_value,
        input_core_dims=[places],
        output_core_dims=[places],
        dask="parallelized",
        output_dtypes=[bool],
    )
    result: xr.Variable = (skill.low > allowance) & passed
    result.attrs = {"long_name": "significant skill"}
    return result


def _discoveries(axes: int, rate: float, p_values: Array) -> Array:
    rows = p_values.reshape(*p_values.shape[: p_values.ndim - axes], -1)
    ordered, count = np.sort(rows), np.isfinite(rows).sum(axis=-1, keepdims=True)
    passes = ordered * count <= rate * np.arange(1, rows.shape[-1] + 1)
    cutoff = ordered.max(axis=-1, where=passes, initial=-1, keepdims=True)
    return np.asarray(rows <= cutoff).reshape(p_values.shape)


def _jackknife(
    loss: Score, confidence: float, allowance: Array, *sums: Array
) -> tuple[Array, Array, Array, Array]:
    own, reference, weight = (np.moveaxis(each, -1, 0) for each in np.broadcast_arrays(*sums))
    present, count = weight > 0, (weight > 0).sum(axis=0)
    own, reference = (np.array([a.sum(0), *(a.sum(0) - a).clip(0)]) for a in (own, reference))
    with np.errstate(all="ignore"):
        ratios = np.where(reference > 0, own / reference, np.nan) ** (1 / _power(loss))
        high, low = 1 - interval_ends(
            loss._replace(limits=(0, np.inf)), ratios, present, confidence
        )
        logs = np.log(ratios.clip(1e-12))
        spread = (logs[1:] - logs[1:].sum(axis=0, where=present) / count) ** 2
        # All folds share one climatology, whose own noise the jackknife therefore cannot see.
        error = np.sqrt((count - 1) / count * spread.sum(axis=0, where=present) + allowance**2)
        p_value = stdtr(count - 1, (logs[0] - np.log1p(-allowance)) / error)
    return 1 - ratios[0], low, high, p_value


def _power(loss: Score) -> int:
    """The power at which the loss is a mean: the RMSE's is 2."""
    return 1 if loss.is_mean else 2


def _along_fold(parts: Sequence[xr.Variable]) -> xr.Variable:
    joined: xr.Variable = xr.Variable.concat(list(parts), "fold")
    return joined.chunk({"fold": -1}) if joined.chunks else joined
