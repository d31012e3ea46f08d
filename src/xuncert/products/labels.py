"""The names and units that a map takes from the forecast it was made of."""

import xarray as xr

from xuncert.cube.carried import without_carried


def subject_of(forecast: xr.DataArray) -> str:
    """What is forecast, in words."""
    attrs = forecast.attrs
    return str(attrs.get("long_name") or str(attrs.get("standard_name", "value")).replace("_", " "))


def units_attr(forecast: xr.DataArray) -> dict[str, str]:
    return {"units": forecast.attrs["units"]} if "units" in forecast.attrs else {}


def labelled(array: xr.DataArray, name: str, long_name: str, **attrs: object) -> xr.DataArray:
    return without_carried(array).rename(name).assign_attrs(long_name=long_name, **attrs)
