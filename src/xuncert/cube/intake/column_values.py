"""Parse the cells of a table's column as numbers, dates or labels. An error names the bad row."""

import re
from collections.abc import Collection, Hashable

import numpy as np
import pandas as pd

from xuncert.cube.hints import Hints, Role
from xuncert.cube.intake.column_axes import ColumnAxis, axis_of, relabel_axis
from xuncert.cube.intake.names import bracketed_units, plain_name
from xuncert.cube.times import dates_in_digits, label_type, labels_text, parse_labels
from xuncert.errors import InputError, OptionError
from xuncert.typing import Array

_DAY_AND_MONTH = re.compile(r"\d{1,2}([-/.])\d{1,2}\1\d{2,4}")
EXCEL_DAYS = (10_000, 80_000)
"""The numbers that are taken for Excel's dates: those from 1927 to 2119."""


def without_text_codes(column: pd.Series, codes: Collection[str]) -> pd.Series:
    """Empty the cells of a column of numbers that hold a code for missing data, such as `M`."""
    if column.dtype.kind != "O" or not (coded := column.astype(str).str.strip().isin(codes)).any():
        return column
    rest = column.astype(object).mask(coded)
    numbers = pd.to_numeric(rest, errors="coerce")
    if numbers.count() == rest.count():
        return numbers
    return rest if numbers.count() else column


def numbers_in(column: pd.Series) -> Array:
    """Return a column as numbers, with NaN for gaps. An error names the first bad cell."""
    if not (isinstance(column.dtype, np.dtype) and column.dtype.kind in "fiub"):
        parsed = pd.to_numeric(column, errors="coerce")
        if (bad := parsed.isna() & column.notna()).any():
            row = row_text(column, bad.argmax())
            raise InputError(
                f"The column {column.name!r} must hold numbers, but {row} "
                f"has {str(column[bad].iloc[0])[:40]!r}. Correct it, or leave it empty. "
                "If it marks missing data, pass it as nodata=."
            )
        return np.asarray(parsed.to_numpy(np.float64, na_value=np.nan))
    return np.asarray(column.to_numpy())


def row_text(table: pd.DataFrame | pd.Series, position: int) -> str:
    """Name a row as a user would find it: counted from 1, below the header."""
    label = table.index[position]
    return f"row {label + 1 if isinstance(label, int | np.integer) else label}"


def key_axis(column: pd.Series, role: Role, hints: Hints) -> ColumnAxis:
    """Make an axis of a column. Labels are sorted, but names and sites keep the table's order."""
    if role in ("x", "y"):
        values = numbers_in(column)
        _check_filled(column, np.isfinite(values))
        return axis_of(values)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        column = column.dt.tz_convert(None)
    axis = axis_of(column, sort=False)
    _check_filled(column, axis.codes >= 0)
    if role == "site":
        if axis.labels.dtype.kind == "O" and pd.api.types.infer_dtype(axis.labels) != "string":
            return relabel_axis(axis, axis.labels.astype(str).astype("O"), sort=False)
        return axis
    if role == "quantile" and label_type(axis.labels) == "names":
        numbers = pd.to_numeric(axis.labels, errors="coerce")
        axis = axis if np.isnan(numbers).any() else ColumnAxis(numbers, axis.codes)
    labels = _parse_key_labels(axis.labels, role, column.name, hints)
    return relabel_axis(axis, labels, sort=label_type(labels) != "names")


def _check_filled(column: pd.Series, filled: Array) -> None:
    if not filled.all():
        raise InputError(
            f"The table's {row_text(column, int(filled.argmin()))} has no {column.name!r}. Fill "
            "it in, or remove the row."
        )


def _parse_key_labels(labels: Array, role: Role, name: Hashable, hints: Hints) -> Array:
    """Convert whole numbers to integers, and text to the dates or durations that it stands for."""
    if labels.dtype.kind == "f" and role != "quantile" and (labels % 1 == 0).all():
        labels = labels.astype(np.int64)
    if role == "step" and label_type(labels) == "names":
        return parse_labels(tuple(labels))
    if role in ("init", "valid_time") and label_type(labels) == "names":
        return _parse_dates(labels, name, hints.date_format)
    may_be_dates = role in ("init", "valid_time") and labels.dtype.kind in "iu"
    if may_be_dates and not hints.date_format and (dates := dates_in_digits(labels)) is not None:
        return dates
    if may_be_dates and (hints.date_format or 16000101 <= labels.min() <= labels.max() < 25e6):
        return _parse_dates(labels, name, hints.date_format or "%Y%m%d")
    if role in ("init", "valid_time") and _are_excel_dates(labels, name):
        return np.asarray(pd.to_datetime(labels, unit="D", origin="1899-12-30").round("s"))
    return labels


def _are_excel_dates(labels: Array, name: Hashable) -> bool:
    if labels.dtype.kind not in "fiu" or plain_name(name) in ("t", "year") or bracketed_units(name):
        return False
    return bool(EXCEL_DAYS[0] <= labels.min() <= labels.max() <= EXCEL_DAYS[1])


def _parse_dates(labels: Array, name: Hashable, date_format: str | None) -> Array:
    """Parse dates. It is an error if the day and the month could be either way round."""
    texts = pd.Index([str(label).strip() for label in labels])
    if date_format is None and _DAY_AND_MONTH.match(texts[0]):
        formats = [_day_month_format(texts[0], day_first) for day_first in (True, False)]
    else:
        formats = [date_format or "mixed", "ISO8601"]
    tried = (pd.to_datetime(texts, errors="coerce", utc=True, format=each) for each in formats)
    readings = [dates.tz_convert(None) for dates in tried if not dates.hasnans]
    if readings and (date_format or readings[0].equals(readings[-1])):
        return np.asarray(readings[0])
    if readings:
        raise OptionError(
            f"The dates in {name!r} ({labels_text(texts, 4)}) may have the day or the month "
            f"first. Pass date_format={formats[0]!r} or {formats[1]!r}."
        )
    raise InputError(
        f"The column {name!r} must hold dates or years, but has {labels_text(texts)}. Correct "
        f"it, pass date_format= (as in '%d/%m/%Y'), or pass dims='step={name}' if they are steps."
    )


def _day_month_format(example: str, day_first: bool) -> str:
    date, _, time = example.partition(" ")
    mark = re.sub(r"\d", "", date)[0]
    year = "%Y" if len(date.split(mark)[-1]) == 4 else "%y"
    clock = ":".join(["%H", "%M", "%S"][: time.count(":") + 1]) if time else ""
    fields = ["%d", "%m", year] if day_first else ["%m", "%d", year]
    return f"{mark.join(fields)} {clock}".strip()
