"""What differs between calibrating quantiles and calibrating probabilities."""

from collections.abc import Callable
from typing import NamedTuple

import xarray as xr

from xuncert.blocks import Plan
from xuncert.calibration import quantiles
from xuncert.calibration.history import History
from xuncert.calibration.options import FitOptions
from xuncert.calibration.probability import forecasts as probabilities
from xuncert.errors import CalibrationError


class Kind(NamedTuple):
    """A kind of forecast.

    Attributes:
        name: In a calibration's `kind`.
        variable: The one that is calibrated.
        check_options: Refuses options that do not apply, before any data is read.
        fit: Its parameters and census, with the attributes `method` and `reason`.
        check_fits: Refuses a forecast that a calibration, or a past forecast, does not suit.
        apply: The new values, from a calibration whose steps match the forecast's one to one.
    """

    name: str
    variable: str
    check_options: Callable[[History, FitOptions], None]
    fit: Callable[[History, FitOptions], Plan[xr.Dataset]]
    check_fits: Callable[[xr.DataArray, xr.DataArray | xr.Dataset], None]
    apply: Callable[[xr.Dataset, xr.Dataset], xr.DataArray]


QUANTILES, PROBABILITIES = (
    Kind(name, variable, module.check_options, module.fit, module.check_fits, module.apply)
    for name, variable, module in (
        ("quantiles", "forecast", quantiles),
        ("probabilities", "probability", probabilities),
    )
)


def kind_of(ds: xr.Dataset) -> Kind:
    return PROBABILITIES if "probability" in ds else QUANTILES


def check_suits(ds: xr.Dataset, source: xr.Dataset, is_calibration: bool) -> None:
    """Refuse a forecast that a calibration, or a fit on a history, would not suit."""
    kind = kind_of(ds)
    fitted = source.attrs["kind"] if is_calibration else kind_of(source).name
    if fitted != kind.name:
        raise CalibrationError(
            f"The forecast has {kind.name}, but the fit is for {fitted}. Give both in one form: "
            "events(threshold) turns quantiles into probabilities."
        )
    kind.check_fits(ds[kind.variable], source if is_calibration else source[kind.variable])
