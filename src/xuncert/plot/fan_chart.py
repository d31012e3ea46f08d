"""The fan chart: the forecast at one place, step by step."""

import math
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from xuncert.cube.dims import space_dims
from xuncert.cube.distribution import drop_distribution_coords
from xuncert.cube.grid import is_geographic, site_positions, wrap_longitude
from xuncert.cube.interpolation import median_of
from xuncert.cube.kinds import has_outcomes, quantiles_of
from xuncert.cube.levels import central_pairs, interval_of, levels_of
from xuncert.cube.model import as_forecast
from xuncert.errors import OptionError
from xuncert.plot.canvas import axes_for, label_axes, line_styles, step_axis
from xuncert.plot.labels import caption, degrees, per_cent, step_label, with_units
from xuncert.plot.selection import select_labels
from xuncert.plot.series import Forecasts, forecasts_by_name
from xuncert.products.labels import subject_of

_MAX_BANDS = 4


def fan(
    forecasts: Forecasts,
    x: float | None = None,
    y: float | None = None,
    ax: Axes | None = None,
    **select: Any,
) -> Axes:
    """Plot the median, the intervals and the outcomes at one place, against the step.

    Args:
        forecasts: Quantiles, or a dict of several by name. Several show one interval each.
        x: With `y`, a point in the forecast's own coordinates. The nearest cell or site is shown.
        y: See `x`.
        ax: The axes to draw on. By default, those of a new figure.
        **select: Labels along dims, such as `site=3` or `init="2020-01-01"`. By default, the
            latest init is shown.

    Returns:
        The axes.

    Example:
        >>> xuncert.plot.fan(xuncert.example("demo"), x=737_500, y=2_498_000).get_xlabel()
        'step (years ahead)'
    """
    places = {
        name: _select_place(as_forecast(each), x, y, select)
        for name, each in forecasts_by_name(forecasts).items()
    }
    first = next(iter(places.values()))
    quantiles = quantiles_of(first, "A fan chart")
    ax = axes_for(ax, 5.6)
    steps = step_axis(ax, [ds["step"] for ds in places.values()])
    legend = []
    for (name, ds), at, look in zip(places.items(), steps, line_styles(), strict=False):
        own = quantiles_of(ds, "A fan chart")
        legend += _draw(ax, at, own, name, look["color"], alone=len(places) == 1)
    if has_outcomes(first) and first["observed"].notnull().any():
        legend.append((ax.plot(steps[0], first["observed"], "ko", markersize=4)[0], "observed"))
    x_label, y_label = step_label(first["step"]), with_units(subject_of(quantiles), quantiles)
    return label_axes(ax, x_label, y_label, legend, _place_title(first))


def _place_title(ds: xr.Dataset) -> str:
    phrases = [
        degrees(round(ds[name].item(), 3), name)
        if name in ("x", "y") and is_geographic(ds)
        else caption(ds, name)
        for name in ("site", "x", "y", "init")
        if name in ds.coords
    ]
    return ", ".join(phrases)


def _draw(
    ax: Axes, at: Any, quantiles: xr.DataArray, name: str, colour: str, alone: bool
) -> list[tuple[Any, str]]:
    levels = levels_of(quantiles)
    values = np.sort(quantiles.transpose("step", "quantile").values)
    pairs = (central_pairs(levels) if alone else []) or [interval_of(levels)]
    pairs = pairs[:: math.ceil(len(pairs) / _MAX_BANDS)]
    medians = median_of(quantiles).values
    if len(at) == 1:  # a lone step is drawn as a bar
        at = at[0] + np.array([-0.2, 0.2])
        values, medians = values[[0, 0]], medians[[0, 0]]
    legend: list[tuple[Any, str]] = [
        (ax.plot(at, medians, color=colour)[0], f"{name} median".strip())
    ]
    for depth, pair in enumerate(pairs, 1):
        ax.fill_between(
            at, values[:, pair.low], values[:, pair.high], color=colour, alpha=0.18, linewidth=0
        )
        shade = Patch(color=colour, alpha=1 - 0.82**depth, linewidth=0)
        legend.append((shade, f"{per_cent(pair.nominal)} interval"))
    return legend


def _select_place(
    ds: xr.Dataset, x: float | None, y: float | None, select: dict[str, Any]
) -> xr.Dataset:
    if np.isscalar(select.get("step")):  # keep the dim
        select = select | {"step": [select["step"]]}
    ds = select_labels(ds, select)
    if x is not None and y is not None and {"x", "y"} <= {*ds.coords}:
        ds = ds.isel(_nearest(ds, x, y))
    ds = ds.squeeze(
        [dim for dim in ds.dims if dim not in ("step", "quantile") and ds.sizes[dim] == 1]
    )
    if space_dims(ds) or "init" in ds.dims:
        raise OptionError(
            "A fan chart is of one place and one init. Name the place in the forecast's "
            "coordinates, as in fan(x=735000, y=2498000), or a site, as in fan(site=3)."
        )
    return drop_distribution_coords(ds).compute()


def _nearest(ds: xr.Dataset, x: float, y: float) -> dict[Any, Any]:
    if "site" in ds.dims:
        point = ds.coords.to_dataset().isel(site=[0])
        point = point.assign_coords(x=point["x"].copy(data=[x]), y=point["y"].copy(data=[y]))
        distances = ((site_positions(ds) - site_positions(point)) ** 2).sum(axis=1)
        return {"site": np.nanargmin(distances)}
    found = {}
    for name, wanted in (("x", x), ("y", y)):
        offsets = np.atleast_1d(ds[name].values - wanted)
        offsets = wrap_longitude(offsets) if name == "x" and is_geographic(ds) else offsets
        nearest = np.sort(np.abs(offsets))[:2]
        if len(nearest) > 1 and nearest[0] > np.ptp(offsets[np.argsort(np.abs(offsets))[:2]]):
            raise OptionError(
                f"{name}={wanted:g} is off the grid, which runs from {ds[name].min().item():g} to "
                f"{ds[name].max().item():g}. Give it in the forecast's own coordinates."
            )
        found[name] = np.abs(offsets).argmin()
    return {name: index for name, index in found.items() if name in ds.dims}
