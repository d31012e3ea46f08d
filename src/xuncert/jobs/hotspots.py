"""The hotspots of a job's maps, as a file that a GIS opens."""

from pathlib import Path

import xarray as xr

from xuncert import blocks
from xuncert.cube.align import align_to
from xuncert.cube.crs import crs_of
from xuncert.errors import InputError
from xuncert.io import write
from xuncert.jobs.specs.calibration import CalibrateSettings
from xuncert.jobs.workspace import Workspace
from xuncert.products import hotspots_plan
from xuncert.products.neighbours import has_places


def exposure_for(forecast: xr.Dataset, path: Path) -> xr.DataArray:
    """The raster on the forecast's cells. One that is not is refused before any work is done."""
    from xuncert.io.covariates import open_covariates

    layers = open_covariates([path])
    if len(layers) != 1:
        raise InputError(f"{path} has the layers {list(layers)}, but exposure takes just one.")
    return align_to(next(iter(layers.values())), forecast, "exposure")


def write_hotspots(
    maps: xr.Dataset, exposure: xr.DataArray | None, settings: CalibrateSettings, work: Workspace
) -> None:
    """As GeoJSON, or as a table if there is no CRS to place them by."""
    chances = maps.get("exceedance", maps.get("probability"))
    if chances is None or not has_places(chances):
        if exposure is not None:
            work.notes.append("The exposure is unused: hotspots need --threshold, and x and y.")
        return
    crs = crs_of(maps)
    path = work.path("hotspots.geojson" if crs else "hotspots.csv")

    def save() -> list[Path]:
        ds, least = chances.to_dataset(name="probability"), settings.hotspot_probability
        found = blocks.run(hotspots_plan(ds, None, least, False, exposure, settings.top_hotspots))
        return (
            write.to_geojson(found, path, crs)
            if crs
            else write.to_csv(found.drop_vars("geometry"), path)
        )

    work.stage("hotspots", save)
