"""Arrange the panels of a map on a figure, and choose their size."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from xuncert.errors import OptionError
from xuncert.plot.canvas import is_without_pyplot, new_figure
from xuncert.plot.frame import MapFrame

Shapes = Sequence[tuple[int, ...]]
"""For each variable, the sizes of the dims that it has panels along."""
_ROW = 8.4
"""Inches that a row of panels may take, beside its labels and colour bar."""
_STRIP = 3
"""Maps that are wider than this many times their height are stacked."""
_SHORTEST_BAR = 1.6


class PanelLayout(NamedTuple):
    """The axes of each variable, and a panel's size in inches. A user's axes have no `columns`."""

    groups: list[list[Axes]]
    width: float
    height: float
    columns: int | None
    bars_below: bool

    def labelled_sides(self, ax: Axes) -> tuple[bool, bool]:
        """Whether the panel has ticks on its left, and below."""
        if self.columns is None:
            return True, True
        axes = list(itertools.chain.from_iterable(self.groups))
        index = axes.index(ax)
        return index % self.columns == 0, index + self.columns >= len(axes)

    def bar_length(self, group: Sequence[Axes]) -> float:
        columns = self.columns or len(group)
        if self.bars_below:
            return min(len(group), columns) * self.width
        return math.ceil(len(group) / columns) * self.height


def new_layout(frame: MapFrame, shapes: Shapes) -> PanelLayout:
    """New axes, on a figure of a size that suits them."""
    counts = [math.prod(shape) for shape in shapes]
    columns = _columns(frame, shapes[0], counts)
    rows = math.ceil(sum(counts) / columns)
    width = max(min(_ROW / columns, _ROW if frame.shape > _STRIP else 4.6), 1.7)
    width = min(width, (4.2 if rows == 1 else 2.8) * frame.shape)
    height = width / frame.shape
    below = max(counts) < columns or rows * height / len(counts) < _SHORTEST_BAR
    figure = new_figure(
        max(columns * (width + 0.1) + (0.9 if below else 1.6), 4),
        rows * (height + 0.3) + 0.7 + 0.9 * below * min(rows, len(counts)),
        compress=True,
    )
    grid = figure.add_gridspec(rows, columns)
    # cartopy's axes take twice as long, and nobody draws on a report's figure later.
    projection = None if is_without_pyplot() and not frame.coasts else frame.projection
    axes = [figure.add_subplot(grid[k], projection=projection) for k in range(sum(counts))]
    return PanelLayout(_group_axes(axes, counts), width, height, columns, below)


def user_layout(ax: Any, shapes: Shapes) -> PanelLayout:
    """The layout of axes that the user passed as `ax=`."""
    axes, counts = list(np.ravel(ax)), [math.prod(shape) for shape in shapes]
    if len(axes) != sum(counts):
        raise OptionError(
            f"This takes {sum(counts)} panels, and ax= has {len(axes)}. Pass as many axes, or "
            "select what to draw, as in step=1."
        )
    width, height = axes[0].bbox.size / axes[0].figure.dpi
    return PanelLayout(_group_axes(axes, counts), max(width, 2), height, None, False)


def _columns(frame: MapFrame, shape: tuple[int, ...], counts: list[int]) -> int:
    """How many panels a row has. The last dim runs along it, and wraps if it is the only one."""
    if frame.shape > _STRIP:
        return 1
    if max(counts) == 1:
        return min(len(counts), 3)
    if sum(size > 1 for size in shape) > 1 or len(counts) > 1:
        return shape[-1] if shape else 1
    if counts[0] == 4:
        return 2 if frame.shape > 0.9 else 4
    return min(counts[0], 3 if frame.shape > 0.6 else 6)


def _group_axes(axes: list[Axes], counts: list[int]) -> list[list[Axes]]:
    ends = itertools.accumulate(counts, initial=0)
    return [axes[start:end] for start, end in itertools.pairwise(ends)]
