"""Maps, diagnostics and the report. Each function is also a method of `obj.uncert.plot`.

They take `ax=`, never call `show`, and never touch the network. A map returns its figure, and a
diagnostic its axes. A diagnostic takes one forecast, or a dict of several by name.
"""

from xuncert.plot.curves import pit, precision_recall, reliability, roc
from xuncert.plot.fan_chart import fan
from xuncert.plot.maps import (
    exceedance,
    field,
    forecast,
    hotspots,
    local_bias,
    median,
    monte_carlo,
    residual_sd,
    score,
    side_by_side,
    width,
)
from xuncert.plot.reporting import report
from xuncert.plot.scores import by_step, coverage_sharpness

__all__ = [
    "by_step",
    "coverage_sharpness",
    "exceedance",
    "fan",
    "field",
    "forecast",
    "hotspots",
    "local_bias",
    "median",
    "monte_carlo",
    "pit",
    "precision_recall",
    "reliability",
    "report",
    "residual_sd",
    "roc",
    "score",
    "side_by_side",
    "width",
]
