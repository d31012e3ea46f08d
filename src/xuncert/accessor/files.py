"""Accessor methods for files. The writers take any gridded or site object, under any names."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from xuncert.accessor.base import Methods


class FileMethods(Methods):
    """Each writer returns the paths that it wrote, and never overwrites an input."""

    def to_geotiff(self, path: str | os.PathLike[str]) -> list[Path]:
        """Save maps as Cloud-Optimised GeoTIFFs, each with a QGIS style beside it.

        Args:
            path: A folder gets a file per variable, step and threshold, and `layers.qlr` to load
                them all. A name that ends in `.tif` gets one file with a band per map.
        """
        from xuncert.io.write import to_geotiff

        return to_geotiff(self._obj, path)

    def to_netcdf(self, path: str | os.PathLike[str]) -> list[Path]:
        """Save as one CF NetCDF file, which xarray, GDAL and QGIS open."""
        from xuncert.io.write import to_netcdf

        return to_netcdf(self._obj, path)

    def to_zarr(self, path: str | os.PathLike[str]) -> list[Path]:
        """Save as a Zarr store, with the same content as `to_netcdf`."""
        from xuncert.io.write import to_zarr

        return to_zarr(self._obj, path)

    def to_geojson(self, path: str | os.PathLike[str], crs: Any = None) -> list[Path]:
        """Save as points in longitude and latitude, one per site and step.

        Args:
            path: Where to.
            crs: Of `x` and `y`, if the object has none.
        """
        from xuncert.io.write import to_geojson

        return to_geojson(self._obj, path, crs)

    def to_csv(self, path: str | os.PathLike[str]) -> list[Path]:
        """Save with a row per case and a column per variable and level. No text is a formula."""
        from xuncert.io.write import to_csv

        return to_csv(self._obj, path)

    def to_table(self) -> pd.DataFrame:
        """The forecast as a long table. One read from a table has its columns, ids and order."""
        from xuncert.cube.table_out import to_table

        return to_table(self._obj)
