"""The built-in `gam` and `linear`: ridge regressions on a basis that is fixed before the runs.

The basis comes from the samples' covariates alone, so sharing it between runs leaks nothing of the
target. Each run is then one vector of coefficients.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.preprocessing import SplineTransformer

from xuncert.montecarlo.variables import Covariate
from xuncert.typing import Array

_KNOTS = 8
_DEGREE = 3
_ITERATIONS = 12
_LINEAR_GROUP = 0
"""The penalty group that all the linear columns share."""


class _Curve(NamedTuple):
    """The nonlinear part of a cubic spline of one covariate.

    `mixing` combines the B-splines into columns that are orthogonal to a straight line, and on
    which a ridge penalty equals a penalty on the spline's second differences (a P-spline).
    """

    splines: SplineTransformer
    mixing: Array

    @classmethod
    def fit(cls, values: Array) -> "_Curve | None":
        """Place knots at quantiles of the standardised values. None if too few are distinct."""
        knots = np.quantile(values, np.linspace(0, 1, _KNOTS), method="nearest")
        knots = knots[np.diff(knots, prepend=-np.inf) > 1e-3]
        if len(knots) < 3:
            return None
        splines = SplineTransformer(knots=knots[:, None], degree=_DEGREE, extrapolation="linear")
        edges = splines.fit(values[:, None]).bsplines_[0].t
        centres = np.convolve(edges[1:-1], np.ones(_DEGREE) / _DEGREE, "valid")
        slopes = np.diff(np.eye(len(centres)), axis=0) / np.diff(centres)[:, None]
        raw = splines.transform(values[:, None])
        mixing = np.linalg.pinv(np.diff(slopes, axis=0))
        line = np.column_stack([np.ones(len(values)), values])
        on_line = np.linalg.lstsq(line, raw @ mixing)[0]
        mixing -= np.column_stack([np.ones(len(centres)), centres]) @ on_line
        return cls(splines, mixing / np.sqrt((raw @ mixing).var(axis=0).sum()))

    def columns(self, values: Array) -> Array:
        return np.asarray(self.splines.transform(values[:, None]) @ self.mixing)


class Basis:
    """The design matrix of `gam` and `linear`: call it on `(sample, layer)` features.

    A numeric layer gives a standardised column and, if `curved`, the columns of a spline. A
    categorical layer gives a 0/1 column per class. `groups` numbers each column's ridge penalty,
    and `is_plain` marks the columns that are not those of a spline.
    """

    def __init__(self, layers: Sequence[Covariate], features: Array, curved: bool) -> None:
        self._layers = layers
        self._mean = features.mean(axis=0)
        self._sd = np.where(np.ptp(features, axis=0) > 0, features.std(axis=0), np.inf)
        self._curves = [
            _Curve.fit(self._standardise(features, j)) if curved and not one.categorical else None
            for j, one in enumerate(layers)
        ]
        self.groups = np.concatenate([self._groups(j) for j in range(len(layers))])
        splines = [j + 1 for j, curve in enumerate(self._curves) if curve is not None]
        self.is_plain = ~np.isin(self.groups, splines)

    def __call__(self, features: Array) -> Array:
        design = np.empty((len(features), len(self.groups)), order="F")
        start = 0
        for j in range(len(self._layers)):
            for columns in self._columns(features, j):
                stop = start + columns.shape[1]
                design[:, start:stop] = columns
                start = stop
        return design

    def _standardise(self, features: Array, j: int) -> Array:
        return np.asarray((features[:, j] - self._mean[j]) / self._sd[j])

    def _columns(self, features: Array, j: int) -> list[Array]:
        if self._layers[j].categorical:
            return [self._layers[j].indicators(features[:, j])]
        values, curve = self._standardise(features, j), self._curves[j]
        return [values[:, None]] + ([] if curve is None else [curve.columns(values)])

    def _groups(self, j: int) -> list[int]:
        layer, curve = self._layers[j], self._curves[j]
        if layer.categorical:
            return [j + 1] * len(layer.classes)
        return [_LINEAR_GROUP] + ([] if curve is None else [j + 1] * curve.mixing.shape[1])


class BasisRegression(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Least squares on a `Basis`, with a ridge penalty on each group of its columns.

    Args:
        groups: The group of each column; None for one penalty on all.
        alpha: The penalty on each curve and each layer of classes. None chooses each group's by
            marginal likelihood, from the training samples of the run (Wood and Fasiolo 2017).
    """

    def __init__(self, groups: Array | None = None, alpha: float | None = 0.0) -> None:
        self.groups = groups
        self.alpha = alpha

    def fit(self, design: Array, target: Array) -> "BasisRegression":
        means, level = design.mean(axis=0), target.mean()
        centred = design - means
        response = target - level
        gram = centred.T @ centred
        moments = centred.T @ response
        if self.alpha is None:
            penalties = self._penalties(gram, moments, response @ response, len(target))
        else:
            penalised = True if self.groups is None else self.groups != _LINEAR_GROUP
            penalties = np.where(penalised, float(self.alpha), np.zeros(len(gram)))
        self.coef_ = linalg.lstsq(gram + np.diag(penalties), moments, cond=1e-12)[0]
        self.intercept_ = level - means @ self.coef_
        return self

    def predict(self, design: Array) -> Array:
        return np.asarray(design @ self.coef_ + self.intercept_)

    def _penalties(self, gram: Array, moments: Array, total: float, count: int) -> Array:
        """Estimate each group's penalty: the noise variance over the coefficients' variance."""
        groups = np.zeros(len(gram), int) if self.groups is None else self.groups
        penalties = np.ones(len(gram))
        for _ in range(_ITERATIONS):
            inverse = np.linalg.inv(gram + np.diag(penalties))
            coef = inverse @ moments
            freedom = np.maximum(1 - penalties * inverse.diagonal(), 1e-12)
            misfit = max(total - coef @ moments - penalties @ coef**2, 0.0)
            noise = misfit / max(count - 1 - freedom.sum(), 1.0)
            sizes = np.bincount(groups, coef**2)[groups] + 1e-30 * total + 1e-300
            penalties = np.clip(noise * np.bincount(groups, freedom)[groups] / sizes, 1e-4, 1e7)
        return penalties
