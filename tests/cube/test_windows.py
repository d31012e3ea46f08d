import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import uniform_filter

from xuncert.cube.windows import map_windows


def sums_of_five_by_five(plane):
    return 25 * uniform_filter(np.nan_to_num(plane), (5, 5, 1))[2:-2, 2:-2]


@pytest.mark.parametrize("chunks", [{}, {"y": 4}, {"x": 5}, {"y": 1, "x": 11}])
@pytest.mark.parametrize(("spacing", "beyond"), [(1.0, "constant"), (30.0, "wrap")])
def test_windows_have_no_seam_between_chunks_or_round_the_globe(chunks, spacing, beyond):
    values = np.random.default_rng(0).random((9, 12, 1))
    coords = {"y": np.arange(9.0), "x": ("x", spacing * np.arange(12), {"units": "degrees_east"})}
    field = xr.DataArray(values, coords, ("y", "x", "k")).chunk(chunks)
    found = map_windows(sums_of_five_by_five, field, halo=2, core="k", size=1, dtype=float)
    expected = 25 * uniform_filter(values, (5, 5, 1), mode=["constant", beyond, "constant"])
    np.testing.assert_allclose(found, expected)
