"""Write one Cloud-Optimised GeoTIFF (COG) from arrays on disk, a strip of rows at a time."""

import contextlib
import math
import tempfile
import threading
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xuncert.blocks import thread_count
from xuncert.blocks.pieces import PIECE_VALUES
from xuncert.io.write.chunk_writes import DiskArray
from xuncert.io.write.place import RasterGrid
from xuncert.io.write.targets import require_room
from xuncert.typing import Array

MAX_BANDS = 4096
"""A tile holds every band, so with this many even the smallest tile takes 256 MB."""
IN_MEMORY = 48 << 20
"""A file of up to this many bytes is built in memory."""

_CACHE, _TILE = 64 << 20, 512
_ONE_LARGE_FILE = threading.Lock()  # GDAL's cache, and so its limit, belongs to the process
_GDAL = {"COG_TMP_COMPRESSION": "NONE", "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}


class Band(NamedTuple):
    """One band: its position `plane` in a `(planes, y, x)` array on disk, and its metadata."""

    source: DiskArray
    plane: int
    description: str
    units: str
    tags: Mapping[str, str]


class Cog(NamedTuple):
    """All that a worker needs to write one file.

    A tile usually holds every band. With `by_band`, each band has tiles of its own, so that a GIS
    draws one of hundreds without reading the others.
    """

    path: Path
    bands: Sequence[Band]
    grid: RasterGrid
    wkt: str | None
    holds_classes: bool = False
    by_band: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*{band.source.dtype for band in self.bands})

    @property
    def longest_side(self) -> int:
        return max(len(self.grid.rows), len(self.grid.columns))

    @property
    def resampling(self) -> str:
        return "nearest" if self.holds_classes else "average"

    @property
    def nbytes(self) -> int:
        return len(self.bands) * len(self.grid.rows) * len(self.grid.columns) * self.dtype.itemsize


def write_cog(cog: Cog) -> None:
    """Write the file. Safe to run twice at once."""
    write = _write_via_memory if cog.nbytes <= IN_MEMORY else _write_via_disk
    with tempfile.TemporaryDirectory(dir=cog.path.parent) as folder:
        draft = Path(folder, "draft.tif")
        try:
            write(cog, draft)
        except Exception as error:
            if _is_from_gdal(error):
                raise OSError(str(error)) from None
            raise
        draft.replace(cog.path)


def _is_from_gdal(error: Exception) -> bool:
    """rasterio passes GDAL's errors on in classes that have no public name or base."""
    module = type(error).__module__
    return module.startswith("rasterio.") and module != "rasterio.errors"


def is_own_raster(path: Path) -> bool:
    """Whether a file has the band tags that xuncert writes."""
    import rasterio

    with (
        contextlib.suppress(OSError, IndexError),
        warnings.catch_warnings(action="ignore"),
        rasterio.open(path) as raster,
    ):
        return {"variable", "long_name"} <= set(raster.tags(1))
    return False


def range_and_sample(band: Band, size: int) -> Array:
    """A band's least and greatest finite value, and then a sample of about `size` finite ones."""
    height, width = band.source.shape[-2:]
    rows, rng = max(1, PIECE_VALUES // width), np.random.default_rng(0)
    low, high, samples = math.inf, -math.inf, []
    for top in range(0, height, rows):
        strip = np.asarray(band.source.memory_map()[band.plane, top : top + rows])
        finite = strip[np.isfinite(strip)]
        low, high = finite.min(initial=low), finite.max(initial=high)
        wanted = math.ceil(size * len(finite) / (height * width))
        samples.append(finite if wanted >= len(finite) else rng.choice(finite, wanted))
    return np.concatenate([[low, high], *samples])


def _write_via_memory(cog: Cog, draft: Path) -> None:
    import rasterio.shutil

    with rasterio.Env(**_GDAL), rasterio.MemoryFile() as file:
        with rasterio.open("", "w+", "MEM", **_profile(cog)) as source:
            _fill(source, cog)
            _add_overviews(source, cog)
            rasterio.shutil.copy(source, file.name, **_options(cog))
        draft.write_bytes(file.getbuffer())


def _write_via_disk(cog: Cog, draft: Path) -> None:
    import rasterio.shutil

    plain = draft.with_name("plain.tif")
    with _ONE_LARGE_FILE, rasterio.Env(**_GDAL, GDAL_CACHEMAX=_CACHE):
        require_room(draft, 3 * cog.nbytes)  # the plain copy, its overviews, and the result
        with rasterio.open(plain, "w", "GTiff", interleave="band", **_profile(cog)) as source:
            _fill(source, cog)
        if plain.stat().st_size < cog.nbytes:  # GDAL is silent on a failure as it closes
            raise OSError("the disk did not take all of a raster")
        with rasterio.open(plain, "r+") as source:
            _add_overviews(source, cog)
        rasterio.shutil.copy(plain, draft, num_threads=thread_count(), **_options(cog))


def _profile(cog: Cog) -> dict[str, Any]:
    from rasterio import Affine

    grid = cog.grid
    return {
        "width": len(grid.columns),
        "height": len(grid.rows),
        "count": len(cog.bands),
        "crs": cog.wkt,
        "transform": Affine(grid.width, 0, grid.west, 0, -grid.height, grid.north),
        "dtype": cog.dtype,
        "nodata": np.nan,
    }


def _options(cog: Cog) -> dict[str, Any]:
    """Choose GDAL's creation options, with tiles that just cover the grid.

    Padding takes about half as long to compress as data does. A tile holds every band, so tiles are
    smaller when there are many bands.
    """
    common = {"compress": "deflate", "bigtiff": "if_safer"}
    if cog.by_band:  # GDAL's COG driver can do this only from version 3.11
        height, width = (_tile_side(len(axis), _TILE) for axis in (cog.grid.rows, cog.grid.columns))
        tiles = {"tiled": True, "blockysize": height, "blockxsize": width, "interleave": "band"}
        packing: dict[str, Any] = {"zlevel": 1, "predictor": 3, "copy_src_overviews": True}
        return {"driver": "GTiff", **common, **tiles, **packing}
    side = _tile_side(cog.longest_side, min(_TILE, 2048 / math.sqrt(len(cog.bands))))
    packing = {"level": 1, "predictor": "yes", "resampling": cog.resampling}
    return {"driver": "COG", **common, "blocksize": max(128, side), **packing}


def _tile_side(cells: int, most: float) -> int:
    """The least multiple of 16 with which the fewest tiles of about `most` cells cover `cells`."""
    return 16 * math.ceil(cells / math.ceil(cells / most) / 16)


def _add_overviews(source: Any, cog: Cog) -> None:
    """Halve the map until it fits in a tile, as the COG driver does by itself."""
    from rasterio.enums import Resampling

    halvings = math.ceil(math.log2(cog.longest_side / _TILE))
    if cog.by_band and halvings > 0:
        source.build_overviews([2 << k for k in range(halvings)], Resampling[cog.resampling])


def _fill(target: Any, cog: Cog) -> None:
    """Copy the bands into an open raster."""
    rows, columns = cog.grid.rows, cog.grid.columns
    height = max(1, PIECE_VALUES // len(columns))
    for number, band in enumerate(cog.bands, 1):
        target.set_band_description(number, band.description)
        target.set_band_unit(number, band.units)
        target.update_tags(number, **band.tags)
        for top in range(0, len(rows), height):
            strip = _strip(band, rows[top : top + height], columns)
            window = (top, top + len(strip)), (0, len(columns))
            target.write(strip[None], [number], window=window)


def _strip(band: Band, rows: Array, columns: Array) -> Array:
    strip: Array = band.source.memory_map()[band.plane][rows]
    in_order = np.array_equal(columns, np.arange(strip.shape[1]))
    return strip if in_order else strip.take(columns, axis=1)
