"""`scores` and `compare` where `by=` may name zones, which the layers below `io` cannot read."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xuncert import verification
from xuncert.cube.model import as_forecast
from xuncert.io.urls import StorageOptions, with_storage_options
from xuncert.verification.groups import Grouping, is_label_of


def scores(ds: xr.Dataset, by: Any, *options: Any) -> xr.Dataset:
    return verification.scores(ds, _with_zones(by, ds), *options)


@functools.wraps(verification.compare)
def compare(
    models: Mapping[str, Any],
    by: Any = None,
    *args: Any,
    storage_options: StorageOptions = None,
    **options: Any,
) -> xr.Dataset:
    if by is not None and isinstance(models, Mapping) and models:
        by = with_storage_options(by, storage_options)
        by = _with_zones(by, as_forecast(next(iter(models.values()))))
    return verification.compare(models, by, *args, **options)


compare.__doc__ = (compare.__doc__ or "").replace(
    "first model.\n", "first model.\n        storage_options: fsspec's options, if `by` is a URL.\n"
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
