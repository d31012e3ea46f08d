"""Convert a long or a wide table to a Dataset."""

import datetime
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube import limits
from xuncert.cube.crs import with_crs
from xuncert.cube.hints import Hints
from xuncert.cube.intake.axes import match_label, with_degrees
from xuncert.cube.intake.choice import (
    Field,
    choose_event,
    choose_forecast,
    choose_observed,
    choose_observed_values,
    observed_stem,
)
from xuncert.cube.intake.column_axes import axis_of
from xuncert.cube.intake.column_values import without_text_codes
from xuncert.cube.intake.columns import Keys, key_columns
from xuncert.cube.intake.events import Relation
from xuncert.cube.intake.id_columns import IdRank, id_rank, is_named_as_id
from xuncert.cube.intake.layouts import (
    TARGET,
    check_weekly,
    hub_rows,
    layout_hints,
    stated_units_and_crs,
    target_of,
    with_hub_horizon,
    with_point_columns,
)
from xuncert.cube.intake.names import (
    AXIS_NAMES,
    find_name,
    plain_name,
    split_dates,
    split_level,
    split_steps,
)
from xuncert.cube.intake.rows import place_rows, repeats_cases
from xuncert.cube.intake.table_cube import ColumnsByStep, Quantity, TableCube
from xuncert.cube.intake.time_columns import check_hours, with_joined_columns
from xuncert.cube.kinds import QUANTILES
from xuncert.cube.marks import LOST_TAILS_ATTRS, RELATION, RELATIONS, has_omitted_tails
from xuncert.cube.tables import ANONYMOUS, HEADER, columns_of
from xuncert.cube.times import are_years
from xuncert.errors import InputError
from xuncert.messages import shortlist

TABLE_HINTS = ("variable", "observed_variable", "probability", "event", "select", "dims")
"""The hints that `from_table` applies, and that must not be applied to its result again."""


_Quantities = dict[Hashable, ColumnsByStep]


def from_table(
    table: pd.DataFrame, hints: Hints, observations: bool = False, like: xr.DataArray | None = None
) -> xr.Dataset:
    """Convert a table. Every column is kept, unless the table holds only `observations`.

    Observations take the ids and the target of `like`, their forecast, if they have several.
    """
    table = _check_table(with_point_columns(table))
    units, crs = stated_units_and_crs(table)
    table = hub_rows(_select_rows(with_hub_horizon(table), hints), observations)
    wanted = None if like is None or TARGET not in like.coords else str(like[TARGET].values)
    table, target = target_of(table, wanted)
    if like is not None and "site" in like.coords:
        table, hints = _with_sites_of(like["site"], table, hints)
    ds = _to_dataset(table, layout_hints(table, hints), observations)
    main = next(iter(ds.data_vars))
    if units is not None:
        ds[main].attrs.setdefault("units", units)
    if observations:
        check_weekly(ds, wanted, hints)
        ds = _with_comparable_sites(ds, like)
    elif target is not None:
        ds = ds.assign_coords({TARGET: target})
    return ds if crs is None or "x" not in ds.coords else with_crs(ds, main, crs)


def _with_comparable_sites(observed: xr.Dataset, like: xr.DataArray | None) -> xr.Dataset:
    """Keep unnamed sites from being paired by their order, but let one site meet one site."""
    if "site" not in observed.dims or "x" in observed.coords:
        return observed
    count = observed.sizes["site"]
    if "site" not in observed.coords:
        labels = -1 - np.arange(count)
        return observed.assign_coords({ANONYMOUS: ("site", labels)}) if count > 1 else observed
    if like is None or "site" not in like.coords or (count, like["site"].size) != (1, 1):
        return observed
    headers = {each["site"].attrs.get(HEADER, "site") for each in (observed, like)}
    are_unrelated = len(headers) > 1 and IdRank.ANY_TEXT in map(
        id_rank, headers
    )  # a town, a sensor
    return observed.drop_vars("site") if are_unrelated else observed


def _with_sites_of(
    sites: xr.DataArray, table: pd.DataFrame, hints: Hints
) -> tuple[pd.DataFrame, Hints]:
    """Read observations by the forecast's column of ids, or from a column for each of its sites."""
    dims, header = hints.dims or {}, sites.attrs.get(HEADER, "site")
    if header in table:
        by_name = sites.dtype.kind not in "iuf" or "x" not in sites.coords
        if by_name:
            hints = hints.model_copy(update={"dims": {"site": header} | dims})
        return table, hints
    ids = {str(label) for label in sites.values} - {hints.observed_variable}
    if ids.isdisjoint(map(str, table.columns)):
        return table, hints
    joined, renamed, time_parts = with_joined_columns(table, hints)
    joined = joined.drop(columns=time_parts)
    keys = key_columns(joined, renamed, observations=True)
    columns = [name for name in joined if str(name) in ids and name not in keys.values()]
    if not columns or {"site", "x"} & keys.keys():
        return table, hints
    long = joined.melt(list(keys.values()), columns, "site", "observed")
    return long.astype({"site": str}), renamed


def _to_dataset(table: pd.DataFrame, hints: Hints, observations: bool) -> xr.Dataset:
    own = list(table.columns)
    table, hints, time_parts = with_joined_columns(table, hints)
    keys = key_columns(table.drop(columns=time_parts), hints, observations)
    series = _group_columns(table.drop(columns=time_parts), keys)
    if hints.nodata_texts:
        table = table.copy(deep=False)
        for name in (n for n in own if n not in keys.values() and not is_named_as_id(n)):
            table[name] = without_text_codes(table[name], hints.nodata_texts)
    steps_in_names = any(None not in columns for columns in series.values())
    variables = _choose_variables(table, series, keys, hints, observations)
    steps = _steps_of(next(iter(variables.values()))) if steps_in_names else None
    if steps is not None and "valid_time" in keys and "init" not in keys:
        keys["init"] = keys.pop("valid_time")
    values = {name for v in variables.values() for columns in v.series for name in columns.values()}
    threshold: Hashable = None
    relation: Hashable = None
    if "probability" in variables:
        threshold, relation = _event_columns(table, values)
    values |= {*time_parts, threshold, relation}
    if steps is None:
        check_hours(table, keys, values)
    observed = variables["observed"].series[0].values() if "observed" in variables else ()
    is_dim = threshold is not None and repeats_cases(table, keys, threshold, values, observed)
    rows = place_rows(table, keys, hints, values, threshold if is_dim else None)
    cube = TableCube(table, rows, steps, hints)
    for name, variable in variables.items():
        cube.add_values(name, variable)
    if threshold is not None:
        cube.add_thresholds(threshold)
    if relation is not None:
        text = table[relation].iloc[0]
        cube.variables["probability"].attrs |= Relation(text[0], text.endswith("=")).as_attrs()
    if (quantiles := variables.get(QUANTILES.variable)) and has_omitted_tails(table):
        columns = quantiles.series[0].values()
        if not any(plain_name(column).startswith("forecast_raw") for column in columns):
            cube.variables[QUANTILES.variable].attrs |= LOST_TAILS_ATTRS
    if not observations and not {"member", "quantile"} & keys.keys():
        cube.add_other_columns(cube.rows.ids)
    ds = with_degrees(cube.dataset(own), {role: keys[role] for role in ("x", "y") if role in keys})
    if observations and steps and isinstance(steps[0], datetime.date):
        return ds.swap_dims(step="valid_time").drop_vars("step")
    return ds


def _event_columns(table: pd.DataFrame, values: set[Hashable]) -> tuple[Hashable, Hashable]:
    """Find the columns of a probability's thresholds and of its event's side. Each may be None."""
    names = {plain_name(name): name for name in table if name not in values}
    threshold, relation = names.get("threshold"), names.get(RELATION)
    if threshold is not None and (
        table[threshold].dtype.kind not in "fiu" or table[threshold].isna().all()
    ):
        threshold = None
    if relation is None or not table[relation].isin(RELATIONS).any():
        return threshold, None
    if len(sides := table[relation].unique()) > 1:
        raise InputError(
            f"The column {relation!r} mixes the events {shortlist(sides)}. Keep the rows of one."
        )
    return threshold, relation


def is_wide(ds: xr.Dataset) -> bool:
    """Whether the steps came from column names. Such steps have their new labels already."""
    return any(column.step is not None for column in columns_of(ds))


def _check_table(table: pd.DataFrame) -> pd.DataFrame:
    limits.check_columns(table.shape[1])
    if table.columns.nlevels > 1:
        table = table.set_axis(["_".join(map(str, name)) for name in table.columns], axis=1)
    if named := [name for name in table.index.names if name is not None and name not in table]:
        table = table.reset_index(named)
    if table.columns.has_duplicates:
        repeated = shortlist(table.columns[table.columns.duplicated()].unique())
        raise InputError(f"The table has more than one column {repeated}. Keep one of each.")
    if not table.empty and table.iloc[:, 0].hasnans:
        table = table.dropna(how="all")
    if table.empty:
        raise InputError("The table has no rows.")
    return table


def _select_rows(table: pd.DataFrame, hints: Hints) -> pd.DataFrame:
    for key, value in (hints.select or {}).items():
        name = find_name(key, table.columns, "select")
        if name is None and key in AXIS_NAMES:
            by_axis = {str(role): column for role, column in key_columns(table, hints).items()}
            name = by_axis.get(key)
        if name is not None:
            labels, codes = axis_of(table[name], sort=False)
            if labels.dtype.kind == "O" and isinstance(value, int | float):  # `01` has become 1
                same = labels[pd.to_numeric(labels, errors="coerce") == value]
                value = same[0] if len(same) == 1 else value
            is_text = labels.dtype.kind == "O" and isinstance(value, str) and value in labels
            kept = labels == value if is_text else match_label(labels, value, name)
            table = table[np.append(kept, False)[codes]]
    return table


def _group_columns(table: pd.DataFrame, keys: Keys) -> _Quantities:
    """Group the columns that are no axis by quantity: a wide table has one column per step."""
    names = [name for name in table.columns if name not in keys.values()]
    split: Mapping[Hashable, tuple[str, Any]] = {}
    if "step" not in keys:
        split = split_dates(names) or split_steps(names)
    by_step: _Quantities = {}
    for name, (rest, step) in split.items():
        if by_step.setdefault(rest, {}).setdefault(step, name) != name:
            raise InputError(f"The columns {by_step[rest][step]!r} and {name!r} name one thing.")
    wide = {
        rest: columns
        for rest, columns in by_step.items()
        if len(columns) > 1
        or len(split) > len(by_step)
        or all(isinstance(step, datetime.date) or are_years(np.array(step)) for step in columns)
    }
    used = {name for columns in wide.values() for name in columns.values()}
    long: _Quantities = {name: {None: name} for name in names if name not in used}
    return long | wide


def _choose_variables(
    table: pd.DataFrame, series: _Quantities, keys: Keys, hints: Hints, observations: bool
) -> dict[str, Quantity]:
    """Choose the columns of the forecast, and then those of the observations and events."""
    fields = {name: _field(table, name, columns, keys) for name, columns in series.items()}
    if observations:
        return {"observed": Quantity([series[choose_observed_values(fields, hints)]])}
    choice = choose_forecast(fields, hints)
    layers = [series[name] for name in choice.names]
    variables = {choice.kind.variable: Quantity(layers, choice.levels, choice.stem)}
    observed = choose_observed(fields, choice, hints)
    if observed is None and set(series.get(choice.stem, layers[0])) < set(layers[0]):
        observed = choice.stem  # no level, and only some of the years: the observations
    for name, source in (("observed", observed), ("event", choose_event(fields, choice, hints))):
        if source is not None:
            variables[name] = Quantity([series[source]], stem=choice.stem)
    return variables


def _field(table: pd.DataFrame, name: Hashable, columns: ColumnsByStep, keys: Keys) -> Field:
    column = table[next(iter(columns.values()))]
    numeric = column.dtype.kind in "fiub" or pd.to_numeric(column[:100], "coerce").notna().any()
    is_id = is_named_as_id(name) or column[:100].astype(str).str.fullmatch(r"0\d+").any()
    numeric = numeric and not (is_id and column.dtype.kind != "f" and observed_stem(name) is None)
    spread = bool({"member", "quantile"} & keys.keys()) and observed_stem(name) is None
    ndim = 1 if None in columns else 2
    return Field(ndim if numeric else 0, spread and numeric and not split_level(name))


def _steps_of(forecast: Quantity) -> list[Any] | None:
    steps = sorted({step for columns in forecast.series for step in columns if step is not None})
    for columns in forecast.series:
        if lacking := [step for step in steps if step not in columns]:
            raise InputError(
                f"The table has {next(iter(columns.values()))!r}, but not that level for "
                f"{shortlist(lacking)}. Give every step the same levels."
            )
    return steps or None
