"""Write maps for a GIS: a styled GeoTIFF for each map, and a QGIS layer tree to load them all."""

import contextlib
import operator
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from dask.delayed import delayed

from xuncert.blocks import Plan, is_lazy, on_threads, run, thread_count
from xuncert.cube.crs import parse_crs
from xuncert.cube.dims import as_dataset
from xuncert.errors import LimitError, OutputError, XuncertWarning
from xuncert.io.features import has_features
from xuncert.io.write import qgis, targets
from xuncert.io.write.chunk_writes import DiskArray, write_chunks
from xuncert.io.write.cog import MAX_BANDS, Band, Cog, is_own_raster, range_and_sample, write_cog
from xuncert.io.write.fields import field_layers, fields_of_sites, spaced_steps
from xuncert.io.write.geopackage import write_geopackage
from xuncert.io.write.lazy_inputs import chunk_if_lazy
from xuncert.io.write.output_policy import current_policy
from xuncert.io.write.overlays import DEGREES, overlays_for
from xuncert.io.write.place import Place, RasterGrid, place_of, raster_of
from xuncert.io.write.qgis import QgisLayer
from xuncert.io.write.ramps import APPLICABLE, spread_of
from xuncert.io.write.raster_files import MapSeries, RasterFile, series_in
from xuncert.io.write.renaming import TREE
from xuncert.io.write.tables import to_csv, to_geojson
from xuncert.io.write.targets import Labelled, StrPath
from xuncert.typing import Array

ZONES = "zones.gpkg"
SITE_LAYERS = "site_layers.geojson"
_SAMPLE, _LEAST_PER_MAP = 200_000, 16
"""A variable's range of colours comes from a sample of its cells, spread over all its maps."""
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
    paths = run(_write_rasters(ds, place, grid, folder, name))
    if place.crs is None:
        warnings.warn(_NO_CRS, XuncertWarning, stacklevel=3)
    return paths


def write_layers(
    obj: Labelled,
    folder: StrPath,
    zones: Labelled | None = None,
    overlays: Sequence[QgisLayer] = (),
) -> list[Path]:
    """Save grids as GeoTIFFs, and sites as CSV and GeoJSON. See `layer_notes` for omissions.

    `zones` are results of zones, which go to `zones.gpkg` and above the maps in the layer tree.
    `overlays` draw files that are in the folder already, on top of all.
    """
    return run(layers_plan(obj, folder, zones, overlays))


def layers_plan(
    obj: Labelled,
    folder: StrPath,
    zones: Labelled | None = None,
    overlays: Sequence[QgisLayer] = (),
) -> Plan[list[Path]]:
    """`write_layers` as a plan. Only its first pass reads `obj`."""
    ds, paths, on_top = as_dataset(obj), [], list(overlays)
    place, grid = place_of(ds), None
    if zones is None and has_features(ds):
        zones = ds
    if zones is not None and has_features(zones):
        paths.append(Path(folder, ZONES))
        on_top += _write_zones(zones, paths[0])
    if _at_sites(ds, place):
        paths += to_csv(ds, Path(folder, "sites.csv"))
        if place is not None and place.crs is not None:
            paths += to_geojson(ds, Path(folder, "sites.geojson"))
            if not has_features(ds):
                paths.append(Path(folder, SITE_LAYERS))
                on_top += _write_site_layers(ds, paths[-1])
    else:
        with contextlib.suppress(OutputError):
            grid = raster_of(ds, place)
    if place is not None and grid is not None:
        return paths + (yield from _write_rasters(ds, place, grid, Path(folder), None, on_top))
    if on_top:
        maps = [layer for layer in on_top if not layer.is_overlay]
        overlaid = [*overlays_for(overlays, maps, {}), *maps]
        paths += targets.write_text(qgis.qlr(overlaid, None), Path(folder, TREE))
    return paths


def _write_zones(zones: Labelled, path: Path) -> list[QgisLayer]:
    try:
        return write_geopackage(zones, path)
    except LimitError:
        steps = spaced_steps(zones.sizes.get("step", 1))
        layers = write_geopackage(zones.isel(step=steps, missing_dims="ignore"), path)
    warnings.warn(
        f"{path.name} has no room for a column per step, so it holds {len(steps)} evenly spaced "
        "steps. The table and the cube hold them all.",
        XuncertWarning,
        stacklevel=2,
    )
    return layers


def _write_site_layers(ds: xr.Dataset, path: Path) -> list[QgisLayer]:
    """Write a point per site, with a column for each map: `sites.geojson` has a point per step."""
    import shapely

    features, fields = fields_of_sites(ds)
    table = pd.DataFrame({f.name: f.values for f in fields if f.title or f.name == "site"})
    x, y = shapely.get_x(features.shapes), shapely.get_y(features.shapes)
    to_geojson(table.assign(x=x, y=y), path, features.crs)
    return field_layers(fields, features._replace(crs=parse_crs(DEGREES)), path.name, None)


def layer_notes(obj: Labelled) -> list[str]:
    """Return notes for the user on what `write_layers` cannot write or georeference."""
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


class _OutputFile(NamedTuple):
    """A GeoTIFF to write. `series` gives its style, and `raster` its title and first bands."""

    name: str
    series: MapSeries
    raster: RasterFile
    bands: list[Band]
    holds_classes: bool


def _write_rasters(
    ds: xr.Dataset,
    place: Place,
    grid: RasterGrid,
    folder: Path,
    one_file: str | None,
    on_top: Sequence[QgisLayer] = (),
) -> Plan[list[Path]]:
    """Copy the chunks to raw files, then make the COGs from those: chunks seldom match maps."""
    target, lazy = targets.absolute_path(folder), is_lazy(ds)
    with targets.draft_folder(target, folder / (one_file or "")) as drafts:
        series = series_in(ds, place)
        copies = {s: _create_disk_array(s, drafts / f"{i}.raw") for i, s in enumerate(series)}
        files = _list_files(copies, may_stack=one_file is None)
        files = files if one_file is None else [_join_files(files, one_file)]
        targets.refuse_inputs([target / file.name for file in files], ds)
        targets.require_room(drafts, sum(s.array.size * copies[s].dtype.itemsize for s in series))
        writes = [write_chunks(chunk_if_lazy(s.array.variable).data, copies[s].put) for s in series]
        if any(write is not None for write in writes):
            yield writes
        wkt = None if place.crs is None else place.crs.to_wkt()
        policy = current_policy()
        staging = policy.checkpoint_folder() or drafts
        unpublished = {f.name for f in files if not policy.has_finished(target / f.name)}
        cogs = [
            Cog(staging / f.name, f.bands, grid, wkt, f.holds_classes, f.raster.band_per_step)
            for f in files
            if f.name in unpublished and not (staging / f.name).exists()
        ]
        tasks: list[Callable[[], Any]] = [
            *_sampling_tasks(files),
            *(partial(write_cog, cog) for cog in cogs),
        ]
        if lazy:
            found = yield [delayed(task, traverse=False)() for task in tasks]
        else:
            found = on_threads(operator.call, tasks, thread_count())
        layers = _style_layers(files, found[: len(files)])
        if one_file is None:  # the old tree must not load a mix of two runs
            targets.remove_outdated(target / TREE, qgis.is_own_xml)
        names = []
        for layer in layers:
            if layer.file in unpublished:
                is_own = None if one_file else is_own_raster
                targets.publish(staging / layer.file, target / layer.file, is_own)
            style = Path(layer.file).with_suffix(".qml").name
            _publish_xml(qgis.qml(layer), drafts, target / style)
            names += [layer.file, style]
        if one_file is None:
            tree = _tree(files, layers, on_top)
            _publish_xml(qgis.qlr(tree, place.crs), drafts, target / TREE)
            names.append(TREE)
    return [folder / name for name in names]


def _create_disk_array(series: MapSeries, path: Path) -> DiskArray:
    path.touch()
    return DiskArray(path, 0, series.array.shape, np.result_type(series.array.dtype, np.float32))


def _list_files(copies: dict[MapSeries, DiskArray], may_stack: bool) -> list[_OutputFile]:
    files, uses = [], Counter[str]()
    for series, copy in copies.items():
        planes = copy._replace(shape=(series.count, *copy.shape[-2:]))
        for raster in series.files(may_stack and series.has_many_steps):
            uses[key := raster.stem.casefold()] += 1  # `a b` and `A/b` are both written `a-b`
            name = f"{raster.stem}~{uses[key]}.tif" if uses[key] > 1 else f"{raster.stem}.tif"
            bands = [
                Band(planes, plane.position, plane.description, series.units, plane.tags)
                for plane in raster.planes
            ]
            files.append(_OutputFile(name, series, raster, bands, series.holds_classes))
    return files


def _join_files(files: list[_OutputFile], name: str) -> _OutputFile:
    bands = [band for file in files for band in file.bands]
    if len(bands) > MAX_BANDS:
        raise LimitError(
            f"{len(bands):,} maps are past the limit of {MAX_BANDS:,} bands in one file. "
            "Select fewer, or give a folder to write a series."
        )
    holds_classes = any(file.holds_classes for file in files)
    return files[0]._replace(name=name, bands=bands, holds_classes=holds_classes)


def _sampling_tasks(files: list[_OutputFile]) -> list[Callable[[], list[Array]]]:
    """A task for each file, which samples the bands that its style is for."""
    tasks: list[Callable[[], list[Array]]] = []
    for file in files:
        levels = file.series.array.sizes.get("quantile", 1)
        own = [band for band in file.bands if band.source.path == file.bands[0].source.path]
        shown = own if file.raster.band_per_step else own[file.raster.level :: levels]
        size = max(_SAMPLE * levels // file.series.count, _LEAST_PER_MAP)
        tasks.append(partial(_sample_bands, shown, size))
    return tasks


def _sample_bands(bands: list[Band], size: int) -> list[Array]:
    return [range_and_sample(band, size) for band in bands]


def _style_layers(files: list[_OutputFile], samples: list[list[Array]]) -> list[QgisLayer]:
    """Style the files, with one range of colours for all the steps of a variable and level."""
    found: dict[tuple[MapSeries, int], list[Array]] = defaultdict(list)
    for file, own in zip(files, samples, strict=True):
        found[file.series, file.raster.level] += own
    spreads = {
        key: spread_of(np.concatenate([a[2:] for a in own]), np.array([a[:2] for a in own]))
        for key, own in found.items()
    }
    layers = []
    for name, series, raster, *_ in files:
        spread, plane = spreads[series, raster.level], raster.planes[raster.shown]
        style = qgis.raster_style(series.ramp, spread, series.units, raster.shown + 1)
        *groups, last = plane.legend
        layer = QgisLayer(
            name, tuple(groups), plane.title + plane.remark, style, plane.period,
            is_overlay=series.ramp is APPLICABLE and len(found) > 1, subject=plane.title,
        )  # fmt: skip
        if raster.band_per_step:
            untested = [each.legend[-1] for each in raster.planes if each.is_untested]
            remark = f"; untested from {untested[0]}" if untested else ""
            layer = layer._replace(
                groups=tuple(groups[:-1]),
                title=f"{', '.join(groups)}: a band per step, from {last}{remark}",
                period=None,
                band_periods=[each.period for each in raster.planes],
            )
        layers.append(layer)
    return layers


def _tree(
    files: list[_OutputFile], layers: list[QgisLayer], on_top: Sequence[QgisLayer]
) -> list[QgisLayer]:
    """The layers of `layers.qlr`. Of quantiles, it has the level nearest to the median."""
    maps, steps = [], {}
    for file, layer in zip(files, layers, strict=True):
        if file.raster.level == file.series.middle_level:
            maps.append(layer)
        if file.raster.band_per_step:
            steps[layer.subject] = [plane.title for plane in file.raster.planes]
    return [*overlays_for(on_top, maps, steps), *maps]


def _publish_xml(text: str, drafts: Path, final: Path) -> None:
    (drafts / final.name).write_text(text, "utf-8")
    targets.publish(drafts / final.name, final, qgis.is_own_xml)
