"""Join the columns that make up one time or one id, as `year, month, day` or `date, hour` do."""

import re
from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd

from xuncert.cube.hints import Hints, Role
from xuncert.cube.intake.column_values import key_axis, numbers_in
from xuncert.cube.intake.columns import TIME_PARTS, Keys, column_role, may_label, part_of
from xuncert.cube.intake.names import find_name, plain_name
from xuncert.errors import InputError, OptionError

_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d)?")
_TIME_ROLES: tuple[Role, ...] = ("init", "valid_time")


def with_joined_columns(
    table: pd.DataFrame, hints: Hints
) -> tuple[pd.DataFrame, Hints, list[Hashable]]:
    """Add the key columns that the table spreads over several, each under a new name.

    They are the ids of `dims="site=state+county"`, and the times of `date, hour` or `year, month`.
    Also returns the hints under the new names, and the columns that were parts of a time.
    """
    dims = dict(hints.dims or {})
    joined_parts: list[Hashable] = []
    for role in ("site", *_TIME_ROLES):
        name = dims.get(role, "")
        parts = [find_name(part.strip(), table.columns, "dims") for part in name.split("+")]
        if len(parts) < 2 or name in table or None in parts:
            continue
        if role == "site":
            first, *others = (table[part].astype(str) for part in parts)
            table = table.assign(**{name: first.str.cat(others, sep="/")})
            continue
        if (times := _joined_time(table, parts, hints)) is None:
            raise OptionError(
                f"The columns of dims='{role}={name}' make no time. Join a date and its hour, or "
                "columns named year, month, day, hour and minute."
            )
        table = table.assign(**{name: times})
        joined_parts += parts
    for role in _TIME_ROLES:
        parts = _time_parts(table.drop(columns=joined_parts), role, hints)
        if len(parts) > 1 and (times := _joined_time(table, parts, hints)) is not None:
            first = "year" if part_of(parts[0]) == "year" else parts[0]
            name = "+".join(map(str, [first, *parts[1:]]))
            table = table.assign(**{name: times})
            joined_parts += parts
            if plain_name(dims.get(role, "")) == plain_name(parts[0]):
                dims[role] = name
    return table, hints.model_copy(update={"dims": dims or None}), joined_parts


def _time_parts(table: pd.DataFrame, role: Role, hints: Hints) -> list[Hashable]:
    """Find the columns that seem to make up the init or the valid time, the largest part first."""
    stated = {r: c for r, n in (hints.dims or {}).items() if (c := find_name(n, table, "dims"))}
    used = {plain_name(n) for n in (*stated.values(), hints.variable, hints.observed_variable)}
    free = {plain_name(name): name for name in table if plain_name(name) not in used}

    def find(part: str, prefix: str = "") -> list[Hashable]:
        names = (free[prefix + n] for n in TIME_PARTS[part] if prefix + n in free)
        names = (name for name in names if (column_role(name) or "-")[0] != "step")
        return [name for name in names if part != "hour" or _clock_of(table[name]) is not None][:1]

    def best(role: Role) -> Hashable:
        known = {n: r[1] for n in free.values() if (r := column_role(n)) and r[0] == role}
        clocks = [n for n in known if part_of(n) == "hour" and _clock_of(table[n]) is not None]
        names = [name for name in known if name not in clocks and may_label(table, name)]
        return stated.get(role, min(names, key=known.__getitem__, default=None))

    date = best(role)
    if role == "valid_time" and role not in stated and (date is None or part_of(date) == "year"):
        days = find("month") + find("day") if find("month") else find("doy")
        if not find("year") or not days:
            return []
        has_day = part_of(days[-1]) != "month"
        if not has_day and plain_name(days[0]) in map(plain_name, hints.select or ()):
            return []  # one month of each year
        hours = find("hour") if has_day else []
        return find("year") + days + hours + (find("minute") if hours else [])
    if date is None or "+" in str(date) or (role in stated and column_role(date)):
        return []
    prefix = plain_name(date).removesuffix("date")
    if prefix.endswith("_") and (hours := find("hour", prefix)):
        return [date, *hours, *find("minute", prefix)]
    if role == "init" or not (hours := find("hour")):
        return []
    parts = [date, *hours, *find("minute")]
    if (init := best("init")) is None or "+" in str(init):
        return parts
    times = _joined_time(table, parts, hints)
    if times is not None and plain_name(hours[0]) == "time":
        return parts
    if times is not None and (times != times.dt.normalize()).any():
        raise InputError(
            f"The column {hours[0]!r} may be the hour of {date!r}, that of {init!r}, or the lead. "
            f"Pass dims='valid_time={date}+{hours[0]}', 'init={init}+{hours[0]}' or "
            f"'step={hours[0]}'."
        )
    return []


def check_hours(table: pd.DataFrame, keys: Keys, used: Collection[Hashable]) -> None:
    """Refuse hours that were not joined to the table's one time, or their rows pass for sites."""
    times = [keys[role] for role in ("init", "step", "valid_time") if role in keys]
    hours = (
        n for n in table if plain_name(n) in ("hour", "hr") and n not in (*used, *keys.values())
    )
    if len(times) != 1 or "step" in keys or (hour := next(hours, None)) is None:
        return
    may_be_start = "init" in keys or plain_name(times[0]) == "date"
    if may_be_start and (table.groupby(times[0])[hour].nunique() > 1).any():
        raise InputError(
            f"The column {hour!r} may be the lead, or the hour of {times[0]!r}. Pass "
            f"dims='init={times[0]},step={hour}' and step_unit='hours' for a lead, or else "
            f"dims='init={times[0]}+{hour}'."
        )


def _joined_time(table: pd.DataFrame, parts: list[Hashable], hints: Hints) -> pd.Series | None:
    """Add up the parts of a time. None if they make none, or the date has its own time of day."""
    first, *others = parts
    named = {part_of(name) or "hour": table[name] for name in others}
    if len(named) < len(others):
        return None
    if named.keys() & {"month", "doy"}:
        fields = {"year": table[first]} | {part: named.get(part, 1) for part in ("month", "day")}
        times = pd.to_datetime(pd.DataFrame(fields).apply(pd.to_numeric, errors="coerce"), "coerce")
        times += pd.to_timedelta(pd.to_numeric(named.get("doy", 1), "coerce") - 1, "D")
        if times.hasnans:
            return None
    else:
        days = key_axis(table[first], "valid_time", hints)
        if days.labels.dtype.kind != "M" or (days.labels != days.labels.astype("M8[D]")).any():
            return None
        times = pd.Series(days.labels[days.codes], table.index)
    if "hour" in named:
        if (clock := _clock_of(named["hour"])) is None:
            return None
        times += clock
    return times + pd.to_timedelta(numbers_in(named["minute"]) if "minute" in named else 0, "min")


def _clock_of(column: pd.Series) -> pd.Series | None:
    """Read times of day: `6`, `06:00` or `0600`. None for others, such as leads beyond a day."""
    first = column.dropna()[:1]
    if first.empty or column.dtype.kind in "Mb":
        return None
    if column.dtype.kind == "m":
        clock = column
    elif _CLOCK.fullmatch(str(first.iloc[0])):
        texts = column.astype(str).str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
        clock = pd.to_timedelta(texts, errors="coerce")
    elif pd.to_numeric(first, "coerce").hasnans:
        return None
    else:
        hours = pd.to_numeric(column, "coerce").astype(np.float64)
        is_hhmm = hours.max() >= 100 and hours.dropna().mod(100).isin([0, 15, 30, 45]).all()
        if is_hhmm or plain_name(column.name) == "hhmm":
            hours = hours // 100 + hours % 100 / 60
        elif plain_name(column.name).endswith("time"):  # it may count anything
            return None
        clock = pd.to_timedelta(hours.clip(-1, 25), "h").dt.round("s")
    return clock if pd.Timedelta(0) <= clock.min() <= clock.max() <= pd.Timedelta(days=1) else None
