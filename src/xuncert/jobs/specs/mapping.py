"""The description of `xuncert map`."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from xuncert.jobs.specs.base import (
    Bounds,
    File,
    Job,
    Many,
    Number,
    Pair,
    Source,
    Spec,
    none_if_said,
    option,
    split_commas,
)

_PATH = re.compile(r"[/\\*]|\.(tiff?|nc4?|zarr)$", re.IGNORECASE)
_HINTS = ("crs", "decimal")
_AS_IN_PYTHON = {
    *("resample", "repeats", "folds", "block_size", "groups", "components", "transform"),
    *("bounds", "categorical", "coordinates", "levels", "keep_runs", "max_cells", "seed"),
}


def _names(value: Any) -> Any:
    listed = value if isinstance(value, list | tuple) else [value]
    return [name for item in listed for name in split_commas(str(item))]


def _pairs(value: Any) -> Any:
    """From a mapping, or from `NAME=VALUE` texts. A bare value has no name."""
    if isinstance(value, Mapping):
        return list(value.items())
    listed = value if isinstance(value, list | tuple) else [value]
    return [item.split("=", 1) if "=" in str(item) else (None, item) for item in listed]


def _typed(value: Any) -> Any:
    """Numbers, true, false and none, from their text."""
    try:
        return (
            json.loads(value.lower().replace("none", "null")) if isinstance(value, str) else value
        )
    except ValueError:
        return value


Names = Annotated[list[str], BeforeValidator(_names)]
Value = Annotated[Any, BeforeValidator(_typed)]
Text = Annotated[str, BeforeValidator(str)]


class MapSettings(Spec):
    target: Text | None = option("The column to map. Not needed if POINTS is a raster.")
    estimator: str = option(
        "gam, forest, linear, or the name of a scikit-learn regressor such as SVR.", "gam"
    )
    parameter: Annotated[list[tuple[str, Value]], BeforeValidator(_pairs)] = option(
        "A parameter of a scikit-learn regressor, as in max_depth=5. Repeatable.", []
    )
    categorical: Names = option("Covariates that are classes, as in soil,landuse.", [])
    transform: Annotated[Literal["log", "logit"] | None, BeforeValidator(none_if_said)] = option(
        "Fit the log or the logit of the target."
    )
    bounds: Bounds = option("Limits of the target, as in 0,100 or 0,none.")
    resample: Text = option("auto, kfold, holdout, spatial, bootstrap or none.", "auto")
    repeats: int | None = option("Repeats of the resampling. By default, enough for 100 runs.")
    folds: int | None = option("Folds of kfold and spatial. By default 10.")
    block_size: Number | None = option("Of spatial blocks: in the CRS's units, metres for degrees.")
    groups: Text | None = option("A column whose rows are held out together, such as a plot's id.")
    noise: Annotated[list[tuple[str | None, float | str]], BeforeValidator(_pairs)] = option(
        "An SD of measurement error, as in zinc=10%, dem=0.5 or position=20. Repeatable.", []
    )
    vary: Annotated[
        list[tuple[str, Annotated[list[Value], BeforeValidator(split_commas)]]],
        BeforeValidator(_pairs),
    ] = option("Values that each run draws a parameter from, as in alpha=0.1,1,10. Repeatable.", [])
    components: bool = option("Also map the SD with each random component alone.", False)
    scenario: Annotated[list[tuple[str | None, File]], BeforeValidator(_pairs)] = option(
        "Map these covariates instead: FILE, or NAME=FILE to replace one layer. Repeatable.", []
    )
    levels: Annotated[list[Number], BeforeValidator(_names)] | None = option(
        "Of the quantiles, as in 0.05,0.5,0.95. By default, the deciles."
    )
    threshold: Many[Number] = option("Give the chance of exceeding this value. Repeatable.", [])
    below: bool = option("Give the chance of falling below each threshold instead.", False)
    coordinates: Pair[str] | None = option("The columns with east and north, as in X,Y.")
    crs: Text | None = option("The CRS of the points. Rasters that carry none take it too.")
    raster_crs: Text | None = option("The CRS of rasters that carry none, if not the points'.")
    keep_runs: bool = option("Also write every held-out residual.", False)
    max_cells: int = option("Of a target raster, the most cells to fit on.", 100_000)
    seed: int = option("One seed gives one result.", 0)

    def arguments(self) -> dict[str, Any]:
        """The arguments of `monte_carlo`, but for those that come from files."""
        noise = {name or "target": sd for name, sd in self.noise}
        return self.model_dump(include=_AS_IN_PYTHON) | {"noise": noise, "vary": dict(self.vary)}


class MapJob(MapSettings, Job):
    module = "mapping"

    points: Source
    covariates: Many[Source] = Field(default_factory=list)
    columns: Names = Field(default_factory=list)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if bool(self.covariates) == bool(self.columns):
            raise ValueError(
                "give the covariates either as rasters or as columns of the table (covariates: or "
                "columns: in a catalog)" + (f", not both: {self.columns}" if self.columns else "")
            )
        for source in (self.points, *self.covariates):
            if source.example or source.observed or source.hints.given().keys() - {*_HINTS}:
                raise ValueError(f"a data set of a map job takes only path, {', '.join(_HINTS)}")
        return self


def by_kind(arguments: list[str]) -> dict[str, list[str]]:
    """A command's covariates under the keys of a job: what is no file is a column."""
    files = [name for name in arguments if _PATH.search(name) or Path(name).exists()]
    return {"covariates": files, "columns": [name for name in arguments if name not in files]}
