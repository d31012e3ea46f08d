"""Write results at sites, and tables of scores, as CSV or GeoJSON, a batch of rows at a time."""

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd
import xarray as xr

from xuncert.cube.crs import crs_of, parse_crs
from xuncert.cube.dims import as_dataset
from xuncert.errors import OutputError
from xuncert.io.features import features_of
from xuncert.io.write.outlines import ToDegrees, points_in_degrees, shapes_in_degrees
from xuncert.io.write.place import Place, place_of
from xuncert.io.write.rows import row_batches, with_attributes, with_index_as_columns
from xuncert.io.write.targets import Labelled, StrPath, atomic_write
from xuncert.typing import Array

_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_NEEDS_QUOTES = re.compile('[,"\r\n]')
_PLAIN_NUMBERS = "fd" + np.typecodes["AllInteger"]
_SHAPES_AT_ONCE = 256
_Geometries = Callable[[pd.DataFrame], Iterable[str]]
"""From a batch of rows to the GeoJSON geometry of each."""


def to_csv(table: pd.DataFrame | Labelled, path: StrPath) -> list[Path]:
    """Save a table, with a `'` before any text that a spreadsheet would run as a formula."""
    source = None if isinstance(table, pd.DataFrame) else table
    with atomic_write(path, source) as draft, draft.open("w", encoding="utf-8", newline="") as out:
        for number, rows in enumerate(_with_zone_attributes(_with_dates_as_text(table))):
            if not number:
                out.write(_csv_lines([[_csv_field(name)] for name in rows]))
            out.write(_csv_lines([_csv_fields(column) for _, column in rows.items()]))
    return [Path(path)]


def to_geojson(obj: pd.DataFrame | Labelled, path: StrPath, crs: Any = None) -> list[Path]:
    """Save a feature for each row, in longitude and latitude as GeoJSON requires.

    Args:
        obj: Sites or cells, or a table with the columns `x` and `y`. A `geometry` of GeoJSON
            mappings or texts, as hotspots have, takes the place of the points.
        path: The file to write.
        crs: The CRS of the coordinates, if `obj` states none.
    """
    source = None if isinstance(obj, pd.DataFrame) else obj
    batches = _with_zone_attributes(obj)
    first = next(batches)
    geometries, separator = _geometries(obj, first.columns, crs), ""
    with atomic_write(path, source) as draft, draft.open("w", encoding="utf-8") as out:
        out.write('{"type":"FeatureCollection","features":[\n')
        for rows in itertools.chain([first], batches):
            records = _records(rows.drop(columns="geometry", errors="ignore"))
            for shape, properties in zip(geometries(rows), records, strict=False):
                out.write(
                    f'{separator}{{"type":"Feature","geometry":{shape},"properties":{properties}}}'
                )
                separator = ",\n"
        out.write("\n]}\n")
    return [Path(path)]


def _with_zone_attributes(obj: pd.DataFrame | Labelled) -> Iterator[pd.DataFrame]:
    zones = None if isinstance(obj, pd.DataFrame) else features_of(obj)
    for rows in row_batches(obj):
        yield rows if zones is None else with_attributes(rows, zones.table.loc[rows["site"]])


def _geometries(obj: pd.DataFrame | Labelled, columns: pd.Index, crs: Any) -> _Geometries:
    is_table = isinstance(obj, pd.DataFrame)
    if not isinstance(obj, pd.DataFrame) and (zones := features_of(obj)) is not None:
        texts = _outline_texts(zones.shapes, _to_degrees(zones.crs or crs))
        return lambda rows: (texts[k] for k in zones.table.index.get_indexer(rows["site"]))
    if "geometry" in columns:
        transform = _to_degrees(crs or obj.attrs.get("crs") or (None if is_table else crs_of(obj)))
        return lambda rows: _outline_texts(rows["geometry"], transform)
    if isinstance(obj, pd.DataFrame):
        numbers = next(row_batches(obj)).select_dtypes("number")
        ds = xr.Dataset(coords={name: (" ", column.to_numpy()) for name, column in numbers.items()})
    else:
        ds = as_dataset(obj)
    if (place := place_of(ds)) is None:
        raise OutputError(
            "GeoJSON needs the coordinates x and y, or longitude and latitude, and this has "
            f"{list(columns)}. Write it with to_csv()."
        )
    return partial(_point_texts, place, _to_degrees(crs or place.crs or obj.attrs.get("crs")))


def _outline_texts(shapes: Iterable[Any], transform: ToDegrees) -> list[str]:
    return [
        text
        for part in _short_runs(shapes)
        for text in map(_json, shapes_in_degrees(part, transform))
    ]


def _short_runs(shapes: Iterable[Any]) -> Iterator[list[Any]]:
    """A few shapes at a time: together they convert quickly, but as lists they take much memory."""
    remaining = iter(shapes)
    return iter(lambda: list(itertools.islice(remaining, _SHAPES_AT_ONCE)), [])


def _json(value: Any) -> str:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def _point_texts(place: Place, transform: ToDegrees, rows: pd.DataFrame) -> list[str]:
    x, y = (rows[n].to_numpy(float) * place.scale(a) for n, a in ((place.x, "x"), (place.y, "y")))
    pairs = points_in_degrees(x, y, transform)
    lons, lats = map(_json_numbers, pairs.T)
    known: Any = np.isfinite(pairs).all(axis=1)
    return [
        f'{{"type":"Point","coordinates":[{lon},{lat}]}}' if is_known else "null"
        for lon, lat, is_known in zip(lons, lats, known.tolist(), strict=True)
    ]


def _to_degrees(crs: Any) -> Any:
    import pyproj

    if crs is None:
        raise OutputError(
            "GeoJSON is in longitude and latitude, and these coordinates have no CRS to convert "
            'from. Pass crs=, as in crs="EPSG:32633", or write them with to_csv().'
        )
    try:
        return pyproj.Transformer.from_crs(crs, parse_crs("OGC:CRS84"), always_xy=True).transform
    except pyproj.exceptions.ProjError as error:
        raise OutputError(f"crs={crs!r} gives no longitude and latitude: {error}") from error


def _records(frame: pd.DataFrame) -> list[str]:
    """Format each row as a JSON object, with null for missing and infinite values."""
    options = {"date_format": "iso", "date_unit": "s", "default_handler": str}
    text = frame.to_json(orient="records", lines=True, double_precision=15, **options)
    return list(text.splitlines()) if len(frame.columns) else ["{}"] * len(frame)


def _json_numbers(values: Array) -> list[str]:
    """The shortest text that reads back as each number; `null` if it is not finite."""
    native = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    return _json(native)[1:-1].split(",") if len(values) else []


def _csv_lines(columns: list[list[str]]) -> str:
    """pandas and the `csv` module would take several times as long over a large table."""
    lines = map(",".join, zip(*columns, strict=True))
    return "".join((line or '""') + os.linesep for line in lines)  # readers skip an empty line


def _csv_fields(column: pd.Series) -> list[str]:
    if not (isinstance(column.dtype, np.dtype) and column.dtype.char in _PLAIN_NUMBERS):
        objects = column.to_numpy(object, copy=True, na_value="")
        is_text = pd.api.types.infer_dtype(objects) == "string"  # labels, which repeat
        return list(map(cache(_csv_field) if is_text else _csv_field, objects))
    values = column.to_numpy()
    texts = _json_numbers(values)
    for row in np.flatnonzero(~np.isfinite(values)).tolist():
        texts[row] = "" if np.isnan(values[row]) else str(values[row])
    return texts


def _with_dates_as_text(obj: pd.DataFrame | Labelled) -> pd.DataFrame | xr.Dataset:
    """Format each whole column at once, or a batch of midnights alone would lose their times."""
    if isinstance(obj, pd.DataFrame):
        table = with_index_as_columns(obj)
        for position, dtype in enumerate(table.dtypes):
            if dtype.kind in "Mm":
                table.isetitem(position, _date_texts(table.iloc[:, position]))
        return table
    ds = as_dataset(obj)
    stacked = [dim for dim in ds.dims if dim in ds.xindexes and ds.xindexes.is_multi(dim)]
    dates = {
        name: (variable.dims, _date_texts(variable.values.ravel()).reshape(variable.shape))
        for name, variable in ds.variables.items()
        if variable.dtype.kind in "Mm" and not {*variable.dims} & {*stacked}
    }
    return ds.assign(dates)


def _date_texts(dates: Any) -> Array:
    codes, distinct = pd.factorize(dates)
    texts: Array = np.array([*pd.Index(distinct).astype(str), ""], object)[codes]  # NaT has -1
    return texts


def _csv_field(value: Any) -> str:
    text = f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA) else str(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
