"""Decide which values are missing. Files, tables and objects in memory all come through here.

There are three kinds of fill value. *Declared* ones are named by an attribute or by `nodata=`.
`MARKS`, such as -9999, are missing wherever they occur. `CODES`, such as -999, are real values in
some data, so they are missing only where no other value is near them.
"""

import math
import re
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xuncert.cube.units import RANGE_ATTRS, names_of
from xuncert.errors import InputError
from xuncert.stats.rows import CMIP_FILL, HUGE
from xuncert.typing import Array

MARKS = (-9999.0, -32768.0, -99999.0, CMIP_FILL, -CMIP_FILL, float(np.float32(CMIP_FILL)))
CODES = (
    *(-99, -99.9, -99.99, -999, -999.9, -999.99, -8888, -9999.9, -32767, -999999, -9999999),
    *(-9.99e8, -(2**31), 1 - 2**31, -1e10, 999, 999.9, 9999, 9999.9, 32767, 65535, 99999),
    *(999999, 2**31 - 1, 1e15),
)
UNSCREENED = "unscreened"
"""The key in `encoding` of a lazy variable: its `Storage` until it is screened, and then None."""

_DECLARED = ("_FillValue", "missing_value", "nodata", "nodatavals")
_PACKING = ("scale_factor", "add_offset", "_Unsigned")
_DEFAULT_FILLS = {
    "i1": -127,
    "i2": -32767,
    "i4": 1 - 2**31,
    "i8": 2 - 2**63,
    "u1": 255,
    "u2": 65535,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
}
"""What NetCDF leaves in the cells that were never written."""
_CAPPED = re.compile(r"\bvis(ib\w*)?\b|ceiling|cloud base")
"""Quantities that are reported as 9999 when they are beyond the instrument's reach."""
_LARGE_SHARE = 0.05
"""A code that stands apart and makes up this share of the values may be a fill."""
_MOST_FLAGS = 8
"""More distinct values than this are measurements, not flags."""
_MOST_INVALID = 0.1
"""A valid range that excludes more than this share of the values is out of date."""
_READ_WHOLE = 1 << 24
"""Above this many values in memory, only a sample is searched."""
_SAMPLE_SIDE = 32


class Storage(NamedTuple):
    """How values are stored in a file.

    Attributes:
        dtype: None for values that were computed, whose attributes may describe other values.
        default_fill: What unwritten cells hold, if the variable has no `_FillValue`.
    """

    dtype: np.dtype[Any] | None = None
    scale: Any = 1
    offset: Any = 0
    default_fill: int | None = None
    has_fill: bool = False

    @property
    def is_packed(self) -> bool:
        return bool(self.scale != 1 or self.offset != 0)

    @property
    def spans_its_type(self) -> bool:
        """Whether the packing was fitted to the values, so that the outermost integers are real."""
        is_round = math.isclose(self.scale, float(f"{self.scale:.3g}"), rel_tol=1e-6)
        return not is_round or bool(abs(abs(self.offset / self.scale) - 2**15) <= 2)

    def unpack(self, stored: Any, dtype: np.dtype[Any]) -> Array:
        """Unpack with xarray's own arithmetic, so that the result can be compared exactly."""
        with np.errstate(over="ignore"):
            values = np.array(stored, np.float64, ndmin=1).astype(dtype)
            values *= self.scale
            values += self.offset
        return values

    def pack(self, values: Array) -> Array:
        return np.round((values - self.offset) / self.scale) if self.is_packed else values


class Screen(NamedTuple):
    """What is missing in one variable. Calling it on floats gives NaN there, or the same array.

    Attributes:
        declared: Missing values, unpacked.
        ranges: The valid range, unpacked: each way to read it, the likelier first.
        codes: Those to look for. There are none once the user has said what is missing.
    """

    name: str = "The data"
    storage: Storage = Storage()
    declared: tuple[float, ...] = ()
    ranges: tuple[tuple[float, float], ...] = ()
    codes: tuple[float, ...] = ()

    def __call__(self, values: Array) -> Array:
        low, high = _extremes(values)
        if len(marks := _between((*MARKS, *self.declared), low, high)):
            values = _blanked(values, np.isin(values, marks))
        if max(-low, high) >= HUGE:
            values = _blanked(values, self._huge(values))
        if self.ranges and (low < self.ranges[0][0] or high > self.ranges[0][1]):
            values = _blanked(values, self._invalid(values))
        for code in _between(self._stored_codes(values.dtype), low, high):
            values = _blanked(values, self._stored_fill(values, code))
        for code in sorted(_between(self.codes, low, high), key=abs, reverse=True):
            values = _blanked(values, self._fill(values, code))
        return values

    def suspects(self, values: Array) -> bool:
        """Whether some finite values of a sample could be missing ones."""
        low, high = _extremes(values)
        marks = _between((*MARKS, *self.declared, *self._stored_codes(values.dtype)), low, high)
        return (
            any((values == mark).any() for mark in marks)
            or bool((np.abs(values[np.isfinite(values)]) >= HUGE).any())
            or any(
                (values == code).any() and _is_apart(values[values != code], code)
                for code in _between(self.codes, low, high)
            )
        )

    def _huge(self, values: Array) -> Array:
        found = np.abs(values) >= HUGE
        if not (np.abs(values) < HUGE).any() and len(np.unique(values[found])) > _MOST_FLAGS:
            raise InputError(
                f"All the values of {self.name} are {HUGE:g} or more in size, which marks "
                "missing data. Divide them by a power of ten, and say so in their units."
            )
        return np.asarray(found)

    def _invalid(self, values: Array) -> Array:
        """The values outside the valid range, unless the range has outlived the values it was for.

        xarray keeps attributes through arithmetic, and writes them to the next file. A few flags or
        stray values outside the range are invalid; a whole spread of values shows a stale range.
        """
        known = np.count_nonzero(values == values)
        readings = [(values < low) | (values > high) for low, high in self.ranges]
        outside: Array = next((r for r in readings if np.count_nonzero(r) < known), readings[0])
        count, distinct = np.count_nonzero(outside), np.unique(values[outside])
        few = len(distinct) <= _MOST_FLAGS
        whole = self.storage.pack(distinct) % 1 == 0
        are_flags = few and (whole | np.isin(distinct, _as_type(CODES, values.dtype))).all()
        if self.storage.dtype is None:
            holds = are_flags and count < known
        else:
            holds = are_flags or (count < known and (few or count <= _MOST_INVALID * known))
        return outside & bool(holds)

    def _stored_codes(self, dtype: np.dtype[Any]) -> Array:
        """Stored numbers that may be a fill, unpacked."""
        storage = self.storage
        if storage.dtype is None or storage.has_fill or storage.spans_its_type:
            return np.empty(0, dtype)
        codes: list[float] = []
        if storage.is_packed:
            codes += [n for n in (*MARKS, *CODES) if n % 1 == 0 and (n <= -999 or n >= 9999)]
        if storage.default_fill is not None:
            codes.append(storage.default_fill)
        return storage.unpack(codes, dtype)

    def _stored_fill(self, values: Array, code: float) -> Array:
        """Where the unpacked `code` is a fill, judged by the numbers as the file stores them."""
        found: Array = values == code
        if not (count := np.count_nonzero(found)):
            return found
        stored = self.storage.pack(values)
        number = stored[found][0]
        is_likely = count > 1 or abs(number) >= 9999 or number == self.storage.default_fill
        return found if is_likely and _is_apart(stored[~found], number) else np.zeros_like(found)

    def _fill(self, values: Array, code: float) -> Array:
        """Where `code` is surely a fill. Raises where it may be a fill, or may be real."""
        found: Array = values == code
        if not (count := np.count_nonzero(found)):
            return found
        others = values[~found & (values == values)]
        is_far = not (others / code > 0.1).any()
        if is_far and code <= -999:
            return found
        is_large = count > 2 and count >= _LARGE_SHARE * (count + len(others))
        is_odd = len(others) > 0 and (code % 1 != 0 or (is_far and code < 0))
        if (is_far and code > 999) or ((is_large or is_odd) and _is_apart(others, code)):
            rest = "nothing else in a chunk"
            if len(others):
                rest = f"its other values run from {others.min():.6g} to {others.max():.6g}"
            text = np.format_float_positional(code, trim="-")
            raise InputError(
                f"{self.name} holds the value {text}, and {rest}. If {text} marks missing data, "
                f"open it with nodata={text}. If it is real, name a value that does not occur, as "
                "in nodata=-9999. For an object in memory, attrs['nodata'] says the same."
            )
        return np.zeros_like(found)


def as_floats(
    variable: xr.Variable, name: Hashable, nodata: float | None = None, in_model: bool = False
) -> xr.Variable:
    """Unpack to floats, with NaN for missing values. Returns `variable` itself if it is so.

    Args:
        variable: Lazy or in memory.
        name: Its name, for errors.
        nodata: A value that the user says is missing. No code is then taken for a fill, here or in
            later calls: the result has the attribute `nodata`, which is NaN.
        in_model: Whether it may be in the data model already. Floats that declare no missing value
            are then taken as they are, unless a small sample of those in memory shows a fill.
    """
    if variable.dtype.kind not in "fiub":
        raise InputError(f"{name!r} must_screen hold numbers, but its type is {variable.dtype}.")
    floats = _unpacked(variable)
    stated = nodata is not None or _declares_missing(variable.attrs)
    must_screen = stated or floats is not variable or variable.encoding.get(UNSCREENED) is not None
    if variable.chunks and not must_screen and (in_model or UNSCREENED in variable.encoding):
        return variable
    screen = screen_of(floats, name, nodata)
    # Large data may be a file that xarray has not read yet, of which the caller needs a part.
    by_sample = (
        not variable.chunks and not must_screen and (in_model or variable.size > _READ_WHOLE)
    )
    if by_sample and not screen.suspects(_sample(variable)):
        return variable
    if variable.chunks:
        data = floats.data.map_blocks(screen, meta=np.empty((0,) * floats.ndim, floats.dtype))
    elif (data := screen(floats.values)) is floats.values and not must_screen:
        return variable
    attrs = undeclared(floats.attrs) | ({} if nodata is None else {"nodata": np.nan})
    encoding = {k: v for k, v in floats.encoding.items() if k != UNSCREENED}
    if variable.chunks:
        encoding[UNSCREENED] = None
    return xr.Variable(floats.dims, data, attrs, encoding)


def without_missing(
    array: xr.DataArray, name: Hashable, nodata: float | None = None
) -> xr.DataArray:
    """`as_floats` for a field beside a forecast. One that holds no numbers is left as it is."""
    if array.dtype.kind not in "fiu":
        return array
    variable = as_floats(array.variable.to_base_variable(), name, nodata)
    result = xr.DataArray(variable, array.coords, name=array.name)
    result.encoding = variable.encoding
    return result


def without_nodata(values: Array, nodata: float | None = None) -> Array:
    """Replace the marks and `nodata` with NaN, in bare floats. Others are not copied."""
    return Screen(declared=() if nodata is None else (nodata,))(values)


def screen_of(variable: xr.Variable, name: Hashable, nodata: float | None = None) -> Screen:
    """Gather what is missing in an unpacked variable."""
    storage, attrs, dtype = storage_of(variable), variable.attrs, float_type(variable.dtype)
    declared = [number for key in _DECLARED for number in _numbers(attrs.get(key))]
    # xarray has applied this one, unless it is written as text or in another precision.
    declared += [*_numbers(variable.encoding.get("missing_value"))]
    declared += [] if nodata is None else [nodata]
    if storage.is_packed:  # zero and other small numbers are real in one of the two forms
        stored = [number for number in declared if number % 1 == 0]
        declared = [*storage.unpack(stored, dtype), *(n for n in declared if n % 1 or abs(n) >= 99)]
    if storage.default_fill is not None and abs(storage.default_fill) > 255:
        (unwritten,) = storage.unpack(storage.default_fill, dtype)
        # Packing may store no rain, or a chance of 1 or 100%, as the type's outermost integer.
        is_real = min(abs(unwritten - end) for end in (0, 1, 100)) <= abs(storage.scale) / 2
        declared += [] if is_real else [unwritten]
    codes: tuple[float, ...] = CODES
    if nodata is not None or "nodata" in attrs or "flag_values" in attrs:
        codes = ()
    elif _CAPPED.search(names_of(variable, name)):
        codes = tuple(code for code in CODES if code < 0)
    ranges = _valid_ranges(variable, storage, dtype)
    return Screen(repr(str(name)), storage, tuple(declared), ranges, codes)


def storage_of(variable: xr.Variable) -> Storage:
    """Read the storage from the `encoding` that xarray leaves, and that arithmetic drops."""
    encoding = variable.encoding
    if UNSCREENED in encoding:
        return encoding[UNSCREENED] or Storage()
    if (stored := encoding.get("rasterio_dtype", encoding.get("dtype"))) is None:
        return Storage()
    dtype, has_fill = np.dtype(stored), encoding.get("_FillValue") is not None
    is_netcdf = not {"rasterio_dtype", "_Unsigned"} & encoding.keys()
    default = _DEFAULT_FILLS.get(dtype.str[1:]) if is_netcdf and not has_fill else None
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    scale, offset = (np.asarray(n).item() if np.ndim(n) else n for n in (scale, offset))
    return Storage(dtype, scale or 1, offset, default, has_fill)


def file_screen(variable: xr.Variable, name: Hashable, nodata: float | None) -> Screen:
    """What is missing in one file, without the codes, which are judged once files are joined."""
    variable = variable.copy(deep=False)
    # GDAL ignores a GeoTIFF's nodata value if the file has a mask too.
    variable.attrs.setdefault("_FillValue", variable.encoding.get("_FillValue"))
    return screen_of(variable, name, nodata)._replace(codes=())


def undeclared(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """The attributes of values whose missing ones have become NaN."""
    kept = {k: v for k, v in attrs.items() if k not in (*_DECLARED, *RANGE_ATTRS)}
    return kept | ({"nodata": np.nan} if "nodata" in attrs else {})


def float_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float32 if it holds every value of the type, else float64."""
    return np.dtype("f4" if dtype.itemsize <= (4 if dtype.kind == "f" else 2) else "f8")


def _declares_missing(attrs: Mapping[Any, Any]) -> bool:
    return any(len(_numbers(attrs[key])) for key in (*_DECLARED, *RANGE_ATTRS) if key in attrs)


def _unpacked(variable: xr.Variable) -> xr.Variable:
    """Decode what `mask_and_scale=False` has left, and convert integers to floats."""
    if any(key in variable.attrs for key in _PACKING):
        raw = variable.copy(deep=False)
        raw.encoding = {k: v for k, v in raw.encoding.items() if k not in raw.attrs}
        decoded = xr.decode_cf(
            xr.Dataset({"values": raw}),
            decode_times=False,
            decode_timedelta=False,
            decode_coords=False,
        )
        variable = decoded["values"].variable
    if variable.dtype == float_type(variable.dtype):
        return variable
    floats: xr.Variable = variable.astype(float_type(variable.dtype))
    floats.encoding = dict(variable.encoding)
    return floats


def _valid_ranges(
    variable: xr.Variable, storage: Storage, dtype: np.dtype[Any]
) -> tuple[tuple[float, float], ...]:
    """CF gives the range of packed values as they are stored. Older files give it unpacked."""
    attrs = variable.attrs
    given = [attrs.get("valid_range")]
    if len(ends := _numbers(given[0])) != 2:
        given = [attrs.get("valid_min"), attrs.get("valid_max")]
        if not any(len(_numbers(end)) for end in given):
            return ()
        low, high = map(_numbers, given)
        ends = np.array([low.max(initial=-np.inf), high.min(initial=np.inf)])
    if storage.dtype is not None and str(variable.encoding.get("_Unsigned")).lower() == "true":
        ends = np.where(np.isfinite(ends) & (ends < 0), ends + 256**storage.dtype.itemsize, ends)
    readings = [_as_type(ends, dtype)]
    if storage.is_packed:
        stored = storage.unpack(ends, dtype)
        types = {np.asarray(end).dtype for end in given if end is not None}
        if types == {storage.dtype}:
            readings = [stored]
        else:
            readings.insert(int(any(each.kind == "f" for each in types)), stored)
    return tuple((min(reading), max(reading)) for reading in readings)


def _numbers(attribute: Any) -> Array:
    """The numbers in an attribute, which may be written as text. NaN is left out."""
    if attribute is None:
        return np.empty(0)
    if isinstance(attribute, str):
        attribute = re.findall(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", attribute)
    try:
        numbers = np.array(attribute, np.float64).ravel()
    except (TypeError, ValueError):
        return np.empty(0)
    return numbers[~np.isnan(numbers)]


def _sample(variable: xr.Variable) -> Array:
    """Evenly spaced values: some dozens along the two longest dims, and two along the others."""
    longest = sorted(range(variable.ndim), key=lambda axis: variable.shape[axis])[-2:]
    strides = (
        max(1, math.ceil(size / (_SAMPLE_SIDE if axis in longest else 2)))
        for axis, size in enumerate(variable.shape)
    )
    return np.array(variable[tuple(slice(None, None, stride) for stride in strides)].values)


def _is_apart(others: Array, code: float) -> bool:
    """Whether no other value is within a quarter of the code's size from it."""
    return not (np.abs(others - code) < abs(code) / 4).any()


def _extremes(values: Array) -> tuple[Any, Any]:
    low = np.fmin.reduce(values, axis=None, initial=np.nan)
    high = np.fmax.reduce(values, axis=None, initial=np.nan)
    return low, high


def _between(numbers: Any, low: Any, high: Any) -> Array:
    """Those of the numbers that lie between two extremes, in the extremes' own precision."""
    marks = _as_type(numbers, low.dtype)
    return np.asarray(marks[(low <= marks) & (marks <= high)])


def _as_type(numbers: Any, dtype: np.dtype[Any]) -> Array:
    with np.errstate(over="ignore"):
        return np.array(numbers, np.float64).astype(dtype)


def _blanked(values: Array, where: Array) -> Array:
    return np.where(where, np.nan, values) if where.any() else values
