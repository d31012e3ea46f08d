"""Lay out a result as the rows of a table: all at once, or in batches that take little memory."""

from collections.abc import Hashable, Iterator

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.blocks.pieces import cut
from xuncert.cube.crs import grid_mappings
from xuncert.cube.dims import as_dataset
from xuncert.cube.distribution import drop_distribution_coords
from xuncert.cube.marks import RELATION, TAILS_KEY, mark_table
from xuncert.cube.tables import columns_along
from xuncert.io.write.targets import Labelled

BATCH_VALUES = 1 << 18
"""Values in a batch of rows. As text, each takes about 100 bytes of memory."""


def rows_of(obj: Labelled) -> pd.DataFrame:
    """Make a new table with a row per case, and a column per variable and level."""
    return pd.concat(row_batches(obj), ignore_index=True)


def row_batches(obj: pd.DataFrame | Labelled) -> Iterator[pd.DataFrame]:
    """The rows in order, as one or more tables with the same columns.

    Lazy data is computed in parts of many batches, since each part reads its chunks again.
    """
    if isinstance(obj, pd.DataFrame):
        yield from batches_of(with_index_as_columns(obj))
        return
    ds = _tabular(obj)
    sizes = {dim: n for dim, n in {**ds.coords.sizes, **ds.sizes}.items() if dim != "quantile"}
    # Positions would start again in each part. Sites with no place get no column.
    numbered = sizes.keys() - ds.coords.keys() - (set() if "x" in ds.coords else {"site"})
    ds = ds.assign_coords({dim: np.arange(sizes[dim]) for dim in numbered})
    marks = _marks(ds)
    for piece in cut(list(sizes.values()), 1 + ds.sizes.get("quantile", 0) // 2):
        part = ds.isel(dict(zip(sizes, piece, strict=True))).compute()
        labels, values = columns_along(part, {dim: part.sizes[dim] for dim in sizes})
        yield from batches_of(pd.DataFrame(labels | values | marks, copy=False))


def with_index_as_columns(table: pd.DataFrame) -> pd.DataFrame:
    """A new table. An index is dropped if it has no name, or is a column already."""
    return table.reset_index(drop=all(n is None or n in table.columns for n in table.index.names))


def batches_of(table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    length = max(1, BATCH_VALUES // max(1, table.shape[1]))
    return (table.iloc[start : start + length] for start in range(0, max(len(table), 1), length))


def _tabular(obj: Labelled) -> xr.Dataset:
    ds = as_dataset(obj)
    if "site" in ds.dims:  # a table of classes would repeat every row
        ds = ds.drop_dims("observed_category", errors="ignore")
    return drop_distribution_coords(ds).drop_vars(grid_mappings(ds))


def _marks(ds: xr.Dataset) -> dict[Hashable, str]:
    """The columns that `mark_table` would give the whole table, each with its one value."""
    read = [n for n in ds.variables if str(n).lower() in ("evaluation", TAILS_KEY, RELATION)]
    distinct = pd.DataFrame({name: pd.Series(pd.unique(ds[name].values.ravel())) for name in read})
    marked = mark_table(distinct.reindex(range(max(len(distinct), 1))), ds)
    return {name: marked[name].iloc[0] for name in marked if name == TAILS_KEY or name not in read}


def with_attributes(results: pd.DataFrame, attributes: pd.DataFrame) -> pd.DataFrame:
    """The results, with the user's attributes of each row after its `site`.

    An attribute that has a result's name gets a suffix, whatever its case: a GIS ignores that.
    """
    taken, columns = {str(name).casefold() for name in results}, {}
    for name, column in attributes.items():
        if not (name == attributes.index.name == "site"):
            while name.casefold() in taken:
                name += "_zone"
            taken.add(name.casefold())
            columns[name] = column.array
    split = list(results).index("site") + 1 if "site" in results else 0
    parts = results.iloc[:, :split], pd.DataFrame(columns, results.index), results.iloc[:, split:]
    return pd.concat(parts, axis=1)
