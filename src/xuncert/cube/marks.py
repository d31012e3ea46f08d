"""Mark quantiles that are exported without their tails and bounds, and restore the mark on reading.

Tables and GeoTIFFs hold only the quantiles. If those were read back as a raw forecast, they would
silently give other probabilities. With the mark, `distribution_of` raises an error instead.
"""

import pandas as pd
import xarray as xr

from xuncert.cube.bounds import Bounds
from xuncert.cube.distribution import CALIBRATION_IDS, bounds_of, is_plain
from xuncert.cube.evaluation import LABELS, RAW
from xuncert.cube.intake.events import event_text
from xuncert.cube.kinds import QUANTILES

TAILS_KEY = "forecast_tails"
"""The name of the mark: as a GeoTIFF tag, a key of `DataFrame.attrs` and a table's column."""
OMITTED, NORMAL = "omitted", "normal"
"""Its values: the tails or bounds were left out; or the quantiles are the whole forecast."""
LOST_TAILS_ATTRS = {CALIBRATION_IDS: "unknown"}
"""The attributes of a forecast that was read from marked quantiles."""
RELATION = "relation"
"""The column that says on which side of the threshold the event is, unless it is plain above."""
RELATIONS = ("<", "<=", ">", ">=")


def needs_more_than_quantiles(array: xr.DataArray) -> bool:
    """Whether `array` holds quantiles whose probabilities depend on tails or bounds too."""
    if "quantile" not in array.coords:
        return False
    return bounds_of(array) != Bounds() or (CALIBRATION_IDS in array.attrs and not is_plain(array))


def has_omitted_tails(table: pd.DataFrame) -> bool:
    """Whether a table is marked. A row that states no tails goes by its `evaluation` label."""
    names = {str(name).lower(): name for name in table}
    stated, labels = (table.get(names.get(name)) for name in (TAILS_KEY, "evaluation"))
    if table.attrs.get(TAILS_KEY) == OMITTED or (stated is not None and OMITTED in stated.array):
        return True
    if labels is None:
        return False
    return bool((labels.isin({*LABELS} - {RAW}) & (stated != NORMAL)).any())


def mark_table(table: pd.DataFrame, ds: xr.Dataset, may_add_column: bool = True) -> pd.DataFrame:
    """Note in the new `table` of `ds` whether it lacks the forecast's tails or bounds.

    A CSV file has no attributes, so a column is added where `evaluation` alone would mislead.
    So is one for the side of a probability's event.
    """
    stated = (ds[name].attrs for name in ("probability", "exceedance") if name in ds.data_vars)
    attrs = next(stated, {})
    relation = event_text(attrs)
    if relation in RELATIONS and relation != ">" and may_add_column and RELATION not in table:
        table[RELATION] = relation
    omitted = any(needs_more_than_quantiles(ds[n]) for n in ds.data_vars if n != "forecast_raw")
    if omitted or QUANTILES.variable in ds:
        if TAILS_KEY in table or (may_add_column and has_omitted_tails(table) != omitted):
            table[TAILS_KEY] = OMITTED if omitted else NORMAL
        table.attrs = {TAILS_KEY: OMITTED} if omitted else {}
    return table
