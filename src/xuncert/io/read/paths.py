"""Expand paths to files, and detect their formats."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import xarray as xr

from xuncert.errors import InputError
from xuncert.io.urls import (
    ZARR_MARKS,
    Location,
    Url,
    absolute,
    locate,
)

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

FORMATS = {
    **dict.fromkeys((".nc", ".nc4", ".cdf", ".netcdf", ".h5", ".hdf5"), "NetCDF"),
    **dict.fromkeys((".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2"), "GRIB"),
    **dict.fromkeys((".tif", ".tiff"), "GeoTIFF"),
    **dict.fromkeys((".csv", ".tsv", ".txt"), "CSV"),
    **dict.fromkeys((".parquet", ".pq"), "Parquet"),
    ".zarr": "Zarr",
    **dict.fromkeys((".xlsx", ".xlsm"), "Excel"),
    ".gpkg": "GeoPackage",
    ".shp": "shapefile",
    **dict.fromkeys((".geojson", ".json"), "GeoJSON"),
}
_FORMAT_NAMES = " or ".join(", ".join(dict.fromkeys(FORMATS.values())).rsplit(", ", 1))
VECTORS = ("GeoPackage", "shapefile", "GeoJSON")
TABLES = ("CSV", "Parquet", "Excel", *VECTORS)
_OFTEN_BESIDE_DATA = ("Excel", *VECTORS)
"""Formats that are read from a folder only if it holds no other, as they may be notes or zones."""
_SIGNATURES = {
    **dict.fromkeys((b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF"), "NetCDF"),
    **dict.fromkeys((b"II*\x00", b"MM\x00*", b"II+\x00", b"MM\x00+"), "GeoTIFF"),
    b"GRIB": "GRIB",
    b"PAR1": "Parquet",
    **dict.fromkeys((b"xmln", b"cpt:"), "CPT"),
}
_SIDECARS = (".aux.xml", ".ovr", ".qml", ".tfw", ".prj", ".idx", ".shx", ".dbf", ".cpg", ".qix")


def input_files(paths: Paths) -> list[Location]:
    """Expand a path, a glob, a folder or a list of these to absolute paths and URLs.

    A list keeps its order. The files of a glob or folder are sorted by name, with 2 before 10.
    """
    named = [paths] if isinstance(paths, str) or not isinstance(paths, Iterable) else list(paths)
    is_data = isinstance(paths, xr.Dataset | pd.DataFrame)  # iterable, but no list of paths
    if is_data or not named or not all(isinstance(name, str | os.PathLike) for name in named):
        raise InputError(
            f"Expected a path, a glob or a list of paths, but got a {type(paths).__name__} with "
            "none. For data in memory, use as_forecast()."
        )
    return list(dict.fromkeys(file for name in named for file in _expand(locate(name))))


def format_of(path: Location) -> str:
    """Detect a file's format from its first bytes, or else from its name."""
    if path.is_dir():
        return "Zarr"
    with path.open("rb") as file:
        start = file.read(4)
    if not start:
        raise InputError(f"{path} is empty.")
    if found := _SIGNATURES.get(start) or format_by_name(path):
        return found
    raise InputError(
        f"{path} is not {_FORMAT_NAMES}. Save it as one of those; "
        "a text table needs a name that ends in .csv, .tsv or .txt."
    )


def format_by_name(path: Location) -> str | None:
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _expand(name: Location) -> list[Location]:
    path = absolute(name)
    found: list[Location]
    if not _exists(path):
        found = [match for match in _matches(name) if not match.name.endswith(_SIDECARS)]
        is_glob = name.is_glob if isinstance(name, Url) else glob.has_magic(str(name))
        fault = "matches no file" if is_glob else "does not exist"
    elif path.is_dir() and not _is_zarr(path):
        found = _data_files(path)
        fault = f"holds no {_FORMAT_NAMES} file"
    else:
        return [path]
    if not found:
        raise InputError(f"{name} {fault}.")
    return sorted(found, key=_natural_sort_key)


def _data_files(folder: Location) -> list[Location]:
    """The files of a folder that hold data. Among grids, a packed table is taken for an archive."""
    forms = {p: format_by_name(p) for p in folder.iterdir() if p.name[0] not in ".~"}
    plain = [p for p in forms if p.suffix.lower() in FORMATS]
    data = [p for p in plain if forms[p] not in _OFTEN_BESIDE_DATA]
    if all(forms[p] == "CSV" for p in data):
        names = {p.name for p in data}
        data += [
            p for p in forms if p.suffix == ".gz" and forms[p] == "CSV" and p.stem not in names
        ]
    return data or plain


def _exists(path: Location) -> bool:
    if isinstance(path, Url):
        return "*" not in str(path) and path.exists()
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises on a name that is too long)


def _matches(pattern: Location) -> Sequence[Location]:
    if isinstance(pattern, Url):
        found = pattern.matches() if pattern.is_glob else []
        return [url for url in found if not url.name.startswith(".")]
    names = glob.glob(str(pattern.expanduser()), recursive=True)  # noqa: PTH207
    return [Path(name).absolute() for name in names]


def _is_zarr(folder: Location) -> bool:
    return folder.suffix == ".zarr" or any((folder / mark).exists() for mark in ZARR_MARKS)


def _natural_sort_key(path: Location) -> list[str]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
