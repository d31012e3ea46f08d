"""The physical limits of a forecast's values."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import xarray as xr

from xuncert.errors import OptionError

_NEVER_NEGATIVE = re.compile(r"precipitation|rainfall|snowfall|wind_speed|wave_significant_height")
_DIFFERENCE = re.compile(r"anomaly|tendency|difference|change|shear")


class Bounds(NamedTuple):
    """Infinite where there is no bound."""

    lower: float = -math.inf
    upper: float = math.inf

    def as_attrs(self) -> dict[str, float]:
        """The attributes by which a forecast carries its bounds, through saving too."""
        return {"lower_bound": self.lower, "upper_bound": self.upper}


def checked_bounds(bounds: Sequence[float | None] | None) -> Bounds:
    """A user's `(lower, upper)`, where either or the whole may be None."""
    if bounds is None:
        return Bounds()
    try:
        lower, upper = bounds
        result = Bounds(
            -math.inf if lower is None else float(lower),
            math.inf if upper is None else float(upper),
        )
    except (TypeError, ValueError):
        result = Bounds(math.nan)
    if not result.lower < result.upper:
        raise OptionError(f"bounds= takes a lower and an upper bound, as in (0, None): {bounds!r}")
    return result


def carried_bounds(obj: xr.DataArray | xr.Dataset) -> Bounds:
    """The bounds that a calibration left on a forecast."""
    attrs = obj.attrs
    return Bounds(
        float(attrs.get("lower_bound", -math.inf)), float(attrs.get("upper_bound", math.inf))
    )


def likely_bounds(forecast: xr.DataArray) -> Bounds:
    """The carried bounds, else those of the CF standard name.

    The latter are only a candidate until the values agree: an anomaly keeps its parent's name.
    """
    name = str(forecast.attrs.get("standard_name", ""))
    if "lower_bound" not in forecast.attrs and _NEVER_NEGATIVE.search(name):
        return Bounds() if _DIFFERENCE.search(name) else Bounds(lower=0.0)
    return carried_bounds(forecast)
