"""Calibrate a classifier's probabilities on the samples that its runs held out.

The calibration is a multinomial logistic regression whose few slopes are shared by all classes, so
a rare class borrows them from the common ones. It starts from each class's share of the samples.
Its terms are the classifier's probability, logs of that, and the kriged residual.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import minimize
from scipy.special import entr, log_softmax, softmax

from xuncert.montecarlo.error_prediction.places import Places
from xuncert.montecarlo.seeds import subsample
from xuncert.typing import Array

_MAX_FITTED = 20_000
_FLOORS = (0.002, 0.2)
"""A probability, which may be 0, gains these parts of its class's share before logs are taken."""
_PRIOR_SLOPES = (0.0, 0.35, 1.4, 1.2)
"""The slopes before the samples are seen. They about reproduce a probability from 0.1 to 0.9."""
_SLOPE_SCALES, _OFFSET_SCALE = (0.1, 0.3, 0.6, 0.6), 0.01
"""The scales of the Cauchy priors about those slopes, and about offsets of 0."""
_CHANCE_MISMATCH = 0.06
"""Leaving out blocks alone puts the mean probabilities this far from the classes' shares. Offsets
are freed only beyond that, as for a classifier with `class_weight="balanced"`.
"""


@dataclass(frozen=True)
class ClassModel:
    """The fitted calibration.

    Attributes:
        codes: The number that stands for each class in `most_likely`.
        shares: Each class's share of the samples.
        slopes: One for each of `_terms`.
        offsets: One for each class.
    """

    codes: Array
    shares: Array
    slopes: Array
    offsets: Array

    @property
    def width(self) -> int:
        return 2 + len(self.codes)

    def rows(self, places: Places) -> Array:
        """Make a row per place: the most likely class, the entropy, and the probabilities."""
        terms = _terms(places, self.shares)
        chances = softmax(np.log(self.shares) + terms @ self.slopes + self.offsets, axis=1)
        # Beyond the samples a classifier grows ever more sure, on no evidence.
        shrinkage = places.extra_variance / (1 + places.extra_variance)
        chances += shrinkage[:, None] * (self.shares - chances)
        entropy = entr(chances).sum(axis=1) / np.log(len(self.codes))
        return np.column_stack([self.codes[chances.argmax(axis=1)], entropy, chances])

    def variables(self, rows: xr.Variable) -> dict[str, xr.Variable]:
        return {
            "probability": xr.Variable((*rows.dims[:-1], "category"), rows.data[..., 2:]),
            "most_likely": rows[..., 0],
            "entropy": rows[..., 1],
        }


def class_codes(classes: Array) -> Array:
    """A number for each class: its own, or its position from 1 if the classes are text."""
    return np.arange(len(classes)) + 1.0 if classes.dtype.kind == "U" else classes * 1.0


def flag_attrs(classes: Array) -> dict[str, Any]:
    """The CF attributes that say which class each code stands for. A meaning is one word."""
    words = (re.sub(r"\s+", "_", str(label)) for label in classes)
    return {"flag_values": class_codes(classes), "flag_meanings": " ".join(words)}


def fit_class_model(
    places: Places, events: Array, folds: Array, classes: Array
) -> tuple[ClassModel, Array]:
    """Fit to the `(sample, class)` events. Also give each sample's row by the other folds' fit."""
    fitted = subsample(len(events), _MAX_FITTED, 0, "error model")
    model = _fit(places.select(fitted), events[fitted], class_codes(classes))
    rows = np.empty((len(events), model.width))
    for fold in np.unique(folds):
        others = fitted[folds[fitted] != fold]
        own = _fit(places.select(others), events[others], model.codes)
        rows[folds == fold] = own.rows(places.select(folds == fold))
    return model, rows


def _terms(places: Places, shares: Array) -> Array:
    """`(place, class, term)`. All are 0 for a probability that equals the class's share."""
    chances = places.prediction.clip(0, 1)
    logs = (np.log((chances / shares + floor) / (1 + floor)) for floor in _FLOORS)
    return np.stack([*logs, chances - shares, places.shift], axis=-1)


def _fit(places: Places, events: Array, codes: Array) -> ClassModel:
    shares = (events.sum(axis=0) + 0.5) / (len(events) + 0.5 * len(codes))
    terms = _terms(places, shares)
    count = len(_PRIOR_SLOPES)
    prior_mean = np.append(_PRIOR_SLOPES, np.zeros(len(codes)))
    mismatch = np.abs(places.prediction.mean(axis=0) - shares).sum() / 2
    freedom = _OFFSET_SCALE + 5 * max(mismatch - _CHANCE_MISMATCH, 0)
    scales = np.append(_SLOPE_SCALES, np.full(len(codes), freedom))

    def loss(parameters: Array) -> tuple[float, Array]:
        logs = log_softmax(np.log(shares) + terms @ parameters[:count] + parameters[count:], axis=1)
        errors = np.exp(logs) - events
        gaps = parameters - prior_mean
        gradient = np.append(errors.ravel() @ terms.reshape(-1, count), errors.sum(axis=0))
        value = np.log1p((gaps / scales) ** 2).sum() - np.sum(logs * events)
        return value, gradient + 2 * gaps / (scales**2 + gaps**2)

    # No slope is negative: a model with no skill seems worse than none on held-out blocks.
    limits = [(0, None)] * count + [(None, None)] * len(codes)
    best = minimize(loss, prior_mean, jac=True, method="L-BFGS-B", bounds=limits).x
    return ClassModel(codes, shares, best[:count], best[count:])
