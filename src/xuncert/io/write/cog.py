"""One Cloud-Optimised GeoTIFF, made from an array on disk a strip at a time."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xuncert.blocks.pieces import Array
from xuncert.io.write.place import Raster
from xuncert.io.write.slabs import Slab


class Band(NamedTuple):
    """Plane number `plane` of a slab of `(planes, y, x)`, and what to say about it."""

    slab: Slab
    plane: int
    description: str
    units: str
    tags: Mapping[str, str]


def write_cog(path: Path, bands: Sequence[Band], grid: Raster, wkt: str | None) -> Array:
    """Write the file, and return each band's least and greatest value."""
    import rasterio
    import rasterio.shutil

    dtype = np.result_type(*(band.slab.dtype for band in bands))
    transform = rasterio.Affine(grid.width, 0, grid.west, 0, -grid.height, grid.north)
    ranges = np.full((len(bands), 2), np.nan)
    with rasterio.open(
        "",
        "w+",
        "MEM",
        len(grid.columns),
        len(grid.rows),
        len(bands),
        wkt,
        transform,
        dtype,
        np.nan,
    ) as source:
        for index, band in enumerate(bands):
            values = band.slab.mapped()[band.plane][grid.rows][:, grid.columns]
            ranges[index] = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
            source.write(values, index + 1)
            source.set_band_description(index + 1, band.description)
            source.set_band_unit(index + 1, band.units)
            source.update_tags(index + 1, **band.tags)
        rasterio.shutil.copy(
            source,
            path,
            driver="COG",
            compress="deflate",
            level=1,
            predictor="yes",
            resampling="average",
            bigtiff="if_safer",
        )
    return ranges
