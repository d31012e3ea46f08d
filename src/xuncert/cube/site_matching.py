"""Match two sets of sites, by their ids or else by their coordinates."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube import matching
from xuncert.cube.crs import DEGREES
from xuncert.cube.grid import is_geographic, site_positions
from xuncert.cube.intake.sites import has_identity, site_ids
from xuncert.typing import Array

Labelled = xr.DataArray | xr.Dataset


class UnnamedSitesError(Exception):
    """Nothing says which site of one set is which of the other."""


def match_sites(other: Labelled, like: Labelled) -> Array | None:
    """Find each site of `like` in `other`, by its id or else its place. None if they share neither.

    Ids that are whole numbers may be just row numbers, so they yield to places that disagree.
    """
    ours, theirs = _site_coords(like), _site_coords(other)
    are_equal = ours.keys() == theirs.keys() and all(ours[n].equals(theirs[n]) for n in ours)
    if ours and are_equal and has_identity(like):
        return np.arange(other.sizes["site"])
    by_id, ids = _positions_by_id(other, like)
    if not all(name in obj.coords for name in "xy" for obj in (like, other)):
        return by_id
    if by_id is None or by_id.max() < 0:
        return _positions_by_place(other, like, must_be_distinct=True)
    if not all(each.dtype.kind in "iuf" for each in ids):
        return by_id
    by_place = _positions_by_place(other, like)
    # Of several sites at one place, both searches find the same one, so those still agree.
    agrees = (by_id >= 0) & (_positions_by_place(other, other)[by_id] == by_place)
    if any(map(_are_row_numbers, ids)) or (~agrees & (by_place >= 0) & (by_id >= 0)).any():
        return np.where(agrees, by_id, by_place)
    return by_id


def _site_coords(obj: Labelled) -> dict[Hashable, xr.Variable]:
    return {name: v for name, v in obj.coords.variables.items() if v.dims == ("site",)}


def _are_row_numbers(ids: Array) -> bool:
    return ids.dtype.kind in "iuf" and ids[0] in (0, 1) and bool((np.diff(ids) == 1).all())


def _positions_by_id(other: Labelled, like: Labelled) -> tuple[Array | None, Sequence[Array]]:
    """Match by the first pair of ids that shares a value. Also return that pair.

    Ids of one name are tried first, then those where one side's `site` is the other's extra id.
    """
    ours, theirs = site_ids(like), site_ids(other)
    names = [(name, name) for name in sorted(ours, key=lambda n: n == "site") if name in theirs]
    names += [(a, b) for a in ours for b in theirs if a != b and "site" in (a, b)]
    pairs = [matching.as_comparable_ids(ours[a], theirs[b]) for a, b in names]
    for (a, b), pair in zip(names, pairs, strict=True):
        if a == b or not any(map(_are_row_numbers, pair)):
            positions = matching.positions_of(*pair)
            if positions.max() >= 0 or (a == b != "site"):
                return positions, pair
    has_labels = "site" in ours and "site" in theirs
    return np.full(len(ours["site"]), -1) if has_labels else None, ()


def _positions_by_place(other: Labelled, like: Labelled, must_be_distinct: bool = False) -> Array:
    """Match sites by their coordinates. With `must_be_distinct`, two at one place are refused."""
    if must_be_distinct and all(
        np.array_equal(other[name].values, like[name].values, equal_nan=True) for name in "xy"
    ):
        return np.arange(other.sizes["site"])
    attrs = DEGREES["x"] if is_geographic(like) or is_geographic(other) else {}

    def places_of(obj: Labelled) -> Array:
        coords = {name: ("site", np.ravel(obj[name].values), attrs) for name in "xy"}
        return site_positions(xr.Dataset(coords=coords))

    ours, theirs = places_of(like), places_of(other)
    positions = matching.point_positions(ours, theirs, tolerance=4 * matching.rounding_of(ours))
    if must_be_distinct:
        is_shared = pd.DataFrame(theirs).duplicated(keep=False).to_numpy()
        if is_shared[positions[positions >= 0]].any():
            raise UnnamedSitesError
    return positions
