"""The descriptions of the jobs on forecasts: `fit`, `calibrate`, `update` and `verify`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, SkipValidation, create_model, model_validator

from xuncert.calibration.interface import FitOptions
from xuncert.calibration.methods import METHODS, method_options
from xuncert.io.urls import Url
from xuncert.jobs.specs.base import File, Job, Source
from xuncert.jobs.specs.totals import TotalSettings
from xuncert.options import Many, Number, Pair, Spec, option

_APPLY_SETTINGS = {"threshold", "below", "unseen_steps", "predictor", "delay"}
"""The settings of `fit` that still apply once a calibration is fitted."""


def _fit_fields() -> dict[str, Any]:
    """A field for each option of a fit that has a description, and so can be given as text."""
    fields = {k: (f.annotation, f) for k, f in FitOptions.model_fields.items() if f.description}
    names = (f"{kind.name.title()}: auto, {', '.join(each)}." for kind, each in METHODS.items())
    fields["method"] = str, option(" ".join(names), "auto")
    for key, methods in method_options().items():
        first = next(iter(methods.values()))
        if first.description:  # the method checks the value, once it is known which that is
            text = f"For {', '.join(methods)}: {first.description}"
            unchecked: Any = Annotated[first.annotation, SkipValidation]
            fields[key] = unchecked, option(text, first.default)
    return fields


if TYPE_CHECKING:
    _FitFields = FitOptions
else:
    _FitFields = create_model("_FitFields", __base__=Spec, **_fit_fields())


class FitSettings(_FitFields):
    threshold: Many[Number] = option("Give the chance of exceeding this value. Repeatable.", [])
    predictor: Many[File] = option("A raster that may help, such as elevation. Repeatable.", [])
    folds: Annotated[int, Field(ge=2)] | Literal["forward"] = option(
        "Folds for the held-out scores: a number, or forward to fit only on the past.", 5
    )
    interval: Pair[Number] | None = option("The interval to score and to scale, as in 0.05,0.95.")
    window: int | None = option("Cells across the window of the error maps, with one init.")

    def fit_options(self) -> dict[str, Any]:
        """The arguments of `fit` that were given, except those that depend on the data."""
        names = self.model_fields_set & _FitFields.model_fields.keys() - {"below"}
        if self.method not in method_options()["interval"]:  # it is only the interval to score
            names.discard("interval")
        return {name: getattr(self, name) for name in names}


class CalibrateSettings(FitSettings):
    online: bool = option("Adjust each init by the forecast's own outcomes known by then.", False)
    keep_original: bool = option("Also write the input forecast, as forecast_raw.", False)
    terciles: bool = option("Also give the chances of below, near and above normal.", False)
    hotspot_probability: Number = option(
        "The least chance that makes a cell part of a hotspot.", 0.5, gt=0, le=1
    )
    top_hotspots: int = option("How many hotspots to keep of each step.", 100, ge=1)
    exposure: File | None = option("A raster, such as people per cell, to rank hotspots by.")
    format: Literal["netcdf", "zarr"] = option(
        "Write forecast.nc (netcdf) or forecast.zarr.", "netcdf"
    )
    zarr_out: File | None = option("The URL of a folder for forecast.zarr and scenarios.zarr.")

    @model_validator(mode="before")
    @classmethod
    def _zarr_out_is_zarr(cls, data: Any) -> Any:
        is_remote = isinstance(data, Mapping) and data.get("zarr_out")
        return {"format": "zarr", **data} if is_remote else data

    @model_validator(mode="after")
    def _check_zarr_out(self) -> Self:
        if self.zarr_out and (self.format != "zarr" or not isinstance(self.zarr_out, Url)):
            raise ValueError("zarr_out is a URL such as s3://bucket/run, for the format zarr")
        return self


class FitJob(FitSettings, TotalSettings, Job):
    module = "fit"
    writes_one_file = True

    history: Source


class CalibrateJob(CalibrateSettings, TotalSettings, Job):
    module = "calibrate"

    forecast: Source
    history: Source | None = None
    calibration: File | None = None

    @model_validator(mode="after")
    def _one_fit(self) -> Self:
        if self.history and self.calibration:
            raise ValueError("give a history or a calibration, not both")
        if self.online and not (self.history or self.calibration):
            raise ValueError(
                "online needs a history or a calibration. With neither, use folds: forward"
            )
        unused = sorted(self.model_fields_set & FitSettings.model_fields.keys() - _APPLY_SETTINGS)
        if self.calibration and unused:
            raise ValueError(
                f"{unused[0]} is an option of the fit, and the calibration is fitted already. "
                "Pass it to `xuncert fit`, or give a history in place of the calibration"
            )
        return self


class UpdateSettings(Spec):
    predictor: Many[File] = option("A raster that the calibration needs again. Repeatable.", [])


class UpdateJob(UpdateSettings, Job):
    module = "update"
    writes_one_file = True

    calibration: File
    recent: Source


class VerifySettings(Spec):
    threshold: Many[Number] = option("Also score the chance of exceeding this. Repeatable.", [])
    below: bool = option("Score the chance of falling below each threshold instead.", False)
    interval: Pair[Number] | None = option("The interval to score, as in 0.05,0.95.")
    confidence: Number = option("The level of the confidence intervals.", 0.9, gt=0, lt=1)


class VerifyJob(VerifySettings, Job):
    module = "verify"

    forecast: Many[Source] = Field(min_length=1)
