"""Find the position in the cube of each row of a table."""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from xuncert.blocks import on_threads, thread_count
from xuncert.cube.hints import Hints, Role
from xuncert.cube.intake.column_axes import ColumnAxis, axis_of, grid_of, pair_axes
from xuncert.cube.intake.column_values import key_axis, row_text
from xuncert.cube.intake.columns import Keys, step_unit_in
from xuncert.cube.intake.id_columns import IdRank, find_ids, id_candidates
from xuncert.cube.intake.names import plain_name
from xuncert.cube.tables import HEADER
from xuncert.cube.times import label_text, label_type
from xuncert.errors import InputError, OptionError
from xuncert.typing import Array

_Axes = dict[Role, ColumnAxis]


@dataclass
class RowPositions:
    """The dims that a table's rows span, with each row's position along each."""

    codes: dict[str, Array] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    coords: dict[str, Any] = field(default_factory=dict)
    used: dict[Hashable, str] = field(default_factory=dict)
    """The name of the coordinate that each key column became."""
    ids: Hashable | None = None
    """The column of the sites' ids, if there is one."""

    def add(self, dim: str, axis: ColumnAxis, column: Hashable | None = None) -> None:
        """Add a dim. Without a `column`, the dim has no labels."""
        self.codes[dim], self.sizes[dim] = axis.codes, len(axis.labels)
        if column is not None:
            attrs = {HEADER: str(column)} if dim == "site" and column != "site" else {}
            if dim == "step" and axis.labels.dtype.kind in "iuf" and (unit := step_unit_in(column)):
                attrs = {"step_unit": unit}
            self.coords[dim] = (dim, axis.labels, attrs)
            self.used[column] = dim

    def flat(self, dims: tuple[str, ...] | None = None) -> Array:
        """Each row's position in a C array over `dims`."""
        first, *others = self.sizes if dims is None else dims
        positions = self.codes[first].astype(np.int64, copy=bool(others))
        for dim in others:
            positions *= self.sizes[dim]
            positions += self.codes[dim]
        return positions

    def reduce_to(self, values: Array, dims: tuple[str, ...], fill: Any) -> Array | None:
        """Arrange a column as an array over `dims`. None if it varies along other dims too."""
        shape, flat = [self.sizes[dim] for dim in dims], self.flat(dims)
        out = np.full(math.prod(shape), fill, values.dtype)
        out[flat] = values
        return out.reshape(shape) if (out[flat] == values).all() else None


def place_rows(
    table: pd.DataFrame,
    keys: Keys,
    hints: Hints,
    values: Collection[Hashable],
    thresholds: Hashable = None,
) -> RowPositions:
    """Place the rows along init, step or valid_time, then space, then members or levels.

    `values` are the columns of the forecast and the observations, which are no ids. The column
    `thresholds` makes a last dim.
    """
    roles: list[Role] = [role for role in keys if role != "site"]
    found = on_threads(lambda role: key_axis(table[keys[role]], role, hints), roles, thread_count())
    axes = dict(zip(roles, found, strict=True))
    rows = RowPositions()
    for dim in ("init", "step"):
        if dim in axes:
            rows.add(dim, axes[dim], keys[dim])
    if "valid_time" in axes and not rows.sizes:
        rows.add("valid_time", axes["valid_time"], keys["valid_time"])
    spread = [dim for dim in ("member", "quantile") if dim in axes]
    for dim in spread:
        rows.add(dim, axes[dim], keys[dim])
    if thresholds is not None:
        rows.add("threshold", axis_of(table[thresholds]), thresholds)
    taken = {*values, *(keys[role] for role in roles)}
    _add_places(rows, table, keys, axes, hints, [name for name in table if name not in taken])
    if "valid_time" in axes and "valid_time" not in rows.sizes:
        _add_valid_times(rows, axes["valid_time"], keys["valid_time"])
    order = ("init", "step", "valid_time", "y", "x", "site", "member", "quantile", "threshold")
    rows.sizes = {dim: rows.sizes[dim] for dim in order if dim in rows.sizes}
    return rows


def repeats_cases(
    table: pd.DataFrame,
    keys: Keys,
    column: Hashable,
    values: Collection[Hashable],
    observed: Collection[Hashable],
) -> bool:
    """Whether the table has a row per label of `column` for a case, and so one observation."""
    if table[column].hasnans:
        return False
    spare = [name for name in table if name not in (*values, *keys.values())]
    ids = [name for rank, name in id_candidates(table, spare) if rank < IdRank.ANY_INTEGERS]
    case = table[[*keys.values(), *ids]].assign(_=0)
    repeated = case.duplicated()
    if not repeated.any() or pd.concat([case, table[column]], axis=1).duplicated().any():
        return False
    return bool(pd.concat([case, table[list(observed)]], axis=1).duplicated().equals(repeated))


def repeated_rows_error(table: pd.DataFrame, rows: RowPositions) -> InputError:
    flat = rows.flat()
    second = int(pd.Index(flat).duplicated().argmax())
    first = int((flat == flat[second]).argmax())
    one, other = table.iloc[first], table.iloc[second]
    where = ", ".join(f"{name}={label_text(table[name].iloc[first])}" for name in rows.used)
    labels = [name for name in table if table[name].dtype.kind != "f" and name not in rows.used]
    fix = "Keep one of them."
    if differing := [name for name in labels if str(one[name]) != str(other[name])]:
        name = min(differing, key=lambda name: table[name].nunique())
        ids = f"{rows.ids}+{name}" if rows.ids in rows.used else name
        fix = (
            f"They differ in {name!r}: pass select='{name}={one[name]}' to keep some of the rows, "
            f"or say what it is, as in dims='init={name}', 'step={name}' or 'site={ids}'."
        )
    return InputError(
        f"The table's {row_text(table, first)} and {row_text(table, second)} are for the same "
        f"case ({where}). {fix}"
    )


def _add_places(
    rows: RowPositions,
    table: pd.DataFrame,
    keys: Keys,
    axes: _Axes,
    hints: Hints,
    spare: list[Hashable],
) -> None:
    stated = (hints.dims or {}).get("site")
    named = "site" in keys and plain_name(keys["site"]) == plain_name(stated)
    if "x" not in axes and hints.layout == "grid":
        raise OptionError("layout='grid' needs coordinates. Name them: dims='x=east,y=north'.")
    may_be_grid = "x" in axes and hints.layout != "sites" and not named
    if may_be_grid and (grid := grid_of(axes["y"], axes["x"], hints.layout == "grid")):
        rows.add("y", grid[0], keys["y"])
        rows.add("x", grid[1], keys["x"])
        rows.ids = keys.get("site")
        return
    cases = rows.flat() if rows.sizes else np.zeros(len(table), np.int64)
    if "valid_time" in axes and "valid_time" not in rows.sizes:
        cases = cases * len(axes["valid_time"].labels) + axes["valid_time"].codes
    places = pair_axes(axes["y"], axes["x"]) if "x" in axes else None
    ids = keys["site"] if named else find_ids(table, spare, cases, places)
    rows.ids = keys.get("site") if ids is None else ids
    if ids is not None:
        rows.add("site", key_axis(table[ids], "site", hints), ids)
    else:  # with no place either, the k-th row of each step is the k-th site
        rows.add("site", places or axis_of(pd.Series(cases).groupby(cases).cumcount()))
    for name in ("y", "x") if places else ():
        values = rows.reduce_to(axes[name].labels[axes[name].codes], ("site",), 0)
        if values is None:
            raise InputError(
                f"A site in {ids!r} has more than one {keys[name]!r}. Give each one place."
            )
        rows.coords[name] = ("site", values)
        rows.used[keys[name]] = name


def _add_valid_times(rows: RowPositions, times: ColumnAxis, column: Hashable) -> None:
    """Add `valid_time` along init and step. Times that tell equal rows apart imply that dim."""
    dims = tuple(dim for dim in ("init", "step") if dim in rows.sizes)
    codes = rows.reduce_to(times.codes, dims, -1)
    if codes is None and dims == ("init",):
        rows.add("step", _infer_steps(rows.coords["init"][1], rows.codes["init"], times))
    elif codes is None and dims == ("step",) and pd.Index(rows.flat()).has_duplicates:
        rows.add("init", _infer_inits(rows.codes["step"], times))
    if codes is None:
        dims = tuple(dim for dim in ("init", "step") if dim in rows.sizes)
        codes = rows.reduce_to(times.codes, dims, -1)
    if codes is not None:
        labels = times.labels[codes] if (codes >= 0).all() else _with_gaps(times.labels, codes)
        rows.coords["valid_time"] = (dims, labels)
        rows.used[column] = "valid_time"


def _with_gaps(labels: Array, codes: Array) -> Array:
    return np.asarray(pd.Series(labels).reindex(codes.ravel())).reshape(codes.shape)


def _ranks_within(groups: Array, times: ColumnAxis) -> ColumnAxis:
    return axis_of(pd.Series(times.codes).groupby(groups).rank(method="dense"))


def _infer_steps(starts: Array, inits: Array, times: ColumnAxis) -> ColumnAxis:
    """Number the steps by their leads, so that a missing row does not shift those after it.

    Where the leads differ between inits, as over working days, an init's k-th time is its step k.
    """
    ranks = _ranks_within(inits, times)
    if label_type(starts) != label_type(times.labels) or starts.dtype.kind not in "Miuf":
        return ranks
    for unit in (None, "M8[M]") if starts.dtype.kind == "M" else (None,):
        ends, origins = (dates.astype(unit or dates.dtype) for dates in (times.labels, starts))
        leads = axis_of(ends[times.codes] - origins[inits])
        if len(leads.labels) == len(ranks.labels):
            return ColumnAxis(ranks.labels, leads.codes)
    return ranks


def _infer_inits(steps: Array, times: ColumnAxis) -> ColumnAxis:
    """Infer each row's init from its step and valid time.

    If times advance with the steps, the k-th time of each step belongs to the k-th init. Otherwise
    all steps cover the same times, and an init is a diagonal of steps against times.
    """
    ranks = _ranks_within(steps, times)
    by_rank = pd.Series(times.codes).groupby([ranks.codes, steps]).first()
    advancing = (by_rank.groupby(level=0).diff().dropna() > 0).all()
    return ranks if advancing else axis_of(times.codes - steps)
