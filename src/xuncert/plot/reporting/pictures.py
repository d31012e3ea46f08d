"""The figures of a report, each with a caption that says what to look for."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xuncert import blocks
from xuncert.cube.kinds import QUANTILES
from xuncert.plot import diagnostics, maps, outlook, overlays, variables
from xuncert.plot.geometry import find_place
from xuncert.plot.panels import MapStyle, draw
from xuncert.plot.selection import few_steps
from xuncert.plot.series import MAX_LINES
from xuncert.products.residuals import unobserved_places
from xuncert.verification.score_table import verdict_losses
from xuncert.verification.scorecard import Scorecard
from xuncert.verification.scoring import SCORING

MAX_STEPS = MAX_THRESHOLDS = 3


class Picture(NamedTuple):
    """A figure that has yet to be drawn."""

    draw: Callable[[], Axes | Figure]
    caption: str


def of_scorecard(section: Scorecard) -> Iterator[Picture]:
    """The diagnostics for one section of a scorecard."""
    _, by_step, reliability, pit = section.map(lambda ds: ds.head(model=MAX_LINES))[:4]
    scoring = SCORING[section.kind]
    if by_step is not None and "sharpness" in by_step:
        yield Picture(
            partial(diagnostics.coverage_sharpness, by_step),
            "Honest intervals lie on the dashed line. Among those, the narrowest are best.",
        )
    if by_step is not None and by_step.sizes["step"] > 1:
        yield Picture(
            partial(diagnostics.by_step, by_step, verdict_losses(by_step)[0].name),
            f"{scoring.loss_caption} Lower is better.",
        )
    if reliability is not None:
        yield Picture(partial(diagnostics.reliability, reliability), scoring.reliability_caption)
    if pit is not None:
        yield Picture(
            partial(diagnostics.pit, pit),
            "Where outcomes fell within the forecast. Flat is ideal; a U means that the forecast "
            "is too narrow, and a slope that it is biased.",
        )


def of_skill(card: Scorecard) -> Iterator[Picture]:
    """Where the last forecast beats climatology, and how many observations each place has."""
    if card.maps is not None and _is_map(card.maps, "skill") and card.maps["skill"].notnull().any():
        names = card.by_kind()[0].pooled["model"].values
        whose = f" of “{names[-1]}”" * (len(names) > 1)
        yield Picture(
            partial(outlook.skill, card.maps),
            f"Skill{whose} against each place's climatology, over all steps. Blue is better than "
            "climatology, and red is worse. Only marked places are significantly better.",
        )
    if card.maps is not None and _is_map(card.maps, "n_observations"):
        yield Picture(
            partial(maps.field, card.maps, "n_observations", vmin=0),
            "How many observed cases each place has. Scores are less sure where there are few.",
        )


def of_forecast(ds: xr.Dataset) -> Iterator[Picture]:
    """The maps of a few steps and thresholds of the latest init."""
    ds, unobserved = _few_panels(ds), unobserved_places(ds)
    if _is_map(ds, "outlook"):
        yield Picture(
            partial(outlook.most_likely, ds[["outlook"]]),
            "The most likely category against each place's climatology, and its probability.",
        )
    for name in (name for name in ("exceedance", "probability") if _is_map(ds, name)):
        for k in range(ds[name].sizes.get("threshold", 1)):
            chances = ds[name].isel(threshold=k, missing_dims="ignore")
            yield Picture(partial(_hatched, [chances], unobserved), "The chance of the event.")
    if _is_map(ds, QUANTILES.variable) and ds.sizes["quantile"] > 1:
        yield Picture(
            partial(_median_and_width, ds[[QUANTILES.variable]], unobserved),
            "The middle of the forecast, and how uncertain it is.",
        )


def of_history(calibration: xr.Dataset) -> Iterator[Picture]:
    """A calibration's error maps. With one init, the SD omits shared errors, so show the RMSE."""
    several_inits = calibration.attrs["n_inits"] > 1
    name = "residual_sd" if several_inits else "residual_rmse"
    what = "How much past errors varied" if several_inits else "The size of past errors"
    captions = {
        "local_bias": "Where the raw forecast was too high (red) or too low (blue), on average.",
        name: f"{what}, after calibration, on held-out cases.",
    }
    for shown, caption in captions.items():
        if _is_map(calibration, shown):
            yield Picture(partial(maps.field, _few_panels(calibration[[shown]]), shown), caption)


def _median_and_width(ds: xr.Dataset, unobserved: xr.DataArray | None) -> Figure:
    return _hatched([variables.median(ds, {}), variables.width(ds, None, {})], unobserved)


def _hatched(arrays: list[xr.DataArray], unobserved: xr.DataArray | None) -> Figure:
    """Maps, with the places marked that the history has no observations of."""
    drawing, legend = draw(arrays, MapStyle(), {}), {}
    if unobserved is not None:
        marked = blocks.run(drawing.frame.geometry.values(unobserved)).values > 0.5
        for ax, _ in drawing.panels if marked.any() else ():
            handle = overlays.add_hatching(ax, drawing.frame, marked)
            legend["no observations in the history"] = handle
    return maps.with_legend(drawing, MapStyle(), legend)


def _few_panels(ds: xr.Dataset) -> xr.Dataset:
    return few_steps(ds, MAX_STEPS).isel(threshold=slice(MAX_THRESHOLDS), missing_dims="ignore")


def _is_map(ds: xr.Dataset, name: str) -> bool:
    return name in ds and find_place(ds[name]) is not None
