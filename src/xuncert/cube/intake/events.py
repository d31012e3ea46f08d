"""Read which event a probability is for: its thresholds, its side, and whether ties count."""

import re
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xarray as xr

from xuncert.cube.hints import Hints
from xuncert.cube.times import labels_text
from xuncert.cube.units import conversion_of, convert_units, names_of, same_units, units_of
from xuncert.errors import InputError, OptionError
from xuncert.typing import Array

T = TypeVar("T", xr.DataArray, xr.Dataset)

IMPROVER_KEY = "spp__relative_to_threshold"
_KEYS = ("relation", IMPROVER_KEY, "relative_to_threshold")
_WORDS = {
    "<=": r"<=|≤|at or below|at most|(less than|below) or equal( to)?|le|lte|non ?exceed\w*",
    ">=": r">=|≥|at or above|at least|(greater than|above) or equal( to)?|ge|gte",
    "<": r"<|less than|lt",
    ">": r">|greater than|more than|gt",
    "below": r"below|under",
    "above": r"above|exceed\w*",
    "between": r"between( thresholds)?|equal to|==",
}
_NOT_A_PLACE = r"(?! (the |mean )?(ground|sea|surface|msl|\d+ ?hpa)\b)"
_IN_NAME = re.compile(rf"(?<![a-z])({'|'.join(_WORDS.values())})(?![a-z]){_NOT_A_PLACE}")
_ROUNDING = 2 * float(np.finfo(np.float32).eps)


class Relation(NamedTuple):
    """How an outcome relates to the threshold when the event happens.

    Attributes:
        side: ">", "<" or "between".
        ties: Whether a value at the threshold counts; None if that is not stated.
    """

    side: str
    ties: bool | None = None

    def __str__(self) -> str:
        words = {">": "above", "<": "below"}.get(self.side, self.side)
        return f"at or {words}" if self.ties else words

    def as_attrs(self) -> dict[str, str]:
        return {"relation": self.side} | ({"ties": "included"} if self.ties else {})


def event_text(attrs: Mapping[Any, Any]) -> str:
    """The event of a probability in the data model: `>`, `>=`, `<` or `<=`; empty if unstated."""
    return str(attrs.get("relation", "")) + "=" * (attrs.get("ties") == "included")


def relation_of(array: xr.DataArray, name: Hashable = None) -> Relation | None:
    """The relation that the array's attributes state, or its threshold's, or else its names."""
    holders = [array.attrs, array["threshold"].attrs if "threshold" in array.coords else {}]
    stated = (attrs[key] for attrs in holders for key in _KEYS if key in attrs)
    found = [r for text in stated if (r := _relation_in(str(text).lower().replace("_", " ")))]
    if len({relation.side for relation in found}) > 1:
        raise InputError(
            f"The attributes of {name or array.name!r} and of its threshold disagree on whether "
            "the event is above or below it. Correct one of them."
        )
    if not found:
        return _relation_in(names_of(array, name))
    has_ties = array.attrs.get("ties") == "included" or any(each.ties for each in found)
    return Relation(found[0].side, True if has_ties else found[-1].ties)


def _relation_in(text: str) -> Relation | None:
    """The last relation in the text, since names go from the quantity to the event."""
    matches = [match[1] for match in _IN_NAME.finditer(text)]
    if not matches:
        return None
    if re.fullmatch(r"exceed\w*", matches[-1]) and re.search(r"\bnot exceed", text):
        return Relation("<", True)
    key = next(key for key, words in _WORDS.items() if re.fullmatch(words, matches[-1]))
    if key[0] in "<>":
        return Relation(key[0], key.endswith("="))
    return Relation({"above": ">", "below": "<"}.get(key, key))


def with_threshold_named(obj: T) -> T:
    """Give the name `threshold` to a coordinate that IMPROVER has named after the quantity."""
    if "threshold" in obj.coords:
        return obj
    marked = [n for n, v in obj.coords.variables.items() if IMPROVER_KEY in v.attrs and v.ndim < 2]
    return obj.rename({marked[0]: "threshold"}) if marked else obj


def with_relation(ds: xr.Dataset, name: Hashable, relation: Relation | None) -> xr.Dataset:
    """State the side of the variable `name` as `relation`, and its ties apart from it."""
    attrs = ds.variables[name].attrs
    if relation is None or relation.side == "between":
        return ds
    if all(attrs.get(key) == value for key, value in relation.as_attrs().items()):
        return ds
    return ds.assign({name: ds[name].assign_attrs(relation.as_attrs()).variable})


def asked_relation(ds: xr.Dataset, hints: Hints) -> Relation | None:
    """The relation of `probability`, or that of `below=` if it states none."""
    stated = relation_of(ds["probability"])
    if stated is None:
        return Relation("<") if hints.below else None
    if hints.below and stated.side != "<":
        raise OptionError(
            f"below= is set, but the probabilities are of a value {stated} the threshold. "
            "Leave it out."
        )
    return stated


def thresholds_of(obj: xr.Dataset | xr.DataArray) -> xr.DataArray | None:
    """The coordinate `threshold`, if it holds numbers."""
    own = obj.coords.variables.get("threshold")
    if own is None or own.dtype.kind not in "fiu":
        return None
    return xr.DataArray(own.to_base_variable())


def at_threshold(ds: xr.Dataset, threshold: float) -> xr.Dataset:
    """Select `threshold` among the probabilities' own thresholds, if they state any."""
    own = thresholds_of(ds)
    if own is None or own.dims not in ((), ("threshold",)):
        return ds
    found = np.flatnonzero(np.isclose(own.values, threshold, rtol=1e-6, atol=0))
    if not len(found):
        raise OptionError(
            f"threshold= is {threshold:g}, but the probabilities are for "
            f"{labels_text(np.ravel(own.values))}. Pass their own; another threshold needs the "
            "forecast's quantiles."
        )
    return ds.isel(threshold=found[0]) if own.dims else ds


def positions_in_truth(wanted: xr.DataArray, available: xr.DataArray) -> Array:
    """Find each of the forecast's thresholds among those of a truth of 1 and 0."""
    theirs = convert_units(available.astype(np.float64), units_of(wanted), "The truth's threshold")
    gaps = np.abs(np.ravel(wanted.values)[:, None] - np.ravel(theirs.values))
    matches = gaps <= np.ravel(_tolerance(wanted, units_of(available)).values)[:, None]
    if not matches.any(axis=1).all():
        raise InputError(
            f"The truth is for the thresholds {labels_text(np.ravel(theirs.values))}, but the "
            f"probabilities are for {labels_text(np.ravel(wanted.values))}. Pass threshold= with "
            "one that both have, or give the observed values."
        )
    return np.asarray(matches.argmax(axis=1))


def is_opposite(ours: Relation | None, theirs: Relation | None) -> bool:
    """Whether a truth is of the opposite event. Raises if it is of neither that nor the same."""
    if ours is None or theirs is None:
        return False
    opposite = ours.side != theirs.side
    ties_differ = None not in (ours.ties, theirs.ties) and (ours.ties != theirs.ties) != opposite
    if ties_differ or (opposite and "between" in (ours.side, theirs.side)):
        raise InputError(
            f"The probabilities are of a value {ours} the threshold, but the truth is 1 {theirs} "
            "it. Give the observed values, or a truth of the same event."
        )
    return opposite


def events_of(observed: xr.DataArray, thresholds: xr.DataArray, relation: Relation) -> xr.Variable:
    """1 where the event happened, 0 where not, and NaN where nothing was observed."""
    if relation.side == "between":
        raise InputError(
            "The probabilities are of a value between thresholds or equal to one, so their events "
            "are not made from values. Give the events as 1 and 0, and name them with event=."
        )
    values = convert_units(observed, units_of(thresholds), "observed", thresholds).variable
    sign = 1 if relation.side == ">" else -1
    tolerance = _tolerance(thresholds, units_of(observed))
    margin = -tolerance if relation.ties else tolerance
    limit = (sign * thresholds.astype(np.float64) + margin).variable
    happened = sign * values >= limit if relation.ties else sign * values > limit
    event: xr.Variable = happened.astype(values.dtype).where(np.isfinite(values) & limit.notnull())
    what = "the threshold" if thresholds.ndim else f"{float(thresholds):g}"
    event.attrs = {"long_name": f"observed {relation} {what}"}
    return event


def _tolerance(thresholds: xr.DataArray, other_units: str | None) -> xr.DataArray:
    """How far float32 or a change of units may move a value that is at the threshold."""
    _, offset = conversion_of(thresholds, other_units)
    return _ROUNDING * (abs(thresholds.astype(np.float64)) + abs(offset))


def events_or_values(observed: xr.DataArray, made: xr.Variable) -> xr.Variable:
    """Choose between `observed` as it is and the events `made` from it, by its units or values."""
    values = observed.variable
    if same_units(units_of(observed), "1"):
        are_events = ((values == 0) | (values == 1) | values.isnull()).all()
        return made.copy(data=values.where(are_events, made).transpose(*made.dims).data)
    checked = xr.apply_ufunc(
        _unless_binary, made, values, dask="parallelized", output_dtypes=[made.dtype]
    )
    return made.copy(data=checked.data)


def _unless_binary(made: Array, values: Array) -> Array:
    if (values == 1).any() and not _are_no_events(values).any():
        raise InputError(
            "The observations have units, but hold only 0 and 1. If they are values, pass "
            "threshold=; if they are the events, name them with event=."
        )
    return made


def checked_events(event: xr.Variable) -> xr.Variable:
    """The same values, which raise when they are read if they are not 0 or 1."""
    checked: xr.Variable = xr.apply_ufunc(
        _check_events, event, dask="parallelized", output_dtypes=[event.dtype]
    )
    return checked


def _check_events(event: Array) -> Array:
    if (odd := _are_no_events(event)).any():
        raise InputError(
            f"The observations hold {event[odd][0]:.6g}, so they are not events (0 or 1). Pass "
            "threshold= to say above which value the event happened, or event= to name the events."
        )
    return event


def _are_no_events(values: Array) -> Array:
    return np.asarray((values != 0) & (values != 1) & np.isfinite(values))
