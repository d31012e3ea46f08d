"""One colour scale for all the panels of a variable, and its bar."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import (
    BoundaryNorm,
    LinearSegmentedColormap,
    ListedColormap,
    Normalize,
    TwoSlopeNorm,
)
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from xuncert.io.write.ramps import SIGNED, ramp_for
from xuncert.plot.labels import label_of, plain

_SKILLS = ("brier_skill", "r2")
_TAIL = 0.5
"""The per cent of the values at each end that may not set the range."""


class Scale:
    """The colours of the QGIS styles, over a range that a few outliers do not decide."""

    def __init__(
        self,
        maps: xr.DataArray,
        cmap: Any = None,
        vmin: float | None = None,
        vmax: float | None = None,
    ) -> None:
        ramp, self._label = ramp_for(maps.name), label_of(maps)
        known = maps.values[~np.isnan(maps.values)]
        self._range = (known.min(), known.max()) if known.size else (np.nan, np.nan)
        self._classes = ramp.classes
        low, high = ramp.limits(*_bulk(known))
        low, high = low if vmin is None else vmin, high if vmax is None else vmax
        norm, colours = Normalize(low, high), ramp.colours
        target = 0 if maps.name in _SKILLS else maps.attrs.get("nominal_coverage", np.nan)
        if low < target < high:
            norm, colours = TwoSlopeNorm(target, low, high), SIGNED.colours[::-1]
        if ramp.classes:
            self.colours = ScalarMappable(
                BoundaryNorm([-0.5, 0.5, 1.5], 2), ListedColormap(colours)
            )
        else:
            cmap = cmap or LinearSegmentedColormap.from_list(str(maps.name), colours)
            self.colours = ScalarMappable(norm, cmap)

    def add_bar(self, axes: Sequence[Axes], below: bool, length: float) -> None:
        """By the axes, which span `length` inches. Arrows mark that values are off the scale."""
        norm: Any = self.colours.norm
        under, over = self._range[0] < norm.vmin, self._range[1] > norm.vmax
        drawn = min(length * (0.88 if below else 1), 4.0)
        bar = axes[0].figure.colorbar(
            self.colours,
            ax=axes,
            location="bottom" if below else "right",
            extend=("neither", "min", "max", "both")[int(under) + 2 * int(over)],
            shrink=drawn / length,
            aspect=drawn / 0.13,
            pad=0.02,
        )
        bar.set_label(plain(self._label, int(13.5 * max(drawn, 2))), fontsize="small")
        bar.ax.tick_params(labelsize="small", length=2.5)
        if self._classes:
            bar.set_ticks([0, 1], labels=[plain(text, 12) for text in self._classes])
        elif isinstance(norm, TwoSlopeNorm):
            bar.ax.set(**{"xscale" if below else "yscale": "linear"})
        else:
            bar.locator = MaxNLocator(4 if below and drawn < 3 else 6, steps=[1, 2, 2.5, 5, 10])
            bar.formatter = ScalarFormatter(useOffset=False)


def _bulk(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest value, unless they lie far beyond nearly all the rest."""
    if not values.size:
        return np.nan, np.nan
    least, low, high, most = np.percentile(values, [0, _TAIL, 100 - _TAIL, 100]).tolist()
    reach = (high - low) / 2 or np.inf
    return least if least > low - reach else low, most if most < high + reach else high
