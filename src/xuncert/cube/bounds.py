"""The physical limits of a forecast's values."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert.errors import OptionError
from xuncert.typing import Array

_SHARE = re.compile(
    r"(?<!mole_)(?<!mass_)fraction(_|$)|relative_humidity|albedo|emissivity|porosity|probability$"
    r"|^probability_of|growth_limitation|binary_mask"
)
"""Mass and mole fractions are left out: they are traces, and seldom given as a share of 1."""
_NEVER_NEGATIVE = re.compile(
    r"precipitation|(rain|snow|hail_|graupel_|through)fall|melt_flux|runoff|river|discharge"
    r"|(^|_)speed|^magnitude_of|_wave_.*(height|period|energy|spread)|amount|thickness|_content"
    r"|concentration|mixing_ratio|fraction|humidity|salinity|alkalinity|turbidity|density"
    r"|moisture|visibility|(down|up)welling|outgoing|incoming|radiance|reflectance|beam_shortwave"
    r"|duration|^age_of|number_of|size_distribution|^moles_of|frequency|radius|diameter|grain_size"
    r"|_(area|extent|volume|mass|draft)$|mass_per_unit_area|leaf_area|canopy_height|roughness_length"
    r"|(snow|root|secchi)_depth|convective_available|kinetic_energy|partial_pressure|diffusivity"
    r"|conductivity|photolysis|gross_primary|radiative_power|beaufort|dew_point_depression"
    rf"|(fire_weather|fire_danger|burning|drought|ultraviolet)_index|{_SHARE.pattern}"
)
_SIGNED = re.compile(
    r"anomaly|tendency|difference|change|shear|(^|_)net_|ward_|divergence|increment|correction"
    r"|minus_one|derivative|logarithm|kernel|heat_content|heat_flux|enthalpy|virtual_salt|square_of_b"
    r"|evaporation|evapotranspiration|sublimation|product_of_.*temperature"
)
"""These words in a CF standard name give a quantity a sign, whatever else the name holds."""
_WHOLE = {"1": 1.0, "m3 m-3": 1.0, "m3/m3": 1.0, "(0 - 1)": 1.0, "%": 100.0, "percent": 100.0}
_CONCENTRATION = re.compile(r"[mµμun]?g ?(/ ?(k?g|m?l|m3)|[ .](k?g|m?l)-1|[ .]m-3)|pp[mb]v?", re.I)
_SAMPLES_TO_JUDGE = 100
_PACKING_ERROR = 1e-4


class Bounds(NamedTuple):
    """Infinite where there is no bound."""

    lower: float = -math.inf
    upper: float = math.inf

    def as_attrs(self) -> dict[str, float]:
        """The attributes in which forecasts and calibrations keep their bounds."""
        return {"lower_bound": self.lower, "upper_bound": self.upper}

    def that_hold(self, least: float, greatest: float) -> "Bounds":
        """Drop a bound that values pass by more than packing into 16 bits would put them."""
        slack = _PACKING_ERROR * max(greatest - least, 0)
        if least < self.lower - slack and self.lower == 0:  # an anomaly, so neither bound holds
            return Bounds()
        return Bounds(
            self.lower if least >= self.lower - slack else -math.inf,
            self.upper if greatest <= self.upper + slack else math.inf,
        )


def parse_bounds(bounds: Sequence[float | None] | None) -> Bounds:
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


def bounds_from_attrs(attrs: Mapping[Any, Any]) -> Bounds:
    """The inverse of `Bounds.as_attrs`. For a forecast, call `distribution.bounds_of`."""
    return Bounds(*(float(attrs.get(name, none)) for name, none in Bounds().as_attrs().items()))


def usual_bounds(forecast: xr.DataArray) -> Bounds:
    """The bounds of the forecast's CF standard name.

    They are only a candidate until the values agree: an anomaly keeps its parent's name.
    """
    name = str(forecast.attrs.get("standard_name", ""))
    if not _NEVER_NEGATIVE.search(name) or _SIGNED.search(name):
        return Bounds()
    whole = _WHOLE.get(str(forecast.attrs.get("units")), math.inf)
    return Bounds(0.0, whole if _SHARE.search(name) else math.inf)


def plain_bounds(outcomes: Array, inits: int) -> Bounds:
    """The bounds at which a sample of outcomes plainly stops.

    Outcomes pile up on a bound: a few on 0, 1 or 100, or many on any other value. Or they crowd
    towards 0 over many inits without crossing it. Or they span orders of magnitude.
    """
    if not outcomes.size or (least := outcomes.min()) == (greatest := outcomes.max()):
        return Bounds()

    def is_piled_on(end: float, next_to_it: float, is_natural: bool) -> bool:
        share, count = (0.01, 4) if is_natural else (0.1, 20)
        on_end = np.count_nonzero(outcomes == end)
        # Rounded values repeat too, but thin out towards their extremes.
        beside = np.count_nonzero(outcomes == next_to_it)
        return bool(on_end >= np.max([share * outcomes.size, count, beside]))

    lower, upper = Bounds()
    if is_piled_on(least, outcomes[outcomes > least].min(), least == 0):
        lower = float(least)
    elif least >= 0 and _stays_above_zero(outcomes, inits):
        lower = 0.0
    if is_piled_on(greatest, outcomes[outcomes < greatest].max(), greatest in (0, 1, 100)):
        upper = float(greatest)
    return Bounds(lower, upper)


def bounds_of_samples(samples: xr.DataArray) -> Bounds:
    """A lower bound of 0 for field samples, if their units, their name or their values show it."""
    values = samples.values
    if values.min() < 0 or not np.ptp(values):
        return Bounds()
    is_concentration = _CONCENTRATION.fullmatch(str(samples.attrs.get("units")).strip())
    is_named = usual_bounds(samples).lower == 0
    is_crowded = values.size >= _SAMPLES_TO_JUDGE and _crowds_zero(values)
    return Bounds(0.0) if is_concentration or is_named or is_crowded else Bounds()


def _stays_above_zero(outcomes: Array, inits: int) -> bool:
    """Whether outcomes are positive by their nature, and not by chance.

    By chance, the upper quartile is at most about 4 times the lower one. So a few rivers, great and
    small, show it sooner than a long history of one does.
    """
    lower, upper = np.quantile(outcomes, [0.25, 0.75])
    if inits > 1 and outcomes.size >= 24 and upper > 8 * lower > 0:
        return True
    return inits >= 20 and outcomes.size >= 200 and _crowds_zero(outcomes)


def _crowds_zero(outcomes: Array) -> bool:
    """Whether positive values are near 0, and either skewed away from it or dense right up to it.

    Being near is not enough: a mild climate's temperatures are, and one day it will freeze.
    """
    values = outcomes.astype(np.float64)
    mean, sd = values.mean(), values.std()
    skewness = np.mean(((values - mean) / sd) ** 3)
    return bool(mean < 2 * sd and (skewness > 0.5 or np.mean(values < sd / 4) > 0.05))
