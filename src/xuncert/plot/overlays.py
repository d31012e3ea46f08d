"""What is drawn over a map: sample points, hatching and outlines."""

from typing import Any

import numpy as np
import shapely
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke

from xuncert.plot.frame import Frame
from xuncert.plot.geometry import MOST_SITES
from xuncert.stats.jit import Array

_HATCH: dict[str, Any] = {
    "hatch": "//////",
    "facecolor": (1, 1, 1, 0.35),
    "linewidth": 0,
    "edgecolor": "0.1",
}
_OUTLINE: dict[str, Any] = {"color": "black", "linewidth": 0.9}
_NUMBERED = 5


def add_points(ax: Axes, frame: Frame, x: Array, y: Array) -> Artist:
    """Returns a handle for the legend, as the others here do."""
    size, every = float(np.clip(40 / np.sqrt(len(x)), 0.9, 3.5)), 1 + len(x) // MOST_SITES
    style: dict[str, Any] = {"linestyle": "", "marker": "o", "color": "black", "mec": "white"}
    points = frame.eastings(x[::every]), y[::every]
    ax.plot(
        *points, ms=size, mew=size / 8, transform=frame.transform(ax), rasterized=size < 1, **style
    )
    return Line2D([], [], markersize=4, **style)


def add_hatching(ax: Axes, frame: Frame, marked: Array) -> Artist:
    """Over the marked cells, a rectangle for each run along a row. Sites are crossed out."""
    x, y = frame.eastings(frame.geometry.x), frame.geometry.y
    if frame.geometry.kind != "grid":
        return ax.plot(x[marked], y[marked], "kx", ms=4, mew=0.6, transform=frame.transform(ax))[0]
    rows, ends = np.nonzero(np.diff(marked, axis=1, prepend=False, append=False))
    west, east, south, north = x[ends[::2]], x[ends[1::2]], y[rows[::2]], y[rows[::2] + 1]
    corners = np.array([[west, south], [east, south], [east, north], [west, north]])
    if len(rows):
        path = Path.make_compound_path_from_polys(corners.transpose(2, 0, 1))
        ax.add_artist(PathPatch(path, transform=frame.transform(ax), zorder=1.5, **_HATCH))
    return Patch(**_HATCH)


def add_hotspots(ax: Axes, frame: Frame, hotspots: xr.Dataset) -> Artist:
    """Their outlines, or rings round their sites, with the ranks of the first few."""
    transform, gap = frame.transform(ax), np.full((1, 2), np.nan)
    shapes = shapely.from_geojson(hotspots["geometry"].values.astype(object))
    style = _OUTLINE
    if frame.geometry.kind == "sites":
        style = style | {"linestyle": "", "marker": "o", "mfc": "none", "ms": 7, "mew": 0.7}
    else:
        shapes = shapely.get_rings(shapely.get_parts(shapes))
    lines = map(shapely.get_coordinates, shapes)
    x, y = np.concatenate([gap, *(part for line in lines for part in (line, gap))]).T
    ax.plot(frame.eastings(x), y, transform=transform, **style)
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for spot in _apart(frame, hotspots):
        ax.text(*spot, ha="center", va="center", size="small", weight="bold",
                path_effects=halo, transform=transform)  # fmt: skip
    return Line2D([], [], **style)


def _apart(frame: Frame, hotspots: xr.Dataset) -> list[tuple[float, float, str]]:
    """The centres and ranks of the first few, but for any that would print over an earlier one."""
    west, east, *_ = frame.extent
    first = hotspots.isel(hotspot=slice(_NUMBERED))
    kept: list[tuple[float, float, str]] = []
    for x, y, rank in zip(
        frame.eastings(first.x.values), first.y.values, first["rank"].values, strict=True
    ):
        gaps = (np.hypot(x - other[0], (y - other[1]) * frame.aspect) for other in kept)
        if all(gap > 0.06 * (east - west) / max(frame.shape / 2, 1) for gap in gaps):
            kept.append((x, y, str(rank)))
    return kept
