"""Copy a table's columns into arrays, once each row's position in the cube is known."""

import datetime
import math
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.blocks import on_threads, thread_count
from xuncert.cube import limits
from xuncert.cube.evaluation import LABELS, weakest
from xuncert.cube.hints import Hints
from xuncert.cube.intake.column_axes import axis_of
from xuncert.cube.intake.column_values import numbers_in
from xuncert.cube.intake.names import AXIS_NAMES, bracketed_units, plain_name
from xuncert.cube.intake.rows import RowPositions, repeated_rows_error
from xuncert.cube.intake.steps import relabel_steps
from xuncert.cube.missing import without_nodata
from xuncert.cube.tables import COLUMNS, ROW, Column, columns_text
from xuncert.cube.times import are_years, label_text
from xuncert.errors import InputError
from xuncert.messages import shortlist
from xuncert.typing import Array

_BLOCK_VALUES = 1 << 17
_RESERVED = {
    *AXIS_NAMES,
    *("forecast", "forecast_raw", "observed", "probability", "event", "exceedance", "extrapolated"),
    *("threshold", "evaluation", "spatial_ref", ROW),
}
ColumnsByStep = dict[Any, Hashable]
"""The columns of one quantity: by step or date in a wide table, and under None in a long one."""


class Quantity(NamedTuple):
    """The columns that make up one variable."""

    series: list[ColumnsByStep]
    """One entry, or one per level."""
    levels: Array | None = None
    stem: str = ""


class TableCube:
    """Collects a table's columns as variables, and records where each column went."""

    def __init__(
        self, table: pd.DataFrame, rows: RowPositions, steps: list[Any] | None, hints: Hints
    ) -> None:
        self.table = table
        self.rows = rows
        self.steps = steps
        self.hints = hints
        self.variables: dict[str, xr.Variable] = {}
        self.coords = dict(rows.coords)
        self.columns = {name: self._column(name, coord) for name, coord in rows.used.items()}
        self._check_size(1)
        self.flat = rows.flat()
        self.row_numbers = np.full(math.prod(rows.sizes.values()), -1, np.int32)
        self.row_numbers[self.flat] = np.arange(len(table), dtype=np.int32)
        if np.count_nonzero(self.row_numbers >= 0) < len(table):
            raise repeated_rows_error(table, rows)
        if steps is not None:
            labels = np.array(steps)
            if isinstance(steps[0], datetime.date):
                self.coords["valid_time"] = ("step", labels.astype("M8[ns]"))
                labels = np.arange(1, len(steps) + 1)
            new = None if hints.steps is None else relabel_steps(labels, hints.steps)
            self.coords["step"] = ("step", labels if new is None else new)
            if are_years(labels) and "init" not in rows.sizes:
                self.coords["valid_time"] = ("step", labels)

    def add_values(self, name: str, variable: Quantity) -> None:
        steps = self.steps if self.steps and None not in variable.series[0] else [None]
        if self.steps and steps == [None] and len(self.steps) > 1:
            return  # one column cannot be the observations of several steps
        self._check_size(len(steps) * len(variable.series))
        sources = {
            (i, j): columns[step]
            for j, columns in enumerate(variable.series)
            for i, step in enumerate(steps)
            if step in columns
        }
        is_float32 = all(self.table[source].dtype == np.float32 for source in sources.values())
        shape = (len(steps), len(self.row_numbers), len(variable.series))
        layers = np.empty(shape, np.float32 if is_float32 else np.float64)
        for i, layer in enumerate(layers):
            self._fill(layer, [sources.get((i, j)) for j in range(len(variable.series))])
        for (i, j), source in sources.items():
            level = None if variable.levels is None else float(variable.levels[j])
            step = None if steps[i] is None else label_text(self.coords["step"][1][i])
            self.columns[source] = self._column(source, name, level, step)
        self.variables[name] = self._as_variable(layers, variable, name)
        self.variables[name].attrs = self._attrs(variable, name)

    def add_thresholds(self, source: Hashable) -> None:
        """Make a column the coordinate `threshold`: a dim, one value, or one for each case."""
        attrs = {"units": units} if (units := bracketed_units(source)) else {}
        column = numbers_in(self.table[source]).astype(np.float64)
        if "threshold" in self.rows.sizes:
            self.coords["threshold"] = ("threshold", self.coords["threshold"][1], attrs)
        elif (column == column[0]).all():
            self.coords["threshold"] = ((), column[0], attrs)
        else:
            data = np.full(len(self.row_numbers), np.nan)
            data[self.flat] = column
            shape = tuple(self.rows.sizes.values())
            self.coords["threshold"] = (tuple(self.rows.sizes), data.reshape(shape), attrs)
        self.columns[source] = self._column(source, "threshold")

    def add_other_columns(self, ids: Hashable | None) -> None:
        """Add the remaining columns as variables; `ids` as a coordinate, if it has one per cell."""
        dims, shape = tuple(self.rows.sizes), tuple(self.rows.sizes.values())
        places = tuple(dim for dim in dims if dim in ("y", "x", "site"))
        if "evaluation" in self.table and "evaluation" not in self.columns:
            self._add_evaluation()
        for source in (name for name in self.table.columns if name not in self.columns):
            name = self._free_name(source)
            values, fill = _storable_values(self.table[source])
            attrs = {"long_name": str(source)}
            self.columns[source] = self._column(source, name)
            per_cell = self.rows.reduce_to(values, places, fill) if source == ids else None
            if per_cell is not None:
                self.coords[name] = (places, per_cell, attrs)
                continue
            data = np.full(len(self.row_numbers), fill, values.dtype)
            data[self.flat] = values
            self.variables[name] = xr.Variable(dims, data.reshape(shape), attrs)
        attrs = {"long_name": "row of the source table"}
        self.variables[ROW] = xr.Variable(dims, self.row_numbers.reshape(shape), attrs)

    def dataset(self, columns: list[Hashable]) -> xr.Dataset:
        """Make the Dataset. `columns` are those that `to_table` is to give back."""
        ds = xr.Dataset(self.variables, self.coords)
        if ROW in ds:
            ds.attrs[COLUMNS] = columns_text([self.columns[name] for name in columns])
        if "quantile" in self.rows.sizes and "percentile" in map(plain_name, self.rows.used):
            ds["quantile"].attrs["units"] = "%"
        return ds

    def _add_evaluation(self) -> None:
        """Make the column `evaluation` a coordinate, so that its rows are not taken as raw."""
        labels, codes = axis_of(self.table["evaluation"], sort=False)
        if codes.min() < 0 or not set(labels) <= set(LABELS):
            return
        per_init = self.rows.reduce_to(codes, ("init",), 0) if "init" in self.rows.sizes else None
        self.coords["evaluation"] = (
            weakest(labels) if per_init is None else ("init", labels.astype(str)[per_init])
        )
        self.columns["evaluation"] = self._column("evaluation", "evaluation")

    def _as_variable(self, layers: Array, variable: Quantity, name: str) -> xr.Variable:
        sizes = ({} if self.steps is None else {"step": len(layers)}) | self.rows.sizes
        if variable.levels is not None:
            sizes["quantile"] = len(variable.levels)
            self.coords["quantile"] = ("quantile", variable.levels)
        result = xr.Variable(tuple(sizes), layers.reshape(tuple(sizes.values())))
        repeating = {"forecast": (), "observed": ("member", "quantile", "threshold")}
        for dim in self.rows.sizes.keys() & repeating.get(name, ("member", "quantile")):
            result = result.reduce(np.fmax.reduce, dim)  # each of a case's rows repeats it
        return result

    def _fill(self, out: Array, sources: list[Hashable | None]) -> None:
        """Copy columns into `out` in the cube's order, in blocks that fit the CPU cache."""
        if None in sources:
            out[:] = np.nan
            return
        columns = [numbers_in(self.table[source]) for source in sources]
        length = max(_BLOCK_VALUES // len(columns), 1024)

        def fill_block(start: int) -> None:
            block, rows = out[start : start + length], self.row_numbers[start : start + length]
            in_order = rows[0] >= 0 and (np.diff(rows) == 1).all()
            where = slice(rows[0], rows[-1] + 1) if in_order else rows.astype(np.intp)
            for j, column in enumerate(columns):
                block[:, j] = column[where]
            block[rows < 0] = np.nan
            if (clean := without_nodata(block, self.hints.nodata)) is not block:
                block[:] = clean

        on_threads(fill_block, range(0, len(out), length), thread_count())

    def _attrs(self, variable: Quantity, name: str) -> dict[str, str]:
        """Return the long name, and the units from the header or from a column of units."""
        first = next(iter(variable.series[0].values()))
        attrs = {"long_name": self._title(variable, name)}
        attrs["units"] = bracketed_units(first) or ""
        names = {f"{stem}unit{s}" for stem in ("", f"{variable.stem}_") for s in ("", "s")}
        for column in self.table.columns if name in ("forecast", "observed") else ():
            if plain_name(column) in names and len(units := self.table[column].dropna().unique()):
                if len(units) > 1:
                    raise InputError(
                        f"The column {column!r} mixes the units {shortlist(units)}. Convert the "
                        f"rows to one, or pass select='{column}={units[0]}'."
                    )
                attrs["units"] = attrs["units"] or str(units[0])
        return {key: text for key, text in attrs.items() if text}

    def _title(self, variable: Quantity, name: str) -> str:
        if variable.levels is not None:
            return variable.stem
        (columns,) = variable.series
        return str(columns.get(None, f"{variable.stem} {name}".strip()))

    def _column(
        self, source: Hashable, variable: str, level: float | None = None, step: str | None = None
    ) -> Column:
        return Column(source, variable, str(self.table[source].dtype), level, step)

    def _free_name(self, source: Hashable) -> str:
        """Make a variable name that NetCDF accepts, and that is neither reserved nor in use."""
        name = re.sub(r"\W+", "_", str(source), flags=re.ASCII).strip("_")[:200]
        while not name[:1].isalpha() or name in _RESERVED or name in self.variables | self.coords:
            name = f"column_{name}"
        return name

    def _check_size(self, width: int) -> None:
        sizes = self.rows.sizes
        found = " x ".join(f"{size:,} {dim}" for dim, size in sizes.items())
        limits.check_table_cube(math.prod(sizes.values()) * width, len(self.table) * width, found)


def _storable_values(column: pd.Series) -> tuple[Array, Any]:
    """Return a column in a type that NetCDF can hold, and the fill value for the cube's holes."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiubmM":
        fills = {"f": np.nan, "i": -1, "u": 0, "b": False}
        return column.to_numpy(), fills.get(column.dtype.kind, "NaT")
    if column.dtype.kind in "fiub":
        return column.to_numpy(np.float64, na_value=np.nan), np.nan
    labels, codes = axis_of(column, sort=False)
    return np.array([*map(str, labels), ""], object)[codes], ""
