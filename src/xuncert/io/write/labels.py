"""What to call a map: in a file name, in a legend, and on the time slider."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.levels import level_name
from xuncert.cube.times import is_date, label_text

_RELATIONS = {">": "gt", "<": "lt"}


def file_safe(text: object) -> str:
    """`text` as part of a file name that stays in its folder on any system."""
    return re.sub(r"[^\w.+-]+|\.{2,}", "-", str(text))[:60].strip(".") or "-"


def text_of(value: Any, short: bool = False) -> str:
    """A coordinate's value in a caption, or if `short` in a file name. Durations sort, in hours."""
    text = label_text(value, days=False)
    if short:
        return text.replace(" ", "T").replace(":", "") if is_date(value) else text
    is_duration = isinstance(value, np.timedelta64 | pd.Timedelta)
    return re.sub("(h|min|s)$", r" \1", text) if is_duration else text


def name_parts(coordinate: xr.DataArray) -> list[str]:
    """For each value of a coordinate, a distinct part of a file name, which sorts in order."""
    values = np.atleast_1d(coordinate.values)
    prefix = file_safe(coordinate.name)
    if coordinate.name == "quantile":
        prefix, texts = "", [level_name(level) for level in values]
    else:
        texts = [file_safe(text_of(value, short=True)) for value in values]
    if coordinate.name == "threshold":
        prefix = _RELATIONS.get(coordinate.attrs.get("relation", ""), prefix)
    elif all(isinstance(value, str) and value[:1].isalpha() for value in values):
        prefix = ""  # a word needs no other word run into it
    elif values.dtype.kind in "ium" and len(values):
        texts = [text.zfill(max(map(len, texts))) for text in texts]
    if len({text.casefold() for text in texts}) < len(texts):
        texts = [f"{text}-{index + 1}" for index, text in enumerate(texts)]
    return [prefix + text for text in texts]


def captions(coordinate: xr.DataArray) -> list[str]:
    """For each value of a coordinate, a phrase such as `step 2` or `> 280 K`."""
    values = np.atleast_1d(coordinate.values)
    if coordinate.name == "quantile":
        return [level_name(level) for level in values]
    word = coordinate.attrs.get("relation", coordinate.name)
    units = units_of(coordinate) if values.dtype.kind in "iuf" else ""
    return [f"{word} {text_of(value)} {units}".strip() for value in values]


def units_of(array: xr.DataArray) -> str:
    units = str(array.attrs.get("units", ""))
    return "" if units == "1" else units


def title_of(name: Hashable, array: xr.DataArray) -> str:
    return str(array.attrs.get("long_name") or name)


def moment_of(value: Any) -> np.datetime64 | None:
    """A valid time on the ordinary calendar, if it is a date or a year."""
    if hasattr(value, "calendar"):  # 30 February exists in some, and becomes the month's last day
        month = np.datetime64(f"{value.year:04d}-{value.month:02d}")
        last = (month + 1).astype("datetime64[D]") - 1
        day = min(month.astype("datetime64[D]") + value.day - 1, last)
        return np.datetime64(f"{day}T{value.hour:02d}:{value.minute:02d}", "s")
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else value.astype("datetime64[s]")
    if isinstance(value, np.number) and value.dtype.kind in "iuf" and 1000 <= float(value) < 9999:
        year, share = divmod(float(value), 1)
        return np.datetime64(f"{year:.0f}", "s") + np.timedelta64(round(share * 365), "D")
    return None
