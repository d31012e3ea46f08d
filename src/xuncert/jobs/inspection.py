"""The command `inspect`: describe how a data set was understood, and what it lacks."""

import contextlib
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr
from dask.utils import format_bytes

from xuncert.blocks import Reduction, reduce_cases
from xuncert.cube.align import extent_text
from xuncert.cube.crs import crs_of, crs_text
from xuncert.cube.dims import space_dims
from xuncert.cube.grid import map_axis
from xuncert.cube.intake.pairing import PAIRING, pairing_text
from xuncert.cube.intake.regrid import STATIONS_OFF_GRID
from xuncert.cube.kinds import QUANTILES, has_outcomes, kind_of
from xuncert.cube.periods import START, UNKNOWN, method_of, period_text
from xuncert.cube.tables import ROW
from xuncert.cube.times import labels_text, unit_of
from xuncert.cube.units import units_of
from xuncert.errors import XuncertError
from xuncert.io.read.formats import open_parts
from xuncert.io.read.paths import TABLES, format_of, input_files
from xuncert.io.read.tables import read_table
from xuncert.jobs.result import JobResult
from xuncert.jobs.sources import open_source, sizes_text
from xuncert.jobs.specs.base import Source
from xuncert.messages import shortlist
from xuncert.typing import Array


def describe_forecast(source: Source) -> JobResult:
    """Describe the forecast. This reads the values once, to count missing and crossed cases."""
    with open_source(source) as ds:
        kind = kind_of(ds)
        main, outcome = ds[kind.variable], ds.get(kind.outcome)
        shares = shares_of_faults(main, outcome)
    others = [name for name in ds.data_vars if name not in (kind.variable, kind.outcome, ROW)]
    facts = {
        "File": _files_text(source),
        "Forecast": f"{kind.name} of {_title(main)}" if _title(main) else kind.name,
        "Dims": sizes_text(main),
        "Size": f"{format_bytes(main.nbytes)} of {main.dtype}",
        **_labels(ds),
        "Period": _period(main),
        **_places(ds),
        "CRS": crs_text(crs) if (crs := crs_of(ds)) else "none",
        "Units": units_of(main) or "none stated",
        "Missing": f"{shares.missing:.1%} of cases",
        "Crossed": f"{shares.crossed:.1%} of complete cases" if kind is QUANTILES else "",
        "Observed": "none"
        if outcome is None
        else f"{shares.observed:.1%} of cases" + (f" ({t})" if (t := _title(outcome)) else ""),
        **({} if outcome is None else _pairing(ds, main, shares)),
        "Left out": f"{off} stations off the grid" if (off := _off_grid(ds)) else "",
        "Also holds": shortlist(others) if others else "",
    }
    return JobResult(
        {label: fact for label, fact in facts.items() if fact}, notes=_notes_on_gaps(ds, main)
    )


def describe_file(source: Source) -> JobResult:
    """List what the first file holds, for a data set that cannot be opened as a forecast."""
    outcome = JobResult()
    with contextlib.suppress(XuncertError):
        path = input_files(source.path)[0]
        outcome.facts["File"] = _files_text(source)
        if (form := format_of(path)) in TABLES:
            table = read_table(path, source.hints)
            outcome.facts |= {"Rows": f"{len(table):,}", "Columns": shortlist(table.columns, 60)}
            return outcome
        with open_parts(path, form, source.hints.variable)[0].ds as ds:
            outcome.facts["Dims"] = sizes_text(ds)
            outcome.tables["Variables"] = [["name", "dims", "units"]] + [
                [str(name), ", ".join(map(str, array.dims)), units_of(array) or ""]
                for name, array in list(ds.data_vars.items())[:60]
                if array.ndim
            ]
    return outcome


def _files_text(source: Source) -> str:
    first, *more = input_files(source.path)
    return f"{first.name} ({format_of(first)})" + (f" and {len(more):,} more" if more else "")


def _off_grid(ds: xr.Dataset) -> int:
    return int(ds["observed"].attrs.get(STATIONS_OFF_GRID, 0)) if "observed" in ds else 0


def _title(array: xr.DataArray) -> str:
    return str(array.attrs.get("long_name") or array.attrs.get("standard_name") or "")


def _labels(ds: xr.Dataset) -> dict[str, str]:
    titles = {"quantile": "Levels", "threshold": "Thresholds", "init": "Inits", "step": "Steps"}
    facts = {
        title: labels_text(ds[name].values, 20 if name == "quantile" else 6)
        for name, title in titles.items()
        if name in ds.coords
    }
    if unit := unit_of(ds["step"].variable):
        facts["Steps"] += f", in {unit}"
    if "valid_time" in ds.coords:
        times = ds["valid_time"].values[ds["valid_time"].notnull().values]
        facts["Valid times"] = labels_text(np.unique(times), 4)
    return facts


def _first_case(main: xr.DataArray) -> dict[Hashable, int]:
    return {dim: 0 for dim in ("init", "step") if dim in main.dims}


def _period(main: xr.DataArray) -> str:
    if method_of(main) == UNKNOWN and START not in main.coords:
        return "not stated"
    return f"{period_text(main, _first_case(main))}, for the first step"


def _pairing(ds: xr.Dataset, main: xr.DataArray, shares: "FaultShares") -> dict[str, str]:
    stated = ds["observed"].attrs.get(PAIRING) if "observed" in ds else None
    usual = "the observation of that time" if "valid_time" in ds.coords else "its own observation"
    found = (
        f"{round(shares.observed * shares.cases):,} of {shares.cases:,} cases found an observation"
    )
    return {
        "Pairing": stated or pairing_text(main, _first_case(main), usual),
        "Paired": found if shares.observed else "no case found an observation",
    }


def _places(ds: xr.Dataset) -> dict[str, str]:
    named = [name for name in "xy" if name in ds.coords]
    if "site" in ds.dims:
        return {n: f"{float(ds[n].min()):.9g} to {float(ds[n].max()):.9g}" for n in named}
    return {name: extent_text(ds, name) for name in named if name in ds.dims}


def _notes_on_gaps(ds: xr.Dataset, main: xr.DataArray) -> list[str]:
    placed = all(name in ds.coords for name in "xy")
    gridded = placed and space_dims(main) == ("y", "x")
    dated = "init" in main.dims and "init" in ds.coords and ds["init"].dtype.kind in "MO"
    lacks = {
        "No observations. To fit on this forecast or score it, pass --observed FILE, or "
        "--observed-variable NAME if they are in this file.": not has_outcomes(ds),
        "No CRS, so a GIS cannot place the maps. Pass --crs, as in --crs EPSG:32649.": placed
        and "spatial_ref" not in ds.coords,
        "No x and y, so there are no maps. If the file has them under other names, pass "
        "--dims x=NAME,y=NAME.": not placed and "site" in ds.dims,
        "The grid is not evenly spaced along x and y, so maps go out as NetCDF, not GeoTIFF.": (
            "x" in ds.dims and not (gridded and all(map_axis(ds, n).is_regular for n in "xy"))
        ),
        "No units. Pass --units to label the results, and to have observations in other units "
        "converted.": kind_of(ds) is QUANTILES and units_of(main) is None,
        "No valid times. If each is init + step, pass --step-unit: observations can then be a "
        "series, and folds leave out overlapping forecasts.": dated
        and "valid_time" not in ds.coords,
    }
    return [note for note, holds in lacks.items() if holds]


class FaultShares(NamedTuple):
    missing: float
    """The share of all cases that lack a value at some level."""
    crossed: float
    """The share of the complete cases whose quantiles do not ascend."""
    observed: float
    """The share of all cases whose outcome is known."""
    cases: int


def shares_of_faults(values: xr.DataArray, outcome: xr.DataArray | None) -> FaultShares:
    """Count the shares in one pass over the quantiles or probabilities and their outcomes."""
    inputs = [values] if outcome is None else [values, outcome]
    counting = Reduction(_counts, np.add, np.asarray, size=4)
    cases, complete, crossed, observed = reduce_cases(counting, *inputs).values
    return FaultShares(
        1 - complete / cases, crossed / max(complete, 1), observed / cases, int(cases)
    )


def _counts(values: Array, outcome: Array | None = None) -> Array:
    rows = values.reshape(values.shape[1], -1)
    complete = np.isfinite(rows).all(axis=1)
    crossed = complete & (rows[:, 1:] < rows[:, :-1]).any(axis=1)
    observed = 0 if outcome is None else np.isfinite(outcome).sum()
    return np.array([[len(rows), complete.sum(), crossed.sum(), observed]])
