"""Read the text format of IRI's Climate Predictability Tool (CPT), from its version 10."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.crs import DEGREES
from xuncert.cube.hints import Hints
from xuncert.errors import InputError
from xuncert.io.read.errors import name_input_in_errors, translate_read_errors
from xuncert.io.read.paths import format_of
from xuncert.io.read.text_tables import to_utf8
from xuncert.io.urls import Location
from xuncert.messages import shortlist

_TAG = re.compile(r"(?:cpt|cf):(\w+)=([^,]*)")
_DIMS = {"T": "time", "Y": "y", "X": "x", "station": "site", "index": "site"}
_Tags = dict[str, str]


def read_cpt(files: list[Location], hints: Hints) -> xr.Dataset:
    """Read grids, stations or indices. A season such as `1992-06/09` becomes the time's bounds."""
    fields: dict[str, list[xr.DataArray]] = {}
    for path in files:
        with name_input_in_errors(path.name), translate_read_errors(path, "CPT"):
            if format_of(path) != "CPT":
                raise InputError("It cannot be opened together with CPT files. Name one kind.")
            for tags, rows in _blocks(str(to_utf8(path.read_bytes(), hints.encoding), "utf-8")):
                fields.setdefault(tags.get("field", "value"), []).append(_block_array(tags, rows))
    with name_input_in_errors(files[0].name), translate_read_errors(files[0], "CPT"):
        if not fields:
            raise InputError("It is a CPT file, but holds no block of values.")
        return _with_times(xr.Dataset({name: _join(arrays) for name, arrays in fields.items()}))


def _blocks(text: str) -> list[tuple[_Tags, list[list[str]]]]:
    """Split the text at its lines of tags. A tag holds until a later line changes it."""
    blocks: list[tuple[_Tags, list[list[str]]]] = []
    tags: _Tags = {}
    for line in text.splitlines():
        if found := _TAG.findall(line):
            tags = tags | {key: value.strip() for key, value in found}
            if "nrow" in tags:
                blocks.append((tags, []))
        elif blocks and line.strip():
            cells = line.strip().split("\t") if "\t" in line else line.split()
            blocks[-1][1].append([cell.strip() for cell in cells])
    return blocks


def _block_array(tags: _Tags, rows: list[list[str]]) -> xr.DataArray:
    if "C" in tags or "ncats" in tags:
        raise InputError(
            "It is a CPT file of the probabilities of categories, which cannot be read. Open the "
            "forecast's values or members."
        )
    header, *rest = rows
    places = {row[0]: row[1:] for row in rest if row[0].startswith("cpt:")}
    body = [row for row in rest if row[0] not in places]
    shape = int(tags["nrow"]), int(tags["ncol"])
    if len(body) != shape[0] or {len(row) - 1 for row in body} != {shape[1]}:
        raise InputError(
            f"A block of this CPT file lacks its {shape[0]} rows of {shape[1]} values."
        )
    values = np.array([row[1:] for row in body], float)
    values[values == float(tags.get("missing", "nan"))] = np.nan
    labels = {_DIMS[tags["row"]]: [row[0] for row in body], _DIMS[tags["col"]]: header[-shape[1] :]}
    coords: dict[str, Any] = {d: _coordinate(d, d, texts) for d, texts in labels.items()}
    for name in (name for name in "xy" if f"cpt:{name.upper()}" in places):
        coords[name] = _coordinate(name, "site", places[f"cpt:{name.upper()}"])
    attrs = {key: tags[key] for key in ("units", "standard_name") if key in tags}
    array = xr.DataArray(values, coords, tuple(labels), attrs=attrs)
    if "time" not in labels:
        array = array.expand_dims(time=[tags["T"]])
    array = array.assign_coords(start=("time", [tags.get("S", "")] * array.sizes["time"]))
    return array.expand_dims(member=[int(tags["M"])]) if "M" in tags else array


def _coordinate(name: str, dim: str, texts: list[str]) -> xr.Variable:
    if name in DEGREES:
        return xr.Variable(dim, np.array(texts, float), DEGREES[name])
    return xr.Variable(dim, np.array(texts, object))


def _join(arrays: list[xr.DataArray]) -> xr.DataArray:
    """Join a field's blocks along `time`, which is a start and a season, and along `member`."""
    members: dict[Any, list[xr.DataArray]] = {}
    for array in arrays:
        member = array["member"].item() if "member" in array.dims else 0
        members.setdefault(member, []).append(array)
    series = [xr.concat(blocks, "time", join="outer") for blocks in members.values()]
    return xr.concat(series, "member", join="exact") if series[1:] else series[0]


def _with_times(ds: xr.Dataset) -> xr.Dataset:
    """Give observations a `time`, and forecasts an `init` and a `step` in months, with bounds."""
    periods = np.array([_period(text) for text in ds["time"].values], "M8[ns]")
    starts = ds["start"].values
    ds = ds.drop_vars("start").assign_coords(
        time=periods[:, 0], time_bnds=(("time", "nv"), periods)
    )
    name = "time"
    if all(starts):
        inits, name = pd.to_datetime(starts, format="ISO8601").to_numpy(), "valid_time"
        leads = (periods[:, 0].astype("M8[M]") - inits.astype("M8[M]")).astype(int)
        cases = pd.MultiIndex.from_arrays([inits, leads], names=["init", "step"])
        if not cases.is_unique:
            raise InputError(
                f"This CPT file has several blocks for one month from {shortlist(starts, 3)}."
            )
        ds = ds.rename_vars(time=name, time_bnds=f"{name}_bnds").drop_indexes(name)
        ds = ds.assign_coords(xr.Coordinates.from_pandas_multiindex(cases, "time")).unstack("time")
        ds = ds.transpose("init", "step", ...)
        ds["step"].attrs["step_unit"] = "months"
    ds[name].attrs["bounds"] = f"{name}_bnds"
    return ds


def _period(text: str) -> tuple[pd.Timestamp, pd.Timestamp]:
    """The start and the end of `1992-06/09`, `1992-12/1993-02`, `1992-06-01/10` or `1992-06`."""
    first, _, last = (part.split("T")[0] for part in text.partition("/"))
    start, end = first.split("-"), (last or first).split("-")
    end = [*start[: len(start) - len(end)], *end]
    frequency = "YMD"[len(start) - 1]
    begin, finish = (pd.Period("-".join(fields), frequency) for fields in (start, end))
    finish += 12 if finish < begin and frequency == "M" else 0
    return begin.start_time, (finish + 1).start_time
