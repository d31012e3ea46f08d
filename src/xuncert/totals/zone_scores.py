"""The public `scores` and `compare`: read the zones that `by=` names, then call `verification`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xuncert import verification
from xuncert.cube.model import as_forecast
from xuncert.io.urls import StorageOptions, with_storage_options
from xuncert.products.thresholds import Threshold
from xuncert.verification.groups import Grouping, is_label_of


def scores(
    ds: xr.Dataset,
    by: Any,
    interval: Sequence[float] | None,
    weights: xr.DataArray | None,
    reference: Any,
    confidence: float,
    storage_options: StorageOptions,
) -> xr.Dataset:
    """Every score of one forecast. `obj.uncert.scores` explains the arguments."""
    by = _with_zones(with_storage_options(by, storage_options), ds)
    return verification.scores(ds, by, interval, weights, reference, confidence)


def compare(
    models: Mapping[str, Any],
    by: Any = None,
    interval: Sequence[float] | None = None,
    weights: xr.DataArray | None = None,
    confidence: float = 0.9,
    threshold: Threshold | None = None,
    below: bool = False,
    *,
    reference: Any = None,
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """Score several forecasts on the cases that all of them share, with confidence intervals.

    The intervals come from a jackknife that leaves out runs of inits, or blocks on the map if there
    is only one init. So they allow for errors that neighbouring cells share.

    Args:
        models: Forecasts by name, of which at least one has the observations. Without
            `reference`, skill is measured against the first.
        by: The dims to keep and the labels to group by, as for `scores`. None pools all cases, and
            `["y", "x"]` gives maps.
        interval: The two quantile levels of the interval to score. By default 0.1 and 0.9.
        weights: A weight per case, such as cell area. It needs only the dims that it varies on.
        confidence: The level of the confidence intervals.
        threshold: Compare the probabilities of exceeding this, in place of the quantiles.
        below: The event is a value below the threshold.
        reference: `"climatology"`, `"persistence"` or a forecast. It becomes the first model.
        storage_options: fsspec's options, if `by` is a URL.

    Returns:
        Along `model`: every score, with its confidence interval as `*_low` and `*_high`. Each
        loss, such as `crps` or `brier`, also has a skill, such as `skill_crps`: 1 minus the loss
        over that of the first model. The attribute `resampled` says what was left out. Maps have
        intervals for the skills only, and `significant` marks skill that is not chance.

    Example:
        >>> raw = xuncert.example("demo").isel(step=[0])
        >>> calibrated = raw.uncert.calibrate(method="scale")
        >>> result = xuncert.compare({"raw": raw, "calibrated": calibrated})
        >>> bool(result["skill_crps_low"].sel(model="calibrated") > 0)
        True
    """
    if by is not None and isinstance(models, Mapping) and models:
        by = with_storage_options(by, storage_options)
        by = _with_zones(by, as_forecast(next(iter(models.values()))))
    return verification.compare(
        models, by, interval, weights, confidence, threshold, below, reference=reference
    )


def _with_zones(by: Any, ds: xr.Dataset) -> Any:
    if isinstance(by, list | tuple):
        return [_with_zones(item, ds) for item in by]
    is_file = isinstance(by, str) and not is_label_of(by, ds) and bool(Path(by).suffix)
    if not (is_file or isinstance(by, os.PathLike | pd.DataFrame | pd.Series)):
        return by
    from xuncert.io.read.zones import zone_cells

    cells = zone_cells(by, ds)
    cuts = cells.shares.indptr[1:-1]
    members, shares = (np.split(a, cuts) for a in (cells.shares.indices, cells.shares.data))
    return Grouping("zone", cells.ids, cells.sizes, members, shares)
