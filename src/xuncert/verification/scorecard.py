"""Compute the scorecard in one pass: all that a command prints, saves and reports of forecasts."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert import blocks
from xuncert.cube.evaluation import IN_SAMPLE, evaluation_of
from xuncert.cube.kinds import Kind, kind_of, outcomes_of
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
from xuncert.verification.score_table import kind_of_result
from xuncert.verification.scoring import (
    diagram_cases,
    lazy_scores,
    relation_of,
    scoring_of,
)

EVENT_PARTS = ("event_pooled", "event_scores", "event_reliability")
SKILL_PARTS, MAPS = ("skill", "event_skill"), "maps"
"""Fields of a `Scorecard`. Saved files use these names too, so they must not change."""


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
    events = dict(zip(EVENT_PARTS, *of_events, strict=True)) if of_events else {}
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


def join_results(results: Models) -> xr.Dataset:
    """One result per model, joined along `model`. This is much faster than `xr.concat`."""
    first = _first(results)
    variables = {
        name: xr.Variable.concat([each.variables[name] for each in results.values()], "model")
        for name in first.data_vars
    }
    labels = [str(evaluation_of(each, ()).values) for each in results.values()]
    joined = xr.Dataset(variables, first.coords, first.attrs)
    return joined.assign_coords(model=list(results), evaluation=("model", labels))


def with_threshold_relation(result: xr.Dataset, relation: str | None) -> xr.Dataset:
    """`result` with `>` or `<` as an attribute of its threshold, for titles and legends."""
    if relation is None or "threshold" not in result.coords:
        return result
    return result.assign_coords(threshold=result["threshold"].assign_attrs(relation=relation))


def _first(models: Models) -> xr.Dataset:
    return next(iter(models.values()))


def _of_one_event(threshold: int, category: int, relation: str, part: xr.Dataset) -> xr.Dataset:
    one = part.isel(threshold=threshold, category=category, missing_dims="ignore")
    return with_threshold_relation(one, relation)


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
    for name, sample in zip(SKILL_PARTS, samples, strict=False):
        skill, maps = against_baselines(sample, confidence)
        parts[name] = skill.assign_attrs(one_in=share)
        if maps is not None:
            parts.setdefault(MAPS, maps)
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
        return join_results(dict(zip(models, results, strict=True)))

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
