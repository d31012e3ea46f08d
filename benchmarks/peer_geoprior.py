"""GeoPrior's calibration as a peer, loaded without the TensorFlow that its package imports."""

import contextlib
import functools
import importlib
import importlib.util
import sys
import tempfile
import types
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from harness import Call


@functools.cache
def _module() -> types.ModuleType:
    spec = importlib.util.find_spec("geoprior")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("pip install --no-deps geoprior-v3==3.2.1")
    root = Path(spec.origin).parent.parent
    for name in ("geoprior", "geoprior.compat", "geoprior.utils"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(root.joinpath(*name.split(".")))]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # it leaves a log
        return importlib.import_module("geoprior.utils.calibrate")


def calibration_of(ds: xr.Dataset) -> Call:
    """Fit and apply on `ds`, as the float64 table that it needs. Making that is not timed."""
    steps = ds["step"].broadcast_like(ds["observed"]).values.ravel()
    columns = {"forecast_step": steps, "value_actual": ds["observed"].values.ravel().astype(float)}
    for index, level in enumerate(ds["quantile"].values):
        values = ds["forecast"].values[..., index].ravel()
        columns[f"value_q{round(100 * level)}"] = values.astype(np.float64)
    table, calibrate = pd.DataFrame(columns), _module().calibrate_quantile_forecasts
    return lambda: calibrate(df_eval=table, target_name="value", use=True, verbose=0)
