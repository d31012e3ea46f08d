"""Build the Dataset that `monte_carlo` returns: names, units, held-out scores and a summary."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xuncert.cube import evaluation
from xuncert.cube.bounds import Bounds
from xuncert.cube.distribution import distribution_coords, mark_plain, with_distribution
from xuncert.montecarlo.blend import MEMBERS
from xuncert.montecarlo.error_prediction.classes import flag_attrs
from xuncert.montecarlo.error_prediction.predictor import FittedErrors
from xuncert.montecarlo.experiment import Experiment
from xuncert.montecarlo.findings import findings_of
from xuncert.montecarlo.held_out_scores import amount_scores, class_scores
from xuncert.montecarlo.models import AUTO
from xuncert.montecarlo.runs.residuals import ResidualMoments
from xuncert.montecarlo.samples import format_left_out

Maps = Mapping[str, xr.DataArray]
Variables = dict[str, xr.Variable]

_ON_MODEL_SCALE = {
    "error_sd": "size of error to expect in the prediction of {}, from held-out residuals",
    "prediction_mean": "mean over runs of the prediction of {}",
    "prediction_sd": "SD over runs of the prediction of {}: how the fit varies, not its error",
    "component_sd": "SD over runs of the prediction of {}, with one random component alone",
    "residual": "held-out residual of {}: observed minus predicted",
    "residual_mean": "mean over runs of the held-out residual of {}",
    "residual_sd": "SD over runs of the held-out residual of {}",
    "rmse": "root mean square over runs of the held-out residual of {}",
    "model_rmse": "root mean square of all held-out residuals of {}",
}
_OF_CLASSES = {
    "probability": "calibrated probability of each class of {}",
    "most_likely": "most likely class of {}",
    "entropy": "entropy of the classes of {}: 0 if one is certain, 1 if all are equally likely",
    "event": "whether {} was observed to have the class",
    "prediction_mean": "mean over runs of the estimator's own probability of each class of {}",
    "prediction_sd": "SD over runs of the estimator's own probability of each class of {}",
    "component_sd": "SD over runs of the probabilities of {}, with one random component alone",
    "residual": "held-out residual of {}: 1 or 0, minus the estimator's own probability",
}
_IN_OWN_UNITS = {
    "estimate": "estimate of {}",
    "estimate_sd": "SD of the error of the estimate of {}",
    "forecast": "{}",
    "observed": "observed {}",
    "target": "observed {}",
}
_UNITLESS = {
    "dissimilarity": "distance to the nearest sample among the weighted covariates",
    "applicable": "within the area of applicability",
    "runs": "number of runs that held the sample out",
}
_FIRST = (
    *("estimate", "estimate_sd", "forecast", "error_sd", "probability", "most_likely", "entropy"),
    *("prediction_mean", "prediction_sd"),
)


def build_maps(
    experiment: Experiment, moments: xr.DataArray, estimates: Variables, components: Maps
) -> xr.Dataset:
    """Name the variables that every cell has. Nothing is computed."""
    outputs = experiment.config.model.outputs

    def sd(own: xr.DataArray) -> xr.Variable:
        return (_by_class(own.variable[..., outputs:]) / (experiment.resampling.runs - 1)) ** 0.5

    maps = {} if experiment.is_per_point else dict(estimates)
    maps["prediction_mean"] = _by_class(moments.variable[..., :outputs])
    maps["prediction_sd"] = sd(moments)
    classes = experiment.samples.classes
    coords: dict[str, Any] = (
        {"quantile": experiment.levels} if classes is None else {"category": classes}
    )
    if components:
        maps["component_sd"] = xr.Variable.concat(list(map(sd, components.values())), "component")
        coords["component"] = list(components)
    return xr.Dataset(maps, experiment.domain.coords).assign_coords(coords)


def build_result(
    experiment: Experiment, maps: xr.Dataset, moments: ResidualMoments, errors: FittedErrors
) -> xr.Dataset:
    """Add the samples' residuals and scores to the maps, and describe every variable."""
    estimates = errors.predictor.variables(xr.Variable(("site", "column"), errors.estimates))
    add_samples = _with_amounts if experiment.samples.classes is None else _with_classes
    ds, scores = add_samples(experiment, maps, moments, estimates)
    for name, variable in ds.data_vars.variables.items():
        variable.attrs = _attrs_for(experiment, str(name))
        if "spatial_ref" in ds.coords and {"y", "x"} <= set(variable.dims):
            variable.encoding = {"grid_mapping": "spatial_ref"}
    ds = ds[[name for name in _FIRST if name in ds]].merge(ds, compat="override").assign(scores)
    ds.attrs = summarise(experiment) | {"error_model": errors.description}
    ds.attrs |= findings_of(experiment, moments, errors).as_attrs()
    area = errors.predictor.area
    ds["dissimilarity"].attrs["threshold"] = area.threshold / area.mean_distance
    ds = _with_bounds(ds, experiment.transform.bounds)
    return ds.assign_coords(evaluation=_evaluation(experiment))


def _with_amounts(
    experiment: Experiment, maps: xr.Dataset, moments: ResidualMoments, estimates: Variables
) -> tuple[xr.Dataset, Variables]:
    """Add the samples of a regression, and also return their scores."""
    observed = xr.Variable("site", experiment.samples.observed)
    residuals = _residual_variables(moments)
    if experiment.is_per_point:
        ds = maps.assign(estimates | {"observed": observed} | _with_site_prefix(residuals))
    elif experiment.samples.table is None and _on_own_grid(experiment):
        ds = maps.assign(_on_grid(experiment, residuals))
    else:
        by_site = _with_site_prefix(residuals | estimates | {"target": observed})
        ds = _with_sites(experiment, maps, by_site)
    squares = np.sum(moments.squares + moments.runs[:, None] * moments.mean**2)
    ds["model_rmse"] = np.sqrt(squares / moments.runs.sum())
    forecast = xr.DataArray(estimates["forecast"], {"quantile": experiment.levels})
    forecast = forecast.assign_attrs(_attrs_for(experiment, "forecast"))
    return ds, amount_scores(forecast, observed.values)


def _with_classes(
    experiment: Experiment, maps: xr.Dataset, moments: ResidualMoments, estimates: Variables
) -> tuple[xr.Dataset, Variables]:
    """Add the samples of a classification, and also return their scores."""
    codes, classes = experiment.samples.observed, maps["category"].values
    events = (codes[:, None] == np.arange(len(classes))).astype(np.float32)
    held_out = estimates | {"event": xr.Variable(("site", "category"), events)}
    others = {n: v for n, v in _residual_variables(moments).items() if n in ("runs", "residual")}
    if experiment.is_per_point:
        ds = maps.assign(held_out | _with_site_prefix(others))
    else:
        ds = _with_sites(experiment, maps, _with_site_prefix(held_out | others))
    scores = class_scores(estimates["probability"].values, codes)
    return ds, scores | {"observed_category": xr.Variable("observed_category", classes)}


def _by_class(values: xr.Variable) -> xr.Variable:
    """Call the last dim, of the model's outputs, `category`. A single output needs no dim."""
    if values.shape[-1] == 1:
        return values[..., 0]
    return xr.Variable((*values.dims[:-1], "category"), values.data)


def summarise(experiment: Experiment) -> dict[str, Any]:
    """Describe the samples and the runs, for the result's attributes and for a dry run."""
    samples, config = experiment.samples, experiment.config
    resampling = experiment.resampling.description
    if experiment.validation is not experiment.resampling:
        resampling += f"; residuals from {experiment.validation.description}"
    if samples.table is None and len(samples) > experiment.max_cells:
        resampling += f"; fitted within a sample of {experiment.max_cells:,} cells"
    varied = [f"noise on {noise.name}" for noise in config.noises]
    varied += [f"parameter {name}" for name in config.vary]
    weights = getattr(config.model.estimator, "weights", ()) if config.model.name == AUTO else ()
    members = [
        f"{weight:.0%} {name}" for name, weight in zip(MEMBERS, weights, strict=False) if weight
    ]
    return {
        "title": f"Monte-Carlo uncertainty of {samples.target}",
        "target": samples.target,
        "estimator": config.model.name,
        **({"members": ", ".join(members)} if members else {}),
        "target_transform": experiment.transform.name or "none",
        "resample": experiment.resampling.name,
        "resampling": resampling,
        "other_components": ", ".join(varied) or "none",
        "n_runs": experiment.resampling.runs,
        "seed": config.seed,
        "n_points": len(samples),
        "n_left_out": sum(samples.left_out.values()),
        "left_out": format_left_out(samples.left_out) or "none",
        "covariates": "\n".join(layer.description for layer in samples.layers),
    }


def _with_bounds(ds: xr.Dataset, bounds: Bounds) -> xr.Dataset:
    """Tie finite bounds to the quantiles, so that arithmetic cannot leave them stale unnoticed."""
    if bounds == Bounds():
        return ds
    if "site_forecast" in ds:  # the checksum is that of the map, not of the samples
        ds = ds.assign(site_forecast=mark_plain(ds["site_forecast"]))
    return ds.assign_coords(distribution_coords(with_distribution(ds["forecast"], bounds)))


def _on_own_grid(experiment: Experiment) -> bool:
    own, domain = experiment.samples.rasters, experiment.domain
    if own is None or "site" in domain.dims:
        return False
    return all(own[name].variable.equals(domain[name].variable) for name in "yx")


def _evaluation(experiment: Experiment) -> str:
    """The label that says whether `forecast` is held out. The scores always are."""
    if experiment.is_scenario:
        return evaluation.TRANSFERRED
    is_raster = experiment.samples.table is None
    return evaluation.IN_SAMPLE if is_raster else evaluation.HELD_OUT_IN_SPACE


def _residual_variables(moments: ResidualMoments) -> Variables:
    runs = np.where(moments.runs > 0, moments.runs, np.nan)[:, None]
    columns = {
        "residual_mean": np.where(runs > 0, moments.mean, np.nan),
        "residual_sd": np.sqrt(moments.squares / np.where(runs > 1, runs - 1, np.nan)),
        "rmse": np.sqrt(moments.squares / runs + moments.mean**2),
    }
    variables = {n: _by_class(xr.Variable(("site", "output"), v)) for n, v in columns.items()}
    variables["runs"] = xr.Variable("site", moments.runs)
    if moments.kept is not None:
        kept = xr.Variable(("repeat", "site", "output"), np.array(moments.kept))
        variables["residual"] = _by_class(kept)
    return variables


def _with_site_prefix(variables: Variables) -> Variables:
    return {n if n == "residual" else f"site_{n}": v for n, v in variables.items()}


def _with_sites(experiment: Experiment, maps: xr.Dataset, variables: Variables) -> xr.Dataset:
    """Add the samples' variables along `site`, or along `sample` if a scenario has sites too."""
    sites = experiment.samples.sites
    coords = {f"site_{n}": ("site", sites[n].values) for n in "xy" if n in sites.coords}
    labels = {"site": sites["site"].values} if "site" in sites.coords else {}
    own = xr.Dataset(variables, coords | labels)
    return maps.merge(own.rename(site="sample") if "site" in maps.dims else own)


def _on_grid(experiment: Experiment, variables: Variables) -> Variables:
    """Turn the variables of a target raster's samples into maps."""
    shape = experiment.domain.sizes["y"], experiment.domain.sizes["x"]

    maps = {}
    for name, variable in variables.items():
        grid = np.full((*variable.shape[:-1], shape[0] * shape[1]), np.nan)
        grid[..., experiment.samples.rows] = variable.values
        grid = grid.reshape(*variable.shape[:-1], *shape)
        dims = (*variable.dims[:-1], "y", "x")
        maps[name if name.startswith("residual") else f"residual_{name}"] = xr.Variable(dims, grid)
    return maps


def _attrs_for(experiment: Experiment, name: str) -> dict[str, Any]:
    attrs, transform = experiment.samples.attrs, experiment.transform
    subject = str(attrs.get("long_name") or experiment.samples.target)
    units = {"units": attrs["units"]} if "units" in attrs else {}
    kind = {"residual_rmse": "rmse", "residual_runs": "runs"}.get(name, name.removeprefix("site_"))
    if kind in _UNITLESS:
        return {"long_name": _UNITLESS[kind], "units": "1"}
    held_out = "held-out " if name.startswith("site_") and kind in _FIRST else ""
    if (classes := experiment.samples.classes) is not None:
        flags = flag_attrs(classes) if kind == "most_likely" else {"units": "1"}
        return {"long_name": held_out + _OF_CLASSES[kind].format(subject)} | flags
    if kind in _IN_OWN_UNITS:
        bounds = transform.bounds.as_attrs() if kind == "forecast" else {}
        return {"long_name": held_out + _IN_OWN_UNITS[kind].format(subject)} | units | bounds
    if transform.name:
        subject, units = f"{transform.name} {subject}", {"units": "1"}
    return {"long_name": _ON_MODEL_SCALE[kind].format(subject)} | units
