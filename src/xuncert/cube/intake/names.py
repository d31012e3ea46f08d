"""The names that people give to axes and to variables."""

import difflib
import functools
import re
from collections.abc import Hashable, Iterable

from xuncert.cube.hints import Role
from xuncert.errors import OptionError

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
def plain(name: Hashable) -> str:
    """A name in lower case, with underscores between its words, and without units in brackets."""
    return re.sub(r"(?:[\s_-]|,\s)+", "_", _UNITS.sub("", str(name).strip()).lower())


def bracketed_units(name: Hashable) -> str | None:
    """The `mm` of `subsidence (mm)`."""
    found = _UNITS.search(str(name).strip())
    return found[1] if found else None


def role_of(name: Hashable) -> tuple[Role, int] | None:
    """The axis that a name stands for, and its rank among that axis's names."""
    return _ROLES.get(plain(name))


def looked_up(name: str, known: Iterable[Hashable], option: str) -> Hashable | None:
    """The one of `known` that a hint names, in any letter case.

    One set of hints serves several inputs, so a name that this one lacks is an error only if it
    looks like a misspelling.
    """
    names = list(known)
    if name in names:
        return name
    by_plain = {plain(each): each for each in reversed(names)}
    if plain(name) in by_plain:
        return by_plain[plain(name)]
    close = difflib.get_close_matches(plain(name), by_plain, n=1, cutoff=0.86)
    if close and role_of(name) is None:  # `members` is no slip for the `member` that it became
        raise OptionError(
            f"{option}= names {name!r}, which is not there. Did you mean {by_plain[close[0]]!r}?"
        )
    return None
