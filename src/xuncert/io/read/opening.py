"""Define `open_forecast`, which turns paths into a forecast in the data model."""

import contextlib
import os
import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd
import xarray as xr

from xuncert.cube.hints import Hints, document_hints
from xuncert.cube.intake.columns import column_role
from xuncert.cube.intake.layouts import CRS
from xuncert.cube.intake.names import hints_for, names_in
from xuncert.cube.kinds import KINDS
from xuncert.cube.limits import MAX_FILES, check_limit
from xuncert.cube.model import to_data_model
from xuncert.errors import InputError, OptionError
from xuncert.io.read.cpt import read_cpt
from xuncert.io.read.errors import name_input_in_errors
from xuncert.io.read.file_names import labels_in
from xuncert.io.read.formats import open_parts
from xuncert.io.read.grids import open_grids
from xuncert.io.read.models import join_models
from xuncert.io.read.paths import TABLES, Paths, format_of, input_files
from xuncert.io.read.tables import read_table
from xuncert.io.urls import Location, StorageOptions, with_storage_options
from xuncert.messages import shortlist


@document_hints
def open_forecast(
    path: Paths,
    observed: Any = None,
    *,
    chunks: Mapping[str, int] | None = None,
    storage_options: StorageOptions = None,
    **hints: Any,
) -> xr.Dataset:
    """Open gridded files, tables or points as a forecast.

    The formats are NetCDF, Zarr, GRIB, GeoTIFF and CPT; CSV, Parquet and Excel; and GeoPackage,
    shapefile and GeoJSON.

    Args:
        path: A file, a glob, a folder or a list, local or as URLs. Files may hold one init, step,
            level or member each. If their content does not say which, their names must
            (`rain_2025_q10.tif`).
        observed: The observations, if they are stored elsewhere: paths, or data in memory.
        chunks: Dask chunk sizes by the data model's dims, as in `{"y": 500}`. By default they
            follow the file's layout.
        storage_options: fsspec's options for URLs, such as `{"anon": True}` or credentials.
        **hints: Facts that the files do not state. They are listed below.

    Returns:
        A Dataset in the data model, which `as_forecast` describes. Grids are lazy, and tables are
        read at once.

    Hints:
        {hints}

    Example:
        >>> table = pd.DataFrame({"low": [1, 2], "high": [4, 6], "rain_actual": [3, 7]})
        >>> table.to_csv("rain.csv", index=False)
        >>> ds = xuncert.open_forecast("rain.csv", variable="low,high", levels=[0.1, 0.9])
        >>> dict(ds["forecast"].sizes)
        {'step': 1, 'site': 2, 'quantile': 2}
    """
    given = Hints(**hints)
    path, observed = with_storage_options((path, observed), storage_options)
    if not isinstance(chunks, Mapping | None):
        raise OptionError(f"chunks= takes sizes by dim, as in {{'y': 500}}, but got {chunks!r}.")
    if given.models:
        paths = [path] if isinstance(path, str | os.PathLike) else list(path)
        if not len(paths) == len(given.models) == len(set(given.models)):
            raise OptionError(
                f"models= needs a name of its own for each of the {len(paths)} path(s), but is "
                f"{list(given.models)}. Give each model as one file, folder or quoted glob."
            )
        rest, named = given.without("models").given(), zip(given.models, paths, strict=True)
        models = {str(k): open_forecast(own, observed, chunks=chunks, **rest) for k, own in named}
        return join_models(models)
    files = input_files(path)
    is_stored = isinstance(observed, str | os.PathLike | list | tuple)
    observed_files = input_files(observed) if is_stored else []
    left = given
    if observed is not None and (given.dims or given.select):
        ours = _names_in_file(files[0], given)
        theirs = _names_in_file(observed_files[0], given) if is_stored else names_in(observed)
        left, given = hints_for(given, ours, theirs), hints_for(given, theirs, ours)
    source, left = open_files(files, left, chunks or {}, observations=False)
    sources = {"forecast": [str(file) for file in files]}
    if is_stored:
        sources["observed"] = [str(file) for file in observed_files]
        observed, given = open_files(observed_files, given, {}, observations=True)
    with name_input_in_errors(files[0].name + (" and the files with it" if files[1:] else "")):
        ds = to_data_model(source, left, observed, given).copy()
    if chunks:
        ds = ds.chunk({dim: size for dim, size in chunks.items() if dim in ds.dims})
    for name, variable in ds.variables.items():
        outcomes = any(name == kind.outcome for kind in KINDS) and "observed" in sources
        variable.encoding["source"] = sources["observed" if outcomes else "forecast"][0]
    ds.encoding = {"source": str(files[0]), "sources": [*(p for s in sources.values() for p in s)]}
    ds.set_close(source.close if isinstance(source, xr.Dataset) else None)
    return ds


def _names_in_file(file: Location, hints: Hints) -> list[Hashable]:
    """The names in an input's first file. What is wrong with it is reported when it is opened."""
    names: list[Hashable] = []
    with contextlib.suppress(InputError, OptionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if (form := format_of(file)) in TABLES:
            return names_in(read_table(file, hints))
        for part in () if form == "CPT" else open_parts(file, form, None):
            with part.ds as ds:
                names += names_in(ds)
    return names


def open_files(
    files: list[Location], hints: Hints, chunks: Mapping[str, int], observations: bool
) -> tuple[xr.Dataset | pd.DataFrame, Hints]:
    check_limit(len(files), MAX_FILES, "files", "Open fewer, or join them first.")
    forms = {file: format_of(file) for file in files}
    tables = [file for file, form in forms.items() if form in TABLES]
    if "CPT" in forms.values():
        return read_cpt(files, hints), hints
    if not tables:
        return open_grids(forms, hints, chunks, observations)
    if len(tables) < len(files):
        raise InputError(
            f"The tables {shortlist(file.name for file in tables)} cannot be opened together with "
            "gridded files. Name one kind, and pass observations as observed=."
        )
    frames = [read_table(file, hints, sites=True) for file in tables]
    table = _join_tables(frames, [file.stem for file in tables], hints) if frames[1:] else frames[0]
    return table, hints


def _join_tables(frames: list[pd.DataFrame], names: list[str], hints: Hints) -> pd.DataFrame:
    """Concatenate tables, adding a column for dates or steps that only the file names hold."""
    if len({frame.attrs.get(CRS) for frame in frames}) > 1:
        raise InputError(
            f"The points of {shortlist(names)} differ in their CRS. Convert them to one."
        )
    roles = {known[0] for column in frames[0] if (known := column_role(column))}
    dated = "init" if "step" in roles else "valid_time"
    new = {} if roles & {"init", "valid_time"} else {"time": dated}
    new |= {} if "step" in roles else {"step": "step"}
    labels = labels_in(names, hints)
    varied = [key for key in new if len({found.get(key) for found in labels}) > 1]
    labelled = [
        frame.assign(**{new[key]: found.get(key) for key in varied})
        for frame, found in zip(frames, labels, strict=True)
    ]
    table = pd.concat(labelled, ignore_index=True)
    table.attrs = {key: value for frame in frames for key, value in frame.attrs.items()}
    return table
