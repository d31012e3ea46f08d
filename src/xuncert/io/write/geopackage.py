"""Write zones, sites or hotspots as a GeoPackage layer, with its QGIS style inside."""

import contextlib
import itertools
from pathlib import Path

import pandas as pd

from xuncert.cube.dims import as_dataset
from xuncert.cube.limits import check_limit
from xuncert.errors import OutputError
from xuncert.io.write import labels, qgis
from xuncert.io.write.fields import field_layers, fields_of_hotspots, fields_of_sites
from xuncert.io.write.qgis import QgisLayer
from xuncert.io.write.rows import batches_of, with_attributes
from xuncert.io.write.targets import Labelled, StrPath, absolute_path, atomic_write
from xuncert.messages import shortlist

MAX_FIELDS = 1_990
"""SQLite allows 2,000 columns."""
_STYLES = "layer_styles"


def to_geopackage(obj: Labelled, path: StrPath) -> list[Path]:
    """Save a feature per zone, site or hotspot. Of several inits, the latest is saved."""
    write_geopackage(obj, path)
    return [Path(path)]


def write_geopackage(obj: Labelled, path: StrPath) -> list[QgisLayer]:
    """`to_geopackage`. Returns a layer for each column that is worth a map, for a layer tree."""
    try:
        import geopandas
        import pyogrio
    except ImportError:
        raise OutputError("A GeoPackage needs an extra: pip install 'xuncert[vector]'") from None
    ds, name = as_dataset(obj), labels.file_safe(Path(path).stem)
    features, fields = fields_of_hotspots(ds) if "geometry" in ds.data_vars else fields_of_sites(ds)
    table = with_attributes(
        pd.DataFrame({f.name: f.values for f in fields}, copy=False), features.table
    )
    check_limit(table.shape[1], MAX_FIELDS, "columns", "Select fewer steps, or use to_csv().")
    taken = {column.casefold() for column in table}
    fid, geometry = (_free_name(stem, taken) for stem in ("fid", "geom"))
    layers = field_layers(fields, features, Path(path).name, name)
    with atomic_write(path, obj) as draft:
        _refuse_other_layers(absolute_path(path), name)
        file = draft.with_suffix(".gpkg")
        options = {"FID": fid, "GEOMETRY_NAME": geometry}
        try:
            for number, rows in enumerate(batches_of(table)):
                shapes = {geometry: features.shapes[rows.index]}
                frame = geopandas.GeoDataFrame(
                    rows.assign(**shapes), geometry=geometry, crs=features.crs
                )
                # Version 1.2 opens without a warning in older releases of QGIS.
                pyogrio.write_dataframe(
                    frame, file, name, append=number > 0, dataset_options={"VERSION": "1.2"},
                    layer_options=options,
                )  # fmt: skip
            if layers:
                pyogrio.write_dataframe(_style_table(layers[0], name, geometry), file, _STYLES)
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise OSError(str(error)) from error
        file.rename(draft)
    return layers


def _refuse_other_layers(path: Path, name: str) -> None:
    """A GeoPackage often holds a whole project, which a new file would replace."""
    import pyogrio

    with contextlib.suppress(pyogrio.errors.DataSourceError):  # no file, or no GeoPackage
        if others := sorted({*pyogrio.list_layers(path)[:, 0]} - {name, _STYLES}):
            raise OutputError(
                f"{path} holds other layers ({shortlist(others)}), which would be lost. "
                "Choose another path."
            )


def _free_name(stem: str, taken: set[str]) -> str:
    return next(name for k in itertools.count() if (name := stem + "_" * k) not in taken)


def _style_table(layer: QgisLayer, table: str, geometry: str) -> pd.DataFrame:
    """The table in which QGIS looks for a layer's default style."""
    row = {
        "f_table_catalog": "", "f_table_schema": "", "f_table_name": table,
        "f_geometry_column": geometry, "styleName": "xuncert", "styleQML": qgis.qml(layer),
        "styleSLD": "", "useAsDefault": True, "description": layer.title, "owner": "", "ui": "",
        "update_time": pd.Timestamp.now("UTC").floor("s"),
    }  # fmt: skip
    return pd.DataFrame([row])
