"""Maps of what a forecast adds to climatology: its skill, and its most likely category."""

import math
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from xuncert import blocks, verification
from xuncert.cube.dims import space_dims
from xuncert.cube.model import as_forecast
from xuncert.errors import InputError
from xuncert.io.write.ramps import SIGNED
from xuncert.plot import overlays
from xuncert.plot.geometry import MAX_CELLS
from xuncert.plot.maps import with_legend
from xuncert.plot.panels import draw, split_options
from xuncert.plot.selection import select_shown
from xuncert.plot.variables import Mappable, dataset_of
from xuncert.products.categories import TERCILES, categories
from xuncert.verification.skill import SIGNIFICANT

_SKILLS = {"skill": "", "skill_rps": "RPS", "skill_crps": "CRPS", "skill_brier": "Brier"}
_LEAST_RANGE = 0.25
"""The colours span at least this much skill, so that noise around 0 stays pale."""


def skill(obj: Mappable, reference: Any = "climatology", **options: Any) -> Figure:
    """Map the skill against a reference, and mark the places where it is significant.

    The skill is that of the CRPS, the Brier score or the RPS, over all inits and steps; with
    `step=`, for each of those steps.

    Args:
        obj: A forecast with observations, or maps from `uncert.scores` with a reference.
        reference: For a forecast: `"climatology"`, `"persistence"` or another forecast.
        **options: As for `field`: `ax`, `cmap`, `vmin`, `vmax`, `coastlines`, and labels to select.

    Returns:
        The figure.

    Example:
        >>> figure = xuncert.plot.skill(xuncert.example("demo").thin(y=4, x=4), step=1)
    """
    maps = dataset_of(obj)
    if SIGNIFICANT not in maps:
        ds = as_forecast(obj)
        kept = ["step"] * ("step" in options) + list(space_dims(ds))
        maps = verification.scores(ds, kept, reference=reference)
    name = next(name for name in _SKILLS if name in maps)
    maps = maps[[name, SIGNIFICANT]].compute()
    values = maps[name]
    style, select = split_options(options)
    if name != "skill":
        against = maps.attrs.get("reference", "first model")
        against = against if against in ("climatology", "persistence") else f"the {against}"
        values = values.assign_attrs(long_name=f"{_SKILLS[name]} skill against {against}")
    sizes = np.abs(values.values[np.isfinite(values.values)])
    reach = float(np.clip(np.quantile(sizes, 0.98) if sizes.size else 0, _LEAST_RANGE, 1))
    colours = matplotlib.colors.LinearSegmentedColormap.from_list("skill", SIGNED.colours[::-1])
    defaults: dict[str, Any] = {"cmap": colours, "vmin": -reach, "vmax": reach}
    style = style._replace(**{k: v for k, v in defaults.items() if getattr(style, k) is None})
    drawing, legend = draw([values], style, select), {}
    for ax, shown in drawing.panels:
        labels = {dim: shown[dim].values[()] for dim in values.dims if dim in shown.coords}
        marks = maps[SIGNIFICANT].sel(labels).astype(np.float32)
        marked = blocks.run(drawing.frame.geometry.values(marks)).values >= 0.5
        if marked.any():
            are_sites = drawing.frame.geometry.are_sites
            mark = overlays.add_outline if are_sites else overlays.add_hatching
            legend["significant skill"] = mark(ax, drawing.frame, marked)
    return with_legend(drawing, style, legend)


def most_likely(obj: Mappable, **options: Any) -> Figure:
    """Map the most likely category. For three, darker shades are higher probabilities.

    Args:
        obj: A result of `uncert.categories`; or a forecast with observations, for its terciles.
        **options: As for `field`: `ax`, `coastlines`, and labels to select.

    Returns:
        The figure.

    Example:
        >>> figure = xuncert.plot.most_likely(xuncert.example("demo").uncert.categories(), step=1)
    """
    maps = dataset_of(obj)
    style, select = split_options(options)
    if "outlook" not in maps and "most_likely" not in maps:
        ds = as_forecast(obj)
        maps = categories(select_shown(ds, select), ds, TERCILES)
    # A map that is too large to draw is thinned here, since classes cannot be averaged.
    maps = maps.thin({d: math.ceil(maps.sizes[d] / MAX_CELLS) for d in "yx" if d in maps.dims})
    if "outlook" in maps:
        return draw([maps["outlook"]], style, select).figure
    if "category" not in maps.coords:
        raise InputError("The map needs the names of the categories. Pass the whole Dataset.")
    count = maps.sizes["category"]
    shades = matplotlib.colormaps["PRGn"](np.linspace(0.05, 0.95, count))
    colours = matplotlib.colors.ListedColormap([matplotlib.colors.to_rgba("#8c6d31"), *shades])
    style = style._replace(cmap=colours, vmin=-0.5, vmax=count + 0.5)
    return draw([maps["most_likely"]], style, select).figure
