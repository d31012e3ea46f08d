"""Files out: NetCDF and Zarr for the cube, styled COGs for maps, GeoJSON and CSV for sites.

Every `to_*` function returns the paths that it wrote. A file under its final name is always whole,
and no input is overwritten. The `*_plan` and `write_netcdf`/`write_zarr` forms are plans, which can
share their pass over the data with other work.
"""

from xuncert.io.write.layers import layer_notes, layers_plan, to_geotiff, write_layers
from xuncert.io.write.netcdf import to_netcdf, write_netcdf
from xuncert.io.write.stores import to_zarr, write_zarr
from xuncert.io.write.tables import to_csv, to_geojson
from xuncert.io.write.targets import staged, write_text

__all__ = [
    "layer_notes",
    "layers_plan",
    "staged",
    "to_csv",
    "to_geojson",
    "to_geotiff",
    "to_netcdf",
    "to_zarr",
    "write_layers",
    "write_netcdf",
    "write_text",
    "write_zarr",
]
