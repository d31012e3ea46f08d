"""A writer streams what is still on disk, and leaves what is in memory as it is."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from xuncert.io.write.lazy_inputs import chunk_if_lazy

VALUES = np.arange(12.0).reshape(3, 4)


@pytest.fixture(params=["netcdf4", "h5netcdf", "scipy", "zarr"])
def on_disk(request, tmp_path):
    ds, path = xr.Dataset({"a": (("y", "x"), VALUES)}), tmp_path / "a"
    ds.to_zarr(path) if request.param == "zarr" else ds.to_netcdf(path, engine=request.param)
    with xr.open_dataset(path, engine=request.param) as opened:
        yield opened.variables["a"]


def test_a_variable_on_disk_is_chunked(on_disk):
    rows = xr.Variable("site", [2, 0])
    for variable, expected in [
        (on_disk, VALUES),
        (on_disk.T[1:], VALUES.T[1:]),
        (on_disk[rows, rows], [10, 0]),
    ]:
        chunked = chunk_if_lazy(variable)
        assert chunked.chunks is not None
        np.testing.assert_array_equal(chunked, expected)


def test_a_variable_that_has_been_read_is_left_alone(on_disk):
    np.testing.assert_array_equal(on_disk.values, VALUES)  # xarray caches it
    assert chunk_if_lazy(on_disk) is on_disk


@pytest.mark.parametrize("data", [VALUES[:, 0], pd.RangeIndex(3), pd.array([1, None], "Int64")])
def test_a_variable_in_memory_is_left_alone(data):
    variable = xr.Variable("x", data)
    assert chunk_if_lazy(variable) is variable


def test_nothing_is_read_to_find_out():
    class Unreadable(BackendArray):
        shape, dtype = VALUES.shape, VALUES.dtype

        def __getitem__(self, key):
            raise AssertionError("read")

    variable = xr.Variable(("y", "x"), indexing.LazilyIndexedArray(Unreadable()))
    assert chunk_if_lazy(variable).chunks is not None
