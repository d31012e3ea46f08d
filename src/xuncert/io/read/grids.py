"""Open gridded files as one lazy Dataset, with the labels that their contents or names give."""

import collections
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.hints import Hints
from xuncert.cube.intake.choice import level_sets
from xuncert.cube.intake.names import split_level
from xuncert.cube.intake.observations import recognise_observations
from xuncert.cube.intake.steps import with_decoded_steps, without_time_dim
from xuncert.cube.intake.variables import fields_of
from xuncert.cube.model import recognise_forecast, with_axes
from xuncert.errors import InputError
from xuncert.io.given_axes import restore_given_axes
from xuncert.io.read.errors import name_input_in_errors
from xuncert.io.read.file_names import date_in, labels_in, variables_in
from xuncert.io.read.formats import open_parts
from xuncert.io.read.joining import AXES, FILE, join_parts, labels_of
from xuncert.io.read.lazy import VariableReader, chunk_part
from xuncert.io.read.parts import BAND, FilePart
from xuncert.io.urls import Location

_NameLabels = list[dict[str, Any]]


def open_grids(
    files: Mapping[Location, str], hints: Hints, chunks: Mapping[str, int], observations: bool
) -> tuple[xr.Dataset, Hints]:
    """Open `files`, a format by path. Return the Dataset and the hints that are not yet applied."""
    wanted = hints.observed_variable if observations else hints.variable
    raw = [part for path, form in files.items() for part in open_parts(path, form, wanted)]
    labels = labels_in([part.name for part in raw], hints) if len(raw) > 1 else [{}]
    named = _with_raster_names(raw, labels, hints, observations)
    recognised = (_recognise_part(part, hints, observations, len(raw) > 1) for part in named)
    parts, mains = zip(*recognised, strict=True)
    datasets = [part.ds for part in parts]
    datasets = _assign_name_labels(datasets if observations else _with_starts(parts), labels)
    layers = _layer_count(datasets)
    lazy = [
        (
            part.name,
            chunk_part(part._replace(ds=ds), names[0], len(names) * layers, chunks, hints.nodata),
        )
        for part, ds, names in zip(parts, datasets, mains, strict=True)
    ]
    result = restore_given_axes(join_parts(lazy))
    if FILE in result.dims and len(hints.levels or ()) == len(parts) and not observations:
        hints = _with_levels_by_value(parts, [names[0] for names in mains], hints)
    close = partial(_close, [part.ds for part in raw])
    close()  # a file is opened again when its values are read
    result.set_close(close)
    left = {role: name for role, name in (hints.dims or {}).items() if name == FILE}
    return result, hints.model_copy(update={"dims": left})


def _with_raster_names(
    parts: list[FilePart], labels: _NameLabels, hints: Hints, observations: bool
) -> list[FilePart]:
    names = variables_in([part.name for part in parts], labels)
    if observations:
        names = ["observed"] * len(parts)
    elif hints.probability and hints.probability not in names:
        names = ["probability" if name == "forecast" else name for name in names]
    return [
        part._replace(ds=part.ds.rename({BAND: f"{name}_" if name in part.ds.coords else name}))
        if part.form == "GeoTIFF"
        else part
        for part, name in zip(parts, names, strict=True)
    ]


def _recognise_part(
    part: FilePart, hints: Hints, observations: bool, one_of_many: bool
) -> tuple[FilePart, tuple[Hashable, ...]]:
    """Give a part the data model's axes, and return it with the names of its main variables."""
    with name_input_in_errors(part.path.name):
        if observations:
            ds, name = recognise_observations(part.ds, hints)
            return part._replace(ds=with_decoded_steps(ds)), (name,)
        if one_of_many:
            return _with_axes_only(part, hints)
        ds, choice = recognise_forecast(part.ds, hints)
        return part._replace(ds=ds), choice.names


def _with_axes_only(part: FilePart, hints: Hints) -> tuple[FilePart, tuple[Hashable, ...]]:
    """Name the axes but choose no forecast yet: this file may hold one level, or observations."""
    fields = fields_of(part.ds, hints)
    if not fields:
        raise InputError("It holds no variables.")
    main = max(fields, key=lambda name: (name == hints.variable, part.ds[name].size))
    ds = with_decoded_steps(with_axes(part.ds, main, hints))
    sets = level_sets(list(fields)).values()
    names = next((tuple(names) for names in sets if main in names), (main,))
    return part._replace(ds=without_time_dim(ds) if "init" in ds.coords else ds), names


def _with_starts(parts: Sequence[FilePart]) -> list[xr.Dataset]:
    """Give files that have valid times but no init the start that their time units or names give.

    A start lies before the file's first time. The origin of the time units is one if it is also in
    the file's name, or if each file has its own. A date in the names alone is one unless the files
    are the consecutive pieces of a single series.
    """
    datasets = [part.ds for part in parts]
    if any("init" in ds.coords or "valid_time" not in ds.coords for ds in datasets):
        return datasets
    times = [ds["valid_time"] for ds in datasets]
    if any(time.dtype.kind != "M" or time.ndim > 1 for time in times):
        return datasets
    firsts = np.array([time.values.min() for time in times])
    origins = np.array([_origin_of(time) for time in times], firsts.dtype)
    named = np.array([date_in(part.name) for part in parts], firsts.dtype)
    every_time = np.unique(np.concatenate([np.ravel(time) for time in times]))
    is_one_series = times[0].size == 1 or np.ptp(gaps := np.diff(every_time)) < gaps.min() / 2
    if (origins < firsts).all() and (
        (origins == named).all() or (len(set(origins)) > 1 and np.ptp(firsts - origins) == 0)
    ):
        starts = origins
    elif (named < firsts).all() and not is_one_series and len(set(named)) > 1:
        starts = named
    else:
        return datasets
    return [
        without_time_dim(ds.assign_coords(init=start))
        for ds, start in zip(datasets, starts, strict=True)
    ]


def _origin_of(time: xr.DataArray) -> np.datetime64:
    """The date that the file counts its times from; NaT if there is none."""
    origin = str(time.encoding.get("units")).partition(" since ")[2]
    return np.datetime64(pd.to_datetime(origin, errors="coerce", utc=True).to_datetime64())


def _assign_name_labels(datasets: list[xr.Dataset], labels: _NameLabels) -> list[xr.Dataset]:
    """Add the labels in the file names as coordinates, on axes where the contents do not differ."""
    differing = {axis for axis in AXES if len({labels_of(ds, axis) for ds in datasets}) > 1}
    varied = {
        key for found in labels for key in found if any(found[key] != f.get(key) for f in labels)
    }
    periods = {labels_of(ds, "valid_time") for ds in datasets}
    overlapping = len(set().union(*periods)) < sum(map(len, periods))  # then each file is an init
    if "init" in differing or ("valid_time" in differing and not overlapping):
        varied -= {"time", "step"}
    result = []
    for ds, found in zip(datasets, labels, strict=True):
        has_steps = "step" in varied or "step" in ds.dims or "valid_time" in ds.dims
        new = {
            ("init" if has_steps else "valid_time") if key == "time" else key: label
            for key, label in found.items()
            if key in varied - differing and key not in ds.dims
        }
        if "quantile" in new and any(map(split_level, ds.data_vars)):
            del new["quantile"]  # the variable's own name has the level
        ds = ds.assign_coords(new)
        result.append(without_time_dim(ds) if "init" in new else ds)
    return result


def _layer_count(datasets: list[xr.Dataset]) -> int:
    """Count the files over which the levels or members of one case are spread, at most."""
    times = (tuple(labels_of(ds, axis) for axis in AXES[:3]) for ds in datasets)
    return max(collections.Counter(times).values())


def _with_levels_by_value(
    parts: Sequence[FilePart], names: Sequence[Hashable], hints: Hints
) -> Hints:
    """Assign `levels=` to files that state none, giving the lowest level to the lowest values.

    Names such as `high`, `low` and `mid` do not sort by level, so a central window is compared.
    """
    samples = []
    for part, name in zip(parts, names, strict=True):
        variable = part.ds.variables[name]
        middle = tuple(slice(max(0, n // 2 - 128), n // 2 + 128) for n in variable.shape[-2:])
        window = (0,) * (variable.ndim - len(middle)) + middle
        samples.append(np.ravel(VariableReader(variable, part.path, part.form)[window]))
    known = np.isfinite(samples).all(axis=0)
    means = np.array(samples)[:, known].sum(axis=1, dtype=np.float64)
    if len(set(means)) < len(means):
        return hints
    levels = np.sort(np.array(hints.levels))[np.argsort(np.argsort(means))]
    return hints.model_copy(update={"levels": tuple(levels.tolist())})


def _close(datasets: Sequence[xr.Dataset]) -> None:
    for ds in datasets:
        ds.close()
