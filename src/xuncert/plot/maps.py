"""Maps, in the data's own CRS, with a panel per step on one colour scale.

Each returns its figure, and takes these options:

- `ax=`: axes to draw on, one for each panel. They may be plain, or cartopy's in any projection.
- `cmap=`, `vmin=`, `vmax=`: as in matplotlib.
- `coastlines=False`: leave them out, even where cartopy has its files.
- A dim's name selects by label, as in `step=2` or `init="2020-01-01"`. Unless told, a map shows
  the latest init and the median, and six of the steps where there are over twelve.
"""

from collections.abc import Sequence
from typing import Any

import xarray as xr
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from xuncert import blocks, products
from xuncert.cube.dims import space_dims
from xuncert.cube.model import as_forecast
from xuncert.errors import InputError
from xuncert.plot import overlays, variables
from xuncert.plot.labels import per_cent
from xuncert.plot.panels import Drawing, Style, draw, styled
from xuncert.plot.selection import needed
from xuncert.plot.series import Forecasts, named
from xuncert.plot.variables import Mappable, by_name, dataset_of
from xuncert.products.thresholds import Threshold
from xuncert.verification import lazy_scores

_NUMBERED = 5


def field(obj: Mappable, variable: str | Sequence[str] | None = None, **options: Any) -> Figure:
    """Any variable on a grid or at sites. Several get a colour scale each."""
    return draw(by_name(obj, variable), *styled(options)).figure


def exceedance(
    obj: Mappable, threshold: Threshold | None = None, below: bool = False, **options: Any
) -> Figure:
    """The probability of passing `threshold`; without one, the probability that `obj` holds."""
    style, select = styled(options)
    return draw([variables.chances(obj, threshold, below, select)], style, select).figure


def median(obj: Mappable, **options: Any) -> Figure:
    """The forecast's median."""
    style, select = styled(options)
    return draw([variables.median(obj, select)], style, select).figure


def width(obj: Mappable, interval: Sequence[float] | None = None, **options: Any) -> Figure:
    """The width of the forecast's interval, which is 0.1 to 0.9 unless told."""
    style, select = styled(options)
    return draw([variables.width(obj, interval, select)], style, select).figure


def forecast(obj: Mappable, interval: Sequence[float] | None = None, **options: Any) -> Figure:
    """The median and the interval's width together."""
    style, select = styled(options)
    both = [variables.median(obj, select), variables.width(obj, interval, select)]
    return draw(both, style, select).figure


def residual_sd(obj: Mappable, window: int | None = None, **options: Any) -> Figure:
    """The SD of observed minus median: the map that `obj` holds, or else that of its forecast."""
    if window is not None or "residual_sd" not in dataset_of(obj):
        ds = needed(as_forecast(obj), {**options, "init": slice(None)})
        obj = products.residual_maps(ds, window)
    return field(obj, "residual_sd", **options)


def score(
    obj: Mappable, name: str, interval: Sequence[float] | None = None, **options: Any
) -> Figure:
    """A score of each cell, over all inits and steps; with `step=`, for each of those steps."""
    if name not in dataset_of(obj):
        ds = as_forecast(obj)
        kept = [dim for dim in ("init", "step") if dim in options and dim in ds.dims]
        ds = needed(ds, {"init": slice(None), "step": slice(None)} | options)
        obj = lazy_scores(ds, [*kept, *space_dims(ds)], interval)
    return field(obj, name, **options)


def local_bias(calibration: Mappable, **options: Any) -> Figure:
    """The bias that a `regression` calibration ties to each place, beside its other terms."""
    if "local_bias" not in dataset_of(calibration):
        raise InputError(
            "This has no local_bias. A calibration from fit(method='regression') has one; for a "
            "forecast, map the score 'bias'."
        )
    return field(calibration, "local_bias", **options)


def side_by_side(
    forecasts: Forecasts, threshold: Threshold | None = None, below: bool = False, **options: Any
) -> Figure:
    """The probability from each forecast, beside whether the event happened.

    It shows the latest init that was observed. A forecast that was calibrated with
    `keep_original=True` gives raw, calibrated and observed.
    """
    style, select = styled(options)
    array = variables.chances_and_event(named(forecasts), threshold, below, select)
    return draw([array], style, {dim: slice(None) for dim in select if dim in array.dims}).figure


def hotspots(
    obj: Mappable,
    threshold: Threshold | None = None,
    probability: float = 0.5,
    below: bool = False,
    exposure: xr.DataArray | None = None,
    **options: Any,
) -> Figure:
    """The probability, with its hotspots outlined and the first five numbered by rank."""
    style, select = styled(options)
    chances = variables.chances(obj, threshold, below, select)
    drawing = draw([chances], style, select)
    for ax, shown in drawing.panels:
        labels = {dim: shown[dim].values[()] for dim in chances.dims if dim in shown.coords}
        one = chances.sel(labels).expand_dims("step").to_dataset(name="probability")
        at_risk = one["probability"].isel(step=0) >= float(probability)
        plans = (
            products.hotspots_plan(one, None, probability, False, exposure, _NUMBERED),
            drawing.frame.geometry.values(at_risk),
        )
        spots, share = blocks.run(blocks.together(*plans))
        handle = overlays.add_outline(ax, drawing.frame, share.values > 0)
        overlays.add_ranks(ax, drawing.frame, spots)
    text = f"hotspots, by rank: a probability of {per_cent(probability)} or more"
    return _with_legend(drawing, style, {text: handle})


def monte_carlo(
    result: xr.Dataset,
    variable: str | Sequence[str] = ("prediction_mean", "error_sd", "prediction_sd"),
    **options: Any,
) -> Figure:
    """Maps from `monte_carlo`, with the sample points, and hatching where it is not applicable."""
    if "error_sd" not in result or result.sizes.get("step", 1) > 1:
        raise InputError(
            "plot.monte_carlo() draws the result of xuncert.monte_carlo(), and this is none. "
            "For a forecast, use plot.forecast()."
        )
    timeless = result.squeeze({"step"} & {*result.dims}).drop_vars(
        ["step", "evaluation"], errors="ignore"
    )
    style, select = styled(options)
    drawing = draw(by_name(timeless, variable), style, select)
    frame, legend = drawing.frame, {}
    if "applicable" in result and {*frame.geometry.dims} == {*result["applicable"].dims}:
        outside = blocks.run(frame.geometry.values(result["applicable"])).values < 0.5
        for ax, shown in drawing.panels if outside.any() else ():
            marked = outside & shown.notnull().values
            legend["outside the area of applicability"] = overlays.add_hatching(ax, frame, marked)
    if "site_x" in result.variables and not frame.geometry.are_sites:
        for ax, _ in drawing.panels:
            points = result["site_x"].values, result["site_y"].values
            legend["sample points"] = overlays.add_points(ax, frame, *points)
    return _with_legend(drawing, style, legend)


def _with_legend(drawing: Drawing, style: Style, legend: dict[str, Artist]) -> Figure:
    """Below the maps, where it hides nothing."""
    entries = list(legend.values()), list(legend)
    look: dict[str, Any] = {"fontsize": "small", "frameon": False}
    if legend and style.ax is None:
        drawing.figure.legend(*entries, loc="outside lower center", ncols=2, **look)
    elif legend:
        ax = drawing.panels[-1].ax
        below = offset_copy(ax.transAxes, drawing.figure, y=-0.45)
        ax.legend(
            *entries, loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=below, **look
        )
    return drawing.figure
