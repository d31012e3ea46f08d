"""Kriging 2,000 samples onto a grid, against PyKrige, with 32 neighbours for both.

In the first row both are given the variogram, and PyKrige uses its compiled backend. The second is
the whole call, against the same: it also makes 100 runs, fits the covariance and the error model,
and gives nine quantiles.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from harness import Comparison
from pykrige.ok import OrdinaryKriging
from scipy.ndimage import gaussian_filter
from scipy.spatial import KDTree

import xuncert
from xuncert.blocks import on_threads, thread_count
from xuncert.montecarlo.kriging.covariance import Covariance
from xuncert.montecarlo.kriging.residuals import NEIGHBOURS, Kriging, Layout

MOST_CELLS, SAMPLES = 1_000_000, 2000


def comparisons(cells: int) -> Iterator[Comparison]:
    if cells > MOST_CELLS:
        return
    rng, side = np.random.default_rng(0), round(cells**0.5)
    fields = gaussian_filter(rng.normal(size=(2, side, side)), (0, side / 50, side / 50))
    slope, residual = fields / fields.std()
    axis = 30.0 * np.arange(side)
    rasters = xr.Dataset({"slope": (("y", "x"), slope)}, {"y": axis, "x": axis})
    y, x = rng.uniform(0, side - 1, (2, SAMPLES))
    cell = y.round().astype(int), x.round().astype(int)
    left = residual[cell] + rng.normal(0, 0.3, SAMPLES)
    points = pd.DataFrame({"x": 30 * x, "y": 30 * y, "clay": slope[cell] + left})

    def ours():
        result = xuncert.monte_carlo("linear", points, rasters, "clay")
        assert "kriged" in result.attrs["error_model"]

    peer = partial(pykrige, points, left, axis)
    yield Comparison("kriging", {"numpy": partial(krige, points, left, axis)}, {"PyKrige": peer})
    whole = '`monte_carlo("linear")`, kriged'
    yield Comparison(whole, {"numpy": ours}, {"PyKrige": peer})


def krige(points: pd.DataFrame, residuals: np.ndarray, axis: np.ndarray):
    """On threads, in strips of the grid, as `monte_carlo` does it."""
    covariance = Covariance(0.1, long_sill=1.0, long_range=axis[-1] / 30)
    layout = Layout(covariance, 0.0, KDTree(points[["x", "y"]]))
    kriging = Kriging(layout, residuals[:, None], residuals.mean(keepdims=True), 1.0)

    def strip(rows: np.ndarray):
        cells = np.stack(np.meshgrid(axis, rows), axis=-1).reshape(-1, 2)
        return kriging.predict(cells, np.zeros((len(cells), 1)))

    return on_threads(strip, np.array_split(axis, 8), thread_count())


def pykrige(points: pd.DataFrame, residuals: np.ndarray, axis: np.ndarray):
    variogram = {"psill": 1.0, "range": axis[-1] / 10, "nugget": 0.1}
    model = OrdinaryKriging(points["x"], points["y"], residuals, "exponential", variogram)
    return model.execute("grid", axis, axis, backend="C", n_closest_points=NEIGHBOURS)
