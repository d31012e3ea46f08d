"""The scorecard: all that a command prints, saves and reports about some forecasts.

It is computed in one pass, and stored as variables of a Dataset. A saved calibration holds the
scorecard of its cross-validation in this way, so the layout is released and must stay readable.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert import blocks
from xuncert.cube.evaluation import IN_SAMPLE, RAW, evaluation_of
from xuncert.cube.kinds import PROBABILITIES, QUANTILES, Kind, kind_of, outcomes_of
from xuncert.products.persistence import last_values
from xuncert.products.thresholds import Threshold
from xuncert.verification.baselines import against_baselines, sample_places
from xuncert.verification.cases import IntervalLevels
from xuncert.verification.comparison import (
    as_events,
    comparison_plan,
    in_same_units,
    on_shared_cases,
    require_cases,
)
from xuncert.verification.groups import Models
from xuncert.verification.jackknife import Folds, folds_of
from xuncert.verification.score_table import kind_of_result, scores_in
from xuncert.verification.scoring import (
    SCORING,
    diagram_cases,
    lazy_scores,
    relation_of,
    scoring_of,
)

_PREFIX = "heldout_"
_PART_KEY = "evidence"
"""The released name of the attribute that says to which part a stored variable belongs."""
_EVENT_PARTS = ("event_pooled", "event_scores", "event_reliability")
_STORED_PARTS = {
    QUANTILES: ("pooled", "scores", "reliability", "pit", *_EVENT_PARTS),
    PROBABILITIES: ("event_pooled", "scores", "event_reliability"),
}
"""The names under which the fields of a scorecard are stored, in their order."""
_SKILL_PARTS, _MAPS = ("skill", "event_skill"), "maps"
_SHARED_DIMS = ("model", "step", "threshold", "category", "quantile")


class Scorecard(NamedTuple):
    """The scores and diagrams of some forecasts, each along `model`.

    A part that does not apply is None, except that `pooled` is then empty.

    Attributes:
        pooled: The scores over all cases.
        scores: The scores of each step.
        reliability: The numbers of the reliability diagram.
        pit: The numbers of the PIT histogram.
        event_pooled: `pooled` for the events that thresholds make of the forecasts.
        event_scores: `scores` for those events.
        event_reliability: `reliability` for those events.
        below: Whether an event is a value below its threshold.
        skill, event_skill: Against climatology, from `against_baselines`.
        maps: Of the last model's skill, and of the number of observations. It has no `model`.
    """

    pooled: xr.Dataset
    scores: xr.Dataset | None = None
    reliability: xr.Dataset | None = None
    pit: xr.Dataset | None = None
    event_pooled: xr.Dataset | None = None
    event_scores: xr.Dataset | None = None
    event_reliability: xr.Dataset | None = None
    below: bool = False
    skill: xr.Dataset | None = None
    event_skill: xr.Dataset | None = None
    maps: xr.Dataset | None = None

    @property
    def kind(self) -> Kind:
        return kind_of_result(self.pooled)

    def map(self, function: Callable[[xr.Dataset], xr.Dataset]) -> "Scorecard":
        """The scorecard with `function` applied to each of its parts."""
        parts: list[Any] = [function(p) if isinstance(p, xr.Dataset) else p for p in self]
        return Scorecard(*parts)

    def by_kind(self) -> list["Scorecard"]:
        """A scorecard of the forecasts themselves, then one of the events made of them."""
        cards = [Scorecard(*self[:4], below=self.below, skill=self.skill)] if self.pooled else []
        if self.event_pooled is not None:
            events = self.event_pooled, self.event_scores, self.event_reliability
            cards.append(Scorecard(*events, below=self.below, skill=self.event_skill))
        return cards

    def sections(self, max_thresholds: int | None = None) -> list["Scorecard"]:
        """`by_kind`, split by threshold and category. Each has a table and figures of its own."""
        return [
            card.map(partial(_of_one_event, index, category, "<" if self.below else ">"))
            for card in self.by_kind()
            for index in range(card.pooled.sizes.get("threshold", 1))[:max_thresholds]
            for category in range(card.pooled.sizes.get("category", 1))
        ]


def compute_scorecard(
    models: Models,
    threshold: Threshold | None = None,
    below: bool = False,
    interval: IntervalLevels = None,
    confidence: float = 0.9,
    folds: Folds | None = None,
    compare: bool = True,
) -> Scorecard:
    """Score forecasts, and with a threshold also the events that it makes of them.

    Args:
        models: Forecasts by name. A mix of kinds is scored only as events.
        threshold: One or several.
        below: The event is a value below the threshold.
        interval: As for `scores`.
        confidence: Of the confidence intervals and of the diagrams' bands.
        folds: For the jackknife. Without them, one more pass over the outcomes chooses them.
        compare: Score as `compare` does: on shared cases, with confidence intervals and skill.
            False is for forecasts that have the same cases already. It takes less time, and
            leaves the result lazy, so that it can share the pass that writes a file.
    """
    groups = [in_same_units(models) if compare else models]
    if threshold is not None and not all(scoring_of(ds).is_of_event for ds in groups[0].values()):
        is_mixed = len({kind_of(ds) for ds in groups[0].values()}) > 1
        groups = [*([] if is_mixed else groups), as_events(groups[0], threshold, below)]
    if compare:
        groups = [_shared_with_last_values(group) for group in groups]
    folds = folds or blocks.run(folds_of(outcomes_of(_first(groups[0]), "Verifying")))
    plans = (
        _parts_plan(group, own_interval, confidence, folds, compare)
        for group, own_interval in zip(groups, (interval, None), strict=False)
    )
    skill = _skill_plan(groups, confidence, compare)
    baselines, own, *of_events = blocks.run(blocks.together(skill, *plans))
    events = dict(zip(_EVENT_PARTS, *of_events, strict=True)) if of_events else {}
    relation = relation_of(_first(groups[-1]))
    return Scorecard(*own, **events)._replace(
        below=relation == "<" if relation else below, **baselines
    )


def drop_in_sample(models: Models) -> tuple[dict[str, xr.Dataset], list[str]]:
    """The forecasts without the inits that their calibration was fitted on, and notes on those."""
    kept, notes = {}, []
    for name, ds in models.items():
        seen = np.ravel(ds.coords.get("evaluation", "")) == IN_SAMPLE
        if not seen.all():
            kept[name] = ds.isel(init=~seen) if seen.any() else ds
        if seen.any():
            part = f"{name} is" if seen.all() else f"{seen.sum()} in-sample init(s) of {name} are"
            notes.append(
                f"{part} left out: scores on the cases that its calibration saw would flatter it."
            )
    return kept, notes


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
    for name, part in (parts | {name: getattr(card, name) for name in _SKILL_PARTS}).items():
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
    skills: dict[str, Any] = {name: _restore_part(name, ds) for name in _SKILL_PARTS}
    card = card._replace(**skills, maps=_restore_maps(ds))
    return card if card.pooled else card._replace(pooled=_pool_steps(scores, card.reliability))


def join_models(results: Models) -> xr.Dataset:
    """One result per model, joined along `model`. This is much faster than `xr.concat`."""
    first = _first(results)
    variables = {
        name: xr.Variable.concat([each.variables[name] for each in results.values()], "model")
        for name in first.data_vars
    }
    labels = [str(evaluation_of(each, ()).values) for each in results.values()]
    joined = xr.Dataset(variables, first.coords, first.attrs)
    return joined.assign_coords(model=list(results), evaluation=("model", labels))


def with_relation(result: xr.Dataset, relation: str | None) -> xr.Dataset:
    """`result` with `>` or `<` as an attribute of its threshold, for titles and legends."""
    if relation is None or "threshold" not in result.coords:
        return result
    return result.assign_coords(threshold=result["threshold"].assign_attrs(relation=relation))


def _first(models: Models) -> xr.Dataset:
    return next(iter(models.values()))


def _of_one_event(threshold: int, category: int, relation: str, part: xr.Dataset) -> xr.Dataset:
    one = part.isel(threshold=threshold, category=category, missing_dims="ignore")
    return with_relation(one, relation)


def _shared_with_last_values(models: Models) -> Models:
    shared, (name, first) = on_shared_cases(models), next(iter(models.items()))
    if (last := last_values(first)) is not None:
        shared[name] = shared[name].assign({last.name: last.variable})
    return shared


def _skill_plan(
    groups: list[Models], confidence: float, eager: bool
) -> blocks.Plan[dict[str, Any]]:
    """The parts that are about climatology. Unless `eager`, they are left lazy."""
    parts, (samples, share) = {}, sample_places(groups)
    for name, sample in zip(_SKILL_PARTS, samples, strict=False):
        skill, maps = against_baselines(sample, confidence)
        parts[name] = skill.assign_attrs(one_in=share)
        if maps is not None:
            parts.setdefault(_MAPS, maps)
    if not eager:
        return parts
    computed = yield from blocks.together(*map(blocks.compute, parts.values()))
    return dict(zip(parts, computed, strict=True))


def _parts_plan(
    models: Models, interval: IntervalLevels, confidence: float, folds: Folds, compare: bool
) -> blocks.Plan[list[xr.Dataset]]:
    """The pooled scores, the scores by step and the diagrams, of forecasts of one kind."""

    def per_model(function: Callable[[xr.Dataset], xr.Dataset]) -> xr.Dataset:
        # On threads, the kernels of one model run while another model is in Python.
        results = blocks.on_threads(function, list(models.values()), blocks.thread_count())
        return join_models(dict(zip(models, results, strict=True)))

    def diagram(count: Callable[..., xr.Dataset], ds: xr.Dataset) -> xr.Dataset:
        return count(diagram_cases(ds, None, None, "Verifying"), folds, confidence)

    scoring = scoring_of(_first(models))
    counts = [count for count in (scoring.lazy_reliability, scoring.pit) if count is not None]
    diagrams = [per_model(partial(diagram, count)) for count in counts]
    if compare:
        plans = (
            comparison_plan(models, by, interval, None, confidence, folds) for by in (None, "step")
        )
        parts = yield from blocks.together(*plans, *map(blocks.compute, diagrams))
        return [require_cases(parts[0]), *parts[1:]]
    score = partial(lazy_scores, interval=interval)
    pooled = xr.Dataset() if scoring.pools_from_steps else per_model(partial(score, by=None))
    return [pooled, per_model(score), *diagrams]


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
        _prefix(_MAPS) + str(key): xr.Variable(
            [_prefix(_MAPS) + str(dim) for dim in variable.dims],
            variable.data,
            {_PREFIX + name: value for name, value in variable.attrs.items()}
            | {_PART_KEY: _MAPS, "long_name": f"{key} of the maps of skill"},
        )
        for key, variable in maps.variables.items()
    }


def _restore_maps(ds: xr.Dataset) -> xr.Dataset | None:
    variables = {
        str(key).removeprefix(_prefix(_MAPS)): xr.Variable(
            [str(dim).removeprefix(_prefix(_MAPS)) for dim in variable.dims],
            variable.values,
            {k.removeprefix(_PREFIX): v for k, v in variable.attrs.items() if _PREFIX in k},
        )
        for key, variable in ds.variables.items()
        if variable.attrs.get(_PART_KEY) == _MAPS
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
