"""Find the column of a table that holds the sites' ids."""

import itertools
import re
from collections.abc import Hashable
from enum import IntEnum

import numpy as np
import pandas as pd

from xuncert.cube.intake.column_axes import ColumnAxis, axis_of, pair_axes
from xuncert.cube.intake.columns import column_role
from xuncert.cube.intake.names import AXIS_NAMES, plain_name
from xuncert.errors import InputError
from xuncert.typing import Array

_SITE_NAMES = (*AXIS_NAMES["site"], "unique_id", "item_id", "series_id")
_KINDS_OF_SITE = ("gauge", "gage", "well", "borehole", "plot", "basin", "catchment")
"""Headers of ids, unless they hold fractions: a `gauge` may be what was measured there."""
_MAYBE_ROW_NUMBERS = ("sample_idx", "sample", "id", "index")
_LIKE_AN_ID = re.compile(
    r"(^|_)(id|code|name|fips)$|^id_|^(station|sta|stn|site|gauge|well|wmo)_?(id|no|nr|number)$"
)
_NEVER_AN_ID = re.compile(
    r"(^|_)(model|method|scenario|run|version|variable|parameter|target|type|units?|evaluation"
    r"|tails|flag|quality|status|comments?|notes?|remarks?|fold|split|month|week|day|hour|season"
    r"|source|row|fid|objectid|as_of)(_id|_name|_code|_no|_number)?$"
)
_FEW = 0.1
"""Up to this share, repeats are mistakes in a column of ids, and no sign that it is none."""


class IdRank(IntEnum):
    """How surely a column holds the sites' ids. The surest is 0."""

    USUAL_NAME = 0
    """Such as `station`."""
    NAMED_AS_ID = 1
    """Such as `basin_code`."""
    ANY_TEXT = 2
    """Any other header, such as `river`."""
    MAYBE_ROW_NUMBERS = 3
    """Such as `index`."""
    ANY_INTEGERS = 4
    """Whole numbers under a header that says nothing."""


def is_named_as_id(name: Hashable) -> bool:
    return id_rank(name) not in (None, IdRank.ANY_TEXT)


def id_rank(name: Hashable) -> IdRank | None:
    """How surely a header alone names the sites. None if it cannot name them."""
    plain = plain_name(name)
    if plain in _MAYBE_ROW_NUMBERS:
        return IdRank.MAYBE_ROW_NUMBERS
    if plain in _SITE_NAMES and plain not in ("values", "points", "sites", "stations"):
        return IdRank.USUAL_NAME
    if column_role(name) or _NEVER_AN_ID.search(plain):
        return None
    return IdRank.NAMED_AS_ID if _LIKE_AN_ID.search(plain) else IdRank.ANY_TEXT


def id_candidates(table: pd.DataFrame, names: list[Hashable]) -> list[tuple[IdRank, Hashable]]:
    """List the columns that may hold ids, with their ranks, and the likeliest first.

    The order depends on the headers and types alone, so it is the same in every file of a series.
    """
    found = []
    for name in names:
        if (rank := id_rank(name)) is None:
            continue
        plain, kind = plain_name(name), table[name].dtype.kind
        may_be_float = rank == IdRank.MAYBE_ROW_NUMBERS
        if rank != IdRank.USUAL_NAME and kind not in "OTiu" and not (may_be_float and kind == "f"):
            continue
        if plain in _KINDS_OF_SITE:
            rank = IdRank.NAMED_AS_ID
        elif kind in "OT" and rank == IdRank.MAYBE_ROW_NUMBERS:
            rank = IdRank.USUAL_NAME
        elif kind not in "OT" and rank == IdRank.ANY_TEXT:
            rank = IdRank.ANY_INTEGERS
        order = _SITE_NAMES.index(plain) if plain in _SITE_NAMES else int(plain.endswith("name"))
        found.append((rank, order, plain, name))
    return [(rank, name) for rank, _, _, name in sorted(found, key=lambda each: each[:3])]


def find_ids(
    table: pd.DataFrame, spare: list[Hashable], positions: Array, places: ColumnAxis | None
) -> Hashable:
    """Find the column that tells apart the rows of each time and level. None if there is none.

    A column that should do so, but has repeats, is returned last, so that they are reported.
    """
    candidates = id_candidates(table, spare)
    if places:  # the first rows are enough to rule out a column of classes
        few = len(np.unique(places.codes[:1000]))
        candidates = [
            (rank, name)
            for rank, name in candidates
            if rank == IdRank.USUAL_NAME
            or (rank <= IdRank.ANY_TEXT and table[name].iloc[:1000].nunique() >= few)
        ]
    if not candidates:
        return None
    rank, name = candidates[0]
    if len(candidates) == 1 and rank == IdRank.USUAL_NAME and table[name].dtype.kind == "O":
        return name
    cases = axis_of(positions, sort=False)
    count, times = len(table), len(cases.labels)
    faulty, texts = [], {}
    for rank, name in candidates:
        labels, codes = axis_of(table[name], sort=False)
        is_usual = rank == IdRank.USUAL_NAME
        is_no_name = rank == IdRank.ANY_INTEGERS or (rank == IdRank.ANY_TEXT and len(labels) > 1)
        if count == times and is_no_name:
            continue  # the table is of one site, and this does not name it
        ids = ColumnAxis(np.append(labels, labels[:1]), np.where(codes < 0, len(labels), codes))
        if not len(labels) or _numbers_the_rows(name, labels, rank, count, times):
            continue
        repeats = count - _count_pairs(cases, ids)
        in_place = is_usual or not places or _count_pairs(ids, places) == len(labels)
        if not repeats and in_place and (is_usual or codes.min() >= 0):
            return name
        has_few_repeats = rank <= IdRank.ANY_TEXT and repeats <= max(1, _FEW * count)
        if is_usual or (not places and rank == IdRank.MAYBE_ROW_NUMBERS):
            faulty.append(name)
        elif not places and has_few_repeats:
            if times > 1:
                faulty.append(name)
        elif rank <= IdRank.ANY_TEXT and len(labels) > 1:
            texts[name] = ids
    if faulty or places or times == 1:
        return next(iter(faulty), None)
    for (first, one), (second, other) in itertools.combinations(texts.items(), 2):
        if _count_pairs(cases, pair_axes(one, other)) == count:
            raise InputError(
                f"No column tells the sites apart, but {first!r} and {second!r} do together. Pass "
                f"dims='site={first}+{second}' if they name a site, or keep some of the rows, as "
                f"in select='{second}={other.labels[0]}'."
            )
    return None


def _count_pairs(first: ColumnAxis, second: ColumnAxis) -> int:
    size = len(first.labels) * len(second.labels)
    pairs = first.codes * len(second.labels)
    pairs += second.codes
    return len(np.flatnonzero(np.bincount(pairs)) if size < 4 * len(pairs) else pd.unique(pairs))


def _numbers_the_rows(name: Hashable, labels: Array, rank: IdRank, count: int, times: int) -> bool:
    """Whether a column labels the rows and not the sites, which would recur at other times."""
    counted = labels.dtype.kind in "iu" and labels.max() - labels.min() == len(labels) - 1
    from_one = counted and labels.min() <= 1
    if from_one and plain_name(name).startswith(("index", "unnamed")):  # as pandas saves them
        return True
    are_any_integers = rank == IdRank.ANY_INTEGERS
    if times > 1 and rank != IdRank.USUAL_NAME:
        return len(labels) == count or (are_any_integers and len(labels) * times > 1.25 * count)
    return bool(len(labels) == count and (counted if times > 1 else from_one and are_any_integers))
