"""New figures, and the style that all diagnostic plots share."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from xuncert.io.write.labels import text_of
from xuncert.plot.labels import per_cent, wrap_text
from xuncert.typing import Array

GUIDE: dict[str, Any] = {"color": "0.35", "linestyle": "--", "linewidth": 1, "zorder": 1.5}
"""The line of a target, or of a forecast with no skill."""
BAND: dict[str, Any] = {"alpha": 0.2, "linewidth": 0}

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""Okabe and Ito's, which colour-blind readers tell apart. Markers differ too, for print."""
_MARKERS = "osD^vP"
_without_pyplot = ContextVar("without_pyplot", default=False)


@contextlib.contextmanager
def without_pyplot() -> Iterator[None]:
    """Within this, new figures are unknown to pyplot, and so need no display."""
    token = _without_pyplot.set(True)
    try:
        yield
    finally:
        _without_pyplot.reset(token)


def is_without_pyplot() -> bool:
    return _without_pyplot.get()


def new_figure(width: float, height: float, compress: bool = False) -> Figure:
    layout = ConstrainedLayoutEngine(w_pad=0.06, h_pad=0.06, compress=compress)
    if is_without_pyplot():
        return Figure((width, height), layout=layout)
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout=layout)


def axes_for(ax: Axes | None, width: float = 4.6, height: float = 3.9) -> Axes:
    return new_figure(width, height).add_subplot() if ax is None else ax


def line_styles() -> Iterator[dict[str, Any]]:
    """A colour and a marker for each forecast in turn."""
    for colour, marker in zip(itertools.cycle(_COLOURS), itertools.cycle(_MARKERS)):
        yield {"color": colour, "marker": marker}


def band_entry(lines: Mapping[str, xr.Dataset]) -> list[tuple[Any, str]]:
    """The legend's entry for the confidence bands, if the lines have any."""
    confidence = next(iter(lines.values())).attrs.get("confidence")
    return [(Patch(color="0.3", **BAND), f"{per_cent(confidence)} band")] if confidence else []


def values_with_band(line: xr.Dataset, name: str) -> list[Array]:
    """A variable and the ends of its band, which are NaN if it has none."""
    return [np.ravel(line.get(name + end, line[name] * np.nan)) for end in ("", "_low", "_high")]


def draw_with_band(ax: Axes, x: Array, line: xr.Dataset, name: str, look: dict[str, Any]) -> Artist:
    """Draw a variable as a line, with its confidence band."""
    values, low, high = values_with_band(line, name)
    if len(x) == 1:
        ax.vlines(x, low, high, color=look["color"], alpha=BAND["alpha"], linewidth=10)
    ax.fill_between(x, low, high, color=look["color"], **BAND)
    few = np.count_nonzero(np.isfinite(values)) <= 25
    return ax.plot(x, values, markersize=4 if few else 0, linewidth=1.5 if few else 1, **look)[0]


def step_axis(ax: Axes, steps: Sequence[xr.DataArray]) -> list[Array]:
    """Set the ticks of the steps, and return each forecast's positions along x.

    Numbers and durations (in hours) lie at their value. Other labels are spaced evenly.
    """
    every = np.concatenate([np.ravel(step) for step in steps])
    if every.dtype.kind in "iufm":
        unit = np.timedelta64(1, "h") if every.dtype.kind == "m" else 1
        places = [np.ravel(step) / unit for step in steps]
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
        ax.ticklabel_format(axis="x", useOffset=False)
        own = np.unique(places[0])
        if 1 < len(own) <= 6 and np.diff(own).min() > np.ptp(own) / 8:
            ax.set_xticks(own)
    else:
        labels = list(dict.fromkeys(map(text_of, every)))
        places = [np.array([labels.index(text_of(v)) for v in np.ravel(step)]) for step in steps]
        letters_per_label = min(max(map(len, labels)), 16) + 2
        stride = math.ceil(len(labels) * letters_per_label / 44)
        ax.set_xticks(range(0, len(labels), stride), [wrap_text(t, 16) for t in labels[::stride]])
    if len(alone := np.unique(np.concatenate(places))) == 1:
        ax.set_xlim(alone[0] - 0.8, alone[0] + 0.8)
    return places


def label_axes(
    ax: Axes, x: str, y: str, legend: Sequence[tuple[Any, str]], title: str = ""
) -> Axes:
    """Label the axes, with the legend above them, where it can hide nothing."""
    ax.set_xlabel(wrap_text(x, 50))
    ax.set_ylabel(wrap_text(y, 40))
    ax.spines[["top", "right"]].set_visible(False)
    handles: list[Artist] = [handle for handle, _ in legend]
    texts = [text for _, text in legend]
    cell = ax.get_subplotspec()
    share = len(cell.colspan) / cell.get_gridspec().ncols if cell else 1
    room = 14 * (share * ax.figure.bbox.width / ax.figure.dpi - 0.8)  # in letters
    columns = next((n for n in range(len(texts), 1, -1) if _letters(texts, n) <= room), 1)
    ax.legend(
        handles,
        [wrap_text(text, 50) for text in texts],
        loc="lower left",
        bbox_to_anchor=(0, 1.01),
        borderaxespad=0,
        borderpad=0.2,
        columnspacing=1.1,
        handlelength=1.6,
        handletextpad=0.5,
        fontsize="small",
        frameon=False,
        ncols=columns,
        title=wrap_text(title, 56) or None,
        title_fontsize="small",
        alignment="left",
    )
    return ax


def _letters(texts: Sequence[str], columns: int) -> int:
    """The width in letters of a legend with this many columns, its keys included."""
    return sum(max(map(len, column)) + 6 for column in np.array_split(texts, columns))
