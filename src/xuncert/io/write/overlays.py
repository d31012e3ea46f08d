"""Make the layers that mark places on top of the maps: hotspots, and the samples of a survey."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import xarray as xr

from xuncert.cube.crs import parse_crs
from xuncert.cube.dims import space_dims
from xuncert.io.write import labels, qgis
from xuncert.io.write.qgis import QgisLayer
from xuncert.io.write.raster_files import MAX_STEP_FILES, with_relations

DEGREES = "EPSG:4326"
"""The CRS of every GeoJSON file."""


def hotspot_rows(found: xr.Dataset, chances: xr.DataArray) -> dict[str, tuple[int, int]]:
    """The first and last row of each map's hotspots, by the title of that map of `chances`."""
    chances = with_relations({chances.name: chances})[chances.name]
    dims = labels.in_map_order(dim for dim in chances.dims if dim not in space_dims(chances))
    scalars = [name for name in ("threshold",) if name in chances.coords and name not in dims]
    places = itertools.product(*(chances[dim].values for dim in dims))
    legends = labels.legends(chances.name, chances, [*scalars, *dims])
    spans = {}
    for place, legend in zip(places, legends, strict=True):
        is_own = np.ones(found.sizes["hotspot"], bool)
        for dim, label in zip(dims, place, strict=True):
            is_own &= found[dim].values == label if dim in found.coords else True
        if (rows := np.flatnonzero(is_own)).size:
            spans[", ".join(legend)] = int(rows[0]), int(rows[-1])
    return spans


def hotspot_layers(
    file: Path, rows: Mapping[str, tuple[int, int]], least: float, at_sites: bool
) -> list[QgisLayer]:
    """A layer of outlines for each map that has hotspots. `rows` is from `hotspot_rows`."""
    layers = []
    for title, (first, last) in rows.items():
        outline = qgis.Outline(f"chance of {least:g} or more", first, last, at_sites)
        source = qgis.VectorSource(None, str(first), parse_crs(DEGREES))
        style, name = qgis.outline_style(outline), f"hotspots of {title}"
        layers.append(
            QgisLayer(
                file.name, ("hotspots",), name, style, None, source,
                is_overlay=True, subject=title, outline=outline,
            )
        )  # fmt: skip
    return layers


def overlays_for(
    overlays: Sequence[QgisLayer], maps: Sequence[QgisLayer], steps: Mapping[str, Sequence[str]]
) -> list[QgisLayer]:
    """The overlays, with the dates of their maps.

    `steps` has the subject of each band, by the subject of a layer with a band per step. The
    outlines of all those bands become one layer. Of outlines whose map is no layer, the first few
    are kept: QGIS reads the whole file for each.
    """
    outlines = {layer.subject: layer for layer in overlays if layer.outline}
    found = [layer for layer in overlays if not layer.outline]
    for shown in maps:
        own = [outlines.pop(subject, None) for subject in steps.get(shown.subject, [shown.subject])]
        layer = next(filter(None, own), None)
        if layer and layer.outline and shown.band_periods:
            rows = [each and each.outline for each in own]
            dated = [(p, each) for p, each in zip(shown.band_periods, rows, strict=True) if p]
            style = qgis.outline_style(rows[0] or layer.outline._replace(last=-1), dated)
            title = f"hotspots of {shown.subject}" + " or the time slider's" * bool(dated)
            layer = layer._replace(title=title, style=style)
        if layer:
            found.append(layer._replace(period=shown.period, subject=shown.subject))
    return [*found, *itertools.islice(outlines.values(), MAX_STEP_FILES)]


def sample_layer(file: Path) -> QgisLayer:
    """The points of a GeoJSON file, as plain dots that show on any colour."""
    source = qgis.VectorSource(None, "samples", parse_crs(DEGREES))
    return QgisLayer(file.name, (), "samples", qgis.dot_style(), None, source, is_overlay=True)
