"""Maps made from a forecast: exceedance, spread, residuals, hotspots."""

from xuncert.products.exceedance import events, exceedance
from xuncert.products.hotspots import hotspots_plan
from xuncert.products.residuals import residual_maps
from xuncert.products.spread import predictive_sd

__all__ = ["events", "exceedance", "hotspots_plan", "predictive_sd", "residual_maps"]
