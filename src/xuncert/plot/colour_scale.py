"""The colour scale and the colour bar that the panels of one variable share."""

import math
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

from xuncert.io.write.ramps import SIGNED, ramp_for, spread_of
from xuncert.plot.labels import label_of, wrap_text
from xuncert.verification.score_table import SCORES


class ColourScale:
    """One scale for all panels of a variable: the QGIS styles' colours, ignoring outliers."""

    def __init__(
        self, maps: xr.DataArray, cmap: Any, vmin: float | None, vmax: float | None
    ) -> None:
        ramp = ramp_for(maps.name, maps.attrs)
        self._label = label_of(maps)
        known = maps.values[~np.isnan(maps.values)]
        self._range = (known.min(), known.max()) if known.size else (np.nan, np.nan)
        self._classes, self._codes = ramp.classes, ramp.codes
        spread = spread_of(known[np.isfinite(known)])
        low, high = ramp.limits(spread.low, spread.high)
        low = low if vmin is None else vmin
        high = high if vmax is None else vmax
        norm, colours = Normalize(low, high), ramp.colours
        is_skill = maps.name in SCORES and SCORES[str(maps.name)].scale == "skill"
        target = 0 if is_skill else maps.attrs.get("nominal_coverage", np.nan)
        if low < target < high:
            norm, colours = TwoSlopeNorm(target, low, high), SIGNED.colours[::-1]
        if ramp.codes:
            edges = np.convolve(np.pad(ramp.codes, 1, "reflect", reflect_type="odd"), [0.5, 0.5])
            norm, cmap = BoundaryNorm(edges[1:-1], len(colours)), ListedColormap(colours)
        elif ramp.classes:
            norm = BoundaryNorm(np.arange(len(colours) + 1) - 0.5, len(colours))
            cmap = ListedColormap(colours)
        else:
            cmap = cmap or LinearSegmentedColormap.from_list(str(maps.name), colours)
        self.colours = ScalarMappable(norm, cmap)

    def add_bar(self, axes: Sequence[Axes], below: bool, length: float) -> None:
        """Add a colour bar beside axes that span `length` inches. Arrows mark values beyond it."""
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
        bar.set_label(wrap_text(self._label, int(13.5 * max(drawn, 2))), fontsize="small")
        bar.ax.tick_params(labelsize="small", length=2.5)
        if self._codes:
            ticks = (norm.boundaries[1:] + norm.boundaries[:-1]) / 2
            names = self._classes
            every = math.ceil(len(names) / (7 * drawn))
            rotation = 90 if below and len(names) > 3 else 0
            labels = [wrap_text(name[:20], 20) for name in names[::every]]
            bar.set_ticks(ticks[::every], labels=labels, rotation=rotation)
            bar.minorticks_off()
        elif self._classes:
            many = len(self._classes) > 2
            labels = [wrap_text(text, 24 if many else 12) for text in self._classes]
            bar.set_ticks(range(len(labels)), labels=labels, rotation=90 * (many and below))
        elif isinstance(norm, TwoSlopeNorm):
            bar.ax.set(**{"xscale" if below else "yscale": "linear"})
        else:
            bar.locator = MaxNLocator(4 if below and drawn < 3 else 6, steps=[1, 2, 2.5, 5, 10])
            bar.formatter = ScalarFormatter(useOffset=False)
