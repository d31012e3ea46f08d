"""Accessor methods for calibration."""

from xuncert.accessor.base import Methods


class CalibrationMethods(Methods):
    """Calibration methods."""
