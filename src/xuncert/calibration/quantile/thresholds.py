"""Fit threshold corrections: recalibrate the chance of passing each of `fit(thresholds=...)`.

This is `auto` for probabilities, run on the calibrated quantiles' probabilities. It chooses only
among the smooth maps, since `exceedance` interpolates the correction between the thresholds. A
map whose gain is uncertain is applied in part. In a saved calibration, the variables are named
`stage_*`.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr

from xuncert.calibration.interface import FitOptions, HeldOutSample
from xuncert.calibration.probability.selection import fit_maps, select_method, table_of, tally
from xuncert.errors import OptionError, TooFewCasesError
from xuncert.products.exceedance import probabilities_at
from xuncert.products.thresholds import thresholds_for
from xuncert.stats.distribution import Shape, fit_tails_to_bounds
from xuncert.stats.logistic import BETA_LAYOUT, IDENTITY
from xuncert.typing import Array
from xuncert.verification.jackknife import MAX_FOLDS


def parse_thresholds(forecast: xr.DataArray, options: FitOptions) -> xr.Variable:
    thresholds = thresholds_for(forecast, options.thresholds).variable
    if set(thresholds.dims) - {"threshold"}:
        raise OptionError(
            "thresholds= takes numbers. For a threshold that differs from cell to cell, calibrate "
            "its probabilities instead: ds.uncert.events(threshold).uncert.fit()."
        )
    return xr.Variable("threshold", np.ravel(thresholds), thresholds.attrs)


def fit_corrections(
    samples: Sequence[HeldOutSample],
    shape: Shape,
    tails: Array,
    thresholds: xr.Variable,
    options: FitOptions,
    trust: float,
) -> xr.Dataset:
    """Fit the maps, and shrink each towards no change by `trust`.

    `tails` has a row per step: the two weights, and how the bounds are left if that was fitted.
    """
    below = bool(options.below)
    steps = [
        _tallies(sample, shape, row, thresholds.values, below)
        for sample, row in zip(samples, tails, strict=True)
    ]
    if not any(len(sample.observed) for sample in samples):
        raise TooFewCasesError("No observed case was drawn to fit thresholds= on. Leave them out.")
    select = partial(select_method, names=["platt", "beta"], in_part=True)
    maps = [
        fit_maps(tallies, table_of, tallies, "auto", options, select)
        for tallies in zip(*steps, strict=True)
    ]
    fitted = np.array([each.parameters for each in maps])
    fitted[(fitted[..., :2] < 0).any(axis=-1)] = IDENTITY  # Platt's map can fall
    shares = trust * np.array([each.trust for each in maps])
    variables = {
        "stage_coefficients": (
            ("threshold", "step", "coefficient"),
            IDENTITY + shares[:, None, None] * (fitted - IDENTITY),
            {"long_name": BETA_LAYOUT, "relation": "<" if below else ">"},
        ),
        "stage_method": ("threshold", [m.method for m in maps], {"long_name": "method of the map"}),
        "stage_reason": ("threshold", [m.reason for m in maps], {"long_name": "why it was chosen"}),
    }
    return xr.Dataset(variables, {"threshold": thresholds})


def _tallies(
    sample: HeldOutSample, shape: Shape, tails: Array, thresholds: Array, below: bool
) -> list[Array]:
    q, observed = np.ascontiguousarray(sample.forecast).view(), sample.observed
    tails = np.tile(tails.astype(np.float32), (len(q), 1))
    q.flags.writeable = tails.flags.writeable = False
    if tails.shape[1] > 2:
        fit_tails_to_bounds(q, shape, tails, 1.0, tails := np.empty((len(q), 2), np.float32))
        tails.flags.writeable = False
    chances = probabilities_at(q, shape, tails, thresholds.astype(q.dtype), below, not below)
    happened = (np.less if below else np.greater)(
        observed, thresholds.astype(observed.dtype)[:, None]
    )
    folds = (sample.fold % MAX_FOLDS).astype(np.int8)
    return [
        tally(p.copy(), event.astype(np.float64), np.ones(len(q)), folds)
        for p, event in zip(chances.T, happened, strict=True)
    ]
