"""What a job learnt about its covariates and residuals, kept in the result's attributes.

Attributes survive saving, and add no dims to a result that is turned into a table.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from xuncert.montecarlo.error_prediction.predictor import KRIGED, FittedErrors
from xuncert.montecarlo.experiment import Experiment
from xuncert.montecarlo.geometry import metric_positions
from xuncert.montecarlo.held_out import HeldOut
from xuncert.montecarlo.kriging.covariance import Covariance
from xuncert.montecarlo.kriging.variogram import Variogram, empirical_variogram, fit_structure
from xuncert.montecarlo.runs.residuals import ResidualMoments
from xuncert.typing import Array

_MOST_FOR_FIT = 500


class Findings(NamedTuple):
    """There is no covariance unless the samples have positions and their residuals vary.

    Attributes:
        importance: By covariate, its share of how far the covariates move the prediction.
        covariance: That of the held-out residuals, on the model's scale.
        mean_variance: The variance of their mean.
        fit_error: The covariance of the smooth part of the fitted model's own error.
        bias_variance: That of the correction for preferential sampling, which all cells share.
    """

    importance: dict[str, float]
    covariance: Covariance | None = None
    mean_variance: float | None = None
    variogram: Variogram | None = None
    fit_error: Covariance | None = None
    is_kriged: bool = False
    bias_variance: float = 0.0

    def as_attrs(self) -> dict[str, Any]:
        attrs: dict[str, Any] = {
            "importance_of": "\n".join(name.replace("\n", " ") for name in self.importance),
            "importance": list(self.importance.values()),
        }
        for prefix, part in (("covariance", self.covariance), ("variogram", self.variogram)):
            values = {} if part is None else part._asdict()
            attrs |= {f"{prefix}_{name}": np.asarray(v).tolist() for name, v in values.items()}
        if self.fit_error is not None:
            attrs["covariance_of_fit"] = list(map(float, self.fit_error))
            attrs["covariance_of_bias"] = self.bias_variance
        return attrs | ({"covariance_of_mean": self.mean_variance} if self.covariance else {})

    @classmethod
    def from_attrs(cls, attrs: Mapping[Any, Any]) -> "Findings":
        """Read what `as_attrs` wrote. A result that version 0.1 saved has no findings."""
        names = str(attrs.get("importance_of", "")).split("\n")
        found = cls(dict(zip(names, np.ravel(attrs.get("importance", [])), strict=False)))
        if "covariance_of_mean" not in attrs:
            return found
        return found._replace(
            covariance=Covariance(*(float(attrs[f"covariance_{n}"]) for n in Covariance._fields)),
            mean_variance=float(attrs["covariance_of_mean"]),
            variogram=Variogram(*(np.ravel(attrs[f"variogram_{n}"]) for n in Variogram._fields)),
            fit_error=Covariance(*map(float, attrs["covariance_of_fit"])),
            bias_variance=float(attrs["covariance_of_bias"]),
            is_kriged=KRIGED in attrs.get("error_model", ""),
        )


def is_finding(attribute: str) -> bool:
    return attribute.startswith(("importance", "covariance_", "variogram_"))


def findings_of(experiment: Experiment, moments: ResidualMoments, errors: FittedErrors) -> Findings:
    sensitivity: Array = np.mean(moments.sensitivities, axis=0)
    shares = (sensitivity / (sensitivity.sum() or 1.0)).tolist()
    names = [layer.name for layer in experiment.samples.layers]
    importance = dict(zip(names, shares, strict=True))
    if (fit := errors.covariance) is None:
        return Findings(importance)
    held, kriging = errors.held_out, errors.predictor.kriging
    residuals = held.target - (kriging.slope if kriging else 1) * held.prediction
    positions = metric_positions(experiment.samples.sites)[held.tested]
    variogram = empirical_variogram(positions, residuals)
    of_fit = Covariance(0.0) if kriging else _fit_error(held, moments, positions)
    preference = errors.predictor.preference
    return Findings(
        importance=importance,
        covariance=fit.covariance,
        mean_variance=float(fit.mean_variance),
        variogram=variogram,
        fit_error=of_fit,
        is_kriged=bool(kriging),
        bias_variance=float(preference.variance) if preference else 0.0,
    )


def _fit_error(held: HeldOut, moments: ResidualMoments, positions: Array) -> Covariance:
    """Find the covariance of the fit's error by the jackknife, from how each fold moves the fit.

    A wrong slope on a smooth covariate is wrong over a whole zone. It is too small to show among
    uncorrelated residuals, but it does not cancel in the zone's mean as they do.
    """
    if not held.influence:
        return Covariance(0.0)
    moves = np.column_stack([values[:, 0] for values in held.influence.values()])
    left_out = float(np.isnan(moments.first_fits).mean())
    structure = fit_structure(empirical_variogram(positions, moves, _MOST_FOR_FIT))
    return structure.times(1 / left_out)
