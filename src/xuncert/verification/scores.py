"""The scores of a forecast, per step, pooled or as maps."""

from collections.abc import Sequence

import xarray as xr

from xuncert.cube.dims import By, kept_dims, observed_of, space_dims
from xuncert.cube.evaluation import evaluation_of
from xuncert.verification.quantile_scores import quantile_scores
from xuncert.verification.weights import weights_for


def scores(
    ds: xr.Dataset,
    by: By = "step",
    interval: Sequence[float] | None = None,
    weights: xr.DataArray | None = None,
) -> xr.Dataset:
    """Every score, from one pass. Maps of a dask cube stay lazy; a table is computed at once."""
    result = lazy_scores(ds, by, interval, weights)
    return result if space_dims(result) else result.compute()


def lazy_scores(
    ds: xr.Dataset,
    by: By = "step",
    interval: Sequence[float] | None = None,
    weights: xr.DataArray | None = None,
) -> xr.Dataset:
    """`scores`, left lazy so that it can share a pass with other work."""
    observed = observed_of(ds, "Scoring")
    kept = kept_dims(by, observed)
    result = quantile_scores(ds, kept, interval, weights_for(observed, weights))
    return result.assign_coords(evaluation=evaluation_of(ds, kept))
