"""Sum each place's local terms, times their coefficients, into the fields that are saved.

A *local field* is a sum of local terms times their coefficients, so applying needs a few maps and
not the history. The fields are on the fitting scale, and lazy if the history is lazy. The offset
and the fields of the time features have the sign of a bias: they are subtracted from the forecast.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert.blocks import is_lazy, map_cases
from xuncert.calibration.history import History
from xuncert.calibration.predictors import predictors_of
from xuncert.calibration.quantile.regression.design_matrix import Design
from xuncert.calibration.quantile.regression.local_statistics import (
    LARGEST_ERROR,
    LocalStatistics,
    Scaling,
    compute_slope_weights,
    count_sums,
    pool_steps,
    sum_over_inits,
)
from xuncert.calibration.quantile.regression.model import RegressionModel
from xuncert.calibration.quantile.regression.neighbourhoods import (
    RasterIndex,
    map_neighbourhoods,
    unshare_reads,
)
from xuncert.calibration.quantile.regression.scales import Scale
from xuncert.calibration.quantile.regression.summary import Summary, weights_at
from xuncert.calibration.quantile.regression.terms import (
    CENTRE,
    LOCAL_HALO,
    OFFSET,
    SIZE,
    Term,
    is_model,
)
from xuncert.calibration.quantile.regression.time_features import TIME_FEATURES
from xuncert.cube.dims import space_dims
from xuncert.cube.levels import levels_of
from xuncert.stats.smoothing import Neighbourhoods
from xuncert.typing import Array

_INITS_AT_ONCE = 32


class _PoolFit(NamedTuple):
    """What the fit found for one pool of steps. The last axis of every array is `step`.

    Attributes:
        fields: The names of the fields to compute. The covariates' means come last.
        time_means: For each time feature in use, its mean in the history.
        map_means: As in `Design`.
        shift, size: From `stack_models`.
    """

    fields: list[str]
    scaling: Scaling
    time_means: dict[str, Array]
    map_means: dict[str, Array]
    shift: dict[Term, Array]
    size: dict[Term, Array]


def compute_local_fields(
    history: History,
    design: Design,
    models: Sequence[RegressionModel],
    raster: RasterIndex | None,
    error_limit: Array,
) -> dict[str, xr.Variable]:
    """Compute `(step, *map)` fields, one pool of steps at a time.

    They are `OFFSET`, `SIZE`, one for each time feature in use, and `mean_<name>` for each
    covariate in use. `bias` and `mean`, of the median in the data's units, are only for users to
    look at, so a cross-validation's folds skip them. `error_limit` is in those units too.
    """
    ds, time, covariates = history.source, design.time_features, design.scaling.covariates
    shift, size = stack_models([m.shift for m in models]), stack_models([m.size for m in models])
    groups = {term.group.removeprefix("local ") for term in shift}
    features = [k for k, name in enumerate(time.names) if TIME_FEATURES[name] in groups]
    needed = {CENTRE}.union(*(model.covariates() for model in models))
    used = [c for c, name in enumerate(covariates) if name in needed or is_model(name)]
    known = history.known.values.reshape(-1, ds.sizes["step"])
    weights, means = compute_slope_weights(time.names, time.compute(ds), known)
    time_means = {time.names[k]: means[k, 0] for k in features}
    names = [OFFSET, SIZE, *time_means, *(f"mean_{covariates[c]}" for c in used)]
    inputs = _prepare_inputs(history, design.summary, [covariates[c] for c in used[1:]])
    described = [] if history.is_fold else ["bias", "mean"]
    medians = (
        _prepare_inputs(history, Summary(Scale(), weights_at((0.5, 0.5), levels_of(ds))), [])
        if described
        else []
    )
    unit = np.where(np.isfinite(error_limit), error_limit, 1) / LARGEST_ERROR
    centre = design.summary.scale.inverse(design.scaling.centre[:1])
    plain = Scaling((CENTRE,), centre, unit[None], unit, error_limit)
    pools = []
    for steps in pool_steps(ds.sizes["step"]):
        tables = (_select_steps(t, steps) for t in (time_means, design.map_means, shift, size))
        fit, own = (
            _PoolFit(names, design.scaling.select(used, steps), *tables),
            plain.select([0], steps),
        )
        slopes, arrays = weights[features][..., steps], [each[:, steps] for each in inputs]
        sums = _sum_history(arrays, known[:, steps], slopes, fit.scaling)
        if described:  # in one map operation, since two would make dask hold many chunks
            more = _sum_history(
                [each[:, steps] for each in medians], known[:, steps], slopes[:0], own
            )
            sums = np.concatenate([sums, more], axis=-2)
        combine = (
            partial(_combine_and_describe, fit, own) if described else partial(_combine_terms, fit)
        )
        pools.append(_map_fields(combine, sums, ds, raster, len(names) + len(described)))
    fields = xr.Variable.concat(pools, "step") if len(pools) > 1 else pools[0]
    return {name: fields.isel(output=k) for k, name in enumerate([*names, *described])}


def stack_models(models: Sequence[dict[Term, Array]]) -> dict[Term, Array]:
    """Stack each term's coefficients as `(model, step)`, with zeros where a model lacks it."""
    return {
        term: np.array([model.get(term, 0 * values) for model in models])
        for terms in models
        for term, values in terms.items()
    }


def _select_steps(table: dict[Any, Array], steps: slice) -> dict[Any, Array]:
    return {key: values[..., steps] for key, values in table.items()}


def _prepare_inputs(history: History, summary: Summary, predictors: Sequence[str]) -> list[Any]:
    """Return the observations and covariates as `(init, step, *map)`, all NumPy or all dask.

    Held-out inits are left in, and masked when summing, so that all folds share the same tasks.
    """
    ds, forecast = history.source, history.source["forecast"]
    observed = ds["observed"] if history.places is None else history.observed
    if summary.scale.name != "plain":
        observed = map_cases(partial(_fill_rescaled, summary.scale), observed, dtype=observed.dtype)
    centre = map_cases(partial(_fill_centres, summary), forecast, dtype=forecast.dtype)
    extra = [predictors_of(ds)[name] for name in predictors]
    for k in (k for k, name in enumerate(predictors) if is_model(name)):
        rescale = partial(_fill_rescaled, summary.scale)
        extra[k] = map_cases(rescale, extra[k], dtype=forecast.dtype) - centre
    arrays = tuple(map(unshare_reads, (observed, centre, *extra)))
    sizes = {dim: ds.sizes.get(dim, 1) for dim in ("init", "step", *space_dims(forecast))}
    if is_lazy(*arrays):
        arrays = tuple(array if is_lazy(array) else array.chunk() for array in arrays)
    return [array.variable.set_dims(sizes).data for array in arrays]


def _fill_rescaled(scale: Scale, values: Array, out: Array) -> None:
    out[:] = scale.forward(values)


def _fill_centres(summary: Summary, q: Array, out: Array) -> None:
    out[:] = summary.measure(summary.rescale(q))[0]


def _sum_history(arrays: list[Any], known: Array, weights: Array, scaling: Scaling) -> Any:
    """Run `sum_over_inits`, giving `(*map, sum, step)`. Dask sums a batch of inits at a time."""
    if isinstance(arrays[0], np.ndarray):
        return _sum_chunk(
            known, weights, scaling.centre, scaling.scale, scaling.error_limit, *arrays
        )[0]
    import dask.array as da

    # The indices are: init, step, time feature, covariate, map axes, and the number of the sum.
    chunks = (min(len(known), max(_INITS_AT_ONCE, *arrays[1].chunks[0])), *arrays[1].chunks[1:])
    axes, cuts = "yx"[: len(chunks) - 2], {"i": chunks[0], "s": chunks[1]}
    tables = (known, "is"), (weights, "tis"), (scaling.centre, "cs"), (scaling.scale, "cs")
    arguments: list[Any] = []
    for table, dims in (*tables, (scaling.error_limit, "s")):
        arguments += [da.from_array(table, tuple(cuts.get(dim, -1) for dim in dims)), dims]
    for array in arrays:
        arguments += [array.rechunk(chunks), "is" + axes]
    sums = da.blockwise(
        _sum_chunk, f"i{axes}ns", *arguments, concatenate=True,
        new_axes={"n": count_sums(len(scaling.covariates), len(weights))}, adjust_chunks={"i": 1},
        meta=np.empty((0,) * (len(axes) + 3), arrays[1].dtype), token="local-sums",
    )  # fmt: skip
    return sums.sum(0, split_every=2) if sums.shape[0] > 1 else sums[0]


def _sum_chunk(
    known: Array, weights: Array, centre: Array, scale: Array, limit: Array, *arrays: Array
) -> Array:
    inits, steps, *space = arrays[0].shape
    flat = (each.reshape(inits, steps, -1) for each in arrays)
    sums = sum_over_inits(known, weights, centre, scale, limit, *flat)
    return np.moveaxis(sums.reshape(-1, steps, *space), (0, 1), (-2, -1))[None]


def _map_fields(
    combine: Callable[[Array, Neighbourhoods], Array],
    sums: Any,
    ds: xr.Dataset,
    raster: RasterIndex | None,
    outputs: int,
) -> xr.Variable:
    """Run `combine` on the sums over the map, giving `(output, step, *map)`."""
    space = space_dims(ds["forecast"])
    coords = {name: ds[name].variable for name in (*space, "spatial_ref") if name in ds.coords}
    if not isinstance(sums, np.ndarray):
        sums = sums.rechunk({-1: -1, -2: -1})
    stack = xr.DataArray(sums.reshape(*sums.shape[:-2], -1), coords, (*space, "field"))
    steps = sums.shape[-1]
    fields = map_neighbourhoods(combine, stack, raster, LOCAL_HALO, outputs * steps)
    return fields.unstack(field={"output": outputs, "step": steps}).transpose("output", "step", ...)


def _combine_terms(fit: _PoolFit, sums: Array, neighbours: Neighbourhoods) -> Array:
    """Turn `(sum * step, place)` sums into `(field * step, place)` fields."""
    scaling, covariates = fit.scaling, len(fit.scaling.covariates)
    local = _statistics_of(sums, scaling, list(fit.time_means))
    gauged = local.count > 0
    out = np.zeros((len(fit.fields), *gauged.shape), sums.dtype)
    fields = dict(zip(fit.fields, out, strict=True))
    for field, term, values in local.compute_terms(neighbours, fit.map_means):
        by_model = (fit.size if field == SIZE else fit.shift).get(term)
        if by_model is None:
            continue
        by_model = by_model[..., None].astype(sums.dtype)
        addend = values * (np.where(gauged, *by_model) if len(by_model) > 1 else by_model[0])
        fields[field] += addend
        if field in fit.time_means and term.name != field:
            # A local slope was fitted on the feature's anomaly, but will multiply the feature.
            fields[OFFSET] -= addend * fit.time_means[field][:, None]
    for name in fit.fields[:-covariates]:
        fields[name] *= (1 if name == SIZE else -1) * scaling.unit[:, None]
    out[-covariates:] = _covariate_means(local, scaling)
    return out.reshape(-1, gauged.shape[1])


def _combine_and_describe(
    fit: _PoolFit, plain: Scaling, sums: Array, neighbours: Neighbourhoods
) -> Array:
    """The last sums are those of the medians, with the scaling `plain`."""
    sums, of_medians = np.split(sums, [-count_sums(1, 0) * len(plain.unit)])
    local = _statistics_of(of_medians, plain, [])
    bias = -plain.unit[:, None] * local.estimate_bias(neighbours)
    parts = _combine_terms(fit, sums, neighbours), bias, _covariate_means(local, plain)[0]
    return np.concatenate(parts, dtype=sums.dtype)


def _statistics_of(sums: Array, scaling: Scaling, time_features: list[str]) -> LocalStatistics:
    sums = np.where(np.isnan(sums[0]), 0, sums).reshape(-1, len(scaling.unit), sums.shape[-1])
    return LocalStatistics(sums, scaling.covariates, time_features)


def _covariate_means(local: LocalStatistics, scaling: Scaling) -> Array:
    scale = np.where(np.isfinite(scaling.scale), scaling.scale, 0)[..., None]
    means = scaling.centre[..., None] + scale * local.covariate_means
    return np.where(local.count > 0, means, np.nan)
