"""A picture as SVG, the same under any style of the user's, and with nothing drawn twice."""

import functools
import io
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import FixedLocator
from matplotlib.transforms import Bbox

from xuncert.plot import canvas

_SCREEN_DPI, _MAP_DPI = 96, 130
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser has fonts for any script, and text stays text
    "svg.hashsalt": "xuncert",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    # Axes are measured where they start, so that is about where the layout will put them.
    "figure.subplot.left": 0.14,
    "figure.subplot.right": 0.98,
    "figure.subplot.bottom": 0.13,
}


class Svg(NamedTuple):
    """The file's content, and its size in CSS pixels."""

    content: bytes
    width: int
    height: int


def svg_of(draw: Callable[[], Axes | Figure]) -> Svg:
    defaults = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
    with canvas.detached(), matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = draw().figure.figure
        paper = FigureCanvasSVG(figure)
        _lay_out(figure)
        figure.set_dpi(_MAP_DPI)
        for ax in figure.axes:
            _keep_cells(ax)
        paper.print_svg(file := io.BytesIO(), metadata={"Date": None})  # type: ignore[no-untyped-call]
    return Svg(file.getvalue(), *np.round(_SCREEN_DPI * figure.get_size_inches()).astype(int))


def _lay_out(figure: Figure) -> None:
    """`savefig` would draw everything once more for this."""
    layout = figure.get_layout_engine()
    assert layout is not None
    figure.set(dpi=72, layout_engine="none")
    for ax in figure.axes:
        _measure_once(ax)
    layout.execute(figure)


def _measure_once(ax: Any) -> None:
    """Fix the ticks, and so the room that labels take: the layout asks for it up to ten times."""
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(FixedLocator(axis.get_majorticklocs()))
    margins = ax.get_tightbbox(_ruler(), for_layout_only=True).extents - ax.bbox.extents

    def with_labels(renderer: Any, **_: Any) -> Bbox:
        locator = ax.get_axes_locator()
        ax.apply_aspect(locator and locator(ax, renderer))
        return Bbox.from_extents(*(ax.bbox.extents + margins))

    ax.get_tightbbox = with_labels


@functools.cache
def _ruler() -> RendererSVG:
    """matplotlib remembers the sizes of texts by renderer, and the figures share most of theirs."""
    return RendererSVG(0, 0, io.StringIO())


def _keep_cells(ax: Axes) -> None:
    """Where matplotlib would blur a map up to a somewhat larger size, store just its own cells."""
    for image in ax.images:
        growth = ax.bbox.size / image.get_size()[::-1]
        if type(image) is AxesImage and _MAP_DPI / _SCREEN_DPI <= min(growth) <= max(growth) < 3:
            image.set_interpolation("none")
