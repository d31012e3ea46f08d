"""Recognise axes, units, levels and steps in the names of variables, columns, bands and files."""

import contextlib
import datetime
import difflib
import functools
import re
from collections.abc import Collection, Hashable, Iterable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.hints import Hints, Role
from xuncert.cube.times import are_years
from xuncert.errors import OptionError
from xuncert.messages import suggestion
from xuncert.typing import Array

LONGITUDES = ("lon", "longitude", "long", "lng", "nav_lon", "lons", "xlong")
LATITUDES = ("lat", "latitude", "nav_lat", "lats", "xlat")

AXIS_NAMES: dict[Role, tuple[str, ...]] = {
    "x": (
        *("x", "coord_x", "x_coord", "projection_x_coordinate", "easting", "eastings", "xc"),
        *("utm_x", "rlon", "grid_longitude", "west_east", *LONGITUDES),
    ),
    "y": (
        *("y", "coord_y", "y_coord", "projection_y_coordinate", "northing", "northings", "yc"),
        *("utm_y", "rlat", "grid_latitude", "south_north", *LATITUDES),
    ),
    "quantile": (
        *("quantile", "quantiles", "quantile_level", "percentile", "percentiles", "q", "tau"),
    ),
    "member": (
        *("member", "members", "number", "realization", "realisation", "ensemble", "ens"),
        *("ensemble_member", "member_id", "draw"),
    ),
    "step": (
        *("step", "forecast_step", "steps", "lead", "leadtime", "lead_time", "forecast_period"),
        *("horizon", "forecast_horizon", "prediction_timedelta", "forecastmonth", "lead_month"),
        *("leadtime_month", "forecast_hour"),
    ),
    "init": (
        *("init", "init_time", "init_date", "forecast_reference_time", "reference_time", "reftime"),
        *("indexing_time", "issue_time", "issue_date", "start_date", "sdate", "base_time"),
        *("initial_time", "initialization_time", "forecast_date"),
    ),
    "valid_time": (
        *("valid_time", "coord_t", "valid_date", "target_time", "target_date", "time"),
        *("time_centered", "time_counter", "datetime", "timestamp", "date", "year", "t"),
    ),
    "site": (
        *("site", "sites", "site_id", "station", "stations", "station_id", "location", "point"),
        *("points", "location_id", "point_id", "spot_index", "sample_idx", "sample", "id", "pid"),
        *("cell", "ncells", "values", "index"),
    ),
}
"""For each axis, its names with the likeliest first."""

STANDARD_NAMES: dict[str, Role] = {
    "forecast_reference_time": "init",
    "forecast_period": "step",
    "realization": "member",
}
OBSERVED = ("observed", "actual", "obs", "observation", "observations", "truth", "true", "measured")

_ROLES = {name: (role, i) for role, names in AXIS_NAMES.items() for i, name in enumerate(names)}
_UNITS = re.compile(r"\s*[(\[]([^()\[\]]{1,40})[)\]]$")


@functools.lru_cache(maxsize=4096)
def plain_name(name: Hashable) -> str:
    """Normalise a name: lower case, underscores between words, and no units in brackets."""
    return re.sub(r"(?:[\s_-]|,\s)+", "_", _UNITS.sub("", str(name).strip()).lower())


def bracketed_units(name: Hashable) -> str | None:
    """The `mm` of `subsidence (mm)`."""
    found = _UNITS.search(str(name).strip())
    return found[1] if found else None


def role_of(name: Hashable) -> tuple[Role, int] | None:
    """The axis that a name stands for, and its rank among that axis's names."""
    return _ROLES.get(plain_name(name))


def axis_named(name: Hashable) -> Role | None:
    """The axis that a name stands for, without its rank."""
    known = role_of(name)
    return None if known is None else known[0]


def find_name(name: str, known: Iterable[Hashable], option: str) -> Hashable | None:
    """Find the name among `known` that the hint `option` gives, in any letter case.

    One set of hints serves several inputs. So a missing name gives None, and is an error only if it
    looks like a misspelling.
    """
    names = list(known)
    if name in names:
        return name
    by_plain = {plain_name(each): each for each in reversed(names)}
    if plain_name(name) in by_plain:
        return by_plain[plain_name(name)]
    is_misspelt = difflib.get_close_matches(plain_name(name), by_plain, n=1, cutoff=0.86)
    if is_misspelt and role_of(name) is None:  # a dim `members` may be renamed to `member` by now
        raise not_found_error(option, name, names)
    return None


def hints_for(hints: Hints, own: Collection[Hashable], other: Collection[Hashable]) -> Hints:
    """Leave out the names that the `other` input has, where they would pass for misspelt `own`."""
    theirs = {plain_name(name) for name in other}

    def applies(name: str) -> bool:
        try:
            find_name(name, own, "")
        except OptionError:
            return plain_name(name) not in theirs
        return True

    kept: dict[str, object] = {
        "dims": hints.dims and {role: n for role, n in hints.dims.items() if applies(n)},
        "select": hints.select and {n: label for n, label in hints.select.items() if applies(n)},
    }
    return hints.model_copy(update=kept)


def names_in(source: object) -> list[Hashable]:
    """The names that a hint may give, in a table, Dataset or DataArray."""
    if isinstance(source, pd.DataFrame):
        return [*source.columns, *source.index.names]
    if isinstance(source, xr.Dataset):
        return [*source.variables, *source.dims]
    return [*source.coords, *source.dims] if isinstance(source, xr.DataArray) else []


def not_found_error(option: str, name: str, known: Iterable[Hashable]) -> OptionError:
    return OptionError(f"{option}= names {name!r}, which is not there. {suggestion(name, known)}")


MEDIAN = "median"
_LEVEL = re.compile(
    r"(?:^|[_.])(?:(?:quantile|percentile|perc|pctl?|ql?|p)[_=]?(\d*[.,p]\d+|0_\d+(?=$)|\d+)%?"
    r"|(\d+(?:\.\d+)?)(?:%|(?:th|st|nd|rd)(?:_percentile)?)|(median))(?=$|_)"
)
_STEP = re.compile(r"(?:^|_)(step|lead|horizon|day|month|year|h|t|f)?[_+]?(\d{1,4})(?=$|_)")
_DATE = re.compile(
    r"(?:^|_)[dx]?(1[6-9]\d\d|2[0-4]\d\d)([_./]?)(\d\d)\2(\d\d)(?:[_t]00:00(?::00)?)?(?=$|_)"
)
_INTERVAL = re.compile(r"(?:(.*)[_.])?(lo|hi)[_.](\d\d?(?:\.\d+)?)")


def split_level(name: Hashable) -> tuple[str, str] | None:
    """Split a name into its stem and level token: `rain_q10` gives `("rain", "10")`."""
    text = plain_name(name)
    if re.fullmatch(r"0\.\d+", text):
        return "", text
    found = list(_LEVEL.finditer(text))
    if not found:
        return None
    last = next((match for match in reversed(found) if not match[3]), found[-1])
    token = last[3] or re.sub("[,p_]", ".", last[1] or last[2])
    return _remove_match(text, last), token


def split_intervals(names: Iterable[Hashable]) -> dict[Hashable, tuple[str, str]]:
    """Split the ends of central intervals as `split_level` does: `M-lo-80` is at 0.1 of `m`.

    An end without its partner is left out, since `lo_10` beside `hi_90` is no interval's width.
    """
    ends = {n: found.groups("") for n in names if (found := _INTERVAL.fullmatch(plain_name(n)))}
    return {
        name: (stem, f"{0.5 + float(width) / (-200 if side == 'lo' else 200):.10g}")
        for name, (stem, side, width) in ends.items()
        if {(stem, "lo", width), (stem, "hi", width)} <= set(ends.values())
    }


def levels_in(tokens: Sequence[str]) -> Array | None:
    """Convert a set of tokens to levels, in the same order. None if they are ambiguous.

    `025` is 0.025 beside `975`, and 0.25 beside `050` and `075`. `1, 5, 9` may be anything.
    """
    digits = [token for token in tokens if token != MEDIAN]
    numbers = np.array([float(token) for token in digits])
    if any("." in token for token in digits):
        readings = [numbers if numbers.max() <= 1 else numbers / 100]
    elif all(len(token) == 1 or (len(token) == 2 and token[0] == "0") for token in digits):
        readings = [] if digits else [numbers]
    else:
        readings = _readings_of_whole_numbers(digits, numbers)
    whole = [np.full(len(tokens), 0.5) for _ in readings]
    for levels, reading in zip(whole, readings, strict=True):
        levels[[token != MEDIAN for token in tokens]] = np.round(reading, 12)
    valid = {tuple(v) for v in whole if len(set(v)) == len(v) and v.max() <= 1}
    return np.array(valid.pop()) if len(valid) == 1 else None


def _readings_of_whole_numbers(digits: list[str], numbers: Array) -> list[Array]:
    """Return the plausible readings: as per cent, and as the digits after `0.`."""
    widths = {len(token) for token in digits}
    per_cent, decimals = numbers / 100, np.array([float(f"0.{token}") for token in digits])
    if max(widths) <= 2 or (100 in numbers and numbers.max() == 100 and len(widths) > 1):
        return [per_cent]
    if widths == {3} and 50 <= numbers.max() <= 100:
        return [per_cent]
    return [] if 1 in widths else [per_cent, decimals]


def split_steps(names: Sequence[Hashable]) -> dict[Hashable, tuple[str, int]]:
    """Split each name that holds a step into the rest of the name and the step.

    A bare number is a step only if it is a year, or counts up from 0 or 1: `pm_10` holds none.
    """
    split: dict[Hashable, tuple[str, int]] = {}
    bare: dict[Hashable, tuple[str, int]] = {}
    for name in names:
        stem, token = split_level(name) or (plain_name(name), None)
        if found := list(_STEP.finditer(stem)):
            rest = _remove_match(stem, found[-1])
            if token is not None:
                rest += f"_{token}" if token == MEDIAN else f"_q{token}"
            step = int(found[-1][2])
            certain = found[-1][1] or are_years(np.array(step))
            (split if certain else bare)[name] = rest.strip("_"), step
    counted = sorted({step for _, step in bare.values()})
    if len(counted) > 1 and counted[0] <= 1 and counted[-1] - counted[0] == len(counted) - 1:
        split |= bare
    return split


def split_dates(names: Sequence[Hashable]) -> dict[Hashable, tuple[str, datetime.date]]:
    """Split each name that holds a date, as `D20240103` or `rain_2024-01-03_q10` does."""
    split = {}
    for name in names:
        if found := _DATE.search(text := plain_name(name)):
            with contextlib.suppress(ValueError):
                date = datetime.date(int(found[1]), int(found[3]), int(found[4]))
                split[name] = _remove_match(text, found) or "value", date
    return split


def _remove_match(text: str, match: re.Match[str]) -> str:
    return (text[: match.start()] + text[match.end() :]).strip("_")
