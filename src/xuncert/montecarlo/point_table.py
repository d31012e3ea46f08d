"""Read a table of points: its columns by name, and its coordinates in the wanted CRS."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.crs import crs_of, parse_crs, transform_points, with_crs
from xuncert.cube.intake.names import AXIS_NAMES, LONGITUDES, bracketed_units, plain_name
from xuncert.cube.missing import without_missing
from xuncert.errors import InputError, OptionError
from xuncert.messages import did_you_mean, shortlist
from xuncert.montecarlo.variables import as_numbers


def has_column(table: pd.DataFrame, name: str) -> bool:
    return bool(matching_columns(table, name))


def read_column(table: pd.DataFrame, name: str, argument: str) -> xr.DataArray:
    """Read a column along `site`. Unless `name` matches exactly, ignore case, spaces and units.

    `argument` names the user's option, for the error message.
    """
    found = matching_columns(table, name)
    if len(found) > 1:
        raise InputError(f"The table has {len(found)} columns named {name!r}. Keep one of them.")
    if not found:
        raise InputError(
            f"{argument} names {name!r}, which is not among the table's columns: "
            f"{shortlist(table.columns, 40)}.{did_you_mean(name, table.columns)}"
        )
    series = table.iloc[:, found[0]]
    if isinstance(series.dtype, pd.CategoricalDtype):
        numeric = pd.api.types.is_numeric_dtype(series.cat.categories)
        values = series.to_numpy(np.float64 if numeric else object, na_value=np.nan)
        return xr.DataArray(values, dims="site", attrs={"flag_values": series.cat.categories})
    attrs = {"units": units} if (units := bracketed_units(series.name)) else {}
    if pd.api.types.is_numeric_dtype(series):
        numbers = series.to_numpy(np.float64, na_value=np.nan)
        column = xr.DataArray(numbers, dims="site", attrs=attrs)
    else:
        column = xr.DataArray(series.to_numpy(), dims="site")
    if argument == "coordinates=":  # -9999 m is a place
        return column
    return without_missing(column, name, table.attrs.get("nodata"))


def table_sites(
    table: pd.DataFrame, coordinates: Sequence[str] | None, crs: Any, like: xr.Dataset | None = None
) -> xr.Dataset:
    """Read the rows' coordinates as `x` and `y`, in the CRS of `like`. Empty if there are none.

    Without `crs`, columns named for longitude and latitude are WGS 84, and any others are taken
    to be in the CRS of `like` already.
    """
    stated = None if crs is None else parse_crs(crs)
    wanted = None if like is None else crs_of(like)
    likely = stated or wanted
    names = _coordinate_columns(table, coordinates, bool(likely and likely.is_geographic))
    if names is None:
        return xr.Dataset()
    x, y = (as_numbers(read_column(table, name, "coordinates="), name).values for name in names)
    in_degrees = np.sum((np.abs(x) > 360) | (np.abs(y) > 90)) < len(x) / 2
    if stated is None and in_degrees and plain_name(names[0]) in LONGITUDES:
        stated = wanted if wanted and wanted.is_geographic else parse_crs("EPSG:4326")
    if stated and wanted and stated != wanted:
        x, y = transform_points(x, y, stated, wanted)
    sites = xr.Dataset(coords={"x": ("site", x), "y": ("site", y)})
    known = wanted or stated
    return with_crs(sites, "x", known.to_wkt() if known else None)


def located_sites(
    table: pd.DataFrame, coordinates: Sequence[str] | None, crs: Any, like: xr.Dataset | None
) -> xr.Dataset:
    """`table_sites`, for a table that must have coordinates."""
    sites = table_sites(table, coordinates, crs, like)
    if "x" not in sites.coords:
        raise InputError(
            f"The points need coordinates, and their columns are {list(table.columns[:40])}. "
            "Name the two with coordinates=, east first."
        )
    return sites


def row_labels(table: pd.DataFrame) -> pd.Index:
    """The table's index if its labels are unique, and else the row numbers."""
    usable = table.index.is_unique and table.index.nlevels == 1
    return table.index if usable else pd.RangeIndex(len(table))


def _coordinate_columns(
    table: pd.DataFrame, coordinates: Sequence[str] | None, degrees_first: bool
) -> Sequence[str] | None:
    if coordinates is not None:
        if isinstance(coordinates, str) or len(coordinates) != 2:
            raise OptionError(
                f"coordinates= takes two columns, east first, as in ('x', 'y'): {coordinates!r}"
            )
        return coordinates
    x, y = ([name for name in AXIS_NAMES[axis] if has_column(table, name)] for axis in ("x", "y"))
    if not x or not y:
        return None
    return (x[-1], y[-1]) if degrees_first else (x[0], y[0])


def matching_columns(table: pd.DataFrame, name: str) -> list[int]:
    labels = list(enumerate(map(str, table.columns)))
    exact = [i for i, label in labels if label == name]
    return exact or [i for i, label in labels if plain_name(label) == plain_name(name)]
