"""Divide a Dataset into raster files: one per variable, init, step and threshold.

Such a file has a band per level. With many steps it is the other way round: a file per level, with
a band per step.
"""

import itertools
import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert.cube.crs import grid_mappings
from xuncert.cube.distribution import drop_distribution_coords
from xuncert.cube.marks import OMITTED, TAILS_KEY, needs_more_than_quantiles
from xuncert.errors import LimitError, OutputError
from xuncert.io.write import labels
from xuncert.io.write.cog import MAX_BANDS
from xuncert.io.write.place import Place
from xuncert.io.write.ramps import ramp_for

MAX_MAPS = 1_000_000
"""The most `y, x` planes of one variable that a call writes."""
MAX_STEP_FILES = 24
"""Up to this many steps, each has files of its own."""

Period = tuple[np.datetime64, np.datetime64]
_NAMED_SCALARS = ("threshold", "quantile")
_OF_AN_EVENT = ("exceedance", "extrapolated", "probability", "probability_raw", "event")
_OF_NO_EVENT = ("forecast", "predictive_sd", "residual_sd", "residual_mean", "residual_rmse")


class Plane(NamedTuple):
    """One `y, x` plane of a variable, which becomes one band.

    Attributes:
        position: Its place among the variable's planes.
        description, tags: Those of the band.
        legend: What it shows, and then its other captions.
        period: When the time slider shows it, if it has a date.
    """

    position: int
    description: str
    tags: dict[str, str]
    legend: list[str]
    period: Period | None

    @property
    def title(self) -> str:
        return ", ".join(self.legend)

    @property
    def remark(self) -> str:
        """What follows the title in the layer tree."""
        date = f" ({self.tags['valid_time']})" if "valid_time" in self.tags else ""
        return date + ", untested" * self.is_untested

    @property
    def is_untested(self) -> bool:
        return self.tags.get("tested") in ("False", "0")


class RasterFile(NamedTuple):
    """One GeoTIFF of a map series.

    Attributes:
        stem: Its name, without the suffix.
        planes: Its bands.
        level: The position of the quantile level that its style draws; 0 if there are no levels.
        band_per_step: Whether the bands are steps, and not levels.
    """

    stem: str
    planes: list[Plane]
    level: int
    band_per_step: bool

    @property
    def shown(self) -> int:
        """The position of the band that its style draws."""
        return 0 if self.band_per_step else self.level


class MapSeries:
    """All the maps of one variable. In `array`, levels vary fastest, and then steps."""

    def __init__(self, name: Hashable, array: xr.DataArray, place: Place) -> None:
        dims = labels.in_map_order(dim for dim in array.dims if dim not in (place.y, place.x))
        self.name, self.dims = name, dims
        self.array = array.transpose(*dims, place.y, place.x, transpose_coords=False)
        self.units = labels.units_of(array)
        self.ramp = ramp_for(name, array.attrs)
        self.count = math.prod(self.array.shape[:-2])
        if self.count > MAX_MAPS:
            raise LimitError(
                f"{name} has {self.count:,} maps along {dims}, past the limit of {MAX_MAPS:,}. "
                "Select fewer, or write it with to_netcdf()."
            )

    @property
    def middle_level(self) -> int:
        """The position of the level that the layer tree draws."""
        return middle_level(self.array["quantile"]) if "quantile" in self.dims else 0

    @property
    def has_many_steps(self) -> bool:
        return self.array.sizes.get("step", 1) > MAX_STEP_FILES

    @property
    def holds_classes(self) -> bool:
        """Whether the values are codes, flags or counts, which an overview must not average."""
        is_coded = {"flag_values", "flag_meanings", "flag_masks"} & self.array.attrs.keys()
        is_named = self.ramp.classes or str(self.name).endswith("most_likely")
        return bool(is_coded or is_named or self.array.dtype.kind in "biu")

    def planes(self) -> list[Plane]:
        scalars = self._scalars()
        captions = [labels.captions(self.array[dim]) for dim in (*scalars, *self.dims)]
        tags = {name: self._per_plane(name, labels.text_of) for name in self._tag_names()}
        shared = {"variable": str(self.name), "long_name": labels.title_of(self.name, self.array)}
        shared |= {k: str(v) for k, v in self.array.attrs.items() if k == "units"}
        if "flag_meanings" in self.array.attrs:
            shared["flag_meanings"] = str(self.array.attrs["flag_meanings"])
        if needs_more_than_quantiles(self.array):
            shared[TAILS_KEY] = OMITTED
        if "threshold" in self.array.coords:
            attrs = self.array["threshold"].attrs
            shared |= {f"threshold_{k}": str(attrs[k]) for k in ("relation", "units") if k in attrs}
        suffix = f" ({self.units})" if self.units else ""
        legends = labels.legends(self.name, self.array, [*scalars, *self.dims])
        named = zip(itertools.product(*captions), legends, self._periods(), strict=True)
        return [
            Plane(
                position,
                ", ".join([str(self.name), *phrases]) + suffix,
                shared | {str(name): texts[position] for name, texts in tags.items()},
                legend,
                period,
            )
            for position, (phrases, legend, period) in enumerate(named)
        ]

    def files(self, band_per_step: bool) -> Iterator[RasterFile]:
        planes, levels = self.planes(), self.array.sizes.get("quantile", 1)
        middle = self.middle_level
        is_quantiles = self.name == "forecast" and "quantile" in self.array.coords
        stem = "quantiles" if is_quantiles else labels.file_safe(self.name)
        for parts, positions in self._split("step" if band_per_step else "quantile"):
            level = positions[0] % levels if band_per_step else middle
            own = [planes[position] for position in positions]
            yield RasterFile("_".join([stem, *parts]), own, level, band_per_step)

    def _split(self, band_dim: str) -> Iterator[tuple[tuple[str, ...], list[int]]]:
        """The parts of each file's name, and the positions of its planes along `band_dim`."""
        positions = xr.Variable(self.dims, np.arange(self.count).reshape(self.array.shape[:-2]))
        others = [dim for dim in self.dims if dim != band_dim]
        rows = positions.transpose(*others, ...).values.reshape(
            -1, positions.sizes.get(band_dim, 1)
        )
        names = (labels.name_parts(self.array[name]) for name in (*self._scalars(), *others))
        starts = range(0, rows.shape[1], MAX_BANDS)
        firsts = labels.name_parts(self.array[band_dim]) if len(starts) > 1 else None
        for parts, row in zip(itertools.product(*names), rows.tolist(), strict=True):
            for start in starts:
                own = (*parts, f"from-{firsts[start]}") if firsts else parts
                yield own, row[start : start + MAX_BANDS]

    def _scalars(self) -> list[Hashable]:
        coords = self.array.coords
        return [name for name in _NAMED_SCALARS if name in coords and not coords[name].ndim]

    def _tag_names(self) -> list[Hashable]:
        """Return the coordinates that have one value per plane, and so become band tags."""
        crs = grid_mappings(self.array)
        return [
            name
            for name, variable in self.array.coords.variables.items()
            if set(variable.dims) <= set(self.dims) and name not in crs
        ]

    def _per_plane(self, name: Hashable, convert: Any) -> list[Any]:
        variable = self.array.coords.variables[name]
        converted = [convert(value) for value in variable.values.flat]
        positions = xr.Variable(variable.dims, np.arange(variable.size).reshape(variable.shape))
        sizes = {dim: self.array.sizes[dim] for dim in self.dims}
        return [converted[i] for i in positions.set_dims(sizes).values.flat]

    def _periods(self) -> list[Period | None]:
        """Show each map until the next valid time, and the last for as long as the previous."""
        dated = [name for name in ("valid_time", "time", "step") if name in self._tag_names()]
        if not dated or (dated[0] == "step" and not self._steps_are_dates()):
            return [None] * self.count
        moments = self._per_plane(dated[0], labels.moment_of)
        steps, levels = self.array.sizes.get("step", 1), self.array.sizes.get("quantile", 1)
        along = steps * levels if steps > 1 else self.count
        periods: list[Period | None] = []
        for first in range(0, self.count, along):
            run = moments[first : first + along]
            starts = np.unique(np.array([m for m in run if m is not None], "datetime64[s]"))
            last = np.diff(starts)[-1:] if len(starts) > 1 else np.timedelta64(1, "D")
            ends = dict(zip(starts, np.append(starts[1:], starts[-1:] + last), strict=True))
            periods += [None if m is None else (m, ends[m]) for m in run]
        return periods

    def _steps_are_dates(self) -> bool:
        steps = self.array["step"]
        if steps.dtype.kind in "iuf":
            return "units" not in steps.attrs and bool(((steps > 1800) & (steps < 2400)).all())
        return True


def middle_level(levels: xr.DataArray) -> int:
    """The position of the level nearest to the median."""
    return int(np.abs(levels.values - 0.5).argmin()) if levels.dtype.kind == "f" else 0


def series_in(ds: xr.Dataset, place: Place) -> list[MapSeries]:
    """Return a series for each numeric variable on the grid. Other variables are left out."""
    maps = {
        name: array
        for name, array in drop_distribution_coords(ds).data_vars.items()
        if {place.y, place.x} <= set(array.dims) and array.dtype.kind in "biuf" and array.size
    }
    if not maps:
        raise OutputError(f"None of {list(ds.data_vars)} is a map of numbers on the grid.")
    if "threshold" in ds.coords:
        maps = with_relations(maps)
    if "threshold" not in ds.dims:  # a scalar coordinate labels every variable
        beside_events = maps.keys() - set(_OF_AN_EVENT) if maps.keys() & set(_OF_AN_EVENT) else ()
        for name in {*beside_events, *(maps.keys() & set(_OF_NO_EVENT))}:
            maps[name] = maps[name].drop_vars("threshold", errors="ignore")
    names = sorted(maps, key=lambda name: name not in ("exceedance", "probability"))  # first
    return [MapSeries(name, maps[name], place) for name in names]


def with_relations(maps: dict[Hashable, xr.DataArray]) -> dict[Hashable, xr.DataArray]:
    """Put `>` or `<` on each map's threshold, from another map if it states no relation."""
    stated = {name: a.attrs["relation"] for name, a in maps.items() if "relation" in a.attrs}
    result = dict(maps)
    for name, array in maps.items():
        if stated and "threshold" in array.coords:
            threshold = array["threshold"].variable.to_base_variable().copy(deep=False)
            threshold.attrs["relation"] = stated.get(name, next(iter(stated.values())))
            result[name] = array.assign_coords(threshold=threshold)
    return result
