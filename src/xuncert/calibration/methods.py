"""The table of methods for quantiles, and what `auto` stands for."""

from xuncert.calibration import conformal, damped, regression, scale
from xuncert.calibration.history import History
from xuncert.calibration.method import Method

METHODS = {
    "regression": Method(regression.fit, regression.apply, ("predictors",), holds_out=True),
    "damped": Method(damped.fit, damped.apply, ("predictors",)),
    "scale": Method(scale.fit, scale.apply, ("interval", "coverage", "tolerance")),
    "conformal": Method(conformal.fit, conformal.apply),
}


def automatic(history: History) -> tuple[str, str]:
    """The method for this history, and the reason in words."""
    if (inits := history.observed_inits) > 1:
        return "regression", f"{inits} observed inits let each correction be tested on others"
    return "damped", "with one observed init, that date's errors cannot be told from lasting ones"
