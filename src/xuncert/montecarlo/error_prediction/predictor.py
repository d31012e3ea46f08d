"""Fit the predictor to the held-out samples, and apply it to the cells of the map."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from xuncert.montecarlo.basis import Basis
from xuncert.montecarlo.error_prediction.amounts import AmountModel, levels_to_fit
from xuncert.montecarlo.error_prediction.applicability import ApplicabilityArea, fit_applicability
from xuncert.montecarlo.error_prediction.classes import ClassModel, fit_class_model
from xuncert.montecarlo.error_prediction.distribution import extrapolation_variance, fit_error_model
from xuncert.montecarlo.error_prediction.places import Places
from xuncert.montecarlo.experiment import Experiment
from xuncert.montecarlo.geometry import make_sites, metric_positions
from xuncert.montecarlo.held_out import HeldOut, gather_held_out, with_close_predictions
from xuncert.montecarlo.kriging import out_of_fold
from xuncert.montecarlo.kriging.likelihood import CovarianceFit
from xuncert.montecarlo.kriging.preference import Preference, fit_preference
from xuncert.montecarlo.kriging.residuals import Kriged, Kriging
from xuncert.montecarlo.models import AUTO
from xuncert.montecarlo.runs.fit import row_slices
from xuncert.montecarlo.runs.loop import RunLoop
from xuncert.montecarlo.runs.maps import DomainMapper, delayed_constant
from xuncert.montecarlo.runs.residuals import ResidualMoments
from xuncert.typing import Array

KRIGED, PREFERENTIAL = "kriged residuals", "preferential sampling"
APPLICABILITY = ("dissimilarity", "applicable")
"""The first columns of an array of estimates. Those of the model follow."""


@dataclass(frozen=True)
class Predictor:
    """Predicts a cell's applicability, and its distribution of amounts or of classes.

    `like` is an empty set of sites with the samples' CRS, in which the cells' coordinates are read.
    """

    area: ApplicabilityArea
    model: AmountModel | ClassModel
    kriging: Kriging | None
    preference: Preference | None
    like: xr.Dataset

    @property
    def width(self) -> int:
        return len(APPLICABILITY) + self.model.width

    def predict_map(
        self, mapper: DomainMapper, domain: xr.Dataset, moments: xr.DataArray, runs: int
    ) -> xr.DataArray:
        """Predict each cell's estimates along `column`, from the moments of the runs' maps."""
        coordinates = [xr.DataArray(domain[name].variable) for name in "xy"] if self.kriging else []
        shared = delayed_constant((self, runs))
        return mapper.map_cells(_predict_errors, self.width, shared, moments, *coordinates)

    def applicability(self, distance: Array, unseen: Array) -> Array:
        applicable = (distance <= self.area.threshold) & ~unseen
        return np.column_stack([distance / self.area.mean_distance, applicable])

    def variables(self, estimates: xr.Variable) -> dict[str, xr.Variable]:
        """Name the columns of an array of estimates."""
        own = self.model.variables(estimates[..., len(APPLICABILITY) :])
        return own | {name: estimates[..., i] for i, name in enumerate(APPLICABILITY)}


class FittedErrors(NamedTuple):
    """The fitted predictor, and what was learnt of the samples on the way.

    Attributes:
        estimates: Each sample's row, from a fit to the other folds; NaN if no run held it out.
        description: The refinements that the error model kept.
        covariance: That of the residuals, also if they are not kriged; None without positions.
    """

    predictor: Predictor
    estimates: Array
    description: str
    held_out: HeldOut
    covariance: CovarianceFit | None


def fit_predictor(experiment: Experiment, loop: RunLoop, moments: ResidualMoments) -> FittedErrors:
    """Fit the area of applicability, the kriging and the error model to the held-out samples."""
    samples, arrays = experiment.samples, loop.arrays
    held = gather_held_out(moments, arrays.target)
    weights = np.mean(moments.sensitivities, axis=0)
    area, distance = fit_applicability(samples.layers, weights, arrays, experiment.validation)
    distance = distance[held.tested]
    unseen = np.zeros(len(held.tested), bool)
    covariance, kriging, kriged = _fit_kriging(experiment, loop, held)
    preference = None
    if kriging and samples.classes is None:
        preference = _fit_preference(experiment, kriging, held)
        kriged = _unbiased(kriged, held, preference)
    positions = kriging.layout.tree.data if kriging else np.empty((len(distance), 0))
    run_variance = moments.squares[held.tested, 0] / moments.runs[held.tested]
    extra = extrapolation_variance(distance, area.threshold, unseen, run_variance)
    places = Places(
        held.prediction, arrays.features[held.tested], distance, extra, *kriged, positions
    )
    model, rows, refinements = _fit_model(experiment, places, held)
    like = samples.sites.isel(site=slice(0), missing_dims="ignore")
    predictor = Predictor(area, model, kriging, preference, like)
    estimates = np.full((len(samples), predictor.width), np.nan)
    estimates[held.tested] = np.hstack([predictor.applicability(distance, unseen), rows])
    steps = [KRIGED] * bool(kriging) + [PREFERENTIAL] * bool(preference) + refinements
    description = ", ".join(steps) or "constant"
    return FittedErrors(predictor, estimates, description, held, covariance)


def _fit_kriging(
    experiment: Experiment, loop: RunLoop, held: HeldOut
) -> tuple[CovarianceFit | None, Kriging | None, Kriged]:
    fit = None
    if experiment.samples.has_positions:
        positions = metric_positions(experiment.samples.sites)[held.tested]
        fit = out_of_fold.fit_residual_covariance([held], positions)
    if fit is None or not (experiment.can_krige and out_of_fold.is_worth_kriging(fit)):
        return fit, None, Kriged.nothing(*held.target.shape)
    held = with_close_predictions(held, loop, experiment.config)
    return fit, *out_of_fold.fit_kriging(held, positions, fit)


def _fit_preference(experiment: Experiment, kriging: Kriging, held: HeldOut) -> Preference | None:
    """Only a map shows where the samples might have been. A table of new points does not."""
    if "site" in experiment.domain.dims or (domain := experiment.domain_subsample()) is None:
        return None
    features = experiment.samples.features[held.tested]
    basis = Basis(experiment.samples.layers, domain.features, curved=False)
    cells = domain.positions, basis(domain.features)
    return fit_preference(kriging, held.target[:, 0], basis(features), *cells)


def _unbiased(kriged: Kriged, held: HeldOut, preference: Preference | None) -> Kriged:
    """Take the mean error off the held-out samples, or the error model would add it to the map.

    Kriging has found the mean already, and with the right weights: a cluster counts for little.
    """
    shift = kriged.shift[:, 0] + (preference.strength if preference else 0) * kriged.sd**2
    errors = (held.target[:, 0] - held.prediction[:, 0] - shift) / kriged.sd
    return kriged._replace(shift=(shift + errors.mean() * kriged.sd)[:, None])


def _fit_model(
    experiment: Experiment, places: Places, held: HeldOut
) -> tuple[AmountModel | ClassModel, Array, list[str]]:
    """Fit the model, and give the samples' out-of-fold rows and the refinements that it kept."""
    samples, transform = experiment.samples, experiment.transform
    count = len(experiment.levels)
    if samples.classes is not None:
        fitted = fit_class_model(places, held.target, held.folds, samples.classes)
        return *fitted, ["calibrated probabilities"]
    # The forests would take several times as long as all the rest of a quick estimator.
    with_forest = experiment.config.model.name == AUTO
    levels = levels_to_fit(experiment.levels, transform)
    fit = fit_error_model(
        places, held.target[:, 0], held.folds, samples.layers, levels, with_forest
    )
    model = AmountModel(fit.model, transform, count)
    rows = np.empty((len(held.folds), model.width))
    for fold, errors in fit.without_fold.items():
        own = held.folds == fold
        rows[own] = AmountModel(errors, transform, count).rows(places.select(own))
    return model, rows, fit.refinements


def _predict_errors(
    shared: tuple[Predictor, int], features: Array, moments: Array, *arrays: Array
) -> None:
    predictor, runs = shared
    *coordinates, out = arrays
    area = predictor.area
    prediction, squares = np.hsplit(moments, 2)
    distance, unseen = area.distance(features), area.is_unseen(features)
    extra = extrapolation_variance(distance, area.threshold, unseen, squares[:, 0] / runs)
    if predictor.kriging is None:
        kriged, positions = Kriged.nothing(*prediction.shape), features[:, :0]
    else:
        positions = metric_positions(make_sites(predictor.like, *coordinates))
        kriged = predictor.kriging.predict(positions, prediction)
    if predictor.preference is not None:
        kriged = predictor.preference.correct(kriged, positions)
    places = Places(prediction, features, distance, extra, *kriged, positions)
    first = len(APPLICABILITY)
    for piece in row_slices(len(out)):
        out[piece, :first] = predictor.applicability(distance[piece], unseen[piece])
        out[piece, first:] = predictor.model.rows(places.select(piece))
