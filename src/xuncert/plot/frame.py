"""The frame of a map: its projection, extent, ticks and coastlines."""

import math
from functools import cached_property
from typing import Any

import cartopy.crs as ccrs
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from xuncert.io.write.labels import units_of
from xuncert.plot.coastlines import coastlines
from xuncert.plot.geometry import Geometry
from xuncert.plot.labels import degrees, tick_text, wrap_text
from xuncert.typing import Array

NO_DATA = "#d4d4d4"
_THINNEST = 8
"""A strip longer than this many times its width is stretched across, and its label says so."""


class MapFrame:
    """The data's own CRS, for the axes of every panel.

    Attributes:
        extent: West, east, south and north, in the projection's units.
        aspect: The length of a unit of y on the page, over that of a unit of x.
        shape: The frame's width over its height.
    """

    def __init__(self, geometry: Geometry, coasts: bool = True) -> None:
        self.geometry = geometry
        self._crs = geometry.place.crs
        self._wants_coasts = coasts
        self._degrees = self._crs is not None and self._crs.is_geographic
        west, east, south, north = _extent(geometry)
        crosses = self._degrees and east > 180 and east - west < 359
        centre = 180 if west >= 0 and east <= 360 else round((west + east) / 2)
        self._meridian = centre if crosses else 0
        west, east = west - self._meridian, east - self._meridian
        aspect = 1.0
        if self._degrees:
            west, east = max(west, -180), min(east, 180)
            south, north = max(south, -90), min(north, 90)
            aspect /= max(math.cos(math.radians(south + north) / 2), 0.2)
        self.extent = west, east, south, north
        true_shape = (east - west) / (north - south) / aspect
        self.shape = float(np.clip(true_shape, 2 / _THINNEST, _THINNEST))
        self._stretch = true_shape / self.shape
        self.aspect = aspect * self._stretch

    def eastings(self, x: Array) -> Array:
        """The data's x in the projection, whose middle may be the date line."""
        x = x - self._meridian
        return np.where(x < self.extent[0] - 1e-6, x + 360, x) if self._meridian else x

    def is_in_data_units(self, ax: Axes) -> bool:
        """Whether the axes are in the data's units, and not in a projection of the user's."""
        other = getattr(ax, "projection", None)
        return other is None or self.projection is None or other is self.projection

    def transform(self, ax: Axes) -> Any:
        return ax.transData if self.is_in_data_units(ax) else self.projection

    def decorate(self, ax: Any, inches: float, left: bool, bottom: bool) -> None:
        """Set limits and coastlines of a panel `inches` wide, and ticks on the given sides."""
        ax.set_facecolor("#b8b8b8" if self.geometry.are_sites else NO_DATA)
        if hasattr(ax, "projection") and self.coasts:
            style = {"facecolor": "none", "edgecolor": "0.15", "linewidth": 0.5}
            ax.add_geometries(self.coasts, ccrs.PlateCarree(), **style)
        if not self.is_in_data_units(ax):
            return
        ax.set(xlim=self.extent[:2], ylim=self.extent[2:], aspect=self.aspect)
        ax.xaxis.set_visible(bottom)
        ax.yaxis.set_visible(left)
        if bottom:
            self._tick("x", ax.xaxis, self.extent[:2], inches)
        if left:
            self._tick("y", ax.yaxis, self.extent[2:], inches / self.shape)

    def _tick(self, name: str, axis: Any, ends: tuple[float, float], inches: float) -> None:
        label, size = self._axis_label(name)
        shift = self._meridian if name == "x" else 0

        def text(value: float, _: object = None) -> str:
            return degrees(value + shift, name) if self._degrees else tick_text(value / size)

        steps = [1, 1.5, 3, 6, 9, 10] if self._degrees and np.ptp(ends) > 100 else [1, 2, 5, 10]
        letters = max(len(text(value)) for value in MaxNLocator(4, steps=steps).tick_values(*ends))
        room = 0.08 * letters + 0.25 if name == "x" else 0.4
        bins = int(np.clip(inches / room, 1, 8 if inches > 6 else 5))
        axis.set_major_locator(MaxNLocator(bins, steps=steps, min_n_ticks=min(bins, 2)))
        axis.set_major_formatter(text)
        axis.set_tick_params(labelsize="small", length=2.5)
        if (stretch := self._stretch if name == "y" else 1 / self._stretch) > 1.05:
            label += f" stretched {stretch:.3g}\N{MULTIPLICATION SIGN}"
        axis.set_label_text(wrap_text(label.strip(), max(10, int(12 * inches))), fontsize="small")

    def _axis_label(self, name: str) -> tuple[str, float]:
        """The label of an axis, and how many of the CRS's units one unit on its ticks is."""
        if self._crs is None:
            units = units_of(self.geometry.place.axes[name])
            return f"{name} ({units or 'no CRS'})", 1
        if self._degrees:
            rotated = "rotated longitude" if name == "x" else "rotated latitude"
            return rotated if self._crs.is_derived else "", 1
        metres = self._crs.axis_info[0].unit_conversion_factor
        return f"{name} (km)", 1000 / metres

    @cached_property
    def projection(self) -> Any:
        """The CRS as a cartopy projection; None if the CRS is unknown."""
        if self._crs is None:
            return None
        if not self._degrees:
            # cartopy clips to the CRS's area of use, which many grids overstep and some lack.
            projection = ccrs.Projection(self._crs.to_wkt())
            west, east, south, north = self.extent
            reach = max(east - west, north - south) / 2
            projection.bounds = west - reach, east + reach, south - reach, north + reach
            projection.threshold = reach / 50
            return projection
        if not self._crs.is_derived:
            return ccrs.PlateCarree(self._meridian)
        pole = self._crs.to_cf()
        return ccrs.RotatedPole(
            pole["grid_north_pole_longitude"],
            pole["grid_north_pole_latitude"],
            pole.get("north_pole_grid_longitude", 0) + self._meridian,
        )

    @cached_property
    def coasts(self) -> list[Any]:
        if self._crs is None or not self._wants_coasts:
            return []
        west, east, south, north = self.extent
        return coastlines(self._crs, west + self._meridian, east + self._meridian, south, north)


def _extent(geometry: Geometry) -> tuple[float, float, float, float]:
    """A grid's outer edges; for sites, with a margin that also makes room along a transect."""
    low = np.array([np.nanmin(geometry.x), np.nanmin(geometry.y)], float)
    high = np.array([np.nanmax(geometry.x), np.nanmax(geometry.y)], float)
    if geometry.are_sites:
        side = (high - low).max() or 1.0
        margin = np.maximum(0.05 * side, (side / 3 - (high - low)) / 2)
        low, high = low - margin, high + margin
    return low[0], high[0], low[1], high[1]
