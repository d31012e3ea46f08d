import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from xuncert.blocks import run
from xuncert.stats.order import order_statistics
from xuncert.stats.rows import tidy


def both_signs(values):
    return np.stack([values, -values])


def select(values, k):
    plan = order_statistics(both_signs, values, columns=2, rank=lambda _, n: k, by=["step"])
    return run(plan)


@given(arrays(st.sampled_from(["f4", "f8"]), (2, 17)), st.integers(0, 18))
def test_any_floats_give_the_kth_of_a_sort(values, k):
    result = select(xr.DataArray(values, dims=("step", "x")), k)
    for step, row in enumerate(values):
        known = np.sort(row[~np.isnan(row)])
        expected = [known[k - 1], -known[-k]] if 1 <= k <= len(known) else [np.nan] * 2
        np.testing.assert_array_equal(result.value[step], expected)
        assert (result.count[step] == len(known)).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("chunks", [None, 30_000, 150_000])
def test_many_values_are_selected_exactly(dtype, chunks):
    rng = np.random.default_rng(0)
    n, k = 400_000, 123_457
    values = np.array(
        [rng.normal(size=n), 280 + rng.normal(size=n) * 1e-7, rng.poisson(1, n)], dtype
    )
    array = xr.DataArray(values, dims=("step", "x"))
    result = select(array.chunk(x=chunks) if chunks else array, k)
    ordered = np.sort(values)
    np.testing.assert_array_equal(result.value.T, [ordered[:, k - 1], -ordered[:, -k]])


@given(arrays("f8", (4, 3), elements=st.sampled_from([0, 1, 2, np.nan, np.inf, -np.inf])))
def test_tidy_rows_are_sorted_or_blank(rows):
    expected = np.where(np.isfinite(rows).all(1, keepdims=True), np.sort(rows), np.nan)
    np.testing.assert_array_equal(tidy(rows), expected)
