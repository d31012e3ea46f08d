"""What a GIS user gets: a styled COG for each map, and a layer tree that loads them all."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import dask
import numpy as np
import xarray as xr

from xuncert.blocks import Plan, is_lazy, on_threads, run, thread_count
from xuncert.blocks.pieces import Array
from xuncert.errors import OutputError
from xuncert.io.write import qgis
from xuncert.io.write.cf import as_dataset
from xuncert.io.write.cog import Band, write_cog
from xuncert.io.write.place import Place, Raster, grid_mappings, place_of, raster_of
from xuncert.io.write.ramps import ramp_for
from xuncert.io.write.sheets import Series, Sheet
from xuncert.io.write.slabs import Slab, stored, streamed
from xuncert.io.write.tables import to_csv, to_geojson
from xuncert.io.write.targets import (
    Labelled,
    StrPath,
    absolute,
    publish,
    refuse_inputs,
    require_room,
    scratch,
)

TREE = "layers.qlr"
_NO_CRS = (
    "The data has no CRS, so the files have none, and a GIS cannot place them on a base map. "
    "Pass crs= when you open the data."
)


def to_geotiff(obj: Labelled, path: StrPath) -> list[Path]:
    """Save maps as styled COGs: in one file if `path` ends in `.tif`, else a series in a folder."""
    ds = as_dataset(obj)
    place = place_of(ds)
    grid = raster_of(ds, place)
    assert place is not None
    one_file = Path(path).suffix.lower() in (".tif", ".tiff")
    folder, name = (Path(path).parent, Path(path).name) if one_file else (Path(path), None)
    paths = run(_rasters(ds, place, grid, folder, name))
    if place.crs is None:
        warnings.warn(_NO_CRS, stacklevel=3)
    return paths


def write_layers(obj: Labelled, folder: StrPath) -> list[Path]:
    """Save every map in `obj` in the form that suits it. `layer_notes` says what is lacking."""
    return run(layers_plan(obj, folder))


def layers_plan(obj: Labelled, folder: StrPath) -> Plan[list[Path]]:
    """`write_layers` as a plan. Only its first pass reads `obj`."""
    ds = as_dataset(obj)
    place = place_of(ds)
    if _at_sites(ds, place):
        paths = to_csv(ds, Path(folder, "sites.csv"))
        if place is not None and place.crs is not None:
            paths += to_geojson(ds, Path(folder, "sites.geojson"))
        return paths
    try:
        grid = raster_of(ds, place)
    except OutputError:
        return []
    assert place is not None
    return (yield from _rasters(ds, place, grid, Path(folder), None))


def layer_notes(obj: Labelled) -> list[str]:
    """What to tell the user about the files that `write_layers` gives for `obj`."""
    ds = as_dataset(obj)
    place = place_of(ds)
    if not _at_sites(ds, place):
        try:
            raster_of(ds, place)
        except OutputError as error:
            return [f"No rasters were written. {error}"]
    if place is None:
        return ["The sites have no coordinates, so sites.csv cannot be put on a map."]
    return [_NO_CRS] if place.crs is None else []


def _at_sites(ds: xr.Dataset, place: Place | None) -> bool:
    return "site" in ds.dims if place is None else place.is_sites


def _rasters(
    ds: xr.Dataset, place: Place, grid: Raster, folder: Path, one_file: str | None
) -> Plan[list[Path]]:
    ds_ = ds.drop_vars(grid_mappings(ds))
    all_series = [
        Series(name, array, place)
        for name, array in ds_.data_vars.items()
        if {place.y, place.x} <= set(array.dims) and array.dtype.kind in "biuf" and array.size
    ]
    if not all_series:
        raise OutputError(f"None of {list(ds.data_vars)} is a map of numbers on the grid.")
    target = absolute(folder)
    with scratch(target, target / (one_file or "")) as drafts:
        slabs, writes = [], []
        for index, series in enumerate(all_series):
            dtype = np.result_type(series.array.dtype, np.float32)
            slab = Slab(drafts / f"{index}.raw", 0, series.array.shape, dtype)
            slab.path.touch()
            writes.append(stored(streamed(series.array.variable).data, slab.put))
            slabs.append(slab._replace(shape=(series.count, *slab.shape[-2:])))
        if any(write is not None for write in writes):
            yield writes
        files = {}
        for series, slab in zip(all_series, slabs):
            for sheet in series.sheets():
                bands = [
                    Band(slab, p.position, p.description, series.units, p.tags)
                    for p in sheet.planes
                ]
                files.setdefault(one_file or f"{sheet.stem}.tif", (series, sheet, []))[2].extend(
                    bands
                )
        refuse_inputs([target / name for name in files], ds)
        wkt = place.crs and place.crs.to_wkt()
        ranges = on_threads(
            lambda n: write_cog(drafts / n, files[n][2], grid, wkt), list(files), thread_count()
        )
        layers, names = [], []
        for series in all_series:
            own = [r for r, f in zip(ranges, files.values()) if f[0] is series]
            if not own:
                continue
            ramp = ramp_for(series.name)
            both = np.concatenate(own)
            limits = ramp.limits(
                float(np.fmin.reduce(both, None)), float(np.fmax.reduce(both, None))
            )
            style = qgis.raster_style(ramp, limits, series.units, series.shown_band)
            for name, (owner, sheet, _) in files.items():
                if owner is series:
                    layer = qgis.Layer(
                        name, sheet.groups, sheet.title, style + qgis.shown_during(sheet.period)
                    )
                    layers.append(layer)
                    names += [name, Path(name).stem + ".qml"]
                    (drafts / names[-1]).write_text(qgis.qml(style), "utf-8")
        if not one_file:
            (drafts / TREE).write_text(qgis.qlr(layers, place.crs), "utf-8")
            names.append(TREE)
        for name in names:
            publish(drafts / name, target / name)
    return [folder / name for name in names]
