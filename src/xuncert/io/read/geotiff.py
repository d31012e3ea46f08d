"""Open a GeoTIFF as a Dataset per band, without reading its values."""

import warnings
from collections.abc import Collection
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xuncert.cube.distribution import TAILS
from xuncert.cube.intake.choice import is_probability
from xuncert.cube.intake.events import relation_of
from xuncert.cube.intake.names import split_level, split_steps
from xuncert.cube.intake.variables import BAND_UNITS
from xuncert.cube.kinds import QUANTILES
from xuncert.cube.marks import LOST_TAILS_ATTRS, OMITTED, TAILS_KEY
from xuncert.cube.missing import MARKS
from xuncert.cube.units import RANGE_ATTRS, with_telling_name
from xuncert.io.read.parts import BAND, FilePart
from xuncert.io.urls import Location


def open_geotiff(path: Location) -> list[FilePart]:
    """Return a part per band if the band descriptions hold levels or steps, else one part."""
    import rioxarray
    from rasterio.errors import NotGeoreferencedWarning

    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        array: Any = rioxarray.open_rasterio(
            Path(path), mask_and_scale=True, cache=False, lock=False
        )
    names = [str(name) for name in np.ravel(array.attrs.get("long_name", ()))]
    marked = _bands_without_tails(Path(path)) if "variable" in array.attrs else set()
    units = [str(each or "") for each in np.ravel(array.attrs.get("units", ""))]
    units *= array.sizes["band"] // len(units)
    array = _described(array, path.stem) if len(units) == 1 else _with_attrs(array, ())
    array.attrs |= _scaled_marks(array)
    array.attrs |= LOST_TAILS_ATTRS if marked else {}
    if len(set(units)) > 1:
        array = array.assign_coords({BAND_UNITS: ("band", units)})
    elif units[0]:
        array.attrs["units"] = units[0]
    array.encoding.pop("preferred_chunks", None)
    ds = array.to_dataset(name=BAND)
    if ds.sizes["band"] == 1:
        return [FilePart(ds.isel(band=0, drop=True), path, "GeoTIFF", path.stem)]
    if len(set(names)) < ds.sizes["band"]:
        return [FilePart(ds, path, "GeoTIFF", path.stem)]
    if not (split_steps(names) or any(map(split_level, names))):
        return [FilePart(ds.assign_coords(band=names), path, "GeoTIFF", path.stem)]
    ds = ds.drop_vars(BAND_UNITS, errors="ignore")
    bands = [ds.isel(band=i, drop=True) for i in range(len(names))]
    for i, (band, unit) in enumerate(zip(bands, units, strict=True)):
        band[BAND].attrs = ({"units": unit} if unit else {}) | (
            LOST_TAILS_ATTRS if i in marked else {}
        )
    return [
        FilePart(bands[i], path, "GeoTIFF", f"{path.stem}_{name}") for i, name in enumerate(names)
    ]


def _with_attrs(array: xr.DataArray, keys: Collection[str]) -> xr.DataArray:
    array = array.copy(deep=False)
    array.attrs = {key: value for key, value in array.attrs.items() if key in keys}
    return array


def _described(band: xr.DataArray, stem: str) -> xr.DataArray:
    """Keep what a lone band's tags and names say of its missing values, quantity and event."""
    tags, name = band.attrs, str(band.attrs.get("long_name", stem))
    band = _with_attrs(band, (*RANGE_ATTRS, "nodata"))
    band.attrs = with_telling_name(band.variable, name).attrs
    if "threshold_relation" in tags and str(tags.get("units")) == "1":
        band.attrs["relation"] = tags["threshold_relation"]
        if isinstance(threshold := tags.get("threshold"), Real):
            units = {"units": str(tags["threshold_units"])} if "threshold_units" in tags else {}
            band = band.assign_coords(threshold=((), float(threshold), units))
    elif is_probability(name) and (relation := relation_of(band, name)):
        band.attrs |= relation.as_attrs()
    return band


def _scaled_marks(array: xr.DataArray) -> dict[str, Any]:
    """Declare what the usual marks become where the bands differ in their scales or offsets."""
    stored = array.encoding
    if not {"scales", "offsets"} & stored.keys() or stored.get("_FillValue") is not None:
        return {}
    scales = np.array(stored.get("scales", stored.get("scale_factor")), array.dtype)
    offsets = np.array(stored.get("offsets", stored.get("add_offset")), array.dtype)
    return {"missing_value": np.ravel(np.array(MARKS, array.dtype)[:, None] * scales + offsets)}


def _bands_without_tails(path: Path) -> set[int]:
    """The positions of the marked bands. Version 0.1 wrote tail weights as tags, and no mark."""
    import rasterio

    with warnings.catch_warnings(action="ignore"), rasterio.open(path) as file:
        return {
            i
            for i, tags in enumerate(map(file.tags, file.indexes))
            if tags.get(TAILS_KEY) == OMITTED
            or (TAILS[0] in tags and tags.get("variable") == QUANTILES.variable)
        }
