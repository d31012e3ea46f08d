"""What every group of accessor methods shares."""

import xarray as xr


class Methods:
    def __init__(self, obj: xr.Dataset | xr.DataArray) -> None:
        self._obj = obj

    def _forecast(self) -> xr.Dataset:
        from xuncert.cube.model import as_forecast

        return as_forecast(self._obj)
