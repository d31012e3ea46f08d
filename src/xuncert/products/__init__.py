"""Maps made from a forecast: exceedance, spread, residuals, hotspots."""

from xuncert.products.exceedance import exceedance
from xuncert.products.residuals import residual_maps
from xuncert.products.spread import predictive_sd

__all__ = ["exceedance", "predictive_sd", "residual_maps"]
