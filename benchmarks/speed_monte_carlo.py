"""`monte_carlo` against the loop that people write by hand: 200 runs, from 500 samples.

The loop gives only the mean and the SD over runs. The call gives those, the error map, nine
quantiles and the area of applicability.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from harness import Comparison
from scipy.ndimage import gaussian_filter
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import RepeatedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler

import xuncert

MOST_CELLS = 1_000_000
NUMERIC = ["elevation", "slope", "wetness", "rain"]
SPLITS = RepeatedKFold(n_splits=10, n_repeats=20, random_state=0)


def comparisons(cells: int) -> Iterator[Comparison]:
    if cells > MOST_CELLS:
        return
    points, rasters = landscape(cells)
    linear = pipeline(StandardScaler(), LinearRegression())
    splines = pipeline(SplineTransformer(n_knots=8, extrapolation="linear"), Ridge())
    forest = RandomForestRegressor(n_estimators=10, min_samples_leaf=3, random_state=0)

    def ours(estimator):
        options = {"target": "clay", "resample": SPLITS, "categorical": "soil"}
        return xuncert.monte_carlo(estimator, points, rasters, **options)

    loops = {
        model: partial(plain_loop, model, points, rasters) for model in (linear, splines, forest)
    }
    for name, peer in (("linear", linear), ("gam", splines)):
        loop = loops[peer]
        yield Comparison(
            f'`monte_carlo("{name}")`', {"numpy": partial(ours, name)}, {"plain loop": loop}
        )
    for name, own in (("spline pipeline", splines), ("forest", forest)):
        loop = loops[own]
        yield Comparison(
            f"`monte_carlo`, own {name}", {"numpy": partial(ours, own)}, {"plain loop": loop}
        )


def pipeline(numeric, regressor):
    classes = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((numeric, NUMERIC), (classes, ["soil"]))
    return make_pipeline(columns, regressor)


def landscape(cells: int) -> tuple[pd.DataFrame, xr.Dataset]:
    """Four smooth numeric layers and one of four classes, on a square 30 m grid."""
    rng, side = np.random.default_rng(0), round(cells**0.5)
    fields = gaussian_filter(rng.normal(size=(5, side, side)), (0, 5, 5))
    fields = (fields / fields.std()).astype(np.float32)
    layers = dict(zip(NUMERIC, fields, strict=False)) | {"soil": np.digitize(fields[4], [-1, 0, 1])}
    rasters = xr.Dataset(
        {name: (("y", "x"), values) for name, values in layers.items()},
        {"y": 5e6 - 30.0 * np.arange(side), "x": 4e5 + 30.0 * np.arange(side)},
    )
    rows, columns = (xr.DataArray(rng.integers(side, size=500)) for _ in "yx")
    points = rasters.isel(y=rows, x=columns).to_dataframe().reset_index(drop=True)
    clay = np.sin(points.elevation) + points.slope**2 / 2 + points.rain + points.soil / 2
    return points.assign(clay=clay + rng.normal(0, 0.5, len(points))), rasters


def plain_loop(estimator, points: pd.DataFrame, rasters: xr.Dataset):
    cells = rasters.to_dataframe().reset_index(drop=True)
    features = points[cells.columns]
    if not isinstance(estimator, Pipeline):  # the same model as ours, on classes encoded once
        cells, features = (pd.get_dummies(t, columns=["soil"]) for t in (cells, features))
    total, squares = np.zeros(len(cells)), np.zeros(len(cells))
    for train, _ in SPLITS.split(points):
        predicted = (
            clone(estimator).fit(features.iloc[train], points.clay.iloc[train]).predict(cells)
        )
        total += predicted
        squares += predicted**2
    runs = SPLITS.get_n_splits()
    return total / runs, np.sqrt((squares - total**2 / runs) / (runs - 1))
