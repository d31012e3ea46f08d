"""Read zones from a vector file, a GeoDataFrame or a raster of labels, and check their ids."""

import os
import re
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.limits import check_limit
from xuncert.errors import InputError, OptionError
from xuncert.io.features import Features
from xuncert.io.read.errors import translate_read_errors
from xuncert.io.read.paths import FORMATS
from xuncert.io.urls import (
    Location,
    absolute,
)
from xuncert.messages import shortlist, suggestion

MAX_ZONES = 1_000_000

Zones: TypeAlias = Features | xr.DataArray
"""Features, or a label per cell or site with NaN outside."""
ZoneSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame | pd.Series | Zones

_ID_NAMES = (
    r"id|zone|zone_?id|site",
    r"(?!gml_)(.*_)?(id|code)|.*_?(fid|gid|geoid|objectid)|(.*_)?name",
)
"""Names of columns that hold ids: those that can mean nothing else, then those that may."""


def read_zones(source: ZoneSource, id_column: str | None = None, layer: str | None = None) -> Zones:
    """Read zones. Those that this function returned pass through unchanged.

    Args:
        source: A vector or raster file, a GeoDataFrame or GeoSeries, or a DataArray of labels.
        id_column: The attribute that names the zones. By default, see `_ids_of`.
        layer: The layer to read, of a file that has several.
    """
    file = None
    if isinstance(source, str | os.PathLike):
        file = absolute(source)
        source = _read_file(file, layer)
    if isinstance(source, xr.DataArray) and id_column is not None:
        raise OptionError("zone_id= names an attribute, and a raster has none. Leave it out.")
    if isinstance(source, Features | xr.DataArray):
        return source
    if not isinstance(source, pd.DataFrame | pd.Series):
        raise OptionError(
            "zones= takes a vector or raster file, a GeoDataFrame, or a DataArray of labels, but "
            f"got a {type(source).__name__}."
        )
    return _from_frame(source, id_column)._replace(file=str(file) if file else None)


def check_zone_count(count: int) -> None:
    check_limit(count, MAX_ZONES, "zones", "Total them in several calls.")
    if not count:
        raise InputError("There are no zones: the features or labels are empty.")


def _read_file(path: Location, layer: str | None) -> Any:
    if not path.exists():
        raise InputError(f"The zones {path} do not exist.")
    form = FORMATS.get(path.suffix.lower(), "a vector file")
    if form in ("GeoTIFF", "NetCDF", "Zarr"):
        from xuncert.io.covariates import open_covariates

        rasters = open_covariates([path])
        return rasters[_choose_layer(path, list(map(str, rasters)), layer)]
    with translate_read_errors(path, form):
        try:
            import geopandas
        except ImportError:
            raise InputError(f"{path} needs an extra: pip install 'xuncert[vector]'") from None
        if form == "Parquet" or path.suffix.lower() == ".geoparquet":
            return geopandas.read_parquet(Path(path))
        names = geopandas.list_layers(Path(path)).dropna()["name"].tolist()
        chosen = _choose_layer(path, names, layer)
        return geopandas.read_file(Path(path), layer=chosen, rows=MAX_ZONES + 1)


def _choose_layer(path: Location, names: list[str], layer: str | None) -> str:
    if not names:
        raise InputError(f"{path} holds no shapes, so it cannot serve as zones.")
    if layer is not None and layer not in names:
        raise OptionError(f"{path} has no layer {layer!r}. {suggestion(layer, names)}")
    if layer is None and len(names) > 1:
        raise InputError(
            f"{path} has several layers: {shortlist(names)}. Choose one with zone_layer= "
            "(--zone-layer)."
        )
    return layer or names[0]


def _from_frame(frame: Any, id_column: str | None) -> Features:
    import shapely

    if not hasattr(frame, "crs") or not hasattr(frame, "geometry"):
        raise InputError("The table of zones has no geometry. Pass a GeoDataFrame, or a file.")
    check_zone_count(len(frame))
    table = pd.DataFrame(index=frame.index)
    if isinstance(frame, pd.DataFrame):
        table = pd.DataFrame(frame.loc[:, frame.dtypes != "geometry"]).rename(columns=str)
    table = table.set_axis(_ids_of(table, id_column))
    shapes = np.array(frame.geometry.array, object)
    if (empty := shapely.is_missing(shapes) | shapely.is_empty(shapes)).any():
        raise InputError(
            f"The zones {shortlist(table.index[empty], 5)} have no shape. Draw or drop them."
        )
    return Features(table, shapes, frame.crs)


def _ids_of(table: pd.DataFrame, id_column: str | None) -> pd.Index:
    """The named column; else an index of the user's own; else a column that looks like ids.

    Without any of those, the zones keep their row numbers.
    """
    if id_column is not None and id_column != table.index.name:
        if id_column not in table:
            raise OptionError(
                f"The zones have no attribute {id_column!r}. {suggestion(id_column, list(table))}"
            )
        return _checked(pd.Index(table[id_column]))
    if table.index.name is not None or table.index.dtype.kind not in "iu":
        return _checked(table.index.to_flat_index())
    for pattern in _ID_NAMES:
        named = [pd.Index(table[n]) for n in table if re.fullmatch(pattern, n, re.IGNORECASE)]
        if named := [ids for ids in named if ids.notna().any()]:
            return _checked(next(filter(_are_ids, named), named[0]))
    texts = (pd.Index(table[name]) for name in table if pd.api.types.is_string_dtype(table[name]))
    return _checked(next(filter(_are_ids, texts), table.index))


def _are_ids(labels: pd.Index) -> bool:
    return bool(labels.is_unique and not labels.hasnans)


def _checked(ids: pd.Index) -> pd.Index:
    where = f"in {ids.name!r}" if ids.name else "in the index"
    fix = "name another attribute with zone_id= (--zone-id)"
    if ids.hasnans:
        raise InputError(f"{ids.isna().sum()} zone(s) have no id {where}. Fill those in, or {fix}.")
    if not ids.is_unique:
        raise InputError(
            f"The zones have repeated ids {where}: {shortlist(ids[ids.duplicated()].unique(), 5)}. "
            f"Merge the features that share an id (dissolve), or {fix}."
        )
    return plain_ids(ids)


def plain_ids(ids: pd.Index) -> pd.Index:
    """Ids as any file can hold them: whole numbers as integers, and all but numbers as text."""
    values = np.asarray(ids)
    if values.dtype.kind not in "iuf":
        return pd.Index(list(map(str, ids)), object, name=ids.name)
    return pd.Index(values.astype(np.int64) if (values % 1 == 0).all() else values, name=ids.name)
