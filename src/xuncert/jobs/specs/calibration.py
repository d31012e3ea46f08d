"""The descriptions of `xuncert fit` and `xuncert calibrate`."""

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
)

_OF_THE_FIT = ("method", "bounds", "per", "interval", "coverage", "tolerance", "folds", "window")


class FitSettings(Spec):
    method: str = option(
        "Quantiles: auto, regression, damped, scale, conformal. "
        "Probabilities: auto, isotonic, platt, beta, logistic.",
        "auto",
    )
    threshold: Many[Number] = option("Give the chance of exceeding this value. Repeatable.", [])
    below: bool = option("Give the chance of falling below each threshold instead.", False)
    bounds: Bounds | Literal["auto"] = option(
        "Limits that no quantile may pass, as in 0,100 or 0,none; or none; or auto.", "auto"
    )
    unseen_steps: Literal["error", "nearest", "raw"] = option(
        "For steps with no fit: error, nearest (borrow that step's fit) or raw.", "error"
    )
    predictor: Many[File] = option("A raster that may help, such as elevation. Repeatable.", [])
    folds: Annotated[int, Field(ge=2)] | Literal["forward"] = option(
        "Folds for the held-out scores: a number, or forward to fit only on the past.", 5
    )
    interval: Pair[Number] | None = option("The interval to score and to scale, as in 0.05,0.95.")
    coverage: Number | None = option("For scale: the coverage that the interval should reach.")
    tolerance: Number | None = option("For scale: leave alone steps whose coverage is this close.")
    per: Annotated[Literal["auto", "step"] | None, BeforeValidator(none_if_said)] = option(
        "For probabilities: fit per step, pool them (none), or auto.", "auto"
    )
    window: int | None = option("Cells across the window of the error maps, with one init.")

    def fit_options(self) -> dict[str, Any]:
        """The arguments of `fit`, but for those that need the data."""
        names = {"method", "bounds", "unseen_steps", "coverage", "tolerance", "per"}
        return self.model_dump(include=names | ({"interval"} if self.method == "scale" else set()))


class CalibrateSettings(FitSettings):
    keep_original: bool = option("Also write the input forecast, as forecast_raw.", False)
    hotspot_probability: Number = option(
        "The least chance that makes a cell part of a hotspot.", 0.5, gt=0, le=1
    )
    top_hotspots: int = option("How many hotspots to keep of each step.", 100, ge=1)
    exposure: File | None = option("A raster, such as people per cell, to rank hotspots by.")
    format: Literal["netcdf", "zarr"] = option(
        "Write forecast.nc (netcdf) or forecast.zarr.", "netcdf"
    )


class FitJob(FitSettings, Job):
    module = "fit"
    writes_one_file = True

    history: Source


class CalibrateJob(CalibrateSettings, Job):
    module = "calibrate"

    forecast: Source
    history: Source | None = None
    calibration: File | None = None

    @model_validator(mode="after")
    def _one_fit(self) -> Self:
        if self.history and self.calibration:
            raise ValueError("give a history or a calibration, not both")
        if self.calibration and (unused := [n for n in _OF_THE_FIT if n in self.model_fields_set]):
            raise ValueError(
                f"{unused[0]} is an option of the fit, and the calibration is fitted already. "
                "Pass it to `xuncert fit`, or give a history in place of the calibration"
            )
        return self
