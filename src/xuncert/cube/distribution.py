"""What a calibrated forecast holds beside its quantiles: bounds, tails and threshold corrections.

Only this module knows where they are kept:

| part | where |
| --- | --- |
| bounds | the attributes `lower_bound` and `upper_bound` |
| tail weights | the coordinates `lower_tail` and `upper_tail` |
| how bounds are left | `leave_lower_z` and `leave_lower_scale`, and the same for `upper` |
| threshold corrections | the coordinates `stage1_a`, `stage1_b`, `stage1_c`, `stage2_a`, ... |
| their record | the scalar coordinate `distribution`, with the bounds and units of the time |
| their checksum | the coordinate `distribution_checksum`, one number per case |

xarray carries these along without knowing what they mean. After `forecast * 100` the bounds are
wrong, and after `sel(step=1, drop=True)` the tails are gone. So the checksum ties each case's
quantiles to the parts that were made for them, and reading the parts verifies it. A forecast
without a record, such as one saved by version 0.1, is checked only against its bounds.
"""

import re
import zlib
from collections.abc import Hashable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import xarray as xr

from xuncert.blocks import is_lazy, map_cases
from xuncert.cube.bounds import Bounds, bounds_from_attrs, usual_bounds
from xuncert.cube.levels import levels_of
from xuncert.cube.units import conversion_of, units_attr, units_of
from xuncert.errors import InputError
from xuncert.stats.distribution import Shape, fit_tails_to_bounds, shape_of
from xuncert.stats.jit import kernel
from xuncert.stats.logistic import IDENTITY
from xuncert.stats.rows import is_value
from xuncert.typing import Array

Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)
_Coords = Mapping[Hashable, xr.Variable]

CORE = ("quantile", "side")
"""The dims that a kernel needs whole: a forecast's levels, and the two sides of its tails."""

TAILS = ("lower_tail", "upper_tail")
"""The names of the tail weights, in a calibration and in a calibrated forecast."""

LEAVING = ("leave_lower_z", "leave_lower_scale", "leave_upper_z", "leave_upper_scale")
"""`z0` and `a` of `stats.distribution`, for a forecast whose quantiles all lie on a bound."""

CALIBRATION_IDS = "calibration_ids"
"""The attribute that marks a calibrated forecast. It lists the calibrations that were applied."""

_RECORD, _CHECKSUM = "distribution", "distribution_checksum"
_CORRECTION = re.compile(r"stage\d+_[abc]")
_PLAIN = "ignores_calibration_coordinates"

_ROUNDING = 1e-3
"""Quantiles count as unchanged if they moved by less than this share of their range."""
_FLOAT32_ROUNDING = 4 * float(np.finfo(np.float32).eps)

_USE_AS_PLAIN = (
    'To use the values as plain quantiles, pass tails="normal" to as_forecast() or '
    "open_forecast() (--tails normal)."
)
_NO_SUMS = "Quantiles cannot be summed or averaged: for a total, use .uncert.aggregate()."
_LOST = (
    "These quantiles had fitted tails or bounds, but have lost the coordinates that hold them, so "
    "their probabilities would be wrong. Select without drop=True, keep all coordinates, and save "
    f"as NetCDF or Zarr: tables and GeoTIFFs hold no tails. {_NO_SUMS} {_USE_AS_PLAIN}"
)
_STALE = (
    "These quantiles have changed since their bounds, tails or threshold corrections were fitted, "
    "so those no longer apply. Do arithmetic on the threshold, or before the fit. Change units "
    "with as_forecast(ds, units=...), levels with at_levels(), and limits with the fit's bounds=. "
    f"Join only forecasts with like bounds and thresholds. {_NO_SUMS} {_USE_AS_PLAIN}"
)


class Corrections(NamedTuple):
    """Maps that recalibrate the probability of passing each of a few thresholds.

    Attributes:
        thresholds: In the forecast's units and precision, in the order of falling probability.
        below: Whether the maps were fitted on values below the thresholds. That settles on which
            side a point mass at a threshold counts.
        coefficients: Of `stats.logistic.beta_map`, three per threshold along `coefficient`.
    """

    thresholds: Array
    below: bool
    coefficients: xr.DataArray


def distribution_of(forecast: xr.DataArray) -> tuple[Shape, xr.DataArray]:
    """What kernels need beside the quantiles: the shape, and the tail weights along `side`.

    Raises:
        InputError: If a part is lost or no longer suits the quantiles. With dask, the second is
            raised when the tail weights are computed.
    """
    bounds, coords = bounds_of(forecast), _own_coords(forecast)
    shape = shape_of(levels_of(forecast), *bounds)
    tails = normal_tails()
    if all(name in coords for name in TAILS):
        leaving = LEAVING if _RECORD in coords and coords.keys() >= set(LEAVING) else ()
        tails = _stacked([coords[name] for name in (*TAILS, *leaving)], "side")
    elif CALIBRATION_IDS in forecast.attrs and not is_plain(forecast):
        raise InputError(_LOST)
    if (_RECORD in coords) != (_CHECKSUM in coords):
        raise InputError(_LOST)
    packing = 2 * abs(float(forecast.encoding.get("scale_factor", 0)))
    if _RECORD in coords:
        units = conversion_of(forecast, units_of(coords[_RECORD]))
        fill = partial(_verify_checksum, shape, _bottom_weight(coords), *units, packing)
        inputs = [xr.DataArray(coords[_CHECKSUM]), _salt(forecast, coords), tails]
    elif bounds != Bounds():
        fill, inputs = partial(_verify_bounds, bounds, packing), [tails]
    else:
        return shape, tails
    values = xr.DataArray(forecast.variable)
    return shape, map_cases(
        fill, values, *inputs, dtype=np.float32, core=CORE, out_core={"side": 2}
    )


def normal_tails() -> xr.DataArray:
    """The tail weights of a forecast that has none of its own."""
    return xr.DataArray(np.zeros(2, np.float32), dims="side")


def bounds_of(forecast: xr.DataArray) -> Bounds:
    """The forecast's bounds, in its present units."""
    if (record := _own_coords(forecast).get(_RECORD)) is None:
        return bounds_from_attrs(forecast.attrs)
    scale, offset = conversion_of(forecast, units_of(record))
    return Bounds(*(bound * scale + offset for bound in bounds_from_attrs(record.attrs)))


def likely_bounds(forecast: xr.DataArray) -> Bounds:
    """The forecast's own bounds if it has any, else those of its CF standard name."""
    has_own = Bounds().as_attrs().keys() & forecast.attrs.keys()
    return bounds_of(forecast) if has_own else usual_bounds(forecast)


def corrections_of(forecast: xr.DataArray, below: bool) -> Corrections | None:
    """The corrections, turned to the side that `below` asks about. None if they change nothing."""
    coords = _own_coords(forecast)
    if not (firsts := _first_coefficients(coords)):
        return None
    thresholds = {}
    for stem, first in firsts.items():
        scale, offset = conversion_of(forecast, first.attrs.get("threshold_units"))
        thresholds[stem] = float(first.attrs["threshold"]) * scale + offset
    order = sorted(thresholds, key=thresholds.__getitem__, reverse=below)
    fitted_below = firsts[order[0]].attrs["relation"] == "<"
    rows = []
    for stem in order:
        a, b, c = (coords[f"{stem}_{letter}"] for letter in "abc")
        rows += [a, b, c] if below == fitted_below else [b, a, -c]
    coefficients = _stacked(rows, "coefficient")
    if not is_lazy(coefficients) and np.equal(coefficients.values.T, IDENTITY * len(order)).all():
        return None
    values = np.array([thresholds[stem] for stem in order], forecast.dtype)
    return Corrections(values, fitted_below, coefficients)


def distribution_coords(obj: xr.Dataset | xr.DataArray) -> dict[Hashable, xr.Variable]:
    """The coordinates of `obj` that hold parts of a distribution."""
    return {
        name: variable
        for name, variable in obj.coords.variables.items()
        if name in (*TAILS, *LEAVING, _RECORD, _CHECKSUM) or _CORRECTION.fullmatch(str(name))
    }


def drop_distribution_coords(obj: Labelled) -> Labelled:
    """`obj` without those coordinates: for a map or score that was made from the forecast."""
    return obj.drop_vars(names) if (names := list(distribution_coords(obj))) else obj


def as_plain_quantiles(forecast: xr.DataArray) -> xr.DataArray:
    """The same values with normal tails, and with no bounds or corrections."""
    plain = mark_plain(drop_distribution_coords(forecast))
    plain.attrs = {k: v for k, v in plain.attrs.items() if k not in Bounds().as_attrs()}
    return plain


def mark_plain(forecast: xr.DataArray) -> xr.DataArray:
    """Mark a forecast as not the owner of any such coordinates, so that it can share a Dataset."""
    return forecast.assign_attrs({_PLAIN: _history_of(forecast)})


def coords_from_calibration(calibration: xr.Dataset) -> dict[Hashable, xr.Variable]:
    """A calibration's tail weights and threshold corrections, as a forecast's coordinates."""
    coords: dict[Hashable, xr.Variable] = {
        name: calibration.variables[name].compute()
        for name in (*TAILS, *LEAVING)
        if name in calibration
    }
    if (coefficients := calibration.get("stage_coefficients")) is None:
        return coords
    thresholds = coefficients["threshold"]
    values = coefficients.transpose("threshold", "coefficient", "step").values.astype(np.float32)
    attrs = {"relation": coefficients.attrs["relation"]}
    attrs |= {f"threshold_{key}": units for key, units in units_attr(thresholds).items()}
    for k, threshold in enumerate(thresholds.values.tolist()):
        for letter, by_step in zip("abc", values[k], strict=True):
            named = {"long_name": f"{letter} of the map at a threshold", "threshold": threshold}
            coords[f"stage{k + 1}_{letter}"] = xr.Variable("step", by_step, named | attrs)
    return coords


def neutral_value(name: Hashable) -> float:
    """The value with which a tail weight or a correction's coefficient changes nothing."""
    return float(str(name).endswith(("_a", "_b")))


def with_distribution(
    quantiles: xr.DataArray, bounds: Bounds, coords: _Coords | None = None
) -> xr.DataArray:
    """New quantiles with their bounds, their tails and corrections (`coords`), and a checksum."""
    named = {"long_name": "bounds and units at calibration"} | units_attr(quantiles)
    coords = {**(coords or {}), _RECORD: xr.Variable((), np.int8(0), named | bounds.as_attrs())}
    fill = partial(_fill_checksum, _bottom_weight(coords))
    salt = _salt(quantiles, coords)
    checksum = map_cases(fill, xr.DataArray(quantiles.variable), salt, dtype=np.float32)
    named = {"long_name": "checksum of the quantiles with their bounds and tails"}
    coords[_CHECKSUM] = xr.Variable(checksum.dims, checksum.data, named)
    forecast = drop_distribution_coords(quantiles).assign_coords(coords)
    forecast.attrs = {k: v for k, v in quantiles.attrs.items() if k != _PLAIN} | bounds.as_attrs()
    return forecast


def with_distribution_of(source: xr.DataArray, quantiles: xr.DataArray) -> xr.DataArray:
    """Other `quantiles` of the distribution of `source`, with whatever parts that has."""
    coords = _own_coords(source)
    if coords.pop(_CHECKSUM, None) is None:
        return quantiles
    return with_distribution(quantiles, bounds_of(source), coords)


def _history_of(forecast: xr.DataArray) -> str:
    return str(forecast.attrs.get(CALIBRATION_IDS, "true"))


def is_plain(forecast: xr.DataArray) -> bool:
    """Whether `mark_plain` marked it. A blend with a calibrated forecast does not count."""
    return bool(forecast.attrs.get(_PLAIN) == _history_of(forecast))


def _own_coords(forecast: xr.DataArray) -> dict[Hashable, xr.Variable]:
    return {} if is_plain(forecast) else distribution_coords(forecast)


def _first_coefficients(coords: _Coords) -> dict[str, xr.Variable]:
    """Each correction's coordinate `a`, by its stem. Its attributes describe the threshold."""
    return {str(n).removesuffix("_a"): v for n, v in coords.items() if str(n).endswith("_a")}


def _stacked(variables: list[xr.Variable], dim: str) -> xr.DataArray:
    """Along a new dim. Joining forecasts adds `init` to only those that differ, so broadcast."""
    sizes = {name: size for variable in variables for name, size in variable.sizes.items()}
    whole = [variable.set_dims(sizes) for variable in variables]
    return xr.DataArray(xr.Variable.concat(whole, dim).astype(np.float32))


def _bottom_weight(coords: _Coords) -> float:
    """A case's checksum is `salt * (highest quantile - weight * lowest quantile)`.

    With a weight of 1 it ignores a shift, as tails do. Bounds and thresholds do not move with the
    quantiles, so there the weight is another.
    """
    has_bounds = bounds_from_attrs(coords[_RECORD].attrs) != Bounds()
    return 0.5 if has_bounds or _first_coefficients(coords) else 1.0


def _salt(forecast: xr.DataArray, coords: _Coords) -> xr.DataArray:
    """A number from 1 to 2 that changes with the levels, bounds, tails and corrections."""
    events = sorted(
        (float(first.attrs["threshold"]), first.attrs["relation"])
        for first in _first_coefficients(coords).values()
    )
    bounds = tuple(bounds_from_attrs(coords[_RECORD].attrs))
    settings = repr((levels_of(forecast).round(5).tolist(), bounds, events))
    total = xr.Variable((), zlib.crc32(settings.encode()) / 2**32)
    for k, name in enumerate(sorted(map(str, coords.keys() - {_RECORD, _CHECKSUM}))):
        total = total + coords[name].astype(np.float64) * (k + 2) ** 0.5
    return xr.DataArray(1 + total % 1)


def _fill_checksum(weight: float, q: Array, salt: Array, out: Array) -> None:
    _checksums(q, weight, salt, out)


@kernel
def _checksums(q: Array, weight: float, salt: Array, out: Array) -> None:
    for i in range(len(q)):
        out[i] = salt[i] * (q[i, -1] - weight * q[i, 0])


def _verify_checksum(
    shape: Shape, weight: float, scale: float, offset: float, packing: float,
    q: Array, checksum: Array, salt: Array, tails: Array, out: Array,
) -> None:  # fmt: skip
    if _count_changed(q, checksum, salt, weight, scale, offset * (1 - weight), packing):
        raise InputError(_STALE)
    if tails.shape[1] > len(TAILS):
        fit_tails_to_bounds(q, shape, tails, float(scale), out)
    else:
        out[:] = tails


@kernel
def _count_changed(
    q: Array, checksum: Array, salt: Array, weight: float, scale: float, offset: float,
    packing: float,
) -> int:  # fmt: skip
    """`scale` and `offset` take a checksum from the units of the record to the present ones."""
    changed = 0
    for i in range(len(q)):
        bottom, top = np.float64(q[i, 0]), np.float64(q[i, -1])
        size = abs(top) + abs(bottom) + abs(offset) + 1e-30
        slack = _ROUNDING * abs(top - bottom) + _FLOAT32_ROUNDING * size + packing
        miss = abs((top - weight * bottom - offset) * salt[i] - checksum[i] * scale)
        changed += is_value(top) & is_value(bottom) & (not miss <= slack * salt[i])
    return changed


def _verify_bounds(bounds: Bounds, packing: float, q: Array, tails: Array, out: Array) -> None:
    least, most = np.minimum(q[:, 0], q[:, -1]), np.maximum(q[:, 0], q[:, -1])
    slack = _ROUNDING * (most - least) + _FLOAT32_ROUNDING * abs(most) + packing
    if ((least + slack < bounds.lower) | (most - slack > bounds.upper)).any():
        raise InputError(_STALE)
    out[:] = tails
