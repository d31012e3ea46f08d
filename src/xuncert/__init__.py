"""xuncert: calibrate, verify and map the uncertainty of gridded forecasts.

The public API is the names in `__all__`, and the accessor `obj.uncert` that importing the package
registers on xarray objects. Everything heavier than xarray loads on first use.
"""

# ruff: noqa: F405
import importlib
from typing import TYPE_CHECKING, Any

from xuncert import accessor as accessor
from xuncert.errors import *  # noqa: F403

if TYPE_CHECKING:
    from xuncert import plot
    from xuncert.cube.model import as_forecast
    from xuncert.examples import example
    from xuncert.io.covariates import open_covariates
    from xuncert.io.read import open_forecast
    from xuncert.montecarlo import monte_carlo
    from xuncert.plot import report
    from xuncert.series import hindcast
    from xuncert.totals.zone_scores import compare

__all__ = [
    "CalibrationError", "GridMismatchError", "InputError", "LevelError", "LimitError",
    "OptionError", "OutputError", "RunError", "TooFewCasesError", "UnitsError", "XuncertError",
    "XuncertWarning", "as_forecast", "compare", "example", "hindcast", "monte_carlo",
    "open_covariates", "open_forecast", "plot", "report",
]  # fmt: skip

__version__ = "0.1.0"

_MODULES = {
    "as_forecast": "cube.model",
    "compare": "totals.zone_scores",
    "example": "examples",
    "hindcast": "series",
    "monte_carlo": "montecarlo",
    "open_covariates": "io.covariates",
    "open_forecast": "io.read",
    "report": "plot",
}


def __getattr__(name: str) -> Any:
    if name == "plot":
        return importlib.import_module("xuncert.plot")
    if name not in _MODULES:
        raise AttributeError(f"module 'xuncert' has no attribute {name!r}")
    return getattr(importlib.import_module(f"xuncert.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
