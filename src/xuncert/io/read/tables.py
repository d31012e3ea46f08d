"""Read a file as a table: Parquet, points, a workbook or text."""

import gzip
import mmap
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from xuncert.cube.hints import Hints
from xuncert.cube.intake.layouts import with_point_columns
from xuncert.errors import InputError
from xuncert.io.read.errors import name_input_in_errors, translate_read_errors
from xuncert.io.read.paths import TABLES, VECTORS, format_of, input_files
from xuncert.io.read.text_tables import read_text, to_utf8
from xuncert.io.urls import locate
from xuncert.messages import shortlist


def read_table(
    path: str | os.PathLike[str], hints: Hints | None = None, *, sites: bool = False
) -> pd.DataFrame:
    """Read a table. The points of a vector file become `x` and `y`, with the CRS in `attrs`.

    Titles above the header, blank rows and empty columns are dropped, and names are stripped.
    Numbers that could have either decimal mark are an error, without the hint `decimal`. Columns
    whose headers say that they are ids stay as they are spelt; with `sites`, all columns of names.
    """
    hints = hints or Hints()
    file, *more = input_files(path)
    form = format_of(file)
    if more or form not in TABLES:
        found = f"{len(more) + 1} files" if more else form
        raise InputError(f"{locate(path)} must be one table ({shortlist(TABLES)}), but is {found}.")
    with name_input_in_errors(file.name), translate_read_errors(file, form):
        local = Path(file)
        if form == "Parquet":
            return pd.read_parquet(local)
        if form in VECTORS:
            return _read_points(local, hints)
        if form == "Excel":
            return read_text(_sheet_as_text(local, hints), None, hints, sites)
        with local.open("rb") as f, mmap.mmap(f.fileno(), 0, access=mmap.ACCESS_READ) as stored:
            packed = local.suffix == ".gz"
            data = to_utf8(gzip.decompress(stored) if packed else stored, hints.encoding)
            return read_text(data, local if data is stored else None, hints, sites)


def _read_points(path: Path, hints: Hints) -> pd.DataFrame:
    import geopandas

    layers = geopandas.list_layers(path)
    names = layers["name"] if layers["geometry_type"].isna().all() else layers.dropna()["name"]
    layer = _choose_part(list(names), "layer", hints)
    options = {"encoding": hints.encoding} if path.suffix.lower() == ".shp" else {}
    return with_point_columns(geopandas.read_file(path, layer=layer, **options))


def _sheet_as_text(path: Path, hints: Hints) -> bytes:
    """Write a workbook's table as text, so that titles, gaps and ids are read in one way."""
    sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False)
    names = [name for name, sheet in sheets.items() if min(sheet.shape) > 1] or list(sheets)[:1]
    sheet = sheets[_choose_part(names, "sheet", hints)]
    return bytes(sheet.to_csv(sep="\t", header=False, index=False).encode())


def _choose_part(names: Sequence[str], what: str, hints: Hints) -> str:
    wanted = str((hints.select or {}).get(what))
    if len(names) > 1 and wanted not in names:
        raise InputError(
            f"It has several {what}s: {shortlist(names)}. Pass select='{what}={names[0]}' to "
            f"choose one, or save that {what} alone."
        )
    return wanted if wanted in names else names[0]
