"""Summarise each place's history (bias, error size, slopes in time), and make the local terms.

The statistics come from sums over inits, which can be added up chunk by chunk. Each statistic is
then split into spatial bands, as in a band-pass filter: the widest neighbourhood's mean minus the
whole map's, each narrower mean minus the wider one, and last the place's value minus the narrowest
mean. With a coefficient per band, the regression chooses how much to smooth and to shrink.

Errors are observed minus centre. All values are standardised by `Scaling`.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xuncert.calibration.quantile.regression.terms import (
    CENTRE,
    CONSTANT,
    GAUGED,
    LOCAL_RADII,
    OFFSET,
    SIZE,
    Term,
    covariate_term,
    is_model,
)
from xuncert.calibration.quantile.regression.time_features import TIME_FEATURES
from xuncert.stats import ridge
from xuncert.stats.jit import inline, kernel
from xuncert.stats.rows import clamp
from xuncert.stats.smoothing import Neighbourhoods
from xuncert.typing import Array

LARGEST_ERROR = 100.0
"""Errors are clipped to this many times the mean error, so that no one case weighs much."""
_COUNT, _ERROR, _SQUARES, _COVARIATES = range(4)
"""The rows of the sums. From `_COVARIATES` on there is one row per covariate. Then each time
feature has three: the sums of its slope weights, weighted errors and weighted centres."""
_STEP_TERMS = {
    OFFSET: Term("bias of the step", "bias by lead time", positive=True),
    SIZE: Term("size of the step", "error size by lead time", positive=True),
}
_MOST_POOLED_STEPS = 16
_HARMONIC_PENALTY = 0.05
_PLACES_AT_ONCE = 1000


class Scaling(NamedTuple):
    """How values are standardised at each step, so that steps can share coefficients.

    Attributes:
        covariates: The names: `CENTRE`, then the predictors.
        centre, scale: `(covariate, step)`. A constant predictor has an infinite scale.
        mean_spread: The forecast's mean spread at each step.
        error_limit: A case with a larger error than this, at its step, is left out.
    """

    covariates: tuple[str, ...]
    centre: Array
    scale: Array
    mean_spread: Array
    error_limit: Array

    @property
    def unit(self) -> Array:
        """Each step's typical absolute error. It is the scale of the centre, spread and errors."""
        return np.asarray(self.scale[0])

    def select(self, covariates: list[int], steps: slice) -> "Scaling":
        names = tuple(self.covariates[c] for c in covariates)
        centre, scale = self.centre[covariates, steps], self.scale[covariates, steps]
        return Scaling(names, centre, scale, self.mean_spread[steps], self.error_limit[steps])


def fit_scaling(
    observed: Array, spread: Array, covariates: dict[str, Array], error_limit: Array, order: Array
) -> Scaling:
    """Fit it on `(init, step, place)` arrays. Predictors are made to vary as much as the centre.

    `order` puts the inits in time order.
    """
    usable = np.isfinite(observed)

    def mean(values: Array) -> Array:
        counted = usable & np.isfinite(values)
        total = values.sum((0, 2), np.float64, where=counted)
        return np.asarray(total / np.maximum(counted.sum((0, 2)), 1))

    errors = np.abs(observed - covariates[CENTRE])
    ceiling = LARGEST_ERROR * np.quantile(errors[usable][:: 1 + errors.size // 100_000], 0.98)
    unit = _choose_units(errors.clip(max=ceiling or np.inf), usable, mean(spread), order)
    centre = np.array([mean(values) for values in covariates.values()])
    pairs = zip(covariates.values(), centre, strict=True)
    deviation = np.array([mean(np.abs(values - middle[:, None])) for values, middle in pairs])
    varies = deviation > 1e-7 * np.abs(centre)
    scale = np.where(varies, deviation * unit / np.maximum(deviation[0], unit), np.inf)
    scale[[name == CENTRE or is_model(name) for name in covariates]] = unit
    return Scaling(tuple(covariates), centre, scale, mean(spread), error_limit)


def _choose_units(errors: Array, usable: Array, spread: Array, order: Array) -> Array:
    """Each step's mean absolute error, drawn towards a multiple of its raw spread.

    From a few inits, the steps' errors differ much by chance. Units that followed those chances
    would undo the pooling of the steps.
    """
    counts, totals = usable.sum(2), errors.sum(2, np.float64, where=usable)
    order = order[counts.any(1)[order]]
    counts, totals = counts[order], totals[order]
    own = totals.sum(0) / np.maximum(counts.sum(0), 1)
    least = 1e-6 * (own.max() or spread.max() or 1)
    if len(own) == 1 or len(order) < 2:
        return np.asarray(np.maximum(own, least))
    reference = spread if (spread > least).all() else np.ones(len(own))
    logs = np.log(np.maximum(totals / np.maximum(counts, 1), own / 10 + least) / reference)
    runs = ridge.run_starts(len(counts), min(len(counts), 8))
    gram, score = (np.add.reduceat((counts > 0) * each, runs).T for each in (1.0, logs))
    pooled = np.exp(ridge.pool_means(gram, score)) * reference
    return np.asarray(np.maximum(pooled * (own / pooled).mean(), least))


def pool_steps(steps: int) -> list[slice]:
    """Split the steps into runs of about equal length, each of which pools its statistics."""
    count = -(-steps // _MOST_POOLED_STEPS)
    return [slice(k * steps // count, (k + 1) * steps // count) for k in range(count)]


def compute_slope_weights(
    names: Sequence[str], features: Array, usable: Array
) -> tuple[Array, Array]:
    """Compute weights such that a weighted sum over inits is a regression on the time features.

    Args:
        names: Of the features. The harmonics get a ridge penalty.
        features: `(feature, init, step)`.
        usable: The `(init, step)` to regress on.

    Returns:
        The weights that give each slope, shaped like `features`, and the features' means in the
        usable cases, as `(feature, 1, step)`.
    """
    count = np.maximum(usable.sum(0), 1)
    mean = (features * usable).sum(1, keepdims=True) / count
    centred = ((features - mean) * usable).transpose(2, 0, 1)
    penalty = np.diag([1e-6 if name == "trend" else _HARMONIC_PENALTY for name in names])
    gram = centred @ centred.swapaxes(1, 2) + count[:, None, None] * penalty
    return np.linalg.solve(gram, centred).transpose(1, 2, 0), mean


def count_sums(covariates: int, time_features: int) -> int:
    return _COVARIATES + covariates + 3 * time_features


def sum_over_inits(
    usable: Array, slope_weights: Array, centre: Array, scale: Array, limit: Array, *arrays: Array
) -> Array:
    """Compute the sums that `LocalStatistics` needs, as `(sum, step, place)`.

    Args:
        usable: The `(init, step)` to count.
        slope_weights: From `compute_slope_weights`.
        centre, scale, limit: As in `Scaling`.
        arrays: The observations, the centre and the predictors, as `(init, step, place)`. A missing
            predictor counts as its centre. The result has the dtype of the observations.
    """
    observed, *covariates = (np.require(each, arrays[1].dtype, ["C", "W"]) for each in arrays)
    rows = count_sums(len(covariates), len(slope_weights))
    out = np.empty((rows, *observed.shape[1:]), observed.dtype)
    usable, slope_weights, centre, scale, limit = (
        np.array(t, np.float64, order="C") for t in (usable, slope_weights, centre, scale, limit)
    )
    stacked = np.stack(covariates) if len(covariates) > 1 else covariates[0][None]
    _sum_over_inits(observed, stacked, usable, slope_weights, centre, scale, limit, out)
    return out


class _WeightedMap(NamedTuple):
    """A statistic and its number of cases, as `(row, place)`. A row is a step or a pool of steps.

    `rows` gives the row of each step.
    """

    values: Array
    weights: Array
    rows: Array | slice = slice(None)

    def average(self) -> Array:
        """Compute the mean over the map, per step."""
        total = (self.values * self.weights).sum(1, np.float64)
        return np.asarray(total / np.maximum(self.weights.sum(1), 1))[self.rows]

    def split_into_bands(
        self, neighbours: Neighbourhoods, map_mean: Array, doubt: Array, usual: Array
    ) -> Iterator[tuple[int, int | None, Array]]:
        """Yield each band's number, its `Term.only` and its `(step, place)` values, widest first.

        Band 0 is from the place's own observations, so only the gauged model has it. A place with
        fewer cases than is `usual` is drawn to its neighbours, as if they were `doubt` more cases.
        """
        values, weights, rows = self
        wider = np.empty((len(values), 1), values.dtype)
        wider[rows, 0] = map_mean
        means = neighbours.means(values, weights, LOCAL_RADII, wider)
        for band, mean in zip(range(len(LOCAL_RADII), 0, -1), means, strict=True):
            yield band, None, (mean - wider)[rows]
            wider = mean
        of_row = np.empty((2, len(values), 1), values.dtype)
        of_row[:, rows, 0] = doubt, np.maximum(usual, 1)
        doubt, usual = of_row
        trust = np.minimum(weights * (usual + doubt) / ((weights + doubt) * usual), 1)
        yield 0, GAUGED, ((values - wider) * trust)[rows]


class LocalStatistics:
    """The statistics of each place, from the result of `sum_over_inits`.

    Attributes:
        count: The number of cases, as `(step, place)`.
        covariate_means: `(covariate, step, place)`; 0 where there are no cases.
    """

    def __init__(self, sums: Array, covariates: Sequence[str], time_features: Sequence[str]):
        self._covariates, self._time_features = covariates, time_features
        self._sums, self.count = sums, sums[_COUNT]
        per_case = 1 / np.maximum(self.count, 1)
        self.covariate_means = sums[_COVARIATES : _COVARIATES + len(covariates)] * per_case
        bias = sums[_ERROR] * per_case
        # With n - 1 in place of n, a single case gives its squared error, and not a variance of 0.
        self._variance = (sums[_SQUARES] - (self.count - 1) * bias**2).clip(0) * per_case
        self._maps = {
            "bias": _WeightedMap(bias, self.count),
            "pooled bias": self._pool(bias),
            "size": self._pool(np.sqrt(self._variance)),
        }
        for feature in time_features:
            self._maps[feature] = _WeightedMap(self._slope(feature, 1, bias), self.count)
            of_centre = self._slope(feature, 2, self.covariate_means[0])
            self._maps[f"{feature} of centre"] = _WeightedMap(of_centre, self.count)

    def average(self, runs: Array) -> dict[str, Array]:
        """Compute each statistic's mean over the map, per step.

        Where `runs` puts several steps together, also compute how each step's bias and error size
        depart from its run's, as those of hourly steps do with the time of day.
        """
        pairs = zip(self._covariates, self.covariate_means, strict=True)
        maps = self._maps | {f"mean {name}": _WeightedMap(mean, self.count) for name, mean in pairs}
        for name, counted in (("count", "bias"), ("pooled count", "pooled bias")):
            maps[name] = maps[counted]._replace(values=maps[counted].weights)
        means = {name: statistic.average() for name, statistic in maps.items()}
        if runs[-1] + 1 < len(runs):
            seen = self.count.any(1)
            size = _WeightedMap(np.sqrt(self._variance), self.count).average()
            for term, own in zip(_STEP_TERMS.values(), (means["bias"], size), strict=True):
                of_run = np.bincount(runs, own) / np.maximum(np.bincount(runs, seen), 1)
                means[term.name] = (own - of_run[runs]) * seen
        return means

    def estimate_doubt(self, neighbours: Neighbourhoods, repeats: Array) -> Array:
        """Per step, how many cases it takes to know a place's bias as well as its neighbours do.

        That is the variance of the errors within places, over that of the true biases about their
        neighbours' mean. `repeats` cases of a step count as one.
        """
        bias, count, _ = statistic = self._maps["bias"]
        *_, around = neighbours.means(bias, count, LOCAL_RADII, statistic.average()[:, None])
        within = _WeightedMap(self._variance, (count - 1).clip(0)).average() * repeats
        usual = np.maximum(_WeightedMap(count, count).average(), 1)
        between = _WeightedMap((bias - around) ** 2, count).average() - within / usual
        return np.asarray(np.maximum(within / np.maximum(between, within / usual + 1e-30), 0.25))

    def compute_terms(
        self, neighbours: Neighbourhoods, map_means: Mapping[str, Array]
    ) -> Iterator[tuple[str, Term, Array]]:
        """Yield each local term as: the field that it adds to, the term, and its values.

        The values are `(step, place)`, or `(step, 1)` if the term is the same on the whole map. The
        sine and the cosine of a cycle yield the same local terms, so they share coefficients.

        Args:
            neighbours: Of the places of these statistics, which may be a part of the map.
            map_means: The result of `average` for the training subsample, and as `"doubt"` that of
                `estimate_doubt`.
        """
        ones = np.ones((len(self.count), 1), self.count.dtype)

        def bands(name: str) -> Iterator[tuple[int, int | None, Array]]:
            statistic = self._maps[name]
            usual = map_means["count" if isinstance(statistic.rows, slice) else "pooled count"]
            return statistic.split_into_bands(
                neighbours, map_means[name], map_means["doubt"], usual
            )

        for field in (OFFSET, SIZE):
            yield field, CONSTANT, ones
            if (of_step := _STEP_TERMS[field]).name in map_means:
                yield field, of_step, map_means[of_step.name][:, None].astype(ones.dtype)
            for name, mean in zip(self._covariates, self.covariate_means, strict=True):
                if is_model(name):
                    continue
                about = mean - map_means[f"mean {name}"][:, None].astype(ones.dtype)
                yield field, covariate_term("local_mean", name), about
        pooled = bands("pooled bias") if len(ones) > 1 else None
        for k, only, band in bands("bias"):
            yield OFFSET, Term(f"bias {k}", "local bias", only=only, positive=True), band
            if pooled:
                yield OFFSET, Term(f"pooled {k}", "local bias", only=only), next(pooled)[2] - band
        for k, only, band in bands("size"):
            yield SIZE, Term(f"size {k}", "local error size", only=only, positive=True), band
        for feature in self._time_features:
            term = Term(feature, TIME_FEATURES[feature])
            yield feature, term, ones
            slope = self._maps[f"{feature} of centre"].values
            slope = slope - map_means[f"{feature} of centre"][:, None].astype(ones.dtype)
            group = f"local {term.group}"
            yield feature, Term(f"{group} of the centre", group, GAUGED), slope
            for k, only, band in bands(feature):
                yield feature, Term(f"{group} {k}", group, only, positive=True), band

    def estimate_bias(self, neighbours: Neighbourhoods) -> Array:
        """Estimate each place's mean error, for users to look at. All steps must be of one pool.

        The mean over the steps, and each step's difference from it, are denoised separately.
        """
        bias, count, _ = self._maps["bias"]
        pooled, total, _ = self._maps["pooled bias"]
        noise = self._variance / np.maximum(count - 1, 1)
        share = count / np.maximum(total, 1)
        result = _denoise(pooled, total, (noise * share**2).sum(0, keepdims=True), neighbours)
        if len(bias) > 1:
            result = result + _denoise(bias - pooled, count, noise * (1 - share), neighbours)
        return np.where(count > 0, result, np.nan)

    def _slope(self, feature: str, row: int, mean: Array) -> Array:
        """Compute the slope on a time feature of the error (`row` 1) or of the centre (`row` 2).

        Where a place has gaps its slope weights do not sum to 0, so its `mean` is taken off.
        """
        first = count_sums(len(self._covariates), self._time_features.index(feature))
        return np.asarray(self._sums[first + row] - mean * self._sums[first])

    def _pool(self, values: Array) -> _WeightedMap:
        pools = pool_steps(len(values))
        total, count = (
            np.array([each[pool].sum(0) for pool in pools])
            for each in (values * self.count, self.count)
        )
        rows = np.repeat(np.arange(len(pools)), [pool.stop - pool.start for pool in pools])
        return _WeightedMap(total / np.maximum(count, 1), count, rows)


def _denoise(values: Array, count: Array, variance: Array, neighbours: Neighbourhoods) -> Array:
    """Shrink values towards their neighbours' mean, as a Wiener filter does.

    The shrinkage is the share of the squared differences that the sampling `variance` explains.
    """
    (mean,) = neighbours.means(values, count, LOCAL_RADII[:1], values)
    known = (count > 0).astype(values.dtype)
    (noise,) = neighbours.means(variance, known, LOCAL_RADII[1:2], 0)
    (total,) = neighbours.means((values - mean) ** 2, known, LOCAL_RADII[1:2], 0)
    noise = noise.clip(0)  # rounding can leave it just below 0
    return np.asarray(values - (values - mean) * noise / np.maximum(total, noise + 1e-30))


@kernel
def _sum_over_inits(
    observed: Array,
    covariates: Array,
    usable: Array,
    slope_weights: Array,
    centre: Array,
    scale: Array,
    limit: Array,
    out: Array,
) -> None:
    inits, steps, places = observed.shape
    totals, kept = np.empty((len(out), _PLACES_AT_ONCE)), np.empty(_PLACES_AT_ONCE, observed.dtype)
    for s in range(steps):
        for start in range(0, places, _PLACES_AT_ONCE):
            run = slice(start, min(start + _PLACES_AT_ONCE, places))
            totals[:] = 0.0
            for i in range(inits):
                if not usable[i, s]:
                    continue
                given, median = observed[i, s, run], covariates[0, i, s, run]
                y = kept[: len(given)]
                for p in range(len(y)):
                    y[p] = given[p] if abs(given[p] - median[p]) <= limit[s] else np.nan
                scaling = centre[0, s], 1 / scale[0, s]
                _add_moments(y, median, *scaling, totals)
                for c in range(1, len(covariates)):
                    values, total = covariates[c, i, s, run], totals[_COVARIATES + c]
                    _add_predictor(y, median, values, centre[c, s], 1 / scale[c, s], total)
                for feature in range(len(slope_weights)):
                    rows = totals[_COVARIATES + len(covariates) + 3 * feature :]
                    _add_slope_sums(y, median, *scaling, slope_weights[feature, i, s], rows)
            for k in range(len(out)):
                result, total = out[k, s, run], totals[k]
                for p in range(len(result)):
                    result[p] = total[p]


@inline
def _standardise(y: float, median: float, centre: float, factor: float) -> tuple[float, ...]:
    """Return a case's count (1), error and median; or three zeros if its error is unknown."""
    error = (y - median) * factor
    known = abs(error) < np.inf
    error, value = clamp(error, -LARGEST_ERROR, LARGEST_ERROR), (median - centre) * factor
    return (1.0 if known else 0.0), (error if known else 0.0), (value if known else 0.0)


@inline
def _add_moments(y: Array, median: Array, centre: float, factor: float, totals: Array) -> None:
    for p in range(len(y)):
        count, error, value = _standardise(y[p], median[p], centre, factor)
        totals[_COUNT, p] += count
        totals[_ERROR, p] += error
        totals[_SQUARES, p] += error * error
        totals[_COVARIATES, p] += value


@inline
def _add_predictor(
    y: Array, median: Array, values: Array, centre: float, factor: float, total: Array
) -> None:
    for p in range(len(y)):
        value = (values[p] - centre) * factor
        total[p] += value if abs(value + (y[p] - median[p])) < np.inf else 0.0


@inline
def _add_slope_sums(
    y: Array, median: Array, centre: float, factor: float, weight: float, totals: Array
) -> None:
    for p in range(len(y)):
        count, error, value = _standardise(y[p], median[p], centre, factor)
        totals[0, p] += weight * count
        totals[1, p] += weight * error
        totals[2, p] += weight * value
