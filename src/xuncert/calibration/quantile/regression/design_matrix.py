"""Draw the training cases from the subsample, and build the design matrices of the regressions.

A case's local terms are computed without the observations of its own fold. Otherwise a place's mean
error would contain the very error that it is to predict, and would get too large a coefficient.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from xuncert.calibration.history import History
from xuncert.calibration.quantile.regression.local_statistics import (
    LocalStatistics,
    Scaling,
    compute_slope_weights,
    fit_scaling,
    sum_over_inits,
)
from xuncert.calibration.quantile.regression.scales import Scale
from xuncert.calibration.quantile.regression.subsample import (
    BLOCKS,
    SPATIAL_FOLDS,
    Series,
    Subsample,
)
from xuncert.calibration.quantile.regression.summary import Summary
from xuncert.calibration.quantile.regression.terms import (
    CENTRE,
    CONSTANT,
    SIZE,
    ForecastInputs,
    Term,
    compute_neighbour_terms,
    fit_stand_ins,
    is_model,
    level_term,
    list_forecast_terms,
)
from xuncert.calibration.quantile.regression.time_features import TimeFeatures, choose_time_features
from xuncert.cube.bounds import Bounds
from xuncert.cube.folds import contiguous_folds, count_repeats
from xuncert.typing import Array

LONG_HISTORY = 30
"""In independent inits."""
_MOST_FOLDS, _MOST_RUNS = 8, 16
_CASES_FOR_ONE_STEP = 24_000


def count_cases(steps: int) -> float:
    """How many cases to draw. It grows with the square root of the steps, up to threefold."""
    return float(_CASES_FOR_ONE_STEP * min(np.sqrt(steps), 3))


class TrainingCases(NamedTuple):
    """The cases that the coefficients are fitted on. Every array has a row per case.

    They are in the order of their runs of steps (see `Design.runs`), and then of their folds.

    Attributes:
        forecast, observed, centre, spread: On the fitting scale.
        importance: The weight in the losses. See `_weigh_cases`.
        init: The rank of the case's init in time; with only one init, its fold.
        place: Its index in the subsample.
        step, fold, block: Together, the case's *cluster*, within which errors are correlated.
        shift_terms, size_terms: The local terms of the two regressions.
        forecast_terms: The terms that both have.
    """

    forecast: Array
    observed: Array
    centre: Array
    spread: Array
    importance: Array
    init: Array
    place: Array
    step: Array
    fold: Array
    block: Array
    shift_terms: dict[Term, Array]
    size_terms: dict[Term, Array]
    forecast_terms: dict[Term, Array]


class Design(NamedTuple):
    """The training cases, and what is needed to compute the same terms from the whole history.

    Attributes:
        map_means: Each local statistic's mean over the subsample, per step.
        stand_ins: From `fit_stand_ins`.
        ranges: The least, the mean and the greatest value of each forecast term.
        runs: For each step, its run. The steps of a run share their coefficients.
        run_edges: The first case of each run, and then the number of cases.
        folds: How many there are.
        repeats: How many inits tell as much as one, because their spans overlap.
        inits, places: How many of each the subsample has observations for.
    """

    cases: TrainingCases
    summary: Summary
    scaling: Scaling
    time_features: TimeFeatures
    map_means: dict[str, Array]
    stand_ins: dict[str, Array]
    ranges: dict[Term, Array]
    runs: Array
    run_edges: Array
    folds: int
    repeats: float
    inits: int
    places: int

    @property
    def fold_repeats(self) -> float:
        return max(1.0, self.repeats * self.folds / max(self.inits, self.folds))

    @property
    def length(self) -> float:
        """The number of independent inits, as a multiple of that of a `LONG_HISTORY`."""
        return self.inits / (LONG_HISTORY * self.repeats)

    def mean_by_run(self, values: Array) -> Array:
        """For each step, the mean over its run's cases of one value per case."""
        parts = np.split(values, self.run_edges[1:-1])
        return np.array([part.sum(dtype=float) / max(len(part), 1) for part in parts])[self.runs]

    def drop_terms(self) -> "Design":
        """Drop the design matrices, which take most of the memory, once the models are fitted."""
        cases = self.cases._replace(shift_terms={}, size_terms={}, forecast_terms={})
        return self._replace(cases=cases)


class _HeldOutFold(NamedTuple):
    """The inits and places of a fold, and the `(init, step)` and places that its terms may use."""

    inits: Array
    places: Array
    usable: Array
    usable_places: Array | None = None


def build_design(
    history: History,
    subsample: Subsample,
    summary: Summary,
    wanted: float,
    series: Series | None = None,
) -> Design:
    """Draw about `wanted` cases at random, as many of each step, and every case of the `series`."""
    known = history.known.values.reshape(len(subsample.observed), -1)
    repeats, steps = count_repeats(history.known), known.shape[1]
    runs = np.arange(steps) * min(steps, _MOST_RUNS) // steps
    builder = _CaseBuilder(history, subsample.rescale(summary.scale), summary, known, repeats, runs)
    folds = list(_split_into_folds(history, subsample, known))
    share = wanted / steps / np.maximum(np.isfinite(subsample.observed).sum((0, 2)), 1)
    parts = [builder.draw_cases(number, fold, share, series) for number, fold in enumerate(folds)]
    order = np.argsort(runs[np.concatenate([part.step for part in parts])], kind="stable")
    cases = TrainingCases(*(_concatenate(each, order) for each in zip(*parts, strict=True)))
    cases = cases._replace(importance=_weigh_cases(cases, summary.scale))
    ranges = {term: _rein_in(values, cases.fold) for term, values in cases.forecast_terms.items()}
    return Design(
        cases=cases,
        summary=summary,
        scaling=builder.scaling,
        time_features=builder.time,
        map_means=builder.map_means,
        stand_ins=builder.stand_ins,
        ranges=ranges,
        runs=runs,
        run_edges=np.searchsorted(runs[cases.step], np.arange(runs[-1] + 2)),
        folds=len(folds),
        repeats=float(repeats.mean()),
        inits=history.observed_inits,
        places=len(subsample.places.flat),
    )


def _concatenate(parts: Any, order: Array) -> Any:
    """Concatenate arrays, or dicts of arrays key by key, and put their rows in order."""
    if isinstance(parts[0], dict):
        return {term: _concatenate([part[term] for part in parts], order) for term in parts[0]}
    return np.concatenate(parts)[order]


def _weigh_cases(cases: TrainingCases, scale: Scale) -> Array:
    """Give a case more weight where an error on the fitting scale is large in the data's units.

    On logs a trickle would count as much as a flood, and in the data's units not at all. The weight
    is the geometric mean of the two, and averages 1 at each step.
    """
    if scale.name == "plain":
        return cases.importance
    usual = np.abs(cases.observed - cases.centre).mean()
    low, high = (scale.in_data_units(cases.centre + each) for each in (-usual, usual))
    weights = np.sqrt(high - low + 1e-30, dtype=np.float64)
    counts = np.bincount(cases.step)[cases.step]
    return np.asarray(weights * counts / np.bincount(cases.step, weights)[cases.step])


def _rein_in(values: Array, fold: Array) -> Array:
    """Clip values that lie far outside the other folds' range, so that none decides a slope alone.

    Return the least, the mean and the greatest value that is left: the range that the fit sees.
    """
    for extreme in (np.argmin, np.argmax):
        if (others := values[fold != fold[extreme(values)]]).size:
            margin = np.ptp(others) / 2
            values.clip(others.min() - margin, others.max() + margin, out=values)
    return np.array([values.min(), values.mean(), values.max()], np.float64)


def _split_into_folds(history: History, sample: Subsample, known: Array) -> Iterator[_HeldOutFold]:
    """Yield runs of inits; or parts of the map, if there is only one init."""
    spatial = sample.places.fold
    if spatial is None:
        everywhere = np.ones(len(sample.places.flat), bool)
        for fold in contiguous_folds(history.known, _MOST_FOLDS):
            yield _HeldOutFold(fold.held_out, everywhere, fold.usable.values)
    else:
        for k in range(SPATIAL_FOLDS):
            yield _HeldOutFold(np.flatnonzero(known.any(1)), spatial == k, known, spatial != k)


class _CaseBuilder:
    """Draws the training cases of one fold after another, and computes their terms."""

    def __init__(
        self,
        history: History,
        subsample: Subsample,
        summary: Summary,
        known: Array,
        repeats: Array,
        runs: Array,
    ) -> None:
        self.places, self.forecast, self.observed, predictors, error_limit = subsample
        self.summary, self.runs = summary, runs
        rows = self.forecast.reshape(-1, self.forecast.shape[-1])
        centre, self.spread = summary.measure(rows).reshape(2, *self.observed.shape)
        predictors = {name: values.astype(centre.dtype) for name, values in predictors.items()}
        for name in filter(is_model, predictors):
            predictors[name] = summary.scale.forward(predictors[name]) - centre
        self.covariates = {CENTRE: centre, **predictors}
        self.rank = history.init_ranks
        self.scaling = fit_scaling(
            self.observed, self.spread, self.covariates, error_limit, np.argsort(self.rank)
        )
        self.time = choose_time_features(history.source, known, summary.scale.bounds != Bounds())
        self.time_values = self.time.compute(history.source)
        self.has_blocks = np.count_nonzero(np.bincount(self.places.block)) > 3
        self.rng = np.random.default_rng(0)
        whole = self.summarise(known)[0]
        self.levels = np.where(whole.count > 0, whole.covariate_means, 0)
        self.stand_ins: dict[str, Array] = {}
        if not all(map(is_model, predictors)):
            values = self._standardise(
                slice(None, None, 1 + centre.size // (10 * _CASES_FOR_ONE_STEP))
            )
            means = np.where(whole.count > 0, whole.covariate_means, np.nan)
            self.stand_ins = fit_stand_ins(dict(zip(self.covariates, values, strict=True)), means)
        doubt = {"doubt": whole.estimate_doubt(self.places.neighbours, repeats)}
        self.map_means = whole.average(runs) | doubt

    def summarise(
        self, usable: Array, places: Array | None = None
    ) -> tuple[LocalStatistics, Array]:
        """Compute the local statistics of the usable cases, and the time features' means there."""
        observed = self.observed if places is None else np.where(places, self.observed, np.nan)
        weights, time_means = compute_slope_weights(self.time.names, self.time_values, usable)
        names, centre, scale, _, limit = self.scaling
        sums = sum_over_inits(
            usable, weights, centre, scale, limit, observed, *self.covariates.values()
        )
        return LocalStatistics(sums, names, self.time.names), time_means

    def draw_cases(
        self, number: int, fold: _HeldOutFold, share: Array, series: Series | None
    ) -> TrainingCases:
        known = np.isfinite(self.observed[fold.inits])
        drawn = self.rng.random(known.shape, np.float32) < share[:, None]
        if series is not None:
            in_series = np.isin(fold.inits, series.inits)
            drawn[np.ix_(in_series, np.arange(drawn.shape[1]), series.places)] = True
        in_fold = init, step, place = np.nonzero(known & drawn & fold.places)
        at = fold.inits[init], step, place
        local, time_means = self.summarise(fold.usable, fold.usable_places)
        shift, size = self._compute_local_terms(local, time_means, at)
        inputs = self._prepare_forecast_inputs(local, fold.inits, known, in_fold)
        terms = list_forecast_terms(list(self.covariates), self.time.interacting)
        own = {term: inputs.compute(term.name).astype(np.float64) for term in terms}
        for name, means in zip(self.covariates, self.levels, strict=True):
            if not is_model(name):  # the same in all folds
                own[level_term(name)] = means[step, place].astype(np.float64)
        # With too few places to fill the blocks of the map, runs of inits serve as blocks.
        block = self.places.block[place] if self.has_blocks else init * BLOCKS // len(fold.inits)
        arrays = self.forecast, self.observed, self.covariates[CENTRE], self.spread
        forecast, observed, centre, spread = (each[at] for each in arrays)
        if any(map(is_model, self.covariates)):
            gap = (inputs.missing_models() * self.scaling.unit[step]).astype(centre.dtype)
            forecast, centre = forecast + gap[:, None], centre + gap
        folds = np.full(len(step), number)
        rank = self.rank[at[0]] if fold.usable_places is None else folds
        return TrainingCases(
            forecast, observed, centre, spread, np.ones(len(step)), rank, place, step, folds, block,
            shift, size, own,
        )  # fmt: skip

    def _compute_local_terms(
        self, local: LocalStatistics, time_means: Array, at: tuple[Array, ...]
    ) -> tuple[dict[Term, Array], dict[Term, Array]]:
        """Compute the local terms of the shift and of the size, at the `(init, step, place)`."""
        init, step, place = at
        flat = step * local.count.shape[1] + place
        time_anomalies = self.time_values - time_means
        shift: dict[Term, Array] = {}
        size: dict[Term, Array] = {}
        map_means = self.map_means | local.average(self.runs)
        for field, term, values in local.compute_terms(self.places.neighbours, map_means):
            if term == CONSTANT:
                continue
            column = values.take(flat if values.size == local.count.size else step)
            if field in self.time.names:
                # A local slope applies to the feature's anomaly; the map-wide term is the feature.
                time = self.time_values if term.name == field else time_anomalies
                column = column * time[self.time.names.index(field), init, step]
            columns = size if field == SIZE else shift
            columns[term] = columns.get(term, 0) + column
        return shift, size

    def _standardise(self, inits: Array | slice) -> list[Array]:
        centre, scale = (each[..., None].astype(self.spread.dtype) for each in self.scaling[1:3])
        return [(v[inits] - centre[c]) / scale[c] for c, v in enumerate(self.covariates.values())]

    def _prepare_forecast_inputs(
        self, local: LocalStatistics, inits: Array, known: Array, in_fold: tuple[Array, ...]
    ) -> ForecastInputs:
        """Standardise a fold's `inits`, and take the cases at the indices `in_fold` among them."""
        scale, mean_spread = (
            each[..., None].astype(self.spread.dtype) for each in self.scaling[2:4]
        )
        values = self._standardise(inits)
        means = np.where(local.count > 0, local.covariate_means, np.nan)
        spread = (self.spread[inits] - mean_spread) / scale[0]
        fields = np.stack([np.where(known, values[0] - means[0], np.nan), spread])
        init, step, place = inits[in_fold[0]], *in_fold[1:]
        neighbour_terms = compute_neighbour_terms(fields, self.places.neighbours)
        return ForecastInputs(
            {name: values[c][in_fold] for c, name in enumerate(self.covariates)},
            {name: means[c][step, place] for c, name in enumerate(self.covariates)},
            spread[in_fold],
            self.summary.share_on_bound(self.forecast[init, step, place]),
            np.array([term[in_fold] for term in neighbour_terms]),
            dict(zip(self.time.names, self.time_values[:, init, step], strict=True)),
            self.stand_ins,
        )
