"""Draw maps as the panels of a figure, with their titles."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xuncert.blocks import run, together
from xuncert.cube.evaluation import RAW
from xuncert.plot.choropleth import paint_zones
from xuncert.plot.colour_scale import ColourScale
from xuncert.plot.frame import MapFrame
from xuncert.plot.geometry import Geometry, geometry_of
from xuncert.plot.labels import caption, wrap_text
from xuncert.plot.layout import new_layout, user_layout
from xuncert.plot.selection import facets_of


class MapStyle(NamedTuple):
    """The options that every map takes."""

    ax: Axes | Sequence[Axes] | None = None
    cmap: Any = None
    vmin: float | None = None
    vmax: float | None = None
    coastlines: bool = True


class Panel(NamedTuple):
    """Axes, and the map on them with its scalar coordinates."""

    ax: Axes
    shown: xr.DataArray


class Drawing(NamedTuple):
    figure: Figure
    frame: MapFrame
    panels: list[Panel]


def split_options(options: dict[str, Any]) -> tuple[MapStyle, dict[str, Any]]:
    """The options that set the style, and the others, which select labels."""
    select = {name: value for name, value in options.items() if name not in MapStyle._fields}
    return MapStyle(**{name: options[name] for name in options.keys() - select}), select


def draw(arrays: Sequence[xr.DataArray], style: MapStyle, select: Mapping[str, Any]) -> Drawing:
    """Draw a panel for each entry of the dims left by `select`, with a colour bar per array."""
    geometry = geometry_of(arrays[0])
    variables = run(together(*map(geometry.values, facets_of(arrays, geometry.dims, select))))
    frame = MapFrame(geometry, style.coastlines)
    shapes = [variable.shape[: -len(geometry.dims)] for variable in variables]
    layout = new_layout(frame, shapes) if style.ax is None else user_layout(style.ax, shapes)
    on_figure = style.ax is None and sum(map(len, layout.groups)) > 1
    panels = []
    for variable, shape, group in zip(variables, shapes, layout.groups, strict=True):
        scale = ColourScale(variable, style.cmap, style.vmin, style.vmax)
        for ax, index in zip(group, np.ndindex(shape), strict=True):
            shown = variable[index]
            _paint(ax, frame, shown, scale)
            frame.decorate(ax, layout.width, *layout.labelled_sides(ax))
            title = [caption(shown, dim, len(shape) == 1) for dim in variable.dims[: len(shape)]]
            title += [] if on_figure else _context(variable, geometry)
            if not title and len(variables) > 1:
                title = [str(variable.name)]
            ax.set_title(
                wrap_text(", ".join(title), int(12 * layout.width)), size="medium", y=1, pad=4
            )
            panels.append(Panel(ax, shown))
        scale.add_bar(group, layout.bars_below, layout.bar_length(group))
    figure = panels[0].ax.figure.figure
    if on_figure and (context := _context(variables[0], geometry)):
        figure.suptitle(
            wrap_text(", ".join(context), int(11 * figure.get_figwidth())), size="medium"
        )
    return Drawing(figure, frame, panels)


def _context(variable: xr.DataArray, geometry: Geometry) -> list[str]:
    """The phrases of a title: what all panels share, and the colour bar does not say."""
    names = ["model", "init", "step", "time", "quantile", "evaluation"]
    if variable.attrs.get("units") == "1" and "the threshold" not in str(variable.attrs):
        names.append("threshold")
    scalars = [name for name in names if name in variable.coords and not variable[name].ndim]
    phrases = [caption(variable, name) for name in scalars]
    return [phrase for phrase in (*phrases, geometry.remark) if phrase not in ("", RAW)]


def _paint(ax: Any, frame: MapFrame, shown: xr.DataArray, scale: ColourScale) -> None:
    x, y, values = frame.eastings(frame.geometry.x), frame.geometry.y, shown.values
    colours = {"cmap": scale.colours.cmap, "norm": scale.colours.norm}
    if frame.geometry.shapes is not None:
        paint_zones(
            ax, frame.geometry.shapes, values, scale.colours, frame.eastings, frame.transform(ax)
        )
    elif frame.geometry.are_sites:
        size = float(np.clip(3000 * ax.bbox.width / ax.figure.dpi / len(x), 1.5, 36))
        edge = {"edgecolors": "0.25", "linewidths": 0.3 * (size > 12), "rasterized": len(x) > 300}
        ax.scatter(x, y, size, values, transform=frame.transform(ax), **edge, **colours)
    elif frame.is_in_data_units(ax):
        ax.pcolorfast(x, y, values, **colours)
    else:
        ax.pcolormesh(x, y, values, transform=frame.projection, rasterized=True, **colours)
    if np.isnan(values).all():
        ax.text(0.5, 0.5, "no data", ha="center", va="center", transform=ax.transAxes)
