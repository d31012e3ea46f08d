"""The scores of a forecast, per step, pooled or as maps."""

from collections.abc import Sequence

import xarray as xr

from xuncert.cube.dims import By, space_dims
from xuncert.errors import OptionError
from xuncert.verification.cases import Cases, cases_of
from xuncert.verification.probability_scores import probability_scores
from xuncert.verification.quantile_scores import quantile_scores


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
    cases = cases_of(ds, by, weights, "Scoring")
    check_interval(cases, interval)
    if cases.are_probabilities:
        return cases.labelled(probability_scores(cases))
    return cases.labelled(quantile_scores(cases, interval))


def check_interval(cases: Cases, interval: Sequence[float] | None) -> None:
    if cases.are_probabilities and interval is not None:
        raise OptionError("A probability forecast has no intervals. Leave out interval=.")
