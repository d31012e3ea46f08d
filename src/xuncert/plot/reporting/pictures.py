"""Which figures a report has, and what each caption tells its reader to look for."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xuncert.plot import curves, maps, scores
from xuncert.plot.geometry import located
from xuncert.plot.reporting.findings import MOST_THRESHOLDS, Findings
from xuncert.plot.selection import few_steps
from xuncert.plot.series import MOST_LINES

_STEPS = 3


class Picture(NamedTuple):
    draw: Callable[[], Axes | Figure]
    caption: str


def of_findings(findings: Findings) -> Iterator[Picture]:
    _, steps, reliability, pit = (ds and ds.head(model=MOST_LINES) for ds in findings)
    several = steps is not None and steps.sizes["step"] > 1
    if "coverage" in findings.pooled:
        if steps is not None:
            yield Picture(
                partial(scores.coverage_sharpness, steps),
                "Honest intervals lie on the dashed line. Among those, the narrowest are best.",
            )
        if steps is not None and several:
            yield Picture(
                partial(scores.by_step, steps, "pinball"),
                "The overall error of the quantiles at each step. Lower is better.",
            )
        text = "Intervals of every width should lie on the diagonal. Below it, they miss too often."
    else:
        if steps is not None and several:
            yield Picture(
                partial(scores.by_step, steps, "brier"),
                "The mean squared error of the probability at each step. Lower is better.",
            )
        text = "On the diagonal, an event that is given 30% happens 30% of the time."
    if reliability is not None:
        yield Picture(partial(curves.reliability, reliability), text)
    if pit is not None:
        yield Picture(
            partial(curves.pit, pit),
            "Where outcomes fell within the forecast. Flat is ideal; a U means that the forecast "
            "is too narrow, and a slope that it is biased.",
        )


def of_forecast(ds: xr.Dataset) -> Iterator[Picture]:
    """The maps of a few steps and thresholds of the latest init."""
    ds = _shown(ds)
    for name in (name for name in ("exceedance", "probability") if _is_map(ds, name)):
        for k in range(ds[name].sizes.get("threshold", 1)):
            chances = ds[name].isel(threshold=k, missing_dims="ignore")
            yield Picture(partial(maps.exceedance, chances), "The chance of the event.")
    if _is_map(ds, "forecast") and ds.sizes["quantile"] > 1:
        yield Picture(
            partial(maps.forecast, ds[["forecast"]]),
            "The middle of the forecast, and how uncertain it is.",
        )


def of_history(calibration: xr.Dataset, several_inits: bool) -> Iterator[Picture]:
    """With one init, the SD leaves out the error that neighbours share, so the RMSE is shown."""
    name = "residual_sd" if several_inits else "residual_rmse"
    what = "How much past errors varied" if several_inits else "The size of past errors"
    captions = {
        "local_bias": "Where the raw forecast was too high (red) or too low (blue), on average.",
        name: f"{what}, after calibration, on held-out cases.",
    }
    for shown, caption in captions.items():
        if _is_map(calibration, shown):
            yield Picture(partial(maps.field, _shown(calibration[[shown]]), shown), caption)


def of_runs(result: xr.Dataset) -> Iterator[Picture]:
    """For the result of `monte_carlo`."""
    if not _is_map(result, "error_sd"):
        return
    yield Picture(
        partial(maps.monte_carlo, result),
        "The prediction, the size of error to expect in it, and how much it varied between runs. "
        "The last is the classic Monte-Carlo map, and is usually far smaller than the error.",
    )
    if "exceedance" in result:
        yield Picture(
            partial(maps.monte_carlo, _shown(result), "exceedance"), "The chance of the event."
        )


def _shown(ds: xr.Dataset) -> xr.Dataset:
    return few_steps(ds, _STEPS).isel(threshold=slice(MOST_THRESHOLDS), missing_dims="ignore")


def _is_map(ds: xr.Dataset, name: str) -> bool:
    return name in ds and located(ds[name]) is not None
