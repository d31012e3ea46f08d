"""Probability calibration, scores and diagrams."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import xarray as xr
import xskillscore
from harness import LEVELS, Comparison, cube, through_accessor
from model_diagnostics.scoring import SquaredError, decompose
from scipy import ndimage
from scipy.special import logit, ndtr, ndtri
from scores.probability import PitFcstAtObs, isotonic_fit
from sklearn import metrics
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

import xuncert

THRESHOLD = 22.0
EDGES = np.linspace(0, 1, 11)
SLOWEST_PEERS_UP_TO = 5_000_000


def comparisons(cell_steps: int) -> Iterator[Comparison]:
    quantiles = cube(cell_steps)
    ds = quantiles.uncert.events(THRESHOLD).drop_vars("extrapolated").astype(np.float64)
    p, y = ds["probability"].values.ravel(), ds["event"].values.ravel()

    def comparison(operation, call, peers):
        return Comparison(operation, through_accessor(ds, call), peers, p)

    def pooled(method):
        return lambda d: d.uncert.calibrate(method=method, per=None)

    yield comparison(
        "`isotonic`, fit and apply",
        pooled("isotonic"),
        {"scikit-learn": partial(sklearn_isotonic, p, y)},
    )
    yield comparison(
        "`platt`, fit and apply",
        pooled("platt"),
        {"scikit-learn": partial(sklearn_platt, p, y)},
    )
    yield comparison("`auto` for probabilities, fit and apply", pooled("auto"), {})
    yield comparison(
        "all probability `scores`",
        lambda d: d.uncert.scores(by=None),
        {"scikit-learn, four scores": partial(sklearn_scores, p, y)},
    )
    yield comparison(
        "`reliability`, 10 bins, with bands",
        lambda d: d.uncert.reliability(bins=10),
        {
            "xskillscore": partial(
                xskillscore.reliability, ds["event"] > 0, ds["probability"], None, EDGES
            )
        },
    )
    corp = {
        "model-diagnostics": partial(decompose, y, p, scoring_function=SquaredError()),
        "scores": partial(isotonic_fit, p, y),
    }
    yield comparison(
        "`reliability`, CORP, with bands",
        lambda d: d.uncert.reliability(),
        corp if cell_steps <= SLOWEST_PEERS_UP_TO else {},
    )
    pit = {"NumPy and SciPy": partial(numpy_pit, quantiles)}
    if cell_steps <= SLOWEST_PEERS_UP_TO:
        pit["xskillscore"] = partial(xskillscore_ranks, quantiles)
    if cell_steps <= 10_000:  # its memory grows with the square of the cases
        pit["scores"] = partial(scores_pit, quantiles)
    values = quantiles["forecast"].values
    yield Comparison("`pit`", through_accessor(quantiles, lambda d: d.uncert.pit()), pit, values)
    yield comparison(
        "`roc`",
        lambda d: d.uncert.roc(),
        {"scikit-learn": partial(metrics.roc_curve, y, p)},
    )
    models = through_accessor(quantiles, lambda d: xuncert.compare({"first": d, "second": d}))
    yield Comparison("`compare`, two models", models, {}, values)
    smooth = ds.assign(probability=ds["probability"].copy(data=patches(ds["probability"].values)))
    yield Comparison("`hotspots`", through_accessor(smooth, lambda d: d.uncert.hotspots()), {}, p)


def sklearn_isotonic(p: np.ndarray, y: np.ndarray) -> np.ndarray:
    return IsotonicRegression(out_of_bounds="clip").fit(p, y).predict(p)


def sklearn_platt(p: np.ndarray, y: np.ndarray) -> np.ndarray:
    logits = logit(p.clip(1e-6, 1 - 1e-6))[:, None]
    return LogisticRegression(C=np.inf).fit(logits, y).predict_proba(logits)[:, 1]


def sklearn_scores(p: np.ndarray, y: np.ndarray) -> list[float]:
    calls = "brier_score_loss", "log_loss", "roc_auc_score", "average_precision_score"
    return [getattr(metrics, name)(y, p) for name in calls]


def pit_values(ds: xr.Dataset) -> np.ndarray:
    q, y, z = ds["forecast"].values.reshape(-1, 9), ds["observed"].values.ravel(), ndtri(LEVELS)
    j, rows = ((q <= y[:, None]).sum(axis=1) - 1).clip(0, 7), np.arange(len(y))
    low, high = q[rows, j], q[rows, j + 1]
    return ndtr(z[j] + (y - low) / (high - low) * np.diff(z)[j])


def numpy_pit(ds: xr.Dataset) -> np.ndarray:
    return np.histogram(pit_values(ds), 10, (0, 1))[0]


def scores_pit(ds: xr.Dataset) -> xr.DataArray:
    return PitFcstAtObs(xr.DataArray(pit_values(ds), dims="case")).hist_values(10)


def xskillscore_ranks(ds: xr.Dataset) -> xr.DataArray:
    """Among nine deciles, the rank histogram is the PIT histogram of ten bins."""
    return xskillscore.rank_histogram(
        ds["observed"], ds["forecast"], member_dim="quantile", random_for_tied=False
    )


def patches(probability: np.ndarray) -> np.ndarray:
    """Risk in patches some tens of cells across, as on a real map."""
    smooth = ndimage.gaussian_filter(probability, 10, axes=(1, 2))
    return ndtr((smooth - smooth.mean()) / smooth.std() - 1)
