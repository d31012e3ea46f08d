"""The coordinates in which a calibrated forecast carries its tails and its maps at thresholds."""

import re
from collections.abc import Hashable
from typing import TypeVar

import xarray as xr

from xuncert.cube.distribution import TAILS

Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)
FORMAT_KEY = "xuncert_calibration_format"
"""The attribute that marks a saved calibration."""
_OF_A_MAP = re.compile(r"stage\d+_[abc]")


def carried_coords(obj: xr.Dataset | xr.DataArray) -> list[Hashable]:
    return [name for name in obj.coords if name in TAILS or _OF_A_MAP.fullmatch(str(name))]


def without_carried(obj: Labelled) -> Labelled:
    return obj.drop_vars(names) if (names := carried_coords(obj)) else obj


def neutral(name: Hashable) -> float:
    """The value of a carried coordinate that corrects nothing."""
    return float(str(name).endswith(("_a", "_b")))
