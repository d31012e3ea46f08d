"""Compute the array that each map shows, for only the inits and steps that it shows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xuncert import products
from xuncert.cube.align import align_to
from xuncert.cube.crs import grid_mappings
from xuncert.cube.dims import as_dataset, space_dims
from xuncert.cube.interpolation import median_of
from xuncert.cube.kinds import has_outcomes, outcomes_of, quantiles_of
from xuncert.cube.levels import interval_of, levels_of
from xuncert.cube.model import as_forecast
from xuncert.cube.units import units_attr
from xuncert.errors import OptionError
from xuncert.messages import suggestion
from xuncert.plot.geometry import find_place
from xuncert.plot.labels import forecast_label, per_cent
from xuncert.plot.selection import latest_observed, select_for_map, select_shown
from xuncert.products.labels import label_map, subject_of
from xuncert.products.thresholds import Threshold
from xuncert.verification.scoring import scoring_of

Mappable = xr.Dataset | xr.DataArray
Select = Mapping[str, Any]
_PREFERRED = (
    "exceedance",
    "probability",
    "estimate",
    "error_sd",
    "forecast",
    "local_bias",
    "residual_sd",
)


def dataset_of(obj: Mappable) -> xr.Dataset:
    ds = as_dataset(obj)
    return ds.set_coords(grid_mappings(ds))


def by_name(obj: Mappable, wanted: str | Sequence[str] | None) -> list[xr.DataArray]:
    """The named variables. With no name, the first of `_PREFERRED`, or else the only one."""
    ds = dataset_of(obj)
    if wanted is None:
        maps = [str(n) for n, a in ds.data_vars.items() if a.dtype.kind in "iufb" and find_place(a)]
        wanted = [name for name in _PREFERRED if name in maps][:1] or maps or [*map(str, ds)][:1]
        if len(wanted) != 1:
            raise OptionError(f"Name the variable to map, from {maps}.")
    names = [wanted] if isinstance(wanted, str) else list(wanted)
    for name in names or [""]:
        if name not in ds.data_vars:
            raise OptionError(f"There is no {name!r} to map. {suggestion(name, ds)}")
    return [_at_sites(ds[name]) for name in names]


def chances(
    obj: Mappable, threshold: Threshold | None, below: bool, select: Select
) -> xr.DataArray:
    """The probability of passing `threshold`; without one, the probability that `obj` holds."""
    if threshold is not None:
        return products.exceedance(select_shown(as_forecast(obj), select), threshold, below)
    ds = dataset_of(obj)
    if (stored := ds.get("exceedance", ds.get("probability"))) is None or below:
        raise OptionError("Name the threshold, as in plot.exceedance(5.5).")
    return stored


def median(obj: Mappable, select: Select) -> xr.DataArray:
    quantiles = quantiles_of(select_shown(as_forecast(obj), select), "A map of the median")
    return label_map(median_of(quantiles), "median", f"median of {subject_of(quantiles)}")


def width(obj: Mappable, interval: Sequence[float] | None, select: Select) -> xr.DataArray:
    shown = select_shown(as_forecast(obj), select)
    quantiles = quantiles_of(shown, "A map of the interval's width")
    chosen = interval_of(levels_of(quantiles), interval)
    low, high = (quantiles.isel(quantile=index, drop=True) for index in chosen[:2])
    title = f"width of the {per_cent(chosen.nominal)} interval"
    return label_map(abs(high - low), "sharpness", title, **units_attr(quantiles))


def chances_and_event(
    forecasts: Mapping[str, Mappable], threshold: Threshold | None, below: bool, select: Select
) -> xr.DataArray:
    """Along `model`: each forecast's probability, then the event. `select` has been applied."""
    cubes = {name: as_forecast(each) for name, each in forecasts.items()}
    observed = next((ds for ds in cubes.values() if has_outcomes(ds)), None)
    like = next(iter(cubes.values())) if observed is None else observed
    outcomes_of(like, "side_by_side()")
    if "init" in like.dims and "init" not in select:
        select = {**select, "init": latest_observed(like)["init"].values[()]}
    like = select_shown(like, select)

    def events(ds: xr.Dataset) -> xr.Dataset:
        if threshold is not None:
            ds = scoring_of(ds).to_events(ds, threshold, below)
        elif not scoring_of(ds).is_of_event:
            raise OptionError("Name the threshold, as in plot.side_by_side(5.5).")
        return select_for_map(ds, select)

    shown = {name: events(align_to(ds, like, name)) for name, ds in cubes.items()}
    maps = {forecast_label(name, ds): ds["probability"].variable for name, ds in shown.items()}
    truth = events(like).drop_vars("evaluation", errors="ignore")
    maps["observed (0 or 1)"] = truth["event"].variable
    joined = xr.Variable.concat(list(maps.values()), "model")
    coords = {**truth["event"].coords.variables, "model": np.array(list(maps))}
    array = xr.DataArray(
        joined.data, coords, joined.dims, "probability", truth["probability"].attrs
    )
    return array.transpose(..., "model", *space_dims(like))


def _at_sites(array: xr.DataArray) -> xr.DataArray:
    """Sites that share a Dataset with a grid have `site_x` and `site_y`. Map them by those."""
    if "site_x" not in array.coords or "x" in array.coords:
        return array
    return array.rename(site_x="x", site_y="y")
