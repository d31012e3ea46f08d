"""The table of methods for quantiles, and what `auto` stands for."""

from xuncert.calibration import conformal, scale
from xuncert.calibration.history import History
from xuncert.calibration.method import Method

METHODS = {
    "scale": Method(scale.fit, scale.apply, ("interval", "coverage", "tolerance")),
    "conformal": Method(conformal.fit, conformal.apply),
}


def automatic(history: History) -> tuple[str, str]:
    """The method for this history, and the reason in words."""
    return "conformal", "it corrects both bias and spread"
