"""`obj.uncert`: the names for users, with no logic and no state.

Methods import what they call when they are called, which keeps `import xuncert` quick.
"""

import xarray as xr

from xuncert.accessor.calibration import CalibrationMethods
from xuncert.accessor.files import FileMethods
from xuncert.accessor.plots import PlotMethods
from xuncert.accessor.products import ProductMethods
from xuncert.accessor.verification import VerificationMethods


@xr.register_dataset_accessor("uncert")
@xr.register_dataarray_accessor("uncert")
class UncertAccessor(
    CalibrationMethods, ProductMethods, VerificationMethods, FileMethods, PlotMethods
):
    """Calibrate, verify, map and save a forecast."""
