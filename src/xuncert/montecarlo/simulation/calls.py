"""`scenarios` and `aggregate` of a Monte-Carlo result."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xuncert.cube.dims import space_dims
from xuncert.cube.distribution import bounds_of, distribution_of, drop_distribution_coords
from xuncert.cube.levels import levels_of
from xuncert.cube.units import convert_units, units_of
from xuncert.errors import InputError, OptionError
from xuncert.montecarlo.simulation.scores import ErrorScores
from xuncert.montecarlo.simulation.values import Distributions
from xuncert.montecarlo.variables import Transform
from xuncert.totals import calls
from xuncert.totals.ensembles import SCENARIOS
from xuncert.totals.members import (
    BATCH,
    Block,
    Members,
    checked_count,
    checked_seed,
    even_slices,
    on_map,
    sizes_of_cases,
)
from xuncert.typing import Array

Options = Mapping[str, Any]
_IN_MEMORY_VALUES = 32_000_000
_SMALL_MAP = 50_000
_MEMBERS_OF_SMALL, _MEMBERS_OF_LARGE = 1000, 400


def scenarios(result: xr.Dataset, n: int | None, seed: int, unused: Options) -> xr.Dataset:
    """Draw whole maps. `unused` holds the arguments that are only for forecasts."""
    _check(result, seed, unused)
    count = checked_count(calls.DEFAULT_SCENARIOS if n is None else n)
    forecast = result["forecast"]
    members = _members(result, count, int(seed))
    lazy = members.is_lazy or math.prod(members.sizes.values()) * count > _IN_MEMORY_VALUES
    data = on_map(members, np.asarray, (1, None), np.float64, lazy)[0, 0]
    attrs = forecast.attrs | bounds_of(forecast).as_attrs() | {SCENARIOS: levels_of(forecast)}
    values = xr.Variable((*members.space, "member"), data, attrs)
    values.encoding = {k: v for k, v in forecast.encoding.items() if k == "grid_mapping"}
    member = xr.Variable("member", np.arange(count), {"standard_name": "realization"})
    coords = drop_distribution_coords(forecast).isel(quantile=0, drop=True).coords.variables
    title = {"title": f"Scenarios of {result.attrs['target']}"}
    drawn = xr.Dataset({"forecast": values}, {**coords, "member": member}, title)
    drawn.encoding = {k: v for k, v in result.encoding.items() if k in ("source", "sources")}
    return drawn


def aggregate(
    result: xr.Dataset, what: Options, n: int | None, seed: int, unused: Options
) -> xr.Dataset:
    """Total the scenarios. `what` holds the arguments of `define_total`."""
    _check(result, seed, {**unused} | {name: what.get(name) for name in ("time", "window")})
    if n is None:
        n = _MEMBERS_OF_SMALL if result["estimate"].size <= _SMALL_MAP else _MEMBERS_OF_LARGE
    totals = calls.aggregate(scenarios(result, n, seed, {}), None, what, None, seed, {})
    return totals.assign_attrs(title=f"Totals of {result.attrs['target']}")


def check_simulable(has_classes: bool, is_per_point: bool) -> None:
    if has_classes:
        raise InputError("Scenarios and totals are for amounts, and these maps are of classes.")
    if is_per_point:
        raise InputError(
            "A result per point is for the samples themselves, whose values are known. To simulate "
            "other places, give rasters as covariates, or a table of new points as the scenario."
        )


def _check(result: xr.Dataset, seed: object, unused: Options) -> None:
    if given := [name for name, value in unused.items() if value is not None]:
        raise OptionError(
            f"{given[0]}= is for forecasts. Monte-Carlo maps have one time, and are simulated "
            "from their own residuals: leave it out."
        )
    checked_seed(seed)
    map_dims = result["estimate"].dims if "estimate" in result else ()
    is_per_point = "site_runs" in result and result["site_runs"].dims[0] in map_dims
    check_simulable("probability" in result, is_per_point)
    if not {"forecast", "estimate"} <= result.keys() or "importance" not in result.attrs:
        raise InputError(
            "Scenarios need the whole result of monte_carlo(), with `forecast` and `estimate`. "
            "If version 0.1 made these maps, make them again."
        )
    if space_dims(result["forecast"]) not in (("y", "x"), ("site",)):
        raise InputError("Scenarios need a map. Select with lists, as in sel(y=[...], x=[...]).")


def _members(result: xr.Dataset, count: int, seed: int) -> Members:
    forecast, name = result["forecast"], result.attrs["target_transform"]
    transform = Transform(None if name == "none" else name, bounds_of(forecast))
    estimate = convert_units(result["estimate"], units_of(forecast), "estimate")
    # Reading the tails is what notices quantiles that no longer suit their bounds.
    checked = distribution_of(forecast)[1].variable.isel(side=0)
    inputs = [forecast.variable, estimate.variable + 0 * checked]
    distributions = Distributions.of(levels_of(forecast), transform)
    make = partial(_make, ErrorScores.of(result, seed), distributions)
    return Members(sizes_of_cases(forecast), even_slices(count, BATCH), inputs, make)


def _make(
    scores: ErrorScores, distributions: Distributions, block: Block, quantiles: Array,
    estimate: Array,
) -> Array:  # fmt: skip
    quantiles = quantiles.reshape(len(quantiles), -1).astype(float)
    estimate = estimate.ravel()
    known = np.isfinite(estimate) & np.isfinite(quantiles).all(axis=1)
    values = np.full((len(known), 1, block.members.stop - block.members.start), np.nan)
    if known.any():
        drawn = scores(block, known)[known]
        values[known, 0] = distributions.values(drawn, quantiles[known], estimate[known])
    return values
