"""The default calibrators: `regression` with several inits, and `damped` with one."""

from collections.abc import Iterator

import peer_geoprior
import xarray as xr
from harness import Comparison, cube, through_accessor


def fit_and_apply(ds: xr.Dataset) -> xr.Dataset:
    return ds.uncert.calibrate(ds.uncert.fit())


def comparisons(cell_steps: int) -> Iterator[Comparison]:
    for method, inits in {"regression": 10, "damped": None}.items():
        ds = cube(cell_steps, inits)
        yield Comparison(
            f"`{method}`, fit and apply",
            through_accessor(ds, fit_and_apply),
            {"GeoPrior": peer_geoprior.calibration_of(ds)},
            ds["forecast"].values,
        )
