"""Apply a calibration to a forecast, and record that on the result."""

import numpy as np
import xarray as xr

from xuncert.calibration import seen, stored
from xuncert.calibration.methods import METHODS
from xuncert.calibration.options import UnseenSteps
from xuncert.cube.bounds import carried_bounds
from xuncert.cube.dims import quantiles_of
from xuncert.cube.evaluation import IN_SAMPLE
from xuncert.cube.levels import levels_of
from xuncert.errors import CalibrationError
from xuncert.stats.jit import Array

_OF_THE_OLD_FORECAST = (
    "forecast_raw", "exceedance", "extrapolated", "predictive_sd",
    "residual_sd", "residual_mean", "residual_rmse",
)  # fmt: skip
_OF_THE_OLD_VALUES = ("actual_range", "valid_range", "valid_min", "valid_max", "unseen_steps")


def calibrated(
    ds: xr.Dataset, calibration: xr.Dataset, unseen_steps: UnseenSteps, label: str | None = None
) -> xr.DataArray:
    """The calibrated forecast. Its `evaluation` is `label`, or what the fit's record says."""
    raw = quantiles_of(ds, "This calibration")
    stored.check_fits(raw, levels_of(calibration), calibration.attrs.get("forecast_units"))
    identity = calibration.attrs["calibration_id"]
    earlier = str(raw.attrs.get("calibration_ids", "")).split()
    if identity in earlier:
        raise CalibrationError(
            "This forecast has been calibrated with this calibration already, and twice would "
            "overcorrect it. Use it as it is, or start from the raw forecast."
        )
    steps, fitted = ds.indexes["step"], calibration.indexes["step"]
    positions = stored.match_steps(steps, fitted, unseen_steps)
    matched = calibration.isel(step=_selector(positions.clip(0))).assign_coords(
        step=ds["step"].variable
    )
    bounds = carried_bounds(calibration)
    values = METHODS[calibration.attrs["method"]].apply(ds, matched, bounds).variable
    if (positions < 0).any():
        values = values.where(xr.Variable("step", positions >= 0), raw.variable)
    attrs = {key: value for key, value in raw.attrs.items() if key not in _OF_THE_OLD_VALUES}
    attrs |= bounds.as_attrs() | {
        "calibration_method": calibration.attrs["method"],
        "calibration_ids": " ".join([*earlier, identity]),
    }
    if len(unseen := steps[~steps.isin(fitted)]):
        attrs["unseen_steps"] = f"{unseen_steps}: {', '.join(map(str, unseen))}"
    result = xr.DataArray(values.transpose(*raw.dims).data, raw.coords, raw.dims, raw.name, attrs)
    labels = seen.evaluation(ds, matched) if label is None else xr.Variable((), label)
    return labelled(result, labels)


def labelled(forecast: xr.DataArray, labels: xr.Variable) -> xr.DataArray:
    """With `evaluation` along `init`, where there is one. What was in-sample stays so."""
    labels = labels.set_dims({dim: n for dim, n in forecast.sizes.items() if dim == "init"})
    if "evaluation" in forecast.coords:
        labels = labels.where(forecast["evaluation"].variable != IN_SAMPLE, IN_SAMPLE)
    return forecast.assign_coords(evaluation=labels)


def with_forecast(ds: xr.Dataset, forecast: xr.DataArray, keep_original: bool) -> xr.Dataset:
    """`ds` with its forecast replaced, and without what was derived from the old one."""
    name = str(forecast.name)
    stale = [*_OF_THE_OLD_FORECAST, "evaluation"]
    result = ds.drop_vars(stale, errors="ignore").assign({name: forecast.variable})
    result = result.assign_coords(
        {key: value for key, value in forecast.coords.variables.items() if key not in ds.xindexes}
    )
    return result.assign({f"{name}_raw": ds[name].variable}) if keep_original else result


def _selector(positions: Array) -> slice | Array:
    """A slice where that will do, since it copies nothing."""
    run = np.arange(len(positions)) + positions[0]
    return slice(run[0], run[-1] + 1) if np.array_equal(positions, run) else positions
