"""Krige each fold of samples from the others, and learn from that how far to trust a prediction."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from xuncert.montecarlo.held_out import HeldOut
from xuncert.montecarlo.kriging.likelihood import CLEAR_GAIN, CovarianceFit, fit_covariance
from xuncert.montecarlo.kriging.residuals import Kriged, Kriging, Layout, Weights
from xuncert.typing import Array

_SLOPE_SD = 0.5
"""Before the samples are seen, the sum of the predictions' weights is 1, give or take this."""
_SHARE_SD = 0.2
"""And each of several predictions has an equal share of that sum, give or take this."""


class _Fold(NamedTuple):
    """The weights that krige samples of fold `number` from the samples `others`."""

    number: int
    others: Array
    mean_weights: Array
    weights: Weights

    def krige(self, values: Array) -> Array:
        own = values[self.others]
        return self.weights.apply(own, self.mean_weights @ own)


def fit_residual_covariance(members: Sequence[HeldOut], positions: Array) -> CovarianceFit | None:
    """Fit the covariance of what one or several held-out predictions leave unexplained."""
    predictions, target = [each.prediction for each in members], members[0].target
    drift = np.hstack(predictions) if target.shape[1] == 1 else target[:, :0]
    return fit_covariance(positions, target - np.mean(predictions, axis=0), drift)


def is_worth_kriging(fit: CovarianceFit | None) -> bool:
    return fit is not None and fit.gain > CLEAR_GAIN


def fit_kriging(held: HeldOut, positions: Array, fit: CovarianceFit) -> tuple[Kriging, Kriged]:
    """Fit the kriging of the map, and krige each sample from those of the other folds."""
    folds = _folds(held, positions, fit)
    outputs = held.target.shape[1]
    slope = float(_weigh([held], folds)[0]) if outputs == 1 else 1.0
    kriged = Kriged.nothing(len(positions), outputs)
    for fold in folds:
        residuals = (held.target - slope * held.close_prediction(fold.number))[fold.others]
        kriged.fill(fold.weights, residuals, fold.mean_weights @ residuals, fit.covariance.variance)
    residuals = held.target - slope * held.close_prediction(None)
    kriging = Kriging(Layout.of(fit, positions), residuals, fit.mean_weights @ residuals, slope)
    return kriging, kriged._replace(shift=kriged.shift + (slope - 1) * held.prediction)


def weigh_members(members: Sequence[HeldOut], positions: Array | None) -> Array:
    """Weigh several regressions by what each adds to kriging, or by their plain errors."""
    fit = None if positions is None else fit_residual_covariance(members, positions)
    if positions is None or fit is None or not is_worth_kriging(fit):
        return _weigh(members, [])
    return _weigh(members, _folds(members[0], positions, fit))


def _folds(held: HeldOut, positions: Array, fit: CovarianceFit) -> list[_Fold]:
    folds = []
    for number in np.unique(held.folds):
        own, others = np.flatnonzero(held.folds == number), np.flatnonzero(held.folds != number)
        shares = np.maximum(fit.mean_weights[others], 1e-9 / len(others))
        for weights in Layout.of(fit, positions[others]).weights(positions[own]):
            weights = weights._replace(places=own[weights.places])
            folds.append(_Fold(number, others, shares / shares.sum(), weights))
    return folds


def _weigh(members: Sequence[HeldOut], folds: Sequence[_Fold]) -> Array:
    """Regress the kriging errors of the target on those of each prediction."""
    target, count = members[0].target, len(members)
    errors = np.hstack([target, *(each.prediction for each in members)])
    for fold in folds:
        known = np.hstack([target, *(each.close_prediction(fold.number) for each in members)])
        errors[fold.weights.places] -= fold.krige(known)
        errors[fold.weights.places] /= np.sqrt(fold.weights.variance)[:, None]
    if not folds:
        errors -= errors.mean(axis=0)
    noise = min(np.std(errors[:, 0] - each) for each in (0, *errors[:, 1:].T))
    noise = max(noise, 1e-9 * np.std(errors)) or 1.0
    prior = np.vstack([np.full(count, 1 / _SLOPE_SD), (np.eye(count) - 1 / count) / _SHARE_SD])
    wanted = np.concatenate([errors[:, 0] / noise, [1 / _SLOPE_SD], np.zeros(count)])
    return np.asarray(nnls(np.vstack([errors[:, 1:] / noise, prior]), wanted)[0])
