"""Lay out results at zones, sites or hotspots as the columns of a vector layer, and style them."""

import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.crs import crs_of, grid_mappings
from xuncert.cube.distribution import drop_distribution_coords
from xuncert.cube.folds import time_order
from xuncert.cube.marks import OMITTED, TAILS_KEY, needs_more_than_quantiles
from xuncert.cube.tables import ANONYMOUS, ROW
from xuncert.errors import OutputError
from xuncert.io.features import Features, features_of
from xuncert.io.write import labels, qgis
from xuncert.io.write.place import place_of
from xuncert.io.write.qgis import QgisLayer
from xuncert.io.write.ramps import PROBABILITY, VALUE, Ramp, ramp_for, spread_of
from xuncert.io.write.raster_files import MAX_STEP_FILES, middle_level, with_relations
from xuncert.io.write.rows import rows_of

_DRAWN_FIRST = ("exceedance", "probability", "peak_probability", "forecast")
_NOT_DRAWN = ("extrapolated", "data_share", "x", "y")


class Field(NamedTuple):
    """A column of results. `title` is empty unless it gets a layer of its own in a tree."""

    name: str
    variable: str
    title: str
    units: str
    values: Any
    ramp: Ramp = VALUE


def fields_of_hotspots(ds: xr.Dataset) -> tuple[Features, list[Field]]:
    import shapely

    rows = rows_of(ds)
    shapes = shapely.from_geojson(rows.pop("geometry").to_numpy(object))
    fields = [
        Field(
            str(name),
            str(name),
            "peak probability" * (name == "peak_probability"),
            "",
            _storable(column),
            PROBABILITY,
        )
        for name, column in rows.items()
    ]
    return Features(pd.DataFrame(index=rows.index), shapes, crs_of(ds)), fields


def fields_of_sites(ds: xr.Dataset) -> tuple[Features, list[Field]]:
    import shapely

    if "site" in ds.coords and not ds["site"].ndim:
        ds = ds.expand_dims("site").assign_coords(site=ds["site"].variable.set_dims("site"))
    place, features = place_of(ds), features_of(ds)
    if features is not None:
        dim: Any = "site"
        ds = ds.drop_vars(["x", "y"], errors="ignore")
    elif place is not None and place.is_sites:
        (dim,) = ds[place.x].dims
        x, y = (ds[n].values * place.scale(a) for n, a in ((place.x, "x"), (place.y, "y")))
        points = np.where(np.isfinite(x + y), shapely.points(x, y), np.array(None))
        features = Features(pd.DataFrame(index=range(len(x))), points, place.crs)
    else:
        raise OutputError(
            "A GeoPackage holds zones, hotspots, or sites with x and y, and this has the dims "
            f"{list(ds.dims)}. Write a grid with to_geotiff(), and a table with to_csv()."
        )
    if "init" in ds.dims:
        ds = ds.isel(init=time_order(ds["init"])[-1])
    return features, _fields(ds, dim)


def _fields(ds: xr.Dataset, dim: Any) -> list[Field]:
    """A column per variable and label. A dim with one label is a column, and no part of a name."""
    is_marked = any(needs_more_than_quantiles(ds[name]) for name in ds.data_vars)
    unwanted = [*grid_mappings(ds), ANONYMOUS, ROW]
    ds = drop_distribution_coords(ds).drop_vars(unwanted, errors="ignore").compute()
    ds = ds.squeeze([d for d, size in ds.sizes.items() if size == 1 and d not in (dim, "quantile")])
    arrays = with_relations({name: ds[name] for name in ds.data_vars})
    names = sorted(arrays, key=lambda name: (*_DRAWN_FIRST, name).index(name))
    own = [name for name, each in ds.coords.items() if dim in each.dims or not each.ndim]
    fields = []
    for name in (*(n for n in own if n == dim), *names, *(n for n in own if n != dim)):
        array = arrays.get(name, ds[name])
        across = labels.in_map_order(d for d in array.dims if d != dim)
        values = array.variable.set_dims({d: ds.sizes[d] for d in (*across, dim)}).values
        parts = itertools.product(*(labels.name_parts(array[d]) for d in across))
        event = name in ("exceedance", "probability") and "threshold" in array.coords
        named = ["threshold"] * (event and not array["threshold"].ndim) + across
        drawn = {dim: _drawn_positions(array[dim]) for dim in across}
        legends, ramp = labels.legends(name, array, named), ramp_for(name, array.attrs)
        is_map = name in arrays and dim in array.dims and array.dtype.kind == "f"
        is_map = is_map and name not in _NOT_DRAWN
        for index, part, legend in zip(np.ndindex(values.shape[:-1]), parts, legends, strict=True):
            is_drawn = is_map and all(k in drawn[d] for d, k in zip(across, index, strict=True))
            title, column = (
                ", ".join(legend) * is_drawn,
                _storable(pd.Series(values[index], copy=False)),
            )
            units = labels.units_of(array)
            fields.append(
                Field("_".join([str(name), *part]), str(name), title, units, column, ramp)
            )
    return fields + [Field(TAILS_KEY, TAILS_KEY, "", "", OMITTED)] * is_marked


def _drawn_positions(coordinate: xr.DataArray) -> set[int]:
    """Of quantiles, only the level nearest to the median is drawn."""
    if coordinate.name == "quantile":
        return {middle_level(coordinate)}
    return set(
        spaced_steps(coordinate.size) if coordinate.name == "step" else range(coordinate.size)
    )


def spaced_steps(count: int) -> list[int]:
    """The positions of the steps that get a vector layer: all, or some that are evenly spaced."""
    return [round(k) for k in np.linspace(0, count - 1, min(count, MAX_STEP_FILES))]


def _storable(column: pd.Series) -> pd.Series:
    """A GeoPackage has no durations, and no dates of other calendars."""
    return column.map(labels.text_of) if column.dtype.kind in "mO" else column


def field_layers(
    fields: list[Field], features: Features, file: str, table: str | None
) -> list[QgisLayer]:
    """Style the fields, with one range of colours for all those of a variable."""
    import shapely

    drawn, layers = [field for field in fields if field.title], []
    dimension = int(shapely.get_dimensions(features.shapes).max(initial=0))
    for _, group in itertools.groupby(drawn, lambda field: field.variable):
        own = list(group)
        values = np.concatenate([field.values.to_numpy(float) for field in own])
        spread = spread_of(values[np.isfinite(values)])
        for field in own:
            style = qgis.vector_style(field.ramp, spread, field.units, field.name, dimension)
            source = qgis.VectorSource(table, field.name, features.crs)
            layer = QgisLayer(file, (table or "sites",), field.title, style, None, source)
            layers.append(layer._replace(subject=field.title))
    return layers
