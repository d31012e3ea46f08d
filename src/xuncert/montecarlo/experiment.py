"""Check the arguments of `monte_carlo` and read its inputs, before any run starts."""

import functools
import numbers
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.bounds import bounds_of_samples
from xuncert.cube.crs import crs_of, with_crs
from xuncert.cube.intake.raster_stack import Rasters, as_rasters, parse_regrid, select_layer
from xuncert.cube.levels import DECILES, parse_levels
from xuncert.cube.units import convert_units
from xuncert.errors import InputError, LevelError, OptionError, XuncertWarning
from xuncert.io.covariates import open_covariates, open_layers, open_table_or_rasters
from xuncert.io.urls import is_url
from xuncert.montecarlo.geometry import make_sites, metric_positions
from xuncert.montecarlo.models import AUTO, classifies, model_for, parse_vary
from xuncert.montecarlo.noise import parse_noise
from xuncert.montecarlo.point_table import (
    has_column,
    located_sites,
    read_column,
    row_labels,
    table_sites,
)
from xuncert.montecarlo.positions import grid_around, position_layers
from xuncert.montecarlo.raster_cells import as_matrix, read_cells
from xuncert.montecarlo.runs.fit import RunConfig
from xuncert.montecarlo.samples import (
    THE_TARGET,
    Samples,
    from_columns,
    from_points,
    from_positions,
    from_raster,
)
from xuncert.montecarlo.seeds import subsample
from xuncert.montecarlo.splits import Resampling, SplitOptions, make_resampling
from xuncert.montecarlo.variables import Transform, parse_transform
from xuncert.typing import Array

_MAX_POSITIONS = 4000


class DomainSubsample(NamedTuple):
    """Some of the places to be predicted."""

    positions: Array
    features: Array


@dataclass(frozen=True)
class Experiment:
    """The checked inputs and settings of one call of `monte_carlo`.

    Attributes:
        domain: The covariates of the cells or sites to be predicted, as numbers.
        is_scenario: Whether `domain` comes from `scenario=`.
        is_per_point: Whether `domain` is the samples themselves.
        resampling: The splits of the runs that are mapped.
        validation: The splits that give the residuals: `resampling`, unless that holds out nothing.
        domain_subsample: Reads a random part of `domain`, once, and only if it is needed.
    """

    samples: Samples
    domain: xr.Dataset
    is_scenario: bool
    is_per_point: bool
    transform: Transform
    config: RunConfig
    resampling: Resampling
    validation: Resampling
    levels: Array
    components: bool
    keep_runs: bool
    max_cells: int
    n_jobs: int | None
    domain_subsample: Callable[[], DomainSubsample | None]

    @property
    def can_krige(self) -> bool:
        """Residuals say nothing about a scenario's rasters, and a target raster has no gaps."""
        at_sites = "site" in self.domain.dims and "x" in self.domain.coords
        is_other_map = self.is_scenario and not at_sites
        return self.samples.has_positions and self.samples.table is not None and not is_other_map


def prepare_experiment(**arguments: Any) -> Experiment:
    """Check and read the inputs. Every argument of `monte_carlo` must be given, by name."""
    _check_numbers(arguments)
    args = SimpleNamespace(**arguments)
    levels = parse_levels(DECILES if args.levels is None else list(np.ravel(args.levels)))
    if len(levels) < 2:
        raise LevelError("levels= needs at least two levels, as in [0.05, 0.5, 0.95].")
    args.crs = None if args.crs is None else str(args.crs)
    _open_paths(args)
    if _needs_no_covariates(args):
        samples, domain = _without_covariates(args)
    else:
        samples = _gather_samples(args)
        domain = _prediction_domain(samples, args)
    samples = _checked_target(samples, args, levels)
    is_per_point = "site" in domain.dims and args.scenario is None
    transform = parse_transform(args.transform, args.bounds, samples.target, samples.observed)
    if args.bounds is None and args.transform is None and samples.classes is None:
        target = xr.DataArray(samples.observed, attrs=samples.attrs)
        transform = transform._replace(bounds=bounds_of_samples(target))
    model = model_for(args.estimator, samples)
    seed = int(args.seed)
    noises = parse_noise(args.noise, samples, transform)
    config = RunConfig(model, noises, parse_vary(args.vary, model), seed)
    options = SplitOptions(args.repeats, args.folds, args.block_size, args.groups, seed)
    domain_subsample = functools.cache(lambda: _subsample_domain(domain, samples))

    def positions() -> Array | None:
        return None if (found := domain_subsample()) is None else found.positions

    resampling = validation = make_resampling(args.resample, options, samples, positions)
    if resampling.name == "none":
        validation = make_resampling("auto", options._replace(repeats=3), samples, positions)
    return Experiment(
        samples=samples,
        domain=domain,
        is_scenario=args.scenario is not None,
        is_per_point=is_per_point,
        transform=transform,
        config=config,
        resampling=resampling,
        validation=validation,
        levels=levels,
        components=args.components,
        keep_runs=args.keep_runs,
        max_cells=args.max_cells,
        n_jobs=args.n_jobs,
        domain_subsample=domain_subsample,
    )


def _open_paths(args: SimpleNamespace) -> None:
    """Replace the arguments that are paths by their content."""
    if _is_path(args.points):
        args.points = open_table_or_rasters(args.points)
    if isinstance(args.points, xr.Dataset):
        args.points = select_layer(args.points, args.target)
    target = args.target
    is_file = is_url(target) or (_is_path(target) and Path(target).suffix and Path(target).exists())
    if args.points is None and is_file:
        args.target = select_layer(open_covariates(target), None)
    if (
        _are_paths(args.covariates)
        and args.covariates
        and not _are_columns(args.covariates, args.points)
    ):
        args.covariates = open_layers(args.covariates)
    if _are_paths(args.scenario):
        read = open_table_or_rasters if _is_path(args.scenario) else open_layers
        args.scenario = read(args.scenario)


def _gather_samples(args: SimpleNamespace) -> Samples:
    points, covariates, target = args.points, args.covariates, args.target
    categorical = _categorical(args)
    if covariates is None:
        raise OptionError(
            "covariates= is needed: rasters, or names of the table's columns. Only the estimator "
            "'auto' maps a table of points without."
        )
    if args.cell_size is not None:
        raise OptionError("cell_size= is for a map without covariates. Leave it out.")
    listed = covariates if isinstance(covariates, list | tuple) else [covariates]
    if are_rasters := any(isinstance(each, Mapping | xr.DataArray) for each in listed):
        like = next((each for each in (points, target) if isinstance(each, xr.DataArray)), None)
        if like is None and points is None and isinstance(covariates, Mapping):
            like = covariates.get(target)
        covariates = as_rasters(*listed, regrid=parse_regrid(args.regrid, categorical, like))
    elif args.regrid is not None:
        raise OptionError("regrid= is for rasters, and the covariates are columns. Leave it out.")
    if isinstance(points, pd.DataFrame) and isinstance(target, str | int):
        target = str(target)
        if are_rasters:
            return from_points(points, covariates, target, categorical, args.coordinates, args.crs)
        sites = table_sites(points, args.coordinates, args.crs)
        return from_columns(points, _as_names(covariates), target, categorical, sites)
    if are_rasters and isinstance(points, xr.DataArray) and not isinstance(target, xr.DataArray):
        return from_raster(points.rename(target or points.name), covariates, categorical)
    if are_rasters and points is None and isinstance(target, xr.DataArray):
        return from_raster(target, covariates, categorical)
    if are_rasters and points is None and isinstance(target, str):
        rasters = as_rasters(covariates)
        if target not in rasters:
            raise InputError(f"target= names {target!r}, but the rasters are {list(rasters)}.")
        return from_raster(rasters[target], rasters.drop_vars(target), categorical)
    kinds = ", ".join(type(value).__name__ for value in (points, covariates, target))
    raise OptionError(
        "Give points as a DataFrame with target= naming one of its columns; or no points, and "
        f"rasters as both target= and covariates=. The three were: {kinds}."
    )


def _categorical(args: SimpleNamespace) -> list[str]:
    names = _as_names(args.categorical)
    return [*names, THE_TARGET] if classifies(args.estimator) else names


def _needs_no_covariates(args: SimpleNamespace) -> bool:
    is_empty = args.covariates is None or (
        isinstance(args.covariates, list | tuple) and not args.covariates
    )
    is_table = isinstance(args.points, pd.DataFrame) and isinstance(args.target, str | int)
    return is_empty and is_table and isinstance(args.estimator, str) and args.estimator == AUTO


def _without_covariates(args: SimpleNamespace) -> tuple[Samples, xr.Dataset]:
    """Gather the samples and the domain: the scenario's places, the points, or a new grid."""
    scenario, grid = args.scenario, None
    if args.regrid is not None:
        raise OptionError("regrid= is for covariates, and there are none. Leave it out.")
    if args.cell_size is not None and (scenario is not None or args.covariates is not None):
        raise OptionError("cell_size= has no effect with scenario= or covariates=[]. Leave it out.")
    if scenario is not None and not isinstance(scenario, pd.DataFrame):
        grid, args.scenario = as_rasters(scenario), None  # it only says which cells to map
    sites = located_sites(args.points, args.coordinates, args.crs, grid)
    samples = from_positions(args.points, str(args.target), _categorical(args), sites)
    if grid is not None:
        crs = crs_of(sites)
        places = with_crs(grid, "x", crs.to_wkt()) if crs and not crs_of(grid) else grid
    elif scenario is not None:
        places = located_sites(scenario, args.coordinates, args.crs, sites)
        places = places.assign_coords(site=row_labels(scenario).to_numpy())
    elif args.covariates is None:
        places = grid_around(samples.sites, args.cell_size)
    else:
        places = samples.sites
    return samples, position_layers(places, sites)


def _checked_target(samples: Samples, args: SimpleNamespace, levels: Array) -> Samples:
    """Refuse the options that do not suit the target, and put it in `units=`."""
    if samples.classes is not None:
        given = [name for name in ("transform", "bounds", "units") if vars(args)[name] is not None]
        if not np.array_equal(levels, parse_levels(DECILES)):
            given.append("levels")
        if given:
            raise OptionError(
                f"{given[0]}= is for amounts, and {samples.target!r} holds classes. Leave it out."
            )
        return samples
    if np.array_equal(np.unique(samples.observed), [0, 1]):
        warnings.warn(
            f"{samples.target!r} is only 0 or 1, and is mapped as an amount. For the probability "
            "of a 1, name it in categorical=.",
            XuncertWarning,
            stacklevel=4,
        )
    if args.units is None:
        return samples
    target = xr.DataArray(samples.observed, attrs=samples.attrs)
    target = convert_units(target, str(args.units), repr(samples.target))
    return replace(samples, observed=target.values, attrs=target.attrs | {"units": str(args.units)})


def _as_names(names: str | Iterable[Any] | None) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(map(str, names))


def _check_numbers(options: Mapping[str, Any]) -> None:
    for name, least in {"repeats": 1, "folds": 2, "max_cells": 100, "seed": 0}.items():
        value = options[name]
        if value is None and name in ("repeats", "folds"):
            continue
        if not isinstance(value, numbers.Integral) or int(value) < least:
            raise OptionError(
                f"{name}= takes a whole number of {least} or more, but got {value!r}."
            )
    n_jobs = options["n_jobs"]
    if n_jobs is not None and not (isinstance(n_jobs, numbers.Integral) and int(n_jobs)):
        raise OptionError(f"n_jobs= takes a number of cores, or -1 for all, but got {n_jobs!r}.")
    for name in ("block_size", "cell_size"):
        size = options[name]
        if size is not None and not (isinstance(size, numbers.Real) and 0 < float(size) < np.inf):
            raise OptionError(f"{name}= takes a distance above zero, but got {size!r}.")


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _are_paths(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return _is_path(value) or (isinstance(value, list | tuple) and all(map(_is_path, value)))


def _are_columns(names: Any, points: Any) -> bool:
    """Whether `names` are columns. Unless one looks like a file they are, even if misspelt."""
    if not isinstance(points, pd.DataFrame) or isinstance(names, dict):
        return False
    listed = [names] if _is_path(names) else names
    others = [n for n in listed if not (isinstance(n, str) and has_column(points, n))]
    return not any({*str(name)} & {*"./\\*"} or Path(name).exists() for name in others)


def _prediction_domain(samples: Samples, args: SimpleNamespace) -> xr.Dataset:
    """The covariates to predict from, as numbers on `(y, x)` or on `site`."""
    layers, scenario = samples.layers, args.scenario
    if isinstance(scenario, pd.DataFrame):
        sites = table_sites(scenario, args.coordinates, args.crs, samples.sites)
        values = (c.to_numbers(read_column(scenario, c.name, "covariates=")) for c in layers)
        return _with_layers(sites.assign_coords(site=row_labels(scenario).to_numpy()), values)
    if scenario is not None:
        return _scenario_rasters(samples, scenario, args.regrid)
    if samples.rasters is not None:
        return samples.rasters
    return _with_layers(samples.sites, (("site", values) for values in samples.features.T))


def _with_layers(sites: xr.Dataset, layers: Iterable[Any]) -> xr.Dataset:
    """Add the layers by number, since a column such as `x` may be a covariate and a coordinate."""
    return sites.assign({f"layer {j}": values for j, values in enumerate(layers)})


def _subsample_domain(domain: xr.Dataset, samples: Samples) -> DomainSubsample | None:
    """Sample the places to be predicted. None if they cannot be compared with the samples."""
    own, other = crs_of(samples.sites), crs_of(domain)
    if not samples.has_positions or "x" not in domain.coords or (own and other and own != other):
        return None
    if "site" in domain.dims:
        sites = domain.isel(site=subsample(domain.sizes["site"], _MAX_POSITIONS, 0, "probes"))
        features = as_matrix(sites)
        known: Any = np.ones(len(features), bool)
    else:
        by_y, by_x = (np.argsort(domain[name].values) for name in "yx")
        cells = subsample(len(by_y) * len(by_x), _MAX_POSITIONS, 0, "probes")
        rows, columns = by_y[cells // len(by_x)], by_x[cells % len(by_x)]
        sites = make_sites(domain, domain["x"].values[columns], domain["y"].values[rows])
        features = read_cells(domain, rows, columns)
        known = np.isfinite(features).all(axis=1)
    positions = metric_positions(make_sites(samples.sites, sites["x"].data, sites["y"].data))
    known &= np.isfinite(positions).all(axis=1)
    return DomainSubsample(positions[known], features[known]) if known.any() else None


def _scenario_rasters(samples: Samples, given: Rasters, method: str | None) -> xr.Dataset:
    """Complete a scenario. On the covariates' grid, it may give only the layers that change."""
    layers = {layer.name: layer for layer in samples.layers}
    classes = [name for name, layer in layers.items() if layer.categorical]
    is_partial = (1 if isinstance(given, xr.DataArray) else len(given)) < len(layers)
    like = next(iter(samples.rasters.values())) if samples.rasters and is_partial else None
    scenario = as_rasters(given, regrid=parse_regrid(method, classes, like))
    changed = {n: layer.to_numbers(scenario[n]) for n, layer in layers.items() if n in scenario}
    if len(changed) == len(layers):
        return xr.Dataset(changed)
    if samples.rasters is None or len(changed) < len(scenario):
        raise InputError(
            f"scenario= has the layers {list(scenario)}, but the model was fitted on "
            f"{list(layers)}. Give each layer the name of the covariate that it replaces "
            "(NAME=FILE on the command line)."
        )
    return as_rasters({str(n): a for n, a in samples.rasters.items()} | changed)
