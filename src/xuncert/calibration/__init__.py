"""Fit, apply and cross-validate calibrations. Each method is a file and a line in `methods`."""

from xuncert.calibration.calls import calibrate, cross_validate, fit

__all__ = ["calibrate", "cross_validate", "fit"]
