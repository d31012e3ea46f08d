"""Draw over a map: sample points, hatching, outlines and ranks.

All but `add_ranks` return a handle for the legend.
"""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke

from xuncert.plot.choropleth import outline_zones
from xuncert.plot.frame import MapFrame
from xuncert.plot.geometry import MAX_SITES
from xuncert.typing import Array

_HATCH: dict[str, Any] = {"hatch": "//////", "fill": False, "linewidth": 0, "edgecolor": "0.1"}
_OUTLINE: dict[str, Any] = {"color": "black", "linewidth": 0.9}


def add_points(ax: Axes, frame: MapFrame, x: Array, y: Array) -> Artist:
    """Mark the sample points. The more there are, the smaller they are drawn."""
    size = float(np.clip(40 / np.sqrt(len(x)), 0.9, 3.5))
    every = 1 + len(x) // MAX_SITES
    style: dict[str, Any] = {"linestyle": "", "marker": "o", "color": "black", "mec": "white"}
    points = frame.eastings(x[::every]), y[::every]
    ax.plot(
        *points, ms=size, mew=size / 8, transform=frame.transform(ax), rasterized=size < 1, **style
    )
    return Line2D([], [], markersize=4, **style)


def add_hatching(ax: Axes, frame: MapFrame, marked: Array) -> Artist:
    """Hatch the marked cells, as a rectangle for each run along a row. Cross out marked sites."""
    x, y = frame.eastings(frame.geometry.x), frame.geometry.y
    if frame.geometry.are_sites:
        return ax.plot(x[marked], y[marked], "kx", ms=4, mew=0.6, transform=frame.transform(ax))[0]
    rows, ends = np.nonzero(np.diff(marked, axis=1, prepend=False, append=False))
    west, east = x[ends[::2]], x[ends[1::2]]
    south, north = y[rows[::2]], y[rows[::2] + 1]
    corners = np.array([[west, south], [east, south], [east, north], [west, north]])
    if len(rows):
        path = Path.make_compound_path_from_polys(corners.transpose(2, 0, 1))
        for style in ({"color": "white", "alpha": 0.3, "linewidth": 0}, _HATCH):  # visible on dark
            ax.add_artist(PathPatch(path, transform=frame.transform(ax), zorder=1.5, **style))
    return Patch(**_HATCH)


def add_outline(ax: Axes, frame: MapFrame, marked: Array) -> Artist:
    """Outline the marked cells as areas. Ring marked sites."""
    x, y = frame.eastings(frame.geometry.x), frame.geometry.y
    if (shapes := frame.geometry.shapes) is not None:
        outline_zones(ax, shapes[marked], frame.eastings, frame.transform(ax))
        return Line2D([], [], **_OUTLINE)
    if frame.geometry.are_sites:
        rings: dict[str, Any] = {"markersize": 7, "markerfacecolor": "none", "markeredgewidth": 0.6}
        return ax.plot(x[marked], y[marked], "ko", transform=frame.transform(ax), **rings)[0]
    j, i = np.nonzero(np.diff(marked, axis=1, prepend=False, append=False))
    upright = [[x[i], y[j]], [x[i], y[j + 1]]]
    j, i = np.nonzero(np.diff(marked, axis=0, prepend=False, append=False))
    level = [[x[i], y[j]], [x[i + 1], y[j]]]
    edges = list(np.concatenate([upright, level], axis=-1).transpose(2, 0, 1))
    style: dict[str, Any] = _OUTLINE | {"capstyle": "projecting", "rasterized": len(edges) > 5000}
    ax.add_collection(LineCollection(edges, transform=frame.transform(ax), **style), autolim=False)
    return Line2D([], [], **_OUTLINE)


def add_ranks(ax: Axes, frame: MapFrame, hotspots: xr.Dataset) -> None:
    """Number the hotspots at their centres, except where a higher rank would be covered."""
    west, east, *_ = frame.extent
    room = 0.06 * (east - west) / max(frame.shape / 2, 1)
    style: dict[str, Any] = {"ha": "center", "va": "center", "size": "small", "weight": "bold"}
    style["path_effects"] = [withStroke(linewidth=2.5, foreground="white")]
    cells = len(frame.geometry.x) * len(frame.geometry.y) * np.prod(frame.geometry.strides)
    small = (hotspots["n_cells"].values < 0.003 * cells) | frame.geometry.are_sites
    centres = frame.eastings(hotspots["x"].values) + 1j * frame.aspect * hotspots["y"].values
    for k, (centre, rank) in enumerate(zip(centres, hotspots["rank"].values, strict=True)):
        if (np.abs(centres[:k] - centre) > room).all():
            place = centre.real, centre.imag / frame.aspect
            lift = (0, 9 if small[k] else 0)  # or the number would hide the hotspot
            ax.annotate(str(rank), place, lift, frame.transform(ax), "offset points", **style)
