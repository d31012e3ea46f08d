"""The field's usual calibrators, written from their definitions, each fitted per step."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from scipy.optimize import minimize
from scipy.stats import norm
from skill_cases import LEVELS, Calibrator

Rule = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Takes past quantiles, past observations and new quantiles of one step."""


def per_step(rule: Rule, bounds: tuple[float | None, float | None] | None = None) -> Calibrator:
    def calibrate(history: xr.Dataset, new: xr.Dataset) -> xr.Dataset:
        past, seen, raw = (a.to_numpy() for a in (history.forecast, history.observed, new.forecast))
        steps = [rule(past[:, s], seen[:, s], raw[:, s]) for s in range(raw.shape[1])]
        values = np.sort(np.stack(steps, axis=1), axis=-1)
        return new.assign(
            forecast=new.forecast.copy(data=values.clip(*bounds) if bounds else values)
        )

    return calibrate


def _pairs(past: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    valid = np.isfinite(seen) & np.isfinite(past).all(-1)
    return past[valid].astype(float), seen[valid].astype(float)


def widen(past: np.ndarray, seen: np.ndarray, raw: np.ndarray) -> np.ndarray:
    """GeoPrior: one factor between 1 and 5 about the median, for 80% coverage."""
    q, y = _pairs(past, seen)
    half = np.where(y > q[:, 4], q[:, 8] - q[:, 4], q[:, 4] - q[:, 0])
    needed = np.abs(y - q[:, 4]) / np.maximum(half, 1e-12)
    factor = np.clip(np.quantile(needed, 0.8, method="inverted_cdf"), 1, 5)
    return raw[..., 4:5] + factor * (raw - raw[..., 4:5])


def cqr(past: np.ndarray, seen: np.ndarray, raw: np.ndarray) -> np.ndarray:
    """Asymmetric conformalised quantile regression (as in MAPIE): an offset per level."""
    q, y = _pairs(past, seen)
    return raw + np.array([np.quantile(y - q[:, i], p) for i, p in enumerate(LEVELS)])


def emos(past: np.ndarray, seen: np.ndarray, raw: np.ndarray) -> np.ndarray:
    """Gaussian EMOS (as in IMPROVER): affine mean and variance, by minimum CRPS."""
    q, y = (a[:: max(1, len(a) // 50_000)] for a in _pairs(past, seen))
    centre, unit = q.mean(), (y - q.mean(-1)).std() or 1.0

    def normal(p: np.ndarray, quantiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean = quantiles.mean(-1)
        spread = (quantiles[..., 8] - quantiles[..., 0]) / 2.563
        sd = np.hypot(p[2] * unit, p[3] * spread) + 1e-9 * unit
        return mean + p[0] * unit + p[1] * (mean - centre), sd

    def crps(p: np.ndarray) -> float:
        mean, sd = normal(p, q)
        z = (y - mean) / sd
        return np.mean(sd * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)) / unit

    mean, sd = normal(minimize(crps, [0, 0, 0.7, 0.5], method="L-BFGS-B").x, raw)
    return mean[..., None] + sd[..., None] * norm.ppf(LEVELS)


def local_emos(past: np.ndarray, seen: np.ndarray, raw: np.ndarray) -> np.ndarray:
    """EMOS after each cell's own mean error is taken out."""
    bias = np.ma.masked_invalid(seen - past.mean(-1)).mean(0).filled(0)[..., None]
    return emos(past + bias, seen, raw + bias)


BASELINES: dict[str, Rule] = {"widen": widen, "cqr": cqr, "emos": emos, "local_emos": local_emos}
