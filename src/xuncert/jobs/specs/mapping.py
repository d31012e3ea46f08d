"""The settings of `xuncert map` and of its catalog job."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from xuncert.cube.hints import Regrid
from xuncert.io.urls import is_url
from xuncert.jobs.specs.base import File, Job, Source
from xuncert.jobs.specs.totals import ZoneSettings
from xuncert.options import (
    Limits,
    Many,
    Number,
    Pair,
    one_or_many,
    option,
    parse_none,
    split_commas,
)

_PATH = re.compile(r"[/\\*]|\.(tiff?|nc4?|zarr)$", re.IGNORECASE)
_HINTS = ("crs", "decimal", "encoding", "select")
_PASSED_UNCHANGED = {
    *("resample", "repeats", "folds", "block_size", "groups", "components", "transform"),
    *("bounds", "categorical", "coordinates", "levels", "keep_runs", "max_cells", "seed"),
    *("units", "regrid", "cell_size"),
}


def _split_names(value: Any) -> Any:
    return [name for item in one_or_many(value) for name in split_commas(str(item))]


def _split_pairs(value: Any) -> Any:
    """Read `(name, value)` pairs from a mapping or `NAME=VALUE` texts. A bare value has no name."""
    if isinstance(value, Mapping):
        return list(value.items())
    return [
        item.split("=", 1) if "=" in str(item) and not is_url(item) else (None, item)
        for item in one_or_many(value)
    ]


def _parse_value(value: Any) -> Any:
    """Convert text to a number, a boolean or None, where it spells one."""
    try:
        return (
            json.loads(value.lower().replace("none", "null")) if isinstance(value, str) else value
        )
    except ValueError:
        return value


Names = Annotated[list[str], BeforeValidator(_split_names)]
Value = Annotated[Any, BeforeValidator(_parse_value)]
Text = Annotated[str, BeforeValidator(str)]


class MapSettings(ZoneSettings):
    target: Text | None = option("The column to map. Not needed if POINTS is a raster.")
    estimator: str = option(
        "auto, gam, forest, linear, or a scikit-learn regressor or classifier such as SVR.", "auto"
    )
    parameter: Annotated[list[tuple[str, Value]], BeforeValidator(_split_pairs)] = option(
        "A parameter of a scikit-learn estimator, as in max_depth=5. Repeatable.", []
    )
    categorical: Names = option("Covariates or a target that are classes, as in soil,landuse.", [])
    transform: Annotated[Literal["log", "logit"] | None, BeforeValidator(parse_none)] = option(
        "Fit the log or the logit of the target."
    )
    bounds: Limits = option(
        "Limits of the target, as in 0,100. none,none turns off the bound at 0."
    )
    units: Text | None = option("The target's units, as in mg/kg.")
    resample: Text = option("auto, kfold, holdout, spatial, bootstrap or none.", "auto")
    repeats: int | None = option("Repeats of the resampling. By default, enough for 100 runs.")
    folds: int | None = option("Folds of kfold and spatial. By default 10.")
    block_size: Number | None = option("A spatial block's side, in CRS units (m for degrees).")
    groups: Text | None = option("A column whose rows are held out together, such as a plot's id.")
    noise: Annotated[list[tuple[str | None, float | str]], BeforeValidator(_split_pairs)] = option(
        "An SD of measurement error, as in zinc=10%, dem=0.5 or position=20. Repeatable.", []
    )
    vary: Annotated[
        list[tuple[str, Annotated[list[Value], BeforeValidator(split_commas)]]],
        BeforeValidator(_split_pairs),
    ] = option("Values that each run draws a parameter from, as in alpha=0.1,1,10. Repeatable.", [])
    components: bool = option("Also map the SD with each random component alone.", False)
    scenario: Annotated[list[tuple[str | None, File]], BeforeValidator(_split_pairs)] = option(
        "Map these covariates instead: FILE, or NAME=FILE to replace one layer. Repeatable.", []
    )
    levels: Annotated[list[Number], BeforeValidator(_split_names)] | None = option(
        "The quantile levels, as in 0.05,0.5,0.95. By default, the deciles."
    )
    threshold: Many[Number] = option("Give the chance of exceeding this value. Repeatable.", [])
    below: bool = option("Give the chance of falling below each threshold instead.", False)
    coordinates: Pair[str] | None = option("The columns with east and north, as in X,Y.")
    crs: Text | None = option("The CRS of the points. Rasters that carry none take it too.")
    raster_crs: Text | None = option("The CRS of rasters that carry none, if not the points'.")
    regrid: Regrid | None = option("Bring the rasters to the first one's grid, by this method.")
    cell_size: Number | None = option("Without covariates, a cell's side (m for degrees).")
    encoding: Text | None = option("The encoding of a text table, as in cp1251.")
    keep_runs: bool = option("Also write every held-out residual.", False)
    max_cells: int = option("The most cells of a target raster to fit on.", 100_000)
    seed: int = option("The random seed. One seed gives one result.", 0)
    # It does not change the results, so it is left out of the settings that a resumed job compares.
    n_jobs: int | None = option("Cores for the runs: -1 for all, 1 for one by one.", exclude=True)

    def arguments(self) -> dict[str, Any]:
        """The arguments of `monte_carlo`, except the estimator, `crs` and those read from files."""
        noise = {name or "target": sd for name, sd in self.noise}
        others = {
            "target": self.target,
            "noise": noise,
            "vary": dict(self.vary),
            "n_jobs": self.n_jobs,
        }
        return self.model_dump(include=_PASSED_UNCHANGED) | others


class MapJob(MapSettings, Job):
    module = "mapping"

    points: Source
    covariates: Many[Source] = Field(default_factory=list)
    columns: Names = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        needs_some = self.estimator != "auto" and not (self.covariates or self.columns)
        if needs_some or (self.covariates and self.columns):
            raise ValueError(
                "give the covariates either as rasters or as columns of the table (covariates: or "
                "columns: in a catalog)"
                + (f", not both: {self.columns}" if self.columns else ". Only auto needs none")
            )
        for source in (self.points, *self.covariates):
            if source.example or source.observed or source.hints.given().keys() - {*_HINTS}:
                raise ValueError(f"a data set of a map job takes only path, {', '.join(_HINTS)}")
        return self


def by_kind(arguments: list[str]) -> dict[str, list[str]]:
    """Sort a command's covariates into the job's keys: files, and all others as columns."""
    files = [name for name in arguments if _PATH.search(name) or Path(name).exists()]
    return {"covariates": files, "columns": [name for name in arguments if name not in files]}
