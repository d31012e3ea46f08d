"""`monte_carlo`, and the pipeline that it shares with the command `xuncert map`."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.crs import crs_text, parse_crs
from xuncert.cube.intake.layouts import CRS, with_point_columns
from xuncert.cube.intake.names import plain_name
from xuncert.cube.intake.raster_stack import Rasters
from xuncert.cube.levels import DECILES
from xuncert.errors import OptionError
from xuncert.io.covariates import is_table
from xuncert.io.read.paths import Paths
from xuncert.io.read.tables import read_table
from xuncert.io.urls import StorageOptions, with_storage_options
from xuncert.montecarlo.basis import Basis
from xuncert.montecarlo.error_prediction.predictor import fit_predictor
from xuncert.montecarlo.experiment import Experiment, prepare_experiment
from xuncert.montecarlo.models import AUTO
from xuncert.montecarlo.noise import NoiseOption
from xuncert.montecarlo.result import build_maps, build_result
from xuncert.montecarlo.runs.fit import RunConfig, SampleArrays
from xuncert.montecarlo.runs.loop import RunLoop, start_workers
from xuncert.montecarlo.runs.maps import DomainMapper
from xuncert.montecarlo.runs.residuals import ResidualMoments
from xuncert.montecarlo.seeds import subsample
from xuncert.montecarlo.splits import Resampling, without_resampling
from xuncert.montecarlo.stacking import with_stacked_weights

_SHARED_DESIGN_VALUES = 20_000_000
"""Up to this size, the design matrix of `gam` or `linear` is computed once for all runs."""


def monte_carlo(
    estimator: Any,
    points: pd.DataFrame | xr.DataArray | xr.Dataset | Paths | None = None,
    covariates: Rasters | Sequence[xr.DataArray] | Paths | Mapping[str, Paths] | None = None,
    target: str | os.PathLike[str] | xr.DataArray | None = None,
    *,
    resample: Any = "auto",
    repeats: int | None = None,
    folds: int | None = None,
    block_size: float | None = None,
    groups: str | None = None,
    noise: NoiseOption = None,
    vary: Mapping[str, Any] | None = None,
    components: bool = False,
    transform: str | None = None,
    bounds: Sequence[float | None] | None = None,
    units: str | None = None,
    categorical: str | Sequence[str] | None = None,
    coordinates: Sequence[str] | None = None,
    crs: Any = None,
    regrid: str | None = None,
    cell_size: float | None = None,
    scenario: Rasters | pd.DataFrame | Paths | Mapping[str, Paths] | None = None,
    levels: Iterable[float] | None = DECILES,
    keep_runs: bool = False,
    max_cells: int = 100_000,
    seed: int = 0,
    n_jobs: int | None = None,
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """Map an amount or classes from samples, with the uncertainty, by refitting a model many times.

    Each run fits the estimator to a resample of the points, predicts the map, and predicts the
    points that it held out. The held-out residuals are kriged, and give each cell its predictive
    distribution; or, for classes, its calibrated probabilities.

    Args:
        estimator: `"gam"`, `"forest"`, `"linear"`, `"auto"` to combine those three, or any
            scikit-learn regressor, classifier or pipeline. That is given a DataFrame, with a 0/1
            column per class of a covariate, unless it encodes classes itself.
        points: The samples, as a DataFrame, a GeoDataFrame, or the path of a table or of a
            vector file of points. It may also be the target as a raster, or the path of one.
        covariates: Rasters on one grid, as xarray objects or paths. Or names of columns of
            `points`, which give a result per point. `"auto"` needs none: it then kriges onto a grid
            around the points, or onto the places of `scenario`.
        target: The column of `points` to predict. Without points: a raster, its path, or the name
            of one of `covariates`. It holds classes if it is text, boolean or in `categorical`,
            or if the estimator is a classifier.
        resample: `"kfold"`, `"holdout"` (70/30), `"spatial"` (block k-fold), `"bootstrap"`, a
            scikit-learn splitter, a list of `(train, test)` row numbers, or None to fit every run
            on all points. `"auto"` is spatial if the samples are clustered, and else k-fold.
        repeats: How often to repeat the resampling. By default enough for 100 runs, and once for
            a splitter.
        folds: The number of folds of `"kfold"` and `"spatial"`; 10 by default.
        block_size: The side of a spatial block, in the units of the CRS, or in metres for degrees.
            By default it is matched to the distances between the cells and the samples.
        groups: A column whose equal values are held out together, such as a plot's id.
        noise: SDs of measurement error, keyed by the name of the target, of a covariate, or
            `"position"`. Each is a number or a percentage such as `"5%"`; for the target and the
            positions it may be a column. A single value applies to the target.
        vary: Parameters of the estimator that each run draws at random, each with a list or a
            SciPy distribution.
        components: Whether to add `component_sd`, the SD with each random component alone.
        transform: `"log"` or `"logit"`, to fit the model on that scale. Residuals, `error_sd`
            and the runs' mean and SD are then on that scale. All else is in the target's units.
        bounds: The `(lower, upper)` limits of the target; either may be None. By default, a target
            that plainly cannot be negative is bounded at 0. `(None, None)` sets no bounds.
        units: The target's units. If its column or raster states others, it is converted.
        categorical: The covariates, and the target, that are classes. Text and pandas categories
            always are.
        coordinates: The columns with east and north, if their names are not the usual ones.
        crs: The CRS of the points, if it is not that of the rasters. Rasters with none take it too.
        regrid: How to bring the covariates to the grid of the first, or of a target raster:
            `"nearest"`, `"bilinear"`, `"average"`, ... Classes are never interpolated.
        cell_size: Without covariates, the side of the map's cells, in the units of `block_size`.
            By default the map is 150 to 375 cells across.
        scenario: Other covariates to map in place of those fitted on: rasters, a table, or paths.
        levels: The levels of the predictive quantiles; by default the deciles.
        keep_runs: Whether to add `residual`, which holds every held-out residual.
        max_cells: For a target raster, the most cells that runs are fitted on. All are tested.
        seed: The seed of every random component. Chunks and workers do not change the result.
        n_jobs: The number of cores for the runs, as in scikit-learn: 1 runs them one by one, -1
            uses all cores, and -2 all but one. By default all are used, as threads for a small
            job and as processes for a large one. It is ignored if you have set a dask scheduler.
        storage_options: fsspec's options for paths that are URLs, such as credentials.

    Returns:
        A Dataset of maps, which are lazy if the covariates are:

        - `estimate`, `estimate_sd`: the mean and the SD of the predictive distribution.
        - `forecast`: its quantiles.
        - For classes, in place of those: `probability` along `category`, `most_likely`, `entropy`.
        - `prediction_mean`, `prediction_sd`: the mean and the SD over the runs. This SD shows how
          much the fit varies, and is usually far smaller than the error.
        - `error_sd`: the root mean square error to expect in `prediction_mean`.
        - `dissimilarity`, `applicable`: the area of applicability.

        It also has each point's held-out values (`site_rmse`, `site_forecast`, ...) and held-out
        scores (`coverage`, `rmse`, `r2`, ...; for classes `log_loss`, `brier`, `confusion`, ...).
        Its attributes summarise the job. `.uncert.aggregate()` gives totals over zones.

    Raises:
        InputError: If too few points can be used, a column is unknown, or grids differ.
        OptionError: If an argument is invalid, or does not apply to the resampling.
        RunError: If the estimator fails in a run. The message gives the cause.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> grid = {"y": 100.0 * np.arange(20), "x": 100.0 * np.arange(30)}
        >>> rasters = xr.Dataset({"height": (("y", "x"), rng.uniform(0, 10, (20, 30)))}, grid)
        >>> points = rasters.to_dataframe().sample(100, random_state=0).reset_index()
        >>> points["clay"] = 20 + points["height"] + rng.normal(0, 2, 100)
        >>> result = xuncert.monte_carlo("linear", points, rasters, target="clay", repeats=2)
        >>> result["forecast"].dims
        ('y', 'x', 'quantile')
        >>> round(float(result["estimate_sd"].mean()))  # the noise has an SD of 2
        2
    """
    points, covariates, target, scenario = with_storage_options(
        (points, covariates, target, scenario), storage_options
    )
    del storage_options  # the other arguments are passed on as they stand
    if isinstance(points, str | os.PathLike) and is_table(points):
        points = read_table(points)
    elif isinstance(points, pd.DataFrame):
        points = with_point_columns(points)
    return run_experiment(
        prepare_experiment(**locals() | place_of_points(points, coordinates, crs))
    )


def place_of_points(points: Any, coordinates: Sequence[str] | None, crs: Any) -> dict[str, Any]:
    """Return the arguments `coordinates` and `crs`: those of a vector file, or else the user's."""
    own = points.attrs.get(CRS) if isinstance(points, pd.DataFrame) else None
    if own is None or [*map(plain_name, coordinates or "xy")] != ["x", "y"] or "x" not in points:
        return {"coordinates": coordinates, "crs": crs}
    if crs is not None and not parse_crs(crs).equals(parse_crs(own), ignore_axis_order=True):
        raise OptionError(
            f"crs= says {crs_text(parse_crs(crs))}, but the points state their CRS, "
            f"{crs_text(parse_crs(own))}. Leave it out, and give the rasters their own CRS."
        )
    return {"coordinates": ("x", "y"), "crs": own}


def run_experiment(experiment: Experiment) -> xr.Dataset:
    """Carry out the runs, fit the error model to their residuals, and build the result."""
    samples, config, resampling = experiment.samples, experiment.config, experiment.resampling
    arrays = _sample_arrays(experiment)
    mapper = DomainMapper(experiment.domain)
    residuals = ResidualMoments.empty(arrays.target.shape, experiment.keep_runs)
    cells = 0 if mapper.lazy else math.prod(experiment.domain.sizes.values())
    with start_workers(experiment.n_jobs, config, arrays, resampling, cells) as scheduler:
        loop = RunLoop(samples, arrays, mapper, scheduler)
        if config.model.name == AUTO:
            experiment = with_stacked_weights(experiment, loop)
            config = experiment.config
        if experiment.validation is resampling:
            moments = loop.map(config, resampling, residuals)
        else:
            loop.validate(config, experiment.validation, residuals)
            moments = loop.map(config, resampling)
        errors = fit_predictor(experiment, loop, residuals)
        estimates = errors.predictor.predict_map(
            mapper, experiment.domain, moments, resampling.runs
        )
        components = {name: loop.map(own, splits) for name, own, splits in _components(experiment)}
        named = errors.predictor.variables(estimates.variable)
        maps = build_maps(experiment, moments, named, components)
        maps = maps if mapper.lazy else maps.compute()
        return build_result(experiment, maps, residuals, errors)


def _components(experiment: Experiment) -> Iterator[tuple[str, RunConfig, Resampling]]:
    """Yield the runs of each random component alone, with the same draws as in the full runs."""
    if not experiment.components:
        return
    config = experiment.config
    fixed = replace(config, noises=(), vary={}, reseed=False)
    everything = without_resampling(len(experiment.samples), experiment.resampling.runs)
    if experiment.resampling.name != "none":
        yield "resampling", fixed, experiment.resampling
    for noise in config.noises:
        yield f"noise on {noise.name}", replace(fixed, noises=(noise,)), everything
    for name, options in config.vary.items():
        yield f"parameter {name}", replace(fixed, vary={name: options}), everything
    if config.model.is_random:
        yield "random state", replace(fixed, reseed=True), everything


def _sample_arrays(experiment: Experiment) -> SampleArrays:
    samples, model = experiment.samples, experiment.config.model
    trainable = np.zeros(len(samples), bool)
    most = experiment.max_cells if samples.table is None else len(samples)
    trainable[subsample(len(samples), most, experiment.config.seed, "trainable")] = True
    target = experiment.transform.forward(samples.observed)[:, None]
    if samples.classes is not None:
        target = (target == np.arange(model.outputs)).astype(np.float64)
    arrays = SampleArrays(samples.features, target, samples.rows, samples.cells, trainable)
    width = model.encode(samples.features[:1]).size
    if isinstance(model.encode, Basis) and width * len(samples) <= _SHARED_DESIGN_VALUES:
        return replace(arrays, design=np.ascontiguousarray(model.encode(samples.features)))
    return arrays
