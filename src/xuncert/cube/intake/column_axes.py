"""Turn a table's column into an axis, and detect whether two columns of coordinates are a grid."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from xuncert.typing import Array

LEAST_FILLED = 0.01
"""Points that fill less of their grid are sites: any rounded coordinates lie on some grid."""
_FEW_LABELS = 4096  # or pandas sizes its hash table for every row to differ


class ColumnAxis(NamedTuple):
    """The distinct labels of a column, and each row's position among them."""

    labels: Array
    codes: Array


def axis_of(values: pd.Series | Array, sort: bool = True) -> ColumnAxis:
    codes, distinct = pd.factorize(values, size_hint=_FEW_LABELS)
    axis = ColumnAxis(np.asarray(distinct), codes)
    return relabel_axis(axis, axis.labels) if sort else axis


def relabel_axis(axis: ColumnAxis, labels: Array, sort: bool = True) -> ColumnAxis:
    """Replace each label with a new one. Labels that become equal are merged."""
    moves, distinct = pd.factorize(labels, sort=sort)
    unmoved = (moves == np.arange(len(moves))).all()
    return ColumnAxis(np.asarray(distinct), axis.codes if unmoved else moves[axis.codes])


def pair_axes(first: ColumnAxis, second: ColumnAxis) -> ColumnAxis:
    """Make an axis of the pairs of labels that occur, in order of appearance."""
    return axis_of(first.codes * len(second.labels) + second.codes, sort=False)


def grid_of(y: ColumnAxis, x: ColumnAxis, force: bool) -> tuple[ColumnAxis, ColumnAxis] | None:
    """Return the axes of the grid that the points lie on, with its empty rows and columns.

    Points are on a grid if they share rows and columns, and these are evenly spaced or mostly
    filled. With `force`, any points are.
    """
    y, x = _merge_near_labels(y), _merge_near_labels(x)
    rows, columns = len(y.labels), len(x.labels)
    if rows * columns > len(y.codes) / LEAST_FILLED:
        return (y, x) if force else None
    filled = np.zeros(rows * columns, bool)
    filled[y.codes * columns + x.codes] = True
    points = np.count_nonzero(filled)
    most = points / LEAST_FILLED
    even_y, even_x = _fill_gaps(y, most / columns), _fill_gaps(x, most / rows)
    shared = points >= 1.5 * max(rows, columns)
    if even_y and even_x:
        cells = len(even_y.labels) * len(even_x.labels)
        if force or (shared and cells <= most) or (cells == points > 2):
            return even_y, even_x
    return (y, x) if force or (shared and points >= rows * columns / 2 and points > 4) else None


def _merge_near_labels(axis: ColumnAxis) -> ColumnAxis:
    """Merge the labels that differ only in their last digits."""
    labels = axis.labels
    starts = np.append(True, np.diff(labels) > 1e-12 * np.abs(labels).max())
    return axis if starts.all() else ColumnAxis(labels[starts], (np.cumsum(starts) - 1)[axis.codes])


def _fill_gaps(axis: ColumnAxis, most: float) -> ColumnAxis | None:
    """Add the labels that a regular axis lacks. None if it is uneven, or would reach `most`."""
    labels = axis.labels.astype(np.float64)
    if len(labels) < 3:
        return axis
    gaps = np.diff(labels)
    spacing = gaps[gaps < 1.5 * gaps.min()].mean()
    places = np.append(0, np.cumsum(np.round(gaps / spacing)))
    if places[-1] >= most:
        return None
    spacing, start = np.polyfit(places, labels - labels[0], 1)
    even = labels[0] + start + spacing * np.arange(places[-1] + 1)
    places = places.astype(np.intp)
    if np.abs(even[places] - labels).max() > 0.01 * spacing:
        return None
    across_seam = abs(len(even) * spacing - 360) < spacing / 2 and (np.diff(places) > 1).sum() == 1
    if len(even) == len(labels) or across_seam:
        return axis
    even = np.interp(np.arange(len(even)), places, labels)
    even = np.round(even) if axis.labels.dtype.kind in "iu" else even
    return ColumnAxis(even.astype(axis.labels.dtype), places[axis.codes])
