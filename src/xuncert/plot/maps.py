"""Maps in the data's own CRS, with a panel per step on one colour scale."""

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
from xuncert.plot.panels import Drawing, MapStyle, draw, split_options
from xuncert.plot.selection import select_shown
from xuncert.plot.series import Forecasts, forecasts_by_name
from xuncert.plot.variables import Mappable, by_name, dataset_of
from xuncert.products.thresholds import Threshold
from xuncert.verification import lazy_scores

_NUMBERED = 5
_MONTE_CARLO_MAPS = (
    ("estimate", "estimate_sd"),
    ("most_likely", "entropy"),
    ("prediction_mean", "error_sd", "prediction_sd"),  # all that version 0.1 saved
)


def field(obj: Mappable, variable: str | Sequence[str] | None = None, **options: Any) -> Figure:
    """Map any variable on a grid or at sites, with a panel per step.

    Args:
        obj: A Dataset or a DataArray.
        variable: Its name, or several, which get a colour scale each. By default, the main one.
        **options: `ax` is one axes per panel: plain, or cartopy's in any projection. `cmap`, `vmin`
            and `vmax` are as in matplotlib. `coastlines=False` leaves them out. The name of a dim
            selects by label, as in `step=2` or `init="2020-01-01"`. By default a map shows the
            latest init, the median, and six of the steps where there are over twelve.

    Returns:
        The figure.

    Example:
        >>> figure = xuncert.plot.field(xuncert.example("demo"), "observed", step=1, vmax=40)
    """
    return draw(by_name(obj, variable), *split_options(options)).figure


def exceedance(
    obj: Mappable, threshold: Threshold | None = None, below: bool = False, **options: Any
) -> Figure:
    """Map the probability of exceeding a threshold.

    Args:
        obj: A quantile forecast; or, with no threshold, anything that holds probabilities.
        threshold: In the forecast's units. Several get a row of panels each.
        below: The event is a value below the threshold.
        **options: As for `field`: `ax`, `cmap`, `vmin`, `vmax`, `coastlines`, and labels to select.

    Returns:
        The figure.

    Example:
        >>> figure = xuncert.plot.exceedance(xuncert.example("demo"), 25, step=1)
    """
    style, select = split_options(options)
    return draw([variables.chances(obj, threshold, below, select)], style, select).figure


def median(obj: Mappable, **options: Any) -> Figure:
    """Map the median of a forecast.

    Args:
        obj: A quantile forecast.
        **options: As for `field`: `ax`, `cmap`, `vmin`, `vmax`, `coastlines`, and labels to select.

    Returns:
        The figure.

    Example:
        >>> figure = xuncert.plot.median(xuncert.example("demo"), step=1, init="2020-01-01")
    """
    style, select = split_options(options)
    return draw([variables.median(obj, select)], style, select).figure


def width(obj: Mappable, interval: Sequence[float] | None = None, **options: Any) -> Figure:
    """Map the width of a forecast's interval.

    Args:
        obj: A quantile forecast.
        interval: The two quantile levels of the interval. By default 0.1 and 0.9.
        **options: As for `field`: `ax`, `cmap`, `vmin`, `vmax`, `coastlines`, and labels to select.

    Returns:
        The figure.

    Example:
        >>> figure = xuncert.plot.width(xuncert.example("demo"), (0.2, 0.8), step=1)
    """
    style, select = split_options(options)
    return draw([variables.width(obj, interval, select)], style, select).figure


def forecast(obj: Mappable, interval: Sequence[float] | None = None, **options: Any) -> Figure:
    """Map the median of a forecast together with the width of its interval.

    Args:
        obj: A quantile forecast.
        interval: The two quantile levels of the interval. By default 0.1 and 0.9.
        **options: As for `field`: `ax`, `cmap`, `vmin`, `vmax`, `coastlines`, and labels to select.

    Returns:
        The figure.

    Example:
        >>> figure = xuncert.plot.forecast(xuncert.example("demo"), step=1)
    """
    style, select = split_options(options)
    both = [variables.median(obj, select), variables.width(obj, interval, select)]
    return draw(both, style, select).figure


def residual_sd(obj: Mappable, window: int | None = None, **options: Any) -> Figure:
    """Map the standard deviation of observed minus median.

    Args:
        obj: A quantile forecast with observations, or a Dataset that holds `residual_sd`.
        window: As for `uncert.residual_sd`.
        **options: As for `field`: `ax`, `cmap`, `vmin`, `vmax`, `coastlines`, and labels to select.

    Returns:
        The figure.

    Example:
        >>> figure = xuncert.plot.residual_sd(xuncert.example("demo"), step=1)
    """
    if window is not None or "residual_sd" not in dataset_of(obj):
        ds = select_shown(as_forecast(obj), {**options, "init": slice(None)})
        obj = products.residual_maps(ds, window)
    return field(obj, "residual_sd", **options)


def score(
    obj: Mappable, name: str, interval: Sequence[float] | None = None, **options: Any
) -> Figure:
    """Map a score of each cell, over all inits and steps; with `step=`, for each of those steps.

    Args:
        obj: A forecast with observations, or maps from `uncert.scores`.
        name: The score, such as `crps` or `brier`.
        interval: The two quantile levels of the interval. By default 0.1 and 0.9.
        **options: As for `field`: `ax`, `cmap`, `vmin`, `vmax`, `coastlines`, and labels to select.

    Returns:
        The figure.

    Example:
        >>> figure = xuncert.plot.score(xuncert.example("demo"), "coverage")
    """
    if name not in dataset_of(obj):
        ds = as_forecast(obj)
        kept = [dim for dim in ("init", "step") if dim in options and dim in ds.dims]
        ds = select_shown(ds, {"init": slice(None), "step": slice(None)} | options)
        obj = lazy_scores(ds, [*kept, *space_dims(ds)], interval)
    return field(obj, name, **options)


def local_bias(calibration: Mappable, **options: Any) -> Figure:
    """Map the bias of each place, as a `regression` calibration has estimated it.

    Args:
        calibration: A result of `uncert.fit(method="regression")`.
        **options: As for `field`: `ax`, `cmap`, `vmin`, `vmax`, `coastlines`, and labels to select.

    Returns:
        The figure.

    Example:
        >>> history = xuncert.example("demo").isel(step=[0]).thin(y=4, x=4)
        >>> figure = xuncert.plot.local_bias(history.uncert.fit(method="regression"))
    """
    if "local_bias" not in dataset_of(calibration):
        raise InputError(
            "This has no local_bias. A calibration from fit(method='regression') has one; for a "
            "forecast, map the score 'bias'."
        )
    return field(calibration, "local_bias", **options)


def side_by_side(
    forecasts: Forecasts, threshold: Threshold | None = None, below: bool = False, **options: Any
) -> Figure:
    """Map each forecast's probability beside the observed event, at the latest observed init.

    Args:
        forecasts: A forecast, or a dict of several by name. One that was calibrated with
            `keep_original=True` is shown as raw and calibrated.
        threshold: In the forecast's units. Probability forecasts need none.
        below: The event is a value below the threshold.
        **options: As for `field`: `ax`, `cmap`, `vmin`, `vmax`, `coastlines`, and labels to select.

    Returns:
        The figure.

    Example:
        >>> figure = xuncert.plot.side_by_side(xuncert.example("demo"), 25, step=1)
    """
    style, select = split_options(options)
    array = variables.chances_and_event(forecasts_by_name(forecasts), threshold, below, select)
    return draw([array], style, {dim: slice(None) for dim in select if dim in array.dims}).figure


def hotspots(
    obj: Mappable,
    threshold: Threshold | None = None,
    probability: float = 0.5,
    below: bool = False,
    exposure: xr.DataArray | None = None,
    **options: Any,
) -> Figure:
    """Map a probability, with its hotspots outlined and the first five numbered by rank.

    Args:
        obj: A quantile forecast; or, with no threshold, anything that holds probabilities.
        threshold: In the forecast's units.
        probability: The least probability of a cell in a hotspot.
        below: The event is a value below the threshold.
        exposure: A map, such as of population, by which to rank the hotspots.
        **options: As for `field`: `ax`, `cmap`, `vmin`, `vmax`, `coastlines`, and labels to select.

    Returns:
        The figure.

    Example:
        >>> figure = xuncert.plot.hotspots(xuncert.example("demo"), 25, 0.8, step=1)
    """
    style, select = split_options(options)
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
    return with_legend(drawing, style, {text: handle})


def monte_carlo(
    result: xr.Dataset,
    variable: str | Sequence[str] | None = None,
    **options: Any,
) -> Figure:
    """Map a Monte-Carlo result, with its samples, and hatching where it is not applicable.

    Args:
        result: A result of `xuncert.monte_carlo`.
        variable: The name of the map to draw, or several. By default `estimate` and `estimate_sd`;
            for classes, `most_likely` and `entropy`.
        **options: As for `field`: `ax`, `cmap`, `vmin`, `vmax`, `coastlines`, and labels to select.

    Returns:
        The figure.

    Example:
        >>> rng, axis = np.random.default_rng(0), np.arange(20.0)
        >>> slope = xr.DataArray(rng.normal(size=(20, 20)), {"y": axis, "x": axis}, name="slope")
        >>> points = pd.DataFrame(rng.uniform(0, 19, (60, 3)), columns=["x", "y", "clay"])
        >>> result = xuncert.monte_carlo("linear", points, slope, "clay")
        >>> figure = xuncert.plot.monte_carlo(result, "estimate_sd")
    """
    if not {"error_sd", "most_likely"} & {*result} or result.sizes.get("step", 1) > 1:
        raise InputError(
            "plot.monte_carlo() draws the result of xuncert.monte_carlo(), and this is none. "
            "For a forecast, use plot.forecast()."
        )
    variable = variable or next((v for v in _MONTE_CARLO_MAPS if v[0] in result), "error_sd")
    timeless = result.squeeze("step") if "step" in result.dims else result
    timeless = timeless.drop_vars(["step", "evaluation"], errors="ignore")
    style, select = split_options(options)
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
    return with_legend(drawing, style, legend)


def with_legend(drawing: Drawing, style: MapStyle, legend: dict[str, Artist]) -> Figure:
    """The figure, with a legend below the maps, where it hides nothing."""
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
