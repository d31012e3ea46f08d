"""Store a scorecard as variables of a Dataset, and restore it.

A saved calibration holds the scorecard of its cross-validation in this way, so the layout is
released and must stay readable.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from xuncert.cube.evaluation import RAW
from xuncert.cube.kinds import PROBABILITIES, QUANTILES
from xuncert.verification.score_table import kind_of_result, scores_in
from xuncert.verification.scorecard import EVENT_PARTS, MAPS, SKILL_PARTS, Scorecard
from xuncert.verification.scoring import (
    SCORING,
)

_PREFIX = "heldout_"
_PART_KEY = "evidence"
"""The released name of the attribute that says to which part a stored variable belongs."""
_STORED_PARTS = {
    QUANTILES: ("pooled", "scores", "reliability", "pit", *EVENT_PARTS),
    PROBABILITIES: ("event_pooled", "scores", "event_reliability"),
}
"""The names under which the fields of a scorecard are stored, in their order."""
_SHARED_DIMS = ("model", "step", "threshold", "category", "quantile")


def store_scorecard(card: Scorecard, ds: xr.Dataset) -> xr.Dataset:
    """`ds` with the scorecard added. Where `ds` has steps or thresholds, they must be the same."""
    assert card.scores is not None
    labels = "; ".join(card.scores["evaluation"].values).removeprefix(f"{RAW}; ")
    attrs = {f"{_PREFIX}evaluation": labels, f"{_PREFIX}below": int(card.below)}
    variables: dict[Hashable, xr.Variable] = {}
    coords: dict[Hashable, xr.Variable] = {}
    parts = dict(zip(_STORED_PARTS[kind_of_result(card.scores)], card, strict=False))
    if card.maps is not None:
        variables |= _to_stored_maps(card.maps)
    for name, part in (parts | {name: getattr(card, name) for name in SKILL_PARTS}).items():
        if isinstance(part, xr.Dataset):
            variables |= _to_stored_variables(name, part)
            attrs |= {f"{_PREFIX}{name}.{key}": value for key, value in part.attrs.items()}
            missing = [dim for dim in _SHARED_DIMS if dim in part.coords and dim not in ds.coords]
            coords |= {dim: part[dim].variable for dim in missing}
    return ds.assign_coords(coords).assign(variables).assign_attrs(attrs)


def restore_scorecard(ds: xr.Dataset) -> Scorecard:
    """The scorecard that is stored in `ds`, in memory. It is empty if there is none."""
    if (scores := _restore_part("scores", ds)) is None:
        return Scorecard(xr.Dataset())
    parts: list[Any] = [_restore_part(name, ds) for name in _STORED_PARTS[kind_of_result(scores)]]
    card = Scorecard(*parts)._replace(below=bool(ds.attrs.get(f"{_PREFIX}below")))
    skills: dict[str, Any] = {name: _restore_part(name, ds) for name in SKILL_PARTS}
    card = card._replace(**skills, maps=_restore_maps(ds))
    return card if card.pooled else card._replace(pooled=_pool_steps(scores, card.reliability))


def _pool_steps(by_step: xr.Dataset, reliability: xr.Dataset | None) -> xr.Dataset:
    """The scores that are means, over all steps; with the band of the coverage, if it is known."""
    pooled, axis = by_step.drop_dims("step"), by_step["n_cases"].get_axis_num("step")
    for name in (score.name for score in scores_in(by_step) if score.is_mean):
        score = by_step.variables[name]  # in NumPy, since xarray's `weighted` takes far longer
        cases = np.where(np.isnan(score.values), 0, by_step.variables["n_cases"].values)
        with np.errstate(invalid="ignore"):
            mean = np.nansum(score.values * cases, axis) / cases.sum(axis)
        pooled[name] = [dim for dim in score.dims if dim != "step"], mean, score.attrs
    pooled["n_cases"] = by_step["n_cases"].sum("step", keep_attrs=True)
    low, high = by_step["coverage"].attrs["interval"]
    if reliability is not None and np.isclose(low + high, 1):
        for index in np.flatnonzero(np.isclose(reliability.get("nominal", []), high - low)):
            band = reliability[["coverage_low", "coverage_high"]]
            pooled.update(band.isel(nominal=index, drop=True))
    return pooled


def _prefix(part: str) -> str:
    return _PREFIX if part == "scores" else f"{_PREFIX}{part}_"


def _to_stored_variables(name: str, part: xr.Dataset) -> dict[Hashable, xr.Variable]:
    """The part's variables, with a prefix on their names and on the dims that are its own."""
    return {
        _prefix(name) + str(key): xr.Variable(
            [dim if dim in _SHARED_DIMS else _prefix(name) + str(dim) for dim in variable.dims],
            variable.data,
            variable.attrs | {_PART_KEY: name},
        )
        for key, variable in part.variables.items()
        if key in part.data_vars or set(variable.dims) - {*_SHARED_DIMS}
    }


def _to_stored_maps(maps: xr.Dataset) -> dict[Hashable, xr.Variable]:
    """Their attributes get the prefix too, or a reader would take them for a second grid."""
    return {
        _prefix(MAPS) + str(key): xr.Variable(
            [_prefix(MAPS) + str(dim) for dim in variable.dims],
            variable.data,
            {_PREFIX + name: value for name, value in variable.attrs.items()}
            | {_PART_KEY: MAPS, "long_name": f"{key} of the maps of skill"},
        )
        for key, variable in maps.variables.items()
    }


def _restore_maps(ds: xr.Dataset) -> xr.Dataset | None:
    variables = {
        str(key).removeprefix(_prefix(MAPS)): xr.Variable(
            [str(dim).removeprefix(_prefix(MAPS)) for dim in variable.dims],
            variable.values,
            {k.removeprefix(_PREFIX): v for k, v in variable.attrs.items() if _PREFIX in k},
        )
        for key, variable in ds.variables.items()
        if variable.attrs.get(_PART_KEY) == MAPS
    }
    coords = variables.keys() & {"y", "x", "spatial_ref"}
    return xr.Dataset(variables).set_coords(coords) if variables else None


def _restore_part(name: str, ds: xr.Dataset) -> xr.Dataset | None:
    variables = {
        str(key).removeprefix(_prefix(name)): xr.Variable(
            [str(dim).removeprefix(_prefix(name)) for dim in variable.dims],
            variable.values,
            {key: value for key, value in variable.attrs.items() if key != _PART_KEY},
        )
        for key, variable in ds.variables.items()
        if variable.attrs.get(_PART_KEY) == name
    }
    if not variables:
        return None
    own = f"{_PREFIX}{name}."
    attrs = {k.removeprefix(own): v for k, v in ds.attrs.items() if k.startswith(own)}
    part = xr.Dataset(variables, attrs=attrs)
    part = part.set_coords([key for key in part if "model" not in part[key].dims])
    coords = {dim: ds[dim].variable for dim in _SHARED_DIMS if dim in part.dims}
    if SCORING[kind_of_result(part)].is_of_event and "threshold" in ds.coords:
        coords["threshold"] = ds["threshold"].variable
    # The first model's label is not stored if it is `raw`.
    labels = [RAW, *ds.attrs[f"{_PREFIX}evaluation"].split("; ")][-part.sizes["model"] :]
    coords["evaluation"] = xr.Variable("model", labels)
    return part.assign_coords(coords).transpose("model", ...)
