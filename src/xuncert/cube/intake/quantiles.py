"""Give `forecast` its `quantile` dim: float64 levels that ascend within (0, 1)."""

import warnings
from collections.abc import Hashable
from functools import partial

import numpy as np
import xarray as xr

from xuncert.blocks import map_cases
from xuncert.cube.align import take_along
from xuncert.cube.dims import ORDER
from xuncert.cube.hints import Hints
from xuncert.cube.intake.axes import extra_dims
from xuncert.cube.intake.choice import levels_of_names
from xuncert.cube.intake.names import split_level
from xuncert.cube.interpolation import at_levels
from xuncert.cube.levels import DECILES, TOLERANCE, parse_levels, same_levels
from xuncert.cube.limits import check_level_count
from xuncert.cube.times import label_type, labels_text, unit_of
from xuncert.errors import InputError, LevelError, XuncertWarning
from xuncert.stats.jit import kernel
from xuncert.typing import Array

KNOWN_DIMS = (*ORDER, "member", "model")


def with_spread(ds: xr.Dataset, name: Hashable, hints: Hints, has_observed: bool) -> xr.Dataset:
    """Ensure that `forecast` has a `quantile` or `member` dim. `name` is its original name."""
    if ds.variables["forecast"].sizes.get("model") == 1:
        ds = ds.squeeze("model")
    if ds.sizes.get("member") == 1 and "quantile" not in ds.variables["forecast"].dims:
        ds = ds.isel(member=0, drop=True)
        name = "forecast"
    if not {"quantile", "member"}.isdisjoint(ds.variables["forecast"].dims):
        return ds
    extras = [dim for dim in extra_dims(ds, "forecast", KNOWN_DIMS) if ds.sizes[dim] > 1]
    count = len(hints.levels or ())
    if len(extras) == 1 and ds.sizes[extras[0]] == count:
        unlabelled = ds.drop_vars([extras[0], "quantile"], errors="ignore")
        return unlabelled.rename_dims({extras[0]: "quantile"})
    # A plain field may as well be observations, so something must mark it as a forecast.
    step = ds.variables["step"]
    has_lead = "init" in ds.coords and step.dtype.kind in "iufm" and bool(step.values.any())
    has_lead = has_lead and (step.size > 1 or step.dtype.kind == "m" or bool(unit_of(step)))
    is_forecast = name == "forecast" or count or has_lead or has_observed
    if "quantile" in ds.coords or (is_forecast and not extras):
        level = np.ravel(ds.coords.get("quantile", np.array(hints.levels if count == 1 else 0.5)))
        forecast = ds["forecast"].variable
        rest = ds.drop_vars("quantile", errors="ignore")
        one_level = forecast.set_dims((*forecast.dims, "quantile"))
        return rest.assign(forecast=one_level).assign_coords(quantile=level)
    if len(extras) == 1:
        dim = extras[0]
        raise LevelError(
            f"{name!r} has no quantile levels or members, but has a dim {dim} "
            f"({labels_text(ds[dim].values)}). If those are quantiles, pass levels= with their "
            f"{ds.sizes[dim]} levels; if members, dims='member={dim}'; else select= one of them."
        )
    raise InputError(
        f"{name!r} has no quantile levels or members, so it is no probabilistic forecast. If it "
        "is observations, pass it as observed= beside a forecast; if probabilities, pass "
        f"probability={str(name)!r}; if it is one level or member of several, open all their files "
        "together; or, if it is a forecast of one value, pass levels=0.5."
    )


def with_levels(ds: xr.Dataset, hints: Hints) -> xr.Dataset:
    """Set the quantile levels: from members, from the dim's labels, or from `levels=`."""
    if "member" in ds.variables["forecast"].dims:
        return _from_members(ds, parse_levels(hints.levels or DECILES))
    labels = ds.variables.get("quantile")
    check_level_count(ds.variables["forecast"].sizes["quantile"])
    levels = _round_levels(_parse_level_labels(labels, ds.sizes["quantile"], hints))
    if labels is None or labels.dtype != np.float64 or not _are_model_levels(labels.values, levels):
        ds = _sort_levels(ds, levels)
    if hints.levels is None:
        return ds
    wanted = _round_levels(parse_levels(hints.levels))
    return ds if same_levels(ds["quantile"].values, wanted) else at_levels(ds, wanted)


def _from_members(ds: xr.Dataset, levels: Array) -> xr.Dataset:
    if "quantile" in ds["forecast"].dims:
        raise InputError(
            "The forecast has both members and quantile levels. Pass select= to keep one member."
        )
    forecast = member_quantiles(ds["forecast"], levels).variable
    rest = ds.drop_dims(["member", "quantile"], errors="ignore")
    rest = rest.drop_vars("quantile", errors="ignore").assign(forecast=forecast)
    return rest.assign_coords(quantile=_round_levels(levels))


def _parse_level_labels(labels: xr.Variable | None, count: int, hints: Hints) -> Array:
    """Convert the labels to levels, in the same order. The result may include 0 and 1."""
    values = None if labels is None else labels.values
    if values is not None and label_type(values) == "names":
        splits = [split_level(label) or split_level(f"q{label}") for label in values]
        tokens = [split[1] for split in splits if split]
        return levels_of_names(list(values), tokens if len(tokens) == count else None, hints)
    if labels is not None and values is not None and label_type(values) == "numbers":
        per_cent = str(labels.attrs.get("units")).lower() in ("%", "percent")
        counting = values.min() <= 1 and count != 99 and (np.diff(values) == 1).all()
        if values.dtype == np.float32:
            values = values.astype(str).astype(np.float64)
        if per_cent or (50 <= values.max() <= 100 and not counting):
            return np.asarray(values / 100)
        if values.max() <= 1 and not (counting and values.min() in (0, 1)):
            return np.asarray(values, np.float64)
    if hints.levels is None or len(hints.levels) != count:
        found = "has no labels" if values is None else f"is labelled {labels_text(values)}"
        raise LevelError(
            f"The quantile dim {found}, which leaves the levels open. Pass levels= with its "
            f"{count} levels in that order, as in levels=[0.1, 0.5, 0.9]."
        )
    return np.array(hints.levels)


def _round_levels(levels: Array) -> Array:
    """Remove rounding noise, so that a float32 0.1 or a sum of tenths is exact."""
    short = np.round(levels, 4)
    return np.where(np.abs(levels - short) < TOLERANCE / 20, short, levels)


def _are_model_levels(labels: Array, levels: Array) -> bool:
    inside = levels[0] > 0 and levels[-1] < 1
    return bool(inside and (labels == levels).all() and (np.diff(levels) >= TOLERANCE).all())


def _sort_levels(ds: xr.Dataset, levels: Array) -> xr.Dataset:
    order = np.argsort(levels)
    inner = order[(levels[order] != 0) & (levels[order] != 1)]
    ascending = parse_levels(levels[inner] if len(inner) else levels)
    if len(inner) < len(order):
        note = "The levels 0 and 1 are left out: they are extremes, not quantiles."
        warnings.warn(note, XuncertWarning, stacklevel=2)
    return take_along(ds, "quantile", inner).assign_coords(quantile=ascending)


def member_quantiles(members: xr.DataArray, levels: Array) -> xr.DataArray:
    """Compute quantiles at Weibull's positions: the k-th smallest of n members is k / (n + 1).

    At these levels, a reliable ensemble gives reliable quantiles. Missing members are left out, so
    an ensemble that grew over the years needs no trimming.
    """
    fill = partial(_member_quantiles, levels)
    sizes = {"quantile": len(levels)}
    result = map_cases(fill, members, dtype=members.dtype, core=("member",), out_core=sizes)
    return result.assign_attrs(members.attrs)


def _member_quantiles(levels: Array, members: Array, out: Array) -> None:
    _interpolate(np.sort(members), levels, out)  # NumPy sorts short rows with vector instructions


@kernel
def _interpolate(ordered: Array, levels: Array, out: Array) -> None:
    for i in range(len(ordered)):
        first, end = 0, ordered.shape[1]
        while end > 0 and not np.isfinite(ordered[i, end - 1]):
            end -= 1
        while first < end and not np.isfinite(ordered[i, first]):
            first += 1
        count = end - first
        if not count:
            out[i] = np.nan
            continue
        for k in range(len(levels)):
            position = min(max(levels[k] * (count + 1) - 1, 0.0), count - 1.0)
            below = first + int(position)
            low, high = ordered[i, below], ordered[i, min(below + 1, end - 1)]
            out[i, k] = low + (position - int(position)) * (np.float64(high) - low)
