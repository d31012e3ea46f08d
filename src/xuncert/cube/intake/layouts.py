"""Rewrite the tables of forecast hubs, Nixtla, AutoGluon, EGMS and GIS files as plain ones."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.hints import Hints
from xuncert.cube.intake.column_values import row_text
from xuncert.cube.intake.names import plain_name, split_dates
from xuncert.errors import InputError
from xuncert.messages import shortlist

CRS = "crs"
"""The key of `DataFrame.attrs` that holds the CRS of the columns `x` and `y`."""
TARGET = "target"
"""A hub's column that says which quantity a row is for."""
_HUB_COLUMNS = (("output_type", "output_type_id"), ("type", "quantile"))
_HUB_AXES = {"quantile": "quantile", "sample": "member", "median": None, "point": None}
"""The kinds of a hub's rows that can be a forecast, best first, and the axis that each labels."""
_STEPS_AHEAD = re.compile(r"(-?\d+) (wk|day) ahead (.+)")
_EGMS = {"pid", "easting", "northing", "mean_velocity"}


def with_point_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Replace the points of a GeoDataFrame with the columns `x` and `y`, and note their CRS."""
    if not any(dtype.name == "geometry" for dtype in table.dtypes):
        return table
    shapes = table.geometry
    if (extended := shapes.count_coordinates() > 1).any():
        raise InputError(
            f"The layer must hold points, but its {row_text(table, extended.argmax())} is a "
            f"{shapes[extended].geom_type.iloc[0]}. Convert it to points, such as its centroids."
        )
    import shapely

    points, rows = shapely.get_coordinates(shapes.array, return_index=True)
    places = np.full((len(table), 2), np.nan)
    places[rows] = points
    plain = pd.DataFrame(table.drop(columns=shapes.name))
    plain = plain.rename(columns={n: f"original_{n}" for n in plain if plain_name(n) in ("x", "y")})
    plain = plain.assign(x=places[:, 0], y=places[:, 1])
    plain.attrs = table.attrs | ({CRS: shapes.crs.to_wkt()} if shapes.crs else {})
    return plain


def with_hub_horizon(table: pd.DataFrame) -> pd.DataFrame:
    """Split the older hubs' target, as in `2 wk ahead inc death`, into a horizon and a target."""
    if TARGET not in table or "horizon" in table or not _hub_columns(table):
        return table
    codes, targets = pd.factorize(table[TARGET].astype(str))
    found = [_STEPS_AHEAD.fullmatch(target) for target in targets]
    if not any(found):
        return table
    steps = np.array([int(match[1]) if match else np.nan for match in found])
    names = np.array([f"{m[2]} {m[3]}" if m else t for m, t in zip(found, targets, strict=True)])
    return table.assign(horizon=steps[codes], **{TARGET: names[codes]})


def hub_rows(table: pd.DataFrame, observations: bool) -> pd.DataFrame:
    """Keep a hub's quantiles, or else its samples or medians. Other tables pass unchanged."""
    if not (columns := _hub_columns(table)):
        return table
    kinds, labels = columns
    present = set(table[kinds].dropna().unique())
    usable = [*_HUB_AXES, "mean"] if observations else _HUB_AXES
    if (kind := next((kind for kind in usable if kind in present), None)) is None:
        raise InputError(
            f"The hub's rows are of the type {shortlist(sorted(present))}, but a forecast needs "
            "rows of the type quantile, sample or median. Choose a target that has those."
        )
    table = table[table[kinds] == kind]
    rest = table.drop(columns=[kinds, labels])
    if observations:
        return rest.drop_duplicates()
    if _HUB_AXES[kind] == "member":  # a hub may number its samples on from one case to the next
        case = [name for name in rest if name != "value"]
        return rest.assign(member=rest.groupby(case, dropna=False).cumcount())
    return rest.assign(quantile=table[labels] if _HUB_AXES[kind] else 0.5)


def target_of(table: pd.DataFrame, wanted: str | None) -> tuple[pd.DataFrame, str | None]:
    """Keep the rows of one quantity, and name it. `wanted` is the forecast's, for observations."""
    if TARGET not in table or not _is_hub(table) or table[TARGET].dtype.kind in "fiub":
        return table, None
    targets = list(table[TARGET].dropna().unique())
    if wanted in targets:
        return table[table[TARGET] == wanted], wanted
    if wanted is not None:
        raise InputError(
            f"The forecast is for the target {wanted!r}, but the observations are of "
            f"{shortlist(targets)}. If one of those is the same, keep it and drop the column."
        )
    if len(targets) > 1:
        raise InputError(
            f"The table has several targets: {shortlist(targets)}. Pass "
            f"select='{TARGET}={targets[0]}' to choose one."
        )
    return table, targets[0] if targets else None


def check_weekly(observed: xr.Dataset, target: str | None, hints: Hints) -> None:
    """Refuse daily counts for a hub's weekly ones, which would meet only the week's last day."""
    times = observed.variables.get("valid_time")
    if times is None or times.dtype.kind != "M" or hints.period:
        return
    is_daily = (np.diff(np.unique(times.values)) == np.timedelta64(1, "D")).any()
    if is_daily and str(target).startswith("wk inc"):
        raise InputError(
            f"The target {target!r} is a weekly total, but the observations are daily. Sum them "
            "over the weeks that end on the forecast's target_end_date."
        )


def layout_hints(table: pd.DataFrame, hints: Hints) -> Hints:
    """Add the hints that the table's layout implies, unless the user gave them."""
    implied: dict[str, Any] = {}
    if "ds" in table and "y" in table and "x" not in table:  # Nixtla and Prophet
        implied["observed_variable"] = "y"
    elif "item_id" in table and TARGET in table:  # AutoGluon
        implied["observed_variable"] = TARGET
    if _is_hub(table) and "value" in table:
        implied["variable"] = "value"
    unset = {name: value for name, value in implied.items() if getattr(hints, name) is None}
    return hints.model_copy(update=unset)


def stated_units_and_crs(table: pd.DataFrame) -> tuple[str | None, str | None]:
    """Return the units and CRS that come with the table's format, and not from its columns."""
    if is_egms(table):
        return "mm", table.attrs.get(CRS, "EPSG:3035")
    return None, table.attrs.get(CRS)


def is_egms(table: pd.DataFrame) -> bool:
    """Whether the table is a ground-motion series of the European Ground Motion Service."""
    return {plain_name(name) for name in table} >= _EGMS and bool(split_dates(list(table.columns)))


def _hub_columns(table: pd.DataFrame) -> tuple[str, str] | None:
    """Find the columns that hold each row's type and its level."""
    new, old = _HUB_COLUMNS
    if set(new) <= set(table.columns):
        return new
    return old if set(old) <= set(table.columns) and (table["type"] == "quantile").any() else None


def _is_hub(table: pd.DataFrame) -> bool:
    return TARGET in table and not {"location", "target_end_date"}.isdisjoint(table.columns)
