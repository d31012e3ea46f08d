"""Write a fitted regression into a calibration Dataset, and read it back.

This file maps the code's names to those of the saved variables, dims and attributes. The labels
along `term` are the names of the forecast terms in `terms.py`. Saved calibrations must keep
opening, so a change of any of them needs a migration, like `from_format_1`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import is_lazy
from xuncert.calibration.blending import MODEL_PREFIX
from xuncert.calibration.predictors import PREDICTOR_PREFIX, is_static, predictors_of
from xuncert.calibration.quantile.regression.design_matrix import Design
from xuncert.calibration.quantile.regression.forest import Forest
from xuncert.calibration.quantile.regression.local_fields import stack_models
from xuncert.calibration.quantile.regression.model import RegressionModel
from xuncert.calibration.quantile.regression.neighbourhoods import RasterIndex
from xuncert.calibration.quantile.regression.scales import Scale
from xuncert.calibration.quantile.regression.summary import Summary, weights_at
from xuncert.calibration.quantile.regression.terms import (
    CENTRE,
    OFFSET,
    SIZE,
    SPREAD,
    Term,
    is_model,
    list_forecast_terms,
)
from xuncert.calibration.quantile.regression.time_features import TIME_FEATURES, TimeFeatures
from xuncert.calibration.quantile.shift_and_stretch import centre_of
from xuncert.cube.align import align_to
from xuncert.cube.bounds import Bounds
from xuncert.cube.dims import space_dims
from xuncert.cube.levels import levels_of
from xuncert.cube.units import units_attr
from xuncert.errors import GridMismatchError
from xuncert.typing import Array

_MODEL = "cell_history"
"""The dim along which the gauged and the ungauged model lie, in that order, if both were fitted."""
_BY_MODEL, _BY_COVARIATE = (_MODEL, "step"), ("covariate", "step")
_BY_TERM, _BY_LEVEL = (*_BY_MODEL, "term"), (*_BY_MODEL, "quantile")
_COEFFICIENTS = {
    # name in the code: saved name, dims, long name, units ("data" for those of the scale)
    "shift": ("shift_weight", _BY_TERM, "weight in the shift", "1"),
    "size": ("error_weight", _BY_TERM, "weight in the error", "1"),
    "size_floor": ("least_error", _BY_MODEL, "least error", "data"),
    "c0": ("offset", _BY_LEVEL, "offset of each level", "data"),
    "c1": ("offset_per_error", _BY_LEVEL, "offset per predicted error", "1"),
    "c2": ("offset_per_spread", _BY_LEVEL, "offset per raw spread", "1"),
    "stretch": ("stretch", _BY_MODEL, "stretch about the centre", "1"),
    "centre": ("covariate_centre", _BY_COVARIATE, "mean of each covariate", ""),
    "factor": ("covariate_factor", _BY_COVARIATE, "factor from each covariate to its term", ""),
    "range": ("term_range", ("term", "range"), "least, mean and greatest value of each term", "1"),
    "stand_in": (
        "term_stand_in",
        ("term", "stand_in"),
        "slope to fill gaps by, and its errors",
        "1",
    ),
    "unit": ("error_unit", ("step",), "unit of the terms: a typical raw error", "data"),
    "summary": ("summary_weight", ("summary", "quantile"), "weight in the centre and spread", "1"),
    "mean_spread": ("typical_spread", ("step",), "mean raw spread, as an SD", "data"),
    "snap": ("snap", ("step",), "pull of a bound", "data"),
    "pinball_gain": ("pinball_gain", ("step",), "share of the loss saved out of fold", "1"),
}
_FIELDS = {
    # name in the code: saved name, long name. A predictor's mean is saved as local_mean_<name>.
    "bias": ("local_bias", "local bias in the history (median minus observed)"),
    OFFSET: ("local_offset", "part of the shift that is tied to the place, to be taken off"),
    SIZE: ("local_error", "local mean absolute error after the correction"),
    "trend": (
        "local_trend",
        "rise of the local bias from the first init of the history to the last",
    ),
    "annual_cos": ("local_annual_cos", "local bias that goes with the cosine of the time of year"),
    "annual_sin": ("local_annual_sin", "local bias that goes with the sine of the time of year"),
    "daily_cos": ("local_daily_cos", "local bias that goes with the cosine of the time of day"),
    "daily_sin": ("local_daily_sin", "local bias that goes with the sine of the time of day"),
    "mean": ("local_mean_median", "mean of the forecast's median in the history"),
    f"mean_{CENTRE}": ("local_centre", "mean of the forecast's centre in the history"),
}
_FOREST = {
    # the fields of `Forest`: saved name, dims, long name
    "terms": ("tree_term", ("tree_input",), "input of the trees, after shift, size and step"),
    "roots": ("tree_root", ("tree",), "first node of each tree"),
    "splits": ("tree_split", ("node", "split"), "input to split on, left child and right child"),
    "thresholds": ("tree_threshold", ("node",), "greatest input that goes left"),
    "edges": ("tree_edge", ("edge",), "error at which the leaves hold their CDF"),
    "leaves": ("tree_leaf", ("leaf", "edge"), "CDF of the errors, from 0 to 255"),
    "on_shift": ("forest_on_shift", (), "whether the errors are those after the shift"),
    "weight": ("forest_weight", (), "weight of the forest's quantiles"),
}
_TIME_ATTRS = (
    "time_source", "time_kind", "time_start", "time_end",
    "trend_reach", "season_start", "season_length",
)  # fmt: skip
"""The fields of `TimeFeatures` after `names`."""
_SITE_RASTER = ("site_row", "site_column")
"""The fields of `RasterIndex`."""

_SNAP = 0.01
"""If any outcome lay on a bound, quantiles within this many mean errors of it are moved onto it."""
OTHER_GRID = (
    "This calibration holds local fields, so it applies only to the cells or sites that it was "
    'fitted on. Select those; or, for others, fit with method="damped" or method="conformal".'
)


class RegressionCoefficients(NamedTuple):
    """The coefficients that applying needs.

    Every array has a row for each step of the first model, then for each step of the second.

    Attributes:
        steps: The number of rows of one model.
        shift, size: For each forecast term in use, its coefficient.
        ranges: For each of those terms, its least, mean and greatest value in the history.
        stand_ins: From `fit_stand_ins`. Without them, a gap gets the predictor's usual value.
        widest: The greatest value of the term `SPREAD` in the history.
        centre, factor: For each covariate in use, what is subtracted and what it is then scaled by.
        unit, mean_spread: As in `Scaling`.
        size_floor, level_offsets, stretch: As in `RegressionModel`, on the fitting scale.
        plausible: Raw forecasts beyond these limits contradict a bound that the fit chose itself.
        snap: Quantiles that are closer than this to a bound are moved onto the bound.
        forest: Of the first model.
        positions: Each step's position in the history, which is an input of the forest.
        absence_sd: For each blended model, the error that its absence adds, per step.
    """

    steps: int
    summary: Summary
    shift: dict[Term, Array]
    size: dict[Term, Array]
    ranges: dict[Term, Array]
    stand_ins: dict[str, Array]
    widest: Array
    centre: dict[str, Array]
    factor: dict[str, Array]
    unit: Array
    mean_spread: Array
    size_floor: Array
    level_offsets: Array
    stretch: Array
    plausible: Bounds
    snap: Array
    forest: Forest | None
    positions: Array
    absence_sd: dict[str, Array]


def to_dataset(
    ds: xr.Dataset,
    design: Design,
    models: Sequence[RegressionModel],
    fields: dict[str, xr.Variable],
    raster: RasterIndex | None,
) -> xr.Dataset:
    """Build the calibration of the history `ds`."""
    predictors, units = predictors_of(ds), units_attr(ds["forecast"])
    scale = design.summary.scale
    on_scale = units if scale.name == "plain" else {}
    variables: dict[str, Any] = {}
    for name, field in fields.items():
        covariate = name.removeprefix("mean_")
        predictor = None if name in _FIELDS else predictors[covariate]
        saved_name, long_name = _describe_field(name)
        own = units if name in ("bias", "mean") else on_scale
        attrs = {"long_name": long_name} | (own if predictor is None else units_attr(predictor))
        variables[saved_name] = field.dims, field.data, attrs
        if predictor is not None and is_static(predictor, ds) and not is_model(covariate):
            variables[PREDICTOR_PREFIX + covariate] = predictor.variable
    if raster is not None and "site" in ds.dims:
        for name, cells in zip(_SITE_RASTER, raster, strict=True):
            variables[name] = "site", cells, {"long_name": "cell in which neighbours are found"}
    if models[0].forest is not None:
        variables |= _write_forest(models[0].forest, ds.sizes["step"])
    if blended := list(filter(is_model, design.scaling.covariates)):
        variables |= _write_blend(blended, *models[0].blend)
    choice = np.array([models[0].explain(step, scale) for step in range(ds.sizes["step"])], object)
    variables["choice"] = "step", choice, {"long_name": "what was done, and why"}
    space = set(space_dims(ds["forecast"]))
    coords = {
        name: variable
        for name, variable in ds.coords.variables.items()
        if (variable.dims and space.issuperset(variable.dims)) or name == "spatial_ref"
    }
    time = dict(zip(_TIME_ATTRS, design.time_features[1:], strict=True))
    settings = time | {"scale": scale.name, "scale_knee": scale.knee}
    coefficients = _write_coefficients(design, models, on_scale)
    return coefficients.assign(variables).assign_coords(coords).assign_attrs(settings)


def _write_forest(forest: Forest, steps: int) -> dict[str, Any]:
    fields = np.array([term.name for term in forest.terms], object), *forest[1:]
    variables = {
        name: (dims, values, {"long_name": long_name})
        for (name, dims, long_name), values in zip(_FOREST.values(), fields, strict=True)
    }
    return variables | {"tree_step": ("step", np.arange(steps), {"long_name": "step as an input"})}


def _read_forest(calibration: xr.Dataset, terms: dict[str, Term]) -> Forest:
    names, *arrays, on_shift, weight = (
        calibration[name].transpose(*dims).values for name, dims, _ in _FOREST.values()
    )
    dtypes = np.int32, np.int32, np.float64, np.float64, np.uint8
    roots, splits, thresholds, edges, leaves = (
        np.array(each, dtype, order="C") for each, dtype in zip(arrays, dtypes, strict=True)
    )
    inputs = tuple(terms[str(name)] for name in names)
    return Forest(inputs, roots, splits, thresholds, edges, leaves, bool(on_shift), float(weight))


def _write_blend(models: list[str], weights: Array, absence_sd: Array) -> dict[str, Any]:
    dims = "blended", "step"
    return {
        "blended": np.array([name.removeprefix(MODEL_PREFIX) for name in models], object),
        "model_weight": (dims, weights, {"long_name": "weight in the blend"}),
        "absence_sd": (dims, absence_sd, {"long_name": "error added when it is missing"}),
    }


def from_format_1(old: xr.Dataset) -> xr.Dataset:
    """The same model, as format 2 holds it: plain, about the median, with unlimited terms."""
    levels, centre = levels_of(old), centre_of(old)
    spread = (np.eye(len(levels))[centre.high] - np.eye(len(levels))[centre.low]) / centre.probits
    added = {
        "range": np.tile([-np.inf, 0, np.inf], (old.sizes["term"], 1)),
        "unit": np.ones(old.sizes["step"]),
        "summary": np.array([weights_at((0.5,), levels)[0], spread]),
    }
    renamed = {f"{role}median": f"{role}{CENTRE}" for role in ("", "anomaly ", "value ")}
    labels = {
        dim: np.array([renamed.get(str(label), str(label)) for label in old[dim].values], object)
        for dim in ("term", "covariate")
    }
    variables: dict[str, Any] = {_FIELDS[f"mean_{CENTRE}"][0]: old["local_mean_median"].variable}
    for name, values in added.items():
        saved_name, dims, long_name, _ = _COEFFICIENTS[name]
        variables[saved_name] = dims, values, {"long_name": long_name}
    attrs = {"scale": "plain", "scale_knee": 1.0, "trend_reach": 1.0}
    attrs |= {"season_start": 0.0, "season_length": 1.0}
    return old.assign(variables).assign_coords(labels).assign_attrs(attrs)


def read_time_features(calibration: xr.Dataset) -> TimeFeatures:
    """Those that a local field or a forecast term multiplies."""
    factors = {factor for term in _terms_in_use(calibration) for factor in term.factors}
    names = tuple(n for n in TIME_FEATURES if _FIELDS[n][0] in calibration or n in factors)
    return TimeFeatures(names, *(calibration.attrs[name] for name in _TIME_ATTRS))


def read_maps(
    calibration: xr.Dataset, names: Sequence[str], forecast: xr.DataArray
) -> tuple[dict[str, xr.Variable], xr.Dataset]:
    """Read the calibration's maps at the forecast's places.

    Returns:
        The local fields that the code calls `names`, if it has them, and a Dataset that also
        holds the static predictors and the raster of the sites.
    """
    fields = {name: _describe_field(name)[0] for name in names}
    fields = {name: saved for name, saved in fields.items() if saved in calibration}
    space = set(space_dims(calibration))
    on_map = [str(name) for name, array in calibration.items() if space & set(array.dims)]
    others = [name for name in on_map if name.startswith(PREDICTOR_PREFIX) or name in _SITE_RASTER]
    maps = calibration[[*fields.values(), *others]].drop_vars("step", errors="ignore")
    maps = align_to(maps, forecast, "The calibration", subset=True, fix=OTHER_GRID)
    if space_dims(maps) != space_dims(forecast):
        raise GridMismatchError(f"The calibration is not on the forecast's cells. {OTHER_GRID}")
    maps = maps if is_lazy(forecast) else maps.compute()
    return {name: maps[saved].variable for name, saved in fields.items()}, maps


def read_site_raster(maps: xr.Dataset) -> RasterIndex | None:
    """Return None if the fit used no raster of sites, as when the sites are cells of its grid."""
    cells = [maps[name].values for name in _SITE_RASTER if name in maps]
    return RasterIndex(*cells) if cells else None


def read_coefficients(
    calibration: xr.Dataset, bounds: Bounds, dtype: np.dtype[Any]
) -> RegressionCoefficients:
    covariates = [str(name) for name in calibration["covariate"].values]
    terms, in_use = _terms_by_name(calibration), _terms_in_use(calibration)
    needed = {CENTRE, *filter(is_model, covariates)}.union(*(term.covariates() for term in in_use))
    rows_of_all = {dim: calibration.sizes[dim] for dim in _BY_MODEL}

    def read(name: str) -> Array:
        variable = calibration[_COEFFICIENTS[name][0]].variable
        values = variable.set_dims(rows_of_all | dict(variable.sizes)).values
        return np.array(values, dtype, order="C").reshape(-1, *values.shape[2:])

    def read_terms(name: str) -> dict[Term, Array]:
        pairs = zip(calibration["term"].values, read(name).T, strict=True)
        return {terms[str(label)]: values for label, values in pairs if values.any()}

    def read_covariates(name: str) -> dict[str, Array]:
        pairs = zip(covariates, read(name).T, strict=True)
        return {covariate: values for covariate, values in pairs if covariate in needed}

    scale = Scale(calibration.attrs["scale"], bounds, float(calibration.attrs["scale_knee"]))
    absence_sd = np.array(calibration.get("absence_sd", []), dtype)
    ranges = calibration["term_range"].astype(dtype)
    stand_ins = zip(
        ranges["term"].values, np.array(calibration.get("term_stand_in", []), dtype), strict=False
    )
    return RegressionCoefficients(
        steps=calibration.sizes["step"],
        summary=Summary(scale, calibration["summary_weight"].values),
        shift=read_terms("shift"),
        size=read_terms("size"),
        ranges={term: ranges.sel(term=term.name).values for term in in_use},
        stand_ins={str(name): row for name, row in stand_ins if row.any()},
        widest=ranges.sel(term=SPREAD.name).values[-1],
        centre=read_covariates("centre"),
        factor=read_covariates("factor"),
        unit=read("unit"),
        mean_spread=read("mean_spread"),
        size_floor=read("size_floor"),
        level_offsets=np.stack([read("c0"), read("c1"), read("c2")], axis=1),
        stretch=read("stretch"),
        plausible=Bounds(*calibration.attrs.get("plausible_range", ())),
        snap=read("snap"),
        forest=_read_forest(calibration, terms) if "tree_root" in calibration else None,
        positions=np.array(calibration.get("tree_step", [])),
        absence_sd=dict(zip(filter(is_model, covariates), absence_sd, strict=True)),
    )


def _terms_by_name(calibration: xr.Dataset) -> dict[str, Term]:
    covariates = [str(name) for name in calibration["covariate"].values]
    return {term.name: term for term in list_forecast_terms(covariates, list(TIME_FEATURES))}


def _terms_in_use(calibration: xr.Dataset) -> list[Term]:
    weights = (calibration[_COEFFICIENTS[name][0]].values for name in ("shift", "size"))
    used = np.any([each.any((0, 1)) for each in weights], axis=0)
    names = [*calibration["term"].values[used], *np.array(calibration.get("tree_term", []))]
    terms = _terms_by_name(calibration)
    return [terms[name] for name in dict.fromkeys(map(str, names))]


def _describe_field(name: str) -> tuple[str, str]:
    """Return a local field's saved name and its long name."""
    predictor = name.removeprefix("mean_")
    return _FIELDS.get(
        name, (f"local_mean_{predictor}".replace(" ", "_"), f"mean of {predictor} in the history")
    )


def _write_coefficients(
    design: Design, models: Sequence[RegressionModel], units: dict[str, str]
) -> xr.Dataset:
    """The coefficients of the forecast terms, and those of the shape in the scale's units."""
    scaling, unit = design.scaling, design.scaling.unit
    terms = list(design.ranges)
    shift, size = stack_models([m.shift for m in models]), stack_models([m.size for m in models])
    shift = {t: v for t, v in shift.items() if t.name not in TIME_FEATURES}  # the fields hold those
    zeros, offsets = np.zeros((len(models), len(unit))), np.array([m.level_offsets for m in models])
    on_bound = design.summary.share_on_bound(design.cases.observed[:, None]) != 0
    no_stand_in = 0 * next(iter(design.stand_ins.values()), np.zeros(1))
    values = {
        "shift": np.stack([shift.get(term, zeros) for term in terms], -1),
        "size": np.stack([size.get(term, zeros) for term in terms], -1),
        "size_floor": np.array([model.size_floor for model in models]) * unit,
        "c0": offsets[:, :, 0] * unit[:, None],
        "c1": offsets[:, :, 1],
        "c2": offsets[:, :, 2],
        "stretch": np.array([model.stretch for model in models]),
        "centre": scaling.centre,
        "factor": 1 / scaling.scale,
        "range": np.array(list(design.ranges.values())),
        "stand_in": np.array([design.stand_ins.get(term.name, no_stand_in) for term in terms]),
        "unit": unit,
        "summary": design.summary.weights,
        "mean_spread": scaling.mean_spread,
        "snap": _SNAP * unit * (design.mean_by_run(on_bound) > 0),
        "pinball_gain": models[0].pinball_gain,
    }
    attrs = {"data": units, "1": {"units": "1"}, "": {}}
    variables = {
        saved_name: (dims, values[name], {"long_name": long_name} | attrs[its_units])
        for name, (saved_name, dims, long_name, its_units) in _COEFFICIENTS.items()
    }
    labels = {"term": [term.name for term in terms], "covariate": scaling.covariates}
    return xr.Dataset(variables, {dim: np.array(names, object) for dim, names in labels.items()})
