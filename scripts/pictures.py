"""Draw the pictures of the README and of docs/plots.md, all from synthetic data.

Run it from the project's root: python scripts/pictures.py
"""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import pyplot
from PIL import Image

import xuncert
from xuncert import plot

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def save(figure, name, dpi=90):
    """With a palette, which takes a third of the space."""
    figure.savefig(png := io.BytesIO(), dpi=dpi)
    image = Image.open(png).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
    image.save(IMAGES / f"{name}.png", optimize=True)


def overview(calibrated):
    figure = pyplot.figure(figsize=(10, 3.9), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(4, 5), wspace=0.04)
    left.suptitle("Do the 80% intervals hold 80%?", weight="bold")
    plot.by_step(calibrated, "coverage", ax=left.add_subplot())
    right.suptitle("Where will the ground sink by over 25 mm?", weight="bold")
    plot.exceedance(calibrated, 25, step=1, ax=(ax := right.add_subplot()))
    ax.set_title("calibrated, a year ahead; synthetic data", size="small")
    return figure


def diagnostics(raw, calibrated):
    figure, axes = pyplot.subplots(2, 2, figsize=(9, 7), layout="constrained")
    plot.coverage_sharpness(calibrated, ax=axes[0, 0])
    plot.reliability(calibrated, ax=axes[0, 1])
    plot.pit(calibrated, ax=axes[1, 0])
    plot.fan(raw, x=738_000, y=2_498_000, ax=axes[1, 1])
    return figure


def probabilities(raw, calibrated):
    events = {"raw": raw.uncert.events(25), "calibrated": calibrated.uncert.events(25)}
    figure, axes = pyplot.subplots(2, 2, figsize=(9, 7.6), layout="constrained")
    plot.by_step(events, "brier", ax=axes[0, 0])
    plot.reliability(events, bins=10, ax=axes[0, 1])
    plot.roc(events, ax=axes[1, 0])
    plot.precision_recall(events, ax=axes[1, 1])
    return figure


def monte_carlo(raw):
    """One year's subsidence, modelled from its forecast, with no samples where it is fastest."""
    one = raw.isel(init=0, step=0, drop=True)
    covariates = xr.Dataset({"model": one["forecast"].sel(quantile=0.5, drop=True)})
    cells = one["observed"].where(covariates["model"] < 26).to_series().dropna()
    chosen = cells.iloc[np.random.default_rng(0).choice(len(cells), 200, replace=False)]
    points = pd.DataFrame({"subsidence (mm)": chosen}).reset_index()
    return plot.monte_carlo(xuncert.monte_carlo("gam", points, covariates, "subsidence (mm)"))


def main():
    raw = xuncert.example("demo")
    calibrated = raw.uncert.calibrate(keep_original=True)
    overview(calibrated).savefig(IMAGES / "overview.png", dpi=150)
    save(plot.side_by_side(calibrated, 25, step=1), "side_by_side")
    save(plot.hotspots(calibrated, 25, probability=0.3), "hotspots")
    save(plot.forecast(calibrated), "forecast")
    save(monte_carlo(raw), "monte_carlo")
    save(diagnostics(raw, calibrated), "diagnostics", dpi=80)
    save(probabilities(raw, calibrated), "probabilities", dpi=80)


if __name__ == "__main__":
    main()
