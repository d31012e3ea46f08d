"""The names of the data model's dims, and the checks that calls make on them."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from xuncert.errors import InputError, OptionError

ORDER = ("init", "step", "y", "x", "site", "quantile")
By = str | Sequence[str] | None
"""The dims that a reduction keeps."""


def as_dataset(obj: xr.Dataset | xr.DataArray, unnamed: str = "value") -> xr.Dataset:
    """An array keeps its name, unless it has none, or that of one of its coordinates."""
    if isinstance(obj, xr.Dataset):
        return obj
    return obj.to_dataset(name=unnamed if obj.name in (None, *obj.coords) else str(obj.name))


def space_dims(obj: xr.Dataset | xr.DataArray) -> tuple[str, ...]:
    """`("y", "x")` on a grid, `("site",)` at sites."""
    return tuple(dim for dim in ("y", "x", "site") if dim in obj.dims)


def step_positions(count: int) -> xr.DataArray:
    """An input that tells a kernel each case's position along `step`."""
    return xr.DataArray(np.arange(count, dtype=np.int32), dims="step")


def kept_dims(by: By, cases: xr.DataArray) -> tuple[str, ...]:
    """`by` as a tuple of dims that `cases` has."""
    names = () if by is None else (by,) if isinstance(by, str) else tuple(dict.fromkeys(by))
    known: list[Hashable] = [dim for dim in cases.dims if dim != "quantile"]
    if unknown := [name for name in names if name not in known]:
        raise OptionError(f"by= names {unknown}, but the forecast's dims are {known}.")
    return names


def observed_of(ds: xr.Dataset, purpose: str) -> xr.DataArray:
    """What happened: `observed`, or `event` for a probability forecast."""
    name = "event" if "probability" in ds else "observed"
    if name not in ds:
        raise InputError(
            f"{purpose} needs observations, and this forecast has none. "
            "Pass observed= when you open it (--observed on the command line)."
        )
    return ds[name]


def quantiles_of(ds: xr.Dataset, purpose: str) -> xr.DataArray:
    """The `forecast` variable, with enough levels to stand for a distribution."""
    if "forecast" not in ds:
        raise InputError(f"{purpose} needs quantiles, and this is a probability forecast.")
    if ds.sizes["quantile"] < 2:
        raise InputError(
            f"{purpose} needs at least two quantile levels, and this forecast has one."
        )
    return ds["forecast"]
