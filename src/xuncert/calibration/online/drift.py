"""Test whether a calibration still holds: has the bias, or the size of the errors, changed?

The cells of a map err together, and so do neighbouring days. So each init's map counts as one
value, and the variance of such values, with their serial correlation, comes from the history.
"""

from typing import Any

import numpy as np
import xarray as xr
from scipy.special import stdtr

from xuncert.calibration.online import saved
from xuncert.calibration.online.updating import ErrorsByInit
from xuncert.calibration.saved import match_steps
from xuncert.cube.units import units_attr
from xuncert.errors import TooFewCasesError
from xuncert.typing import Array
from xuncert.verification.api import scores

ALARM_LEVEL = 0.03
"""An unchanged forecast rings, at any of its steps, in at most about this share of checks."""
_SHARES = np.array([0.7, 0.3])[:, None]
"""How that chance is divided between the test of the bias and that of the size."""


def drift(calibration: xr.Dataset, recent: xr.Dataset, calibrated: xr.Dataset) -> xr.Dataset:
    """Compare the `calibrated` form of a `recent` raw forecast with the history, per step."""
    p_value, inits = _p_values(calibration, recent)
    steps = match_steps(recent.variables["step"], calibration.variables["step"], "raw")
    now, units = scores(calibrated).compute(), units_attr(recent["forecast"])
    variables: dict[str, Any] = {}
    for name in ("bias", "coverage"):
        before = np.where(steps >= 0, calibration[f"history_{name}"].values[steps], np.nan)
        attrs = units if name == "bias" else {}
        variables[name] = now[name].variable
        variables[f"history_{name}"] = (
            "step",
            before,
            {"long_name": f"held-out {name} of the history"} | attrs,
        )
    variables |= {
        "n_inits": ("step", inits.astype(int), {"long_name": "recent inits with outcomes"}),
        "p_value": ("step", p_value, {"long_name": "chance of so large a change, if none is real"}),
        "alarm": ("step", p_value < ALARM_LEVEL, {"long_name": "the fit no longer holds"}),
    }
    return xr.Dataset(variables, {"step": recent.variables["step"]})


def _p_values(calibration: xr.Dataset, recent: xr.Dataset) -> tuple[Array, Array]:
    """Per step, adjusted by Benjamini and Hochberg's rule; and the number of inits behind each."""
    from scipy.stats import false_discovery_control  # slow to import

    errors, steps = ErrorsByInit(recent, calibration, "drift()"), recent.sizes["step"]
    usual = saved.read_usual(calibration.isel(step=errors.steps.clip(0)))
    inits, totals, variances = np.zeros(steps), np.zeros((2, steps)), np.zeros((2, steps))
    for init, step in errors:
        z, squared = errors.of(init, step).moments()
        if places := np.count_nonzero(known := np.isfinite(z)):
            inits[step] += 1
            totals[:, step] += z[known].mean(), squared[known].mean()
            variances[:, step] += usual.variance(np.array(places))[:, step]
    if not inits.any():
        raise TooFewCasesError("drift() needs outcomes, and every observation is missing.")
    count = np.where(inits > 0, inits, np.nan)
    independent = np.maximum(usual.inits / usual.repeats, 1)
    variance = variances / count * (np.minimum(usual.repeats / count, 1) + 1 / independent) + 1e-12
    mean, square = totals / count
    # A mean of squares is skewed, and its cube root is nearly normal (Wilson and Hilferty 1931).
    relative = variance[1] / usual.mean[1] ** 2
    of_size = (np.cbrt(square / usual.mean[1]) - 1 + relative / 9) / np.sqrt(relative / 9)
    t = np.array([(mean - usual.mean[0]) / np.sqrt(variance[0]), of_size])
    chances = 2 * stdtr(np.maximum(independent - 1, 1), -np.abs(t)) / _SHARES
    p_values = np.minimum(chances.min(0), 1)
    p_values[inits > 0] = false_discovery_control(p_values[inits > 0])
    return p_values, inits
