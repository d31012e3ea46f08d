"""Gather the training samples, from a table of points or from a target raster."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xuncert.cube.crs import crs_of, with_crs
from xuncert.cube.intake.raster_stack import Rasters, as_rasters
from xuncert.errors import InputError, LimitError, OptionError
from xuncert.messages import shortlist
from xuncert.montecarlo.geometry import make_sites
from xuncert.montecarlo.point_table import (
    has_column,
    located_sites,
    matching_columns,
    read_column,
    row_labels,
)
from xuncert.montecarlo.positions import position_layers
from xuncert.montecarlo.raster_cells import as_matrix, cell_ids, read_at_sites, read_cells
from xuncert.montecarlo.variables import Covariate, as_numbers, classify_layer
from xuncert.typing import Array

MIN_SAMPLES = 10
MAX_TARGET_VALUES = 500_000_000
"""The limit on a target raster's cells times its covariates, which are all loaded into memory."""
MAX_TARGET_CLASSES = 100
COORDINATE = "coordinate"
"""The source of the layers of a map that has no covariates."""
THE_TARGET = "the target"
"""Stands for the target where its name is not known: among rasters, and in `categorical`."""


@dataclass(frozen=True)
class Samples:
    """The samples that have a target value and every covariate.

    Attributes:
        target: The target's name.
        attrs: The target's units and long name, if known.
        observed: The target's values, in its own units; or each sample's index in `classes`.
        layers: How each covariate is treated.
        features: The covariates' values, `(sample, layer)`.
        sites: Each sample's label as `site`, with `x`, `y` and the CRS where known.
        rows: Each sample's index in `table`; or in the flattened grid, for a target raster.
        cells: The id of each sample's cell, from which the noise on its covariates is drawn.
        table: The user's points; None if the target is a raster.
        rasters: The covariates as numbers; None if they are columns.
        left_out: The number of points that were dropped, by cause.
        classes: The target's classes, as booleans, numbers or text; None if it holds amounts.
    """

    target: str
    attrs: Mapping[str, Any]
    observed: Array
    layers: Sequence[Covariate]
    features: Array
    sites: xr.Dataset
    rows: Array
    cells: Array
    table: pd.DataFrame | None = None
    rasters: xr.Dataset | None = None
    left_out: Mapping[str, int] = field(default_factory=dict)
    classes: Array | None = None

    def __len__(self) -> int:
        return len(self.observed)

    @property
    def has_positions(self) -> bool:
        return "x" in self.sites.coords

    def column_values(self, name: str, argument: str) -> xr.DataArray:
        """Read another column of the table at the samples. `argument` names the user's option."""
        if self.table is None:
            raise OptionError(f"{argument} names the column {name!r}, but there is no table.")
        return read_column(self.table, name, argument)[self.rows]


def from_columns(
    table: pd.DataFrame, names: list[str], target: str, categorical: list[str], sites: xr.Dataset
) -> Samples:
    """Gather samples whose covariates are columns of the table."""
    columns = {name: read_column(table, name, "covariates=") for name in names}
    if same := [n for n in names if columns[n].equals(read_column(table, target, "target="))]:
        raise InputError(f"The covariate {same[0]!r} is the target. Leave it out of covariates=.")
    layers, numbers = _encode_layers(columns, target, categorical, lambda name: "column")
    unlocated = np.zeros(len(table), bool)
    if "x" in sites.coords:
        unlocated = ~np.isfinite(sites["x"].values + sites["y"].values)
    if unlocated.all():
        sites = xr.Dataset()
        unlocated[:] = False
    samples = _table_samples(table, target, categorical, layers, as_matrix(numbers), sites)
    return _drop_unusable(samples, {"without coordinates": unlocated})


def from_positions(
    table: pd.DataFrame, target: str, categorical: Sequence[str], sites: xr.Dataset
) -> Samples:
    """Gather samples whose only covariates are their coordinates."""
    columns = position_layers(sites, sites)
    layers, numbers = _encode_layers(columns, target, categorical, lambda name: COORDINATE)
    features = as_matrix(numbers)
    samples = _table_samples(table, target, categorical, layers, features, sites)
    return _drop_unusable(samples, {"without coordinates": np.isnan(features.sum(axis=1))})


def from_points(
    table: pd.DataFrame,
    covariates: Rasters,
    target: str,
    categorical: Sequence[str],
    coordinates: Sequence[str] | None,
    crs: str | None,
) -> Samples:
    """Gather samples whose covariates are rasters, read in the cell that contains each point."""
    rasters = as_rasters(covariates)
    sites = located_sites(table, coordinates, crs, rasters)
    if crs_of(rasters) is None and (adopted := crs_of(sites)):
        rasters = with_crs(rasters, "x", adopted.to_wkt())
    sites = make_sites(rasters, sites["x"].values, sites["y"].values)

    def source(name: str) -> str:
        return "raster, not the column of that name" if has_column(table, name) else "raster"

    layers, rasters = _encode_layers(rasters, target, categorical, source)
    features, rows, columns = read_at_sites(rasters, sites)
    unlocated: Array = np.isnan(sites["x"].values + sites["y"].values)
    off = np.minimum(rows, columns) < 0
    if off.all() and not unlocated.all():
        raise InputError(
            f"No point lies on the rasters: the points span {_extent(sites)}, and the rasters "
            f"{_extent(rasters)}. If the points are in another CRS, name it with crs=, and see "
            "that the rasters carry theirs. If east and north are swapped, pass coordinates=."
        )
    samples = _table_samples(table, target, categorical, layers, features, sites)
    samples = replace(samples, cells=cell_ids(rasters, rows, columns), rasters=rasters)
    return _drop_unusable(samples, {"without coordinates": unlocated, "off the rasters": off})


def from_raster(target: xr.DataArray, covariates: Rasters, categorical: Sequence[str]) -> Samples:
    """Gather samples from a target raster: each cell with a value is a sample."""
    name = "target" if target.name is None else str(target.name)
    rasters = as_rasters(covariates)
    both = as_rasters({str(n): a for n, a in rasters.items()} | {THE_TARGET: target})
    if (count := both[THE_TARGET].size * len(both)) > MAX_TARGET_VALUES:
        raise LimitError(
            f"The target raster and its covariates hold {count:,} values, past the limit of "
            f"{MAX_TARGET_VALUES:,}. Fit on coarser or cropped rasters, and pass the full "
            "covariates as scenario=."
        )
    layers, rasters = _encode_layers(
        both.drop_vars(THE_TARGET), name, categorical, lambda _: "raster"
    )
    observed, classes = _target_values(both[THE_TARGET], name, categorical)
    rows, columns = np.nonzero(np.isfinite(observed))
    features = read_cells(rasters.compute(), rows, columns)
    sites = make_sites(rasters, rasters["x"].values[columns], rasters["y"].values[rows])
    flat = rows * observed.shape[1] + columns
    cells = cell_ids(rasters, rows, columns)
    samples = Samples(
        name, target.attrs, observed[rows, columns], layers, features, sites, flat, cells
    )
    return _drop_unusable(replace(samples, rasters=rasters, classes=classes), {})


def _encode_layers(
    arrays: Mapping[Any, Any], target: str, categorical: Sequence[str], source: Callable[[str], str]
) -> tuple[list[Covariate], xr.Dataset]:
    """Classify each covariate, and convert all of them to numbers."""
    named = {str(name): array for name, array in arrays.items()}
    if not (names := list(named)):
        raise InputError(
            "covariates= is empty. Give rasters, or names of the table's columns; or pass the "
            "estimator 'auto', which needs none."
        )
    if target in names:
        raise InputError(f"The target {target!r} is also a covariate. Leave it out of covariates=.")
    if unknown := [name for name in categorical if name not in (*names, target, THE_TARGET)]:
        raise OptionError(f"categorical= names {unknown}, but the covariates are {names}.")
    layers = [classify_layer(a, n, source(n), n in categorical) for n, a in named.items()]
    return layers, xr.Dataset({layer.name: layer.to_numbers(named[layer.name]) for layer in layers})


def _table_samples(
    table: pd.DataFrame,
    target: str,
    categorical: Sequence[str],
    layers: list[Covariate],
    features: Array,
    sites: xr.Dataset,
) -> Samples:
    """Make a sample of every row of the table, whether it is usable or not."""
    column = read_column(table, target, "target=")
    if pd.api.types.is_bool_dtype(table.dtypes.iloc[matching_columns(table, target)[0]]):
        column = column.copy(data=np.where(column.isnull(), None, column.values == 1))
    observed, classes = _target_values(column, target, categorical)
    sites = sites.assign_coords(site=row_labels(table).to_numpy())
    rows = np.arange(len(table))
    samples = Samples(target, column.attrs, observed, layers, features, sites, rows, rows, table)
    return replace(samples, classes=classes)


def _target_values(
    array: xr.DataArray, name: str, categorical: Sequence[str]
) -> tuple[Array, Array | None]:
    """Read the target as amounts, or as indices into its classes, which are returned too."""
    is_listed = name in categorical
    if array.dtype.kind == "b":
        return array.values.astype(np.float64), np.array([False, True])
    layer = classify_layer(array, name, "target", is_listed or THE_TARGET in categorical)
    if not layer.categorical:
        return as_numbers(array, name).values, None
    if layer.labels is not None and "flag_values" in array.attrs:  # keep pandas categories' order
        order = pd.Index(array.attrs["flag_values"]).astype(str).str.strip().unique()
        layer = replace(layer, labels=order.append(layer.labels.difference(order)))
    values = layer.to_numbers(array).values.astype(np.float64)
    if layer.labels is not None:
        words = layer.labels.str.lower()
        if not words.isin(["false", "true"]).all():
            return values, layer.labels.to_numpy(str)
        is_true = np.isin(values, np.flatnonzero(words == "true"))
        return np.where(np.isnan(values), np.nan, is_true), np.array([False, True])
    known = np.isfinite(values)
    classes = np.unique(values[known])
    if (classes % 1).any() and not is_listed and "flag_values" not in array.attrs:
        raise OptionError(
            f"The estimator is a classifier, but {name!r} holds {len(classes)} numbers with "
            "fractions. Pass a regressor; or, if they are classes, name it in categorical=."
        )
    codes = np.where(known, np.searchsorted(classes, values), np.nan)
    return codes, classes if (classes % 1).any() else classes.astype(np.int64)


def _with_sampled_classes(samples: Samples) -> Samples:
    """Keep the classes that some usable sample has."""
    if samples.classes is None:
        return samples
    found, codes = np.unique(samples.observed.astype(np.intp), return_inverse=True)
    classes, name = samples.classes[found], repr(samples.target)
    if len(classes) < 2:
        raise InputError(
            f"Every usable sample of {name} has the class {classes[0].item()!r}. Add samples of "
            "another, such as places where the event did not happen."
        )
    if len(classes) > MAX_TARGET_CLASSES:
        raise LimitError(
            f"{name} has {len(classes)} classes, past the limit of {MAX_TARGET_CLASSES}. Merge "
            "some; or, if it is a measurement, give it as numbers, with a regressor."
        )
    if len(classes) > len(samples) / 2:
        raise InputError(
            f"{name} has {len(classes)} classes in {len(samples)} samples, such as "
            f"{shortlist(classes.tolist())}. Merge some; or, if it is a measurement, give it as "
            "numbers, with a regressor."
        )
    return replace(samples, observed=codes.astype(np.float64), classes=classes)


def _drop_unusable(samples: Samples, exclusions: dict[str, Array]) -> Samples:
    """Drop the samples that are excluded or have a gap, and count each under its first cause."""
    exclusions["without a target value"] = ~np.isfinite(samples.observed)
    exclusions["with a missing covariate"] = np.any(~np.isfinite(samples.features), axis=1)
    left_out, dropped = {}, np.zeros(len(samples), bool)
    for cause, where in exclusions.items():
        if count := int(np.sum(where & ~dropped)):
            left_out[cause] = count
        dropped |= where
    kept = np.flatnonzero(~dropped)
    if len(kept) < MIN_SAMPLES:
        causes = f" ({format_left_out(left_out)})" if left_out else ""
        raise InputError(
            f"{len(kept)} of {len(dropped)} points can be used{causes}, and at least "
            f"{MIN_SAMPLES} are needed. Add points, or drop a covariate that has gaps."
        )
    arrays = {n: getattr(samples, n)[kept] for n in ("observed", "features", "rows", "cells")}
    pairs = zip(samples.layers, arrays["features"].T, strict=True)
    layers = [layer.with_sample_values(values) for layer, values in pairs]
    sites = samples.sites.isel(site=kept)
    samples = replace(samples, **arrays, layers=layers, sites=sites, left_out=left_out)
    return _with_sampled_classes(samples)


def format_left_out(left_out: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {cause}" for cause, count in left_out.items())


def _extent(obj: xr.Dataset) -> str:
    return ", ".join(f"{n} {float(obj[n].min()):.7g} to {float(obj[n].max()):.7g}" for n in "xy")
