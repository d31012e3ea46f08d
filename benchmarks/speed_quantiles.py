"""`scale`, `conformal`, the maps and the quantile scores."""

import logging
from collections.abc import Iterator
from functools import partial

import numpy as np
import peer_geoprior
import peer_pipeline
import scoringrules
import xarray as xr
from crepes import ConformalPredictiveSystem, ConformalRegressor
from harness import LEVELS, Comparison, cube, through_accessor
from mapie.regression import ConformalizedQuantileRegressor
from sklearn.base import BaseEstimator, RegressorMixin

THRESHOLD = 22.0
logging.disable(logging.INFO)


def comparisons(cell_steps: int) -> Iterator[Comparison]:
    ds = cube(cell_steps)
    q, y = ds["forecast"].values, ds["observed"].values

    scoringrules_scores(q[:, :2].copy(), y[:, :2].copy())  # compiles it

    def comparison(operation, call, peers):
        return Comparison(operation, through_accessor(ds, call), peers, q)

    yield comparison(
        "`scale`, fit and apply",
        lambda d: d.uncert.calibrate(method="scale"),
        {
            "GeoPrior": peer_geoprior.calibration_of(ds),
            "NumPy": partial(numpy_scale, q, y),
        },
    )
    yield comparison(
        "`conformal`, all levels",
        lambda d: d.uncert.calibrate(method="conformal"),
        {
            "MAPIE": partial(mapie_levels, q, y),
            "crepes, each level": partial(crepes_levels, q, y),
            "crepes, from the median alone": partial(crepes_around_median, q, y),
        },
    )
    yield comparison(
        "`exceedance`",
        lambda d: d.uncert.exceedance(THRESHOLD),
        {"NumPy and SciPy": partial(peer_pipeline.exceedance, q, LEVELS, THRESHOLD)},
    )
    yield comparison(
        "all quantile `scores`",
        lambda d: d.uncert.scores(),
        {"scoringrules": partial(scoringrules_scores, q, y)},
    )
    yield comparison("`at_levels`", lambda d: d.uncert.at_levels([0.05, 0.25, 0.75, 0.95]), {})
    yield comparison("`predictive_sd`", lambda d: d.uncert.predictive_sd(), {})
    yield comparison(
        "`residual_sd`, one init",
        lambda d: d.uncert.residual_sd(),
        {"xarray": partial(xarray_window_sd, ds)},
    )
    hindcast = cube(cell_steps, inits=10)
    yield Comparison(
        "`residual_sd`, ten inits",
        through_accessor(hindcast, lambda d: d.uncert.residual_sd()),
        {"xarray": lambda: residuals(hindcast).std("init", ddof=1)},
        hindcast["forecast"].values,
    )


def numpy_scale(q: np.ndarray, y: np.ndarray) -> np.ndarray:
    median = q[..., 4]
    needed = (y - median) / (np.where(y > median, q[..., -1], q[..., 0]) - median)
    factor = np.nanquantile(needed.reshape(len(q), -1), 0.8, axis=1, method="higher")
    return median[..., None] + factor[:, None, None, None] * (q - median[..., None])


class Column(RegressorMixin, BaseEstimator):
    """A fitted model that predicts one column of its input, as MAPIE needs of a forecast."""

    is_fitted = True

    def __init__(self, index: int = 0) -> None:
        self.index = index

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, rows: np.ndarray, y: np.ndarray) -> "Column":
        return self

    def predict(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, self.index]


def mapie_levels(q: np.ndarray, y: np.ndarray) -> list[object]:
    results = []
    for rows, outcomes in zip(q.reshape(len(q), -1, 9), y.reshape(len(q), -1), strict=True):
        for low in range(4):
            models = [Column(low), Column(8 - low), Column(4)]
            level = 1 - 2 * float(LEVELS[low])
            mapie = ConformalizedQuantileRegressor(models, confidence_level=level, prefit=True)
            results.append(mapie.conformalize(rows, outcomes).predict_interval(rows))
    return results


def crepes_levels(q: np.ndarray, y: np.ndarray) -> list[object]:
    """The same result as ours: each level moved by an order statistic of its own errors."""
    results = []
    for rows, outcomes in zip(q.reshape(len(q), -1, 9), y.reshape(len(q), -1), strict=True):
        for column, level in zip(rows.T, LEVELS, strict=True):
            system = ConformalPredictiveSystem().fit(outcomes - column)
            side = "lower_percentiles" if level < 0.5 else "higher_percentiles"
            # Its predict takes minutes on this many cases, so it is asked for the offset alone.
            results.append(column + system.predict(np.zeros(1), **{side: 100 * level}))
    return results


def crepes_around_median(q: np.ndarray, y: np.ndarray) -> list[object]:
    """Less than ours: intervals of one width for all cases, which ignore the other eight levels."""
    results = []
    for median, outcomes in zip(q[..., 4].reshape(len(q), -1), y.reshape(len(q), -1), strict=True):
        system = ConformalRegressor().fit(outcomes - median)
        results += [system.predict_int(median, confidence=1 - 2 * low) for low in LEVELS[:4]]
    return results


def scoringrules_scores(q: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    crps = scoringrules.crps_quantile(y, q, LEVELS, backend="numba")
    pairs = q[..., 4], q[..., :4], q[..., :4:-1], 2 * LEVELS[:4]
    wis = scoringrules.weighted_interval_score(y, *pairs, backend="numba")
    return crps.mean((1, 2)), wis.mean((1, 2))


def residuals(ds: xr.Dataset) -> xr.DataArray:
    return ds["observed"] - ds["forecast"].sel(quantile=0.5)


def xarray_window_sd(ds: xr.Dataset) -> xr.DataArray:
    return residuals(ds).rolling(y=5, x=5, center=True, min_periods=2).std(ddof=1)
