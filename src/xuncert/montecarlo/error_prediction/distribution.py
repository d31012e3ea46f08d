"""The error model: the distribution of the error in a cell, fitted to the held-out residuals.

It starts as one distribution for all cells, which kriging shifts and scales. Each of two
refinements is kept only if it predicts the residuals of other folds better:

- its scale varies with the prediction, the dissimilarity, each covariate, and how much the
  residuals around the cell differ;
- its shape varies with the prediction. Errors are skewed near a bound, for example.

The quantiles of forests (see `local_shape`) may then be averaged in.

Outside the area of applicability the variance also grows with the distance from the samples.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, softmax

from xuncert.cube.levels import DECILES
from xuncert.montecarlo.basis import BasisRegression
from xuncert.montecarlo.error_prediction.local_shape import QuantileForest, from_deciles
from xuncert.montecarlo.error_prediction.places import Places
from xuncert.montecarlo.seeds import subsample
from xuncert.montecarlo.variables import Covariate
from xuncert.stats.losses import gain_lower_bound, pinball_loss
from xuncert.typing import Array

_MAX_FITTED = 6000
_MIN_TO_REFINE = 30
_WEIGHTS = (0.0, 0.5, 1.0)
"""The weights to try for the varying scale, and for the varying shape."""
_STANDARD_ERRORS = 1.5
_SHAPE_KNOTS = 5
_ITERATIONS = 3
_OUTLIER = 6.0
"""In the fit of the scale, errors are capped at this multiple of their expected size."""
_MEAN, _SQUARE, _MEDIAN, _QUANTILES = 0, 1, 2, slice(3, None)
"""The columns of `ErrorModel.shapes`."""
NODES = np.linspace(-3.2, 3.2, 33)
NODE_LEVELS, NODE_WEIGHTS = ndtr(NODES), softmax(-(NODES**2) / 2)
"""A distribution's mean is the weighted sum of its quantiles at these levels."""
_LOCAL_WEIGHT = 2 / 3
"""The forests' share. Choosing it by cross-validation did worse: the choice is mostly noise."""
_MIN_FOR_FOREST = 80
_ERROR_LEAF, _TARGET_LEAF = 15, 5
_TARGET_SHARE = 0.75
"""The weight of the forest of the target, if there is one, beside the forest of the errors."""


class Errors(NamedTuple):
    """The predictive distribution of some places, on the model's scale.

    Attributes:
        error_sd: The root mean square error of the mean prediction over the runs.
        quantiles: `(place, level)`.
    """

    mean: Array
    variance: Array
    error_sd: Array
    quantiles: Array


class ErrorScale(NamedTuple):
    """The log of the relative mean absolute error, as a sum of piecewise linear functions.

    Each function is flat beyond its end knots, and the sum is clipped to its range at the samples.
    """

    knots: Sequence[Array]
    heights: Sequence[Array]
    low: float = -np.inf
    high: float = np.inf

    def log_scale(self, terms: Sequence[Array]) -> Array:
        parts = zip(terms, self.knots, self.heights, strict=True)
        total = sum(np.interp(values, knots, heights) for values, knots, heights in parts)
        return np.asarray(np.clip(total, self.low, self.high))


class LocalShape(NamedTuple):
    """The errors' distribution at each place, according to quantile forests.

    Attributes:
        of_errors: A forest of the errors, in kriging SDs.
        of_target: One of the target itself, if that clearly helps. It does where some values are
            far more common than those around them, such as zeros or rounded estimates.
        to_levels, to_nodes: From `from_deciles`, for the model's levels and for `NODE_LEVELS`.
    """

    of_errors: QuantileForest
    of_target: QuantileForest | None
    to_levels: Array
    to_nodes: Array

    def without(self, fold: int | None) -> "LocalShape":
        of_target = self.of_target and self.of_target.without(fold)
        return self._replace(of_errors=self.of_errors.without(fold), of_target=of_target)

    def deciles(self, places: Places) -> Array:
        """The errors' `(decile, place)`."""
        deciles = self.of_errors.deciles(places) * places.kriging_sd
        if self.of_target is None:
            return np.asarray(deciles)
        # Outside the area of applicability, the target may leave the range of the samples.
        variance = ((deciles[-1] - deciles[0]) / (2 * ndtri(DECILES[-1]))) ** 2 + 1e-300
        share = _TARGET_SHARE * variance / (variance + places.extra_variance)
        from_target = self.of_target.deciles(places) - places.centre
        return np.asarray(deciles + share * (from_target - deciles))

    def predict(self, places: Places) -> tuple[Array, Array, Array, Array]:
        """The errors' mean, SD and median, and the quantiles' offsets from the median."""
        deciles = self.deciles(places)
        median = deciles[DECILES.index(0.5)]
        to_mean = NODE_WEIGHTS @ self.to_nodes
        variance = NODE_WEIGHTS @ ((self.to_nodes - to_mean) @ deciles) ** 2
        return to_mean @ deciles, np.sqrt(variance), median, self.to_levels @ deciles - median


@dataclass(frozen=True)
class ErrorModel:
    """The fitted scale and shape of the errors.

    Attributes:
        levels: The quantile levels.
        scale_model: None for a constant scale.
        scale_weight: How much of the log scale to apply, from 0 to 1.
        knots: The predictions between which the shape is interpolated.
        shapes: A row per knot, with the moments and quantiles of the standardised errors.
        local: The forests, whose quantiles are averaged with these.
    """

    levels: Array
    scale_model: ErrorScale | None
    scale_weight: float
    knots: Array
    shapes: Array
    local: LocalShape | None = None

    def predict(self, places: Places) -> Errors:
        centre = places.centre
        scale = _scale(self.scale_model, self.scale_weight, places)
        shapes = self.shapes.T
        if len(self.knots) > 1:
            shapes = shapes @ _hat_basis(centre, self.knots).T
        mean, median = scale * shapes[_MEAN], scale * shapes[_MEDIAN]
        sd = scale * np.sqrt(np.maximum(shapes[_SQUARE] - shapes[_MEAN] ** 2, 0))
        offsets = (shapes[_QUANTILES] - shapes[_MEDIAN]) * scale
        if self.local is not None:
            pairs = zip((mean, sd, median, offsets), self.local.predict(places), strict=True)
            mean, sd, median, offsets = (a + _LOCAL_WEIGHT * (b - a) for a, b in pairs)
        if len(wider := np.flatnonzero(places.extra_variance)):
            probits = ndtri(self.levels)[:, None]
            widened = np.sqrt(offsets[:, wider] ** 2 + places.extra_variance[wider] * probits**2)
            offsets[:, wider] = np.sign(probits) * widened
        offsets += centre + median
        variance = sd**2 + places.extra_variance
        error_sd = np.sqrt(variance + (places.shift[:, 0] + mean) ** 2)
        return Errors(centre + mean, variance, error_sd, offsets.T)


class ErrorModelFit(NamedTuple):
    """The model fitted to all residuals, the same without each fold, and the refinements kept."""

    model: ErrorModel
    without_fold: dict[int, ErrorModel]
    refinements: list[str]


def extrapolation_variance(
    distance: Array, threshold: float, unseen: Array, run_variance: Array
) -> Array:
    """The variance to add outside the area of applicability.

    It is zero up to `threshold`. Far beyond, and for an unseen class, it is the squared distance
    plus the variance over the runs.
    """
    outside = distance > threshold
    share = np.where(unseen, 1, outside * (1 - (threshold / np.where(outside, distance, 1)) ** 2))
    return np.asarray(share * (distance**2 + run_variance))


def fit_error_model(
    places: Places,
    target: Array,
    folds: Array,
    layers: Sequence[Covariate],
    levels: Array,
    with_forest: bool,
) -> ErrorModelFit:
    """Choose the refinements, and fit the model to the target at the held-out samples."""
    fitted = subsample(len(target), _MAX_FITTED, 0, "error model")
    residuals = target - places.centre
    validator = _CrossValidator(places.select(fitted), residuals[fitted], folds[fitted], layers)
    weight, blend = validator.choose_weights() if len(target) >= _MIN_TO_REFINE else (0.0, 0.0)
    local = None
    if with_forest and len(target) >= _MIN_FOR_FOREST:
        local = validator.fit_local_shape(levels)

    def without(fold: int | None) -> ErrorModel:
        own = local and local.without(fold)
        return replace(validator.fit(fold, weight, [blend], levels)[0], local=own)

    kept = {"varying size": weight, "varying shape": blend, "local shape": local}
    models = {fold: without(fold) for fold in np.unique(folds)}
    return ErrorModelFit(without(None), models, [name for name, used in kept.items() if used])


class _CrossValidator:
    """Fits the error model with one fold left out."""

    def __init__(
        self, places: Places, residuals: Array, folds: Array, layers: Sequence[Covariate]
    ) -> None:
        self.places = places
        self.residuals = residuals
        self.folds = folds
        self._scale_knots = _scale_knots(places.terms, layers)
        self._design = _scale_design(places.terms, self._scale_knots)
        self._shape_knots = _quantile_knots(places.centre, _SHAPE_KNOTS)
        self._shape_basis = _hat_basis(places.centre, self._shape_knots)
        self._scale_models: dict[int | None, ErrorScale] = {}

    def choose_weights(self) -> tuple[float, float]:
        """Choose the weights of the varying scale and shape, by held-out pinball loss."""
        levels = np.array(DECILES)
        losses = {key: np.empty(len(self.folds)) for key in itertools.product(_WEIGHTS, _WEIGHTS)}
        for fold in np.unique(self.folds):
            own = self.folds == fold
            places = self.places.select(own)
            observed = places.centre + self.residuals[own]
            for weight in _WEIGHTS:
                models = self.fit(fold, weight, _WEIGHTS, levels)
                for blend, model in zip(_WEIGHTS, models, strict=True):
                    quantiles = model.predict(places).quantiles
                    losses[weight, blend][own] = pinball_loss(quantiles, observed, levels)
        return max(losses, key=lambda key: self._clear_gain(losses[0, 0] - losses[key]))

    def fit_local_shape(self, levels: Array) -> LocalShape:
        errors = self._standardise(self.places.kriging_sd, slice(None))
        deciles, at_levels, at_nodes = (
            self.fit(None, 0, [0], each)[0].shapes[0, _QUANTILES]
            for each in (np.array(DECILES), levels, NODE_LEVELS)
        )
        target = self.places.centre + self.residuals
        both = LocalShape(
            QuantileForest.fit(self.places, errors, self.folds, _ERROR_LEAF),
            QuantileForest.fit(self.places, target, self.folds, _TARGET_LEAF),
            from_deciles(levels, at_levels, deciles),
            from_deciles(NODE_LEVELS, at_nodes, deciles),
        )
        alone = both._replace(of_target=None)
        return both if self._clear_gain(self._losses(alone) - self._losses(both)) > 0 else alone

    def _losses(self, local: LocalShape) -> Array:
        """Each sample's pinball loss, by the trees that did not see it."""
        deciles = np.empty((len(self.folds), len(DECILES)))
        for fold in np.unique(self.folds):
            own = self.folds == fold
            deciles[own] = local.without(fold).deciles(self.places.select(own)).T
        return pinball_loss(deciles, self.residuals, np.array(DECILES))

    def _standardise(self, scale: Array, used: Array | slice) -> Array:
        """Divide the residuals by their scale, which grows outside the area of applicability."""
        residuals = self.residuals[used]
        variance = np.var(residuals / scale) or 1.0
        return np.asarray(
            residuals / np.sqrt(scale**2 + self.places.extra_variance[used] / variance)
        )

    def _clear_gain(self, case_gains: Array) -> float:
        by_fold = np.bincount(self.folds, case_gains)[np.unique(self.folds)]
        return float(gain_lower_bound(by_fold, _STANDARD_ERRORS))

    def fit(
        self, fold: int | None, weight: float, blends: Sequence[float], levels: Array
    ) -> list[ErrorModel]:
        """Fit without `fold` (None uses all), giving a model for each weight of the shape."""
        used = self.folds != fold
        places, residuals = self.places.select(used), self.residuals[used]
        if weight and fold not in self._scale_models:
            standard = residuals / places.kriging_sd
            self._scale_models[fold] = _fit_scale(self._design[used], self._scale_knots, standard)
        scale_model = self._scale_models[fold] if weight else None
        scale = _scale(scale_model, weight, places)
        errors = self._standardise(scale, used)
        pooled, local = _shape_tables(errors, self._shape_basis[used], levels)
        constant = ErrorModel(levels, scale_model, weight, np.zeros(1), pooled[None])
        varying = replace(constant, knots=self._shape_knots)
        shapes = {blend: pooled + blend * (local - pooled) for blend in blends}
        return [replace(varying, shapes=shapes[blend]) if blend else constant for blend in blends]


def _scale(model: ErrorScale | None, weight: float, places: Places) -> Array:
    return places.kriging_sd * (np.exp(weight * model.log_scale(places.terms)) if model else 1)


def _scale_knots(terms: Sequence[Array], layers: Sequence[Covariate]) -> list[Array]:
    """Choose knots for each of `Places.terms`. A categorical layer has one per class."""
    knots = [_quantile_knots(terms[0], 5), *(_quantile_knots(values, 3) for values in terms[1:])]
    for j, layer in enumerate(layers):
        if layer.categorical:
            knots[j - len(layers)] = layer.classes
    return knots


def _quantile_knots(values: Array, count: int) -> Array:
    return np.unique(np.quantile(values, np.linspace(0.03, 0.97, count)))


def _hat_basis(values: Array, knots: Array) -> Array:
    """The `(value, knot)` weights of linear interpolation between the knots."""
    return np.array([np.interp(values, knots, unit) for unit in np.eye(len(knots))]).T


def _scale_design(terms: Sequence[Array], knots: Sequence[Array]) -> Array:
    return np.hstack([_hat_basis(values, own) for values, own in zip(terms, knots, strict=True)])


def _fit_scale(design: Array, knots: Sequence[Array], residuals: Array) -> ErrorScale:
    """Fit a gamma regression with a log link, whose ridge penalties shrink useless terms away."""
    counts = [len(own) for own in knots]
    groups = np.repeat(np.arange(len(knots)) + 1, counts)
    sizes = np.abs(residuals - np.median(residuals))
    sizes = sizes / (sizes.mean() or 1.0)
    logs = np.zeros(len(sizes))
    for _ in range(_ITERATIONS):
        working = logs + np.minimum(sizes / np.exp(logs), _OUTLIER) - 1
        model = BasisRegression(groups, None).fit(design, working)
        logs = model.predict(design)
    heights = np.split(model.coef_, np.cumsum(counts)[:-1])
    heights[0] = heights[0] + model.intercept_ - logs.mean()
    return ErrorScale(knots, heights, logs.min() - logs.mean(), logs.max() - logs.mean())


def _shape_tables(errors: Array, weights: Array, levels: Array) -> tuple[Array, Array]:
    """Compute the shape of all the errors, and one per column of the `(sample, knot)` weights."""
    order = np.argsort(errors)
    errors = errors[order]
    probits = ndtri(np.append(0.5, levels))
    pooled = _shape_row(errors, np.ones(len(errors)), len(errors), probits)
    rows = [
        _shape_row(errors[w > 0], w[w > 0], len(errors), probits) if w.sum() > 2 else pooled
        for w in weights[order].T
    ]
    return pooled, np.array(rows)


def _shape_row(errors: Array, weights: Array, count: int, probits: Array) -> Array:
    """Compute the weighted mean, mean square and quantiles of sorted errors.

    The quantiles use Weibull's plotting positions, which give a new error its nominal coverage.
    Beyond the extremes they continue in probit space, along the line from the median.
    """
    shares = weights / weights.sum()
    known = ndtri(((np.cumsum(shares) - shares / 2) * count + 0.5) / (count + 1))
    quantiles = np.interp(probits, known, errors)
    for end, beyond in ((0, probits < known[0]), (-1, probits > known[-1])):
        if beyond[1:].any() and not beyond[0]:
            stretch = probits[beyond] / known[end]
            quantiles[beyond] = quantiles[0] + (errors[end] - quantiles[0]) * stretch
    return np.concatenate([[shares @ errors, shares @ errors**2], quantiles])
