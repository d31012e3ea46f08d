"""Find which of a table's columns label its axes: x, y, init, step and the others."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from xuncert.cube.hints import STEP_UNITS, Hints, Role, StepUnit
from xuncert.cube.intake.choice import observed_stem
from xuncert.cube.intake.column_axes import axis_of
from xuncert.cube.intake.column_values import EXCEL_DAYS, key_axis
from xuncert.cube.intake.names import AXIS_NAMES, bracketed_units, find_name, plain_name, role_of
from xuncert.cube.times import SECONDS, are_years, label_type, parse_labels
from xuncert.errors import InputError

Keys = dict[Role, Hashable]
"""The name of the column that labels each axis."""


_NOT_COLUMNS = {"q", "values", "number", "steps", "members", "points", "sites", "stations"}
TIME_PARTS = {
    "year": ("year", "yr", "yyyy"),
    "month": ("month", "mo", "mon"),
    "day": ("day", "dy", "dd", "day_of_month"),
    "doy": ("doy", "day_of_year", "dayofyear", "yday"),
    "hour": (
        *("hour", "hr", "hh", "hour_utc", "utc_hour", "hour_of_day", "hour_ending", "hhmm"),
        *("time", "time_utc"),
    ),
    "minute": ("minute",),
}
"""The headers of the parts of a time, from the largest to the smallest."""
_COLUMN_NAMES: dict[Role, tuple[str, ...]] = {
    "init": (
        *("reference_date", "origin_date", "cutoff", "cutoff_date", "cutoff_time", "origin_time"),
        *("forecast_origin", "issued", "issued_at", "run_date", "run_time"),
    ),
    "valid_time": ("target_end_date", "ds"),
}
"""Names that stand for an axis only in a table, and only if the values are times."""
_ANY_TIME = ("time", "date", "datetime", "timestamp")
"""Names that do not say whether a time is the init or the valid time."""
_ANY_QUANTITY = ("lead", "horizon")
"""Names of steps that are also those of a metal, and of a layer of soil."""
_STEP_WITH_UNIT = re.compile(r"(?:lead|lead_?time|horizon|step|forecast)_([a-z]+)")


def column_role(name: Hashable) -> tuple[Role, float] | None:
    """The axis that a header stands for, and its rank among that axis's names."""
    name = _first_part(name)
    for role, names in _COLUMN_NAMES.items():
        if plain_name(name) in names:  # after the specific names, and before `time`
            return role, AXIS_NAMES[role].index("time") - 0.5 if role == "valid_time" else np.inf
    return role_of(name) or (("step", np.inf) if step_unit_in(name) else None)


def _first_part(name: Hashable) -> Hashable:
    """The `date` of `date+hour`, which says what the joined time is. Other names stay whole."""
    first, *others = str(name).split("+")
    are_parts = all(other[:1].isalpha() and part_of(other) for other in others)  # not `t+1 day`
    return first if others and are_parts else name


def part_of(name: Hashable) -> str | None:
    """Which part of a time a header names: `hour` for `HR` and for `init_hour`."""
    plain = f"_{plain_name(name)}"
    found = [
        (len(ending), part)
        for part, endings in TIME_PARTS.items()
        for ending in endings
        if plain.endswith(f"_{ending}")
    ]
    return max(found)[1] if found else None


def step_unit_in(name: Hashable) -> StepUnit | None:
    """The unit in the header `lead (h)` or `lead_days`. Sources count months in several ways."""
    found = _STEP_WITH_UNIT.fullmatch(plain_name(name))
    if not found and plain_name(name) not in AXIS_NAMES["step"]:
        return None
    word = found[1] if found else bracketed_units(name)
    unit = STEP_UNITS.get(str(word).lower())
    return unit if unit in SECONDS else None


def key_columns(table: pd.DataFrame, hints: Hints, observations: bool = False) -> Keys:
    """Find the column that labels each axis. `place_rows` finds the sites' ids."""
    ranked = sorted(
        ((known, i) for i, name in enumerate(table.columns) if (known := column_role(name))),
        key=lambda pair: pair[0][1],
    )
    values = {plain_name(hints.variable), plain_name(hints.observed_variable), *_NOT_COLUMNS}
    if all(name in table for name in ("time", "step", "valid_time")):  # as from cfgrib
        values -= {"number"}
    stated = {
        role: column
        for role, name in (hints.dims or {}).items()
        if (column := find_name(name, table.columns, "dims")) is not None
    }
    named = [(role, table.columns[i]) for (role, _), i in ranked]
    named = [(r, c) for r, c in named if plain_name(c) not in values and c not in stated.values()]
    keys = {role: c for role, c in reversed(named) if may_label(table, c)} | stated
    if ("x" in keys) != ("y" in keys):
        lone = keys.pop("x" if "x" in keys else "y")
        if "y" not in (plain_name(lone), *values):  # a lone `y` is usually the observations
            raise InputError(
                f"The table has the coordinate {lone!r} but not its partner. Name both, as in "
                "dims='x=east,y=north'."
            )
    if "step" in keys and "step" not in stated and not _are_steps(table, keys):
        del keys["step"]
    if observations and "init" in keys and not {"step", "valid_time"} & keys.keys():
        keys["valid_time"] = keys.pop("init")  # observations have no start
    elif "step" in keys and "init" not in keys:
        times = [column for role, column in named if role == "valid_time"]
        times = [] if "+" in str(stated.get("valid_time")) else times
        if (init := _init_among(times, table, keys, hints)) is not None:
            keys = {role: column for role, column in keys.items() if column != init}
            keys["init"] = init
    return keys


def may_label(table: pd.DataFrame, name: Hashable) -> bool:
    """Whether a column can be the axis that its name suggests: a `cutoff` of 0.5 is no time."""
    if not any(plain_name(name) in names for names in _COLUMN_NAMES.values()):
        return True
    first = table[name].dropna()[:1]
    if first.dtype.kind not in "fiu":
        return bool(re.search(r"\d", first.to_string(index=False))) and len(first) > 0
    counts = ("ds" in table and plain_name(name) in ("ds", "cutoff")) and (first % 1 == 0).all()
    return bool(counts or are_years(first.to_numpy()) or (first >= EXCEL_DAYS[0]).all())


def _are_steps(table: pd.DataFrame, keys: Keys) -> bool:
    """Whether a column `lead` or `horizon` behaves like steps: each site has much the same ones."""
    name = keys["step"]
    if plain_name(name) not in _ANY_QUANTITY:
        return True
    if units := bracketed_units(name):
        return units.lower() in STEP_UNITS
    labels, codes = axis_of(table[name], sort=False)
    if len(labels) < 2 or label_type(parse_labels(tuple(labels.tolist()))) == "durations":
        return len(labels) > 0
    if labels.dtype.kind == "m":
        return True
    counts = np.bincount(codes + 1)[1:]
    recur = np.median(counts) >= max(2, counts.max() / 2)
    if recur and counts.min() == counts.max() > 100:
        return True
    gaps = np.diff(np.sort(labels)) if label_type(labels) == "numbers" else np.arange(2)
    even = np.allclose(gaps, gaps[0])
    places = [keys[role] for role in ("x", "y") if role in keys]
    texts = [c for c in table if c not in keys.values() and table[c].dtype.kind == "O"]
    places = places or ([keys["site"]] if "site" in keys else texts)
    sites = table.groupby(places, dropna=False).ngroup().to_numpy() if places else codes * 0
    count = sites.max() + 1
    pairs = len(pd.unique(sites * (len(labels) + 1) + codes))
    if count == 1:
        return bool(even or recur or (table[name].is_monotonic_increasing and not any(gaps % 1)))
    if pairs == count:  # one value a site, unless the ids only number the rows
        return bool(recur and counts.min() == counts.max() and "x" not in keys)
    return bool(pairs > count * len(labels) / 2 or even or (recur and (gaps % 1 == 0).all()))


def _init_among(times: list[Hashable], table: pd.DataFrame, keys: Keys, hints: Hints) -> Hashable:
    """Find a column such as `time` that is the init of the steps beside it. None if none is.

    A valid time moves on with the step, and has the same observation at every step.
    """
    name = next((name for name in times if plain_name(_first_part(name)) in _ANY_TIME), None)
    if name is None or table[name].hasnans:
        return None
    steps = key_axis(table[keys["step"]], "step", hints)
    starts = key_axis(table[name], "valid_time", hints)
    if len(steps.labels) == 1:
        timed = steps.labels.dtype.kind == "m" or hints.step_unit or step_unit_in(keys["step"])
        beside_valid_time = plain_name(keys["valid_time"]) not in (*_ANY_TIME, "year", "t")
        is_init = plain_name(name) == "time" and (timed or beside_valid_time)
        return name if is_init and label_type(starts.labels) == "dates" else None
    spans = pd.Series(starts.codes).groupby(steps.codes).agg(["min", "max"])
    moves_with_step = (spans.diff()[1:] > 0).all().any()
    are_times = label_type(starts.labels) == "dates" or are_years(starts.labels)
    if moves_with_step or not are_times:
        return None
    named = plain_name(hints.observed_variable)
    for column in (c for c in table if observed_stem(c) is not None or plain_name(c) == named):
        values = pd.to_numeric(table[column], errors="coerce")
        means = values.groupby([starts.codes, steps.codes]).mean().unstack()
        means = means[(means.count(axis=1) > 1) & means.any(axis=1)]
        if len(means) > 1 and np.isclose(means.min(axis=1), means.max(axis=1)).mean() > 0.5:
            return None
    return name
